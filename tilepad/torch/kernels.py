"""Eager CPU tensors, padded where they lie by the kernels that pad arrays."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd.forward_ad import unpack_dual

from tilepad.api import padding
from tilepad.arrays.pad import pad_tangent
from tilepad.dtypes import Array
from tilepad.errors import DTypeError
from tilepad.padding import Padder
from tilepad.torch import fixed
from tilepad.torch.spelling import Pairs, numpy_dtype

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_BITS = {1: torch.uint8, 2: torch.int16}
_NOT_IN_NUMPY = {
    getattr(torch, name)
    for name in ("bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz")
}
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}

# PyTorch has no public way to ask most of these.
_is_tracing = torch._C._is_tracing
_is_transforming = torch._C._are_functorch_transforms_active
_count_dispatch_modes = torch._C._len_torch_dispatch_stack
_has_storage = torch._C._has_storage
_is_pre_dispatching = torch._C._dispatch_tls_is_dispatch_key_included
_PRE_DISPATCH = torch._C.DispatchKey.PreDispatch
_has_torch_function = torch.overrides.has_torch_function_unary


def can_pad(x: Any, value: Any = None) -> bool:
    """Whether `x` is plain memory, and nothing is recording or transforming PyTorch's operations.

    The kernels are no such operation, so a recorder would take their result for a constant.
    """
    if isinstance(value, torch.Tensor) and (_needs_gradient(value) or not can_pad(value)):
        return False
    return (
        type(x) in _PLAIN
        and x.is_cpu
        and _has_storage(x)
        and not (_is_tracing() or _is_transforming() or _count_dispatch_modes())
        and not (_has_torch_function(x) and _is_pre_dispatching(_PRE_DISPATCH))
    )


def pad(x: Any, widths: Pairs, mode: Any, keywords: dict[str, Any]) -> Any:
    if _needs_gradient(x):
        return _Linear.apply(x, padding.pad, widths, mode, keywords)
    return _moved(x, padding.pad, widths, mode, keywords)


def _needs_gradient(x: Any) -> bool:
    return (x.requires_grad and torch.is_grad_enabled()) or unpack_dual(x).tangent is not None


def _derivative(x: Any, is_forward: bool, widths: Pairs, mode: Any) -> Any:
    """Pad a tangent, or gather up a gradient. Each is the other's gradient."""
    if not can_pad(x):  # As when the gradients come in a batch.
        return (fixed.pad_tangent if is_forward else fixed.pad_backward)(x, widths, mode)
    move = pad_tangent if is_forward else padding.pad_backward
    return (_Linear.apply if _needs_gradient(x) else _moved)(x, move, widths, mode, {})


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
        ctx.job = move is not padding.pad_backward, widths, copy.copy(mode)  # It may change.
        return _moved(x.detach(), move, widths, mode, keywords)

    @staticmethod
    def jvp(ctx: Any, tangent: Any, *_: Any) -> Any:
        return _derivative(tangent, *ctx.job)

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        is_forward, widths, mode = ctx.job
        return _derivative(grad, not is_forward, widths, mode), None, None, None, None


def _to_numpy(x: Any) -> Any:
    """The same memory, as an array."""
    try:
        return x.numpy()
    except (TypeError, RuntimeError) as error:
        fixed.check_dense(x)
        if x.dtype in _NOT_IN_NUMPY:
            bits = x.detach().resolve_neg().view(_BITS[x.itemsize])
            return bits.numpy().view(numpy_dtype(x.dtype))
        if x.requires_grad or x.is_conj() or x.is_neg():
            return x.numpy(force=True)
        raise DTypeError(f"cannot pad this tensor of {x.dtype}: {error}") from error


def _from_numpy(array: Array, like: Any) -> Any:
    if like.dtype in _NOT_IN_NUMPY:
        return torch.from_numpy(array.view(f"u{array.itemsize}")).view(like.dtype)
    return torch.from_numpy(array)
