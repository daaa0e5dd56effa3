"""Choosing the steps of a reduction."""

import math
from collections.abc import Sequence

import numpy as np

from tilepad.mapping import Linear
from tilepad.primitives.arithmetic import number_of
from tilepad.primitives.blocks import WorkBlocks, totals
from tilepad.primitives.levels import Level, among_neighbours
from tilepad.primitives.reduction import Reduction, ReductionPlan
from tilepad.program import Buffer, Layouts, Op
from tilepad.program.layouts import Part, reshaped
from tilepad.views import nodes
from tilepad.views.boxes import ints, join, sizes
from tilepad_simulator import Target
from tilepad_simulator.kernels import reduce_cycles

_MOST_MIDDLE_STAGES = 2


def choose(
    op: Op, layouts: Layouts, free: Sequence[Buffer], held_bytes: int
) -> tuple[ReductionPlan, list[Part]]:
    reduction, target, (x,), (y,) = op.primitive, layouts.target, op.inputs, op.outputs
    assert isinstance(reduction, Reduction)
    thinly = Linear(min_elements=1)  # Each output has many terms, so every tile should help.
    part = y.view, thinly.place(y.shape, y.dtype, target)
    result = reduction.result(op)
    layout = reshaped(part[1], y.shape, result.shape)
    owned = int(layout.elements_per_tile(target.num_tiles).max())
    regions = join(list(layouts.regions(x.view)))
    held = WorkBlocks.around(regions, x.ndim).along(reduction.kept, result.shape)
    first = reduction.first_level(op, regions)
    fan_in = int(first.blocks.sizes.sum()) / y.size

    ends = (held.starts, held.starts + held.counts - 1)
    strides = ints(nodes.row_major_strides(result.shape))
    is_home = np.all([layout.tiles_at(end @ strides) == held.tiles for end in ends], axis=0)
    away = 1 - int(sizes(regions)[is_home].sum()) / x.size

    choices: dict[ReductionPlan, list[Level]] = {ReductionPlan(): []}
    for middles in range(_MOST_MIDDLE_STAGES + 1):
        groups, levels = (math.ceil(fan_in ** (1 / (middles + 1))),) * middles, [first]
        for group in groups:
            levels.append(among_neighbours(levels[-1].blocks, group))
        choices[ReductionPlan(groups)] = levels
    return min(choices, key=lambda plan: _estimate(op, target, choices[plan], owned, away)), [
        part,
        part,
    ]


def _estimate(op: Op, target: Target, levels: Sequence[Level], owned: int, away: float) -> float:
    """`owned` outputs are on the fullest tile, and a share `away` of the terms not with theirs."""
    reduction, given = op.primitive, op.inputs[0].dtype
    assert isinstance(reduction, Reduction)
    partial = reduction.partial_dtype(op)

    def stage(dtype: np.dtype, outputs: int, terms: float, fetched: float) -> float:
        words = -(-outputs * dtype.itemsize // target.exchange_word_bytes)
        each = words * target.exchange_word_bytes / target.exchange_bytes_per_cycle
        exchange = fetched * terms / outputs * (each + target.exchange_fragment_cycles)
        fixed = target.sync_cycles + target.exchange_latency_cycles * bool(fetched)
        return (
            fixed
            + exchange
            + int(reduce_cycles(target, number_of(dtype), ints(outputs), ints(terms)))
        )

    if not levels:
        return stage(given, owned, owned * reduction.terms(op), away)
    loads = (totals(level.blocks.tiles, level.blocks.sizes, level.terms)[1:] for level in levels)
    cycles = [
        stage(partial if i else given, int(outputs.max()), int(terms.max()), i > 0)
        for i, (outputs, terms) in enumerate(loads)
    ]
    left = owned * int(levels[-1].blocks.sizes.sum()) / op.outputs[0].size
    return sum(cycles) + stage(partial, owned, left, away)
