"""One way for several IPUs to share a model."""

from collections.abc import Callable

import attrs

from tilepad.planning.compiled import Compiled
from tilepad.planning.placement import Placement
from tilepad.primitives.copy import Streaming
from tilepad.program import Program


@attrs.frozen(kw_only=True)
class Split:
    kind: str
    placing: Callable[[Program], Placement]
    ipus: int
    """How many work on one batch."""
    copies: int = 1
    """How many such sets of IPUs there are. Each takes batches of its own."""
    words: str

    def period_cycles(self, whole: Compiled, own_cycles: float) -> float:
        """From the end of one batch to that of the next, if one set of IPUs takes `own_cycles`."""
        program, host_bytes = whole.program, [0, 0]  # All copies share the host link, each way.
        for op, runs in program.runs.items():
            if isinstance(op.primitive, Streaming):
                host_bytes[op.primitive.to_host] += (
                    runs * op.inputs[0].size * op.inputs[0].dtype.itemsize
                )
        host_seconds = max(host_bytes) / program.target.host_bytes_per_second
        return max(
            own_cycles / self.copies, min(own_cycles, host_seconds * program.target.clock_hz)
        )

    def __str__(self) -> str:
        more = f"; {self.copies:,} batches at once, on {self.copies * self.ipus:,} IPUs"
        return f"{self.kind}: {self.words}{more if self.copies > 1 else ''}"
