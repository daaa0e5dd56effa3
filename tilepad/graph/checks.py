"""Checks of the Tensors that a call is given."""

from collections.abc import Iterable
from typing import Any

from tilepad.errors import ArgumentTypeError, DTypeError, GraphError
from tilepad.graph.tensor import Tensor
from tilepad.limits import MAX_SIMULATED_ELEMENTS, check_limit, listed
from tilepad.program import Kind, buffers_of
from tilepad.views.nodes import View, still_parts
from tilepad.views.overlap import move_together
from tilepad.views.stretches import count_distinct


def check_tensors(*tensors: object) -> None:
    """Refuse anything that is no Tensor, and tensors of two graphs."""
    first = tensors[0]
    for tensor in tensors:
        if not isinstance(tensor, Tensor) or not isinstance(first, Tensor):
            raise ArgumentTypeError(
                f"expected a Tensor, not a {type(tensor).__name__}; "
                "graph.add_constant turns an array into one"
            )
        if tensor.graph is not first.graph:
            raise GraphError(f"{first.label} and {tensor.label} belong to different graphs")


def as_tensors(given: Any) -> list[Tensor]:
    """One Tensor, or several."""
    is_several = isinstance(given, Iterable) and not isinstance(given, Tensor)
    return listed(given, "tensors in one argument") if is_several else [given]


def check_same_dtype(first: Tensor, *others: Tensor) -> None:
    for other in others:
        if other.dtype != first.dtype:
            raise DTypeError(
                f"{first.label} is {first.dtype} and {other.label} is {other.dtype}; "
                "they must be of one type, so convert one with tp.ops.cast"
            )


def check_writable(*tensors: Tensor) -> None:
    """Refuse to write to constants, or to one element twice."""
    for tensor in tensors:
        check_limit(tensor.size, MAX_SIMULATED_ELEMENTS, f"elements written to {tensor.label}")
    for buffer in buffers_of(*tensors):
        if buffer.kind in (Kind.CONSTANT, Kind.PADDING):
            raise GraphError(
                f"cannot write to {buffer.label}, which is constant; "
                "write to a variable, or to a copy made with tp.ops.copy"
            )
    shared = len(buffers_of(*tensors)) < sum(len(buffers_of(tensor)) for tensor in tensors)
    if shared or any(tensor.view.may_alias for tensor in tensors):
        size = sum(tensor.size for tensor in tensors)
        distinct = count_distinct(tensor.view for tensor in tensors)
        labels = ", ".join(dict.fromkeys(tensor.label for tensor in tensors))
        if distinct < size:
            raise GraphError(
                f"cannot write to {labels} through aliases: the {size:,} places written stand for "
                f"only {distinct:,} elements, and an element may be written once in a step"
            )
        if not _stay_apart([tensor.view for tensor in tensors]):
            raise GraphError(
                f"cannot write to {labels} through views that a loop's index may bring onto one "
                "element; write each with an op of its own"
            )


def _stay_apart(views: list[View]) -> bool:
    """Whether views that hold no element twice in round 0 are sure not to in any round."""
    if move_together(views):
        return True
    parts = [part for view in views for part in still_parts(view)]
    return count_distinct(parts) == sum(part.size for part in parts)
