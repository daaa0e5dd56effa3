"""What lies beneath every view: a block of elements with a place on the machine."""

import enum
import itertools
import math
from typing import TypeAlias

import attrs

from tilepad.dtypes import Array, DType
from tilepad.mapping import Like, MappingMethod, Planned
from tilepad.mapping.layout import Layout
from tilepad.views import nodes
from tilepad.views.nodes import Shape, View

Rule: TypeAlias = Layout | Like | Planned | MappingMethod
"""A mapping that has been checked. All but a `Layout` are worked out when they are needed."""

next_serial = itertools.count().__next__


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
    serial: int = attrs.field(factory=next_serial, init=False)
    """Greater than that of every buffer made before it."""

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
        is_own = self.kind not in (Kind.PADDING, Kind.FILL, Kind.SCRATCH)
        return repr(self.name) if is_own else f"{self.kind.value} for {self.name!r}"

    @property
    def view(self) -> View:
        return nodes.leaf(self, self.shape)
