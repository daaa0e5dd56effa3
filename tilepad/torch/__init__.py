"""`torch.nn.functional.pad`, by tilepad's Padders; and PyTorch modules as tilepad graphs.

kernels     eager CPU tensors, on the Numba kernels
native      all else, in PyTorch's own operations, by one of:
  fixed       a known shape: the Padder's view, as slices and joins
  dynamic     symbolic `sizes`: the Padder's own code, run on a `symbolic` Tensor
dynamo      the way to `native` from `torch.compile` and strict `torch.export`
loading     `load`, which imports what `exporting` makes of a module
stopping    marks where a module that is to be trained stops gradients
"""

from collections.abc import Sequence
from typing import Any

from tilepad.api import padding
from tilepad.errors import ArgumentTypeError, FillValueError, PaddingError, TorchPadError
from tilepad.extras import needs_extra
from tilepad.graph import Tensor

with needs_extra("torch"):
    import torch

from tilepad.torch import kernels
from tilepad.torch.loading import load
from tilepad.torch.native import pad_by_torch
from tilepad.torch.spelling import as_keywords, as_mode, as_pairs, plain_pairs

__all__ = ["load", "pad"]

_is_dynamo_compiling = torch.compiler.is_dynamo_compiling


class TorchFillValueError(FillValueError, RuntimeError):
    """PyTorch raises a RuntimeError for a value that the element type cannot hold."""


def pad(input: Any, pad: Sequence[int], mode: Any = "constant", value: Any = None) -> Any:
    """Pad as `torch.nn.functional.pad` does, but with every mode at any rank and width.

    Parameters
    ----------
    input
        A torch tensor on any device, or a tilepad `Tensor`.
    pad
        (low, high) for the last axis, then for the one before it, and so on. A negative width
        crops.
    mode
        "constant", "reflect", "replicate", "circular", "symmetric", or a `Padder`.
    value
        What "constant" pads with; by default 0.

    Returns
    -------
    torch.Tensor or Tensor
        A new torch tensor, with autograd; or for a tilepad `Tensor`, its padded view.

    Examples
    --------
    >>> import torch, tilepad.torch
    >>> tilepad.torch.pad(torch.tensor([1, 2, 3]), (2, -1), "symmetric").tolist()
    [2, 1, 1, 2]
    """
    if _is_dynamo_compiling():
        from tilepad.torch import dynamo  # It loads PyTorch's compiler, which takes seconds.

        return dynamo.pad(input, pad, mode, value)
    try:
        mode = as_mode(mode)
        if isinstance(input, Tensor):
            return padding.pad(input, as_pairs(input.ndim, pad), mode, **as_keywords(mode, value))
        if not isinstance(input, torch.Tensor):
            raise ArgumentTypeError(
                f"expected a torch or tilepad Tensor, not a {type(input).__name__}"
            )
        if kernels.can_pad(input, value):
            return kernels.pad(input, plain_pairs(input.ndim, pad), mode, as_keywords(mode, value))
        return pad_by_torch(input, pad, mode, value)
    except (PaddingError, FillValueError) as error:
        kind = TorchPadError if isinstance(error, PaddingError) else TorchFillValueError
        raise kind(str(error)) from None
