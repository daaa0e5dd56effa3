"""One node of a model, as the function that builds it sees it."""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from tilepad.dtypes import FLOAT32, Array, DType, is_float, range_of
from tilepad.errors import ModelError
from tilepad.graph import Tensor
from tilepad.onnx.precision import greatest_size, largest, saturated, sizes_in, within_range
from tilepad.onnx.weights import Absent, Value, Weights
from tilepad.ops.composing import as_type
from tilepad.views.nodes import Shape

_REQUIRED: Any = object()
_PRODUCTS = ("Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul")
_SCALINGS = ("Div", "Mul", "Pow", "PRelu")


class NotConstantError(ModelError):
    """An input that shapes the graph is known only when the model runs."""

    def __init__(self, message: str, names: Collection[str] = ()) -> None:
        super().__init__(message)
        self.names = names
        """Of the values that would have to be known."""


class UnsupportedError(ModelError):
    """A node is valid, and cannot run on the tiles. With constant inputs it may still be folded."""


@attrs.frozen(eq=False, kw_only=True)
class Node:
    """One node of a model, as a function given to `register` sees it.

    Inputs are numbered from 0. A method that needs one which is left out raises a `ModelError`.
    """

    name: str
    """The layer's name. Every op that the function records is given it."""
    op_type: str
    """The name of its op, such as "Conv"."""
    opset: int
    """The version of its domain that the model uses."""
    attributes: Mapping[str, Any]
    """Its attributes by name, as plain values and arrays."""
    input_names: Sequence[str]
    """An input that is left out has an empty name."""
    values: Sequence[Value | None]
    """For each input a Tensor, or a constant, or None if it is left out."""
    output_names: Sequence[str]
    """An output that is left out has an empty name."""
    weights: Weights
    """Puts the model's constants on the tiles, and has the `graph`."""

    @property
    def output_count(self) -> int:
        """How many outputs it lists, counting those that are left out."""
        return len(self.output_names)

    def has(self, i: int) -> bool:
        """Say whether input `i` is given."""
        return i < len(self.values) and self.values[i] is not None

    def shape(self, i: int) -> Shape:
        """Give the shape of input `i`, be it a Tensor or a constant."""
        return self._value(i).shape

    def given_dtype(self, i: int) -> DType:
        """Give the type of input `i` as it is held, before this node converts it."""
        return self._value(i).dtype

    def dtype(self, given: DType) -> DType:
        """Give the type in which this node works on what the model holds as `given`.

        Under `dtype=`, floats take the widest type among its inputs. That is float32 if one of its
        constants does not fit.
        """
        if self.weights.float_dtype is None or not is_float(given):
            return given
        floats = [x.dtype for x in self.values if isinstance(x, Tensor) and is_float(x.dtype)]
        return max([self._constant_dtype, *floats], key=lambda dtype: dtype.itemsize)

    def only(self, *inputs: int) -> "Node":
        """Give this node with just these inputs, numbered anew. The rest have no say in its `dtype`."""
        names, values = [*map(self._input_name, inputs)], [*map(self._value, inputs)]
        return attrs.evolve(self, input_names=names, values=values)

    def tensor(self, i: int) -> Tensor:
        """Give input `i` as a Tensor on the tiles, in the type that the model's `dtype` calls for."""
        x = self._stored(i)
        return as_type(x, self.dtype(x.dtype))

    def factor(self, i: int) -> Tensor:
        """The same for a conv or matmul, which brings its factors back to the model's `dtype`."""
        x, narrow = self._stored(i), self.weights.float_dtype
        if narrow is None or not is_float(x.dtype):
            return x
        has_bias = self.has(2) and self.op_type != "Einsum"
        if self._constant_dtype != narrow or (has_bias and self._stored(2).dtype == FLOAT32):
            return as_type(x, FLOAT32)  # Its weights or its bias need that.
        return x if x.dtype == narrow or (has_bias and i > 1) else saturated(x, narrow)

    def operand(self, i: int) -> Tensor | Array:
        """Give input `i` as `tensor` does, except that a constant scalar stays a 0-d array.

        So does any constant of one element that adds no axes to the result. An element-wise op
        makes such a scalar part of its code, so it moves no bytes.
        """
        value = self._value(i)
        rank = max((x.ndim for x in self.values if isinstance(x, Tensor)), default=0)
        if isinstance(value, np.ndarray) and value.size == 1 and value.ndim <= rank:
            return within_range(value.reshape(()), self.dtype(value.dtype))
        return self.tensor(i)

    def constant(self, i: int) -> Array:
        """Give the value of input `i` as an array. It must be known when the graph is built."""
        value = self._value(i)
        if isinstance(value, Absent):
            raise ModelError(f"it needs the value of {self._input_name(i)!r}, whose data is absent")
        if isinstance(value, Tensor):
            raise NotConstantError(
                f"its input {self._input_name(i)!r} shapes the graph, and is known only at run time. "
                "No shape may depend on data: make it a constant, or use tilepad.onnx.Backend",
                [self._input_name(i)],
            )
        return value

    def setting(self, attribute: str, i: int | None = None, default: Any = _REQUIRED) -> Any:
        """Read a setting that is an attribute, or in later opsets a constant input.

        Parameters
        ----------
        attribute
            The name of the attribute.
        i
            The number of the input that may hold it instead.
        default
            What to give if it is in neither. With no default, that is a `ModelError`.

        Returns
        -------
        value
            A plain value, such as a number or a list.
        """
        if attribute in self.attributes:
            return self.attributes[attribute]
        if i is not None and self.has(i):
            return self.constant(i).tolist()
        if default is _REQUIRED:
            raise ModelError(f"it lacks {attribute!r}")
        return default

    def choice(self, attribute: str, choices: Sequence[str]) -> str:
        """Read an attribute that is one of a few words, and refuse any other.

        Parameters
        ----------
        attribute
            The name of the attribute.
        choices
            The words that it may be. The first is the default.

        Returns
        -------
        str
            The word.
        """
        word: str = self.setting(attribute, default="") or choices[0]
        if word not in choices:
            raise ModelError(
                f"at opset {self.opset} its {attribute} is one of {[*choices]}, not {word!r}"
            )
        return word

    def check_broadcasts(self, i: int, shape: Shape) -> None:
        """Refuse input i, if it is there, unless it can be broadcast to exactly `shape`."""
        own = self.shape(i) if self.has(i) else ()
        pairs = zip(reversed(own), reversed(shape), strict=False)
        if len(own) > len(shape) or any(length not in (1, wanted) for length, wanted in pairs):
            raise ModelError(
                f"its input {self._input_name(i)!r}, of shape {own}, does not broadcast to {shape}"
            )

    @functools.cached_property
    def _constant_dtype(self) -> DType:
        """The model's `dtype`, or float32 if a constant is too large for it, or a factor too small."""
        narrow = self.weights.dtype(FLOAT32)
        if narrow.itemsize >= FLOAT32.itemsize:
            return narrow
        numbers = [np.array(x) for x in self.attributes.values() if isinstance(x, float)]
        for i, value in enumerate([*self.values, *numbers]):
            if isinstance(value, np.ndarray) and is_float(value.dtype) and value.dtype != narrow:
                most = greatest_size(value)
                # Any large array of weights has a few tiny ones, which hardly change its sums.
                is_weights = self.op_type in _PRODUCTS and i < 2
                is_scale = self.op_type in _SCALINGS
                factor = sizes_in(value)[0] if is_scale else most if is_weights else 1
                # A scalar is not rounded, since it is part of an op's code.
                floor = range_of(narrow).tiny if value.ndim else range_of(narrow).smallest_subnormal
                if most > largest(narrow) or factor < float(floor):
                    return FLOAT32
        return narrow

    def _stored(self, i: int) -> Tensor:
        value = self._value(i)
        is_narrowed = self.weights.float_dtype is not None and is_float(value.dtype)
        dtype = self._constant_dtype if is_narrowed else None
        return self.weights.tensor(self._input_name(i), value, dtype)

    def _value(self, i: int) -> Value:
        value = self.values[i] if i < len(self.values) else None
        if value is None:
            raise ModelError(f"it lacks input {i}")
        return value

    def _input_name(self, i: int) -> str:
        return self.input_names[i] if i < len(self.input_names) else ""
