"""For each line of input, prints the nanoseconds that making and freeing a tensor takes, 30 frames deep."""

import sys
import time

import torch

DEPTH = 30
TENSORS = 50_000

like = torch.empty(256, device="cuda")


def descend(depth: int) -> float:
    if depth < DEPTH:
        return descend(depth + 1)
    make = torch.empty_like
    began = time.perf_counter_ns()
    for _ in range(TENSORS):
        make(like)
    return (time.perf_counter_ns() - began) / TENSORS


for _ in sys.stdin:
    print(descend(2), flush=True)
