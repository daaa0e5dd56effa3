"""`concat`, the one view that is of several Tensors."""

from collections.abc import Iterable

from tilepad.errors import ArgumentTypeError, ShapeError
from tilepad.graph.checks import check_same_dtype, check_tensors
from tilepad.graph.tensor import Tensor
from tilepad.limits import listed
from tilepad.views import nodes, spelling


def concat(tensors: Iterable[Tensor], axis: int = 0) -> Tensor:
    """Join tensors along an existing axis.

    Parameters
    ----------
    tensors
        Tensors of one graph and one type, whose other axes are equal.
    axis
        The axis along which they are joined.

    Returns
    -------
    Tensor
        A view of them all, which moves nothing.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_variable((4, 6), name="x")
    >>> tp.concat([x, x[:1]]).shape
    (5, 6)
    """
    if not isinstance(tensors, Iterable):
        raise ArgumentTypeError(f"concat takes a sequence of tensors, not {tensors!r}")
    parts = listed(tensors, "tensors to join")
    if not parts:
        raise ShapeError("there is nothing to concatenate")
    check_tensors(*parts)
    check_same_dtype(*parts)
    first = parts[0]
    axis = spelling.as_axis(axis, first.ndim, first.label)
    for part in parts:
        same_rank = part.ndim == first.ndim
        if not same_rank or part.shape != nodes.replaced(first.shape, axis, part.shape[axis]):
            raise ShapeError(
                f"cannot join {first.label}, of shape {first.shape}, and {part.label}, of shape "
                f"{part.shape}, along axis {axis}: all their other axes must be equal"
            )
    views = [view for part in parts for view in nodes.parts_of(part.view, axis)]
    return first.with_view(nodes.concat(views, axis))
