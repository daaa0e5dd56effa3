"""`pad` and its kin."""

from typing import Any

from tilepad.errors import PaddingError
from tilepad.graph import Tensor
from tilepad.graph.tensor import check_tensors
from tilepad.padding.modes import no_view_error
from tilepad.padding.spelling import as_padder, as_widths
from tilepad.views.spelling import as_ints


def pad(x: Tensor, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Tensor:
    """`numpy.pad` as a view of a Tensor. Negative widths crop, and `mode` may be a `Padder`."""
    check_tensors(x)
    padder = as_padder(mode, kwargs, x.ndim, x.label)
    if padder is None:
        raise no_view_error("odd reflection" if "reflect_type" in kwargs else f"mode {mode!r}")
    return padder.get_padded_tensor(x, *as_widths(pad_width, x.ndim, x.label))


def pad_to_multiple(x: Any, multiples: Any, mode: Any = "constant", **kwargs: Any) -> Any:
    """Pad the high side of each axis up to a multiple: one for all axes, or one for each."""
    sizes = as_ints(multiples, "multiples")
    sizes = sizes * x.ndim if len(sizes) == 1 else sizes
    if len(sizes) != x.ndim or min(sizes, default=1) < 1:
        raise PaddingError(
            f"the multiples {multiples!r} do not suit the shape {x.shape}; "
            "give one of at least 1 for each axis, or one for all"
        )
    widths = [(0, -length % size) for length, size in zip(x.shape, sizes, strict=True)]
    return pad(x, widths, mode, **kwargs)
