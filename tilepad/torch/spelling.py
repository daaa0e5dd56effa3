"""PyTorch's widths, modes, values and element types, in tilepad's terms."""

import functools
import math
import operator
from typing import Any, TypeAlias

import numpy as np
import torch

from tilepad.dtypes import DType, as_dtype
from tilepad.errors import ArgumentTypeError, FillValueError, PaddingError, TorchPadError
from tilepad.padding import Padder
from tilepad.padding.modes import as_view_mode

Pairs: TypeAlias = tuple[tuple[Any, Any], ...]
"""(low, high) for every axis, from the first."""

_TORCH_MODES = ("constant", "reflect", "replicate", "circular")
_ARRAYS = (torch.Tensor, np.ndarray)


def as_pairs(rank: int, pad: Any, as_width: Any = operator.index) -> Pairs:
    try:
        widths = tuple(map(as_width, pad))
    except TypeError:
        raise ArgumentTypeError(f"pad must be a sequence of whole numbers, not {pad!r}") from None
    if len(widths) % 2 or len(widths) > 2 * rank:
        raise TorchPadError(
            f"pad has {len(widths)} widths; it takes two an axis, for at most {rank} axes"
        )
    pairs = tuple(zip(widths[-2::-2], widths[::-2], strict=True))
    return ((0, 0),) * (rank - len(pairs)) + pairs


def plain_pairs(rank: int, pad: Any) -> Pairs:
    """`as_pairs`, remembered, since it shows in the time of a small call."""
    try:
        return _remembered_pairs(rank, tuple(map(operator.index, pad)))
    except TypeError:
        return as_pairs(rank, pad)


_remembered_pairs = functools.lru_cache(maxsize=256)(as_pairs)


def as_mode(mode: Any) -> Any:
    """A Padder, or a name of one that `tp.pad` knows."""
    return mode if mode in _TORCH_MODES or isinstance(mode, Padder) else as_view_mode(mode)


def as_keywords(mode: Any, value: Any) -> dict[str, Any]:
    """`value`, as the keywords of `tp.pad`."""
    if value is None:
        return {}
    if isinstance(value, _ARRAYS) and math.prod(value.shape) == 1:
        value = value.item()
    elif isinstance(value, (*_ARRAYS, list, tuple)):
        raise FillValueError(f"value must be one number, not {value!r}")
    if mode == "constant":
        return {"constant_values": value}
    if not (np.isscalar(value) and value == 0):
        raise PaddingError(f"value is for mode 'constant', not for {mode!r}")
    return {}


def numpy_dtype(dtype: Any) -> DType:
    return as_dtype(str(dtype).removeprefix("torch."))
