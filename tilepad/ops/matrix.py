"""Matrix products."""

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np
from numpy.typing import DTypeLike

from tilepad.dtypes import Array
from tilepad.errors import ArgumentTypeError, ShapeError
from tilepad.graph import Tensor
from tilepad.mapping import Planned
from tilepad.mapping.forms import MappingLike
from tilepad.ops.arithmetic import as_partials, number_of, product_dtype, rounded, widened
from tilepad.ops.contraction import Contraction, Operand
from tilepad.ops.operands import as_tensor, broadcast_shape
from tilepad.ops.problem import Problem, Role
from tilepad.ops.windows import Window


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
    if not isinstance(like, Tensor):
        raise ArgumentTypeError("matmul needs a Tensor among its operands")
    a, b = as_tensor(a, like), as_tensor(b, like)
    if not (a.ndim and b.ndim and a.shape[-1] == b.shape[-min(2, b.ndim)]):
        raise ShapeError(
            f"cannot multiply {a!r} by {b!r}: the last axis of the first must be as long as the "
            "last but one of the second"
        )
    number = number_of(a, b)
    left, right = a if a.ndim > 1 else a[None], b if b.ndim > 1 else b[:, None]
    batch = broadcast_shape([a, b], [left.shape[:-2], right.shape[:-2]])
    rows, columns, summed = range(len(batch), len(batch) + 3)
    left_axes, right_axes = _batch_axes(left, len(batch)), _batch_axes(right, len(batch))
    roles = [
        Role.POSITION if i not in right_axes else Role.GROUP if i in left_axes else Role.CHANNEL
        for i in range(len(batch))
    ]
    problem = Problem(
        shape=(*batch, left.shape[-2], right.shape[-1], left.shape[-1]),
        roles=(*roles, Role.POSITION, Role.CHANNEL, Role.SUMMED),
        names=(*["batch"] * len(batch), "rows", "columns", "sum"),
        window=Window((), (), ()),
        number=number,
        partials=as_partials(partials, number),
        itemsize=a.dtype.itemsize,
        result_itemsize=product_dtype(a).itemsize,
    )
    return Matmul.record(
        "matmul",
        [a, b],
        (*batch, *a.shape[-2:-1], *b.shape[1:][-1:]),
        product_dtype(a),
        name,
        Planned() if mapping is None else mapping,
        problem=problem,
        left=Operand(left.view, [*left_axes, rows, summed]),
        right=Operand(right.view, [*right_axes, summed, columns]),
    )


def _batch_axes(x: Tensor, rank: int) -> list[int | None]:
    return [None if n == 1 else axis for axis, n in enumerate(x.shape[:-2], rank + 2 - x.ndim)]


@attrs.frozen(eq=False, repr=False, kw_only=True)
class Matmul(Contraction):
    def evaluate(self, *inputs: Array) -> Sequence[Array]:
        return rounded(np.matmul(*map(widened, inputs)), self.outputs[0].dtype)
