"""`Stored`: any mapping, with how its elements lie in memory."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

import attrs
import numpy as np

from tilepad.dtypes import DType
from tilepad.errors import ArgumentTypeError, MappingError
from tilepad.limits import MAX_SIMULATED_ELEMENTS, check_limit
from tilepad.mapping.following import stored_as, with_storage
from tilepad.mapping.forms import layout_from
from tilepad.mapping.layout import Layout
from tilepad.mapping.method import MappingMethod
from tilepad.mapping.storage import Storage
from tilepad.mapping.strategies import Like, Linear, Planned, Strategy
from tilepad.views.nodes import Shape
from tilepad.views.spelling import as_int, as_ints
from tilepad_simulator import Target


def _mapping(mapping: Any) -> Any:
    if isinstance(mapping, MappingMethod):
        raise MappingError(f"Stored's mapping cannot be {mapping}, which places constant padding")
    return Linear() if mapping is None else mapping


def _identity(mapping: Any) -> Hashable:
    return (id(mapping),) if isinstance(mapping, np.ndarray | list | tuple) else mapping


def _order(order: Any) -> Shape | None:
    if order is None:
        return None
    axes = as_ints(order, "order")
    if sorted(axis % len(axes) for axis in axes if -len(axes) <= axis < len(axes)) != [
        *range(len(axes))
    ]:
        raise MappingError(f"order must name each axis once, and {axes} does not")
    return axes


def _group(group: Any) -> tuple[int, int] | None:
    if group is None:
        return None
    if len(pair := as_ints(group, "group")) != 2 or pair[1] < 1:
        raise MappingError(f"group must be (axis, size), with a size of at least 1, not {group!r}")
    return pair[0], pair[1]


def _multiples(multiples: Any) -> dict[int, int] | None:
    if multiples is not None and not isinstance(multiples, Mapping):
        raise ArgumentTypeError(f"multiples must be {{axis: multiple}}, not {multiples!r}")
    pairs = (multiples or {}).items()
    checked = {as_int(a, "an axis in multiples"): as_int(m, "each of multiples") for a, m in pairs}
    if min(checked.values(), default=1) < 1:
        raise MappingError(f"each of multiples must be at least 1, not {checked}")
    return checked or None


def _halo(halo: Any) -> int | Shape | None:
    if halo is None:
        return None
    widths = as_ints(halo, "halo")
    if min(widths, default=0) < 0:
        raise MappingError(f"halo cannot be negative, as {halo!r} is")
    return widths if np.iterable(halo) else widths[0]


@attrs.frozen(repr=False)
class Stored(Strategy):
    """Any mapping, with how its elements lie in memory.

    The tensor keeps its shape and values. Slack and ghost cells take memory and hold no element.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> by_column = tp.mapping.Stored(tp.mapping.Linear(min_elements=1), order=(1, 0))
    >>> graph.get_tile_mapping(graph.add_variable((2, 3), mapping=by_column)).to_array().tolist()
    [[0, 1, 2], [0, 1, 2]]
    """

    mapping: Any = attrs.field(default=None, converter=_mapping, eq=_identity)
    """Which tiles; by default, `Linear()`. That cuts the stored order, slack included. Every other
    mapping names the tensor's own elements, and slack goes with the element before it."""
    order: Shape | None = attrs.field(default=None, converter=_order, kw_only=True)
    """The axes, from outermost to innermost."""
    group: tuple[int, int] | None = attrs.field(default=None, converter=_group, kw_only=True)
    """`(axis, n)` cuts that axis into groups of n. The groups take its place in the order, and
    their members go innermost. A short last group is padded."""
    multiples: dict[int, int] | None = attrs.field(
        default=None, converter=_multiples, eq=lambda m: frozenset((m or {}).items()), kw_only=True
    )
    """`{axis: m}` pads that axis up to a multiple of m."""
    halo: int | Shape | None = attrs.field(default=None, converter=_halo, kw_only=True)
    """Ghost cells of this width round each tile's one block: one width, or one for each axis."""

    def place(self, shape: Shape, dtype: DType, target: Target) -> Layout:
        storage = self.storage_for(shape)
        if isinstance(self.mapping, Like | Planned):
            raise MappingError(f"a strategy cannot hand over to {type(self.mapping).__name__}")
        if not isinstance(self.mapping, Linear):
            return with_storage(layout_from(self.mapping, shape, dtype, target), storage)
        if any(storage.halo):
            raise MappingError("halo= needs one block a tile, as Blocks() gives, and not Linear()")
        return in_stored_order(self.mapping, storage, dtype, target)

    def storage_for(self, shape: Shape) -> Storage:
        """Check the arguments against a shape.

        Parameters
        ----------
        shape
            That of the tensor.

        Returns
        -------
        Storage
            The form that the compiler reads.

        Examples
        --------
        >>> tp.mapping.Stored(multiples={-1: 8}).storage_for((2, 729)).lengths
        (2, 736)
        """
        rank = len(shape)

        def axis_in(argument: str, axis: int) -> int:
            if not -rank <= axis < rank:
                raise MappingError(
                    f"{argument} names axis {axis}, and the shape {shape} has {rank} axes"
                )
            return axis % rank

        order = range(rank) if self.order is None else self.order
        halo = self.halo if isinstance(self.halo, tuple) else (self.halo or 0,) * rank
        for argument, entries in ("order", order), ("halo", halo):
            if len(entries) != rank:
                raise MappingError(
                    f"{argument} has {len(entries)} entries, and the shape {shape} has {rank} axes"
                )
        multiples = {axis_in("multiples", a): m for a, m in (self.multiples or {}).items()}
        if len(multiples) < len(self.multiples or {}):
            raise MappingError(f"multiples names an axis twice: {self.multiples}")
        group = self.group and (axis_in("group", self.group[0]), self.group[1])
        if group and halo[group[0]]:
            raise MappingError(f"halo must be 0 on axis {group[0]}, which group cuts up")
        storage = Storage(
            shape,
            tuple(axis % rank for axis in order),
            group if group and group[1] > 1 else None,
            tuple(multiples.get(axis, 1) for axis in range(rank)),
            halo,
        )
        gaps = math.prod(storage.lengths) - math.prod(shape)
        check_limit(gaps, MAX_SIMULATED_ELEMENTS, f"slots of slack and ghost cells in {self}")
        return storage

    def __repr__(self) -> str:
        given = {k: v for k, v in attrs.asdict(self, recurse=False).items() if v is not None}
        mapping = given.pop("mapping")
        first = [] if isinstance(mapping, Linear) and mapping == Linear() else [repr(mapping)]
        return f"Stored({', '.join([*first, *(f'{k}={v}' for k, v in given.items())])})"


def in_stored_order(linear: Linear, storage: Storage, dtype: DType, target: Target) -> Layout:
    """`linear`, over the slots of the storage."""
    return stored_as(linear.place((math.prod(storage.lengths),), dtype, target), storage)
