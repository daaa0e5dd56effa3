"""What an op reads or writes."""

import attrs

from tilepad.dtypes import DType
from tilepad.mapping.strategies import Viewed
from tilepad.program.buffer import Buffer
from tilepad.views.nodes import Shape, View
from tilepad.views.resolve import sources


@attrs.frozen(repr=False)
class Operand:
    """A view of buffers, and their type. It is a `Tensor` with no graph to record into."""

    view: View
    dtype: DType

    @property
    def shape(self) -> Shape:
        return self.view.shape

    @property
    def ndim(self) -> int:
        return len(self.view.shape)

    @property
    def size(self) -> int:
        return self.view.size

    def __repr__(self) -> str:
        return f"<{self.dtype} {self.shape} of {', '.join(b.label for b in buffers_of(self))}>"


def buffers_of(*operands: Viewed) -> list[Buffer]:
    """The buffers that hold at least one element of these operands or tensors."""
    return list(dict.fromkeys(buffer for x in operands for buffer in sources(x.view)))
