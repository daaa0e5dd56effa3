"""Each ONNX op, as one small function over the public ops."""

from tilepad.onnx.operators import (
    arithmetic,
    attention,
    einsum,
    indexing,
    normalization,
    quantization,
    reductions,
    resizing,
    shaping,
    windows,
)

__all__ = [
    "arithmetic",
    "attention",
    "einsum",
    "indexing",
    "normalization",
    "quantization",
    "reductions",
    "resizing",
    "shaping",
    "windows",
]
