import numpy as np
import pytest

import tilepad as tp
from tests.padding import cases
from tests.padding.cases import ERROR


def by_pad(x, widths, case):
    return tp.pad(x, widths, case.mode, **case.keywords)


def by_padder(x, widths, case):
    lower, upper = [low for low, _ in widths], [high for _, high in widths]
    return tp.Padder.for_mode(case.mode).get_padded_tensor(x, lower, upper)


@pytest.mark.parametrize(
    ("case", "door"),
    [
        (c, door)
        for c in cases.GEOMETRY
        for door in (by_pad, by_padder)
        if door is by_pad or not c.keywords
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_geometry(graph, case, door):
    padded = graph.add_constant(np.array(case.values, "int32"), name="a")
    if case.answer == ERROR:
        with pytest.raises(tp.TilepadError, match="axis 0 of 'a'"):
            door(padded, *case.pads, case)
        return
    for widths in case.pads:
        padded = door(padded, widths, case)
    copied = tp.ops.copy(padded)
    result = tp.run(graph)
    assert result[padded].tolist() == result[copied].tolist() == case.answer


@pytest.mark.parametrize("mode", cases.MODES)
def test_values_padded_by_nothing_are_no_alias_of_the_input(graph, mode):
    x, data = graph.add_variable(4, "int32"), np.array(cases.A, "int32")
    assert not np.shares_memory(tp.run(graph, {x: data})[tp.pad(x, 0, mode)], data)


def test_a_round_size_stays_intact():
    shape, widths = cases.ROUND_SIZE
    data = np.arange(1, np.prod(shape) + 1, dtype="int32").reshape(shape)
    graph = tp.Graph(tp.Target.mk2())
    y = tp.ops.copy(tp.pad(graph.add_constant(data), widths))
    np.testing.assert_array_equal(tp.run(graph)[y], np.pad(data, widths), strict=True)


@pytest.mark.parametrize("width", cases.ROUND_LENGTHS)
def test_a_round_width_stays_intact(graph, width):
    padded = tp.pad(graph.add_constant(cases.A), (width, 1), constant_values=7)
    assert tp.run(graph)[padded[width - 2 :]].tolist() == [7, 7, *cases.A, 7]


@pytest.mark.parametrize("mode", cases.MODES)
@pytest.mark.parametrize("layout", cases.LAYOUTS)
def test_any_layout_gives_the_same_values(graph, layout, mode):
    data = cases.LAYOUTS[layout]
    x = graph.add_variable(data.shape, data.dtype)
    copies = [tp.ops.copy(tp.pad(t, (1, 2), mode)) for t in (x, graph.add_constant(data))]
    result = tp.run(graph, {x: data})
    for y in copies:
        np.testing.assert_array_equal(result[y], np.pad(data, (1, 2), mode), strict=True)


def padded_with(x, value):
    return tp.pad(x, (1, 0), constant_values=value)[:1]


def padded_by_side(x, value):
    return tp.pad(x, 1, constant_values=(value, 0.5))[:1]


@pytest.mark.parametrize("door", [padded_with, padded_by_side, tp.ops.fill])
@pytest.mark.parametrize(("dtype", "value", "answer"), cases.FILLS)
def test_fill_values(graph, dtype, value, answer, door):
    x = graph.add_variable(1, dtype, name="x")
    if answer == ERROR:
        with pytest.raises(tp.TilepadError, match=f"'x'.*{value}.*{dtype}"):
            door(x, value)
        return
    filled = door(x, value)
    assert tp.run(graph)[filled].tobytes() == np.array(answer, dtype).tobytes()
