"""Work that grew with the elements would never finish here, and recursion would overflow."""

import numpy as np
import pytest

import tilepad as tp
from tests.padding.cases import MODES

DEPTH = 3000


def test_views_of_2_to_the_40_elements(graph):
    x = graph.add_variable((2**20, 2**20), "uint8")
    assert x.T[::-2, None, 5:].shape == (2**19, 1, 2**20 - 5)
    assert tp.concat([x, x.flip(0)], 1).flatten().size == 2**41
    for mode in MODES:
        assert tp.pad(x, 3, mode).reshape(2, -1).shape == (2, (2**20 + 6) ** 2 // 2)
    with pytest.raises(tp.TileMemoryError):
        tp.simulate(graph)


def test_a_slice_of_2_to_the_40_elements_runs(graph):
    huge = graph.add_constant(np.arange(4)).broadcast_to(2**38, 4).T.flatten()
    y = tp.ops.copy(huge[2**39 - 2 : 2**39 + 2])
    assert (huge.size, tp.run(graph)[y].tolist()) == (2**40, [1, 1, 2, 2])


@pytest.mark.parametrize("start", [0, 10**11 - 4, 2 * 10**11 - 8])
@pytest.mark.parametrize(
    ("mode", "period"),
    [
        ("reflect", [0, 1, 2, 3, 2, 1]),
        ("symmetric", [0, 1, 2, 3, 3, 2, 1, 0]),
        ("wrap", [0, 1, 2, 3]),
    ],
)
def test_a_slice_of_a_pad_of_width_10_to_the_11(graph, mode, period, start):
    padded = tp.pad(graph.add_constant(np.arange(4, dtype="int32"), mapping=0), 10**11, mode)
    y = tp.ops.copy(padded[start : start + 12], mapping=1)
    result = tp.run(graph)
    assert padded.shape == (2 * 10**11 + 4,)
    assert result[y].tolist() == [period[(start + i - 10**11) % len(period)] for i in range(12)]
    assert result.profile.bytes_received.tolist() == [0, 16, 0, 0]


@pytest.mark.parametrize(
    ("padder", "expected"),
    [(tp.EdgePadder(), [1, 1, 2, 2]), (tp.ValuePadder(7, "LOCAL"), [7, 1, 2, 7])],
    ids=["edge", "unstored constant"],
)
def test_a_slice_of_one_value_repeated_10_to_the_11_times(graph, padder, expected):
    y = tp.ops.copy(tp.pad(graph.add_constant([1, 2]), 10**11, padder)[10**11 - 1 : 10**11 + 3])
    assert tp.run(graph)[y].tolist() == expected


def test_a_copy_of_a_whole_huge_view_is_refused(graph):
    tp.ops.copy(tp.pad(graph.add_variable(4, name="x"), 10**11, "reflect"), name="y")
    with pytest.raises(tp.TilepadError, match="'y'"):
        tp.simulate(graph)


@pytest.mark.parametrize(
    "step",
    [
        pytest.param(lambda lib, t: t[::-1].T, id="turn"),
        pytest.param(lambda lib, t: t.T.reshape(3, 4), id="shuffle"),
        pytest.param(lambda lib, t: lib.pad(t, ((0, 0), (1, 0)), "wrap")[:, :-1], id="roll"),
        pytest.param(lambda lib, t: lib.concat([t[1:], t[:1]]), id="concat"),
    ],
)
def test_a_chain_of_thousands_of_views(graph, step):
    expected = np.arange(12).reshape(3, 4)
    view = graph.add_constant(expected, mapping=expected % 4)
    for _ in range(DEPTH + 1):
        view, expected = step(tp, view), step(np, expected)
    y = tp.ops.copy(view)
    assert tp.run(graph)[y].tolist() == expected.tolist()
    assert graph.get_tile_mapping(view).to_array().tolist() == (expected % 4).tolist()


@pytest.mark.parametrize("mode", MODES)
def test_a_chain_of_thousands_of_pads(graph, mode):
    expected = np.arange(1, 5)
    view = graph.add_constant(expected)
    for _ in range(2000):
        view, expected = tp.pad(view, (0, 1), mode), np.pad(expected, (0, 1), mode)
    y = tp.ops.copy(view)
    assert tp.run(graph)[y].tolist() == expected.tolist()
