"""Streaming tensors between the host and the tiles."""

from collections.abc import Iterable, Sequence

import attrs
import numpy as np

from tilepad.dtypes import Array
from tilepad.errors import GraphError
from tilepad.graph import Tensor
from tilepad.graph.buffer import Kind
from tilepad.graph.placement import Placement
from tilepad.graph.program import buffers_of, check_writable
from tilepad.graph.tensor import check_tensors
from tilepad.mapping.forms import MappingLike
from tilepad.ops.base import Op, Stage, Stream
from tilepad.ops.copying import check_copy, check_no_mapping
from tilepad.views.boxes import HEAD, TAG, sizes


def stream_in(
    src: Tensor,
    dst: Tensor | None = None,
    *,
    name: str | None = None,
    mapping: MappingLike | None = None,
) -> Tensor:
    """Copy a view of a host tensor to the tiles: into a new result, or into the view `dst`."""
    _check_side(src, on_host=True)
    if dst is None:
        return Streaming.record(
            "stream_in", [src], src.shape, src.dtype, name, mapping, to_host=False
        )
    check_no_mapping(mapping, dst)
    return _stream_into(src, dst, name, "stream_in")


def stream_out(src: Tensor, dst: Tensor | None = None, *, name: str | None = None) -> Tensor:
    """Copy a view from the tiles to the host: into a new host tensor, or into a view of one."""
    _check_side(src, on_host=False)
    if dst is None:
        name = src.graph.name_for(name, "stream_out")
        dst = src.graph.add_host_tensor(src.shape, src.dtype, name=name)
    return _stream_into(src, dst, name, "stream_out")


def _stream_into(src: Tensor, dst: Tensor, name: str | None, stem: str) -> Tensor:
    to_host = stem == "stream_out"
    _check_side(dst, on_host=to_host)
    check_copy(src, dst)
    check_writable(dst)
    name = src.graph.name_for(name, stem)
    src.graph.record(Streaming(name=name, inputs=(src,), outputs=(dst,), to_host=to_host), stem)
    return dst


def _check_side(tensor: Tensor, *, on_host: bool) -> None:
    check_tensors(tensor)
    for buffer in buffers_of(tensor):
        if (buffer.kind is Kind.HOST) != on_host:
            side = "on the tiles" if on_host else "on the host"
            raise GraphError(
                f"{buffer.label} is {side}. stream_in goes from a tensor of "
                "graph.add_host_tensor to the tiles, and stream_out the other way"
            )


@attrs.frozen(eq=False, repr=False, kw_only=True)
class Streaming(Op):
    to_host: bool

    def stages(self, placement: Placement) -> Iterable[Stage]:
        (on_tiles,) = self.inputs if self.to_host else self.outputs
        elements = np.zeros(placement.target.num_tiles, np.int64)
        for regions in placement.regions(on_tiles.view):
            np.add.at(elements, regions[:, HEAD, TAG], sizes(regions))
        stream = Stream(on_tiles.label, elements * on_tiles.dtype.itemsize, self.to_host)
        return [Stage([], stream=stream, read_in_place=buffers_of(*self.inputs))]

    def evaluate(self, *inputs: Array) -> Sequence[Array]:
        return inputs
