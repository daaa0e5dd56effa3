"""Sums, means, maxima and minima along axes.

one stage      the owners of the result fetch all their terms
several        each tile combines what it holds; in any middle stages, a few tiles combine
               their neighbours' partial results; the owners combine what is left
"""

import builtins
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

import attrs
import numpy as np

from tilepad.dtypes import Array
from tilepad.errors import ShapeError
from tilepad.graph import Tensor
from tilepad.graph.buffer import Buffer
from tilepad.graph.placement import Placement
from tilepad.graph.program import Setting
from tilepad.mapping import Linear, Planned
from tilepad.mapping.forms import MappingLike
from tilepad.mapping.layout import Layout, from_intervals
from tilepad.mapping.locate import places_by_tile
from tilepad.ops.arithmetic import number_of, rounded, widened
from tilepad.ops.base import OWNERS_COMPUTE, Op, Stage, Work
from tilepad.ops.blocks import WorkBlocks, operand_pitches, owned_blocks, totals
from tilepad.ops.levels import Level, among_neighbours, within_tiles
from tilepad.views import flat, nodes
from tilepad.views.boxes import (
    COUNT,
    HEAD,
    PITCH,
    PLACE,
    TAG,
    by_tag,
    ints,
    join,
    rectangles,
    sizes,
)
from tilepad.views.nodes import Shape, View
from tilepad.views.resolve import Query, sources
from tilepad.views.spelling import as_axes
from tilepad_simulator import Target
from tilepad_simulator.kernels import Number, lanes, reduce_cycles

_MOST_MIDDLE_STAGES = 2


class _Reducer(Protocol):
    def __call__(
        self,
        x: Tensor,
        axis: int | Iterable[int] | None = None,
        *,
        keepdims: bool = False,
        name: str | None = None,
        mapping: MappingLike | None = None,
    ) -> Tensor: ...


def _reducer(stem: str) -> _Reducer:
    def op(
        x: Tensor,
        axis: int | Iterable[int] | None = None,
        *,
        keepdims: bool = False,
        name: str | None = None,
        mapping: MappingLike | None = None,
    ) -> Tensor:
        number = number_of(x, floats_only="mean" if stem == "mean" else "")
        axes = as_axes(axis, x.ndim, x.label)
        dtype = x.dtype
        if stem == "sum" and number is Number.INTEGER and dtype.itemsize < 4:
            dtype = np.dtype("uint32" if dtype.kind == "u" else "int32")
        if stem in ("max", "min") and any(x.shape[a] == 0 for a in axes):
            raise ShapeError(f"{x.label}, of shape {x.shape}, has no {stem} along axes {axes}")
        kept = tuple(a for a in range(x.ndim) if a not in axes)
        shape = tuple(n if a in kept else 1 for a, n in enumerate(x.shape) if keepdims or a in kept)
        fields = {"function": stem, "kept": kept, "number": number}
        mapping = Planned() if mapping is None else mapping
        return Reduction.record(stem, [x], shape, dtype, name, mapping, **fields)

    op.__name__ = op.__qualname__ = stem
    op.__doc__ = f"`numpy.{stem}`, as an op. It is planned unless given a mapping."
    return op


sum, mean, max, min = map(_reducer, ["sum", "mean", "max", "min"])


@attrs.frozen(eq=False, repr=False, kw_only=True)
class Reduction(Op):
    function: str
    kept: Shape
    number: Number

    def least_cycles(self, target: Target, tiles: int) -> int:
        return self.inputs[0].size // tiles // lanes(target, self.number)

    def evaluate(self, *inputs: Array) -> Sequence[Array]:
        x = widened(inputs[0])
        axes = tuple(axis for axis in range(x.ndim) if axis not in self.kept)
        if self.function in ("max", "min"):
            values = getattr(x, self.function)(axes)
        else:  # Summed wider than any order of float32 sums would be, so that none is favoured.
            values = x.sum(axes, None if self.number is Number.INTEGER else np.float64)
            values = values / np.float64(self._terms) if self.function == "mean" else values
        return rounded(np.reshape(values, self.outputs[0].shape), self.outputs[0].dtype)

    def lay_out(self, buffer: Buffer, setting: Setting) -> tuple[View, Layout] | None:
        if sources(self.outputs[0].view) != [buffer]:
            return None
        thinly = Linear(min_elements=1)  # Each output has many terms, so every tile should help.
        return buffer.view, thinly.place(buffer.shape, buffer.dtype, self.outputs[0].graph.target)

    def stages(self, placement: Placement) -> Iterable[Stage]:
        x, target = self.inputs[0], placement.target
        if not (x.size and placement.is_planned(*sources(self._result))):
            return [Stage(self._by_owners(placement), plan=OWNERS_COMPUTE)]
        layout = placement.layout_of_view(self._result)
        owned = int(layout.elements_per_tile(target.num_tiles).max())
        regions = join(list(placement.regions(x.view)))
        held = WorkBlocks.around(regions, x.ndim).along(self.kept, self._result.shape)
        first = within_tiles(held, sizes(regions))
        fan_in = int(first.blocks.sizes.sum()) / self._result.size

        ends = (held.starts, held.starts + held.counts - 1)
        strides = ints(nodes.row_major_strides(self._result.shape))
        is_home = np.all([layout.tiles_at(end @ strides) == held.tiles for end in ends], axis=0)
        away = 1 - int(sizes(regions)[is_home].sum()) / x.size

        choices: list[list[Level]] = [[]]
        for middles in range(_MOST_MIDDLE_STAGES + 1):
            choices.append([first])
            for _ in range(middles):
                group = math.ceil(fan_in ** (1 / (middles + 1)))
                choices[-1].append(among_neighbours(choices[-1][-1].blocks, group))
        levels = builtins.min(
            choices, key=lambda levels: self._estimate(target, levels, owned, away)
        )
        if not levels:
            return [Stage(self._by_owners(placement), plan="one stage")]
        axes = regions[:, 1 : 1 + x.ndim]
        axes[..., PITCH] = operand_pitches(axes[..., COUNT], x.view)
        return self._in_stages(levels, (x.view, regions), layout, target)

    @property
    def _result(self) -> View:
        shape = self.inputs[0].shape
        return nodes.reshape(self.outputs[0].view, tuple(shape[axis] for axis in self.kept))

    @property
    def _terms(self) -> int:
        return math.prod(n for a, n in enumerate(self.inputs[0].shape) if a not in self.kept)

    @property
    def _partials(self) -> Number:
        adds = self.function in ("sum", "mean") and self.number is not Number.INTEGER
        return Number.FLOAT32 if adds else self.number

    @property
    def _partial_itemsize(self) -> int:
        return self._partials.value or self.outputs[0].dtype.itemsize

    def _by_owners(self, placement: Placement) -> Iterator[Work]:
        x = self.inputs[0]
        axes = [self.kept.index(a) if a in self.kept else None for a in range(x.ndim)]
        for blocks in owned_blocks(placement, self._result):
            tiles, outputs = totals(blocks.tiles, blocks.sizes)
            cycles = reduce_cycles(placement.target, self.number, outputs, outputs * self._terms)
            yield Work([blocks.along(axes, x.shape).read(x.view)], tiles, cycles)

    def _in_stages(
        self, levels: Sequence[Level], read: Query, layout: Layout, target: Target
    ) -> Iterator[Stage]:
        for i, level in enumerate(levels):
            blocks, addresses = level.blocks, level.addresses
            dtype = np.dtype(f"u{self._partial_itemsize}")
            partials = self.scratch(
                (int(addresses[-1]),), dtype, from_intervals(addresses, blocks.tiles)
            )
            tiles, outputs, terms = totals(blocks.tiles, blocks.sizes, level.terms)
            cycles = reduce_cycles(target, self._partials if i else self.number, outputs, terms)
            plan = f"stage {i + 1} of {len(levels) + 1}"
            yield Stage(
                [Work([read], tiles, cycles)], scratch=[partials], writes_outputs=False, plan=plan
            )
            if i + 1 < len(levels):
                readers = levels[i + 1].blocks.tiles[levels[i + 1].feeds]
                boxes = rectangles(readers, addresses[:-1, None], blocks.sizes[:, None])
                read = partials.view, boxes

        boxes = rectangles(0, blocks.starts, blocks.counts)
        boxes[:, HEAD, PLACE] = addresses[:-1]
        pieces = by_tag(join(list(places_by_tile(flat.flatten(boxes, self._result.shape), layout))))
        tiles, terms = totals(pieces[:, HEAD, TAG], sizes(pieces))
        outputs = layout.elements_per_tile(target.num_tiles)[tiles]
        read = partials.view, join(list(flat.unflatten(pieces, partials.shape)))
        work = Work([read], tiles, reduce_cycles(target, self._partials, outputs, terms))
        yield Stage(
            [work], read_once=partials.view, plan=f"stage {len(levels) + 1} of {len(levels) + 1}"
        )

    def _estimate(self, target: Target, levels: Sequence[Level], owned: int, away: float) -> float:
        """`owned` outputs are on the fullest tile, and a share `away` of the terms not with theirs."""

        def stage(number: Number, outputs: int, terms: float, fetched: float) -> float:
            itemsize = number.value or self.inputs[0].dtype.itemsize
            words = -(-outputs * itemsize // target.exchange_word_bytes)
            each = words * target.exchange_word_bytes / target.exchange_bytes_per_cycle
            exchange = fetched * terms / outputs * (each + target.exchange_fragment_cycles)
            fixed = target.sync_cycles + target.exchange_latency_cycles * bool(fetched)
            return fixed + exchange + int(reduce_cycles(target, number, ints(outputs), ints(terms)))

        if not levels:
            return stage(self.number, owned, owned * self._terms, away)
        loads = (
            totals(level.blocks.tiles, level.blocks.sizes, level.terms)[1:] for level in levels
        )
        cycles = [
            stage(self._partials if i else self.number, int(outputs.max()), int(terms.max()), i > 0)
            for i, (outputs, terms) in enumerate(loads)
        ]
        left = owned * int(levels[-1].blocks.sizes.sum()) / self._result.size
        return builtins.sum(cycles) + stage(self._partials, owned, left, away)
