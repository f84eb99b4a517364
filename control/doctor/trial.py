"""What `cudaguard doctor` runs in the user's interpreter. It prints what it did, for the record to be compared with.

The first argument is "card" if there is one to use, and the rest are the names that the library hooks in PyTorch.
It must start in interpreters that cudaguard does not support, in order to say so.
"""

import ctypes
import importlib.util
import json
import os
import platform
import sys
import sysconfig

BYTES = 2 << 20


def say(**facts: object) -> None:
    print(json.dumps(facts), flush=True)


def next_line() -> int:
    return sys._getframe(1).f_lineno + 1


def use_driver() -> None:
    cuda = ctypes.CDLL("libcuda.so.1")
    context, block = ctypes.c_void_p(), ctypes.c_uint64()
    result = cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) or cuda.cuCtxSetCurrent(context)
    say(driver_line=next_line())
    result = result or cuda.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(BYTES))
    say(driver_result=result)
    cuda.cuMemFree_v2(block)


def use_torch(has_card: bool, hooked: "list[str]") -> None:
    say(has_torch=True)
    import torch

    # A look-up in PyTorch's own module searches its libraries, and not the preloaded one.
    module = ctypes.CDLL(torch._C.__file__, mode=os.RTLD_LAZY | os.RTLD_NOLOAD)
    say(torch=str(torch.__version__), cuda=torch.version.cuda, symbols=[n for n in hooked if hasattr(module, n)])
    if not has_card or not torch.version.cuda:
        return

    say(tensor_line=next_line())
    weights = torch.empty(BYTES // 4, device="cuda", requires_grad=True)
    say(tensor_address=weights.data_ptr())
    loss = weights.sin().sum()
    say(backward_line=next_line())
    loss.backward()
    torch.cuda.synchronize()

    try:
        torch.cuda.nvtx.range_push("doctor")
        torch.cuda.nvtx.range_pop()
    except RuntimeError:
        pass  # a build without NVTX

    # Past its own limit the allocator fails without asking the driver, so no other job is put at risk.
    if hasattr(torch.cuda, "set_per_process_memory_fraction"):
        torch.cuda.set_per_process_memory_fraction(0.0001)
        try:
            torch.empty(64 * BYTES, dtype=torch.uint8, device="cuda")
        except RuntimeError:
            say(failed_bytes=64 * BYTES)
    say(finished=True)


def main() -> None:
    has_card = sys.argv[1] == "card"
    say(
        implementation=platform.python_implementation(),
        version=platform.python_version(),
        minor=sys.version_info[1],
        released=sys.version_info[3] in ("candidate", "final"),
        free_threaded=bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
        exports=hasattr(ctypes.CDLL(None), "PyCode_Addr2Line"),
    )
    if has_card:
        use_driver()
    if importlib.util.find_spec("torch"):
        use_torch(has_card, sys.argv[2:])


main()
