"""Two kinds of event that SimPy lacks."""

import simpy
from simpy.events import NORMAL, EventPriority


class Latch(simpy.Event):
    """It happens once it has been counted down `count` times."""

    def __init__(self, env: simpy.Environment, count: int) -> None:
        super().__init__(env)
        self._left = count

    def count_down(self) -> None:
        self._left -= 1
        if not self._left:
            self.succeed()


class InTurn(simpy.Event):
    """It happens in this cycle, after all ordinary events, and after those of a lower `rank`.

    SimPy breaks a tie by which event was made first, which depends on all that went before. A tie
    that is broken by rank comes out the same in every round of a loop.
    """

    def __init__(self, env: simpy.Environment, rank: int) -> None:
        super().__init__(env)
        self._ok, self._value = True, None  # As in SimPy's own Timeout.
        env.schedule(self, EventPriority(NORMAL + 1 + rank))
