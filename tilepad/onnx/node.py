"""One node of a model, as the function that builds it sees it."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from tilepad.dtypes import Array
from tilepad.errors import ModelError
from tilepad.graph import Tensor
from tilepad.onnx.weights import Absent, Value, Weights

_REQUIRED: Any = object()


class NotConstantError(ModelError):
    """An input that shapes the graph is known only when the model runs."""

    def __init__(self, message: str, input_name: str = "") -> None:
        super().__init__(message)
        self.input_name = input_name


@attrs.frozen(eq=False, kw_only=True)
class Node:
    name: str
    """The layer's name. Every op that the function records is given it."""
    op_type: str
    opset: int
    attributes: Mapping[str, Any]
    input_names: Sequence[str]
    values: Sequence[Value | None]
    """For each input a Tensor, or a constant, or None if it is left out."""
    output_count: int
    weights: Weights

    def has(self, i: int) -> bool:
        return i < len(self.values) and self.values[i] is not None

    def tensor(self, i: int, *, is_operand: bool = False) -> Tensor:
        """Input i on the tiles. `is_operand` lets a conv or matmul lay out a constant."""
        return self.weights.tensor(self._input_name(i), self._value(i), is_operand=is_operand)

    def operand(self, i: int) -> Tensor | Array:
        """The same, but a constant scalar stays one, and so becomes part of the op's code."""
        value = self._value(i)
        return value if isinstance(value, np.ndarray) and not value.ndim else self.tensor(i)

    def constant(self, i: int) -> Array:
        """The value of input i, which must be known when the graph is built."""
        value = self._value(i)
        if isinstance(value, Absent):
            raise ModelError(f"it needs the value of {self._input_name(i)!r}, whose data is absent")
        if isinstance(value, Tensor):
            raise NotConstantError(
                f"its input {self._input_name(i)!r} shapes the graph, and is known only at run time; "
                "make it a constant, or use tilepad.onnx.Backend",
                self._input_name(i),
            )
        return value

    def setting(self, attribute: str, i: int | None = None, default: Any = _REQUIRED) -> Any:
        """A plain value that is an attribute, or in later opsets the constant input i."""
        if attribute in self.attributes:
            return self.attributes[attribute]
        if i is not None and self.has(i):
            return self.constant(i).tolist()
        if default is _REQUIRED:
            raise ModelError(f"it lacks {attribute!r}")
        return default

    def _value(self, i: int) -> Value:
        value = self.values[i] if i < len(self.values) else None
        if value is None:
            raise ModelError(f"it lacks input {i}")
        return value

    def _input_name(self, i: int) -> str:
        return self.input_names[i] if i < len(self.input_names) else ""
