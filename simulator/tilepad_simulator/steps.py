"""What a machine is asked to do, in tiles, bytes and cycles."""

from collections.abc import Hashable, Iterable, Sequence
from typing import TypeAlias

import attrs
import numpy as np
from numpy.typing import ArrayLike, NDArray

from tilepad_simulator.errors import ProgramError

Ints: TypeAlias = NDArray[np.int64]

HOST = -1


def _per_tile(counts: ArrayLike) -> Ints:
    array = np.asarray(counts)
    is_whole = array.dtype.kind in "iu" and array.ndim <= 1
    if not is_whole or (array.min(initial=0) if array.ndim else int(array)) < 0:
        raise ProgramError(f"expected a whole number >= 0, or one for each tile, not {counts!r}")
    return array.astype(np.int64, copy=False)


@attrs.frozen(eq=False, kw_only=True)
class Port:
    """The load on every tile's send port, or on every tile's receive port."""

    words: Ints = attrs.field(default=0, converter=_per_tile)
    """How many words pass through it."""
    fragments: Ints = attrs.field(default=0, converter=_per_tile)
    """In how many parts they come, each of which takes a control instruction."""
    paired_words: Ints = attrs.field(default=0, converter=_per_tile)
    """Those of the words that the other tile of its pair receives as well."""
    columns: Ints = attrs.field(default=0, converter=_per_tile)
    """How many columns of the chip away its farthest partner is."""
    wait_cycles: Ints = attrs.field(default=0, converter=_per_tile)
    """How long it stands idle between messages."""


@attrs.frozen
class Transfer:
    """Bytes from one IPU to another. Either end may be `HOST`."""

    source: int
    """The IPU that sends."""
    destination: int
    """The IPU that receives."""
    size_bytes: int
    """The payload."""
    most_messages: int = 1
    """The most that one tile receives. Those of one tensor from one sender count as one."""


@attrs.frozen(eq=False, kw_only=True)
class Step:
    """One bulk-synchronous step: sync, then exchange, then compute.

    Each count is an array with one entry a tile, or one number that holds for every tile.
    """

    send: Port = Port()
    """What each tile sends in the exchange."""
    receive: Port = Port()
    """What each tile receives in the exchange."""
    scheduled_cycles: Ints | None = attrs.field(
        default=None, converter=attrs.converters.optional(_per_tile)
    )
    """When each tile's ports finish, if that is known, as from `exchange`. It replaces those two."""
    compute_cycles: Ints = attrs.field(default=0, converter=_per_tile)
    """How long each tile then computes."""
    transfers: Sequence[Transfer] = ()
    """What leaves a chip. Its words count at the ports too."""
    off_chip: Ints = attrs.field(default=0, converter=_per_tile)
    """Positive for the tiles that take part in the transfers."""
    syncs: bool = True
    """If not, it starts with no sync, as a step that exchanges nothing may."""
    outside_cycles: tuple[int, int] = (0, 0)
    """If the target is one of several replicas that meet: how long their sync and transfers last."""
    buffers: Hashable = None
    """Names a pair of buffers on each IPU. The transfers with the host then run in the background,
    to or from those, and the step itself only waits for one that is full, or free."""
    host_data: Sequence[Hashable] = ()
    """Names data on the host. The transfers wait for those of earlier steps that name the same."""


@attrs.frozen(eq=False)
class Repeat:
    """`body`, `count` times over. The body is read once, so it may be a generator."""

    count: int = attrs.field()
    """How many rounds there are, from 0."""
    body: Iterable["Step | Repeat"]
    """The steps and loops of one round."""

    @count.validator
    def _check(self, _: object, count: int) -> None:
        if not isinstance(count, int) or count < 0:
            raise ProgramError(f"a count of repeats must be a whole number >= 0, not {count!r}")
