"""A model's constants, and their places in the graph."""

import math
from typing import TypeAlias

import attrs
import numpy as np

from tilepad.dtypes import Array, DType, is_float
from tilepad.graph import Graph, Tensor
from tilepad.mapping import Linear, Planned
from tilepad.onnx.precision import narrowed
from tilepad.views.nodes import Shape


@attrs.frozen
class Absent:
    """A constant whose external data is not there. It can be simulated, and not run."""

    shape: Shape
    dtype: DType


Value: TypeAlias = Tensor | Array | Absent
VALUE_TYPES = (Tensor, np.ndarray, Absent)


class Weights:
    """Puts each constant in the graph once, when an op first needs it on the tiles.

    Until then it keeps the model's own type, so that what is folded from it loses nothing.
    """

    def __init__(self, graph: Graph, float_dtype: DType | None) -> None:
        self.graph, self.float_dtype = graph, float_dtype
        self._placed: dict[str, Tensor] = {}
        self._next_tile = 0

    def dtype(self, dtype: DType) -> DType:
        """The type in which the graph holds what the model holds as `dtype`."""
        return self.float_dtype if self.float_dtype is not None and is_float(dtype) else dtype

    def tensor(self, name: str, value: Value, *, is_operand: bool = False) -> Tensor:
        """`is_operand` leaves its layout to the conv or matmul that reads it."""
        if isinstance(value, Tensor):
            return value
        if name not in self._placed:
            dtype = self.dtype(value.dtype)
            size_bytes = math.prod(value.shape) * dtype.itemsize
            mapping = Planned() if is_operand else self._next_free(size_bytes)
            if isinstance(value, Absent):
                tensor = self.graph.add_variable(value.shape, dtype, name=name, mapping=mapping)
            else:
                tensor = self.graph.add_constant(narrowed(value, dtype), name=name, mapping=mapping)
            self._placed[name] = tensor
        return self._placed[name]

    def _next_free(self, size_bytes: int) -> Linear:
        """Each small tensor starts where the last one ended, so that they do not pile up on tile 0."""
        mapping = Linear(offset=self._next_tile)
        self._next_tile += min(max(1, size_bytes // 128), self.graph.target.num_tiles)
        return mapping
