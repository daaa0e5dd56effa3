"""`pad` and its kin."""

from typing import Any, overload

from numpy.typing import ArrayLike

from tilepad.arrays.gradient import pad_array_backward
from tilepad.arrays.pad import pad_array
from tilepad.dtypes import Array, as_array, check_unmasked
from tilepad.errors import PaddingError
from tilepad.graph import Tensor
from tilepad.padding.spelling import as_view_padder, as_widths
from tilepad.views.spelling import as_ints


@overload
def pad(array: Tensor, pad_width: Any, mode: Any = ..., **kwargs: Any) -> Tensor: ...
@overload
def pad(array: ArrayLike, pad_width: Any, mode: Any = ..., **kwargs: Any) -> Array: ...
def pad(
    array: Any,
    pad_width: Any,
    mode: Any = "constant",
    *,
    interior: Any = None,
    out: Any = None,
    **kwargs: Any,
) -> Any:
    """Pad an array or a Tensor, as `numpy.pad` does.

    It departs from NumPy in that a negative width crops, `mode` may be a `Padder` or a list, and a
    fill value that the dtype cannot hold is an error, as is a masked element.

    Parameters
    ----------
    array
        A Tensor, or anything that NumPy takes for an array.
    pad_width
        One width, one (low, high) pair, or a pair for each axis.
    mode
        "constant", "edge", "reflect", "symmetric", "wrap", a `Padder`, or a list of one of these
        for each axis. An array also takes NumPy's other modes.
    interior
        How many constants go between neighbours: one number, or one for each axis. They are
        `constant_values`, or zeros in another mode. As in XLA, `pad_width` then applies to that.
    out
        For an array, one of the result's shape and type to fill.
    **kwargs
        NumPy's keywords, such as `constant_values`. For a Tensor, `mapping_method` says where
        constant padding lives.

    Returns
    -------
    numpy.ndarray or Tensor
        For an array, a new array or `out`. For a Tensor, a view, which moves nothing.

    Examples
    --------
    >>> tp.pad(np.array([1, 2, 3]), (2, -1), "reflect").tolist()
    [3, 2, 1, 2]
    >>> tp.pad(np.array([1, 2, 3]), (1, 0), interior=1).tolist()
    [0, 1, 0, 2, 0, 3]
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_variable((4, 6), name="x")
    >>> tp.pad(x, 1, constant_values=9, mapping_method=tp.MappingMethod.EDGE)
    <Tensor 'x' (6, 8) float32>
    """
    if not isinstance(array, Tensor):
        return pad_array(array, pad_width, mode, kwargs, out, interior)
    if out is not None:
        raise PaddingError(f"a padded {array.label} is a view, so it takes no out; see tp.ops.copy")
    padder = as_view_padder(mode, kwargs, array.ndim, array.label)
    if interior is not None:
        array = padder.get_dilated_tensor(array, interior)
    return padder.get_padded_tensor(array, *as_widths(pad_width, array.ndim, array.label))


def pad_backward(
    grad: Any, pad_width: Any, mode: Any = "constant", *, interior: Any = None, **options: Any
) -> Any:
    """Find the gradient of `pad` with respect to its input.

    Floats narrower than float32 are summed in float32 and rounded once.

    Parameters
    ----------
    grad
        The gradient with respect to the padded result: an array or a Tensor.
    pad_width, mode, interior
        As they were for `pad`.
    **options
        For a Tensor this is an op, and takes `name=`, `mapping=` and `out=`.

    Returns
    -------
    numpy.ndarray or Tensor
        In the input's shape: for each element, the sum of `grad` over the places that it was copied
        to.

    Examples
    --------
    >>> tp.pad_backward(np.ones(6), (2, 1), "edge").tolist()
    [3.0, 1.0, 2.0]
    """
    is_tensor = isinstance(grad, Tensor)
    if unknown := options.keys() - ({"name", "mapping", "out"} if is_tensor else set()):
        raise PaddingError(f"the gradient of a {type(grad).__name__} takes no {min(unknown)}=")
    interior = 0 if interior is None else interior
    if is_tensor:
        # Only now, so that padding arrays does not load all the ops.
        from tilepad.ops.gradient import pad_backward as pad_tensor_backward

        return pad_tensor_backward(grad, pad_width, mode, interior, **options)
    check_unmasked(grad, "the gradient")
    return pad_array_backward(grad, pad_width, mode, interior)


def pad_to_multiple(x: Any, multiples: Any, mode: Any = "constant", **kwargs: Any) -> Any:
    """Pad the high side of each axis, until its length is a multiple of a number.

    Parameters
    ----------
    x
        An array or a Tensor.
    multiples
        One number for all axes, or one for each.
    mode, **kwargs
        As for `pad`.

    Returns
    -------
    numpy.ndarray or Tensor
        A new array, or a view of the Tensor.

    Examples
    --------
    >>> tp.pad_to_multiple(np.ones((3, 9)), (1, 4)).shape
    (3, 12)
    """
    shape = tuple(x.shape if hasattr(x, "shape") else as_array(x, "the input").shape)
    sizes = as_ints(multiples, "multiples")
    sizes = sizes * len(shape) if len(sizes) == 1 else sizes
    if len(sizes) != len(shape) or min(sizes, default=1) < 1:
        raise PaddingError(
            f"the multiples {multiples!r} do not suit the shape {shape}; "
            "give one of at least 1 for each axis, or one for all"
        )
    widths = [(0, -length % size) for length, size in zip(shape, sizes, strict=True)]
    return pad(x, widths, mode, **kwargs)
