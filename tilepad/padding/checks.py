"""What a Padder refuses, and the words it does so in."""

from typing import Any

import numpy as np

from tilepad.errors import FillValueError, MappingError, PaddingError
from tilepad.graph import Tensor
from tilepad.graph.checks import check_tensors
from tilepad.mapping import MappingMethod
from tilepad.views.nodes import Shape, replaced
from tilepad.views.spelling import as_ints, check_size


def one_pair_an_axis(t: Tensor, lower: Any, upper: Any) -> list[tuple[int, int]]:
    lower, upper = as_ints(lower, "the lower widths"), as_ints(upper, "the upper widths")
    if not len(lower) == len(upper) == t.ndim:
        raise PaddingError(
            f"{t.label} has {t.ndim} axes, and there are {len(lower)} lower and {len(upper)} upper "
            "widths; give one of each for every axis"
        )
    return list(zip(lower, upper, strict=True))


def one_gap_an_axis(interior: Any, rank: int, label: str) -> Shape:
    gaps = as_ints(interior, "interior")
    if len(gaps) not in (1, rank) or min(gaps, default=0) < 0:
        raise PaddingError(
            f"interior={interior!r} does not suit {label}, which has {rank} axes; give one number "
            "of at least 0 for all of them, or one for each"
        )
    return gaps * rank if len(gaps) == 1 else gaps


def check_crop(t: Tensor, dim: int, lower: int, upper: int, crops_first: bool) -> None:
    length = t.shape[dim]
    left = length + min(lower, 0) + min(upper, 0)
    if length + lower + upper < 0:
        problem = f"that would leave a length of {length + lower + upper}, and the least is 0"
    elif crops_first and length and left <= 0 and max(lower, upper) > 0:
        problem = "this mode crops first, and then nothing is left to pad with"
    else:
        check_size(replaced(t.shape, dim, length + max(lower, 0) + max(upper, 0)), t.label)
        return
    raise PaddingError(
        f"cannot pad axis {dim} of {t.label}, of length {length}, by ({lower}, {upper}): {problem}"
    )


def check_padding(padder: object, padding: object, t: Tensor, dim: int, size: int) -> None:
    shape = replaced(t.shape, dim, size)
    if not (isinstance(padding, Tensor) and padding.shape == shape and padding.dtype == t.dtype):
        raise PaddingError(
            f"{type(padder).__name__}.get_padding_tensor must give a {t.dtype} Tensor of shape "
            f"{shape} for axis {dim} of {t.label}, and gave {padding!r}"
        )
    check_tensors(t, padding)


def check_value(value: Any, method: MappingMethod | None) -> None:
    if isinstance(value, Tensor) and method is not None:
        raise MappingError(
            f"{method} cannot place the padding value {value.label}: a Tensor stays where it is. "
            "Map that tensor, or pad with a scalar"
        )
    if isinstance(value, list) or (isinstance(value, Tensor | np.ndarray) and value.size != 1):
        raise FillValueError(
            f"a padding value is a scalar or has one element, unlike {value!r}; "
            "tp.pad's constant_values takes one for each side"
        )
