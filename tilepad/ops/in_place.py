"""Augmented assignments, such as `x += y`. As in NumPy, they write to the elements of `x`."""

from collections.abc import Callable
from typing import Any

from tilepad.errors import GraphError
from tilepad.graph import Tensor, recorder_of
from tilepad.graph.tensor import check_writable
from tilepad.ops.copying import copy
from tilepad.primitives.elementwise import Elementwise
from tilepad.program import Kind
from tilepad.views.nodes import Leaf

_WAY_OUT = "For a new result, write x = x + y in place of x += y"


def update(function: Callable[[Tensor, Any], Tensor], x: Tensor, y: Any) -> Tensor:
    """Write `function(x, y)` to `x`. A whole constant cannot change, so it gives a new result."""
    recorder = recorder_of(x.graph)
    is_constant = x in recorder.declared and recorder.declared[x].kind is Kind.CONSTANT
    if is_constant and not recorder.is_in_loop:  # The next round would not see a new result.
        return function(x, y)
    try:
        check_writable(x)
    except GraphError as error:
        raise GraphError(f"{error}. {_WAY_OUT}") from None
    with recorder.call("in_place"):
        result = function(x, y)
        if (result.shape, result.dtype) != (x.shape, x.dtype):
            raise GraphError(
                f"{x!r} cannot hold a result of shape {result.shape} and type {result.dtype}. "
                f"{_WAY_OUT}"
            )
        op = next(reversed(recorder.tensors_of))
        if isinstance(op.primitive, Elementwise) and isinstance(x.view, Leaf):
            recorder.redirect(x)
        else:
            copy(result, x, name=result.name)
    return x
