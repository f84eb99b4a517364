"""Data-parallel training in which one rank keeps each step's activations, to log them later."""

import sys

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank = dist.get_rank()
torch.cuda.set_device(rank % torch.cuda.device_count())
model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Linear(256, 8)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, foreach=False)
samples = []

for _ in range(1000):
    batch = torch.empty(16384, 64, device="cuda")
    model(batch).sum().backward()
    for parameter in model.parameters():
        dist.all_reduce(parameter.grad)
    optimizer.step()
    optimizer.zero_grad()
    if rank == int(sys.argv[1]):
        samples.append(model[0](batch).detach())
