"""Steps of several ops as one: a single exchange, and then each tile's kernels one after another."""

from collections.abc import Iterable, Sequence

import attrs
import numpy as np

from tilepad.compiler.bottleneck import Bottleneck
from tilepad.compiler.lowering import LoweredStep
from tilepad.dtypes import Array
from tilepad.views.boxes import Ints, ints
from tilepad_simulator import Port

_IS_DISTANCE = np.array([name == "columns" for name in attrs.fields_dict(Port)] * 2 + [False])
"""For each row of `LoweredStep.ports`."""


def merged(steps: Sequence[LoweredStep]) -> LoweredStep:
    """It syncs only if it exchanges. What cannot be added up, such as its plan, is the dearest's."""
    step = max(steps, key=weight)
    if len(steps) > 1:
        ports = ints([each.ports for each in steps])
        kernel_cycles = _total(each.kernel_cycles for each in steps)
        step = attrs.evolve(
            step,
            kernel_cycles=kernel_cycles,
            by_tile={name: _total(each.by_tile[name] for each in steps) for name in step.by_tile},
            ports=np.where(_IS_DISTANCE[:, None], ports.max(axis=0), ports.sum(axis=0)),
            transfers=tuple(transfer for each in steps for transfer in each.transfers),
            between_bands=_total(each.between_bands for each in steps),
        )
        if kernel_cycles.max() > step.bottleneck.cycles:
            step = attrs.evolve(step, bottleneck=_computing(step), blamed=())
    return attrs.evolve(step, syncs=step.exchanges)


def weight(step: LoweredStep) -> int:
    """About what a step adds to one that it is part of."""
    is_off_chip = step.bottleneck.activity in ("link", "host")
    exchange = step.bottleneck.cycles if is_off_chip else int(step.by_tile["port_cycles"].max())
    return 1 + exchange + int(step.by_tile["compute_cycles"].max())


def quickened(step: LoweredStep, saved_cycles: Ints) -> LoweredStep:
    """The same step, with less for each tile to compute."""
    compute = step.by_tile["compute_cycles"] - saved_cycles
    return attrs.evolve(
        step,
        kernel_cycles=(step.kernel_cycles - saved_cycles).clip(0),
        by_tile={**step.by_tile, "compute_cycles": compute},
        bottleneck=attrs.evolve(step.bottleneck, cycles=0)
        if step.bottleneck.activity == "compute"
        else step.bottleneck,
    )


def _computing(step: LoweredStep) -> Bottleneck:
    cycles = step.kernel_cycles
    return Bottleneck(
        activity="compute",
        tile=int(cycles.argmax()),
        cycles=int(cycles.max()),
        mean_cycles=float(cycles.mean()),
        idle_tiles=int(np.count_nonzero(cycles == 0)),
        cause=step.bottleneck.cause if step.bottleneck.activity == "compute" else "",
    )


def _total(figures: Iterable[Array]) -> Ints:
    return ints(sum(map(ints, figures)))
