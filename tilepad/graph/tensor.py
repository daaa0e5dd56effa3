"""Tensors, which are views of a graph's buffers."""

import functools
import numbers
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import attrs
from numpy.typing import DTypeLike

from tilepad.dtypes import DType
from tilepad.errors import ArgumentTypeError, AxisError, ShapeError
from tilepad.program import Operand
from tilepad.views import nodes, spelling
from tilepad.views.nodes import Shape, View

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from tilepad.graph.graph import Graph


def _op(name: str, *operands: Any, **options: Any) -> "Tensor":
    from tilepad import ops  # A convenience that hands straight on to the layer above.

    result: Tensor = getattr(ops, name)(*operands, **options)
    return result


def _operators(name: str) -> tuple[Callable[["Tensor", Any], "Tensor"], ...]:
    """An operator, its reflection, and its augmented assignment."""

    def augmented(a: "Tensor", b: Any) -> "Tensor":
        from tilepad.ops.in_place import update

        return update(functools.partial(_op, name), a, b)

    return lambda a, b: _op(name, a, b), lambda b, a: _op(name, a, b), augmented


def _comparison(name: str) -> Callable[["Tensor", Any], Any]:
    def compare(a: "Tensor", b: Any) -> Any:
        # Python then finds a Tensor unequal to anything that holds no numbers, such as None.
        holds_numbers = isinstance(b, numbers.Number | list | tuple | range) or hasattr(
            b, "__array__"
        )
        return _op(name, a, b) if holds_numbers else NotImplemented

    return compare


@attrs.frozen(eq=False, repr=False)
class Tensor:
    """An array in a graph. It holds no values, and hashes by identity.

    Indexing and the other methods here give views, spelled as in NumPy: they move nothing, and
    cost nothing until an op reads them.

    Python's operators record the ops of `tp.ops`. Tensors come from a `Graph` and from ops.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_variable((4, 6), name="x")
    >>> x[1:3, ::2].T
    <Tensor 'x' (3, 2) float32>
    """

    graph: "Graph"
    """The graph that it belongs to."""
    view: View
    """Which elements of which buffers it stands for."""
    dtype: DType
    """The NumPy type of its elements."""
    name: str
    """The name of the variable or result that this is, or is a view of."""

    @property
    def shape(self) -> Shape:
        """The length of each axis."""
        return self.view.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.view.shape)

    @property
    def size(self) -> int:
        """The number of elements, counting each as often as the view repeats it."""
        return self.view.size

    @property
    def operand(self) -> Operand:
        """The same elements, as a program holds them."""
        return Operand(self.view, self.dtype)

    @property
    def label(self) -> str:
        """How errors name this tensor."""
        return repr(self.name)

    def __repr__(self) -> str:
        return f"<Tensor {self.label} {self.shape} {self.dtype}>"

    def _repr_html_(self) -> str:
        from tilepad.report.display import tensor_html

        return tensor_html(self)

    def plot(
        self, ax: "Axes | None" = None, axes: Sequence[int] | None = None, *, storage: bool = False
    ) -> "Axes":
        """Draw the tensor coloured by tile, with its padding marked.

        Parameters
        ----------
        ax
            The matplotlib axes to draw on; by default, those of a new figure.
        axes
            The two axes of the tensor whose middle plane is drawn; by default, the longest.
        storage
            Draw the slots as they lie in memory, with slack and ghost cells marked. The default
            axes are then those that have some, or else the innermost. A view has the storage that
            a result `Like` it would get.

        Returns
        -------
        Axes
            The axes that were drawn on.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> x = graph.add_variable((4, 6), name="x")
        >>> ax = tp.pad(x, 1).plot()
        >>> graph.set_tile_mapping(x, tp.mapping.Stored(tp.mapping.Blocks(), halo=1))
        >>> ax = x.plot(storage=True)
        """
        return self.graph.get_tile_mapping(self).plot(ax, axes, storage=storage)

    def __len__(self) -> int:
        if not self.shape:
            raise ArgumentTypeError(f"{self.label} has no axes, so it has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator["Tensor"]:
        return (self[i] for i in range(len(self)))

    def __bool__(self) -> bool:
        raise ArgumentTypeError(
            f"the Tensor {self.label} has no value until tp.run, so it is neither true nor false. "
            "Choose between elements with tp.ops.where, join masks with & and |, and tell whether "
            "two Tensors are the same one with 'is'"
        )

    def __contains__(self, value: object) -> bool:
        raise ArgumentTypeError(
            f"the Tensor {self.label} has no values until tp.run, so nothing is in it; "
            "tp.ops.max(x == value) says whether there will be"
        )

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
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floor_divide")
    __mod__, __rmod__, __imod__ = _operators("remainder")
    __and__, __rand__, __iand__ = _operators("bitwise_and")
    __or__, __ror__, __ior__ = _operators("bitwise_or")
    __xor__, __rxor__, __ixor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _operators("left_shift")
    __rshift__, __rrshift__, __irshift__ = _operators("right_shift")
    __eq__, __ne__ = _comparison("equal"), _comparison("not_equal")
    __lt__, __le__ = _comparison("less"), _comparison("less_equal")
    __gt__, __ge__ = _comparison("greater"), _comparison("greater_equal")
    __hash__ = object.__hash__

    def __invert__(self) -> "Tensor":
        return _op("invert", self)

    def __pos__(self) -> "Tensor":
        return _op("multiply", self, True)  # A new result, as in NumPy.

    def __neg__(self) -> "Tensor":
        return _op("negative", self)

    def __abs__(self) -> "Tensor":
        return _op("abs", self)

    def __getitem__(self, key: Any) -> "Tensor":
        return self.with_view(spelling.index(self.view, key, self.label))

    def __setitem__(self, key: Any, value: Any) -> None:
        from tilepad.ops.in_place import assign

        assign(self[key], value)

    def astype(self, dtype: DTypeLike) -> "Tensor":
        """Record `tp.ops.cast(self, dtype)`.

        Parameters
        ----------
        dtype
            The new type.

        Returns
        -------
        Tensor
            A new tensor, which lies with this one.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> y = graph.add_constant(np.uint8([200, 100])).astype("float16") * 2
        >>> tp.run(graph)[y].tolist()
        [400.0, 200.0]
        """
        return _op("cast", self, dtype)

    def slice(self, axis: int, start: int | None, stop: int | None, step: int = 1) -> "Tensor":
        """Take `start:stop:step` along one axis.

        Parameters
        ----------
        axis
            The axis to slice.
        start, stop, step
            As in a Python slice.

        Returns
        -------
        Tensor
            A view with the same number of axes.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> x = graph.add_variable((4, 6), name="x")
        >>> x.slice(1, 1, None, 2).shape
        (4, 3)
        """
        return self[(*[slice(None)] * self._axis(axis), slice(start, stop, step))]

    def reshape(self, *shape: int | Iterable[int]) -> "Tensor":
        """Give the same elements, in row-major order, another shape.

        Parameters
        ----------
        *shape
            The new lengths, one by one or in a tuple. One may be -1, for whatever is left.

        Returns
        -------
        Tensor
            A view, even where NumPy would have to copy.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> x = graph.add_variable((4, 6), name="x")
        >>> x.T.reshape(3, -1).shape
        (3, 8)
        """
        lengths = spelling.as_new_shape(_unpacked(shape), self.shape, self.label)
        return self.with_view(nodes.reshape(self.view, lengths))

    def flatten(self) -> "Tensor":
        """Put all the elements on one axis, in row-major order.

        Returns
        -------
        Tensor
            A view of shape `(size,)`.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> x = graph.add_variable((4, 6), name="x")
        >>> x.flatten().shape
        (24,)
        """
        return self.reshape(self.size)

    def transpose(self, *axes: int | Iterable[int] | None) -> "Tensor":
        """Permute the axes.

        Parameters
        ----------
        *axes
            The old axes in their new order, one by one or in a tuple; by default, reversed.

        Returns
        -------
        Tensor
            A view of the same elements.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> graph.add_variable((2, 3, 4)).transpose(2, 0, 1).shape
        (4, 2, 3)
        """
        given = _unpacked(axes) if axes else None
        order = self._axes(given) if given is not None else self._axes(None)[::-1]
        if len(order) != self.ndim:
            raise AxisError(f"{order} is no order for the {self.ndim} axes of {self.label}")
        return self._with_axes(order)

    @property
    def T(self) -> "Tensor":  # noqa: N802 - NumPy's name
        """The view with its axes reversed."""
        return self.transpose()

    def squeeze(self, axis: int | Iterable[int] | None = None) -> "Tensor":
        """Drop axes of length 1.

        Parameters
        ----------
        axis
            The axis or axes to drop; by default, all that have length 1.

        Returns
        -------
        Tensor
            A view of the same elements.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> graph.add_variable((1, 3, 1)).squeeze(0).shape
        (3, 1)
        """
        dropped = [a for a in self._axes(axis) if axis is not None or self.shape[a] == 1]
        for a in dropped:
            if self.shape[a] != 1:
                raise ShapeError(
                    f"cannot squeeze axis {a} of {self.label}: its length is {self.shape[a]}, not 1"
                )
        return self._with_axes(tuple(a for a in range(self.ndim) if a not in dropped))

    def flip(self, axis: int | Iterable[int] | None = None) -> "Tensor":
        """Reverse the order of the elements along axes.

        Parameters
        ----------
        axis
            The axis or axes to reverse; by default, all.

        Returns
        -------
        Tensor
            A view of the same shape.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> x = graph.add_constant([[1, 2], [3, 4]])
        >>> tp.run(graph)[x.flip(1)].tolist()
        [[2, 1], [4, 3]]
        """
        view = self.view
        for a in self._axes(axis):
            view = nodes.take(view, a, range(self.shape[a])[::-1])
        return self.with_view(view)

    def broadcast_to(self, *shape: int | Iterable[int]) -> "Tensor":
        """Repeat the tensor along new axes and axes of length 1, by NumPy's rules.

        Parameters
        ----------
        *shape
            The new lengths, one by one or in a tuple.

        Returns
        -------
        Tensor
            A view. If it repeats elements, ops can read it and cannot write it.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> x = graph.add_variable((4, 6), name="x")
        >>> x[:, :1].broadcast_to(2, 4, 3).shape
        (2, 4, 3)
        """
        lengths = spelling.as_shape(_unpacked(shape), f"a broadcast of {self.label}")
        pairs = zip(reversed(self.shape), reversed(lengths), strict=False)
        if len(lengths) < self.ndim or any(old not in (1, new) for old, new in pairs):
            raise ShapeError(f"cannot broadcast {self.label}, of shape {self.shape}, to {lengths}")
        return self.with_view(nodes.broadcast(self.view, lengths))

    def tile(self, axis: int, count: int) -> "Tensor":
        """Lay copies of the tensor end to end. A billion cost no more to build than two.

        Parameters
        ----------
        axis
            The axis along which they lie.
        count
            How many copies there are.

        Returns
        -------
        Tensor
            A view that is `count` times as long on that axis.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> x = graph.add_constant([1, 2])
        >>> tp.run(graph)[x.tile(0, 3)].tolist()
        [1, 2, 1, 2, 1, 2]
        """
        axis, count = self._axis(axis), spelling.as_int(count, "a count")
        spelling.as_shape((*self.shape[:axis], count, *self.shape[axis + 1 :]), self.label)
        return self.with_view(nodes.repeat(self.view, axis, count))

    def with_view(self, view: View) -> "Tensor":
        """Wrap another view in the same graph, under the same name and type.

        Parameters
        ----------
        view
            The `view` of a tensor, or one that `tilepad.views` has built.

        Returns
        -------
        Tensor
            A new tensor of that view.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> x = graph.add_variable((4, 6), name="x")
        >>> x.with_view(x[0].view)
        <Tensor 'x' (6,) float32>
        """
        if view.shape != self.view.shape:
            spelling.check_size(view.shape, self.label)
        return Tensor(self.graph, view, self.dtype, self.name)

    def _with_axes(self, axes: Shape) -> "Tensor":
        return self.with_view(nodes.rearrange(self.view, tuple(self.shape[a] for a in axes), axes))

    def _axis(self, axis: int) -> int:
        return spelling.as_axis(axis, self.ndim, self.label)

    def _axes(self, axes: Any) -> Shape:
        return spelling.as_axes(axes, self.ndim, self.label)


class Tensors(tuple[Tensor, ...]):
    """A tuple that finds and compares Tensors by identity, where a plain one would record `==`."""

    def __contains__(self, tensor: object) -> bool:
        return any(member is tensor for member in self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tuple) and [*map(id, self)] == [*map(id, other)]

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __getitem__(self, key: Any) -> Any:
        found = super().__getitem__(key)
        return Tensors(found) if isinstance(key, slice) else found

    __hash__ = tuple.__hash__

    def count(self, tensor: object) -> int:
        return sum(member is tensor for member in self)

    def index(self, tensor: object, *within: Any) -> int:
        return [*map(id, self)].index(id(tensor), *within)


def _unpacked(arguments: tuple[Any, ...]) -> Any:
    """Both `f(2, 3)` and `f((2, 3))` mean (2, 3)."""
    return arguments[0] if len(arguments) == 1 else arguments
