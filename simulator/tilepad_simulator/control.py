"""Running a whole program in one SimPy environment.

Each IPU is a process that takes its steps in order, and so is each link. A step starts when all that
take part in it have reached it, so IPUs that share no data overlap.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from tilepad_simulator.errors import ProgramError
from tilepad_simulator.loops import Loop, Round, body_of, loops_of
from tilepad_simulator.machine import Machine, Wait, Waits
from tilepad_simulator.schedule import Task, schedule
from tilepad_simulator.steps import Repeat, Step
from tilepad_simulator.target import Target
from tilepad_simulator.timeline import Timeline

MAX_CYCLES = 1 << 60

_FOR_EVER = 1 << 200  # So many rounds that a float cannot show the start-up.
_EXCHANGE, _COMPUTE = range(2)


def run(target: Target, program: Iterable[Step | Repeat]) -> Timeline:
    """Run steps in order on a machine that starts idle.

    Parameters
    ----------
    target
        The machine.
    program
        The steps and loops. They are taken one at a time, so it may be a generator.

    Returns
    -------
    Timeline
        When each step ran, and how each tile spent its time.

    Raises
    ------
    ProgramError
        If a step does not suit the machine, or the loops take too long to count.

    Examples
    --------
    >>> from tilepad_simulator import Repeat, Step, Target, run
    >>> program = [Repeat(3, [Step(compute_cycles=[10, 40])])]
    >>> run(Target.mk2(tiles_per_ipu=2), program).compute_cycles.tolist()
    [30, 120]
    """
    reader, machine = _Reader(target), Machine()
    whole = _run(machine, reader.read(program))
    cycles = max(whole.ends.values(), default=0)
    if cycles > MAX_CYCLES:
        raise ProgramError(f"the loops take {cycles:,} cycles; the limit is {MAX_CYCLES:,}")
    reader.add(whole.waits)
    last = max(range(target.ipus), key=lambda ipu: whole.ends.get(ipu, 0))
    exchange, compute = reader.ipu_cycles[:, last].tolist()
    exchange += cycles - whole.ends.get(last, 0)  # A stream may outlast every IPU.
    tiles, places = reader.tile_cycles.reshape(2, -1), range(reader.steps)
    return Timeline(
        cycles,
        tuple(tuple(span for _, span in sorted(machine.spans[k].items())) for k in places),
        {"sync": cycles - exchange - compute, "exchange": exchange, "compute": compute},
        tiles[_EXCHANGE],
        tiles[_COMPUTE],
        tuple(tuple(machine.link_spans[k].values()) for k in places),
    )


def period(target: Target, program: Iterable[Step | Repeat]) -> float:
    """Find the pace of a program that is repeated for ever.

    Parameters
    ----------
    target
        The machine.
    program
        The steps and loops of one round. It may be a generator.

    Returns
    -------
    float
        The mean number of cycles between the ends of successive rounds.

    Raises
    ------
    ProgramError
        If a step does not suit the machine.

    Examples
    --------
    >>> from tilepad_simulator import Step, Target, period
    >>> program = [Step(compute_cycles=[10, 0]), Step(compute_cycles=[0, 40])]
    >>> period(Target.mk2(ipus=2, tiles_per_ipu=1), program)
    130.0
    """
    whole = _run(Machine(), loops_of(_FOR_EVER, _Reader(target).read(program)))
    return max(whole.ends.values(), default=0) / _FOR_EVER


def _run(machine: Machine, items: Iterable[Task | Loop]) -> Round:
    whole = Round(machine, body_of(items))
    whole.run(starts={})
    return whole


class _Reader:
    """It sums each step's figures by tile as it reads it, so that they need not be kept."""

    def __init__(self, target: Target) -> None:
        self.target, self.steps = target, 0
        self.tile_cycles = np.zeros((2, target.ipus, target.tiles_per_ipu), np.int64)
        """Time in exchange and in compute, by IPU and tile."""
        self.ipu_cycles = np.zeros((2, target.ipus), np.int64)
        """The same for each IPU as a whole, whose phases last as long as their slowest tile."""

    def read(self, program: Iterable[Step | Repeat], runs: int = 1) -> Iterator[Task | Loop]:
        for item in program:
            if isinstance(item, Step):
                tasks, *phases = schedule(self.target, item, self.steps)
                self.steps += 1
                # Past the limit, either the program is refused or the step takes no time.
                cycles = min(runs, MAX_CYCLES) * np.array(phases)
                self.tile_cycles += cycles
                self.ipu_cycles += cycles.max(axis=2)
                yield from tasks
            elif item.count:
                yield from loops_of(item.count, self.read(item.body, runs * item.count))

    def add(self, waits: Waits) -> None:
        """Waiting for a transfer counts as exchange, for as long as it outlasts the ports."""
        for wait in (each for each in waits if isinstance(each, Wait)):
            (member, link_cycles, stream_cycles), runs = wait, waits[wait]
            beyond = max(0, link_cycles - member.port_cycles)
            self.ipu_cycles[_EXCHANGE, member.ipu] += runs * (beyond + stream_cycles)
            if member.off_chip_ports is not None:
                ports = member.off_chip_ports.astype(np.int64)
                beyond_each = np.maximum(link_cycles - ports, 0) * (ports >= 0)
                self.tile_cycles[_EXCHANGE, member.ipu] += runs * beyond_each
