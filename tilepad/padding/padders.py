"""Every padding mode, each defined once.

    constant     0 0 0 | 1 2 3 4 | 0 0 0
    edge         1 1 1 | 1 2 3 4 | 4 4 4
    reflect      4 3 2 | 1 2 3 4 | 3 2 1
    symmetric    3 2 1 | 1 2 3 4 | 4 3 2
    wrap         2 3 4 | 1 2 3 4 | 1 2 3

    interior           | 1 0 2 0 3 0 4 |       which comes first, in any mode

A Padder builds a view and moves nothing. Values, gradients and cycle counts all follow from that
view, so a subclass that supplies `get_padding_tensor` has them too.
"""

import abc
from collections.abc import Sequence
from dataclasses import dataclass  # Not attrs: `torch.compile` cannot build its frozen classes.
from typing import Any, ClassVar

from tilepad.errors import PaddingError
from tilepad.graph import Tensor, concat
from tilepad.graph.checks import check_tensors
from tilepad.mapping import MappingMethod
from tilepad.padding import checks
from tilepad.padding.modes import as_view_mode
from tilepad.padding.values import full_of
from tilepad.views import nodes
from tilepad.views.spelling import as_axis, as_int


class Padder(abc.ABC):
    """Pads a tensor by concatenating a padding tensor on each side of each dimension.

    A subclass supplies `get_padding_tensor`, and can then be given wherever a mode can.

    Examples
    --------
    >>> class FromTheStart(tp.Padder):
    ...     def get_padding_tensor(self, t, dim, size, is_low):
    ...         return t.slice(dim, 0, 1).tile(dim, size)
    >>> tp.pad(np.array([1, 2, 3]), 2, FromTheStart()).tolist()
    [1, 1, 1, 2, 3, 1, 1]
    """

    crops_first: ClassVar[bool] = False
    """Whether a negative width crops before the other side is padded, rather than after."""

    @abc.abstractmethod
    def get_padding_tensor(self, t: Tensor, dim: int, size: int, is_low: bool) -> Tensor:
        """Make the padding for one side of a tensor.

        Parameters
        ----------
        t
            The tensor that is being padded.
        dim
            The axis that is being padded.
        size
            The width of the padding, which is at least 1.
        is_low
            Whether the padding goes before the tensor, and not after.

        Returns
        -------
        Tensor
            Views of `t`, or constants, in the shape of `t` but with `size` along `dim`.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> x = graph.add_variable((4, 6), name="x")
        >>> tp.EdgePadder().get_padding_tensor(x, 1, 2, is_low=True).shape
        (4, 2)
        """

    def get_padded_tensor(self, t: Tensor, lower: Sequence[int], upper: Sequence[int]) -> Tensor:
        """Pad each dimension in turn, so that a later one owns the corners.

        Parameters
        ----------
        t
            The tensor to pad.
        lower, upper
            The widths before and after it, one for each axis. A negative width crops.

        Returns
        -------
        Tensor
            The padded view.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> x = graph.add_variable((4, 6), name="x")
        >>> tp.ReflectPadder().get_padded_tensor(x, (1, 0), (1, 2)).shape
        (6, 8)
        """
        check_tensors(t)
        padded = t.with_view(t.view)
        for dim, (low, high) in enumerate(checks.one_pair_an_axis(t, lower, upper)):
            if low or high:
                padded = self.get_part_padded_tensor(padded, dim, lower=low, upper=high)
        return padded

    def get_part_padded_tensor(self, t: Tensor, dim: int, lower: int, upper: int) -> Tensor:
        """Pad one dimension.

        Parameters
        ----------
        t
            The tensor to pad.
        dim
            The axis to pad.
        lower, upper
            The widths before and after it. A negative width crops.

        Returns
        -------
        Tensor
            The padded view.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> x = graph.add_variable((4, 6), name="x")
        >>> tp.WrapPadder().get_part_padded_tensor(x, 1, 3, -1).shape
        (4, 8)
        """
        check_tensors(t)
        dim = as_axis(dim, t.ndim, t.label)
        lower, upper = as_int(lower, "a width"), as_int(upper, "a width")
        checks.check_crop(t, dim, lower, upper, self.crops_first)

        if self.crops_first:
            return self._extend(_crop(t, dim, lower, upper), dim, lower, upper)
        return _crop(self._extend(t, dim, lower, upper), dim, lower, upper)

    def get_dilated_tensor(self, t: Tensor, interior: int | Sequence[int]) -> Tensor:
        """Put constants between neighbours: a `ValuePadder`'s value, and otherwise zeros.

        Parameters
        ----------
        t
            The tensor to dilate.
        interior
            How many go between two neighbours: one number, or one for each axis.

        Returns
        -------
        Tensor
            The dilated view, whose edges can then be padded.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> x = graph.add_variable((4, 6), name="x")
        >>> tp.ValuePadder(9).get_dilated_tensor(x, (1, 0)).shape
        (7, 6)
        """
        check_tensors(t)
        for dim, gap in enumerate(checks.one_gap_an_axis(interior, t.ndim, t.label)):
            if gap and t.shape[dim] > 1:
                t = _dilate(t, dim, gap, self._between(dim))
        return t

    @staticmethod
    def for_mode(name: str) -> "Padder":
        """Find the Padder for a mode.

        Parameters
        ----------
        name
            NumPy's name for the mode or PyTorch's, in any letter case.

        Returns
        -------
        Padder
            One of the five stock Padders. That for "constant" pads with 0.

        Examples
        --------
        >>> tp.Padder.for_mode("replicate")
        EdgePadder()
        """
        return _PADDERS[as_view_mode(name)]

    def _extend(self, t: Tensor, dim: int, lower: int, upper: int) -> Tensor:
        low = [self._side(t, dim, lower, is_low=True).view] if lower > 0 else []
        high = [self._side(t, dim, upper, is_low=False).view] if upper > 0 else []
        return t.with_view(nodes.padded(low, t.view, high, dim))

    def _side(self, t: Tensor, dim: int, size: int, *, is_low: bool) -> Tensor:
        padding = self.get_padding_tensor(t, dim, size, is_low)
        checks.check_padding(self, padding, t, dim, size)
        return padding

    def _between(self, dim: int) -> "ValuePadder":
        """What fills the gaps between neighbours along an axis."""
        return ValuePadder()


@dataclass(frozen=True, eq=False)
class ValuePadder(Padder):
    """Pads with one value.

    A scalar is placed by `mapping_method`, by default `MappingMethod.LOCAL`. A one-element `Tensor`
    is read at run time: it stays where it is, and is multicast to the tiles that need it.

    Examples
    --------
    >>> tp.pad(np.array([1, 2, 3]), 2, tp.ValuePadder(9)).tolist()
    [9, 9, 1, 2, 3, 9, 9]
    """

    value: Any = 0
    """A scalar, or a one-element Tensor."""
    mapping_method: MappingMethod | None = None
    """Where padding with a scalar lives."""

    def __post_init__(self) -> None:
        if self.mapping_method is not None:
            object.__setattr__(self, "mapping_method", MappingMethod(self.mapping_method))
        checks.check_value(self.value, self.mapping_method)

    def get_padding_tensor(self, t: Tensor, dim: int, size: int, is_low: bool) -> Tensor:
        nearest = EdgePadder().get_padding_tensor(t, dim, size, is_low) if t.shape[dim] else None
        method = self.mapping_method or MappingMethod.LOCAL
        return full_of(self.value, t, nodes.replaced(t.shape, dim, size), method, nearest)

    def _between(self, dim: int) -> "ValuePadder":
        return ValuePadder(self.value, self.mapping_method)


@dataclass(frozen=True)
class EdgePadder(Padder):
    """Repeats the element at the edge.

    Examples
    --------
    >>> tp.pad(np.array([1, 2, 3]), 2, tp.EdgePadder()).tolist()
    [1, 1, 1, 2, 3, 3, 3]
    """

    def get_padding_tensor(self, t: Tensor, dim: int, size: int, is_low: bool) -> Tensor:
        edge = t.slice(dim, 0, 1) if is_low else t.slice(dim, -1, None)
        return _cycle(edge, dim, size, is_low)


@dataclass(frozen=True)
class ReflectPadder(Padder):
    """Mirrors about the element at the edge, which is not repeated.

    Examples
    --------
    >>> tp.pad(np.array([1, 2, 3]), 2, tp.ReflectPadder()).tolist()
    [3, 2, 1, 2, 3, 2, 1]
    """

    def get_padding_tensor(self, t: Tensor, dim: int, size: int, is_low: bool) -> Tensor:
        inner, back = t.slice(dim, 1, -1), t.flip(dim)
        if is_low:
            period = [t.slice(dim, 0, 1), inner, back.slice(dim, 0, -1)]
        else:
            period = [back.slice(dim, 1, None), inner, t.slice(dim, -1, None)]
        return _cycle(concat(period, dim), dim, size, is_low)


@dataclass(frozen=True)
class SymmetricPadder(Padder):
    """Mirrors about the edge itself, so the element at the edge is repeated.

    Examples
    --------
    >>> tp.pad(np.array([1, 2, 3]), 2, tp.SymmetricPadder()).tolist()
    [2, 1, 1, 2, 3, 3, 2]
    """

    def get_padding_tensor(self, t: Tensor, dim: int, size: int, is_low: bool) -> Tensor:
        period = [t, t.flip(dim)] if is_low else [t.flip(dim), t]
        return _cycle(concat(period, dim), dim, size, is_low)


@dataclass(frozen=True)
class WrapPadder(Padder):
    """Continues from the opposite edge.

    Examples
    --------
    >>> tp.pad(np.array([1, 2, 3]), 2, tp.WrapPadder()).tolist()
    [2, 3, 1, 2, 3, 1, 2]
    """

    crops_first = True

    def get_padding_tensor(self, t: Tensor, dim: int, size: int, is_low: bool) -> Tensor:
        return _cycle(t, dim, size, is_low)


_PADDERS: dict[str, Padder] = {
    "constant": ValuePadder(),
    "edge": EdgePadder(),
    "reflect": ReflectPadder(),
    "symmetric": SymmetricPadder(),
    "wrap": WrapPadder(),
}


def _cycle(period: Tensor, dim: int, size: int, is_low: bool) -> Tensor:
    """`size` elements of `period` over and over, with a whole period next to the tensor."""
    if period.shape[dim] == 0:
        raise PaddingError(
            f"cannot extend axis {dim} of {period.label} by {size}: it is empty, so there is "
            "nothing to repeat. Only constant padding can extend an empty axis"
        )
    enough = period.tile(dim, -(-size // period.shape[dim]))
    return enough.slice(dim, -size, None) if is_low else enough.slice(dim, 0, size)


def _dilate(t: Tensor, dim: int, gap: int, filler: Padder) -> Tensor:
    """Pad each element as a row of its own, join the rows, and crop the last gap.

    1 2 3    ->    1 0    ->    1 0 2 0 3 0    ->    1 0 2 0 3
                   2 0
                   3 0
    """
    column = t.reshape(*t.shape[: dim + 1], 1, *t.shape[dim + 1 :])
    rows = filler.get_part_padded_tensor(column, dim + 1, 0, gap)
    joined = rows.reshape(nodes.replaced(t.shape, dim, t.shape[dim] * (1 + gap)))
    return _crop(joined, dim, 0, -gap)


def _crop(t: Tensor, dim: int, lower: int, upper: int) -> Tensor:
    if lower >= 0 and upper >= 0:
        return t
    return t.slice(dim, max(-lower, 0), t.shape[dim] + min(upper, 0))
