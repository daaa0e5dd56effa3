"""A pad made of PyTorch's own operations, which any device can run and any tracer can record."""

import contextlib
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from tilepad.arrays.placeholder import LABEL
from tilepad.dtypes import as_scalar
from tilepad.errors import FillValueError, PaddingError
from tilepad.host.moves import is_dense
from tilepad.padding import Padder, ValuePadder
from tilepad.padding.spelling import as_view_padder
from tilepad.program import Buffer
from tilepad.torch import dynamic, fixed, kernels
from tilepad.torch.sizes import Assumption, Size, as_size, checked_zero, example_of, shape_of
from tilepad.torch.spelling import Pairs, as_keywords, as_mode, as_pairs, numpy_dtype
from tilepad.views.nodes import View


def pad_by_torch(x: Any, pad: Any, mode: Any, value: Any) -> Any:
    fixed.check_dense(x)
    mode = as_mode(mode)
    if type(mode) is ValuePadder and value is None:
        mode, value = "constant", mode.value
    fill = None
    if isinstance(value, torch.SymInt | torch.SymFloat):
        dtype = torch.int64 if isinstance(value, torch.SymInt) else torch.float64
        value = x.new_zeros((), dtype=dtype) + value
    if isinstance(value, torch.Tensor) and not kernels.can_pad(value, value):
        fill, value = _as_fill(value, x, mode), None
    if get_proxy_mode() and not torch.compiler.is_compiling():
        x = _held_to_its_shape(x)
    return _in_layout_of(x, _pad(x, pad, mode, as_keywords(mode, value), fill))


def _pad(x: Any, pad: Any, mode: Any, keywords: dict[str, Any], fill: Any) -> Any:
    assumptions: list[Assumption] = []
    shape = shape_of(x, assumptions)
    widths = as_pairs(x.ndim, pad, lambda width: as_size(width, assumptions))

    def view(number: Any) -> tuple[Buffer, View]:
        pairs: Pairs = tuple((number(low), number(high)) for low, high in widths)
        return fixed.view_of(tuple(map(number, shape)), x.dtype, pairs, mode, keywords)

    example = view(example_of)  # This refuses what an eager call would, in the same words.
    if not any(isinstance(size, Size) for size in sum(widths, shape)):
        return fixed.carry_out(*example, x, fill)
    padder = as_view_padder(mode, keywords, x.ndim, LABEL)
    if _has_only_the_hook(padder):
        # The hook may need a real int, or refuse a side that this example does not have.
        with contextlib.suppress(TypeError, PaddingError):
            return dynamic.pad(x, widths, padder, fill, assumptions)
    padded = fixed.carry_out(*view(int), _held_to_its_rank(x), fill)
    return padded[None].index_select(0, checked_zero(assumptions, x.device))[0]


def _held_to_its_shape(x: Any) -> Any:
    """`x`, by views that fail on any shape but the one that is being captured.

    `make_fx` keeps no guards, and slices that were worked out for one length would run on another.
    """
    x = _held_to_its_rank(x)
    for axis, length in enumerate(x.shape):
        (x,) = x.split_with_sizes([length], axis)
    return x


def _held_to_its_rank(x: Any) -> Any:
    return x.permute(tuple(range(x.ndim)))


def _has_only_the_hook(padder: Padder) -> bool:
    """Whether the axes are padded and cropped as `Padder` does it, which `dynamic` counts on."""
    methods = "get_padded_tensor", "get_part_padded_tensor"
    return all(getattr(type(padder), name) is getattr(Padder, name) for name in methods)


def _as_fill(value: Any, x: Any, mode: Any) -> Any:
    """A value that is read when the pad runs, as a 0-d tensor that can be joined to `x`."""
    if mode != "constant":
        raise PaddingError(f"value is for mode 'constant', not for {mode!r}")
    if example_of(value.numel()) != 1 or (value.is_complex() and not x.is_complex()):
        raise FillValueError(
            f"a {value.dtype} tensor of shape {tuple(value.shape)} is no one value of {x.dtype}"
        )
    if kernels.can_pad(value.detach()):
        as_scalar(value.item(), numpy_dtype(x.dtype))  # To refuse it in plain words.
    value = value.reshape(1).to(x.device)
    fill = value.to(x.dtype)
    if x.dtype in (value.dtype, torch.bool):
        return fill[0]
    if x.is_floating_point() or x.is_complex():
        is_lost = _is_finite(value) & ~_is_finite(fill)
    else:
        is_lost = (fill.long() != value.long()) | ~_is_finite(value)
    return fill.index_select(0, is_lost.long())[0]  # Out of range, if the value is.


def _is_finite(x: Any) -> Any:
    # ONNX has no such test for integers, nor PyTorch for float8.
    return x.to(x.dtype if x.is_complex() or x.dtype == torch.float64 else torch.float32).isfinite()


def _in_layout_of(x: Any, padded: Any) -> Any:
    """Channels last if `x` is, and else row-major. `vmap` forbids asking for that by name."""
    if x.ndim not in (4, 5):
        return padded.contiguous()
    shape, strides = (tuple(map(example_of, sizes)) for sizes in (x.shape, x.stride()))
    moved = [(sizes[0], *sizes[2:], sizes[1]) for sizes in (shape, strides)]
    if is_dense(shape, strides, 1) or not is_dense(moved[0], moved[1], 1):
        return padded.contiguous()
    return padded.movedim(1, -1).contiguous().movedim(-1, 1)
