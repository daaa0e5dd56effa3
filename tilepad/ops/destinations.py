"""`out=`: an op is recorded with a new result, and is then made to write to a view instead."""

from tilepad.errors import DTypeError, GraphError, ShapeError
from tilepad.graph import Tensor, recorder_of
from tilepad.graph.checks import check_tensors, check_writable
from tilepad.mapping import Like
from tilepad.mapping.forms import MappingLike
from tilepad.primitives.copy import Copy
from tilepad.primitives.elementwise import Elementwise
from tilepad.primitives.plannable import Plannable
from tilepad.program import Kind, Op, buffers_of
from tilepad.program.layouts import host_error
from tilepad.views import nodes
from tilepad.views.in_place import meets_only_in_place
from tilepad.views.overlap import overlap

_WAY_OUT = "For a new result, give no out=, or write x = x + y in place of x += y"


def deliver(result: Tensor, out: Tensor, function: str) -> Tensor:
    """Put in `out` what the present call, of `function`, has given. Returns `out`."""
    check_tensors(result, out)
    recorder = recorder_of(out.graph)
    if (made := recorder.newest) is None or not _is_all_of(result, made):
        _check(result, out, may_broadcast=False)
        _copy(result, out)
        return out
    op = next(reversed(recorder.tensors_of))
    is_own = result is made and op.origin[-1] == function
    _check(result, out, may_broadcast=is_own and isinstance(op.primitive, Elementwise))
    place = out
    if result.view is not made.view:  # Arrange `out` as the op sees its result.
        place = out.with_view(nodes.undone(result.view, out.view)).reshape(made.shape)
    if _can_write(op, place):
        recorder.redirect(place)
    elif made.shape != place.shape:
        _copy(made.broadcast_to(place.shape), place)
    else:
        recorder.set_mappings({made: Like(place)})
        _copy(made, place)
    return out


def check_no_mapping(mapping: MappingLike | None, dst: Tensor) -> None:
    if mapping is not None:
        raise GraphError(
            f"mapping= is for a new result, and {dst!r} already has a place; "
            "move it with graph.set_tile_mapping"
        )


def check_on_tiles(*tensors: Tensor) -> None:
    for buffer in buffers_of(*tensors):
        if buffer.kind is Kind.HOST:
            raise host_error(buffer)


def _check(result: Tensor, out: Tensor, *, may_broadcast: bool) -> None:
    problem = f"{out!r} cannot hold a result of shape {result.shape} and type {result.dtype}"
    shapes = [result.shape, out.shape] if may_broadcast else [result.shape]
    if nodes.broadcast_shape(shapes) != out.shape:
        raise ShapeError(f"{problem}: the shapes differ. {_WAY_OUT}")
    if result.dtype != out.dtype:
        raise DTypeError(f"{problem}: the types differ. {_WAY_OUT}")
    check_on_tiles(out)
    try:
        check_writable(out)
    except GraphError as error:
        raise type(error)(f"{error}. {_WAY_OUT}") from None


def _is_all_of(x: Tensor, made: Tensor) -> bool:
    """Whether `x` is a new result, or only rearranges it."""
    is_whole = not x.view.may_alias and x.size == made.size > 0
    return x is made or (is_whole and buffers_of(x) == buffers_of(made))


def _can_write(op: Op, out: Tensor) -> bool:
    """Whether the op is sure to have read each element of `out` before it writes that."""
    if isinstance(op.primitive, Plannable):
        return True  # Its own steps see to that.
    shared = [x.view for x in op.inputs if overlap([x.view], [out.view])]
    is_elementwise = isinstance(op.primitive, Elementwise)
    return all(is_elementwise and meets_only_in_place(view, out.view) for view in shared)


def _copy(src: Tensor, dst: Tensor) -> None:
    recorder = recorder_of(src.graph)
    with recorder.call("copy"):
        recorder.apply_into(Copy(overlaps=overlap([src.view], [dst.view])), [src], [dst], src.name)
