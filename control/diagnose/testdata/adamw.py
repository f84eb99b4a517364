"""Trains a model for five steps of two micro-batches, evaluates it, and prints the size of its weights."""

import sys

import torch
from torch import nn

if sys.argv[1] == "mlp":
    model = nn.Sequential(nn.Linear(1024, 3000), nn.ReLU(), nn.Linear(3000, 3000), nn.ReLU(), nn.Linear(3000, 10))
else:
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True), 6)
model.cuda()
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(5):
    for _ in range(2):
        inputs = torch.randn(16, 128, 1024, device="cuda")
        model(inputs).mean().backward()
    optimizer.step()
    optimizer.zero_grad()
with torch.no_grad():
    for _ in range(7):
        inputs = torch.randn(4, 128, 1024, device="cuda")
        model(inputs)
print(sum(weight.numel() * weight.element_size() for weight in model.parameters()))
