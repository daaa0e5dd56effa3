"""The largest jobs that tilepad takes on. Past these it refuses promptly."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tilepad.errors import HostMemoryError, LimitError
from tilepad_simulator import Target

_Item = TypeVar("_Item")

MAX_RANK = 64
"""Axes of a tensor: NumPy's own limit."""

MAX_VIEW_ELEMENTS = 1 << 61
"""Elements of a view, so that sums of two indices fit in 64 bits."""

MAX_SIMULATED_ELEMENTS = 1 << 35
"""Elements of one tensor in a simulation: more 16-bit elements than 64 IPUs hold."""

MAX_BLOCK_READS = 1 << 35
"""Elements of one input that `map_blocks` reads, over all its blocks with their halos."""

MAX_OVERFLOW_ELEMENTS = 1 << 31
"""The same, for a tensor with more elements than its target has bytes."""

MAX_DENSE_ELEMENTS = 1 << 32
"""Elements of a tensor that `run` or `TileMapping.to_array` holds in the host's memory."""

MAX_OPS = 1_000_000
"""Ops recorded in one graph. The body of a loop counts once."""

MAX_REPEATS = 10**15
"""Rounds of one loop."""

MAX_NESTING = 32
"""Loops inside one another."""

MAX_UNLIKE_NESTING = 4
"""Those of them whose rounds are costed apart, since each multiplies the work of those within it."""

MAX_LISTED = 1 << 20
"""Items in an argument that lists lengths, axes, IPUs, tensors, copies or vertices."""

MAX_TAPS = 1 << 20
"""Weights of a stencil."""

MAX_MOVED_BYTES = 1 << 62
"""Bytes that a whole program moves, so that the count fits in 64 bits."""

MAX_MESSAGES = 2_000_000
"""Messages received in a simulation of each one. Steps that are alike count once."""

MAX_VERTEX_CYCLES = 10**12
"""Cycles of one custom vertex."""

MAX_RUN_OPS = 10**8
"""Ops that `run` evaluates, counting every round of a loop."""

MAX_SWEEP_POINTS = 100_000

MAX_FILE_BYTES = 1 << 30
"""A saved profile, or saved mappings."""

MAX_MODEL_BYTES = 1 << 31
"""An ONNX file, external data aside: protobuf's own limit."""

MAX_RESIZED_LENGTH = 1 << 20
"""An axis that `resize` gives."""

MAX_TAKEN_RUNS = 1 << 13
"""Runs at even steps in an array of indices, of which `take` makes a view."""

MAX_SEARCHED_LENGTH = 1 << 28
"""An axis that `argmax` searches."""

MAX_PIECES = 1 << 22
"""Boxes, each on one tile, in a view whose mapping is asked for, or read by a window with gaps."""

MAX_INTERVALS = 1 << 25
"""Intervals in the mapping of one tensor, unless it gives each tile one block."""


def check_limit(amount: int, limit: int, what: str) -> None:
    """`what` says what was counted, as in "elements in 'x'"."""
    if amount > limit:
        raise LimitError(f"{amount:,} {what} are past the limit of {limit:,}")


def listed(items: Iterable[_Item], what: str) -> list[_Item]:
    """As `list`, but it gives up on an iterable that goes on too long, or for ever."""
    found = list(itertools.islice(items, MAX_LISTED + 1))
    check_limit(len(found), MAX_LISTED, f"or more {what}")
    return found


def check_simulated(elements: int, label: str, target: Target) -> None:
    limit = max(target.num_tiles * target.bytes_per_tile, MAX_OVERFLOW_ELEMENTS)
    what = f"elements of {label} to simulate on this target"
    check_limit(elements, min(limit, MAX_SIMULATED_ELEMENTS), what)


@contextlib.contextmanager
def needs_memory(what: str) -> Iterator[None]:
    """Say what it was that this computer had no memory for."""
    try:
        yield
    except MemoryError as error:
        raise HostMemoryError(f"{what} is too large for this computer's memory: {error}") from error
