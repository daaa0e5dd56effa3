"""Taking rows of a table, and adding to them, by indices that are known only at run time.

The exchange is fixed at compile time, so no tile can fetch just the rows that the indices name.
The work is a box, with the table's axes and then the indices, and each tile has a block of it:

    cut        take                                       scatter_add
    columns    nothing more to do                         nothing more to do
    indices    each part needs all the table's rows       each part sums into zeros; then add those
    rows       each part gives a row for every index,     each part needs all the updates
               found or not; then pick among those

So only the kernels' cycles depend on the indices, which are taken to be spread evenly.
"""

import abc
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import attrs
import numpy as np

from tilepad.dtypes import Array, DType
from tilepad.errors import IndexingError
from tilepad.mapping.following import grid_in
from tilepad.mapping.grids import even_cuts, nested_tiles
from tilepad.mapping.layout import Layout
from tilepad.mapping.storage import Storage
from tilepad.primitives.arithmetic import number_of, rounded, widened, working_dtype
from tilepad.primitives.blocks import WorkBlocks, all_owned_blocks, grid_blocks, totals
from tilepad.primitives.copy import Copy
from tilepad.primitives.levels import end_to_end, read_of, sent_to_owners
from tilepad.primitives.plannable import Detour, Plannable
from tilepad.primitives.relays import RELAYING, Relays, relays_of_blocks, relays_of_parts
from tilepad.program import Buffer, Delivery, Layouts, Op, Operand, Stage, Work, buffers_of
from tilepad.program.primitive import AxisNames, Gather
from tilepad.views import nodes
from tilepad.views.boxes import PITCH, Ints, dense_pitches
from tilepad.views.nodes import Shape, View, replaced
from tilepad.views.overlap import overlap
from tilepad.views.resolve import Query
from tilepad.views.structure import identity
from tilepad_simulator import Target
from tilepad_simulator.costs import ceil_div
from tilepad_simulator.indexing import (
    adding_cycles,
    gather_cycles,
    picking_cycles,
    scatter_cycles,
    zeroing_cycles,
)

_WHERE_IT_LIES = "the tiles that hold the table look at every index"


@attrs.frozen
class IndexPlan:
    """The box is cut into a grid of blocks, one a tile."""

    box: Shape
    grid: Shape
    grains: Shape
    axis: int
    inner: int
    """The axis along which neighbouring tiles differ: `axis`, or that of the indices."""
    tiles_per_ipu: int
    ipu_grid: Shape
    ipus: Shape
    """How the IPUs share the box, and the IPU of each part, in row-major order."""

    @functools.cached_property
    def tiles(self) -> Ints:
        """The tile of each block. Those that share columns exchange most, so they are neighbours."""
        pair = sorted([self.axis, len(self.grid) - 1], key=lambda axis: axis == self.inner)
        by_tile = tuple(a // b for a, b in zip(self.grid, self.ipu_grid, strict=True))
        ipus = np.reshape(self.ipus, self.ipu_grid)
        return nested_tiles(ipus, by_tile, self.tiles_per_ipu, tuple(pair))

    def blocks(self) -> WorkBlocks:
        tiles = self.tiles.ravel()
        blocks = attrs.evolve(grid_blocks(self.box, self.grid, self.grains), tiles=tiles)
        return blocks[np.argsort(tiles)]

    def table_layout(self, order: Shape) -> Layout:
        """The tiles that need one block of the table each hold some of its rows."""
        return self._layout(np.moveaxis(self.tiles, -1, self.axis + 1), self.box[self.axis], order)

    def list_layout(self) -> Layout:
        """The same, for a tensor with a row for each index."""
        return self._layout(np.moveaxis(self.tiles, -1, self.axis), self.box[-1], None)

    def _layout(self, tiles: Ints, rows: int, order: Shape | None) -> Layout:
        shape = replaced(self.box[:-1], self.axis, rows)
        grid = replaced(self.grid[:-1], self.axis, self.grid[self.axis] * self.grid[-1])
        cuts = list(map(even_cuts, shape, grid, self.grains))
        return grid_in(Storage.in_order(shape, order), cuts, tiles.ravel())

    def partials(self, op: Op, across: int, dtype: DType, order: Shape) -> Buffer:
        """Space for what the blocks give, with a first axis for the parts along `across`.

        Across the indices, each part gives a table. Across the rows, each gives a row an index.
        """
        axes = self._axes_of_partials(across)
        shape = self.grid[across], *(self.box[axis] for axis in axes)
        cuts = [even_cuts(self.box[a], self.grid[a], self.grains[a]) for a in axes]
        storage = Storage.in_order(shape, _with_parts(order))
        tiles = self.tiles.transpose(across, *axes).ravel()
        return op.scratch(shape, dtype, grid_in(storage, [np.arange(shape[0] + 1), *cuts], tiles))

    def relays(
        self, owned: WorkBlocks, partials: Buffer, across: int, order: Shape, layouts: Layouts
    ) -> tuple[Relays, Query] | None:
        """The relays for those partial results, if there are to be any, and their read of them."""
        cuts = [
            even_cuts(self.box[a], self.grid[a], self.grains[a])[
                :: self.grid[a] // self.ipu_grid[a]
            ]
            for a in self._axes_of_partials(across)
        ]
        found = relays_of_parts(owned, partials, self.ipu_grid[across], cuts, layouts)
        return found and (found[0], _dense(found[1], partials.view, _with_parts(order)))

    def _axes_of_partials(self, across: int) -> Shape:
        last = len(self.grid) - 1
        return replaced(tuple(range(last)), self.axis, last if across == self.axis else self.axis)

    def __str__(self) -> str:
        rows, indices, tiles = self.grid[self.axis], self.grid[-1], math.prod(self.grid)
        parts = {"rows": rows, "columns": tiles // rows // indices, "indices": indices}
        splits = [f"{name} / {count}" for name, count in parts.items() if count > 1]
        return f"{tiles:,} tiles: {', '.join(splits)}" if splits else "1 tile"


@attrs.frozen(kw_only=True)
class Indexing(Plannable):
    """Its first two inputs are the table and the indices. With no plan, the table stays put."""

    needs_anchors = always_plans = True
    axis: int

    def box(self, op: Op) -> Shape:
        return *op.inputs[0].shape, op.inputs[1].size

    def listed(self, op: Op) -> View:
        """The operand or result that has a row for each index, with one axis for them."""
        view = (op.inputs + op.outputs)[2].view
        return nodes.reshape(view, replaced(op.inputs[0].shape, self.axis, op.inputs[1].size))

    def blocks_of(self, table: View, op: Op, layouts: Layouts) -> WorkBlocks:
        """Blocks of the box: each tile's part of a table, with all the indices."""
        return all_owned_blocks(layouts, table).along(
            [*range(len(table.shape)), None], self.box(op)
        )

    @abc.abstractmethod
    def block_cycles(self, op: Op, target: Target, counts: Ints, order: Shape) -> Ints:
        """The kernel on blocks of the box, for a table whose axes are stored in `order`."""

    def _lookups(self, op: Op, counts: Ints, order: Shape) -> tuple[Ints, Ints, Ints]:
        """For blocks of the box: the indices looked at, the hits, and the elements in a row.

        A kernel's row lies end to end, so it runs once for each place on any axes stored outside.
        """
        at, length = order.index(self.axis), op.inputs[0].shape[self.axis]
        calls, width = (
            counts[:, list(axes)].prod(axis=1) for axes in (order[:at], order[at + 1 :])
        )
        hits = ceil_div(counts[:, -1] * counts[:, self.axis], length)
        return calls * counts[:, -1], calls * hits, width

    def _positions(self, op: Op, indices: Array) -> Array:
        what = f"axis {self.axis} of the table of {op.origin[-1]} {op.name!r}"
        check_in_range(indices, op.inputs[0].shape[self.axis], what)
        return indices.astype(np.intp)

    def _in_table(self, blocks: WorkBlocks) -> WorkBlocks:
        return WorkBlocks(blocks.tiles, blocks.starts[:, :-1], blocks.counts[:, :-1])

    def _in_list(self, op: Op, blocks: WorkBlocks) -> WorkBlocks:
        rank = op.inputs[0].ndim
        return blocks.along(replaced(tuple(range(rank)), self.axis, rank), self.listed(op).shape)

    def _indices(self, op: Op, blocks: WorkBlocks, axis: int = -1) -> Gather:
        view = nodes.reshape(op.inputs[1].view, (op.inputs[1].size,))
        return blocks.along([axis], view.shape).read(view)


@attrs.frozen(kw_only=True)
class Take(Indexing):
    def result_type(self, *inputs: Operand) -> tuple[Shape, DType]:
        shape = inputs[0].shape
        return (*shape[: self.axis], *inputs[1].shape, *shape[self.axis + 1 :]), inputs[0].dtype

    def axis_names(self, op: Op) -> AxisNames:
        table, indices = (x.ndim for x in op.inputs)
        before, after, listed = range(self.axis), range(self.axis + 1, table), range(-indices, 0)
        return [[*before, None, *after], listed, [*before, *listed, *after]]

    def evaluate(self, op: Op, *inputs: Array) -> Sequence[Array]:
        return [np.asarray(np.take(inputs[0], self._positions(op, inputs[1]), self.axis))]

    def block_cycles(self, op: Op, target: Target, counts: Ints, order: Shape) -> Ints:
        return gather_cycles(target, op.inputs[0].dtype.itemsize, *self._lookups(op, counts, order))

    def own_stages(self, op: Op, layouts: Layouts, plan: IndexPlan | None) -> Iterator[Stage]:
        if not all(self.box(op)):
            yield Stage([])
            return
        table, result = op.inputs[0], self.listed(op)
        order = layouts.storage_of(table.view).inner_order
        blocks = plan.blocks() if plan else self.blocks_of(table.view, op, layouts)
        first = self._looking_up(op, layouts, blocks, plan)
        found, owned = self._in_list(op, blocks), all_owned_blocks(layouts, result)
        if all(map(np.array_equal, attrs.astuple(found), attrs.astuple(owned))):
            yield first
            return
        if plan:
            partials = plan.partials(op, self.axis, table.dtype, order)
            fetched = _all_parts(owned, partials, order)
        else:
            partials = end_to_end(op, found, table.dtype)
            fetched, _, _ = sent_to_owners(found, partials, result, layouts)
        yield attrs.evolve(first, scratch=[partials], writes_outputs=False)
        itemsize, target, relayed = table.dtype.itemsize, layouts.target, None
        if plan:
            relayed = plan.relays(owned, partials, self.axis, order, layouts)
        elif partials.size > result.size and (
            of_blocks := relays_of_blocks(found, result, layouts)
        ):
            relayed = of_blocks[0], read_of(partials, of_blocks[1])
        if relayed:
            relays, read = relayed
            columns = ceil_div(owned.sizes.sum(keepdims=True), owned.counts[:, self.axis].sum())
            tiles, sizes = totals(relays.tiles, relays.outputs)
            cycles = picking_cycles(target, itemsize, ceil_div(sizes, columns), columns)
            work = Work([read], tiles, cycles)
            partials, fetched = relays.results(op, table.dtype)
            yield Stage([work], scratch=[partials], writes_outputs=False, plan=RELAYING)
        if partials.size == result.size:
            yield Stage([Work([fetched])], Delivery.RESULT, plan="copying the rows to their owners")
            return
        tiles, indices, sizes = totals(owned.tiles, owned.counts[:, self.axis], owned.sizes)
        cycles = picking_cycles(target, itemsize, indices, ceil_div(sizes, indices))
        work = Work([fetched, self._indices(op, owned, self.axis)], tiles, cycles)
        yield Stage([work], plan="picking each row from the part that had it")

    def _looking_up(
        self, op: Op, layouts: Layouts, blocks: WorkBlocks, plan: IndexPlan | None
    ) -> Stage:
        """Each tile gives a row for each of its indices, in the table's order of axes."""
        table = op.inputs[0]
        order = layouts.storage_of(table.view).inner_order
        in_a_row = [axis for axis in order[order.index(self.axis) + 1 :] if table.shape[axis] > 1]
        rows = self._in_list(op, blocks).read(
            self.listed(op), 1, in_a_row[-1] if in_a_row else None
        )
        reads: list[Query | Gather] = [self._indices(op, blocks)]
        reads += [_dense(self._in_table(blocks), table.view, order)] if plan else []
        cycles = self.block_cycles(op, layouts.target, blocks.counts, order)
        work, in_place = (
            Work(reads, blocks.tiles, cycles, [rows]),
            () if plan else buffers_of(table),
        )
        return Stage([work], read_in_place=in_place, plan=str(plan or _WHERE_IT_LIES))


@attrs.frozen(kw_only=True)
class Scattering(Indexing):
    """The steps of any scatter. However it combines a row with its update, that costs as an add.

    With no plan, the owners of the result add to it. With one, tiles first add to zeros.
    """

    def block_cycles(self, op: Op, target: Target, counts: Ints, order: Shape) -> Ints:
        number, rows = number_of(op.inputs[0].dtype), counts[:, self.axis]
        return scatter_cycles(target, number, *self._lookups(op, counts, order), rows)

    def is_in_place(self, op: Op) -> bool:
        """Whether it writes to the table itself, and to nothing else that it reads."""
        (table, *others), (out,) = op.inputs, op.outputs
        is_table = identity(table.view) == identity(out.view)
        return is_table and not overlap([x.view for x in others], [out.view])

    def stages(self, op: Op, layouts: Layouts, plan: Any) -> Iterator[Stage]:
        is_direct = self.is_in_place(op) and not isinstance(plan, Detour)
        return (self.own_stages if is_direct else super().stages)(op, layouts, plan)

    def own_stages(self, op: Op, layouts: Layouts, plan: IndexPlan | None) -> Iterator[Stage]:
        table, result = op.inputs[0], op.outputs[0].view
        if plan:
            yield from self._by_partial_sums(op, layouts, plan)
            return
        if not self.is_in_place(op):
            for stage in Copy().stages(attrs.evolve(op, inputs=(table,)), layouts, None):
                yield attrs.evolve(stage, plan="copying the table")
        work = []
        if all(self.box(op)):
            work = [self._adding(op, layouts, self.blocks_of(result, op, layouts))]
        yield Stage(work, read_in_place=op.writes, plan=_WHERE_IT_LIES)

    def _adding(self, op: Op, layouts: Layouts, blocks: WorkBlocks) -> Work:
        order = layouts.storage_of(op.outputs[0].view).inner_order
        updates = _dense(self._in_list(op, blocks), self.listed(op), order)
        reads = self._indices(op, blocks), updates
        return Work(
            reads, blocks.tiles, self.block_cycles(op, layouts.target, blocks.counts, order)
        )

    def _by_partial_sums(self, op: Op, layouts: Layouts, plan: IndexPlan) -> Iterator[Stage]:
        table, result, target = op.inputs[0], op.outputs[0].view, layouts.target
        blocks, dtype = plan.blocks(), working_dtype(table.dtype)
        order, work = layouts.storage_of(result).inner_order, self._adding(op, layouts, blocks)
        partials = plan.partials(op, -1, dtype, order)
        zeroing = zeroing_cycles(target, dtype.itemsize, self._in_table(blocks).sizes)
        work = attrs.evolve(work, cycles=work.cycles + zeroing)
        yield Stage([work], scratch=[partials], writes_outputs=False, plan=str(plan))
        owned = all_owned_blocks(layouts, result)
        tiles, sizes = totals(owned.tiles, owned.sizes)
        reads, parts = [_all_parts(owned, partials, order)], plan.grid[-1]
        if relayed := plan.relays(owned, partials, -1, order, layouts):
            (relays, read), parts = relayed, plan.ipu_grid[-1]
            work = relays.work(read, target, number_of(dtype))
            partials, reads[0] = relays.results(op, dtype)
            yield Stage([work], scratch=[partials], writes_outputs=False, plan=RELAYING)
        cycles = adding_cycles(target, number_of(dtype), sizes, parts)
        is_held = self.is_in_place(op)
        reads += [] if is_held else [_dense(owned, table.view, order)]
        work, words = Work(reads, tiles, cycles), "adding the sums to the table"
        yield Stage([work], read_in_place=op.writes if is_held else (), plan=words)


@attrs.frozen(kw_only=True)
class ScatterAdd(Scattering):
    def axis_names(self, op: Op) -> AxisNames:
        """Cut along the indices, its parts add up to the whole if only one starts from the table."""
        before, after = range(self.axis), range(self.axis + 1, op.inputs[0].ndim)
        table = [*before, None, *after]
        return [table, ["indices"], [*before, "indices", *after], table]

    def evaluate(self, op: Op, *inputs: Array) -> Sequence[Array]:
        table, indices, updates = inputs
        sums = widened(table).copy()
        rows, terms = (np.moveaxis(each, self.axis, 0) for each in (sums, widened(updates)))
        np.add.at(rows, self._positions(op, indices), terms)
        return rounded(sums, table.dtype)


def check_in_range(indices: Array, length: int, what: str) -> None:
    """`what` says which axis they index."""
    for index in (int(indices.min()), int(indices.max())) if indices.size else ():
        if not -length <= index < length:
            raise IndexingError(f"index {index} is out of range for {what}, of length {length}")


def _dense(blocks: WorkBlocks, view: View, order: Shape) -> Query:
    """Each tile reads its blocks into that order. The kernels need no slack between rows."""
    boxes = blocks.read(view).boxes
    boxes[:, 1:, PITCH][:, list(order)] = dense_pitches(blocks.counts[:, list(order)])
    return view, boxes


def _all_parts(blocks: WorkBlocks, partials: Buffer, order: Shape) -> Query:
    """Each tile reads what every part has for its blocks."""
    stacks = blocks.along([None, *range(len(order))], partials.shape)
    return _dense(stacks, partials.view, _with_parts(order))


def _with_parts(order: Shape) -> Shape:
    return 0, *(axis + 1 for axis in order)
