"""`Graph`, `Tensor` and the recorded program."""

from tilepad.graph.graph import Graph
from tilepad.graph.tensor import Tensor, concat

__all__ = ["Graph", "Tensor", "concat"]
