"""The arguments of `numpy.pad`, in every spelling, brought to widths and a Padder."""

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from tilepad.dtypes import Array
from tilepad.errors import ArgumentTypeError, PaddingError
from tilepad.graph import Tensor
from tilepad.limits import MAX_RANK
from tilepad.padding.checks import one_gap_an_axis
from tilepad.padding.modes import VIEW_MODES, as_mode, as_view_mode, no_view_error
from tilepad.padding.padders import Padder, ValuePadder
from tilepad.views.nodes import Shape
from tilepad.views.spelling import as_axis

Widths: TypeAlias = tuple[Shape, Shape]
"""The lower widths, and the upper."""

_KEYWORDS = {
    "constant": ("constant_values", "mapping_method"),
    "reflect": ("reflect_type",),
    "symmetric": ("reflect_type",),
    "linear_ramp": ("end_values",),
    **dict.fromkeys(("maximum", "mean", "median", "minimum"), ("stat_length",)),
}


def as_widths(pad_width: Any, rank: int, label: str) -> Widths:
    if isinstance(pad_width, np.ndarray) and pad_width.dtype.kind not in "iu":
        raise ArgumentTypeError(f"widths must be whole numbers, not {pad_width.dtype}")
    if isinstance(pad_width, dict):
        by_axis = {as_axis(axis, rank, label): width for axis, width in pad_width.items()}
        pairs = [_as_pairs(by_axis.get(axis, 0), 1, "widths", label)[0] for axis in range(rank)]
    else:
        pairs = _as_pairs(pad_width, rank, "widths", label)
    try:
        if any(isinstance(width, bool) for pair in pairs for width in pair):
            raise TypeError("a bool is no width")
        lower = tuple([operator.index(low) for low, _ in pairs])
        return lower, tuple([operator.index(high) for _, high in pairs])
    except TypeError:
        raise ArgumentTypeError(f"widths must be whole numbers, not {pad_width!r}") from None


def as_padder(mode: Any, keywords: dict[str, Any], rank: int, label: str) -> Padder | None:
    """The Padder that `mode` and its keywords describe, or None if they describe no view."""
    if isinstance(mode, type) and issubclass(mode, Padder):
        raise ArgumentTypeError(f"the mode is a class; did you mean {mode.__name__}()?")
    if isinstance(mode, Padder):
        _check_keywords(keywords, (), "a Padder")
        return mode
    if callable(mode):
        return None
    if isinstance(mode, list | tuple):
        return _by_axis(mode, keywords, rank, label)
    name = as_mode(mode)
    _check_keywords(keywords, _KEYWORDS.get(name, ()), f"mode {name!r}")
    reflect_type = keywords.get("reflect_type", "even")
    if reflect_type not in ("even", "odd"):
        raise PaddingError(f"reflect_type is 'even' or 'odd', not {reflect_type!r}")
    if name not in VIEW_MODES or reflect_type == "odd":
        return None
    if name != "constant" or not keywords:
        return Padder.for_mode(name)
    values, method = keywords.get("constant_values", 0), keywords.get("mapping_method")
    if np.isscalar(values) or isinstance(values, Tensor):
        return ValuePadder(values, method)
    pairs = _as_pairs(values, rank, "constant_values", label)
    return _BySide([(ValuePadder(low, method), ValuePadder(high, method)) for low, high in pairs])


def as_view_padder(mode: Any, keywords: dict[str, Any], rank: int, label: str) -> Padder:
    padder = as_padder(mode, keywords, rank, label)
    if padder is None:
        raise no_view_error("odd reflection" if "reflect_type" in keywords else f"mode {mode!r}")
    return padder


def unpadded_shape(shape: Shape, widths: Widths, label: str, interior: Any = 0) -> Shape:
    """The shape that `interior` and then `widths` pad to `shape`."""
    lengths = tuple(n - low - high for n, low, high in zip(shape, *widths, strict=True))
    if min(lengths, default=0) < 0:
        raise PaddingError(
            f"{label}, of shape {shape}, is no gradient of a pad by "
            f"{list(zip(*widths, strict=True))}: the input's shape would be {lengths}"
        )
    axes = list(zip(lengths, one_gap_an_axis(interior, len(shape), label), strict=True))
    if any(n and (n + gap) % (1 + gap) for n, gap in axes):
        raise PaddingError(
            f"{label}, of shape {shape}, is no gradient of a pad with interior={interior!r}: "
            f"without its edges it has the shape {lengths}, which would end within a gap"
        )
    return tuple((n + gap) // (1 + gap) for n, gap in axes)


@attrs.frozen(eq=False)
class _BySide(Padder):
    """A different value for the low and the high side of each axis."""

    padders: list[tuple[ValuePadder, ValuePadder]]

    def get_padding_tensor(self, t: Tensor, dim: int, size: int, is_low: bool) -> Tensor:
        return self.padders[dim][not is_low].get_padding_tensor(t, dim, size, is_low)

    def _between(self, dim: int) -> ValuePadder:
        low, high = self.padders[dim]
        is_scalar = not any(isinstance(side.value, Tensor) for side in (low, high))
        if not (low.value is high.value or (is_scalar and _are_equal(low.value, high.value))):
            raise PaddingError(
                f"interior padding takes one value, and axis {dim} has two constant_values, "
                f"{low.value!r} and {high.value!r}; pad the interior in a call of its own"
            )
        return low


@attrs.frozen(eq=False)
class _ByAxis(Padder):
    """A different Padder for each axis."""

    padders: list[Padder]

    def get_padding_tensor(self, t: Tensor, dim: int, size: int, is_low: bool) -> Tensor:
        return self.padders[dim].get_padding_tensor(t, dim, size, is_low)

    def get_part_padded_tensor(self, t: Tensor, dim: int, lower: int, upper: int) -> Tensor:
        return self.padders[dim].get_part_padded_tensor(t, dim, lower, upper)

    def _between(self, dim: int) -> ValuePadder:
        return self.padders[dim]._between(dim)


def _are_equal(a: Any, b: Any) -> bool:
    return bool(a == b or (a != a and b != b))  # NaN counts as equal to NaN.


def _by_axis(modes: Sequence[Any], keywords: dict[str, Any], rank: int, label: str) -> Padder:
    if len(modes) != rank:
        raise PaddingError(f"{label} has {rank} axes, so give one mode or {rank}, not {modes!r}")
    named = [mode if isinstance(mode, Padder) else as_view_mode(mode) for mode in modes]
    _check_keywords(keywords, _KEYWORDS["constant"] if "constant" in named else (), f"{modes!r}")
    return _ByAxis(
        [as_view_padder(m, keywords if m == "constant" else {}, rank, label) for m in named]
    )


def _check_keywords(keywords: dict[str, Any], allowed: tuple[str, ...], taker: str) -> None:
    for keyword in keywords:
        if keyword not in allowed:
            takes = " and ".join(allowed) or "none"
            raise PaddingError(f"{taker} takes no keyword {keyword!r}; it takes {takes}")


def _as_pairs(given: Any, rank: int, what: str, label: str) -> list[tuple[Any, Any]]:
    """One (low, high) for each axis, broadcast as NumPy does. The items are left as they are."""
    try:
        table = _as_objects(given)
        if rank == 0 and table.size == 0:
            return []
        return [(low, high) for low, high in np.broadcast_to(table, (rank, 2))]
    except ValueError:
        raise PaddingError(
            f"the {what} {given!r} do not suit {label}, which has {rank} axes; give one for all "
            f"sides, one (low, high) for all axes, or {rank} of (low, high)"
        ) from None


def _as_objects(given: Any) -> Array:
    # As an array of objects, because a common numeric type would round 2**53 + 1 beside 0.5.
    if hasattr(given, "__array__") and not isinstance(given, Tensor | np.generic):
        given = np.asanyarray(given)
    is_sequence = isinstance(given, Sequence) and not isinstance(given, str | bytes)
    if is_sequence or (isinstance(given, np.ndarray) and given.ndim):
        if len(given) > MAX_RANK:
            raise ValueError("no tensor has so many axes")
        return (
            np.stack([_as_objects(item) for item in given]) if len(given) else np.empty(0, object)
        )
    item = np.empty((), object)
    item[()] = given[()] if isinstance(given, np.ndarray) else given
    return item
