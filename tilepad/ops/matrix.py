"""Matrix products."""

from typing import Any

from numpy.typing import DTypeLike

from tilepad.errors import ShapeError
from tilepad.graph import Tensor
from tilepad.mapping import Planned
from tilepad.mapping.forms import MappingLike
from tilepad.ops.arithmetic import as_partials, check_arithmetic
from tilepad.ops.operands import as_tensor, check_broadcast
from tilepad.ops.recording import apply, op
from tilepad.primitives.matmul import Matmul


@op
def matmul(
    a: Any,
    b: Any,
    *,
    partials: DTypeLike | None = None,
    name: str | None = None,
    mapping: MappingLike | None = None,
) -> Tensor:
    """`numpy.matmul`, as an op: batched, with broadcasting. It is planned unless given a mapping."""
    like = a if isinstance(a, Tensor) else b
    a, b = as_tensor(a, like), as_tensor(b, like)
    if not (a.ndim and b.ndim and a.shape[-1] == b.shape[-min(2, b.ndim)]):
        raise ShapeError(
            f"cannot multiply {a!r} by {b!r}: the last axis of the first must be as long as the "
            "last but one of the second"
        )
    check_arithmetic(a, b)
    check_broadcast([a, b], [a.shape[:-2], b.shape[:-2]])
    primitive = Matmul(partials=as_partials(partials, a))
    return apply(primitive, [a, b], name, Planned() if mapping is None else mapping)
