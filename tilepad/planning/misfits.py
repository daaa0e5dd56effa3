"""Operands that do not lie as a conv or matmul reads them, and the cheaper way to put them right.

Either each tile transposes or shifts what it has fetched, or a step of its own does that first, once
for all tiles: see `tilepad.primitives.regrouping`.
"""

import math
from typing import NamedTuple

import numpy as np

from tilepad.dtypes import Array
from tilepad.planning.screening import step_estimate, words_in
from tilepad.primitives.contraction import Factor
from tilepad.primitives.problem import Misfit, Problem, Role
from tilepad.primitives.regrouping import GRAIN_BYTES
from tilepad.program import Layouts
from tilepad.views.boxes import Ints, ints
from tilepad_simulator import Target
from tilepad_simulator.costs import ceil_div, transpose_cycles

_SHIFTED_SHARE = 1 / 2  # Of rows that may start inside a word: exact for float16.


class Mending(NamedTuple):
    """Estimates for each candidate grid. The last two have a row for each operand."""

    cycles: Array
    held_bytes: Array
    """A tile's share of the regrouped copies."""
    regroups: Array
    """Whether a step of its own puts the operand right."""
    copies: Array
    """How many times a tile holds what it fetches."""


def find_misfit(factor: Factor, itemsize: int, layouts: Layouts) -> Misfit | None:
    storage = layouts.storage_of(factor.view)
    if factor.vector_axis is None or (inner := storage.innermost) is None:
        return None
    is_transposed = inner != factor.vector_axis
    is_misaligned = storage.lengths[inner] * itemsize % layouts.target.exchange_word_bytes > 0
    return (
        Misfit(factor.axes[inner], is_transposed, is_misaligned)
        if is_transposed or is_misaligned
        else None
    )


def mend(problem: Problem, target: Target, grids: Ints, counts: Ints, budget_bytes: int) -> Mending:
    cycles, held_bytes = np.zeros((2, len(grids)))
    regroups, copies = np.zeros((2, len(grids)), bool), np.ones((2, len(grids)), int)
    side = GRAIN_BYTES // problem.itemsize
    for place, misfit in enumerate(problem.misfits):
        if misfit is None:
            continue
        whole = problem.operand_sizes(ints([problem.shape]))[place]
        share = np.maximum(whole / grids.prod(axis=1), np.minimum(whole, side * side))
        by_step = _by_a_step(problem, target, misfit, share)
        by_readers = _by_readers(
            problem, target, misfit, counts, problem.operand_sizes(counts)[place]
        )
        has_room = held_bytes + 2 * share * problem.itemsize <= budget_bytes
        regroups[place] = (by_step < by_readers) & has_room
        copies[place] += ~regroups[place]
        cycles += target.copy_startup_cycles + np.where(regroups[place], by_step, by_readers)
        held_bytes += regroups[place] * share * problem.itemsize
    return Mending(cycles, ints(held_bytes), regroups, copies)


def _by_a_step(problem: Problem, target: Target, misfit: Misfit, share: Array) -> Array:
    itemsize, side = problem.itemsize, GRAIN_BYTES // problem.itemsize
    transposing = share / side**2 * transpose_cycles(itemsize, 1, side, side, True)
    cycles = misfit.is_transposed * transposing + misfit.is_misaligned * _shifting(
        problem, target, share
    )
    return step_estimate(target, cycles, words_in(target, share * itemsize))


def _by_readers(
    problem: Problem, target: Target, misfit: Misfit, counts: Ints, size: Ints
) -> Array:
    shifting, window = _shifting(problem, target, size), problem.window
    if not misfit.is_transposed:
        return shifting
    spans = np.column_stack([window.reach(counts[:, :-1]), counts[:, -1]])
    row = math.prod(window.kernel) if misfit.axis is None else spans[:, misfit.axis]
    channels = np.minimum(counts[:, -1] * problem.extent(counts, Role.GROUP), size)
    transposing = transpose_cycles(
        problem.itemsize, ceil_div(size, channels * row), channels, row, True
    )
    # A halo moves the start of a row, as an odd length does.
    return np.asarray(
        transposing + size / row + shifting * (misfit.is_misaligned or window.overlaps)
    )


def _shifting(problem: Problem, target: Target, size: Array) -> Array:
    is_narrow = problem.itemsize < target.exchange_word_bytes
    words = words_in(target, size * problem.itemsize)
    return is_narrow * _SHIFTED_SHARE * words * target.sub_word_move_cycles
