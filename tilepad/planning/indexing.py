"""Candidate plans for `take` and `scatter_add`: grids over their box, or leaving the table put.

Tables are large, so memory comes first: only grids whose buffers are near the least are timed.
"""

from collections.abc import Callable, Iterator

import numpy as np

from tilepad.dtypes import Array, DType
from tilepad.mapping.following import bringing_storage
from tilepad.mapping.grids import even_cuts, largest_blocks
from tilepad.mapping.layout import Layout, from_intervals
from tilepad.planning import chips
from tilepad.planning.screening import Candidate, Request, step_estimate, words_in
from tilepad.primitives.arithmetic import number_of, working_dtype
from tilepad.primitives.blocks import totals
from tilepad.primitives.indexing import Indexing, IndexPlan, ScatterAdd, Take
from tilepad.primitives.plannable import Detour
from tilepad.program import Buffer, Operand
from tilepad.program.layouts import Part, reshaped
from tilepad.views import nodes
from tilepad.views.boxes import Ints, ints
from tilepad.views.nodes import Shape, View, replaced
from tilepad_simulator import links
from tilepad_simulator.costs import ceil_div
from tilepad_simulator.indexing import adding_cycles, picking_cycles, zeroing_cycles

_FlowOf = Callable[[Ints], chips.Flow]

_MOST_GRIDS = 20_000
_UNEVEN, _SMALL_TABLE_BYTES = 1.1, 2048
"""Assumed: a tile holds at most this many times the least share of a table, or else this much."""
_ROOMY, _SMALL_BUFFER_BYTES = 2, 1024
"""The same for a tile's buffers. Fitted, to the rows of validation/indexing.csv that say "fit".
A table that is updated in place takes the least: fitted to the embedding rows of layers.csv."""
_PILED = 2
"""Assumed: a result is worth a detour if some tile owns over this many times the plan's share."""


def take_candidates(request: Request) -> list[Candidate]:
    op, target, grids = request.op, request.layouts.target, _Grids(request)
    table, result = op.inputs[0], op.outputs[0]

    def picking(parts: Ints, indices: Ints, columns: Ints) -> Array:
        """A step in which a tile picks its rows from among those of `parts` tiles."""
        kernel = picking_cycles(target, table.dtype.itemsize, indices, columns)
        words = parts * grids.words(indices * columns)
        return np.asarray((parts > 1) * step_estimate(target, kernel, words, parts))

    is_free = grids.is_free(table)
    is_fetched = (grids.index_parts > 1) | (not is_free)
    fetched = grids.index_words + is_fetched * grids.words(grids.rows * grids.columns)
    partials = (grids.row_parts > 1) * grids.words(grids.indices * grids.columns)
    fragments = grids.index_parts if is_free else grids.rows
    cycles = step_estimate(target, grids.kernel_cycles(grids.counts), fetched, fragments)
    cycles = cycles + picking(
        grids.row_parts, ceil_div(grids.indices, grids.row_parts), grids.columns
    )
    if target.ipus > 1:  # Each IPU first picks among its own parts.
        ipu_parts = np.array([each.grid[grids.axis] for each in grids.sharings])[grids.chosen]
        is_relayed = grids.row_parts > ipu_parts
        cycles += is_relayed * picking(
            ipu_parts, ceil_div(grids.indices, grids.row_parts), grids.columns
        )
    found = []
    for estimate, plan in grids.best(cycles, fetched, partials, table, inner=table.ndim):
        listed = replaced(table.shape, grids.axis, op.inputs[1].size)
        layout = reshaped(plan.list_layout(), listed, result.shape)
        found.append(Candidate(estimate, grids.route(plan, layout), grids.wishes(plan, table)))
    if not is_free:
        kernel, given = grids.in_place(table)
        parts, owned = ints([given.sum() // result.size]), ints([-(-result.size // len(given))])
        second = np.maximum(
            picking(parts, ints([1]), owned), grids.words(given.max()) * (parts > 1)
        )
        (estimate,) = step_estimate(target, kernel, op.inputs[1].size) + second
        estimate += grids.links_in_place(table)
        found.append(Candidate(estimate, None, found[0].wishes))
    return sorted(found, key=lambda candidate: candidate.estimate)


def scatter_candidates(request: Request) -> list[Candidate]:
    op, target, grids = request.op, request.layouts.target, _Grids(request)
    table, result = op.inputs[0], op.outputs[0]
    dtype, parts = working_dtype(table.dtype), grids.index_parts
    fetched = grids.index_words + grids.words(grids.indices * grids.columns)
    paired = fetched * (grids.row_parts > 1)  # Neighbouring row parts get the same updates.
    cycles = step_estimate(target, grids.kernel_cycles(grids.counts), fetched, 1, paired)

    sums, owned = grids.rows * grids.columns, ceil_div(grids.rows, parts) * grids.columns
    needs_sums = (parts > 1) | (not grids.is_free(result))
    partials = needs_sums * words_in(target, sums * dtype.itemsize)
    if not grids.is_free(result) and (most := grids.most_owned()) <= grids.small_count:
        owned = np.maximum(owned, most)  # No detour spreads it, so its owners do the adding.
    received = words_in(target, owned * parts * dtype.itemsize)
    adding = step_estimate(
        target, adding_cycles(target, number_of(dtype), owned, parts), received, parts
    )
    cycles = cycles + needs_sums * (zeroing_cycles(target, dtype.itemsize, sums) + adding)
    found = []
    for estimate, plan in grids.best(cycles, fetched, partials, result, inner=grids.axis):
        owners_add = plan.grid[-1] == 1 and grids.is_free(result)
        route = None if owners_add else grids.route(plan, plan.table_layout(grids.order))
        found.append(Candidate(estimate, route, grids.wishes(plan, table, result)))
    if fixed := [x for x in (result, table) if not grids.is_free(x)]:
        kernel, updates = grids.in_place(fixed[0])
        words = grids.words(updates.max()) + op.inputs[1].size
        there = grids.tables_in(request.layouts.of_view(fixed[0].view), table, result)
        (estimate,) = step_estimate(target, kernel, words, 1, words)
        estimate += grids.links_in_place(fixed[0])
        found.append(Candidate(estimate, None, {**found[0].wishes, **there}))
    return sorted(found, key=lambda candidate: candidate.estimate)


class _Grids:
    """The ways to cut an op's box, with what the busiest tile has under each."""

    def __init__(self, request: Request) -> None:
        op, target = request.op, request.layouts.target
        assert isinstance(op.primitive, Indexing)
        self.request, self.op, self.target, self.primitive = request, op, target, op.primitive
        table, self.axis, self.box = op.inputs[0], op.primitive.axis, op.primitive.box(op)
        self.order = request.layouts.storage_of(table.view).inner_order
        if self.is_free(table):  # Each row then lies end to end.
            self.order = self.axis, *(axis for axis in range(table.ndim) if axis != self.axis)
        in_a_word = max(1, target.exchange_word_bytes // table.dtype.itemsize)
        grains = replaced((1,) * len(self.box), self.order[-1], in_a_word)
        self.grains = replaced(grains, self.axis, 1)

        self.sharings = list(self._sharings())
        self.grids, self.chosen = chips.grids_within(
            self.sharings, self.box, self.grains, target, _MOST_GRIDS
        )
        self.row_parts, self.index_parts = self.grids[:, self.axis], self.grids[:, -1]
        self.counts = largest_blocks(self.box, self.grids, self.grains)
        self.rows, self.indices = self.counts[:, self.axis], self.counts[:, -1]
        self.columns = self.counts[:, :-1].prod(axis=1) // self.rows
        self.small_count = _SMALL_BUFFER_BYTES // table.dtype.itemsize
        self.index_words = words_in(target, self.indices * op.inputs[1].dtype.itemsize)

    def is_free(self, x: Operand) -> bool:
        return self._buffer_of(x) in self.request.free

    def words(self, elements: Ints) -> Array:
        return words_in(self.target, elements * self.op.inputs[0].dtype.itemsize)

    def kernel_cycles(self, counts: Ints) -> Ints:
        return self.primitive.block_cycles(self.op, self.target, counts, self.order)

    def in_place(self, table: Operand) -> tuple[Ints, Ints]:
        """If a table stays put: the longest kernel, and each tile's columns times the indices."""
        blocks = self.primitive.blocks_of(table.view, self.op, self.request.layouts)
        listed = blocks.sizes // blocks.counts[:, self.axis]
        _, cycles, listed = totals(blocks.tiles, self.kernel_cycles(blocks.counts), listed)
        return cycles.max(keepdims=True), listed

    def links_in_place(self, table: Operand) -> float:
        """If a table stays put, a row for each index crosses the links for each IPU that has some."""
        layouts, target, listed = (
            self.request.layouts,
            self.target,
            (self.op.inputs + self.op.outputs)[2],
        )
        if target.ipus == 1:
            return 0
        holders, others = (
            layouts.of_view(x.view)
            .elements_per_tile(target.num_tiles)
            .reshape(target.ipus, -1)
            .sum(1)
            for x in (table, listed)
        )
        size_bytes = np.outer(holders > 0, others) * table.dtype.itemsize
        return float(links.least_cycles(target, size_bytes, target.tiles_per_ipu))

    def best(
        self, cycles: Array, fetched: Array, partials: Array, table: Operand, inner: int
    ) -> Iterator[tuple[float, IndexPlan]]:
        """The quickest plan that spreads `table` evenly in little memory, for each sharing of IPUs.

        A tile has `fetched` words in the first step, and gives and gets `partials` after it.
        """
        target, allowed = self.target, np.ones(len(cycles), bool)
        if self.is_free(table):
            held = ceil_div(self.rows, self.index_parts) * self.columns * table.dtype.itemsize
            allowed = held <= max(_UNEVEN * held.min(), _SMALL_TABLE_BYTES)
        buffers = (partials + np.maximum(fetched, partials)) * target.exchange_word_bytes
        least = np.full(len(self.sharings), np.inf)
        np.minimum.at(least, self.chosen[allowed], buffers[allowed])
        least = least[self.chosen]
        roomy = (
            1
            if isinstance(self.primitive, ScatterAdd) and self.primitive.is_in_place(self.op)
            else _ROOMY
        )
        room = np.minimum(roomy * least, self.request.room.memory_share * target.bytes_per_tile)
        allowed &= buffers <= np.maximum(least, room.clip(_SMALL_BUFFER_BYTES))
        cycles = cycles + np.array([each.link_cycles for each in self.sharings])[self.chosen]
        order = np.flatnonzero(allowed)[np.argsort(cycles[allowed], kind="stable")]
        _, firsts = np.unique(self.chosen[order], return_index=True)
        for i in order[np.sort(firsts)]:
            grid, (by_ipu, ipus, _) = tuple(self.grids[i].tolist()), self.sharings[self.chosen[i]]
            where = target.tiles_per_ipu, tuple(by_ipu.tolist()), ipus
            yield cycles[i], IndexPlan(self.box, grid, self.grains, self.axis, inner, *where)

    def _sharings(self) -> Iterator[chips.Sharing]:
        op, last = self.op, len(self.box) - 1
        (table, indices, listed, *_), (result,) = op.inputs + op.outputs, op.outputs
        of_table = tuple(range(last))

        def flow(x: Operand, view: View, axes: Shape, dtype: DType) -> _FlowOf:
            layouts, lacks = self.request.layouts, [a for a in range(last + 1) if a not in axes]
            found = None if self.is_free(x) else chips.sample(view, axes, self.box, layouts)
            return lambda part: chips.Flow(
                int(part[0, list(axes)].prod()) * dtype.itemsize, found, lacks
            )

        looked_at = flow(
            indices, nodes.reshape(indices.view, (indices.size,)), (last,), indices.dtype
        )
        rows = flow(
            listed, self.primitive.listed(op), replaced(of_table, self.axis, last), table.dtype
        )
        if isinstance(self.primitive, Take):
            steps = [[looked_at, flow(table, table.view, of_table, table.dtype)], [rows]]
        else:
            sums = flow(result, result.view, of_table, working_dtype(table.dtype))
            steps = [[looked_at, rows], [sums]]
        return chips.sharings(
            self.box, self.grains, self.target, lambda part: [[f(part) for f in s] for s in steps]
        )

    def route(self, plan: IndexPlan, layout: Layout) -> IndexPlan | Detour:
        """If few tiles own the result, it is finished in `layout`, so that they get it only once."""
        (result,), tiles = self.op.outputs, self.target.num_tiles
        if self.is_free(result) or plan.grid[self.axis] * plan.grid[-1] == 1:
            return plan
        planned = layout.elements_per_tile(tiles).max()
        is_piled = self.most_owned() > max(_PILED * planned, self.small_count)
        return Detour(plan, layout) if is_piled else plan

    def most_owned(self) -> int:
        """The most elements of the result that a tile has, as it was given."""
        given = self.request.layouts.of_view(self.op.outputs[0].view)
        return int(given.elements_per_tile(self.target.num_tiles).max())

    def wishes(self, plan: IndexPlan, *tables: Operand) -> dict[Buffer | None, Part]:
        """Each part of the indices is on the first tile that needs it."""
        indices, listed = (self.op.inputs + self.op.outputs)[1:3]
        firsts = plan.tiles.reshape(-1, plan.grid[-1])[0]
        spread = from_intervals(even_cuts(indices.size, plan.grid[-1]), firsts)
        return {
            self._buffer_of(indices): (nodes.reshape(indices.view, spread.shape), spread),
            self._buffer_of(listed): (self.primitive.listed(self.op), plan.list_layout()),
            **self.tables_in(plan.table_layout(self.order), *tables),
        }

    def tables_in(self, layout: Layout, *tables: Operand) -> dict[Buffer | None, Part]:
        return {self._buffer_of(x): (x.view, bringing_storage(layout, x.view)) for x in tables}

    def _buffer_of(self, x: Operand) -> Buffer | None:
        """The buffer that is all of an operand. One with padding round it is not laid out."""
        whole = self.op.whole_buffers[(self.op.inputs + self.op.outputs).index(x)]
        return whole if whole and whole.size == x.size else None
