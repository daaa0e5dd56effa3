"""Candidate plans for `take` and `scatter_add`: grids over their box, or leaving the table put."""

from collections.abc import Iterator

import numpy as np

from tilepad.dtypes import Array
from tilepad.mapping.following import bringing_storage
from tilepad.mapping.grids import all_grids, even_cuts, in_grains, largest_blocks
from tilepad.mapping.layout import Layout, from_intervals
from tilepad.planning.screening import Candidate, Request, step_estimate, words_in
from tilepad.primitives.arithmetic import number_of, working_dtype
from tilepad.primitives.blocks import totals
from tilepad.primitives.indexing import Indexing, IndexPlan, ScatterAdd, Take
from tilepad.program import Buffer
from tilepad.program.layouts import Part
from tilepad.views import nodes
from tilepad.views.boxes import Ints, ints
from tilepad.views.nodes import View, replaced
from tilepad_simulator import links
from tilepad_simulator.costs import ceil_div
from tilepad_simulator.indexing import adding_cycles, picking_cycles, zeroing_cycles

_MOST_GRIDS, _GRIDS_TRIED = 20_000, 4
_UNEVEN, _SMALL_SHARE = 1.1, 1 / 256
"""A tile holds this many times an even share of a table at most, or else this much of its memory."""


class _Grids:
    """The ways to cut an op's box, with what the busiest tile has under each."""

    def __init__(self, request: Request, primitive: Indexing, table: View) -> None:
        """`table` is the one that the kernel works on."""
        op, self.target = request.op, request.layouts.target
        self.request, self.primitive, self.axis = request, primitive, primitive.axis
        self.box, self.itemsize = primitive.box(op), op.inputs[0].dtype.itemsize
        self.order = request.layouts.storage_of(op.inputs[0].view).inner_order
        if self.is_free(op.inputs[0].view):  # Each row then lies end to end.
            self.order = self.axis, *(a for a in range(len(table.shape)) if a != self.axis)
        in_a_word = max(1, self.target.exchange_word_bytes // self.itemsize)
        grains = replaced((1,) * len(self.box), self.order[-1], in_a_word)
        self.grains = replaced(grains, self.axis, 1)
        self.grids = all_grids(in_grains(self.box, self.grains), self.target.num_tiles, _MOST_GRIDS)
        self.counts = largest_blocks(self.box, self.grids, self.grains)
        self.rows, self.indices = self.counts[:, self.axis], self.counts[:, -1]
        self.columns = self.counts[:, :-1].prod(axis=1) // self.rows
        self.row_parts, self.index_parts = self.grids[:, self.axis], self.grids[:, -1]
        self.index_words = words_in(self.target, self.indices * op.inputs[1].dtype.itemsize)

    def is_free(self, view: View) -> bool:
        return self._buffer_of(view) in self.request.free

    def _buffer_of(self, view: View) -> Buffer | None:
        op = self.request.op
        views = [x.view for x in op.inputs + op.outputs]
        is_padded = nodes.unpadded(view) is not view
        return None if is_padded else op.whole_buffers[views.index(view)]

    def words(self, elements: Ints) -> Array:
        return words_in(self.target, elements * self.itemsize)

    def are_even(self) -> Array:
        """Which grids spread a table evenly."""
        held_bytes = ceil_div(self.rows, self.index_parts) * self.columns * self.itemsize
        return np.asarray(
            held_bytes <= max(_UNEVEN * held_bytes.min(), _SMALL_SHARE * self.target.bytes_per_tile)
        )

    def best(
        self, cycles: Array, buffer_words: Array, allowed: Array
    ) -> Iterator[tuple[float, int]]:
        """The quickest of those whose buffers keep to their share of memory, or come nearest to."""
        target, grids = self.target, self.grids
        ipus = ceil_div(grids.prod(axis=1), target.tiles_per_ipu)
        if target.ipus > 1:
            cycles = cycles + (ipus > 1) * links.least_cycles(target, np.eye(target.ipus, k=1))
        room_words = words_in(target, self.request.memory_share * target.bytes_per_tile)
        allowed = allowed & (buffer_words <= max(room_words, buffer_words[allowed].min()))
        order = np.flatnonzero(allowed)[np.argsort(cycles[allowed], kind="stable")]
        for i in dict.fromkeys([*order[:_GRIDS_TRIED], *order[ipus[order] == 1][:1]]):
            yield cycles[i], i

    def plan(self, i: int, inner: int) -> IndexPlan:
        return IndexPlan(self.box, tuple(self.grids[i].tolist()), self.grains, self.axis, inner)

    def wishes(self, plan: IndexPlan, *tables: View) -> dict[Buffer | None, Part]:
        """Each part of the indices is on the first tile that needs it."""
        op = self.request.op
        indices, listed = op.inputs[1].view, (op.inputs + op.outputs)[2].view
        firsts = plan.tiles.reshape(-1, plan.grid[-1])[0]
        spread = from_intervals(even_cuts(indices.size, plan.grid[-1]), firsts)
        wishes = {self._buffer_of(indices): (nodes.reshape(indices, spread.shape), spread)}
        rows = self.primitive.listed(op)
        wishes[self._buffer_of(listed)] = rows, plan.list_layout(tuple(range(len(rows.shape))))
        return wishes | self.tables_in(plan.table_layout(self.order), *tables)

    def tables_in(self, layout: Layout, *tables: View) -> dict[Buffer | None, Part]:
        return {self._buffer_of(view): (view, bringing_storage(layout, view)) for view in tables}


def take_candidates(request: Request) -> list[Candidate]:
    op, target, take = request.op, request.layouts.target, request.op.primitive
    assert isinstance(take, Take)
    table = op.inputs[0].view
    g = _Grids(request, take, table)

    def picking(parts: Ints, indices: Ints, columns: Ints) -> Array:
        """A step in which a tile picks its rows from among those of `parts` tiles."""
        kernel = picking_cycles(target, g.itemsize, indices, columns)
        words = parts * g.words(indices * columns)
        return np.asarray((parts > 1) * step_estimate(target, kernel, words, parts))

    is_free = g.is_free(table)
    fetched = g.words(g.rows * g.columns) * ((g.index_parts > 1) | (not is_free)) + g.index_words
    fragments = g.index_parts if is_free else g.rows
    first = step_estimate(
        target, take.block_cycles(op, target, g.counts, g.order), fetched, fragments
    )
    cycles = first + picking(g.row_parts, ceil_div(g.indices, g.row_parts), g.columns)
    partials = 2 * g.words(g.indices * g.columns) * (g.row_parts > 1)  # Sent, and received.
    found = []
    for estimate, i in g.best(cycles, fetched + partials, g.are_even() | (not is_free)):
        plan = g.plan(i, inner=len(table.shape))
        found.append(Candidate(estimate, plan, g.wishes(plan, table)))
    if not is_free:
        blocks = take.blocks_of(table, op, request.layouts)
        kernels = take.block_cycles(op, target, blocks.counts, g.order)
        _, kernels, given = totals(blocks.tiles, kernels, blocks.sizes // blocks.counts[:, g.axis])
        parts = ints([given.sum() // op.outputs[0].size])
        owned = ints([max(1, op.outputs[0].size // target.num_tiles)])
        second = np.maximum(picking(parts, ints([1]), owned), g.words(given.max()) * (parts > 1))
        estimate = step_estimate(target, kernels.max(keepdims=True), g.box[-1]) + second
        found.append(Candidate(estimate[0], None, found[0].wishes))
    return sorted(found, key=lambda candidate: candidate.estimate)


def scatter_candidates(request: Request) -> list[Candidate]:
    op, target, scatter = request.op, request.layouts.target, request.op.primitive
    assert isinstance(scatter, ScatterAdd)
    table, result = op.inputs[0].view, op.outputs[0].view
    g, dtype = _Grids(request, scatter, table), working_dtype(op.inputs[0].dtype)
    fetched = g.index_words + g.words(g.indices * g.columns)
    kernels = scatter.block_cycles(op, target, g.counts, g.order)
    # The tiles of a column's row parts get the same updates, so pairs of them share a bus.
    first = step_estimate(target, kernels, fetched, g.row_parts, fetched * (g.row_parts > 1))

    sums, owned = g.rows * g.columns, ceil_div(g.rows, g.index_parts) * g.columns
    sum_words = words_in(target, owned * g.index_parts * dtype.itemsize)
    adding = adding_cycles(target, number_of(dtype), owned, g.index_parts)
    second = zeroing_cycles(target, dtype.itemsize, sums)
    second = second + step_estimate(target, adding, sum_words, g.index_parts)
    is_free = g.is_free(result)
    are_owners = (g.index_parts == 1) & is_free
    cycles, buffers = first + second * ~are_owners, fetched + 2 * sum_words * ~are_owners
    found = []
    for estimate, i in g.best(cycles, buffers, g.are_even() | (not is_free)):
        plan = g.plan(i, inner=g.axis)
        found.append(
            Candidate(estimate, None if are_owners[i] else plan, g.wishes(plan, table, result))
        )
    if not (is_free and g.is_free(table)):
        home = table if is_free else result
        blocks = scatter.blocks_of(home, op, request.layouts)
        kernels = scatter.block_cycles(op, target, blocks.counts, g.order)
        _, kernels, updates = totals(
            blocks.tiles, kernels, blocks.sizes // blocks.counts[:, g.axis]
        )
        words = g.words(updates.max()) + g.box[-1]
        estimate = step_estimate(target, kernels.max(keepdims=True), words, 0, words)[0]
        wishes = {**found[0].wishes, **g.tables_in(request.layouts.of_view(home), table, result)}
        found.append(Candidate(estimate, None, wishes))
    return sorted(found, key=lambda candidate: candidate.estimate)
