"""A rank of torchrun. The first also starts a process by fork and one by spawn. Each holds its own size."""

import multiprocessing
import os

import torch


def hold(mib):
    return torch.empty(mib << 20, dtype=torch.uint8, device="cuda")


if __name__ == "__main__":
    rank = int(os.environ["RANK"])
    for method, mib in [("fork", 30), ("spawn", 40)] if rank == 0 else []:
        child = multiprocessing.get_context(method).Process(target=hold, args=(mib,))
        child.start()
        child.join()
    hold(10 + 10 * rank)
