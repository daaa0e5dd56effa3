"""How a conv or matmul is shared among IPUs: by what its operands and sums would cost on the links."""

import heapq
from collections.abc import Iterator

import numpy as np

from tilepad.dtypes import Array
from tilepad.mapping.grids import all_grids, even_cuts, in_grains, largest_blocks
from tilepad.mapping.locate import locate
from tilepad.primitives.contraction import Factor
from tilepad.primitives.problem import Problem, Role, Sample
from tilepad.program import Layouts
from tilepad.views.boxes import HEAD, OWNER, TAG, Ints, ints, rectangles
from tilepad.views.resolve import resolve
from tilepad_simulator import Target, links

_MOST_GRIDS = 60_000
_GRIDS_TRIED = 2  # For each number of IPUs.
_SAMPLES = 256
_HALO_MESSAGES = 3  # An edge and two corners.
LEAST_SHARE = 16
"""Elements that a plan gives a tile: smaller shares would be more fragments than payload."""


def sample(factor: Factor, problem: Problem, layouts: Layouts) -> Sample:
    """Where some elements of an operand are, drawn evenly and always the same."""
    shape = factor.view.shape
    indices = np.random.default_rng(0).integers(shape, size=(_SAMPLES, len(shape)))
    tiles = np.full(_SAMPLES, -1)  # Padding that its reader fills in is on none.
    points = rectangles(np.arange(_SAMPLES), indices, np.ones_like(indices))
    for buffer, boxes in resolve([(factor.view, points)]):
        for pieces in locate(boxes, layouts[buffer]):
            tiles[pieces[:, HEAD, TAG]] = pieces[:, HEAD, OWNER]
    places = np.full((_SAMPLES, len(problem.shape)), -1)
    for i, axis in enumerate(factor.axes):
        if axis is not None:
            places[:, axis] = indices[:, i] * problem.shape[axis] // shape[i]
    size = layouts.target.tiles_per_ipu
    most = np.bincount(np.unique(tiles[tiles >= 0]) // size).max(initial=0)
    return Sample(places, tiles // size, int(most))


def ipu_grids(problem: Problem, target: Target) -> Iterator[Ints]:
    """For all the IPUs, half of them, and so on: the ways to cut the box that send least."""
    grids = all_grids(in_grains(problem.shape, problem.grains), target.ipus, _MOST_GRIDS)
    grids = problem.allowed(grids)
    used = grids.prod(axis=1)
    counts = {used[used <= target.ipus >> i].max() for i in range(target.ipus.bit_length())}
    for count in sorted(counts):
        yield from heapq.nsmallest(
            _GRIDS_TRIED, grids[used == count][::-1], lambda g: sum(link_cycles(problem, target, g))
        )


def link_cycles(problem: Problem, target: Target, ipu_grid: Ints) -> tuple[float, float]:
    """For the operands; and for the partial sums, of which an IPU has one for each output."""
    if target.ipus == 1:
        return 0, 0
    block = largest_blocks(problem.shape, ipu_grid[None], problem.grains)
    places = np.argwhere(np.ones(ipu_grid))

    def from_peers(peers: Role) -> Array:
        """Each IPU gets equal shares from the IPUs that differ from it only in `peers`."""
        rest = places[:, [role is not peers for role in problem.roles]]
        are_peers = (rest[:, None] == rest).all(axis=2)
        return np.pad(are_peers / are_peers[0].sum(), (0, target.ipus - len(places)))

    def from_holders(found: Sample) -> Array:
        """Each IPU gets its part from where the sample says that is."""
        cuts = map(even_cuts, problem.shape, ipu_grid, problem.grains)
        parts = np.column_stack(
            [
                np.searchsorted(c, at, "right") - 1
                for c, at in zip(cuts, found.places.T, strict=True)
            ]
        )
        is_read = ((parts[:, None] == places) | (parts[:, None] < 0)).all(axis=2)
        counts = ints(found.ipus == np.arange(target.ipus)[:, None]) @ is_read
        shares = counts / np.maximum(is_read.sum(axis=0), 1)
        return np.pad(shares, [(0, 0), (0, target.ipus - len(places))])

    operands, messages = np.zeros((target.ipus, target.ipus)), 1
    roles = Role.CHANNEL, Role.POSITION
    for found, peers, size in zip(
        problem.samples, roles, problem.operand_sizes(block), strict=True
    ):
        shares = from_holders(found) if found else from_peers(peers)
        operands += shares * size * problem.itemsize
        if (
            shares.sum() > shares.trace()
        ):  # Assumed: some tile reads from all that an IPU has it on.
            messages = max(messages, found.most_tiles if found else int(size[0]) // LEAST_SHARE)
    if ((problem.spans(block) > block) & (ipu_grid > 1)).any():  # A sample seldom finds a halo.
        operands[0, 1] += problem.itemsize
        messages = max(messages, _HALO_MESSAGES)
    sums = from_peers(Role.SUMMED) * problem.result_sizes(block) * problem.partial_itemsize
    return links.least_cycles(target, operands, messages), links.least_cycles(
        target, np.asarray(sums)
    )
