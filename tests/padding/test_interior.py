"""`interior=`, against NumPy's assignment into strided slices."""

import pickle

import numpy as np
import pytest

import tilepad as tp
from tilepad.errors import PaddingError, TilepadError
from tilepad.views.padding_mask import count_padding
from tilepad.views.resolve import resolve_whole

MODES = ["constant", "edge", "reflect", "symmetric", "wrap"]


def dilated(x, gaps, value=0):
    shape = [max(0, n + (n - 1) * gap) for n, gap in zip(x.shape, gaps, strict=True)]
    result = np.full(shape, value, x.dtype)
    result[tuple(slice(None, None, gap + 1) for gap in gaps)] = x
    return result


def expected(x, widths, gaps, mode, value=0):
    options = {"constant_values": value} if mode == "constant" else {}
    padded = np.pad(dilated(x, gaps, value), np.maximum(widths, 0), mode, **options)
    ends = zip(widths, padded.shape, strict=True)
    return padded[tuple(slice(max(-low, 0), n + min(high, 0)) for (low, high), n in ends)]


def draw(seed):
    rng = np.random.default_rng(seed)
    mode = MODES[seed % 5]
    shape = rng.integers(mode != "constant", 5, rng.integers(1, 5))
    x = 1 + np.arange(shape.prod(), dtype="float32").reshape(shape)
    gaps = rng.integers(0, 4, x.ndim).tolist()
    crops = [0 if mode == "wrap" else min(n // 2, 3) for n in dilated(x, gaps).shape]
    return x, [rng.integers(-crop, 4, 2).tolist() for crop in crops], gaps, mode


@pytest.mark.parametrize("seed", range(40))
def test_arrays_and_tensors_equal_numpy(seed, graph):
    x, widths, gaps, mode = draw(seed)
    options = {"constant_values": -7} if mode == "constant" else {}
    wanted = expected(x, widths, gaps, mode, *options.values())
    out = np.empty(wanted.shape[::-1], x.dtype).T
    view = tp.pad(graph.add_constant(x), widths, mode, interior=gaps, **options)
    operator = tp.PadOperator(widths, mode, interior=gaps, **options)
    for found in (
        tp.pad(x, widths, mode, interior=gaps, **options),
        tp.pad(np.asfortranarray(x), widths, mode, interior=gaps, out=out, **options),
        tp.pad(x.astype(object), widths, mode, interior=gaps, **options).astype(x.dtype),
        pickle.loads(pickle.dumps(operator))(x),
        tp.run(graph)[view],
    ):
        np.testing.assert_array_equal(found, wanted, strict=True)


@pytest.mark.parametrize("seed", range(20))
def test_the_gradient_sums_over_each_elements_places(seed, graph):
    x, widths, gaps, mode = draw(seed)
    numbers = expected(x, widths, gaps, mode).astype(int)
    grad = np.random.default_rng(seed).integers(-9, 9, numbers.shape).astype("float32")
    wanted = np.bincount(numbers.ravel(), grad.ravel(), 1 + x.size)[1:].reshape(x.shape)
    tensor = tp.pad_backward(graph.add_constant(grad), widths, mode, interior=gaps)
    np.testing.assert_array_equal(tp.run(graph)[tensor], wanted)
    for dtype in ("float16", "float32"):
        found = tp.pad_backward(grad.astype(dtype), widths, mode, interior=gaps)
        np.testing.assert_array_equal(found, wanted)


def test_many_axes_keep_the_order_of_interior_and_then_edges():
    x, modes = np.arange(1, 129).reshape((2,) * 7), ["constant"] * 6 + ["reflect"]
    wanted = np.pad(dilated(x, [1] * 6 + [0], 9), [(1, 0)] * 6 + [(0, 0)], constant_values=9)
    wanted = np.pad(wanted, [(0, 0)] * 6 + [(1, 0)], "reflect")
    found = tp.pad(x, (1, 0), modes, interior=[1] * 6 + [0], constant_values=9)
    np.testing.assert_array_equal(found, wanted)


def test_gaps_keep_the_bits_of_their_value():
    assert np.signbit(tp.pad([1.0, 2], 0, interior=1, constant_values=-0.0)).tolist() == [0, 1, 0]
    assert tp.pad([1, 2], (-1, -1), interior=2, out=np.ones(2, int)).tolist() == [0, 0]


def test_a_mode_that_is_no_view_sees_the_zeros():
    assert tp.pad([3.0, 6], 1, "mean", interior=1).tolist() == [3, 3, 0, 6, 3]


def test_each_axis_may_have_its_own_value_or_mode():
    x = np.array([[1, 2], [3, 4]])
    found = tp.pad(x, 0, interior=1, constant_values=[[8], [9]])
    assert found.tolist() == [[1, 9, 2], [8, 9, 8], [3, 9, 4]]
    found = tp.pad(x, 0, ["constant", "edge"], interior=1, constant_values=8)
    assert found.tolist() == [[1, 0, 2], [8, 0, 8], [3, 0, 4]]


def test_the_value_may_be_a_tensor(graph):
    x, value = graph.add_constant(np.float32([1, 2, 3])), graph.add_variable(())
    y = tp.ops.copy(tp.pad(x, (1, 0), interior=1, constant_values=value))
    assert tp.run(graph, {value: 7})[y].tolist() == [7, 1, 7, 2, 7, 3]


@pytest.mark.parametrize(
    ("method", "tiles"), [("zero", [2, 0, 0, 3]), ("edge", [2, 2, 2, 3]), ("none", [1, 1, 1, 1])]
)
def test_a_mapping_method_places_the_gaps(graph, method, tiles):
    x = graph.add_variable(2, mapping=2)
    graph.set_tile_mapping(x[1], 3)
    padded = tp.pad(x, 0, interior=2, constant_values=5, mapping_method=method)
    if method == "none":
        graph.set_tile_mapping(padded, 1)
    y = tp.ops.copy(padded)
    assert graph.get_tile_mapping(padded).to_array().tolist() == tiles
    assert tp.run(graph, {x: [1, 2]})[y].tolist() == [1, 5, 5, 2]


def test_the_boxes_do_not_grow_with_the_size(graph):
    def boxes(n):
        padded = tp.pad(
            graph.add_variable((3, n, n)), ((0, 0), (2, -1), (1, 1)), interior=(0, 1, 2)
        )
        return sum(len(found) for _, found in resolve_whole(padded.view))

    assert boxes(10) == boxes(5000) < 30


def test_the_gaps_are_borders(graph):
    x = graph.add_variable((20, 30))
    padded = tp.pad(x, 1, interior=(1, 2))
    tp.ops.copy(padded)
    assert count_padding(padded.view) == padded.size - x.size
    borders = tp.padding_cost(graph)["borders"]
    assert borders.bytes == 4 * (padded.size - x.size)
    assert borders.cycles > 0


@pytest.mark.parametrize("interior", [-1, (1, -1), (1, 1, 1), (), 1.5, "1", [[1, 1]], 2**62])
def test_a_bad_interior_is_refused(graph, interior):
    for x in (np.ones((3, 3)), graph.add_variable((3, 3))):
        for function in (tp.pad, tp.pad_backward):
            with pytest.raises(TilepadError):
                function(x, 0, interior=interior)


def test_what_has_no_one_meaning_is_refused():
    with pytest.raises(PaddingError, match="two constant_values"):
        tp.pad(np.ones(3), 1, interior=1, constant_values=(1, 2))
    with pytest.raises(PaddingError, match="within a gap"):
        tp.pad_backward(np.ones(4), 0, interior=1)
