"""The facts about an op that decide what reports suggest for it."""

from typing import Literal, TypeAlias

import numpy as np

from tilepad.dtypes import is_integer
from tilepad.primitives.contraction import Contraction
from tilepad.primitives.stencil import Stencil
from tilepad.program import Kind, Layouts, Op

Trait: TypeAlias = Literal["no float32", "blocks", "ghost cells", "integer products"]

_UNLAID = Kind.HOST, Kind.PADDING, Kind.FILL
_HALO_SHARE = 0.5
"""Blocks that receive more than this share of their result are far from what they read."""


def traits_of(op: Op, layouts: Layouts, bytes_received: int) -> tuple[Trait, ...]:
    """Of one of its steps. Tensors much smaller than the result, such as weights, do not count."""
    result_bytes = sum(y.size * y.dtype.itemsize for y in op.outputs)
    least_size = max((y.size for y in op.outputs), default=0) * _HALO_SHARE
    large = [b for b in op.buffers if b.size >= least_size and b.kind not in _UNLAID]
    read = [layouts[buffer].storage for buffer in large if buffer in op.reads]
    found: dict[Trait, bool] = {
        "no float32": all(x.dtype != np.float32 for x in op.inputs),
        "blocks": all(layouts[buffer].is_blocks for buffer in large)
        and bytes_received < _HALO_SHARE * result_bytes,
        "ghost cells": bool(read) and all(storage and any(storage.halo) for storage in read),
        "integer products": isinstance(op.primitive, Stencil | Contraction)
        and is_integer(op.inputs[0].dtype),
    }
    return tuple(trait for trait, has in found.items() if has)
