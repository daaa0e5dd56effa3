"""Poplar's extension point: compute sets of the user's own vertices."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import attrs

from tilepad.dtypes import Array, as_values
from tilepad.errors import ArgumentTypeError, GraphError, MappingError, ShapeError
from tilepad.graph import Tensor
from tilepad.graph.placement import Placement
from tilepad.graph.program import check_writable
from tilepad.graph.tensor import check_tensors
from tilepad.limits import MAX_VERTEX_CYCLES, check_limit
from tilepad.mapping.layout import on_one_tile
from tilepad.ops.base import Delivery, Op, Stage, Work
from tilepad.ops.blocks import WorkBlocks
from tilepad.views.boxes import HEAD, TAG, ints
from tilepad.views.resolve import Query
from tilepad.views.spelling import as_int
from tilepad_simulator import Target


def _tensors(given: Any) -> tuple[Tensor, ...]:
    return tuple(given) if isinstance(given, list | tuple) else (given,)


@attrs.frozen(eq=False, kw_only=True)
class Vertex:
    """One call of a kernel on one tile.

    `function` takes an array for each of `inputs`, and returns one for each of `outputs`; for a
    single output, just that array. `cycles` is how long it holds the tile.
    """

    tile: int
    function: Callable[..., Any]
    inputs: tuple[Tensor, ...] = attrs.field(default=(), converter=_tensors)
    outputs: tuple[Tensor, ...] = attrs.field(converter=_tensors)
    cycles: int

    def __attrs_post_init__(self) -> None:
        if not callable(self.function):
            raise ArgumentTypeError(f"a vertex needs a function, not {self.function!r}")
        if not self.outputs:
            raise GraphError("a vertex needs at least one output")
        check_tensors(*self.outputs, *self.inputs)
        tiles = self.outputs[0].graph.target.num_tiles
        if not 0 <= as_int(self.tile, "a vertex's tile") < tiles:
            raise MappingError(f"a vertex is on tile {self.tile}, and tiles are 0 to {tiles - 1}")
        if as_int(self.cycles, "a vertex's cycles") < 0:
            raise GraphError(f"a vertex cannot take {self.cycles} cycles")
        check_limit(self.cycles, MAX_VERTEX_CYCLES, "cycles of one vertex")


def compute_set(vertices: Iterable[Vertex], *, name: str | None = None) -> None:
    """Run vertices in one step. All read before any writes, and no two may write one element.

    Inputs are brought to each vertex's tile. Outputs that live elsewhere are sent home in a second
    step. The cycles of the vertices on one tile add up.
    """
    members = tuple(vertices) if isinstance(vertices, Iterable) else (vertices,)
    for vertex in members:
        if not isinstance(vertex, Vertex):
            raise ArgumentTypeError(f"a compute set is made of tp.ops.Vertex, not of {vertex!r}")
    if not members:
        return
    inputs = tuple(tensor for vertex in members for tensor in vertex.inputs)
    outputs = tuple(tensor for vertex in members for tensor in vertex.outputs)
    check_tensors(*outputs)
    check_writable(*outputs)
    graph = outputs[0].graph
    name = graph.name_for(name, "compute_set")
    op = ComputeSet(name=name, inputs=inputs, outputs=outputs, vertices=members)
    graph.record(op, "compute_set")


@attrs.frozen(eq=False, repr=False, kw_only=True)
class ComputeSet(Op):
    is_repeatable = False
    vertices: tuple[Vertex, ...]

    def stages(self, placement: Placement) -> Iterator[Stage]:
        scratch, homeward = [], []
        for vertex in self.vertices:
            for output in vertex.outputs:
                regions = list(placement.regions(output.view))
                if any((chunk[:, HEAD, TAG] != vertex.tile).any() for chunk in regions):
                    layout = on_one_tile(output.size, vertex.tile)
                    scratch.append(self.scratch(output.shape, output.dtype, layout))
                    homeward += [(scratch[-1].view, chunk) for chunk in regions]
        reads = [_read_whole(x, vertex.tile) for vertex in self.vertices for x in vertex.inputs]
        tiles, cycles = ints([(vertex.tile, vertex.cycles) for vertex in self.vertices]).T
        yield Stage([Work(reads, tiles, cycles)], scratch=scratch)
        if homeward:
            yield Stage([Work(homeward)], Delivery.RESULT, plan="sending outputs home")

    def least_cycles(self, target: Target, tiles: int) -> int:
        return sum(vertex.cycles for vertex in self.vertices) // tiles

    def evaluate(self, *inputs: Array) -> Sequence[Array]:
        arrays, results = iter(inputs), []
        for i, vertex in enumerate(self.vertices):
            # Copies, so that a function may work in place.
            given = vertex.function(
                *(x.copy() for x in itertools.islice(arrays, len(vertex.inputs)))
            )
            results += _checked(given, vertex, f"vertex {i} of {self.name!r}")
        return results


def _read_whole(x: Tensor, tile: int) -> Query:
    return WorkBlocks(ints([tile]), ints([(0,) * x.ndim]), ints([x.shape])).read(x.view)


def _checked(given: Any, vertex: Vertex, label: str) -> list[Array]:
    returned = given if isinstance(given, tuple) or len(vertex.outputs) > 1 else (given,)
    if (
        given is None
        or not isinstance(returned, tuple | list)
        or len(returned) != len(vertex.outputs)
    ):
        raise ShapeError(f"{label} must return {len(vertex.outputs)} array(s), and gave {given!r}")
    results = []
    for values, output in zip(returned, vertex.outputs, strict=True):
        results.append(as_values(values, output.dtype, f"{output.label} from {label}"))
        if results[-1].shape != output.shape:
            raise ShapeError(
                f"{label} gave shape {results[-1].shape} for a view of {output.label} of shape "
                f"{output.shape}"
            )
    return results
