"""From a placed program to what the machine runs."""

from tilepad.limits import check_simulated
from tilepad.planning.compiled import Compiled
from tilepad.planning.fusing import fused
from tilepad.planning.placement import Placement
from tilepad.program import Kind, Program


def compiled(placement: Placement) -> Compiled:
    return fused(placement) if placement.program.fuses else Compiled(placement)


def check_sizes(program: Program) -> None:
    for buffer in program.buffers:
        if buffer.kind is not Kind.HOST:
            check_simulated(buffer.size, buffer.label, program.target)
    for op in program.runs:
        for x in op.inputs:
            check_simulated(x.size, f"an input of {op.name!r}", program.target)
