"""Ops that only move or store elements."""

from collections.abc import Iterable, Sequence
from typing import Any

import attrs

from tilepad.dtypes import Array
from tilepad.errors import ArgumentTypeError, GraphError, ShapeError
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
from tilepad_simulator import Target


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
    if dst is None:
        return Copy.record("copy", [src], src.shape, src.dtype, name, mapping)
    check_tensors(src, dst)
    check_no_mapping(mapping, dst)
    _copy_into([(src, dst)], name, "copy")
    return dst


def copy_many(pairs: Iterable[tuple[Tensor, Tensor]], *, name: str | None = None) -> None:
    """Several copies, each from a source to a destination, in one step. All read before any writes."""
    try:
        copies = [(src, dst) for src, dst in pairs]
    except (TypeError, ValueError):
        raise ArgumentTypeError(f"give (source, destination) pairs, not {pairs!r}") from None
    if copies:
        check_tensors(*(tensor for pair in copies for tensor in pair))
        _copy_into(copies, name, "copy")


def fill(dst: Tensor, value: Any, *, name: str | None = None) -> Tensor:
    """Set every element of the view `dst` to a scalar, or to that of a one-element Tensor."""
    check_tensors(dst)
    source = full_of(value, dst, dst.shape, MappingMethod.LOCAL, kind=Kind.FILL)
    _copy_into([(source, dst)], name, "fill")
    return dst


def check_copy(src: Tensor, dst: Tensor) -> None:
    check_tensors(src, dst)
    if src.shape != dst.shape:
        raise ShapeError(
            f"cannot copy {src.label}, of shape {src.shape}, into {dst.label}, of shape "
            f"{dst.shape}; the shapes must be equal"
        )
    check_same_dtype(src, dst)


def check_no_mapping(mapping: MappingLike | None, dst: Tensor) -> None:
    if mapping is not None:
        raise GraphError(
            f"mapping= is for a new result, and {dst!r} already has a place; "
            "move it with graph.set_tile_mapping"
        )


def _copy_into(pairs: Sequence[tuple[Tensor, Tensor]], name: str | None, stem: str) -> None:
    for src, dst in pairs:
        check_copy(src, dst)
    sources, targets = zip(*pairs, strict=True)
    check_writable(*targets)
    graph = sources[0].graph
    name, overlaps = graph.name_for(name, stem), _overlap(sources, targets)
    graph.record(Copy(name=name, inputs=sources, outputs=targets, overlaps=overlaps), stem)


def _overlap(sources: Sequence[Tensor], targets: Sequence[Tensor]) -> bool:
    if set(buffers_of(*sources)).isdisjoint(buffers_of(*targets)):
        return False
    read, written = ([tensor.view for tensor in tensors] for tensors in (sources, targets))
    return count_distinct(read + written) < count_distinct(read) + sum(v.size for v in written)


@attrs.frozen(eq=False, repr=False, kw_only=True)
class Copy(Op):
    overlaps: bool = False

    def stages(self, placement: Placement) -> Iterable[Stage]:
        reads = (
            (src.view, regions)
            for src, dst in zip(self.inputs, self.outputs, strict=True)
            for regions in placement.regions(dst.view)
        )
        delivery = Delivery.STAGED if self.overlaps else Delivery.RESULT
        if len(self.inputs) > 1:
            return [Stage([Work(list(reads))], delivery)]
        return [Stage((Work([read]) for read in reads), delivery, read_once=self.inputs[0].view)]

    def least_cycles(self, target: Target, tiles: int) -> int:
        # Every byte is received, at best by a pair of tiles, or else moved on its tile.
        size_bytes = sum(output.size * output.dtype.itemsize for output in self.outputs)
        return int(
            size_bytes / tiles / max(target.datapath_bytes, 2 * target.exchange_bytes_per_cycle)
        )

    def evaluate(self, *inputs: Array) -> Sequence[Array]:
        return inputs
