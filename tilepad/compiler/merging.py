"""Steps of several ops as one: a single exchange, and then each tile's kernels one after another."""

import hashlib
from collections.abc import Iterable, Sequence

import attrs
import numpy as np

from tilepad.compiler.bottleneck import Activity, of_tiles
from tilepad.compiler.lowering import LoweredStep, narrow
from tilepad.dtypes import Array
from tilepad.memo import memoised
from tilepad.views.boxes import Ints, ints
from tilepad_simulator import Port

_IS_DISTANCE = np.array([name == "columns" for name in attrs.fields_dict(Port)] * 2 + [False])
"""For each row of `LoweredStep.ports`."""
_LIKE = {"send": "ports", "receive": "ports", "copy": "gathering", "fill": "gathering"}


@memoised(lambda steps: tuple(step.token for step in steps))
def merged(steps: Sequence[LoweredStep]) -> LoweredStep:
    """It syncs only if it exchanges. What cannot be added up, such as its plan, is the dearest's."""
    step = max(steps, key=lambda step: step.weight)
    if len(steps) > 1:
        ports = ints([each.ports for each in steps])
        kernel_cycles = _total(each.kernel_cycles for each in steps)
        step = attrs.evolve(
            step,
            kernel_cycles=kernel_cycles,
            by_tile={name: _total(each.by_tile[name] for each in steps) for name in step.by_tile},
            ports=narrow(np.where(_IS_DISTANCE[:, None], ports.max(axis=0), ports.sum(axis=0))),
            transfers=tuple(transfer for each in steps for transfer in each.transfers),
            between_bands=_total(each.between_bands for each in steps),
        )
        step = _bounded_anew(step)
    return attrs.evolve(step, syncs=step.exchanges)


@memoised(lambda step, saved_cycles: (step.token, hashlib.blake2b(saved_cycles).digest()))
def quickened(step: LoweredStep, saved_cycles: Ints) -> LoweredStep:
    """The same step, with less for each tile to compute."""
    compute = narrow(step.by_tile["compute_cycles"] - saved_cycles)
    return attrs.evolve(
        step,
        kernel_cycles=(step.kernel_cycles - saved_cycles).clip(0),
        by_tile={**step.by_tile, "compute_cycles": compute},
        bottleneck=attrs.evolve(step.bottleneck, cycles=0)
        if step.bottleneck.activity == "compute"
        else step.bottleneck,
    )


def _bounded_anew(step: LoweredStep) -> LoweredStep:
    """What its parts do together may outweigh what bounds the dearest."""
    own, by_tile = step.bottleneck, step.by_tile
    is_sent = by_tile["bytes_sent"].max() > by_tile["bytes_received"].max()
    totals: dict[Activity, Array] = {
        "compute": step.kernel_cycles,
        "copy": by_tile["compute_cycles"] - step.kernel_cycles,
        "send" if is_sent else "receive": by_tile["port_cycles"],
    }
    activity = max(totals, key=lambda activity: totals[activity].max())
    found = of_tiles(activity, totals[activity])
    if found.cycles <= own.cycles or _LIKE.get(own.activity) == _LIKE.get(activity, ""):
        return step  # Its own names the tensors to blame.
    cause = own.cause if own.activity == activity else ""
    return attrs.evolve(step, bottleneck=attrs.evolve(found, cause=cause), blamed=())


def _total(figures: Iterable[Array]) -> Array:
    return narrow(ints(sum(map(ints, figures))))
