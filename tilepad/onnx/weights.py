"""A model's constants."""

from typing import TypeAlias

import attrs
import numpy as np

from tilepad.dtypes import FLOAT32, Array, DType, as_dtype, is_float
from tilepad.graph import Graph, Tensor, recorder_of
from tilepad.onnx.precision import greatest_size, largest, narrowed
from tilepad.program import Kind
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

    def __init__(self, graph: Graph, float_dtype: DType | None, *, holds_data: bool = True) -> None:
        self.graph, self.float_dtype, self._holds_data = graph, float_dtype, holds_data
        self.added: dict[tuple[str, DType], Tensor] = {}
        """Those that are in the graph, in order."""
        self.statistics: dict[str, Tensor] = {}
        """The running statistics of the batch norms that update them."""

    def dtype(self, dtype: DType) -> DType:
        """The type in which the graph holds what the model holds as `dtype`."""
        return self.float_dtype if self.float_dtype is not None and is_float(dtype) else dtype

    def tensor(self, name: str, value: Value, dtype: DType | None = None) -> Tensor:
        """A Tensor as it is, and a constant in `dtype`: by default, the type that the graph holds."""
        if isinstance(value, Tensor):
            return value
        dtype = self.dtype(value.dtype) if dtype is None else dtype
        if (name, dtype) not in self.added:
            self.added[name, dtype] = self._add(name, value, dtype)
        return self.added[name, dtype]

    def variable(self, name: str, value: Value, dtype: DType | None = None) -> Tensor:
        """A variable that starts with a constant's values. It is float32 if they need that."""
        dtype = self.dtype(value.dtype) if dtype is None else dtype
        if isinstance(value, np.ndarray) and greatest_size(value) > largest(dtype):
            dtype = FLOAT32
        x = self.graph.add_variable(value.shape, dtype, name=name)
        if isinstance(value, np.ndarray) and self._holds_data:
            recorder_of(self.graph).initial_values[x] = narrowed(value, dtype)
        return x

    def statistic(self, name: str, value: Value) -> Tensor:
        """A running statistic, as a variable. Its small steps would be lost in a narrow float."""
        if name not in self.statistics:
            self.statistics[name] = (
                value if isinstance(value, Tensor) else self.variable(name, value, FLOAT32)
            )
        return self.statistics[name]

    def _add(self, name: str, value: Array | Absent, dtype: DType) -> Tensor:
        if isinstance(value, Absent) or not self._holds_data:
            return self.graph.add_variable(value.shape, dtype, name=name)
        data = narrowed(value, dtype)
        if not (data.flags.c_contiguous and data.flags.aligned):
            return self.graph.add_constant(data, name=name)
        # Nothing changes a model's arrays, so they need no copy, which would be slow.
        recorder = recorder_of(self.graph)
        return recorder.declare(Kind.CONSTANT, data.shape, as_dtype(dtype), name, None, data)
