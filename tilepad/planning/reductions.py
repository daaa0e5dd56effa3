"""Candidate plans for a reduction."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tilepad.mapping import Linear
from tilepad.mapping.grids import all_grids, in_grains, largest_blocks
from tilepad.mapping.storage import Storage
from tilepad.planning.screening import (
    Candidate,
    Request,
    shifting_estimate,
    step_estimate,
    words_in,
)
from tilepad.primitives.arithmetic import number_of
from tilepad.primitives.blocks import totals, vector_grains
from tilepad.primitives.reduction import Reduction, ReductionPlan
from tilepad.program import Buffer
from tilepad.program.layouts import Part
from tilepad.views.boxes import Ints, ints, join
from tilepad_simulator.costs import ceil_div
from tilepad_simulator.kernels import reduce_cycles

_MOST_MIDDLE_STEPS = 2
_MOST_GRIDS, _GRIDS_TRIED = 5000, 4


def candidates(request: Request) -> Iterator[Candidate]:
    op, layouts, target = request.op, request.layouts, request.layouts.target
    (x,), (y,), reduction = op.inputs, op.outputs, op.primitive
    assert isinstance(reduction, Reduction)
    # Each output has many terms, so every tile should help.
    layout = Linear(min_elements=1).place(y.shape, y.dtype, target)
    owned, partial = ints([layout.cell_sizes.max()]), reduction.partial_dtype(op)

    def combining(outputs: Ints, parts: Ints) -> Ints:
        """A step in which a tile fetches and combines `parts` partial results for each output."""
        kernel = reduce_cycles(target, number_of(partial), outputs, outputs * parts)
        words = words_in(target, outputs * partial.itemsize) * (parts - 1)
        return step_estimate(target, kernel, words, parts - 1)

    def trees(
        first_cycles: Ints, outputs: Ints, parts: Ints, grids: list[Any]
    ) -> Iterator[tuple[float, ReductionPlan]]:
        """The best ways to go on from first steps that each leave `parts` of each output."""
        for middles in range(_MOST_MIDDLE_STEPS + 1):
            group = ints(np.ceil(parts ** (1 / (middles + 1))))
            last = combining(owned, ceil_div(parts, group**middles))
            cycles = first_cycles + middles * combining(outputs, group) + last
            for i in np.argsort(cycles, kind="stable")[:_GRIDS_TRIED]:
                yield cycles[i], ReductionPlan((int(group[i]),) * middles, grids[i])

    # The owners do it all. At best, each has a whole share of its terms at hand.
    terms, number = owned * reduction.terms(op), number_of(x.dtype)
    shifting = shifting_estimate(x.view, x.dtype.itemsize, layouts)
    at_hand = max(int(layouts[b].cell_sizes.max()) for b in op.reads)
    fetched = words_in(target, np.maximum(terms - at_hand, 0) * x.dtype.itemsize)
    found = [
        (
            step_estimate(target, reduce_cycles(target, number, owned, terms), fetched)[0],
            ReductionPlan(),
        )
    ]

    if all(layouts[b].is_stored or b in layouts.anchors for b in op.reads):
        level = reduction.first_level(op, join(list(layouts.regions(x.view))))
        _, outputs, terms = totals(level.blocks.tiles, level.blocks.sizes, level.terms)
        first = step_estimate(
            target, reduce_cycles(target, number, outputs, terms).max(keepdims=True)
        )
        found += trees(
            first, outputs.max(keepdims=True), ints([-(-outputs.sum() // y.size)]), [None]
        )

    if x.ndim:
        grains = vector_grains(x, layouts)
        grids = all_grids(in_grains(x.shape, grains), target.num_tiles, _MOST_GRIDS)
        counts, kept = largest_blocks(x.shape, grids, grains), list(reduction.kept)
        outputs, terms = counts[:, kept].prod(axis=1), counts.prod(axis=1)
        rows = terms / counts[:, np.argmax(grains)]
        words = words_in(target, terms * x.dtype.itemsize)
        first = step_estimate(target, reduce_cycles(target, number, outputs, terms), words, rows)
        first = first + shifting * terms
        parts = np.delete(grids, kept, axis=1).prod(axis=1)
        found += trees(first, outputs, parts, list(map(tuple, grids.tolist())))

    spread = (Candidate(*pair, {op.writes[0]: (y.view, layout)}) for pair in found)
    yield from sorted([*_beside_terms(request, reduction), *spread], key=lambda c: c.estimate)


def _beside_terms(request: Request, reduction: Reduction) -> Iterator[Candidate]:
    """Each output lies with its first term, whose tile fetches any others that it lacks."""
    op, layouts, target = request.op, request.layouts, request.layouts.target
    (x,), (y,) = op.inputs, op.outputs
    if not all(layouts[buffer].is_stored for buffer in op.reads):
        return
    firsts = reduction.first_terms(op)
    order = layouts.storage_of(firsts).inner_order
    layout = layouts.of_view(firsts, Storage.in_order(y.shape, order))
    outputs = layout.elements_per_tile(target.num_tiles)
    terms = outputs * reduction.terms(op)
    held = sum(layouts[buffer].elements_per_tile(target.num_tiles) for buffer in op.reads)
    words = words_in(target, (terms - held).clip(0).max() * x.dtype.itemsize)
    kernel = reduce_cycles(target, number_of(x.dtype), outputs, terms).max(keepdims=True)
    wishes: dict[Buffer | None, Part] = {op.writes[0]: (y.view, layout)}
    yield Candidate(step_estimate(target, kernel, words)[0], ReductionPlan(), wishes)
