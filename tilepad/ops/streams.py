"""Streaming tensors between the host and the tiles."""

from tilepad.errors import GraphError
from tilepad.graph import Tensor, recorder_of
from tilepad.graph.checks import check_tensors, check_writable
from tilepad.mapping.forms import MappingLike
from tilepad.ops.copying import check_copy
from tilepad.ops.destinations import check_no_mapping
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
    """Copy from the host to the tiles, over the host link.

    Parameters
    ----------
    src
        A view of a tensor from `Graph.add_host_tensor`.
    dst
        A view on the tiles to write; by default, a new result.
    name
        What the op and its result are called in profiles and errors.
    mapping
        Where a new result lies; by default `Linear()`.

    Returns
    -------
    Tensor
        The new result, or `dst`.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = tp.ops.stream_in(graph.add_host_tensor(100, "float32"))
    >>> tp.simulate(graph).traffic_bytes["host"]
    400
    """
    _check_side(src, on_host=True)
    if dst is None:
        return apply(Streaming(to_host=False), [src], name, mapping)
    check_no_mapping(mapping, dst)
    return _stream_into(src, dst, name, to_host=False)


@op
def stream_out(src: Tensor, dst: Tensor | None = None, *, name: str | None = None) -> Tensor:
    """Copy from the tiles to the host, over the host link.

    Parameters
    ----------
    src
        A view on the tiles.
    dst
        A view of a host tensor to write; by default, a new host tensor.
    name
        What the op and its result are called in profiles and errors.

    Returns
    -------
    Tensor
        The new host tensor, or `dst`.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> on_host = tp.ops.stream_out(graph.add_variable(100, "float16"))
    >>> tp.simulate(graph).traffic_bytes["host"]
    200
    """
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
