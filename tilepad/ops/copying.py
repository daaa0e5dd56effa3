"""Ops that only move or store elements."""

from collections.abc import Iterable, Sequence
from typing import Any

import attrs

from tilepad.dtypes import Array
from tilepad.errors import GraphError, ShapeError
from tilepad.graph import Tensor
from tilepad.graph.buffer import Kind
from tilepad.graph.placement import Placement
from tilepad.graph.program import buffers_of, check_writable
from tilepad.graph.tensor import check_same_dtype, check_tensors
from tilepad.mapping import MappingMethod
from tilepad.mapping.forms import MappingLike
from tilepad.ops.base import Delivery, Op, Stage, Work
from tilepad.padding.values import full_of
from tilepad.views.runs import count_distinct


def copy(
    src: Tensor,
    dst: Tensor | None = None,
    *,
    name: str | None = None,
    mapping: MappingLike | None = None,
) -> Tensor:
    """Materialise a view: into a new result, `Linear()` by default, or into the view `dst`.

    All of `src` is read before any of `dst` is written, so the two may overlap.
    """
    check_tensors(src)
    name = src.graph.name_for(name, "copy")
    if dst is None:
        result = src.graph.new_tensor(Kind.RESULT, src.shape, src.dtype, name, mapping)
        src.graph.record(Copy(name=name, inputs=(src,), outputs=(result,)), "copy", [result])
        return result
    check_tensors(src, dst)
    if mapping is not None:
        raise GraphError(
            f"mapping= is for a new result, and {dst.label} already has a place; "
            "move it with graph.set_tile_mapping"
        )
    return _copy_into(src, dst, name, "copy")


def fill(dst: Tensor, value: Any, *, name: str | None = None) -> Tensor:
    """Set every element of the view `dst` to a scalar, or to that of a one-element Tensor."""
    check_tensors(dst)
    source = full_of(value, dst, dst.shape, MappingMethod.LOCAL, kind=Kind.FILL)
    return _copy_into(source, dst, dst.graph.name_for(name, "fill"), "fill")


def _copy_into(src: Tensor, dst: Tensor, name: str, stem: str) -> Tensor:
    if src.shape != dst.shape:
        raise ShapeError(
            f"cannot copy {src.label}, of shape {src.shape}, into {dst.label}, of shape "
            f"{dst.shape}; the shapes must be equal"
        )
    check_same_dtype(src, dst)
    check_writable(dst)
    op = Copy(name=name, inputs=(src,), outputs=(dst,), overlaps=_overlap(src, dst))
    src.graph.record(op, stem)
    return dst


def _overlap(src: Tensor, dst: Tensor) -> bool:
    if set(buffers_of(src)).isdisjoint(buffers_of(dst)):
        return False
    return count_distinct([src.view, dst.view]) < count_distinct([src.view]) + dst.size


@attrs.frozen(eq=False, repr=False, kw_only=True)
class Copy(Op):
    overlaps: bool = False

    def stages(self, placement: Placement) -> Iterable[Stage]:
        (src,), (dst,) = self.inputs, self.outputs
        work = (Work([(src.view, regions)]) for regions in placement.regions(dst.view))
        return [Stage(work, Delivery.STAGED if self.overlaps else Delivery.RESULT)]

    def evaluate(self, *inputs: Array) -> Sequence[Array]:
        return inputs
