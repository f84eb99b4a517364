"""Opens snapshots with each of PyTorch's readers, and prints their totals as JSON.

The first file is PyTorch's own. The others are also held to what its web viewer needs.
"""

import json
import pickle
import pickletools
import sys
from typing import Any

from torch.cuda import _memory_viz as viz

# Those that the viewer's own small unpickler knows, and that build nothing but data.
OPCODES = set(
    "PROTO STOP MARK EMPTY_DICT SETITEMS EMPTY_LIST APPEND BININT1 BININT LONG1 BINUNICODE MEMOIZE "
    "BINGET LONG_BINGET".split()
)


def folded_bytes(lines: str) -> int:
    return sum(int(line.rsplit(" ", 1)[1]) for line in lines.splitlines() if ";active_allocated;" in line)


def live_blocks(segment: Any) -> dict[int, int]:
    """The viewer finds a block's address by adding up the sizes before it."""
    blocks, address = {}, segment["address"]
    for block in segment["blocks"]:
        assert block["address"] == address
        if block["state"] == "active_allocated":
            blocks[address] = block["size"]
        address += block["size"]
    assert address == segment["address"] + segment["total_size"]
    return blocks


def rewind(snapshot: Any, device: int) -> None:
    """Plays the trace backwards, as the viewer does, which fails on a block that lies in no segment."""
    own = [segment for segment in snapshot["segments"] if segment["device"] == device]
    segments = {segment["address"]: segment["total_size"] for segment in own}
    blocks = {address: size for segment in own for address, size in live_blocks(segment).items()}
    for entry in reversed(snapshot["device_traces"][device]):
        action, address, size = entry["action"], entry.get("addr"), entry["size"]
        if action == "alloc":
            assert blocks.pop(address) == size
        elif action == "free_completed":
            assert address not in blocks
            assert any(start <= address <= start + length - size for start, length in segments.items())
            blocks[address] = size
        elif action in ("segment_alloc", "segment_map"):
            assert segments.pop(address) == size
            assert not any(address <= block < address + size for block in blocks)
        elif action in ("segment_free", "segment_unmap"):
            segments[address] = size


def read(name: str, ours: bool) -> dict[str, Any]:
    with open(name, "rb") as file:
        content = file.read()
    snapshot = pickle.loads(content)
    if ours:
        assert {opcode.name for opcode, _, _ in pickletools.genops(content)} <= OPCODES
        for device in range(len(snapshot["device_traces"])):
            rewind(snapshot, device)
    for plot in viz.trace_plot, viz.segment_plot:
        assert "add_local_files" in plot(snapshot)
    reserved = sum(segment["total_size"] for segment in snapshot["segments"])
    # This is the flame graph's input, since drawing it would download a script.
    allocated = viz.memory(snapshot, format_flamegraph=folded_bytes)
    totals = f"total_reserved: {viz.Bytes(reserved)}\ntotal_allocated: {viz.Bytes(allocated)}\n"
    assert totals in viz.segsum(snapshot)
    return {
        "Reserved": reserved,
        "Allocated": allocated,
        "Failures": viz.trace(snapshot).count("raise OutOfMemoryError"),
        "Layout": sorted(
            [segment["address"], segment["total_size"], *sum(live_blocks(segment).items(), ())]
            for segment in snapshot["segments"]
        ),
    }


print(json.dumps({name: read(name, name != sys.argv[1]) for name in sys.argv[1:]}))
