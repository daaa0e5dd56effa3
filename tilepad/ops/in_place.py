"""Augmented assignments, such as `x += y`. As in NumPy, they write to the elements of `x`."""

from collections.abc import Callable
from typing import Any

import attrs

from tilepad.errors import GraphError
from tilepad.graph import Tensor
from tilepad.graph.buffer import Kind
from tilepad.graph.program import buffers_of, check_writable
from tilepad.ops.copying import copy
from tilepad.ops.elementwise import Elementwise
from tilepad.views.nodes import Leaf

_WAY_OUT = "For a new result, write x = x + y in place of x += y"


def update(function: Callable[[Tensor, Any], Tensor], x: Tensor, y: Any) -> Tensor:
    """Write `function(x, y)` to `x`. A whole constant cannot change, so it gives a new result."""
    graph = x.graph
    is_constant = x in graph.declared and all(b.kind is Kind.CONSTANT for b in buffers_of(x))
    if is_constant and not graph.is_in_loop:  # The next round would not see a new result.
        return function(x, y)
    try:
        check_writable(x)
    except GraphError as error:
        raise GraphError(f"{error}. {_WAY_OUT}") from None
    with graph.all_or_nothing():
        result = function(x, y)
        if (result.shape, result.dtype) != (x.shape, x.dtype):
            raise GraphError(
                f"{x!r} cannot hold a result of shape {result.shape} and type {result.dtype}. "
                f"{_WAY_OUT}"
            )
        op = graph.last_op
        if isinstance(op, Elementwise) and isinstance(x.view, Leaf):
            graph.replace_last(attrs.evolve(op, outputs=(x,)))
        else:
            copy(result, x, name=result.name)
    return x
