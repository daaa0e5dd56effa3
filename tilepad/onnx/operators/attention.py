"""Attention, as a matmul, a softmax and a matmul.

ONNX's own function for it scales both factors, and passes over all the probabilities once more to
clear the rows that attend to nothing. Here the first matmul scales, and the result is cleared.
"""

import functools
import math
import operator
from typing import Any

import numpy as np

from tilepad import ops
from tilepad.api.padding import pad
from tilepad.dtypes import DType, is_float
from tilepad.errors import ModelError
from tilepad.graph import Tensor, concat
from tilepad.onnx.node import Node
from tilepad.onnx.registry import register
from tilepad.ops.composing import as_type
from tilepad.ops.matrix import gemm

_MASK, _PAST_KEYS, _PAST_VALUES, _LENGTHS = 3, 4, 5, 6


@register("Attention")
def _attention(node: Node) -> list[Tensor]:
    q, keys, values = _by_head(node, 0), _by_head(node, 1), _by_head(node, 2)
    if node.has(_PAST_KEYS) or node.has(_PAST_VALUES):
        keys = concat([_factor(node, _PAST_KEYS), keys], 2)
        values = concat([_factor(node, _PAST_VALUES), values], 2)
    (batch, heads, length, size), cap = q.shape, node.setting("softcap", default=0)
    scale = node.setting("scale", default=1 / math.sqrt(max(1, size)))
    raw = gemm(q, _for_each_head(keys, heads).transpose(0, 1, 3, 2), alpha=scale)
    scores = capped = ops.tanh(raw / cap) * cap if cap else raw
    bias, is_idle = _bias(node, length, keys.shape[2], raw.dtype)
    if bias is not None:
        scores = as_type(capped, bias.dtype) + bias
    weights = as_type(ops.softmax(scores, -1), values.dtype)

    def cleared(x: Tensor) -> Tensor:
        return x if is_idle is None else ops.where(is_idle, 0, x)

    y = as_type(cleared(weights @ _for_each_head(values, heads)), raw.dtype)
    if len(node.shape(0)) == 3:
        y = y.transpose(0, 2, 1, 3).reshape(batch, length, heads * y.shape[3])
    if not any(node.output_names[3:]):
        return [y, keys, values]
    mode = node.setting("qk_matmul_output_mode", default=0)
    shown = cleared(weights) if mode == 3 else (raw, capped, scores)[mode]
    return [y, keys, values, as_type(shown, raw.dtype)]


def _factor(node: Node, i: int) -> Tensor:
    """Input i, as a matmul would take it. A mask that needs float32 has no say in that."""
    return node.only(i).factor(0)


def _by_head(node: Node, i: int) -> Tensor:
    """Q, K or V, as (batch, heads, positions, size)."""
    if (x := _factor(node, i)).ndim == 4:
        return x
    heads = node.setting("kv_num_heads" if i else "q_num_heads")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).transpose(0, 2, 1, 3)


def _for_each_head(x: Tensor, heads: int) -> Tensor:
    """Neighbouring heads of Q may share one of K and V."""
    if heads % x.shape[1]:
        raise ModelError(f"its {heads} heads of Q cannot share {x.shape[1]} of K and V evenly")
    return x[:, :, None].tile(2, heads // x.shape[1]).reshape(len(x), heads, *x.shape[2:])


def _bias(node: Node, queries: int, keys: int, dtype: DType) -> tuple[Tensor | None, Tensor | None]:
    """What the masks add to the scores, and which queries they leave with no key. Or else None."""
    conditions, mask = _conditions(node, queries, keys), None
    if node.has(_MASK):
        mask = node.tensor(_MASK)
        beyond = -math.inf if is_float(mask.dtype) else 0
        mask = pad(mask, {-1: (0, max(0, keys - mask.shape[-1]))}, constant_values=beyond)
        if mask.dtype == bool:
            conditions, mask = [*conditions, mask], None
        else:
            mask = as_type(mask, max(dtype, mask.dtype, key=lambda each: each.itemsize))
    if conditions:
        allowed = functools.reduce(operator.and_, conditions)
        if mask is None and isinstance(allowed, np.ndarray) and allowed.any(-1).all():
            return node.weights.tensor(
                f"{node.name}: bias", np.where(allowed, 0, -np.inf), dtype
            ), None
        allowed = node.weights.tensor(f"{node.name}: mask", allowed)
        mask = (
            as_type(ops.where(allowed, 0.0, -math.inf), dtype)
            if mask is None
            else ops.where(allowed, mask, -math.inf)
        )
    return mask, None if mask is None else ops.max(mask, -1, keepdims=True) == -math.inf


def _conditions(node: Node, queries: int, keys: int) -> list[Any]:
    """What must hold for a query to see a key, by their positions: arrays or Tensors of bools."""
    rows, columns = np.ogrid[:queries, :keys]
    found: list[Any] = []
    first: Any = (
        node.shape(_PAST_KEYS)[2] if node.has(_PAST_KEYS) else 0
    )  # The first query's place.
    if node.has(_LENGTHS):
        lengths = node.tensor(_LENGTHS).reshape(-1, 1, 1, 1)
        found, first = [lengths > columns], lengths - queries
    back, ahead = (node.setting(f"{side}_window_size", default=-1) for side in ("left", "right"))
    ahead = 0 if node.setting("is_causal", default=0) else ahead
    if ahead >= 0:
        found.append(columns - rows - ahead <= first)
    if back >= 0:
        found.append(columns - rows + back >= first)
    return found
