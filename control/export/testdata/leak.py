"""Trains on two streams until it runs out of memory, and writes PyTorch's own snapshot to a file then."""

import sys

import torch

torch.cuda.init()
torch._C._cuda_attach_out_of_memory_observer(lambda *_: torch.cuda.memory._dump_snapshot(sys.argv[1]))

model = torch.nn.Sequential(torch.nn.Linear(512, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 8)).cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.1)
side = torch.cuda.Stream()
kept = []
for step in range(1000):
    with torch.cuda.stream(side):
        batch = torch.empty(300 + 100 * step, 512, device="cuda")
    model(batch).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    kept.append(torch.empty(30_000_000, device="cuda"))
    if step == 5:
        torch.cuda.empty_cache()
