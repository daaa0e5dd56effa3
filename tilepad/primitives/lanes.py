"""What the idle lanes of the matrix unit cost.

x x x . . . . .     A pass takes as long with 3 input channels of 8, and 2 outputs,
x x x . . . . .     as when it is full. The rest of its weights are zeros.
. . . . . . . .
"""

import attrs
import numpy as np

from tilepad.primitives.problem import Problem
from tilepad.views.boxes import Ints, ints
from tilepad_simulator import Target
from tilepad_simulator.costs import ceil_div
from tilepad_simulator.kernels import MatrixUnit, Products, product_cycles


def idle_lanes(problem: Problem, target: Target, counts: Ints) -> tuple[Ints, Ints]:
    """For blocks with a row of `counts` each: the cycles spent on zeros, and the zeros' bytes."""
    figures = ints([_figures(problem, target, work) for work in problem.arrangements(counts)])
    chosen = np.lexsort((figures[:, 1], figures[:, 0]), axis=0)[0]
    _, idle_cycles, zeros = figures[chosen, :, np.arange(len(counts))].T
    return idle_cycles, zeros * problem.itemsize


def _figures(problem: Problem, target: Target, work: Products) -> tuple[Ints, Ints, Ints]:
    """The cycles that the work takes, those that full passes would save, and the idle weights."""

    def cycles(products: Products) -> Ints:
        return product_cycles(target, problem.number, problem.partials, products)

    actual = cycles(work)
    if not (units := MatrixUnit.of(target, problem.number, problem.partials)):
        return actual, 0 * actual, 0 * actual
    whole, *parts = units
    channels = ceil_div(work.channels, whole.outputs) * whole.outputs
    for part in reversed(parts):  # A part of the unit that is never switched on holds no zeros.
        channels = np.where(work.channels <= part.outputs, part.outputs, channels)
    summed = ceil_div(work.summed, whole.inputs) * whole.inputs
    filled = attrs.evolve(work, channels=channels, summed=summed)
    # The call starts only once, so doing all the work twice shows what the passes alone take.
    once = cycles(filled)
    passes = cycles(attrs.evolve(filled, groups=2 * work.groups)) - once
    lanes = channels * summed
    idle = lanes - work.channels * work.summed
    ideal = once - ints(passes.astype(float) * idle // lanes.clip(1))
    return actual, (actual - ideal).clip(0), idle * work.groups * int(np.prod(work.kernel))
