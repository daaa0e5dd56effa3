"""Each ONNX op, as one small function over the public ops."""

from tilepad.onnx.operators import arithmetic, normalization, resizing, shaping, windows

__all__ = ["arithmetic", "normalization", "resizing", "shaping", "windows"]
