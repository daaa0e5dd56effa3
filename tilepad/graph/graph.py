"""The graph: tensors, their mappings, and the ops recorded on them."""

import contextlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tilepad.dtypes import DType, as_array, as_dtype, check_unmasked
from tilepad.errors import ArgumentTypeError, DTypeError, GraphError
from tilepad.graph.recorder import Recorder
from tilepad.graph.rules import as_site
from tilepad.graph.tensor import Tensor, Tensors
from tilepad.limits import MAX_REPEATS, check_limit, needs_memory
from tilepad.mapping import TileMapping
from tilepad.mapping.forms import MappingLike
from tilepad.program import Kind
from tilepad.program.program import MEMORY_SHARE
from tilepad.views.spelling import as_int, as_shape
from tilepad_simulator import Target


class Graph:
    """Tensors on a target, and a program of ops on them.

    Ops are recorded when they are called, and costed by `tp.simulate`. A call that raises leaves
    the graph as it was.

    Parameters
    ----------
    target
        The machine that the graph is for.
    fuse
        Let the compiler merge ops into fewer kernels and steps, where that takes no more cycles and
        no more memory. No value changes.
    partials
        The type of the partial sums of its float16 convs and matmuls, unless one says otherwise:
        "float16", or by default "float32".
    memory_share
        The most of a tile's memory that the buffers of a conv or matmul may take, as Poplar's
        `availableMemoryProportion` is. Less makes room for tensors, and takes more rounds.
    io_tiles
        How many tiles of each IPU that streams are set aside, so that streams overlap with compute.
        By default some are if that is quicker and fits; with 0, none are.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_variable(3, name="x")
    >>> y = 2 * x + 1
    >>> tp.run(graph, {x: [0, 1, 2]})[y].tolist()
    [1.0, 3.0, 5.0]
    """

    def __init__(
        self,
        target: Target,
        *,
        fuse: bool = False,
        partials: DTypeLike | None = None,
        memory_share: float = MEMORY_SHARE,
        io_tiles: int | None = None,
    ) -> None:
        if not isinstance(target, Target):
            raise ArgumentTypeError(f"a Graph needs a target such as Target.mk2(), not {target!r}")
        if fuse not in (True, False):
            raise ArgumentTypeError(f"fuse is True or False, not {fuse!r}")
        self._partials = None if partials is None else as_dtype(partials)
        if self._partials is not None and self._partials.name not in ("float16", "float32"):
            raise DTypeError(f"partials are float16 or float32, not {self._partials}")
        if not isinstance(memory_share, int | float | np.floating) or not 0 < memory_share <= 1:
            raise GraphError(f"memory_share must be over 0 and at most 1, not {memory_share!r}")
        self._io_tiles = None if io_tiles is None else as_int(io_tiles, "io_tiles")
        if not 0 <= (self._io_tiles or 0) < target.tiles_per_ipu:
            raise GraphError(
                f"io_tiles must be at least 0, and leave some of an IPU's {target.tiles_per_ipu:,} "
                f"tiles to compute; it is {io_tiles!r}"
            )
        self._target, self._fuse, self._memory_share = target, bool(fuse), float(memory_share)
        self._recorder = Recorder(self)

    @property
    def target(self) -> Target:
        """The machine that the graph is for."""
        return self._target

    @property
    def fuse(self) -> bool:
        """Whether the compiler may merge its ops."""
        return self._fuse

    @property
    def partials(self) -> DType | None:
        """The type of the partial sums of its float16 convs and matmuls, if it was given one."""
        return self._partials

    @property
    def memory_share(self) -> float:
        """The most of a tile's memory that the buffers of a conv or matmul may take."""
        return self._memory_share

    @property
    def io_tiles(self) -> int | None:
        """How many tiles of each IPU that streams are set aside, or None if that is left open."""
        return self._io_tiles

    @property
    def tensors(self) -> Tensors:
        """The variables, constants and results, in the order in which they were added."""
        return Tensors(self._recorder.declared)

    def __repr__(self) -> str:
        tensors, ops = len(self._recorder.declared), len(self._recorder.tensors_of)
        return f"<Graph of {tensors} tensors and {ops} ops on {self.target}>"

    def _repr_html_(self) -> str:
        from tilepad.report.display import graph_html

        return graph_html(self)

    def add_variable(
        self,
        shape: int | Iterable[int],
        dtype: DTypeLike = "float32",
        *,
        name: str | None = None,
        mapping: MappingLike | None = None,
    ) -> Tensor:
        """Add a tensor that `tp.run` gives values to, or that ops write.

        Parameters
        ----------
        shape
            The length of each axis, or one length.
        dtype
            Any fixed-width NumPy type, "bfloat16", or a float8 type of `ml_dtypes`.
        name
            What it is called in profiles and errors.
        mapping
            Where its elements lie, in any form that `set_tile_mapping` takes; by default
            `Linear()`.

        Returns
        -------
        Tensor
            The new variable.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> graph.add_variable((4, 6), "float16", name="x", mapping=tp.mapping.Blocks())
        <Tensor 'x' (4, 6) float16>
        """
        return self._add(Kind.VARIABLE, shape, dtype, name, mapping)

    def add_host_tensor(
        self, shape: int | Iterable[int], dtype: DTypeLike = "float32", *, name: str | None = None
    ) -> Tensor:
        """Add a variable in the host's memory, for `tp.ops.stream_in` and `tp.ops.stream_out`.

        Parameters
        ----------
        shape, dtype, name
            As for `add_variable`.

        Returns
        -------
        Tensor
            The new variable, which takes no memory on the tiles.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> graph.add_host_tensor((4, 6), name="image")
        <Tensor 'image' (4, 6) float32>
        """
        return self._add(Kind.HOST, shape, dtype, name, 0)

    def add_constant(
        self, array: ArrayLike, *, name: str | None = None, mapping: MappingLike | None = None
    ) -> Tensor:
        """Add a read-only tensor.

        Parameters
        ----------
        array
            Its values, which are copied, and which give it its shape and type.
        name, mapping
            As for `add_variable`.

        Returns
        -------
        Tensor
            The new constant.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> graph.add_constant(np.eye(2, dtype="float32"), name="identity")
        <Tensor 'identity' (2, 2) float32>
        """
        check_unmasked(array, "a constant")
        given = as_array(array, "a constant")
        is_one_value = given.size > 1 and not any(given.strides)  # As from numpy.broadcast_to.
        with needs_memory("the constant"):
            data = np.array(given[(0,) * given.ndim + (...,)] if is_one_value else given, order="C")
        data.flags.writeable = False
        return self._recorder.declare(
            Kind.CONSTANT, given.shape, as_dtype(data.dtype), name, mapping, data
        )

    def repeat(self, count: int) -> contextlib.AbstractContextManager[None]:
        """The ops recorded in this block run `count` times. Loops may be nested.

        Carry a value from one round to the next by writing it to a variable. If the block raises,
        its ops are dropped.

        Parameters
        ----------
        count
            How many rounds the loop has, from 0.

        Returns
        -------
        context manager
            The block that is the loop's body.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> x = graph.add_variable(2, "int32")
        >>> with graph.repeat(3):
        ...     x *= 2
        >>> tp.run(graph, {x: [1, 5]})[x].tolist()
        [8, 40]
        """
        return self._recorder.repeat(as_count(count))

    def naming(self, name: str) -> contextlib.AbstractContextManager[None]:
        """Whatever is added in this block with no name of its own gets `name`.

        Blocks nest, and the `scope` of each step in a profile lists those that its op was in.

        Parameters
        ----------
        name
            The name of a layer, or of some other part of the program.

        Returns
        -------
        context manager
            The block in which the name holds.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> x = graph.add_variable((4, 6), name="x")
        >>> with graph.naming("block"), graph.naming("layer"):
        ...     y = tp.ops.relu(x)
        >>> y.name, tp.simulate(graph).steps[0].scope
        ('layer', ('block', 'layer'))
        """
        return self._recorder.scope(name)

    def on_ipus(self, ipus: int | Iterable[int]) -> contextlib.AbstractContextManager[None]:
        """What is made in this block, with a strategy or none, lives and runs on these IPUs only.

        Strategies and plans see them as the whole machine. Tile numbers are still the machine's own,
        and of nested blocks the innermost counts.

        Parameters
        ----------
        ipus
            The number of an IPU, or several.

        Returns
        -------
        context manager
            The block in which that holds.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(ipus=2, tiles_per_ipu=2))
        >>> with graph.on_ipus(0):
        ...     x = graph.add_variable(4, mapping=tp.mapping.Blocks())
        >>> with graph.on_ipus(1):
        ...     y = x + x
        >>> graph.get_tile_mapping(y).to_array().tolist()
        [2, 2, 3, 3]
        """
        return self._recorder.on(as_site(ipus, self._target))

    def set_tile_mapping(self, tensor: Tensor, mapping: MappingLike) -> None:
        """Map the elements beneath a tensor, and leave the rest where they are.

        Parameters
        ----------
        tensor
            Any tensor or view of this graph.
        mapping
            A strategy from `tp.mapping`, a tile number, an integer array of the tensor's shape, a
            `TileMapping`, or a list, by tile, of lists of (start, stop) intervals. A
            `MappingMethod` re-places only the constant padding of a padded view.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> x = graph.add_variable(4, mapping=0)
        >>> graph.set_tile_mapping(x[2:], 3)
        >>> graph.get_tile_mapping(x).to_array().tolist()
        [0, 0, 3, 3]
        """
        self._recorder.check_owns(tensor)
        self._recorder.set_mappings({tensor: mapping})

    def get_tile_mapping(self, tensor: Tensor) -> TileMapping:
        """Find where the elements of a tensor are now.

        Parameters
        ----------
        tensor
            Any tensor or view of this graph.

        Returns
        -------
        TileMapping
            A snapshot, which later changes leave as it is.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> x = graph.add_variable(4, mapping=tp.mapping.Blocks())
        >>> graph.get_tile_mapping(x[::-1]).to_array().tolist()
        [3, 2, 1, 0]
        """
        self._recorder.check_owns(tensor)
        return self._recorder.snapshot(tensor.view)

    def _add(
        self,
        kind: Kind,
        shape: Any,
        dtype: DTypeLike,
        name: str | None,
        mapping: MappingLike | None,
    ) -> Tensor:
        label = repr(self._recorder.name_for(name, kind.value))
        return self._recorder.declare(kind, as_shape(shape, label), as_dtype(dtype), name, mapping)


def as_count(count: Any) -> int:
    """The rounds of a loop."""
    rounds = as_int(count, "the count of a loop")
    if rounds < 0:
        raise GraphError(f"a loop cannot run {rounds} times")
    check_limit(rounds, MAX_REPEATS, "rounds of one loop")
    return rounds
