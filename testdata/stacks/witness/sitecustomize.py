"""With this folder on PYTHONPATH, every Python process runs with PyTorch's own recorder on.

At each out-of-memory error it writes what PyTorch knows to witness-PID.json: the bytes allocated and
reserved on the card, and the Python frames of each live tensor.
"""

import json
import os

import torch

folder = os.getcwd()


def live_tensors(card):
    for segment in torch.cuda.memory._snapshot()["segments"]:
        address = segment["address"]
        for block in segment["blocks"]:
            if segment["device"] == card and block["state"] == "active_allocated":
                frames = [
                    {"File": frame["filename"], "Line": frame["line"], "Function": frame["name"]}
                    for frame in block.get("frames", [])
                ]
                yield {"Address": hex(address), "Bytes": block["size"], "Stack": frames}
            address += block["size"]


def observe(card, *_):
    known = {
        "Allocated": torch.cuda.memory_allocated(card),
        "Reserved": torch.cuda.memory_reserved(card),
        "Tensors": list(live_tensors(card)),
    }
    with open(f"{folder}/witness-{os.getpid()}.json", "w") as file:
        json.dump(known, file)


def begin():
    torch.cuda.memory._record_memory_history(enabled="state", context="state", stacks="python")
    torch._C._cuda_attach_out_of_memory_observer(observe)


torch.cuda._lazy_call(begin)
