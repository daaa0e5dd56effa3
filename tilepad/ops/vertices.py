"""Poplar's extension point: compute sets of the user's own vertices."""

from collections.abc import Callable, Iterable
from typing import Any

import attrs

from tilepad.errors import ArgumentTypeError, GraphError, MappingError
from tilepad.graph import Tensor, recorder_of
from tilepad.graph.checks import check_tensors, check_writable
from tilepad.limits import MAX_VERTEX_CYCLES, check_limit, listed
from tilepad.primitives.compute_set import Call, ComputeSet
from tilepad.views.spelling import as_int


def _tensors(given: Any) -> tuple[Tensor, ...]:
    return tuple(given) if isinstance(given, list | tuple) else (given,)


@attrs.frozen(eq=False, kw_only=True)
class Vertex:
    """One call of your own kernel on one tile. `compute_set` runs it, and has an example."""

    tile: int
    """The tile that it runs on."""
    function: Callable[..., Any]
    """Takes an array for each input, and returns one for each output; for one, just that array."""
    inputs: tuple[Tensor, ...] = attrs.field(default=(), converter=_tensors)
    """The views that it reads."""
    outputs: tuple[Tensor, ...] = attrs.field(converter=_tensors)
    """The views that it writes, of which there is at least one."""
    cycles: int
    """How long it holds the tile."""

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

    Parameters
    ----------
    vertices
        The `Vertex` objects to run.
    name
        What the op is called in profiles and errors.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_variable(3, "int32")
    >>> sort = tp.ops.Vertex(tile=0, function=np.sort, inputs=[x], outputs=[x], cycles=200)
    >>> tp.ops.compute_set([sort])
    >>> tp.run(graph, {x: [3, 1, 2]})[x].tolist()
    [1, 2, 3]
    """
    members = listed(vertices, "vertices") if isinstance(vertices, Iterable) else [vertices]
    for vertex in members:
        if not isinstance(vertex, Vertex):
            raise ArgumentTypeError(f"a compute set is made of tp.ops.Vertex, not of {vertex!r}")
    if not members:
        return
    inputs = tuple(tensor for vertex in members for tensor in vertex.inputs)
    outputs = tuple(tensor for vertex in members for tensor in vertex.outputs)
    check_tensors(*outputs)
    check_writable(*outputs)
    calls = (
        Call(int(v.tile), int(v.cycles), len(v.inputs), len(v.outputs), v.function) for v in members
    )
    recorder = recorder_of(outputs[0].graph)
    with recorder.call("compute_set"):
        recorder.apply_into(ComputeSet(calls=tuple(calls)), inputs, outputs, name)
