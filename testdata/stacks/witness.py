"""witness.py OUTPUT SCRIPT...: runs a script with PyTorch's own recorder on.

At each out-of-memory error it writes what PyTorch knows to OUTPUT.PID, as JSON: the bytes allocated and
reserved on the card, and the Python frames of each live tensor.
"""

import json
import os
import runpy
import sys

import torch


def live_tensors(card):
    for segment in torch.cuda.memory._snapshot()["segments"]:
        address = segment["address"]
        for block in segment["blocks"]:
            if segment["device"] == card and block["state"] == "active_allocated":
                frames = [{"File": f["filename"], "Line": f["line"], "Function": f["name"]} for f in block["frames"]]
                yield {"Address": hex(address), "Bytes": block["size"], "Frames": frames}
            address += block["size"]


def observe(card, *_):
    known = {
        "Allocated": torch.cuda.memory_allocated(card),
        "Reserved": torch.cuda.memory_reserved(card),
        "Tensors": list(live_tensors(card)),
    }
    with open(f"{output}.{os.getpid()}", "w") as file:
        json.dump(known, file)


output = sys.argv[1]
sys.argv = sys.argv[2:]
sys.path[0] = os.path.dirname(sys.argv[0])
torch.cuda.init()
torch.cuda.memory._record_memory_history(enabled="state", context="state", stacks="python")
torch._C._cuda_attach_out_of_memory_observer(observe)
runpy.run_path(sys.argv[0], run_name="__main__")
