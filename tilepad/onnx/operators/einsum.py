"""Einsum, as views, sums and a matmul for each further input, from left to right."""

import collections
import math
from collections.abc import Collection, Sequence
from typing import NamedTuple, TypeAlias

from tilepad import ops
from tilepad.errors import ModelError
from tilepad.graph import Tensor
from tilepad.onnx.node import Node
from tilepad.onnx.registry import register
from tilepad.ops.composing import as_type

_Label: TypeAlias = str | int
"""A letter; or for an axis within an ellipsis, its place from the end of that, such as -1."""


class _Term(NamedTuple):
    x: Tensor
    labels: Sequence[_Label]

    @property
    def lengths(self) -> dict[_Label, int]:
        return dict(zip(self.labels, self.x.shape, strict=True))

    def in_order(self, labels: Sequence[_Label]) -> Tensor:
        return self.x.transpose([self.labels.index(label) for label in labels])


@register("Einsum")
def _einsum(node: Node) -> Tensor:
    equation = node.setting("equation").replace(" ", "")
    left, arrow, right = equation.partition("->")
    read = node.factor if len(node.values) > 1 else node.tensor
    inputs = [read(i) for i in range(len(node.values))]
    terms = [_Term(x, _labels(s, x.ndim)) for x, s in zip(inputs, left.split(","), strict=True)]
    counts = collections.Counter(label for term in terms for label in term.labels)
    if not arrow:
        right = "..." + "".join(
            sorted(c for c, n in counts.items() if isinstance(c, str) and n == 1)
        )
    dots = sum(isinstance(label, int) for label in counts)
    wanted = _labels(right, len(right.replace("...", "")) + dots)
    if len(set(wanted)) < len(wanted) or not set(wanted) <= set(counts):
        raise ModelError(
            f"the result of {equation!r} repeats a letter, or has one that no input has"
        )
    result, *rest = map(_diagonal, terms)
    while rest:
        term = rest.pop(0)
        result = _product(result, term, {*wanted, *(label for t in rest for label in t.labels)})
    return _summed(result, wanted).in_order(wanted)


def _labels(spelling: str, rank: int) -> list[_Label]:
    before, dots, after = spelling.partition("...")
    return [*before, *range(len(before + after) - rank if dots else 0, 0), *after]


def _diagonal(term: _Term) -> _Term:
    """A view in which each label has just one axis."""
    for label in dict.fromkeys(term.labels):
        axes = [a for a, own in enumerate(term.labels) if own == label]
        others = [a for a in range(term.x.ndim) if a not in axes]
        if len(axes) > 1:
            length, x = term.x.shape[axes[0]], term.x.transpose(others + axes)
            flat = x.reshape(*x.shape[: len(others)], length ** len(axes))
            step = sum(length**power for power in range(len(axes)))
            term = _Term(flat[..., ::step], [*(term.labels[a] for a in others), label])
    return term


def _summed(term: _Term, kept: Collection[_Label]) -> _Term:
    axes = [a for a, label in enumerate(term.labels) if label not in kept]
    x = as_type(ops.sum(term.x, axes), term.x.dtype) if axes else term.x
    return _Term(x, [label for label in term.labels if label in kept])


def _product(a: _Term, b: _Term, kept: Collection[_Label]) -> _Term:
    """With the labels that are `kept`. The others are summed over."""
    a, b = _summed(a, {*kept, *b.labels}), _summed(b, {*kept, *a.labels})
    lengths = b.lengths | a.lengths | {label: n for label, n in b.lengths.items() if n != 1}
    batch = [label for label in a.labels if label in b.labels and label in kept]
    inner = [label for label in a.labels if label not in kept]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]

    def matrices(term: _Term, *groups: list[_Label]) -> Tensor:
        order = [label for group in groups for label in group]
        whole = term.in_order(order).broadcast_to(lengths[label] for label in order)
        return whole.reshape(math.prod(lengths[label] for label in group) for group in groups)

    left, right = matrices(a, batch, rows, inner), matrices(b, batch, inner, columns)
    left = as_type(left, right.dtype)
    y, labels = left @ right if inner else left * right, batch + rows + columns
    return _Term(y.reshape(lengths[label] for label in labels), labels)
