"""A stand-in for a `Tensor` whose lengths are symbolic, so that a Padder's own code can run on it.

Each view of it is a formula, from the indices of an element to its indices in the view beneath:

    flip     i -> length - 1 - i
    tile     i -> i % length
    slice    i -> start + i * step

Lengths are `Size`s or `int`s, and indices are torch tensors. The methods trust their arguments,
since the Padder has already run on a real `Tensor`.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import attrs
import torch

from tilepad.graph import Graph, Tensor
from tilepad.program import Buffer
from tilepad.torch.sizes import larger, smaller, value_of
from tilepad.views.nodes import Concat, Leaf, View, replaced
from tilepad.views.spelling import without_ellipsis
from tilepad_simulator import Target

Indices: TypeAlias = Sequence[Any]
"""For each axis, a tensor of indices. They broadcast against one another."""


@attrs.frozen(eq=False, repr=False)
class Mapped(View):
    child: View
    formula: Callable[[Indices], Indices]


class SymbolicGraph(Graph):
    def __init__(self, target: Target, device: Any) -> None:
        super().__init__(target)
        self.zero = torch.zeros((), dtype=torch.int64, device=device)
        """The index into an axis of length 1."""

    def add_constant(self, *arguments: Any, **keywords: Any) -> Tensor:
        constant = super().add_constant(*arguments, **keywords)
        return Symbolic(self, constant.view, constant.dtype, constant.name)


class Symbolic(Tensor):
    graph: SymbolicGraph

    def with_view(self, view: View) -> "Symbolic":
        return Symbolic(self.graph, view, self.dtype, self.name)

    def mapped(self, shape: Sequence[Any], formula: Callable[[Indices], Indices]) -> "Symbolic":
        return self.with_view(Mapped(tuple(shape), 0, True, self.view, formula))

    def along(self, axis: int, length: Any, formula: Callable[[Any], Any]) -> "Symbolic":
        """A view that changes the indices of one axis, and leaves the others as they are."""
        shape = replaced(self.shape, axis, length)
        return self.mapped(shape, lambda at: replaced(tuple(at), axis, formula(at[axis])))

    def slice(self, axis: int, start: Any, stop: Any, step: int = 1) -> "Symbolic":
        axis, step = self._axis(axis), int(step)
        length = self.shape[axis]
        if step < 0:  # Index i is ~i of the flipped axis.
            ends = [None if end is None else -1 - end for end in (start, stop)]
            return self.flip(axis).slice(axis, ends[0], ends[1], -step)
        if start is None and stop is None and step == 1:
            return self
        first, end = _clipped(start, length, 0), _clipped(stop, length, length)
        count = larger(end - first, 0)
        count = count if step == 1 else (count + step - 1) // step
        return self.along(axis, count, lambda i: i * step + value_of(first))

    def flip(self, axis: Any = None) -> "Symbolic":
        t = self
        for a in self._axes(axis):
            t = t.along(a, t.shape[a], lambda i, a=a: value_of(self.shape[a] - 1) - i)  # type: ignore[misc]
        return t

    def tile(self, axis: int, count: Any) -> "Symbolic":
        length = self.shape[self._axis(axis)]
        return self.along(self._axis(axis), length * count, lambda i: i % self._divisor(length))

    def __getitem__(self, key: Any) -> "Symbolic":
        t, old = self, itertools.count()
        axes: list[int | None] = []
        for item in without_ellipsis(key, self.ndim, self.label):
            if item is None:
                axes.append(None)
            elif isinstance(item, slice):
                axes.append(axis := next(old))
                t = t.slice(axis, item.start, item.stop, 1 if item.step is None else item.step)
            else:
                length = t.shape[axis := next(old)]
                if not -length <= item < length:
                    raise IndexError(item)
                t = t.along(axis, 1, lambda i, at=item % length: i + value_of(at))  # type: ignore[misc]
        return t._with_axes(tuple(axes))

    def broadcast_to(self, *shape: Any) -> "Symbolic":
        lengths = _lengths(shape)
        t = self._with_axes((None,) * (len(lengths) - self.ndim) + tuple(range(self.ndim)))
        for axis, (old, new) in enumerate(zip(t.shape, lengths, strict=True)):
            if old is not new:
                t = t.along(axis, new, lambda i, old=old: i % self._divisor(old))  # type: ignore[misc]
        return t

    def reshape(self, *shape: Any) -> "Symbolic":
        asked = _lengths(shape)
        known = math.prod(n for n in asked if not _is_wildcard(n))
        lengths = [self.size // larger(known, 1) if _is_wildcard(n) else n for n in asked]

        def formula(at: Indices) -> Indices:
            flat, beneath = self.graph.zero, []
            for index, length in zip(at, lengths, strict=True):
                flat = flat * value_of(length) + index
            for length in map(self._divisor, reversed(self.shape)):
                beneath.append(flat % length)
                flat = flat // length
            return beneath[::-1]

        return self.mapped(lengths, formula)

    def _divisor(self, length: Any) -> Any:
        """Never 0; and a tensor, since the ONNX exporter cannot divide by a symbolic number."""
        return (self.graph.zero + value_of(length)).clamp(min=1)

    def _with_axes(self, axes: tuple[Any, ...]) -> "Symbolic":
        """These axes, in this order. None is a new one, and those left out have length 1."""
        return self.mapped(
            [1 if axis is None else self.shape[axis] for axis in axes],
            lambda at: [
                at[axes.index(a)] if a in axes else self.graph.zero for a in range(self.ndim)
            ],
        )


def locate(view: View, at: Indices, in_buffer: Callable[[Buffer, Indices], Indices]) -> Indices:
    """Follow indices down to the buffers, where `in_buffer` says what becomes of them.

    Every part of a join is followed for all the indices, so some arrive out of range, and unused.
    """
    if isinstance(view, Mapped):
        return locate(view.child, view.formula(at), in_buffer)
    if isinstance(view, Leaf):
        return in_buffer(view.source, at)
    assert isinstance(view, Concat)
    found = locate(view.parts[0], at, in_buffer)
    for part, start in zip(view.parts[1:], view.bounds[1:], strict=False):
        inside = at[view.axis] - value_of(start)
        later = locate(part, replaced(tuple(at), view.axis, inside), in_buffer)
        found = [
            a if a is b else torch.where(inside < 0, a, b)
            for a, b in zip(found, later, strict=True)
        ]
    return found


def _clipped(end: Any, length: Any, default: Any) -> Any:
    """An end of a slice, as an index from 0 to `length`."""
    if end is None:
        return default
    return larger(length + end, 0) if end < 0 else smaller(end, length)


def _lengths(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    is_packed = len(arguments) == 1 and isinstance(arguments[0], Iterable)
    return tuple(arguments[0]) if is_packed else arguments


def _is_wildcard(length: Any) -> bool:
    return isinstance(length, int) and length == -1
