"""One round of an all-reduce among replicas, as each of them sees it.

    0 --- 2 --- 4 --- 6       The ring runs out along one rail of the ladder, and back along the other.
    |                 |       Half of the data goes each way round it.
    1 --- 3 --- 5 --- 7

Replicas are laid out alike, so a tile exchanges with the same tile of the others. What it holds is cut
into a *chunk* for each replica. A reduce-scatter leaves each with the total of one chunk, and an
all-gather then takes the same rounds backwards.
"""

import collections
import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import attrs
import numpy as np

import tilepad_simulator as simulator
from tilepad.dtypes import Array
from tilepad.primitives.arithmetic import number_of
from tilepad.program import Layouts, Op, Primitive, Stage, Work
from tilepad.program.primitive import Swap
from tilepad.program.program import Replicas
from tilepad.views.boxes import Ints, ints
from tilepad_simulator import Step, Timeline, Transfer, links
from tilepad_simulator.costs import ceil_div
from tilepad_simulator.kernels import Number, Operation, elementwise_cycles


class Rounds(NamedTuple):
    """In each, a replica sends `chunks` to those that are `distance` places away on the ring."""

    times: int
    distance: int
    chunks: int


def quickest_rounds(replicas: Replicas, size_bytes: int) -> list[Rounds]:
    """Those of a reduce-scatter. Neighbours keep the links least busy, and doubling takes fewest."""
    count = replicas.count
    distances = (1 << power for power in range((count - 1).bit_length()))
    doubling = [Rounds(1, far, len(range(far, count, 2 * far))) for far in distances]

    def cycles(way: list[Rounds]) -> int:
        return sum(
            times * _on_links(replicas, far, max(1, size_bytes * chunks // count)).cycles
            for times, far, chunks in way
        )

    return min([Rounds(count - 1, 1, 1)], doubling, key=cycles)


@attrs.frozen(kw_only=True)
class Round(Primitive):
    """It works in place. Only a replica's program has it, and that is costed and never run."""

    replicas: Replicas
    distance: int
    chunks: int
    adds: bool
    """Whether what comes in waits in a buffer to be added. If not, it lands where it belongs."""

    def evaluate(self, op: Op, *inputs: Array) -> Sequence[Array]:
        raise NotImplementedError("one replica cannot know what the others hold")

    def stages(self, op: Op, layouts: Layouts, plan: None) -> Iterable[Stage]:
        target = layouts.target
        held: dict[tuple[Number, int], Ints] = collections.defaultdict(
            lambda: np.zeros(target.num_tiles, np.int64)
        )
        for y in op.outputs:
            elements = layouts.of_view(y.view).elements_per_tile(target.num_tiles)
            held[number_of(y.dtype), y.dtype.itemsize] += elements
        sent = {kind: ceil_div(n * self.chunks, self.replicas.count) for kind, n in held.items()}
        tile_bytes = ints(sum(itemsize * counts for (_, itemsize), counts in sent.items()))
        work = [
            Work([], tiles, elementwise_cycles(target, number, Operation.ADD, counts[tiles]))
            for (number, _), counts in sent.items()
            if self.adds and len(tiles := np.flatnonzero(counts))
        ]
        span = self.on_links(tile_bytes).spans[0]
        swap = Swap(tile_bytes, (span.sync_cycles, span.link_cycles), is_buffered=self.adds)
        plan_text = f"{self.chunks} of {self.replicas.count} chunks, {self.distance} round the ring"
        return [Stage(work, swap=swap, read_in_place=op.reads, plan=plan_text)]

    def on_links(self, tile_bytes: Ints) -> Timeline:
        return _on_links(self.replicas, self.distance, int(tile_bytes.sum()))


def transfers(replicas: Replicas, distance: int, size_bytes: int) -> list[Transfer]:
    """Each replica sends half of `size_bytes` each way round."""
    count = replicas.count
    ring = links.ring(count)
    halves = {distance: size_bytes - size_bytes // 2, -distance: size_bytes // 2}
    return [
        Transfer(ipu, ring[(place + way) % count], half)
        for place, ipu in enumerate(ring)
        for way, half in halves.items()
    ]


@functools.lru_cache(maxsize=256)
def _on_links(replicas: Replicas, distance: int, size_bytes: int) -> Timeline:
    """A round's sync and transfers alone, on the whole machine. All replicas wait for the last."""
    machine = attrs.evolve(replicas.machine, tiles_per_ipu=1)
    return simulator.run(machine, [Step(transfers=transfers(replicas, distance, size_bytes))])
