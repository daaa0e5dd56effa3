"""ONNX models as tilepad graphs."""

from tilepad.extras import needs_extra

with needs_extra("onnx"):
    import onnx  # noqa: F401

from tilepad.onnx import gradients, operators  # noqa: F401 - they fill tables of rules
from tilepad.onnx.backend import Backend
from tilepad.onnx.importer import load
from tilepad.onnx.model import Model
from tilepad.onnx.node import Node
from tilepad.onnx.registry import register, supported

__all__ = ["Backend", "Model", "Node", "load", "register", "supported"]
