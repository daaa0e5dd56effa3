"""Augmented assignments, such as `x += y`. As in NumPy, they write to the elements of `x`."""

from collections.abc import Callable
from typing import Any

from tilepad.graph import Tensor, recorder_of
from tilepad.program import Kind


def update(function: Callable[..., Tensor], x: Tensor, y: Any) -> Tensor:
    """Write `function(x, y)` to `x`. A whole constant cannot change, so it gives a new result."""
    recorder = recorder_of(x.graph)
    is_constant = x in recorder.declared and recorder.declared[x].kind is Kind.CONSTANT
    is_rebound = is_constant and not recorder.is_in_loop  # A next round would not see a new result.
    return function(x, y, out=None if is_rebound else x)
