"""Running a program on the machine, with loops that cost no more to run long than short."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import TypeAlias

import attrs

from tilepad_simulator.errors import ProgramError
from tilepad_simulator.machine import COMPUTE, EXCHANGE, Machine
from tilepad_simulator.partition import partition
from tilepad_simulator.schedule import Schedule, schedule
from tilepad_simulator.steps import Repeat, Step
from tilepad_simulator.target import Target
from tilepad_simulator.timeline import Span, Timeline

MAX_CYCLES = 1 << 60


@attrs.frozen(eq=False)
class _Loop:
    count: int
    body: Sequence["_Item"]


_Item: TypeAlias = Schedule | _Loop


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
    machine = Machine.idle(target)
    spans = [span for item in _scheduled(target, program) for span in _take(machine, item)]
    last = max(range(target.ipus), key=lambda ipu: machine.free_at.get(ipu, 0))
    exchange, compute = machine.ipu_cycles[:, last].tolist()
    phases = {"sync": machine.now - exchange - compute, "exchange": exchange, "compute": compute}
    tiles = machine.tile_cycles.reshape(2, -1)
    return Timeline(machine.now, tuple(spans), phases, tiles[EXCHANGE], tiles[COMPUTE])


def _scheduled(target: Target, program: Iterable[Step | Repeat]) -> Iterator[_Item]:
    for item in program:
        if isinstance(item, Step):
            yield schedule(target, item)
        elif item.count:
            yield _Loop(item.count, list(_scheduled(target, item.body)))


def _take(machine: Machine, item: _Item) -> list[tuple[Span, ...]]:
    """Run an item, and return the spans of its steps' first runs."""
    if isinstance(item, Schedule):
        return [machine.take(item)]
    # Brent's search for a cycle: the state is compared with that at the last power of two.
    parts = partition(_touched(item))
    marked, marked_at, done = machine.copy(), 0, 0
    first: list[tuple[Span, ...]] = []
    while done < item.count:
        spans = [span for inner in item.body for span in _take(machine, inner)]
        first, done = first or spans, done + 1
        if _relative(machine, parts) == _relative(marked, parts):
            periods = (item.count - done) // (done - marked_at)
            _extrapolate(machine, marked, periods)
            done += periods * (done - marked_at)
        if done >= 2 * marked_at:
            marked, marked_at = machine.copy(), done
    return first


def _touched(loop: _Loop) -> Iterator[Sequence[Hashable]]:
    for item in loop.body:
        yield from (
            (g.members for g in item.groups) if isinstance(item, Schedule) else _touched(item)
        )


def _relative(machine: Machine, parts: list[list[Hashable]]) -> list[int]:
    """How far apart the members of each part are. Parts never meet, so each keeps its own pace."""
    times = [[machine.free_at.get(member, 0) for member in part] for part in parts]
    return [time - part[0] for part in times for time in part]


def _extrapolate(machine: Machine, before: Machine, periods: int) -> None:
    """Do again, `periods` times over, what happened since `before`."""
    for member, time in machine.free_at.items():
        machine.free_at[member] = time + periods * (time - before.free_at.get(member, 0))
    if machine.now > MAX_CYCLES:
        raise ProgramError(f"the loops take {machine.now:,} cycles; the limit is {MAX_CYCLES:,}")
    if machine.free_at != before.free_at:
        machine.tile_cycles += periods * (machine.tile_cycles - before.tile_cycles)
        machine.ipu_cycles += periods * (machine.ipu_cycles - before.ipu_cycles)
