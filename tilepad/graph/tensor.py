"""Tensors, which are views of a graph's buffers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import attrs

from tilepad.dtypes import DType
from tilepad.errors import ArgumentTypeError, AxisError, DTypeError, GraphError, ShapeError
from tilepad.views import nodes, spelling
from tilepad.views.nodes import Shape, View
from tilepad.views.resolve import sources

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from tilepad.graph.graph import Graph


def _op(name: str, *operands: Any) -> "Tensor":
    from tilepad import ops  # A convenience that hands straight on to the layer above.

    result: Tensor = getattr(ops, name)(*operands)
    return result


def _operators(name: str) -> tuple[Callable[["Tensor", Any], "Tensor"], ...]:
    """An operator, its reflection, and its augmented assignment, which also gives a new result."""

    def augmented(a: "Tensor", b: Any) -> "Tensor":
        if any(map(a.graph.predates_loop, sources(a.view))):
            raise GraphError(
                f"an operator such as += gives a new result, so the next round of this loop would "
                f"not see it in {a.label}. To carry it over, write tp.ops.copy(x + y, x)"
            )
        return _op(name, a, b)

    return lambda a, b: _op(name, a, b), lambda b, a: _op(name, a, b), augmented


@attrs.frozen(eq=False, repr=False)
class Tensor:
    """An array in a graph. It holds no values, and hashes by identity.

    Indexing and the other methods here give views, spelled as in NumPy: they move nothing, and
    cost nothing until an op reads them.
    """

    graph: "Graph"
    view: View
    dtype: DType
    name: str
    """The name of the variable or result that this is, or is a view of."""

    @property
    def shape(self) -> Shape:
        return self.view.shape

    @property
    def ndim(self) -> int:
        return len(self.view.shape)

    @property
    def size(self) -> int:
        return self.view.size

    @property
    def label(self) -> str:
        """How errors name this tensor."""
        return repr(self.name)

    def __repr__(self) -> str:
        return f"<Tensor {self.label} {self.shape} {self.dtype}>"

    def _repr_html_(self) -> str:
        from tilepad.report.display import tensor_html

        return tensor_html(self)

    def plot(self, ax: "Axes | None" = None, axes: Sequence[int] | None = None) -> "Axes":
        """Draw the tensor coloured by tile, with its padding marked: see `TileMapping.plot`."""
        return self.graph.get_tile_mapping(self).plot(ax, axes)

    def __len__(self) -> int:
        if not self.shape:
            raise ArgumentTypeError(f"{self.label} has no axes, so it has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator["Tensor"]:
        return (self[i] for i in range(len(self)))

    def __bool__(self) -> bool:
        return True

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise ArgumentTypeError(
            f"the Tensor {self.label} holds no values for NumPy; tp.run(graph, inputs) gives them"
        )

    __array_ufunc__ = None  # So that NumPy leaves `array + tensor` to the operators here.
    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("subtract")
    __mul__, __rmul__, __imul__ = _operators("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _operators("divide")
    __pow__, __rpow__, __ipow__ = _operators("power")
    __matmul__, __rmatmul__, __imatmul__ = _operators("matmul")

    def __neg__(self) -> "Tensor":
        return _op("negative", self)

    def __abs__(self) -> "Tensor":
        return _op("abs", self)

    def __getitem__(self, key: Any) -> "Tensor":
        return self.with_view(spelling.index(self.view, key, self.label))

    def __setitem__(self, key: Any, value: Any) -> None:
        raise ArgumentTypeError(
            f"a write to {self.label} is an op: tp.ops.copy(y, x[...]), or tp.ops.fill(x[...], 0)"
        )

    def slice(self, axis: int, start: int | None, stop: int | None, step: int = 1) -> "Tensor":
        """`start:stop:step` along one axis."""
        axis = self._axis(axis)
        indices = spelling.pick(slice(start, stop, step), self.shape[axis], axis, self.label)
        return self.with_view(nodes.take(self.view, axis, indices))

    def reshape(self, *shape: int | Iterable[int]) -> "Tensor":
        lengths = spelling.as_new_shape(_unpacked(shape), self.shape, self.label)
        return self.with_view(nodes.reshape(self.view, lengths))

    def flatten(self) -> "Tensor":
        return self.reshape(self.size)

    def transpose(self, *axes: int | Iterable[int] | None) -> "Tensor":
        """Permute the axes; by default, reverse them."""
        given = _unpacked(axes) if axes else None
        order = self._axes(given) if given is not None else self._axes(None)[::-1]
        if len(order) != self.ndim:
            raise AxisError(f"{order} is no order for the {self.ndim} axes of {self.label}")
        return self._with_axes(order)

    @property
    def T(self) -> "Tensor":  # noqa: N802 - NumPy's name
        return self.transpose()

    def squeeze(self, axis: int | Iterable[int] | None = None) -> "Tensor":
        """Drop axes of length 1; by default, all of them."""
        dropped = [a for a in self._axes(axis) if axis is not None or self.shape[a] == 1]
        for a in dropped:
            if self.shape[a] != 1:
                raise ShapeError(
                    f"cannot squeeze axis {a} of {self.label}: its length is {self.shape[a]}, not 1"
                )
        return self._with_axes(tuple(a for a in range(self.ndim) if a not in dropped))

    def flip(self, axis: int | Iterable[int] | None = None) -> "Tensor":
        """Reverse these axes; by default, all of them."""
        view = self.view
        for a in self._axes(axis):
            view = nodes.take(view, a, range(self.shape[a])[::-1])
        return self.with_view(view)

    def broadcast_to(self, *shape: int | Iterable[int]) -> "Tensor":
        lengths = spelling.as_shape(_unpacked(shape), f"a broadcast of {self.label}")
        pairs = zip(reversed(self.shape), reversed(lengths), strict=False)
        if len(lengths) < self.ndim or any(old not in (1, new) for old, new in pairs):
            raise ShapeError(f"cannot broadcast {self.label}, of shape {self.shape}, to {lengths}")
        return self.with_view(nodes.broadcast(self.view, lengths))

    def tile(self, axis: int, count: int) -> "Tensor":
        """`count` copies, end to end along `axis`. A billion cost no more to build than two."""
        axis, count = self._axis(axis), spelling.as_int(count, "a count")
        spelling.as_shape((*self.shape[:axis], count, *self.shape[axis + 1 :]), self.label)
        return self.with_view(nodes.repeat(self.view, axis, count))

    def with_view(self, view: View) -> "Tensor":
        """Another view in the same graph, under the same name."""
        if view.shape != self.view.shape:
            spelling.check_size(view.shape, self.label)
        return Tensor(self.graph, view, self.dtype, self.name)

    def _with_axes(self, axes: Shape) -> "Tensor":
        return self.with_view(nodes.rearrange(self.view, tuple(self.shape[a] for a in axes), axes))

    def _axis(self, axis: int) -> int:
        return spelling.as_axis(axis, self.ndim, self.label)

    def _axes(self, axes: Any) -> Shape:
        return spelling.as_axes(axes, self.ndim, self.label)


def _unpacked(arguments: tuple[Any, ...]) -> Any:
    """Both `f(2, 3)` and `f((2, 3))` mean (2, 3)."""
    return arguments[0] if len(arguments) == 1 else arguments


def check_tensors(*tensors: object) -> None:
    """Refuse anything that is no Tensor, and tensors of two graphs."""
    first = tensors[0]
    for tensor in tensors:
        if not isinstance(tensor, Tensor) or not isinstance(first, Tensor):
            raise ArgumentTypeError(
                f"expected a Tensor, not a {type(tensor).__name__}; "
                "graph.add_constant turns an array into one"
            )
        if tensor.graph is not first.graph:
            raise GraphError(f"{first.label} and {tensor.label} belong to different graphs")


def check_same_dtype(first: Tensor, *others: Tensor) -> None:
    for other in others:
        if other.dtype != first.dtype:
            raise DTypeError(
                f"{first.label} is {first.dtype} and {other.label} is {other.dtype}; "
                "they must be of one type, so convert one with tp.ops.cast"
            )


def concat(tensors: Iterable[Tensor], axis: int = 0) -> Tensor:
    """A view of the tensors joined along an existing axis."""
    if not isinstance(tensors, Iterable):
        raise ArgumentTypeError(f"concat takes a sequence of tensors, not {tensors!r}")
    parts = list(tensors)
    if not parts:
        raise ShapeError("there is nothing to concatenate")
    check_tensors(*parts)
    check_same_dtype(*parts)
    first = parts[0]
    axis = spelling.as_axis(axis, first.ndim, first.label)
    for part in parts:
        same_rank = part.ndim == first.ndim
        if not same_rank or part.shape != nodes.replaced(first.shape, axis, part.shape[axis]):
            raise ShapeError(
                f"cannot join {first.label}, of shape {first.shape}, and {part.label}, of shape "
                f"{part.shape}, along axis {axis}: all their other axes must be equal"
            )
    views = [view for part in parts for view in nodes.parts_of(part.view, axis)]
    return first.with_view(nodes.concat(views, axis))
