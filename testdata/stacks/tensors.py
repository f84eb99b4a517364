"""tensors.py CASE...: runs each case in a phase of its name, and prints JSON of what PyTorch itself knows.

Each tensor that a test looks for has a size of its own, a whole number of KiB.
"""

import ctypes
import json
import os
import sys
import threading

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

kept = []
answers = {}


def make(kib):
    kept.append(torch.empty(kib * 1024, dtype=torch.uint8, device="cuda"))


def note_line(name):
    """Notes the line after the caller's."""
    answers[name] = sys._getframe(1).f_lineno + 1


def leaf(kib):
    return torch.empty(kib * 256, device="cuda", requires_grad=True)


class Makes(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, work):
        ctx.work = work
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        ctx.work()
        return gradient, None


def allocators():
    make(3)
    make(5000)
    make(7)
    del kept[0]
    try:
        make(1 << 30)
    except RuntimeError:
        pass


def streams():
    stream = torch.cuda.Stream()
    answers["stream"] = stream.cuda_stream
    make(3)
    with torch.cuda.stream(stream):
        make(5)
    with torch.cuda.device(1):
        make(7)
    with torch.no_grad():
        make(9)


def modules():
    model = nn.Sequential(nn.Linear(256, 768), nn.Unflatten(1, (3, 16, 16)), nn.BatchNorm2d(3)).cuda()
    kept.append(model(torch.empty(11, 256, device="cuda")))


def backward():
    loss = leaf(3).sin().sum()
    note_line("plain")
    loss.backward()

    loss = Makes.apply(leaf(1), lambda: make(5)).sum()
    note_line("custom")
    loss.backward()

    def block(x):
        return Makes.apply(x, lambda: make(7))

    # The outer pass goes on, to make(9), after more inner ones than the library has rows for.
    x = Makes.apply(leaf(1), lambda: make(9))
    for _ in range(150):
        x = checkpoint(block, x, use_reentrant=True)
    note_line("reentrant")
    x.sum().backward()

    for _ in range(150):
        try:
            Makes.apply(leaf(1), lambda: 1 / 0).sum().backward()
        except ZeroDivisionError:
            pass
    make(11)
    loss = Makes.apply(leaf(1), lambda: make(13)).sum()
    with torch.autograd.set_multithreading_enabled(False):
        note_line("same thread")
        loss.backward()


def concurrent_backward():
    """Both passes have begun before either allocates."""
    both = threading.Barrier(2)

    def loss_of(card, kib):
        with torch.cuda.device(card):
            return Makes.apply(leaf(1), lambda: (both.wait(), make(kib), both.wait())).sum()

    def first(loss):
        note_line("first")
        loss.backward()

    def second(loss):
        note_line("second")
        loss.backward()

    threads = [
        threading.Thread(target=first, args=[loss_of(0, 3)]),
        threading.Thread(target=second, args=[loss_of(1, 5)]),
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def profiler():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        make(3)
    events = profile.profiler.kineto_results.events()
    answers["profiled"] = sum(event.nbytes() for event in events if event.name() == "[memory]")


def nvtx():
    for name in "step 12", "Iteration_13", "train_step=14":
        with torch.cuda.nvtx.range(name), torch.cuda.nvtx.range("forward"):
            make(1)
    torch.cuda.nvtx.mark("step 15")
    answers["depth"] = torch.cuda.nvtx.range_push("step size")
    with torch.autograd.profiler.emit_nvtx():
        make(1)
    torch.cuda.nvtx.range_pop()
    torch.cuda.nvtx.range_pop()  # one too many


def fork():
    if os.fork() == 0:
        kept.clear()
        os._exit(0)
    os.wait()


def cpu():
    weights = torch.ones(8, requires_grad=True).share_memory_()
    weights.sin().sum().backward()


mark = getattr(ctypes.CDLL(None), "cudaguard_mark", lambda step, phase: None)
for case in sys.argv[1:]:
    if case != "cpu":
        torch.cuda.mem_get_info()  # marks count from the first use of a card
    mark(-1, case.encode())
    globals()[case]()
    mark(-1, b"")
answers["allocated"] = torch.cuda.memory_allocated()
answers["reserved"] = torch.cuda.memory_reserved()
print(json.dumps(answers), flush=True)
os._exit(0)  # leaves the tensors live
