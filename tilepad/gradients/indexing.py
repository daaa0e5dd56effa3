"""The gradients of what picks or blends elements along an axis. Each is the other way round."""

import numpy as np

from tilepad import ops
from tilepad.gradients.forward import Forward, Later
from tilepad.gradients.views import zeros
from tilepad.graph import Tensor
from tilepad.mapping import Planned
from tilepad.ops.elementwise import beside
from tilepad.ops.recording import apply, one_call
from tilepad.primitives.resampling import Resampling, Taps
from tilepad.program import Follow
from tilepad.views.nodes import replaced


def take_rule(forward: Forward, g: Tensor) -> list[Later | None]:
    (table, indices), axis = forward.op.inputs, forward.primitive.axis

    def of_table() -> Tensor:
        rows = g.reshape(replaced(table.shape, axis, indices.size))
        nothing, where = zeros(table.shape, g), forward.value(1).flatten()
        return ops.scatter_add(nothing, where, rows, axis, mapping=Planned())

    return [of_table, None]


def scatter_add_rule(forward: Forward, g: Tensor) -> list[Later | None]:
    return [lambda: g, None, lambda: ops.take(g, forward.value(1), forward.primitive.axis)]


def resampling_rule(forward: Forward, g: Tensor) -> list[Later]:
    x = forward.operands[0]
    taps = forward.primitive.taps
    return [lambda: resample(g, [_transposed(t, x.shape[t.axis]) for t in taps], beside([x], [x]))]


@one_call
def resample(x: Tensor, taps: list[Taps], home: Follow | None) -> Tensor:
    return apply(Resampling(taps=tuple(taps)), [x], None, home)


def _transposed(taps: Taps, length: int) -> Taps:
    """For each of `length` inputs, the outputs that it went into."""
    inputs, outputs = np.arange(length), len(taps.sources)
    firsts = np.searchsorted(taps.sources[:, -1], inputs)
    stops = np.searchsorted(taps.sources[:, 0], inputs, side="right")
    wanted = firsts[:, None] + np.arange(max(1, (stops - firsts).max()))
    sources = wanted.clip(max=outputs - 1)
    reads_it = taps.sources[sources] == inputs[:, None, None]
    weights = (taps.weights[sources] * reads_it).sum(axis=2) * (wanted < outputs)
    return Taps(taps.axis, sources, weights)
