"""The backward pass: the ops so far, last to first, each handing its gradient to what it read."""

import contextlib
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from tilepad import ops
from tilepad.dtypes import is_float
from tilepad.errors import ArgumentTypeError, GradientError, ShapeError
from tilepad.gradients import views
from tilepad.gradients.forward import Forward, Within
from tilepad.gradients.history import History
from tilepad.gradients.rules import RULES
from tilepad.gradients.sums import Sums
from tilepad.graph import Tensor, recorder_of
from tilepad.graph.checks import as_tensors, check_same_dtype, check_tensors
from tilepad.mapping import Like, MappingMethod
from tilepad.ops.operands import as_tensor
from tilepad.padding.values import full_of
from tilepad.primitives.copy import Copy, Streaming
from tilepad.primitives.elementwise import Elementwise
from tilepad.primitives.normalization import Normalization
from tilepad.program import Buffer, Kind, Op, buffers_of
from tilepad.views.stretches import count_distinct


def grad(
    y: Tensor, xs: Iterable[Tensor] | Mapping[Any, Tensor] | Tensor, cotangent: Any = None
) -> tuple[Tensor, ...]:
    """Record the backward pass from `y` to `xs`.

    Its ops are ordinary ones, so they can be costed, run, and differentiated again.

    Parameters
    ----------
    y
        A tensor of floats.
    xs
        The variables, constants or results to differentiate by, or views of them. Of a dict, such as
        a model's `parameters`, its values.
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
    xs = as_tensors(xs.values() if isinstance(xs, Mapping) else xs)
    check_tensors(y, *xs)
    recorder = recorder_of(y.graph)
    with recorder.call("grad"):
        _check(y, xs)
        outer, items = recorder.items
        history = History([*outer, *items], buffers_of(*xs), recorder.differentiated)
        made_before = set(recorder.declared.values())
        sweep = _Sweep(history, y, first=len(outer))
        found = sweep.run(y, _as_cotangent(cotangent, y))
        gradients = tuple(_unshared([views.through(x.view, found, x) for x in xs], made_before))
        # Last, since a failure could not undo them.
        if gradients:
            recorder.differentiated[recorder.last_op] = set(history.refills)
        recorder.move_back(sweep.saved)
    return gradients


class _Sweep:
    def __init__(self, history: History, y: Tensor, first: int) -> None:
        """`first` is the place of the first item of the loop that is being recorded, or 0."""
        self._history, self._first, self._recorder = history, first, recorder_of(y.graph)
        self._graph = y.graph
        self._gradients = Sums()
        """Of what each buffer holds at the place that has been reached."""
        self._of_updated = Sums()
        """Of the values that updates gave to the variables of `xs`, from here to their next refill."""
        self._found: dict[Buffer, Tensor] = {}
        self.saved: dict[Op, int] = {}
        """Copies of values that are later overwritten, and the place in the body that each is for."""

    def run(self, y: Tensor, cotangent: Tensor) -> dict[Buffer, Tensor]:
        """The gradients of those buffers of the `xs` that `y` depends on."""
        history, gradients = self._history, self._gradients
        gradients.add(y, cotangent, set(filter(history.varies, buffers_of(y))))
        for place in reversed(range(len(history.items))):
            writes = sorted(history.writes[place], key=lambda buffer: buffer.label)
            for buffer in writes:
                self._reach_write(place, buffer)
            if any(buffer in gradients for buffer in writes):
                self._pass_back(place)
            for buffer in writes:
                if place in history.refills.get(buffer, {}).values():
                    gradients.take([buffer])  # Only zeros are left.
        for buffer in history.refills:
            self._reach_start(buffer)
        return self._found

    def _reach_write(self, place: int, buffer: Buffer) -> None:
        history = self._history
        if buffer in history.updates[place]:
            for gradient in self._gradients.take([buffer]).values():
                if buffer in history.xs:
                    self._of_updated.add_whole(buffer, gradient)
        elif place in history.refills.get(buffer, {}):
            self._reach_start(buffer)
        elif buffer in history.xs and buffer not in history.refills:
            self._found = self._gradients.of([buffer]) | self._found  # Its latest value counts.

    def _reach_start(self, variable: Buffer) -> None:
        """Here it is given its value. If `y` depends on an earlier one too, that will count instead."""
        for gradient in self._gradients.of([variable]).values():
            self._of_updated.add_whole(variable, gradient)
        self._found |= self._of_updated.take([variable])

    def _pass_back(self, place: int) -> None:
        history, gradients = self._history, self._gradients
        op, varying = history.items[place], history.varying(place)
        passes_on = not varying.isdisjoint(history.reads[place])
        if not isinstance(op, Op):
            if varying:
                name = min(b.label for b in history.writes[place] if b in gradients)
                raise GradientError(
                    f"{name} is written by a loop, which has no gradient; unroll the loop"
                )
            return
        if passes_on and place < self._first:
            raise GradientError(
                f"{op.name!r} is outside the loop that takes its gradient; move it into the body"
            )
        if any(y.view.counters for y in op.outputs):
            raise GradientError(
                f"{op.name!r} writes where a loop's index says, which has no gradient"
            )
        operands = self._recorder.tensors_of[op]
        inputs, outputs = operands[: len(op.inputs)], operands[len(op.inputs) :]
        with self._beside(op):
            after = gradients.take(op.writes)
            given = [views.through(y.view, after, y) for y in outputs]
            in_part = set(op.writes).difference(op.whole_buffers[len(op.inputs) :])
            for buffer in [b for b in after if b in in_part and b in varying]:
                gradients.add_whole(
                    buffer, self._before_write(place, buffer, after[buffer], outputs)
                )
            if not passes_on:
                return
            if isinstance(op.primitive, Copy | Streaming):
                for x, gradient in zip(inputs, given, strict=True):
                    gradients.add(x, gradient, varying)
                return
            if type(op.primitive) not in RULES:
                raise GradientError(f"{op.name!r}, a {op.origin[-1]}, has no gradient")
            value = functools.cache(functools.partial(self._value, place, operands))
            laters = RULES[type(op.primitive)](Forward(op, operands, value), given[0])
            for x, later in zip(inputs, laters, strict=True):
                if later and not varying.isdisjoint(buffers_of(x)):
                    found = later()
                    gradients.add(*(found if isinstance(found, Within) else (x, found)), varying)

    def _before_write(
        self, place: int, buffer: Buffer, after: Tensor, outputs: Sequence[Tensor]
    ) -> Tensor:
        """A buffer's gradient before an op writes to part of it: as after, but zero in that part."""
        if not self._history.replaces_varying(place, buffer):
            return after  # Nothing will read the gradient of that part.
        copies = {buffer: _copy_beside(after)}
        for y in outputs:
            if buffer in buffers_of(y):
                # An output may join several buffers, and the fill needs somewhere to write for each.
                others = [b for b in buffers_of(y) if b not in copies]
                copies |= {b: ops.copy(views.zeros(b.shape, y)) for b in others}
                ops.fill(views.through(y.view, copies, y), 0)
        return copies[buffer]

    def _value(self, place: int, operands: Sequence[Tensor], which: int) -> Tensor:
        """An operand as it was, from a copy if it has been overwritten since."""
        op, x = self._history.items[place], operands[which]
        assert isinstance(op, Op)
        since = place + (which >= len(op.inputs))
        if not self._history.is_overwritten(x.view, since):
            return x
        saved = _copy_beside(x)
        self.saved[self._recorder.last_op] = since - self._first
        return saved

    @contextlib.contextmanager
    def _beside(self, op: Op) -> Iterator[None]:
        """What is recorded in this block is named after an op, and runs on its IPUs.

        If the op works element by element, so does its gradient, and on the same tiles. Then one
        gradient moves to the values that were kept for it, and not each of those to the gradient.
        """
        is_in_place = isinstance(op.primitive, Elementwise | Normalization)
        with contextlib.ExitStack() as stack:
            stack.enter_context(
                self._recorder.following(op.outputs[0].view if is_in_place else None)
            )
            stack.enter_context(self._recorder.on(op.site or self._recorder.site))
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


def _unshared(gradients: Iterable[Tensor], taken: set[Buffer]) -> Iterator[Tensor]:
    """Each with elements of its own, so that writing to one changes nothing else."""
    for gradient in gradients:
        buffers = buffers_of(gradient)
        is_shared = any(buffer in taken or buffer.kind is not Kind.RESULT for buffer in buffers)
        gradient = ops.copy(gradient) if is_shared or gradient.view.may_alias else gradient
        taken.update(buffers_of(gradient))
        yield gradient
