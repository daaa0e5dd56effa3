"""Each ONNX op, as one small function over the public ops."""

from tilepad.onnx.operators import arithmetic, indexing, normalization, resizing, shaping, windows

__all__ = ["arithmetic", "indexing", "normalization", "resizing", "shaping", "windows"]
