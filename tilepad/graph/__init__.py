"""`Graph` and `Tensor`, through which users record a program."""

from tilepad.graph.graph import Graph
from tilepad.graph.joining import concat
from tilepad.graph.recorder import recorder_of
from tilepad.graph.tensor import Tensor

__all__ = ["Graph", "Tensor", "concat", "recorder_of"]
