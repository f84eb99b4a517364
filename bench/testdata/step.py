"""For each line of input, prints the milliseconds that a training step of a small transformer takes."""

import sys
import time

import torch
from torch import nn

STEPS = 10

layer = nn.TransformerEncoderLayer(d_model=128, nhead=4, dim_feedforward=512, batch_first=True)
model = nn.TransformerEncoder(layer, num_layers=6).cuda()
optimizer = torch.optim.AdamW(model.parameters())
batch = torch.empty(8, 32, 128, device="cuda")
if "--record-memory-history" in sys.argv:
    torch.cuda.memory._record_memory_history(stacks="python", max_entries=100_000)


def step() -> None:
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()


for _ in sys.stdin:
    step()  # brings the caches back from the other contenders
    began = time.perf_counter()
    for _ in range(STEPS):
        step()
    print((time.perf_counter() - began) * 1e3 / STEPS, flush=True)
