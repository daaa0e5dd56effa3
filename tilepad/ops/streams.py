"""Streaming tensors between the host and the tiles."""

from tilepad.errors import GraphError
from tilepad.graph import Tensor, recorder_of
from tilepad.graph.tensor import check_tensors, check_writable
from tilepad.mapping.forms import MappingLike
from tilepad.ops.copying import check_copy, check_no_mapping
from tilepad.ops.recording import apply, op
from tilepad.primitives.copy import Streaming
from tilepad.program import Kind, buffers_of


@op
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
        return apply(Streaming(to_host=False), [src], name, mapping)
    check_no_mapping(mapping, dst)
    return _stream_into(src, dst, name, to_host=False)


@op
def stream_out(src: Tensor, dst: Tensor | None = None, *, name: str | None = None) -> Tensor:
    """Copy a view from the tiles to the host: into a new host tensor, or into a view of one."""
    _check_side(src, on_host=False)
    if dst is None:
        name = recorder_of(src.graph).name_for(name, "stream_out")
        dst = src.graph.add_host_tensor(src.shape, src.dtype, name=name)
    return _stream_into(src, dst, name, to_host=True)


def _stream_into(src: Tensor, dst: Tensor, name: str | None, *, to_host: bool) -> Tensor:
    _check_side(dst, on_host=to_host)
    check_copy(src, dst)
    check_writable(dst)
    recorder_of(src.graph).apply_into(Streaming(to_host=to_host), [src], [dst], name)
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
