"""Trains for as long as it is told to. Each order is a line, `STEPS BATCH`, and gets a line in answer."""

import os
import sys

import torch

model = torch.nn.Linear(1024, 1024).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
history = []


def step(batch):
    output = model(torch.ones(batch, 1024, device="cuda"))
    output.sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    if "--leak" in sys.argv:
        history.append(output.detach().clone())


for order in sys.stdin:
    if order == "pid\n":
        print(os.getpid(), flush=True)
        continue
    steps, batch = map(int, order.split())
    try:
        for _ in range(steps):
            step(batch)
    except torch.OutOfMemoryError:
        print("failed", flush=True)
        raise
    print("ok", flush=True)
