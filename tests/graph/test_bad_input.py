"""Bad input gets an error that names the cause, and leaves the graph as it was."""

import builtins
from types import SimpleNamespace

import numpy as np
import pytest

import tilepad as tp
from tilepad.mapping import BlockCyclic, Blocks, Like, Linear
from tilepad.ops import copy, fill

DATA = np.arange(24, dtype="int32").reshape(4, 6)


def scene():
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    x = graph.add_variable((4, 6), "int32", name="x", mapping=Blocks((2, 2)))
    c = graph.add_constant(DATA, name="c")
    padded = tp.pad(x, 1)
    y = copy(padded, name="y", mapping=Like(padded))
    alien = tp.Graph(graph.target).add_variable((4, 6), "int32", name="alien")
    return SimpleNamespace(graph=graph, x=x, c=c, padded=padded, y=y, alien=alien)


def state(s):
    # An unnamed op and variable show whether the failed call used up a name.
    names = copy(s.x).name, s.graph.add_variable(1).name
    result = tp.run(s.graph, {s.x: DATA})
    tiles = [s.graph.get_tile_mapping(t).to_array().tolist() for t in (s.x, s.c, s.padded, s.y)]
    return repr(s.graph), names, tiles, result.profile, result[s.y].tolist()


def remap(mapping, view=lambda x: x):
    return lambda s: s.graph.set_tile_mapping(view(s.x), mapping)


BAD_VALUES = {
    "widths for another rank": (lambda s: tp.pad(s.x, [(1, 1)] * 3), "'x'.* 2 axes"),
    "too few lower widths": (
        lambda s: tp.EdgePadder().get_padded_tensor(s.x, [1], [1, 1]),
        "'x' has 2 axes.* 1 lower",
    ),
    "widths for no axis": (lambda s: tp.pad(s.x, {2: 1}), "axis 2 .*'x'.* 2 axes"),
    "over-crop": (lambda s: tp.pad(s.x, [(1, 1), (-4, -3)]), r"axis 1 of 'x'.* 6.*\(-4, -3\)"),
    "unknown mode": (lambda s: tp.pad(s.x, 1, "reflekt"), "'reflekt'.*Did you mean 'reflect'"),
    "unmapped read": (
        lambda s: tp.simulate(s.graph, {s.padded: tp.MappingMethod.NONE}),
        r"tile \d reads padding for 'x' in 'y'.*unmapped",
    ),
    "tile too high": (remap(4), "'x'.*tile 4 .*0 to 3"),
    "negative tile": (remap(-1), "'x'.*tile -1 .*0 to 3"),
    "vast tile": (remap(2**70), f"'x'.*tile {2**70} .*0 to 3"),
    "tile in an array": (remap(DATA), "'x'.*tile 4 .*0 to 3"),
    "tile in a list": (remap([[], [], [], [], [(0, 24)]]), "'x'.*tile 4 .*0 to 3"),
    "tile of a variable": (lambda s: s.graph.add_variable(3, name="v", mapping=9), "'v'.*tile 9"),
    "tile of a result": (lambda s: copy(s.x, mapping=9), "tile 9"),
    "tile after a good one": (lambda s: tp.simulate(s.graph, {s.x: 0, s.y: 9}), "'y'.*tile 9"),
    "array of another shape": (remap(np.zeros((6, 4), int)), r"'x'.*\(6, 4\).*\(4, 6\)"),
    "array of floats": (remap(np.zeros((4, 6))), "'x'.*float64"),
    "gap in intervals": (remap([[(0, 10)], [(12, 24)]]), "'x'.*10 up to 12"),
    "overlapping intervals": (remap([[(0, 13)], [(12, 24)]]), "'x'.*12"),
    "interval past the end": (remap([[(0, 25)]]), r"'x'.*\(0, 25\).* 24"),
    "two tiles for an alias": (remap(Blocks((2, 1, 1)), lambda x: x.broadcast_to(2, 4, 6)), "'x'"),
    "grid too large": (remap(Blocks((2, 3))), "'x'.* 6 tiles.* 4"),
    "block of another rank": (remap(BlockCyclic((2,))), "'x'.* 1 axes"),
    "no grain": (lambda s: Linear(grain=0), "grain.* 1, not 0"),
    "method for a variable": (remap(tp.MappingMethod.EDGE), "'x' is no padded view"),
    "like another shape": (lambda s: copy(s.x, mapping=Like(s.y)), r"\(4, 6\).*'y' \(6, 8\)"),
    "like itself": (lambda s: s.graph.set_tile_mapping(s.x, Like(s.x)), "circle: 'x' follows 'x'"),
    "like its follower": (
        lambda s: s.graph.set_tile_mapping(s.x, Like(s.y[1:-1, 1:-1])),
        "circle: 'x' follows 'y' follows",
    ),
    "write to a broadcast": (
        lambda s: copy(s.c, s.x[0].broadcast_to(4, 6)),
        "'x'.*aliases.* 24 .* 6 ",
    ),
    "write to a reflection": (lambda s: fill(tp.pad(s.x, 1, "reflect"), 1), "'x'.*aliases"),
    "write to a constant": (lambda s: copy(s.x, s.c), "'c'.*constant"),
    "write to padding": (lambda s: fill(s.padded, 1), "padding for 'x'.*constant"),
    "copy to another shape": (lambda s: copy(s.x, s.y), r"'x'.*\(4, 6\).*'y'.*\(6, 8\)"),
    "mapping beside dst": (lambda s: copy(s.c, s.x, mapping=0), "mapping=.*'x'"),
    "fill out of range": (lambda s: fill(s.x, 2**31), "'x'.*2147483648.*2147483647"),
    "method for a tensor value": (lambda s: tp.ValuePadder(s.c[0, 0], "ZERO"), "ZERO.*'c'"),
    "value of many elements": (lambda s: tp.ValuePadder(s.c), "one element.*'c'"),
    "concat of two graphs": (lambda s: tp.concat([s.x, s.alien]), "'x' and 'alien'.*graphs"),
    "copy of two graphs": (lambda s: copy(s.alien, s.x), "'alien' and 'x'.*graphs"),
    "value of two graphs": (
        lambda s: tp.pad(s.x, 1, constant_values=s.alien[0, 0]),
        "'alien'.*graphs",
    ),
    "like of two graphs": (lambda s: copy(s.x, mapping=Like(s.alien)), "'alien'.*graphs"),
    "mapping of two graphs": (lambda s: s.graph.set_tile_mapping(s.alien, 0), "'alien'.*graph"),
    "output of two graphs": (lambda s: tp.simulate(s.graph, outputs=[s.alien]), "'alien'.*graph"),
    "input of two graphs": (lambda s: tp.run(s.graph, {s.alien: DATA}), "'alien'.*graph"),
    "missing input": (lambda s: tp.run(s.graph, {}), r"'x'.*no value.*\(4, 6\)"),
    "partial input": (lambda s: tp.run(s.graph, {s.x[1:]: DATA[1:]}), "'x'.*no value"),
    "input of another shape": (
        lambda s: tp.run(s.graph, {s.x: DATA.T}),
        r"'x'.*\(6, 4\).*\(4, 6\)",
    ),
    "input that would change": (lambda s: tp.run(s.graph, {s.x: DATA + 0.5}), "'x'.*0.5.*int32"),
    "input for a constant": (lambda s: tp.run(s.graph, {s.c: DATA}), "'c' is a constant"),
    "negative length": (lambda s: s.graph.add_variable((2, -1), name="v"), "'v'.*-1"),
    "reshape to another size": (lambda s: s.x.reshape(5, -1), r"'x'.* 24 .*\(5, -1\)"),
    "too many elements": (lambda s: tp.pad(s.x, 2**62, "wrap"), "'x'.*limit"),
}
BAD_TYPES = {
    "fractional width": (lambda s: tp.pad(s.x, 1.5), "whole.*1.5"),
    "class as a mode": (lambda s: tp.pad(s.x, 1, tp.EdgePadder), r"EdgePadder\(\)"),
    "class as a mapping": (remap(Linear), r"Linear\(\)"),
    "unknown dtype": (lambda s: s.graph.add_variable(1, "flaot16"), "'flaot16'.*'float16'"),
    "objects": (lambda s: s.graph.add_variable(1, object), "fixed width"),
    "array as a source": (lambda s: copy(DATA), "Tensor.*ndarray"),
    "nothing to pad": (
        lambda s: tp.ReflectPadder().get_padded_tensor(None, [], []),
        "Tensor.*NoneType",
    ),
    "inputs in a list": (lambda s: tp.run(s.graph, [DATA]), "tensor: array"),
}
BAD_INDICES = {
    "index out of range": (lambda s: s.x[0, 6], "6 .*axis 1 of 'x'.* 6"),
    "too many indices": (lambda s: s.x[0, 0, 0], "3 indices.*'x'.* 2 axes"),
    "fancy index": (lambda s: s.x[[0, 2]], r"\[0, 2\].*'x'"),
}


@pytest.mark.parametrize(
    ("call", "cause", "built_in"),
    [
        pytest.param(*case, kind, id=name)
        for kind, cases in [
            (ValueError, BAD_VALUES),
            (TypeError, BAD_TYPES),
            (IndexError, BAD_INDICES),
        ]
        for name, case in cases.items()
    ],
)
def test_bad_input(call, cause, built_in):
    s = scene()
    with pytest.raises(tp.TilepadError, match=cause) as caught:
        call(s)
    assert isinstance(caught.value, built_in)
    assert state(s) == state(scene())


def test_a_mapping_that_does_not_fit_leaves_the_graph_as_it_was(graph):
    x = graph.add_variable(10**6, "uint8", name="x")
    with pytest.raises(tp.TileMemoryError, match=r"tile 2 .*361,024 more .*638,976.*'x'"):
        tp.simulate(graph, {x: 2})
    assert tp.simulate(graph).peak_bytes.tolist() == [250_000] * 4


@pytest.mark.parametrize("name", sorted(set(tp.errors.__all__) - {"TilepadError"}))
def test_every_error_is_also_a_built_in(name):
    error = getattr(tp.errors, name)
    assert issubclass(error, tp.TilepadError)
    assert any(hasattr(builtins, base.__name__) for base in error.__mro__[:-3])
