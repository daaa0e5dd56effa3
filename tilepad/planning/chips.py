"""How a box of work is shared among IPUs: by what its operands and results would cost on the links."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tilepad.dtypes import Array
from tilepad.mapping.grids import all_grids, even_cuts, in_grains, largest_blocks
from tilepad.mapping.layout import Layout
from tilepad.mapping.locate import locate
from tilepad.mapping.storage import Storage
from tilepad.primitives.contraction import Factor
from tilepad.primitives.problem import Sample
from tilepad.program import Layouts
from tilepad.views.boxes import HEAD, OWNER, TAG, Ints, rectangles
from tilepad.views.nodes import NEW, Shape, View, strided
from tilepad.views.resolve import resolve, sources
from tilepad_simulator import Target, links

_MOST_GRIDS = 60_000
_GRIDS_TRIED = 2  # For each number of IPUs.
_SAMPLES, _SAMPLES_AN_IPU = 512, 128
_UNEVEN = 2
_HALO_MESSAGES = 3  # An edge and two corners.
LEAST_SHARE = 16
"""Elements that a plan gives a tile: smaller shares would be more fragments than payload."""


class Flow(NamedTuple):
    """What each IPU's part of the box reads or gives of one tensor."""

    size_bytes: float
    found: Sample | None
    """Where the tensor is. None if it is shared out among the IPUs that use it."""
    lacks: Sequence[int] = ()
    """The axes of the box that it does not run along."""
    messages: int | None = None
    """The most that a tile gets from one IPU. By default, it reads from all that hold any."""
    has_halo: bool = False


class Sharing(NamedTuple):
    grid: Ints
    """Into how many parts the IPUs cut each axis."""
    ipus: Shape
    """The IPU of each part, in row-major order."""
    link_cycles: float


def sample(view: View, axes: Sequence[int | None], box: Shape, layouts: Layouts) -> Sample | None:
    """Where some elements of a view are, drawn evenly and always the same. None on one IPU.

    Its axis i runs along `axes[i]` of the box.
    """
    target, shape = layouts.target, view.shape
    if target.ipus == 1:
        return None
    count = max(_SAMPLES, _SAMPLES_AN_IPU * target.ipus)
    indices = np.random.default_rng(0).integers(shape, size=(count, len(shape)))
    tiles = np.full(count, -1)  # Padding that its reader fills in is on none.
    points = rectangles(np.arange(count), indices, np.ones_like(indices))
    for buffer, boxes in resolve([(view, points)]):
        for pieces in locate(boxes, layouts[buffer]):
            tiles[pieces[:, HEAD, TAG]] = pieces[:, HEAD, OWNER]
    places = np.full((count, len(box)), -1)
    for i, axis in enumerate(axes):
        if axis is not None:
            places[:, axis] = indices[:, i] * box[axis] // shape[i]
    most = np.bincount(np.unique(tiles[tiles >= 0]) // target.tiles_per_ipu).max(initial=0)
    return Sample(places, tiles // target.tiles_per_ipu, int(most))


def beside(factor: Factor, shape: Shape, layouts: Layouts) -> Layout | None:
    """Where a result of `shape` lies if each output is with the middle of what it reads of a factor.

    The IPUs' parts then follow the factor's, however uneven those are. None on one IPU, or if that
    would leave tiles idle.
    """
    view, tiles = factor.view, layouts.target.num_tiles
    if layouts.target.ipus == 1 or not all(layouts[b].is_stored for b in sources(view)):
        return None
    lows, steps = factor.offsets or [0] * len(view.shape), factor.strides or [1] * len(view.shape)
    sources_of = {axis: i for i, axis in enumerate(factor.axes) if axis in range(len(shape))}
    for axis in range(len(shape)):
        if (i := sources_of.get(axis)) is not None:
            last = lows[i] + steps[i] * (shape[axis] - 1)
            if steps[i] % 1 or lows[i] < 0 or last >= view.shape[i]:
                return None
    axes = tuple(sources_of.get(axis, NEW) for axis in range(len(shape)))
    origin = tuple(low if i in axes else 0 for i, low in enumerate(lows))
    rates = tuple(1 if i == NEW else int(steps[i]) for i in axes)
    once = tuple(1 if i == NEW else length for i, length in zip(axes, shape, strict=True))
    whole, held = (
        layouts.of_view(each).elements_per_tile(tiles)
        for each in (view, strided(view, once, origin, axes, rates))
    )
    if held.max() / held.sum() > _UNEVEN * whole.max() / whole.sum():
        return None
    inner = [*layouts.storage_of(view).inner_order, NEW]
    order = tuple(sorted(range(len(shape)), key=lambda axis: inner.index(axes[axis])))
    middles = strided(view, shape, origin, axes, rates)
    return layouts.of_view(middles, Storage.in_order(shape, order))


def beside_cycles(target: Target) -> float:
    """What such a result spends on links, for its halos."""
    return float(links.least_cycles(target, np.eye(target.ipus, k=1), _HALO_MESSAGES))


def sharings(
    box: Shape,
    grains: Shape,
    target: Target,
    steps: Callable[[Ints], Sequence[Sequence[Flow]]],
    allowed: Callable[[Ints], Ints] = lambda grids: grids,
) -> Iterator[Sharing]:
    """For all the IPUs, half of them, and so on: the ways to cut the box that send least.

    `steps` takes the lengths of an IPU's part, as one row, and gives the flows of each step.
    """
    if target.ipus == 1:
        yield Sharing(np.ones(len(box), np.int64), (0,), 0)
        return
    grids = allowed(all_grids(in_grains(box, grains), target.ipus, _MOST_GRIDS))
    used = grids.prod(axis=1)
    counts = {used[used <= target.ipus >> i].max() for i in range(target.ipus.bit_length())}
    for count in sorted(counts | {1 << target.ipus.bit_length() - 1}):
        found = (
            _placed(box, grains, target, grid, steps(largest_blocks(box, grid[None], grains)))
            for grid in grids[used == count][::-1]
        )
        yield from heapq.nsmallest(_GRIDS_TRIED, found, lambda sharing: sharing.link_cycles)


def grids_within(
    sharings: Sequence[Sharing], box: Shape, grains: Shape, target: Target, most: int
) -> tuple[Ints, Ints]:
    """Grids over the whole box that cut each IPU's part alike, and the sharing that each is of."""
    parts = (tuple((in_grains(box, grains) // each.grid).tolist()) for each in sharings)
    found = [all_grids(part, target.tiles_per_ipu, most) for part in parts]
    chosen = np.repeat(np.arange(len(found)), [len(grids) for grids in found])
    return np.concatenate(found) * np.array([each.grid for each in sharings])[chosen], chosen


def _placed(
    box: Shape, grains: Shape, target: Target, grid: Ints, steps: Sequence[Sequence[Flow]]
) -> Sharing:
    """The parts go to the IPUs in order, or each to the one that holds most of what it needs."""
    parts, cuts = np.argwhere(np.ones(grid)), list(map(even_cuts, box, grid, grains))
    shares = [[_shares(flow, parts, cuts, target) for flow in step] for step in steps]
    held = np.zeros((target.ipus, len(parts)))
    for step, of_step in zip(steps, shares, strict=True):
        held += sum(
            s * flow.size_bytes for flow, s in zip(step, of_step, strict=True) if flow.found
        )
    nearest = np.zeros(len(parts), np.int64)
    for _ in parts:
        ipu, part = np.unravel_index(held.argmax(), held.shape)
        nearest[part], held[ipu], held[:, part] = ipu, -1, -1

    def on(ipus: Ints) -> Sharing:
        cycles = sum(_link_cycles(*pair, ipus, target) for pair in zip(steps, shares, strict=True))
        return Sharing(grid, tuple(ipus.tolist()), cycles)

    return min(on(np.arange(len(parts))), on(nearest), key=lambda sharing: sharing.link_cycles)


def _shares(flow: Flow, parts: Ints, cuts: Sequence[Ints], target: Target) -> Array:
    """The share of its flow that each part gets from each IPU; or with no sample, from each part."""
    if flow.found is None:
        rest = np.delete(parts, list(flow.lacks), axis=1)
        are_peers = (rest[:, None] == rest).all(axis=2)
        return np.asarray(are_peers / are_peers[0].sum())
    cells, needed = np.zeros(len(flow.found.ipus), np.int64), np.zeros(len(parts), np.int64)
    for axis_cuts, places, of_parts in zip(cuts, flow.found.places.T, parts.T, strict=True):
        if places[0] >= 0:
            cells = cells * (len(axis_cuts) - 1) + axis_cuts.searchsorted(places, "right") - 1
            needed = needed * (len(axis_cuts) - 1) + of_parts
    counts = np.zeros((target.ipus + 1, len(parts)))  # The last row is for those on no IPU.
    np.add.at(counts, (flow.found.ipus, cells), 1)
    return np.asarray((counts[:-1] / np.maximum(counts.sum(axis=0), 1))[:, needed])


def _link_cycles(
    flows: Sequence[Flow], shares: Sequence[Array], ipus: Ints, target: Target
) -> float:
    size_bytes, messages = np.zeros((target.ipus, target.ipus)), 1
    for flow, share in zip(flows, shares, strict=True):
        sent = np.zeros_like(size_bytes)
        sent[np.ix_(np.arange(target.ipus) if flow.found else ipus, ipus)] = share * flow.size_bytes
        np.fill_diagonal(sent, 0)
        if sent.any():
            holders = flow.found.most_tiles if flow.found else flow.size_bytes // LEAST_SHARE
            messages = max(messages, flow.messages or int(holders))
        if flow.has_halo:  # A sample seldom finds one.
            sent[ipus[:-1], ipus[1:]] += 1
            messages = max(messages, _HALO_MESSAGES)
        size_bytes += sent
    return float(links.least_cycles(target, size_bytes, messages))
