"""Writes a model for llama.cpp that has the shapes of a small Llama, no vocabulary, and only zeros."""

import math
import struct
from pathlib import Path

WIDTH, HIDDEN, LAYERS, HEADS, TOKENS = 1024, 2816, 4, 8, 8192
ALIGNMENT = 32
UINT32, FLOAT32, STRING = 4, 6, 8  # the types of settings
SINGLE, HALF = 0, 1  # the types of tensors

SETTINGS: dict[str, object] = {
    "general.architecture": "llama",
    "tokenizer.ggml.model": "none",
    "llama.vocab_size": TOKENS,
    "llama.context_length": 4096,
    "llama.embedding_length": WIDTH,
    "llama.feed_forward_length": HIDDEN,
    "llama.block_count": LAYERS,
    "llama.attention.head_count": HEADS,
    "llama.attention.layer_norm_rms_epsilon": 1e-5,
}


def text(value: str) -> bytes:
    return struct.pack("<Q", len(value)) + value.encode()


def setting(value: object) -> bytes:
    if isinstance(value, str):
        return struct.pack("<I", STRING) + text(value)
    return struct.pack("<II", UINT32, value) if isinstance(value, int) else struct.pack("<If", FLOAT32, value)


def shapes() -> dict[str, list[int]]:
    layer = {
        **{f"attn_{name}": [WIDTH, WIDTH] for name in ("q", "k", "v", "output")},
        **{f"{name}_norm": [WIDTH] for name in ("attn", "ffn")},
        **{f"ffn_{name}": [WIDTH, HIDDEN] for name in ("gate", "up")},
        "ffn_down": [HIDDEN, WIDTH],
    }
    layers = {f"blk.{number}.{name}": shape for number in range(LAYERS) for name, shape in layer.items()}
    return {"token_embd": [WIDTH, TOKENS], "output_norm": [WIDTH], "output": [WIDTH, TOKENS], **layers}


def write(path: Path) -> None:
    header = b"GGUF" + struct.pack("<IQQ", 3, len(shapes()), len(SETTINGS))
    header += b"".join(text(name) + setting(value) for name, value in SETTINGS.items())
    offset = 0
    for name, shape in shapes().items():
        kind, element = (SINGLE, 4) if len(shape) == 1 else (HALF, 2)
        header += text(f"{name}.weight") + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, offset)
        offset += math.prod(shape) * element
    with path.open("wb") as file:
        file.write(header)
        file.truncate(math.ceil(len(header) / ALIGNMENT) * ALIGNMENT + offset)
