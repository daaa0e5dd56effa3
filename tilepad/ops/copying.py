"""Ops that only move or store elements."""

from collections.abc import Iterable, Sequence
from typing import Any

from tilepad.errors import ArgumentTypeError, ShapeError
from tilepad.graph import Tensor, recorder_of
from tilepad.graph.checks import check_same_dtype, check_tensors, check_writable
from tilepad.limits import listed
from tilepad.mapping import MappingMethod
from tilepad.mapping.forms import MappingLike
from tilepad.ops.destinations import check_no_mapping, check_on_tiles
from tilepad.ops.recording import apply, one_call, op
from tilepad.padding.values import full_of
from tilepad.primitives.copy import Copy
from tilepad.program import Kind
from tilepad.views.overlap import overlap


@op
def copy(
    src: Tensor,
    dst: Tensor | None = None,
    *,
    name: str | None = None,
    mapping: MappingLike | None = None,
) -> Tensor:
    """Materialise a view: into a new result, or into another view.

    All of `src` is read before any of `dst` is written, so the two may overlap.

    Parameters
    ----------
    src
        The tensor to read.
    dst
        A view of the same shape and type to write, which holds no constant and no element twice.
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
    >>> x = graph.add_variable(4, "int32")
    >>> tail = tp.ops.copy(x[:-1], x[1:])
    >>> tp.run(graph, {x: [1, 2, 3, 4]})[x].tolist()
    [1, 1, 2, 3]
    """
    check_tensors(src)
    if dst is None:
        return apply(Copy(), [src], name, mapping)
    check_tensors(src, dst)
    check_no_mapping(mapping, dst)
    _copy_into([(src, dst)], name)
    return dst


def copy_many(pairs: Iterable[tuple[Tensor, Tensor]], *, name: str | None = None) -> None:
    """Make several copies in one step. All read before any writes.

    Parameters
    ----------
    pairs
        A (source, destination) pair of views for each copy, as for `copy`.
    name
        What the op is called in profiles and errors.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_variable(3, "int32")
    >>> tp.ops.copy_many([(x[0], x[2]), (x[2], x[0])])
    >>> tp.run(graph, {x: [1, 2, 3]})[x].tolist()
    [3, 2, 1]
    """
    given = listed(pairs, "copies in one step") if isinstance(pairs, Iterable) else pairs
    try:
        copies = [(src, dst) for src, dst in given]
    except (TypeError, ValueError):
        raise ArgumentTypeError(f"give (source, destination) pairs, not {pairs!r}") from None
    if copies:
        check_tensors(*(tensor for pair in copies for tensor in pair))
        with recorder_of(copies[0][0].graph).call("copy"):
            _copy_into(copies, name)


@one_call
def fill(dst: Tensor, value: Any, *, name: str | None = None) -> Tensor:
    """Set every element of a view to one value.

    Parameters
    ----------
    dst
        The view to write.
    value
        A scalar, or a one-element Tensor that is read when the program runs.
    name
        What the op is called in profiles and errors.

    Returns
    -------
    Tensor
        `dst`.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_variable(4, "int32")
    >>> evens = tp.ops.fill(x[::2], 0)
    >>> tp.run(graph, {x: [1, 2, 3, 4]})[x].tolist()
    [0, 2, 0, 4]
    """
    check_tensors(dst)
    source = full_of(value, dst, dst.shape, MappingMethod.LOCAL, kind=Kind.FILL)
    _copy_into([(source, dst)], name)
    return dst


def check_copy(src: Tensor, dst: Tensor) -> None:
    check_tensors(src, dst)
    if src.shape != dst.shape:
        raise ShapeError(
            f"cannot copy {src.label}, of shape {src.shape}, into {dst.label}, of shape "
            f"{dst.shape}; the shapes must be equal"
        )
    check_same_dtype(src, dst)


def _copy_into(pairs: Sequence[tuple[Tensor, Tensor]], name: str | None) -> None:
    for src, dst in pairs:
        check_copy(src, dst)
    sources, targets = zip(*pairs, strict=True)
    check_on_tiles(*targets)
    check_writable(*targets)
    primitive = Copy(overlaps=overlap([x.view for x in sources], [x.view for x in targets]))
    recorder_of(sources[0].graph).apply_into(primitive, sources, targets, name)
