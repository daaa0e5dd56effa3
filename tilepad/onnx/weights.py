"""A model's constants."""

from typing import TypeAlias

import attrs
import numpy as np

from tilepad.dtypes import Array, DType, is_float
from tilepad.graph import Graph, Tensor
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
        self.added: dict[tuple[str, DType], Tensor] = {}
        """Those that are in the graph, in order."""

    def dtype(self, dtype: DType) -> DType:
        """The type in which the graph holds what the model holds as `dtype`."""
        return self.float_dtype if self.float_dtype is not None and is_float(dtype) else dtype

    def tensor(self, name: str, value: Value, dtype: DType | None = None) -> Tensor:
        """A Tensor as it is, and a constant in `dtype`: by default, the type that the graph holds."""
        if isinstance(value, Tensor):
            return value
        dtype = self.dtype(value.dtype) if dtype is None else dtype
        if (name, dtype) not in self.added:
            self.added[name, dtype] = (
                self.graph.add_variable(value.shape, dtype, name=name)
                if isinstance(value, Absent)
                else self.graph.add_constant(narrowed(value, dtype), name=name)
            )
        return self.added[name, dtype]
