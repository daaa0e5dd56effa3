"""Assignments, such as `x += y` and `x[0] = y`. As in NumPy, they write to the elements of `x`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tilepad.graph import Tensor, recorder_of
from tilepad.ops.copying import copy, fill
from tilepad.ops.operands import as_tensor
from tilepad.program import Kind
from tilepad.views.nodes import is_same_slice


def update(function: Callable[..., Tensor], x: Tensor, y: Any) -> Tensor:
    """Write `function(x, y)` to `x`. A whole constant cannot change, so it gives a new result."""
    recorder = recorder_of(x.graph)
    is_constant = x in recorder.declared and recorder.declared[x].kind is Kind.CONSTANT
    is_rebound = is_constant and not recorder.is_in_loop  # A next round would not see a new result.
    return function(x, y, out=None if is_rebound else x)


def assign(x: Tensor, value: Any) -> None:
    """Write a scalar, an array or a Tensor to `x`, broadcast to its shape."""
    # Python ends `x[key] += y` by assigning the view, which has been written, to itself.
    if isinstance(value, Tensor) and is_same_slice(value.view, x.view):
        return
    if not isinstance(value, Tensor | list | tuple) and not np.ndim(value):
        fill(x, value)
        return
    with recorder_of(x.graph).call():
        source = as_tensor(value, x)
        while source.ndim > x.ndim and len(source) == 1:  # NumPy drops these axes too.
            source = source[0]
        copy(source.broadcast_to(x.shape), x)
