"""A step of the user's own vertices."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs
import numpy as np

from tilepad.dtypes import Array, as_values
from tilepad.errors import ShapeError
from tilepad.mapping.layout import on_one_tile
from tilepad.primitives.blocks import WorkBlocks
from tilepad.program import Delivery, Layouts, Op, Operand, Primitive, Stage, Work
from tilepad.program.primitive import Gather
from tilepad.views.boxes import HEAD, TAG, ints
from tilepad_simulator import Target


@attrs.frozen
class Call:
    """A vertex. It takes the next `inputs` of the op's inputs, and gives its next `outputs`."""

    tile: int
    cycles: int
    inputs: int
    outputs: int
    function: Callable[..., Any] = attrs.field(eq=False)
    """No cost depends on it, and the key of a remembered step must not keep it alive."""


@attrs.frozen(kw_only=True)
class ComputeSet(Primitive):
    is_repeatable = False
    follows_site = False
    calls: tuple[Call, ...]

    def evaluate(self, op: Op, *inputs: Array) -> Sequence[Array]:
        arrays, outputs, results = iter(inputs), iter(op.outputs), []
        for i, call in enumerate(self.calls):
            # Copies, so that a function may work in place.
            given = call.function(*(x.copy() for x in itertools.islice(arrays, call.inputs)))
            own = list(itertools.islice(outputs, call.outputs))
            results += _checked(given, own, f"vertex {i} of {op.name!r}")
        return results

    def stages(self, op: Op, layouts: Layouts, plan: None) -> Iterator[Stage]:
        tiles, cycles, inputs, outputs = ints([attrs.astuple(call)[:4] for call in self.calls]).T
        scratch, homeward = [], []
        for output, tile in zip(op.outputs, np.repeat(tiles, outputs), strict=True):
            regions = list(layouts.regions(output.view))
            if any((chunk[:, HEAD, TAG] != tile).any() for chunk in regions):
                scratch.append(
                    op.scratch(output.shape, output.dtype, on_one_tile(output.size, tile))
                )
                homeward += [(scratch[-1].view, chunk) for chunk in regions]
        reads = list(map(_read_whole, op.inputs, np.repeat(tiles, inputs)))
        yield Stage([Work(reads, tiles, cycles)], scratch=scratch)
        if homeward:
            yield Stage([Work(homeward)], Delivery.PART, plan="sending outputs home")

    def least_cycles(self, op: Op, target: Target, tiles: int) -> int:
        return sum(call.cycles for call in self.calls) // tiles


def _read_whole(x: Operand, tile: int) -> Gather:
    return WorkBlocks(ints([tile]), ints([(0,) * x.ndim]), ints([x.shape])).read(x.view)


def _checked(given: Any, outputs: Sequence[Operand], label: str) -> list[Array]:
    returned = given if isinstance(given, tuple) or len(outputs) > 1 else (given,)
    if given is None or not isinstance(returned, tuple | list) or len(returned) != len(outputs):
        raise ShapeError(f"{label} must return {len(outputs)} array(s), and gave {given!r}")
    results = []
    for values, output in zip(returned, outputs, strict=True):
        results.append(as_values(values, output.dtype, f"{output!r} from {label}"))
        if results[-1].shape != output.shape:
            raise ShapeError(f"{label} gave shape {results[-1].shape} for {output!r}")
    return results
