"""Fusing a placed program, so that it never takes more cycles, or more memory on its fullest tile.

1. `kernels`: groups of element-wise ops and copies become one op each, `overwriting` their inputs.
2. `sharing`: an op runs in the step before it, if it waits for no exchange of that step's results.
3. `joining`: a kernel that takes its neighbour's result, or gives its operand, runs in its loop.

Each change is costed, and kept only if it does no harm. That takes the layouts, so fusing comes
after planning, and changes no plan. Values come from the ops as they were recorded.
"""

import attrs
import numpy as np

from tilepad.planning.compiled import Compiled
from tilepad.planning.fusing.kernels import with_kernels
from tilepad.planning.fusing.sharing import with_shared_steps
from tilepad.planning.placement import Placement


def fused(placement: Placement) -> Compiled:
    program = placement.program
    plain = Compiled(placement, lowered={op: placement.lower(op) for op in program.runs})
    limit_bytes = plain.memory.peak_bytes
    kernels = with_kernels(plain, int(limit_bytes.max()))
    # A kernel may move work to an emptier tile. Sharing a step is worth no tile's spare room,
    # and must not undo a fit that the kernels have won.
    limit_bytes = limit_bytes.clip(max=program.target.bytes_per_tile)
    limit_bytes = np.maximum(limit_bytes, kernels.memory.peak_bytes)
    best = with_shared_steps(kernels, limit_bytes, shares_exchanges=True)
    if program.target.ipus == 1:
        return best
    # IPUs overlap, so one that is made to sync with others may be later, though each step is quicker.
    cautious = (with_shared_steps(c, limit_bytes, shares_exchanges=False) for c in (kernels, plain))
    most = attrs.evolve(plain, program=attrs.evolve(program, fuses=False)).cycles()
    return (
        best if best.cycles() <= most else next((c for c in cautious if c.cycles() <= most), plain)
    )
