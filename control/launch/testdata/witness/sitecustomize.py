"""Writes down what PyTorch and NVML say as the program dies. Unwinding gives nothing back to the driver."""

import ctypes
import json
import os
import sys


def nvml_used(index):
    nvml = ctypes.CDLL("libnvidia-ml.so.1")
    nvml.nvmlInit_v2()
    card, count = ctypes.c_void_p(), ctypes.c_uint(64)
    nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(card))
    rows = (ctypes.c_uint64 * 2 * 64)()  # a pid and its bytes
    nvml.nvmlDeviceGetComputeRunningProcesses(card, ctypes.byref(count), rows)
    return sum(used for pid, used in rows[: count.value] if pid & 0xFFFFFFFF == os.getpid())


def testify(*error):
    torch = sys.modules["torch"]
    if torch.cuda.is_initialized():
        cards = range(torch.cuda.device_count())
        figures = {
            "Reserved": [torch.cuda.memory_reserved(card) for card in cards],
            "NVML": [nvml_used(card) for card in cards],
            "Segments": {str(s["address"]): s["total_size"] for s in torch.cuda.memory_snapshot()},
        }
        with open("witness.json", "w") as file:
            json.dump(figures, file)
    sys.__excepthook__(*error)


sys.excepthook = testify
