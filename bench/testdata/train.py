"""Trains a small transformer in a way that is hard to store: no two steps have the same sizes or timing."""

import random
import time

import torch
from torch import nn

STEPS = 300

random.seed(1)
layer = nn.TransformerEncoderLayer(d_model=128, nhead=4, dim_feedforward=512, batch_first=True)
model = nn.TransformerEncoder(layer, num_layers=6).cuda()
optimizer = torch.optim.AdamW(model.parameters())
for module in model.modules():
    # The simulator's kernels take no time, which would put most of a step in one millisecond.
    module.register_forward_hook(lambda *_: time.sleep(random.random() / 1000))


def batch() -> torch.Tensor:
    return torch.empty(8, random.randint(16, 512), 128, device="cuda")


for step in range(1, STEPS + 1):
    optimizer.zero_grad()
    model(batch()).square().mean().backward()
    optimizer.step()
    if step % 50 == 0:
        with torch.no_grad():
            for _ in range(10):
                model(batch())
