"""The backward pass: the ops so far, last to first, each handing its gradient to what it read."""

import collections
import contextlib
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import attrs

from tilepad import ops
from tilepad.dtypes import is_float
from tilepad.errors import ArgumentTypeError, GradientError, ShapeError
from tilepad.gradients import views
from tilepad.gradients.forward import Forward, Within
from tilepad.gradients.history import History
from tilepad.gradients.rules import RULES
from tilepad.graph import Tensor, recorder_of
from tilepad.graph.tensor import as_tensors, check_same_dtype, check_tensors
from tilepad.mapping import Like, MappingMethod
from tilepad.ops.composing import as_type
from tilepad.ops.operands import as_tensor
from tilepad.padding.values import full_of
from tilepad.primitives.copy import Copy, Streaming
from tilepad.program import Buffer, Kind, Op, buffers_of
from tilepad.views import nodes
from tilepad.views.stretches import count_distinct


def grad(y: Tensor, xs: Iterable[Tensor] | Tensor, cotangent: Any = None) -> tuple[Tensor, ...]:
    """Record the backward pass from `y` to `xs`.

    Its ops are ordinary ones, so they can be costed, run, and differentiated again.

    Parameters
    ----------
    y
        A tensor of floats.
    xs
        The variables, constants or results to differentiate by, or views of them.
    cotangent
        The gradient with respect to `y`: a Tensor or an array of its shape. If `y` has one element,
        it is 1 by default.

    Returns
    -------
    tuple of Tensor
        For each of `xs`, a gradient of its shape and type: zeros, if `y` does not depend on it.

    Raises
    ------
    GradientError
        If the way from one of `xs` to `y` passes through something that has no gradient.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.float32([1, 2, 3]))
    >>> (dx,) = tp.grad(tp.ops.sum(tp.pad(x, 1, "edge") ** 2), [x])
    >>> tp.run(graph)[dx].tolist()
    [4.0, 4.0, 12.0]
    """
    xs = as_tensors(xs)
    check_tensors(y, *xs)
    recorder = recorder_of(y.graph)
    with recorder.call("grad"):
        _check(y, xs)
        outer, items = recorder.items
        sweep = _Sweep(History([*outer, *items], buffers_of(*xs)), y, first=len(outer))
        sweep.add(
            y, _as_cotangent(cotangent, y), {b for b in buffers_of(y) if sweep.history.varies(b)}
        )
        found = sweep.run()
        gradients = tuple(_own([views.through(x.view, found, x) for x in xs], sweep.made_before))
        recorder.move_back(sweep.saved)  # Last, since a failure could not undo it.
    return gradients


class _Sweep:
    def __init__(self, history: History, y: Tensor, first: int) -> None:
        """`first` is the place of the first item of the loop that is being recorded, or 0."""
        self.history, self._first, self._recorder = history, first, recorder_of(y.graph)
        self._graph = y.graph
        self._gradients: dict[Buffer, Tensor] = {}
        """Of what each buffer holds at the place that has been reached."""
        self.saved: dict[Op, int] = {}
        """Copies of values that are later overwritten, and the place in the body that each is for."""
        self.made_before = set(self._recorder.declared.values())

    def run(self) -> dict[Buffer, Tensor]:
        """The gradients of the buffers that were asked for."""
        history = self.history
        found: dict[Buffer, Tensor] = {}
        born: dict[int, list[Buffer]] = collections.defaultdict(list)
        for buffer, place in history.origins.items():
            born[place].append(buffer)
        for place in reversed(range(-1, len(history.items))):
            found |= {b: self._gradients[b] for b in born.get(place, ()) if b in self._gradients}
            if place >= 0 and not history.writes[place].isdisjoint(self._gradients):
                self._pass_back(place)
        return found

    def add(self, x: Tensor, gradient: Tensor, wanted: set[Buffer]) -> None:
        """Add the gradient of a view, in any shape that it broadcasts to, to those of its buffers."""
        if x.view.counters:
            raise GradientError(f"{x.label} is indexed by a loop, and that has no gradient")
        view = nodes.broadcast(x.view, gradient.shape)
        for buffer, term in views.beneath(view, gradient, wanted):
            term, before = as_type(term, buffer.dtype), self._gradients.get(buffer)
            self._gradients[buffer] = term if before is None else before + term

    def _pass_back(self, place: int) -> None:
        history = self.history
        op, varying = history.items[place], history.varying(place)
        passes_on = place not in history.updates and not varying.isdisjoint(history.reads[place])
        if not isinstance(op, Op):
            if place not in history.updates and varying:
                name = min(b.label for b in history.writes[place] if b in self._gradients)
                raise GradientError(f"{name} comes from a loop, which has no gradient; unroll it")
            return
        if passes_on and place < self._first:
            raise GradientError(
                f"{op.name!r} is outside the loop that takes its gradient; move it into the body"
            )
        operands = self._recorder.tensors_of[op]
        inputs, outputs = operands[: len(op.inputs)], operands[len(op.inputs) :]
        with self._named_after(op):
            given = [views.through(y.view, self._gradients, y) for y in outputs]
            self._forget(op, outputs, varying)
            if not passes_on:
                return
            if isinstance(op.primitive, Copy | Streaming):
                for x, gradient in zip(inputs, given, strict=True):
                    self.add(x, gradient, varying)
                return
            if type(op.primitive) not in RULES:
                raise GradientError(f"{op.name!r}, a {op.origin[-1]}, has no gradient")
            value = functools.cache(functools.partial(self._value, place, operands))
            laters = RULES[type(op.primitive)](Forward(op, operands, value), given[0])
            for x, later in zip(inputs, laters, strict=True):
                if later and not varying.isdisjoint(buffers_of(x)):
                    found = later()
                    self.add(*(found if isinstance(found, Within) else (x, found)), varying)

    def _forget(self, op: Op, outputs: Sequence[Tensor], varying: set[Buffer]) -> None:
        """What an op overwrites has no effect on what follows."""
        if any(y.view.counters for y in outputs):
            raise GradientError(
                f"{op.name!r} writes where a loop's index says, which has no gradient"
            )
        had = {b: self._gradients.pop(b) for b in op.writes if b in self._gradients}
        in_part = set(op.writes).difference(op.whole_buffers[len(op.inputs) :])
        if not in_part & varying & had.keys():
            return
        whole = (
            views.through(buffer.view, had, attrs.evolve(outputs[0], dtype=buffer.dtype))
            for buffer in op.writes
        )
        rests = {b: _copy_beside(g) for b, g in zip(op.writes, whole, strict=True)}
        for y in outputs:
            ops.fill(views.through(y.view, rests, y), 0)
        self._gradients |= {buffer: rests[buffer] for buffer in varying & had.keys()}

    def _value(self, place: int, operands: Sequence[Tensor], which: int) -> Tensor:
        """An operand as it was, from a copy if it has been overwritten since."""
        op, x = self.history.items[place], operands[which]
        assert isinstance(op, Op)
        since = place + (which >= len(op.inputs))
        if not self.history.is_overwritten(x.view, since):
            return x
        saved = _copy_beside(x)
        self.saved[next(reversed(self._recorder.tensors_of))] = since - self._first
        return saved

    @contextlib.contextmanager
    def _named_after(self, op: Op) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for name in (*op.scope, f"grad of {op.name}"):
                stack.enter_context(self._graph.naming(name))
            yield


def _copy_beside(x: Tensor) -> Tensor:
    return ops.copy(x, mapping=None if x.view.may_alias else Like(x))


def _check(y: Tensor, xs: Sequence[Tensor]) -> None:
    recorder_of(y.graph).check_owns(y, *xs)
    for tensor in (y, *xs):
        if not is_float(tensor.dtype):
            raise GradientError(f"{tensor.label} is {tensor.dtype}, and only floats have gradients")
    for x in xs:
        if any(buffer.kind is Kind.PADDING for buffer in buffers_of(x)) or _has_aliases(x):
            raise GradientError(
                f"this view of {x.label} has padding or repeats elements, which have no gradients of "
                "their own; differentiate by the tensor itself, or by a tp.ops.copy of the view"
            )


def _has_aliases(x: Tensor) -> bool:
    return x.view.may_alias and count_distinct([x.view]) < x.size


def _as_cotangent(given: Any, y: Tensor) -> Tensor:
    if given is None:
        if y.size != 1:
            raise ArgumentTypeError(
                f"{y.label} has shape {y.shape}, so give a cotangent of that shape, or sum it first"
            )
        return full_of(1, y, y.shape, MappingMethod.LOCAL, kind=Kind.FILL)
    cotangent = as_tensor(given, y)
    check_tensors(y, cotangent)
    check_same_dtype(y, cotangent)
    if cotangent.shape != y.shape:
        raise ShapeError(f"the cotangent has shape {cotangent.shape}, and {y.label} has {y.shape}")
    return cotangent


def _own(gradients: Iterable[Tensor], taken: set[Buffer]) -> Iterator[Tensor]:
    """Each with elements of its own, so that writing to one changes nothing else."""
    for gradient in gradients:
        buffers = buffers_of(gradient)
        is_shared = any(buffer in taken or buffer.kind is not Kind.RESULT for buffer in buffers)
        gradient = ops.copy(gradient) if is_shared or gradient.view.may_alias else gradient
        taken.update(buffers_of(gradient))
        yield gradient
