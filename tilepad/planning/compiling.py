"""From a placed program to what the machine runs."""

from tilepad.planning.compiled import Compiled
from tilepad.planning.fusing import fused
from tilepad.planning.placement import Placement


def compiled(placement: Placement) -> Compiled:
    return fused(placement) if placement.program.fuses else Compiled(placement)
