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
    """Multiply matrices as `numpy.matmul` does: batched, with broadcasting. Also `a @ b`.

    Parameters
    ----------
    a, b
        Tensors of one type. One of the two may be an array, which becomes a constant.
    partials
        The type of the partial sums. It changes the cost and the memory, and not the values.
    name
        What the op and its result are called in profiles and errors.
    mapping
        Where the result lies. The tiles that own it then compute it; by default, it is planned.

    Returns
    -------
    Tensor
        The product, as a new tensor.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> a = graph.add_constant(np.float32([[1, 2], [3, 4]]))
    >>> y = tp.ops.matmul(a, a.T)
    >>> tp.run(graph)[y].tolist()
    [[5.0, 11.0], [11.0, 25.0]]
    """
    return gemm(a, b, partials=partials, name=name, mapping=mapping)


def gemm(
    a: Any,
    b: Any,
    *bias: Tensor,
    alpha: float = 1,
    beta: float = 1,
    partials: DTypeLike | None = None,
    name: str | None = None,
    mapping: MappingLike | None = None,
) -> Tensor:
    """`alpha * a @ b + beta * bias`, rounded once. With a bias, `b` must be a matrix."""
    like = a if isinstance(a, Tensor) else b
    a, b = as_tensor(a, like), as_tensor(b, like)
    if not (a.ndim and b.ndim and a.shape[-1] == b.shape[-min(2, b.ndim)]):
        raise ShapeError(
            f"cannot multiply {a!r} by {b!r}: the last axis of the first must be as long as the "
            "last but one of the second"
        )
    check_arithmetic(a, b)
    check_broadcast([a, b], [a.shape[:-2], b.shape[:-2]])
    primitive = Matmul(partials=as_partials(partials, a), alpha=alpha, beta=beta)
    return apply(primitive, [a, b, *bias], name, Planned() if mapping is None else mapping)
