"""Operands that do not lie as a conv or matmul reads them, and the cheaper way to put them right.

Either each tile transposes or shifts what it has fetched, or a step of its own does that first, once
for all tiles: see `tilepad.primitives.regrouping`.
"""

import math
from typing import NamedTuple

import numpy as np

from tilepad.dtypes import Array
from tilepad.planning.screening import shifting_estimate, step_estimate, words_in
from tilepad.primitives.contraction import Factor
from tilepad.primitives.problem import Misfit, Problem
from tilepad.primitives.regrouping import GRAIN_BYTES
from tilepad.program import Layouts
from tilepad.views.boxes import Ints, ints
from tilepad_simulator import Target
from tilepad_simulator.costs import ceil_div, transpose_cycles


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
    shifting = shifting_estimate(factor.view, itemsize, layouts)
    return (
        Misfit(factor.axes[inner], is_transposed, shifting) if is_transposed or shifting else None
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
        by_readers = _by_readers(problem, target, misfit, counts, place)
        has_room = held_bytes + 2 * share * problem.itemsize <= budget_bytes
        regroups[place] = (by_step < by_readers) & has_room
        copies[place] += ~regroups[place]
        cycles += np.where(regroups[place], by_step, by_readers)
        held_bytes += regroups[place] * share * problem.itemsize
    cycles += target.copy_startup_cycles * (copies > 1).any(axis=0)
    return Mending(cycles, ints(held_bytes), regroups, copies)


def _by_a_step(problem: Problem, target: Target, misfit: Misfit, share: Array) -> Array:
    itemsize, side = problem.itemsize, GRAIN_BYTES // problem.itemsize
    transposing = misfit.is_transposed * transpose_cycles(itemsize, 1, side, side, True) / side**2
    cycles = target.copy_startup_cycles + ints(share * (transposing + misfit.shifting))
    return step_estimate(target, cycles, words_in(target, share * itemsize))


def _by_readers(
    problem: Problem, target: Target, misfit: Misfit, counts: Ints, place: int
) -> Array:
    size = problem.operand_sizes(counts)[place]
    if not misfit.is_transposed:
        return misfit.shifting * size
    itemsize, window, word = problem.itemsize, problem.window, target.exchange_word_bytes
    spans = problem.spans(counts)
    row = math.prod(window.kernel) if misfit.axis is None else spans[:, misfit.axis]
    channels = np.minimum(problem.channels(counts)[place], size)
    cycles = transpose_cycles(itemsize, ceil_div(size, ints(channels * row)), channels, row, True)
    # Halos and strides make rows start inside words, however the source lies.
    is_offset = (
        itemsize < word and misfit.axis is not None and math.prod(window.kernel + window.stride) > 1
    )
    shifting = max(misfit.shifting, is_offset * target.sub_word_move_cycles * itemsize / word)
    return np.asarray(cycles + size / row + shifting * size)
