"""Keeps a block in every step, until one is refused. It needs nothing but the CUDA runtime."""

import ctypes
import sys

cudart = ctypes.CDLL("libcudart.so.12")
history = []


def allocate(mib):
    block = ctypes.c_void_p()
    if cudart.cudaMalloc(ctypes.byref(block), ctypes.c_size_t(mib << 20)):
        sys.exit("out of memory")
    return block


while True:
    scratch = allocate(4)
    history.append(allocate(16))
    cudart.cudaFree(scratch)
