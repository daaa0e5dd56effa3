"""Lengths and widths that a captured graph works out when it runs."""

import contextlib
import operator
import warnings
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np
import torch

_UNKNOWN = 64
"""Stands for a size that depends on a tensor's values, and so has no example."""

Assumption = tuple[Callable[[Any, Any], Any], Any, Any, bool]
"""A comparison, its two sides, and how it came out for the example."""


def without_tracer_warning() -> contextlib.AbstractContextManager[Any]:
    """For a step that `torch.jit.trace` takes for a constant, and that is one or is checked."""
    if not torch.jit.is_tracing():
        return contextlib.nullcontext()
    return warnings.catch_warnings(action="ignore", category=torch.jit.TracerWarning)


def _floor_divide(a: Any, b: Any) -> Any:
    return (a - a % b) // b  # The ONNX exporters round a negative quotient the wrong way.


def _arithmetic(function: Callable[[Any, Any], Any]) -> tuple[Callable[..., Any], ...]:
    return lambda a, b: _apply(function, a, b), lambda b, a: _apply(function, a, b)


def _comparison(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def compare(a: "Size", b: Any) -> Any:
        if not isinstance(b, Size | int | float | np.number):
            return NotImplemented
        if a is b:
            return function(0, 0)
        outcome = _decide(function(a.value, value_of(b)), function(example_of(a), example_of(b)))
        a.assumptions.append((function, a.value, value_of(b), outcome))
        return outcome

    return compare


def _decide(condition: Any, guess: bool) -> bool:
    """PyTorch guards the answer. The guess serves where that depends on a tensor's values."""
    if not isinstance(condition, torch.SymBool):
        return guess
    shapes = torch.fx.experimental.symbolic_shapes
    return bool((shapes.guard_or_true if guess else shapes.guard_or_false)(condition))


@attrs.frozen(eq=False)
class Size:
    """A whole number that stays symbolic through arithmetic.

    A comparison, or a use as an `int`, is answered for the example and noted in `assumptions`.
    PyTorch's own guards would not do: traces and ONNX models keep none.
    """

    value: Any
    """A `torch.SymInt`; or under `torch.jit.trace`, a 0-d tensor."""
    assumptions: list[Assumption]

    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __mod__, __rmod__ = _arithmetic(operator.mod)
    __floordiv__, __rfloordiv__ = _arithmetic(_floor_divide)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    def __neg__(self) -> Any:
        return 0 - self

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> int:
        with without_tracer_warning():
            example = int(self.value)
        self.assumptions.append((operator.eq, self.value, example, True))
        return example

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(int(self), dtype)

    def __truediv__(self, other: Any) -> Any:
        return int(self) / other


def _apply(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    size, other = (a, b) if isinstance(a, Size) else (b, a)
    if not isinstance(other, Size | int | np.integer):
        return NotImplemented
    return Size(function(value_of(a), value_of(b)), size.assumptions)


def as_size(value: Any, assumptions: list[Assumption]) -> Any:
    """A `Size` if the value is symbolic, and else an `int`."""
    if isinstance(value, torch.Tensor) and torch.jit.is_tracing():
        if example_of(value.numel()) != 1 or value.is_floating_point():
            raise TypeError("not a whole number")
        return Size(value.reshape(()).long() if value.ndim else value, assumptions)
    if isinstance(value, torch.Tensor) and not value.is_floating_point():
        value = value.item()
    return Size(value, assumptions) if isinstance(value, torch.SymInt) else operator.index(value)


def shape_of(x: Any, assumptions: list[Assumption]) -> tuple[Any, ...]:
    return tuple(as_size(x.size(axis), assumptions) for axis in range(-x.ndim, 0))


def value_of(size: Any) -> Any:
    if isinstance(size, Size):
        return size.value
    return size.item() if isinstance(size, np.number) else size


def example_of(size: Any) -> Any:
    """What the size is in the input that is being captured. This assumes nothing."""
    value = value_of(size)
    if isinstance(value, torch.SymInt):
        return _UNKNOWN if value.node.hint is None else int(value.node.hint)
    with without_tracer_warning():
        return value.item() if isinstance(value, torch.Tensor) else value


def larger(a: Any, b: Any) -> Any:
    """`max`, without assuming which it is."""
    if not (isinstance(a, Size) or isinstance(b, Size)):
        return max(a, b)
    if torch.jit.is_tracing():
        return _apply(lambda a, b: a + (b > a) * (b - a), a, b)
    return _apply(torch.sym_max, a, b)


def smaller(a: Any, b: Any) -> Any:
    return -larger(-a, -b)


def checked_zero(assumptions: list[Assumption], device: Any) -> Any:
    """0; or, when the graph runs on sizes that break an assumption, an index out of range."""
    zero = broken = torch.zeros(1, dtype=torch.int64, device=device)
    while assumptions:
        compare, a, b, outcome = assumptions.pop()
        holds = compare(zero + a, zero + b).long()
        broken = broken + (1 - holds if outcome else holds)
    return zero.index_select(0, broken)
