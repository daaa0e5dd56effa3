"""Where to cut a pipeline: so that the slowest stage is as quick as the memory of each allows."""

import collections
import functools
import itertools
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

import tilepad_simulator as simulator
from tilepad.dtypes import Array
from tilepad.planning.compiled import Compiled
from tilepad.program import Buffer, Item, Kind, Loop, Program
from tilepad.program.labels import pass_of
from tilepad.splitting.pipelines import Unit, units_of
from tilepad.views.boxes import Ints, ints
from tilepad_simulator import Step, Transfer

_SAMPLE_BYTES = 1 << 26
_MOST_PLACES = 400
"""Of a longer model's places to cut, the narrowest in each of this many parts is kept."""


class Cutting(NamedTuple):
    starts: tuple[int, ...]
    """The place of each stage's first unit."""
    cycles: float
    held_bytes: float
    """These two are estimates, for the slowest stage and for the tensors of the fullest."""


class Cutter:
    """It goes by one costing of the whole program on one IPU, whether or not it fits there."""

    def __init__(self, program: Program, alone: Compiled, inputs: Collection[Buffer]) -> None:
        self._machine = program.target
        self._handover_cycles = functools.cache(self._find_handover_cycles)
        units = self.units = units_of(program)
        self._places = {
            recorded: place
            for place, unit in enumerate(units)
            for op in unit.forward + unit.others
            for recorded in op.recorded
        }
        spent = np.zeros(len(units))
        self._add_cycles(spent, alone, alone.program.body, 1)
        self.total_cycles = float(spent.sum())
        kept, passing, crossing = _bytes_by_unit(program, units, inputs)

        parts = np.array_split(np.arange(1, len(units)), max(1, min(len(units) - 1, _MOST_PLACES)))
        inner = (part[crossing[part].argmin()] for part in parts if len(part))
        cuts = self._cuts = ints([0, *inner, len(units)])
        self._crossing = np.append(crossing, 0)[cuts]
        # Both tables are for a stage from one of those cuts to another.
        self._cycles = _between(spent, cuts)
        most = np.triu(np.append(0, np.maximum.reduceat(passing, cuts[:-1])), 1)
        self._bytes = _between(kept, cuts) + np.maximum.accumulate(most, axis=1)

    @property
    def most_stages(self) -> int:
        return min(len(self._cuts) - 1, self._machine.ipus)

    def cut(self, stages: int, limit_bytes: float) -> Cutting:
        """If no cuts keep within the limit, those that come nearest to it."""
        least_bytes, _ = _least_worst([self._bytes] * stages)
        allowed = np.where(self._bytes <= max(limit_bytes, least_bytes), self._cycles, np.inf)
        handovers = [0 * self._crossing, *map(self._handover_cycles, range(stages - 1))]
        ends_of_stages = zip(handovers, [*handovers[1:], 0], strict=True)
        cycles, ends = _least_worst([allowed + into[:, None] + out for into, out in ends_of_stages])
        held_bytes = max(self._bytes[pair] for pair in itertools.pairwise(ends))
        return Cutting(tuple(self._cuts[ends[:-1]].tolist()), cycles, held_bytes)

    def _add_cycles(self, spent: Array, alone: Compiled, body: Collection[Item], runs: int) -> None:
        for step in alone.steps(body):
            if isinstance(step, Loop):
                self._add_cycles(spent, alone, step.body, runs * step.count)
                continue
            target = alone.program.target
            fixed = target.sync_cycles + 2 * target.exchange_latency_cycles
            cycles = step.whole.weight + fixed * step.whole.exchanges
            for op, share in step.shares().items():
                spent[self._places.get(op, -1)] += runs * cycles * share

    def _find_handover_cycles(self, ipu: int) -> Array:
        """From this IPU to the next, at each cut. Within a card, the links are quicker."""
        least, most = (
            simulator.run(self._machine, [Step(transfers=[Transfer(ipu, ipu + 1, size)])]).cycles
            for size in (1, _SAMPLE_BYTES)
        )
        cycles = least + (most - least) * self._crossing / _SAMPLE_BYTES
        return np.where(self._crossing > 0, cycles, 0)


def _bytes_by_unit(
    program: Program, units: list[Unit], inputs: Collection[Buffer]
) -> tuple[Array, Array, Array]:
    """What each unit keeps in memory; what else is live while it runs; and what crosses into it."""
    places = {op: place for place, unit in enumerate(units) for op in unit.forward + unit.others}
    users = collections.defaultdict(list)
    for op in program.runs:
        for buffer in (b for b in op.buffers if b.is_resident or b.kind is Kind.RESULT):
            users[buffer].append(op)
    kept, passing, crossing = np.zeros((3, len(units) + 1))
    for buffer, ops in users.items():
        forward = [places[op] for op in ops if pass_of(op) == "forward"] or [places[ops[0]]]
        first, last, size_bytes = min(forward), max(forward), buffer.size_bytes
        if buffer.is_resident and buffer not in inputs:
            kept[list({first, last})] += size_bytes
            continue
        crossing[first + 1 : last + 1] += size_bytes
        if buffer.is_resident or pass_of(ops[0]) != pass_of(ops[-1]):
            kept[first] += size_bytes
        else:
            passing[first : last + 1] += size_bytes * (pass_of(ops[0]) == "forward")
    return kept[:-1], passing[:-1], crossing[:-1]


def _between(amounts: Array, cuts: Ints) -> Array:
    """The sum from each cut to each later one. It is infinite to any other."""
    before = np.append(0, np.cumsum(amounts))[cuts]
    return np.where(cuts[:, None] < cuts, before - before[:, None], np.inf)


def _least_worst(costs: Sequence[Array]) -> tuple[float, list[int]]:
    """Go from the first cut to the last, a step by each table, with the dearest as cheap as can be.

    Gives its cost, and the cuts on the way. Of equal ways it takes the most even.
    """

    def cheapest(costs: Sequence[Array], combine: np.ufunc) -> tuple[float, list[int]]:
        best, came_from = costs[0][0], []
        for table in costs[1:]:
            ways = combine(best[:, None], table)
            best = ways.min(axis=0)
            came_from.append(ways.argmin(axis=0))
        path = [len(best) - 1]
        for origins in reversed(came_from):
            path.append(int(origins[path[-1]]))
        return float(best[-1]), [0, *reversed(path)]

    worst, _ = cheapest(costs, np.maximum)
    squares = [np.where(table <= worst, table**2, np.inf) for table in costs]
    return worst, cheapest(squares, np.add)[1]
