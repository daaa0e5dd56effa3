"""What lies beneath every view: a block of elements with a place on the machine."""

import enum
import math
from typing import TypeAlias

import attrs

from tilepad.dtypes import Array, DType
from tilepad.mapping import MappingMethod, Planned, Strategy
from tilepad.mapping.layout import Layout
from tilepad.mapping.site import Site
from tilepad.mapping.storage import Storage
from tilepad.views import nodes
from tilepad.views.nodes import Shape, View


@attrs.frozen(eq=False)
class Follow:
    """`Like`, as a program holds it: each element goes where the same one of `view` is."""

    view: View
    unless_piled: bool = False
    """Whether to be linear instead, if wide padding would pile the elements on a few tiles."""
    storage: Storage | None = None
    """What takes the place of the view's own."""


@attrs.frozen
class PlannedTiles(Planned):
    """`Stored(Planned())`: the op chooses the tiles, and not the storage."""

    storage: Storage


Rule: TypeAlias = Layout | Follow | Planned | MappingMethod
"""A mapping that has been checked. All but a `Layout` are worked out when they are needed."""


@attrs.frozen(eq=False)
class Assignment:
    """`rule` places the elements of a buffer that lie beneath `view`."""

    view: View
    rule: Rule
    site: Site | None = None
    """The part of the machine that it keeps to, unless it names tiles by their numbers."""
    strategy: Strategy | None = None
    """What `rule` came from, if that could be placed again on other tiles or for another shape."""
    is_own: bool = False
    """Whether it is the one that the buffer was made with, on whatever site."""


class Kind(enum.Enum):
    VARIABLE = "variable"
    HOST = "host_tensor"
    CONSTANT = "constant"
    PADDING = "padding"
    FILL = "fill value"
    RESULT = "result"
    SCRATCH = "partial results"


@attrs.frozen(eq=False, repr=False)
class Buffer:
    kind: Kind
    name: str
    """For padding, a fill value or scratch space, the name of the tensor that it is for."""
    shape: Shape
    dtype: DType
    rule: Rule
    """Where it is until something re-maps it."""
    data: Array | None = None
    """A constant's values; as a 0-d array if they are all one, as in padding."""
    nearest: View | None = None
    """For padding, each element's nearest source element, unless the source is empty."""
    copy_of: "Buffer | None" = None
    """For scratch space that holds an operand in another order: whose label it goes by."""
    has_default_rule: bool = False
    """Whether its maker was given no mapping."""
    site: Site | None = None
    strategy: Strategy | None = None
    """These two go with `rule`, as in an `Assignment`."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def size_bytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_resident(self) -> bool:
        """Whether it is in the tiles' memory from the start of the program to the end."""
        return self.kind in (Kind.VARIABLE, Kind.CONSTANT)

    @property
    def label(self) -> str:
        if self.copy_of:
            return self.copy_of.label
        is_own = self.kind not in (Kind.PADDING, Kind.FILL, Kind.SCRATCH)
        return repr(self.name) if is_own else f"{self.kind.value} for {self.name!r}"

    @property
    def view(self) -> View:
        return nodes.leaf(self, self.shape)
