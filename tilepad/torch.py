"""`torch.nn.functional.pad`, on tilepad's kernels."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilepad.api import padding
from tilepad.dtypes import Array, as_dtype
from tilepad.errors import ArgumentTypeError, DTypeError, PaddingError, TorchPadError
from tilepad.extras import needs_extra
from tilepad.graph import Tensor
from tilepad.host.arrays import pad_tangent
from tilepad.padding import Padder
from tilepad.padding.modes import as_view_mode

with needs_extra("torch"):
    import torch
    from torch.autograd.forward_ad import unpack_dual

__all__ = ["pad"]

Pairs = tuple[tuple[int, int], ...]

_TENSORS = (torch.Tensor, Tensor)
_TORCH_MODES = ("constant", "reflect", "replicate", "circular")
_BITS = {1: torch.uint8, 2: torch.int16}
_NOT_IN_NUMPY = {
    getattr(torch, name): name
    for name in ("bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz")
}
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def pad(input: Any, pad: Sequence[int], mode: Any = "constant", value: Any = None) -> Any:
    """Pad a CPU tensor, with autograd; or give the padded view of a tilepad `Tensor`.

    `pad` is (low, high) for the last axis, then for the one before it, and so on. Beyond what
    PyTorch does, every mode works at any rank and width, and `mode` may be "symmetric" or a Padder.
    """
    if not isinstance(input, _TENSORS):
        raise ArgumentTypeError(f"expected a torch or tilepad Tensor, not a {type(input).__name__}")
    try:
        widths = _as_pairs(input.ndim, *pad)
    except TypeError:
        raise ArgumentTypeError(f"pad must be a sequence of whole numbers, not {pad!r}") from None
    try:
        mode = mode if mode in _TORCH_MODES else _view_mode(mode)
        keywords = {} if value is None else _keywords(mode, value)
        if isinstance(input, Tensor):
            return padding.pad(input, widths, mode, **keywords)
        return _linear(input, padding.pad, widths, mode, keywords)
    except PaddingError as error:
        raise TorchPadError(str(error)) from None


@functools.lru_cache(maxsize=256, typed=True)
def _as_pairs(rank: int, *pad: int) -> Pairs:
    widths = tuple(map(operator.index, pad))
    if len(widths) % 2 or len(widths) > 2 * rank:
        raise TorchPadError(
            f"pad has {len(widths)} widths; it takes two an axis, for at most {rank} axes"
        )
    pairs = tuple(zip(widths[-2::-2], widths[::-2], strict=True))
    return ((0, 0),) * (rank - len(pairs)) + pairs


def _view_mode(mode: Any) -> Any:
    return mode if isinstance(mode, Padder) else as_view_mode(mode)


def _keywords(mode: Any, value: Any) -> dict[str, Any]:
    value = value.item() if isinstance(value, torch.Tensor) and value.numel() == 1 else value
    if _view_mode(mode) == "constant":
        return {"constant_values": value}
    if not (np.isscalar(value) and value == 0):
        raise PaddingError(f"value is for mode 'constant', not for {mode!r}")
    return {}


def _linear(x: Any, move: Callable[..., Array], widths: Pairs, mode: Any, keywords: Any) -> Any:
    """`move` is `pad` or `pad_backward`. Each is the other's gradient."""
    is_watched = unpack_dual(x).tangent is not None or torch.jit.is_tracing()
    if is_watched or (x.requires_grad and torch.is_grad_enabled()):
        return _Linear.apply(x, move, widths, mode, keywords)
    return _moved(x, move, widths, mode, keywords)


def _moved(x: Any, move: Callable[..., Array], widths: Pairs, mode: Any, keywords: Any) -> Any:
    array = _to_numpy(x)
    if array.flags.c_contiguous:
        return _from_numpy(move(array, widths, mode, **keywords), x)
    layout = _CHANNELS_LAST.get(array.ndim)
    if not (layout and x.is_contiguous(memory_format=layout)):
        layout = torch.contiguous_format
    elif not isinstance(mode, Padder):  # A named mode can take its axes in any order.
        inward, back = (0, *range(2, x.ndim), 1), (0, x.ndim - 1, *range(1, x.ndim - 1))
        array = move(array.transpose(inward), [widths[axis] for axis in inward], mode, **keywords)
        return _from_numpy(array.transpose(back), x)
    return _from_numpy(move(array, widths, mode, **keywords), x).contiguous(memory_format=layout)


class _Linear(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, x: Any, move: Any, widths: Pairs, mode: Any, keywords: Any) -> Any:
        ctx.job = move, widths, mode
        return _moved(x.detach(), move, widths, mode, keywords)

    @staticmethod
    def jvp(ctx: Any, tangent: Any, *_: Any) -> Any:
        move, widths, mode = ctx.job
        return _linear(tangent, pad_tangent if move is padding.pad else move, widths, mode, {})

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        move, widths, mode = ctx.job
        opposite = pad_tangent if move is padding.pad_backward else padding.pad_backward
        return _linear(grad, opposite, widths, mode, {}), None, None, None, None


def _to_numpy(x: Any) -> Array:
    """The same memory, as an array."""
    array: Array
    try:
        array = x.numpy()
    except (TypeError, RuntimeError) as error:
        if not x.is_cpu or x.layout is not torch.strided:
            raise ArgumentTypeError(
                f"tilepad pads dense CPU tensors, and this one is {x.layout} on {x.device}; "
                "move it with .cpu(), or use torch.nn.functional.pad"
            ) from None
        if x.dtype in _NOT_IN_NUMPY:
            array = (
                x.detach().view(_BITS[x.itemsize]).numpy().view(as_dtype(_NOT_IN_NUMPY[x.dtype]))
            )
        elif x.requires_grad or x.is_conj() or x.is_neg():
            array = x.numpy(force=True)
        else:
            raise DTypeError(f"cannot pad this tensor of {x.dtype}: {error}") from error
    return array  # type: ignore[no-any-return]


def _from_numpy(array: Array, like: Any) -> Any:
    if like.dtype in _NOT_IN_NUMPY:
        return torch.from_numpy(array.view(f"u{array.itemsize}")).view(like.dtype)
    return torch.from_numpy(array)
