"""Candidate plans for a reduction."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import attrs
import numpy as np

from tilepad.dtypes import Array
from tilepad.mapping import Linear
from tilepad.mapping.grids import all_grids, in_grains, largest_blocks
from tilepad.mapping.layout import Layout
from tilepad.mapping.storage import Storage
from tilepad.planning.screening import (
    Candidate,
    Request,
    shifting_estimate,
    step_estimate,
    words_in,
)
from tilepad.primitives.arithmetic import number_of
from tilepad.primitives.blocks import WorkBlocks, totals, vector_grains
from tilepad.primitives.reduction import Reduction, ReductionPlan
from tilepad.primitives.relays import bounds_by_ipu, held_by_ipus, spread_over
from tilepad.program import Buffer
from tilepad.program.layouts import Part
from tilepad.views.boxes import Ints, ints, join
from tilepad.views.nodes import Shape
from tilepad_simulator import links
from tilepad_simulator.costs import ceil_div
from tilepad_simulator.kernels import reduce_cycles

_MOST_MIDDLE_STEPS = 2
_MOST_GRIDS, _GRIDS_TRIED = 5000, 4


class _Start(NamedTuple):
    """First steps, each of which leaves `outputs` on a tile, and `parts` of each on an IPU."""

    cycles: Array
    outputs: Ints
    parts: Ints
    grids: Sequence[Shape | None]


def candidates(request: Request) -> Iterator[Candidate]:
    op, layouts, target = request.op, request.layouts, request.layouts.target
    (x,), (y,), reduction = op.inputs, op.outputs, op.primitive
    assert isinstance(reduction, Reduction)
    shape, number = reduction.result(op).shape, number_of(x.dtype)
    starts = []
    reached = WorkBlocks(ints([0]), ints([[0] * len(shape)]), ints([shape]))  # Outputs, by IPU.
    if all(layouts[b].is_stored or b in layouts.anchors for b in op.reads):
        level = reduction.first_level(op, join(list(layouts.regions(x.view))))
        _, outputs, terms = totals(level.blocks.tiles, level.blocks.sizes, level.terms)
        first = step_estimate(target, reduce_cycles(target, number, outputs, terms).max())
        reached = bounds_by_ipu(level.blocks, target)
        parts = ints([-(-outputs.sum() // reached.sizes.sum())])
        starts.append(_Start(first, outputs.max(keepdims=True), parts, [None]))
    if x.ndim and (held := held_by_ipus(x, layouts)):
        starts.append(_by_grids(request, reduction, held))

    beside = _beside_terms(request, reduction)
    found = [beside] if beside else []
    if target.ipus == 1:  # Each output has many terms, so every tile should help.
        choices = [Linear(min_elements=1).place(y.shape, y.dtype, target)]
    else:
        ipus = reached.tiles // target.tiles_per_ipu
        choices = [spread_over(i, y.size, y.dtype, target) for i in (ipus, ipus[[len(ipus) // 2]])]
        choices += [beside.wishes[op.writes[0]][1]] if beside else []
    for layout in {layout.digest: layout for layout in choices}.values():
        plans = _plans(request, reduction, layout, starts, reached)
        found += (Candidate(*pair, {op.writes[0]: (y.view, layout)}) for pair in plans)
    if beside and target.ipus > 1:
        links = _fetching_terms(request, reduction, choices[-1], starts, reached)
        found[0] = beside._replace(estimate=beside.estimate + links)
    yield from sorted(found, key=lambda candidate: candidate.estimate)


def _by_grids(request: Request, reduction: Reduction, held: WorkBlocks) -> _Start:
    """Each tile fetches a block of what its IPU holds."""
    layouts, target, (x,) = request.layouts, request.layouts.target, request.op.inputs
    grains, kept = vector_grains(x, layouts), list(reduction.kept)
    shape = tuple(bounds_by_ipu(held, target).counts.max(axis=0).tolist())
    grids = all_grids(in_grains(shape, grains), target.tiles_per_ipu, _MOST_GRIDS)
    counts = largest_blocks(shape, grids, grains)
    outputs, terms = counts[:, kept].prod(axis=1), counts.prod(axis=1)
    rows, words = terms / counts[:, np.argmax(grains)], words_in(target, terms * x.dtype.itemsize)
    kernel = reduce_cycles(target, number_of(x.dtype), outputs, terms)
    cycles = step_estimate(target, kernel, words, rows)
    cycles = cycles + shifting_estimate(x.view, x.dtype.itemsize, layouts) * terms
    parts = np.delete(grids, kept, axis=1).prod(axis=1)
    return _Start(cycles, outputs, parts, list(map(tuple, grids.tolist())))


def _plans(
    request: Request,
    reduction: Reduction,
    layout: Layout,
    starts: list[_Start],
    reached: WorkBlocks,
) -> Iterator[tuple[float, ReductionPlan]]:
    """The best plans for one layout of the result, with their estimates."""
    op, layouts, target, (x,) = (
        request.op,
        request.layouts,
        request.layouts.target,
        request.op.inputs,
    )
    owned, partial = ints([layout.cell_sizes.max()]), reduction.partial_dtype(op)

    def combining(outputs: Ints, parts: Ints) -> Array:
        """A step in which a tile fetches and combines `parts` partial results for each output."""
        kernel = reduce_cycles(target, number_of(partial), outputs, outputs * parts)
        words = words_in(target, outputs * partial.itemsize) * (parts - 1)
        return step_estimate(target, kernel, words, parts - 1)

    # The owners do it all. At best, each has a whole share of its terms at hand.
    terms = owned * reduction.terms(op)
    at_hand = max(int(layouts[b].cell_sizes.max()) for b in op.reads)
    fetched = words_in(target, np.maximum(terms - at_hand, 0) * x.dtype.itemsize)
    kernel = reduce_cycles(target, number_of(x.dtype), owned, terms)
    over_links = _fetching_terms(request, reduction, layout, starts, reached)
    yield step_estimate(target, kernel, fetched)[0] + over_links, ReductionPlan()

    sent = _outputs_sent(request, reduction, layout, reached)
    if across := links.least_cycles(target, sent * partial.itemsize):
        across += combining(owned, np.count_nonzero(sent, axis=0).max())
        owned = np.maximum(owned, ceil_div(reached.sizes.max(), target.tiles_per_ipu))
    for start, middles in itertools.product(starts, range(_MOST_MIDDLE_STEPS + 1)):
        group = ints(np.ceil(start.parts ** (1 / (middles + 1))))
        last = combining(owned, ceil_div(start.parts, group**middles)) + across
        cycles = start.cycles + middles * combining(start.outputs, group) + last
        for i in np.argsort(cycles, kind="stable")[:_GRIDS_TRIED]:
            yield cycles[i], ReductionPlan((int(group[i]),) * middles, start.grids[i])


def _outputs_sent(
    request: Request, reduction: Reduction, layout: Layout, reached: WorkBlocks
) -> Array:
    """By two IPUs: how many of the outputs that the second owns have terms on the first."""
    target, shape = request.layouts.target, reduction.result(request.op).shape
    sent = np.zeros((target.ipus, target.ipus))
    if target.ipus > 1:
        owned = WorkBlocks.around(join(list(layout.regions(shape))), len(shape))
        for first, start, count in zip(*attrs.astuple(reached), strict=True):
            stops = np.minimum(owned.starts + owned.counts, start + count)
            shared = (stops - np.maximum(owned.starts, start)).clip(0).prod(axis=1)
            ipus = owned.tiles // target.tiles_per_ipu
            sent[first // target.tiles_per_ipu] = np.bincount(ipus, shared, target.ipus)
    return sent


def _fetching_terms(
    request: Request,
    reduction: Reduction,
    layout: Layout,
    starts: list[_Start],
    reached: WorkBlocks,
) -> float:
    """The cycles on links, if the owners fetch every term."""
    (x,), sent = request.op.inputs, _outputs_sent(request, reduction, layout, reached)
    size_bytes = sent * x.size * x.dtype.itemsize / reached.sizes.sum()
    messages = starts[0].parts[0] if starts else 1
    return float(links.least_cycles(request.layouts.target, size_bytes, messages))


def _beside_terms(request: Request, reduction: Reduction) -> Candidate | None:
    """Each output lies with its first term, whose tile fetches any others that it lacks."""
    op, layouts, target = request.op, request.layouts, request.layouts.target
    (x,), (y,) = op.inputs, op.outputs
    if not all(layouts[buffer].is_stored for buffer in op.reads):
        return None
    firsts = reduction.first_terms(op)
    order = layouts.storage_of(firsts).inner_order
    layout = layouts.of_view(firsts, Storage.in_order(y.shape, order))
    outputs = layout.elements_per_tile(target.num_tiles)
    terms = outputs * reduction.terms(op)
    held = sum(layouts[buffer].elements_per_tile(target.num_tiles) for buffer in op.reads)
    words = words_in(target, (terms - held).clip(0).max() * x.dtype.itemsize)
    kernel = reduce_cycles(target, number_of(x.dtype), outputs, terms).max(keepdims=True)
    wishes: dict[Buffer | None, Part] = {op.writes[0]: (y.view, layout)}
    return Candidate(step_estimate(target, kernel, words)[0], ReductionPlan(), wishes)
