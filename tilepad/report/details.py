"""What a profile keeps beyond its totals: each variable, and each step's traffic and tensors.

Arrays are kept packed, and equal ones are one object. All of these classes but `Details` can be
hashed, so a dict finds what like steps share.
"""

import math
from collections.abc import Callable

import attrs

from tilepad.compiler.memory import CATEGORIES
from tilepad.dtypes import Array
from tilepad.errors import LabelError
from tilepad.report.owed import KINDS, Owed
from tilepad.report.step import dict_field, unpack
from tilepad.views.boxes import Ints
from tilepad.views.spelling import as_int

MARKS = ("padding", "halo", "ghost cells", "slack")
ROLES = ("operand", "result")


@attrs.frozen(kw_only=True)
class Variable:
    """A variable, a constant, some stored padding or a result. With replicas, one's share of it."""

    name: str
    category: str = attrs.field(validator=attrs.validators.in_(CATEGORIES))
    """As in `Profile.memory_bytes`."""
    shape: tuple[int, ...]
    dtype: str
    scope: tuple[str, ...]
    """That of the first op to use it."""
    mapping: str
    storage: str
    """These two are in words."""
    first_step: int
    last_step: int
    """It is live in these steps of the profile, and in all between them. With no steps, both are 0."""
    first_part: int
    last_part: int
    """A fused step runs several kernels. These count those of the first step, and of the last."""
    packed: bytes = attrs.field(repr=False)
    packed_slack: bytes = attrs.field(repr=False)
    packed_ghosts: bytes = attrs.field(repr=False)

    @property
    def bytes_per_tile(self) -> Ints:
        """Slack and ghost cells included."""
        return unpack(self.packed)

    @property
    def slack_bytes_per_tile(self) -> Ints:
        return unpack(self.packed_slack)

    @property
    def ghost_bytes_per_tile(self) -> Ints:
        return unpack(self.packed_ghosts)

    def is_live(self, step: int, part: int) -> bool:
        return (
            (self.first_step, self.first_part) <= (step, part) <= (self.last_step, self.last_part)
        )


@attrs.frozen(kw_only=True)
class Picture:
    """Some cells of a plane through a tensor's elements, or through its slots in memory."""

    rows: tuple[int, ...]
    columns: tuple[int, ...]
    """The index of each. They rise, and skip if the plane is large."""
    row_label: str
    column_label: str
    """Such as "index on axis 3 (axis 1 at 32)". A vector's one row has none."""
    packed_tiles: bytes = attrs.field(repr=False)
    """One more than each tile's number."""
    packed_marks: bytes = attrs.field(repr=False)
    """For each cell, a bit for each of `MARKS`."""

    @property
    def tiles(self) -> Ints:
        """By row and column. It is -1 where no tile stores the element."""
        return self._cells(self.packed_tiles) - 1

    @property
    def marks(self) -> dict[str, Array]:
        """For those of `MARKS` that it has any of: which cells they are, by row and column."""
        bits = self._cells(self.packed_marks)
        masks = {mark: bits & (1 << bit) > 0 for bit, mark in enumerate(MARKS)}
        return {mark: mask for mark, mask in masks.items() if mask.any()}

    def _cells(self, packed: bytes) -> Ints:
        return unpack(packed).reshape(len(self.rows), len(self.columns))


@attrs.frozen(kw_only=True, cache_hash=True)
class Placed:
    """How an operand or a result lies on the tiles."""

    shape: tuple[int, ...]
    """As the op sees it: with its padding."""
    dtype: str
    mapping: str
    storage: str
    """In words, of the largest tensor that it is a view of."""
    picture: Picture | None = None
    """Its elements, with "padding" and "halo" marked: a halo is what some tile fetches from another
    because a window or a shift reaches past its block. None if it is empty or on the host."""
    storage_picture: Picture | None = None
    """If that tensor has "ghost cells" or "slack": its slots, with those marked."""


@attrs.frozen
class StepTensor:
    name: str
    role: str = attrs.field(validator=attrs.validators.in_(ROLES))
    placed: Placed


@attrs.frozen(kw_only=True)
class StepDetails:
    tensors: tuple[StepTensor, ...]
    """The operands and results of its ops."""
    packed_traffic: bytes = attrs.field(repr=False)
    packed_buffers: bytes = attrs.field(repr=False)
    packed_fullest_parts: bytes = attrs.field(repr=False)

    @property
    def traffic(self) -> Ints:
        """Bytes received in one run, by sender and receiver, as in `traffic_between_tiles`."""
        figures = unpack(self.packed_traffic)
        return figures.reshape(math.isqrt(len(figures)), math.isqrt(len(figures)))

    @property
    def buffer_bytes(self) -> Ints:
        """On each tile when it is fullest: received data, partial sums and streams' buffers."""
        return unpack(self.packed_buffers)

    @property
    def fullest_parts(self) -> Ints:
        """For each tile, during which of the step's kernels it is fullest. 0 unless it is fused."""
        return unpack(self.packed_fullest_parts)


@attrs.frozen
class Occupant:
    """Something that takes memory on a tile."""

    name: str
    category: str
    size_bytes: int
    variable: int | None = None
    """Its place in `Details.variables`. None for buffers, exchange code and vertex state."""


@attrs.frozen(kw_only=True, repr=False)
class Details:
    variables: tuple[Variable, ...]
    steps: tuple[StepDetails, ...]
    """One for each of the profile's."""
    padding: dict[str, Owed] = dict_field(KINDS)
    """The `cycles` and `bytes` that `tp.padding_cost` gives, by kind."""
    packed_overheads: dict[str, bytes] = dict_field(CATEGORIES[-2:])

    @property
    def overhead_bytes(self) -> dict[str, Ints]:
        """The "exchange code" and "vertex state" on each tile, which are there in every step."""
        return {name: unpack(data) for name, data in self.packed_overheads.items()}

    def live(self, step: int, tile: int) -> list[Occupant]:
        """What a tile holds when it is fullest in a step, largest first.

        The sizes add up to that step's `by_tile["peak_bytes"][tile]`. A program with no steps has
        a step 0 all the same, which holds its variables and constants.
        """
        others = self.overhead_bytes
        _check_place(step, "step", max(1, len(self.steps)))
        _check_place(tile, "tile", len(others["vertex state"]))
        part = 0
        if self.steps:
            part = int(self.steps[step].fullest_parts[tile])
            others["buffers"] = self.steps[step].buffer_bytes
        live = {i: each for i, each in enumerate(self.variables) if each.is_live(step, part)}
        sizes = {data: int(unpack(data)[tile]) for data in {v.packed for v in live.values()}}
        found = [Occupant(v.name, v.category, sizes[v.packed], i) for i, v in live.items()]
        found += [Occupant(name, name, int(each[tile])) for name, each in others.items()]
        return sorted((each for each in found if each.size_bytes), key=lambda x: -x.size_bytes)

    def check(self, tiles: int, steps: int) -> None:
        """Unpack everything, so that a damaged file is refused when it is opened."""
        by_tile = {*self.packed_overheads.values()}
        for each in self.variables:
            by_tile |= {each.packed, each.packed_slack, each.packed_ghosts}
            if not 0 <= each.first_step <= each.last_step < max(1, steps):
                raise ValueError(f"{each.name!r} lives in steps that there are not")
        by_tile.update(d for s in self.steps for d in (s.packed_buffers, s.packed_fullest_parts))
        if len(self.steps) != steps or any(len(unpack(data)) != tiles for data in by_tile):
            raise ValueError(f"the details are not of {steps} steps on {tiles} tiles")
        if len({s.traffic.shape for s in {s.packed_traffic: s for s in self.steps}.values()}) > 1:
            raise ValueError("the steps' traffic is between different bands")
        for placed in {tensor.placed for step in self.steps for tensor in step.tensors}:
            for picture in filter(None, (placed.picture, placed.storage_picture)):
                picture.marks  # noqa: B018
                if picture.tiles.max() >= tiles:
                    raise ValueError("a picture has a tile that there is not")

    def __repr__(self) -> str:
        return f"<Details of {len(self.variables):,} variables and {len(self.steps):,} steps>"


class Deferred:
    """Details that are worked out when they are first needed. The program is then let go."""

    def __init__(self, details: Details | Callable[[], Details]) -> None:
        self._details = details

    def get(self) -> Details:
        if not isinstance(details := self._details, Details):
            details = self._details = details()
        return details

    def __reduce__(self) -> tuple[object, ...]:
        return Deferred, (self.get(),)  # A program may hold what does not pickle, and much data.


def _check_place(place: int, what: str, count: int) -> None:
    if not 0 <= as_int(place, f"a {what}") < count:
        raise LabelError(f"{what} {place} is out of range: {what}s are 0 to {count - 1}")
