import numpy as np
import pytest

import tilepad as tp


@pytest.mark.parametrize(
    ("src", "dst"),
    [
        (np.s_[:-1], np.s_[1:]),
        (np.s_[1:], np.s_[:-1]),
        (np.s_[::-1], np.s_[:]),
        (np.s_[::2], np.s_[1::2]),
        (np.s_[0], np.s_[5]),
        (np.s_[:0], np.s_[6:]),
    ],
)
def test_a_copy_reads_everything_before_it_writes(graph, src, dst):
    x, data = graph.add_variable(6, "int64", mapping=tp.mapping.Blocks()), np.arange(6)
    tp.ops.copy(x[src], x[dst])
    expected = data.copy()
    expected[dst] = data[src]
    assert tp.run(graph, {x: data})[x].tolist() == expected.tolist()


def test_a_copy_keeps_the_values_of_its_time(graph):
    x = graph.add_variable(3, "int32")
    tp.ops.fill(x, 1)
    y = tp.ops.copy(x)
    tp.ops.fill(x[1:], 2)
    tp.ops.fill(y[:1], 3)
    result = tp.run(graph)
    assert (result[x].tolist(), result[y].tolist()) == ([1, 2, 2], [3, 1, 1])


def test_a_copy_into_two_variables(graph):
    a, b = graph.add_variable(2, "int64"), graph.add_variable(3, "int64")
    tp.ops.copy(graph.add_constant(np.arange(5)), tp.concat([a, b[::-1]]))
    result = tp.run(graph)
    assert (result[a].tolist(), result[b].tolist()) == ([0, 1], [4, 3, 2])


def test_the_inside_of_a_padded_view_can_be_written(graph):
    padded = tp.pad(graph.add_variable(2, "int32"), 1, constant_values=7)
    tp.ops.fill(padded[1:-1], 3)
    assert tp.run(graph)[padded].tolist() == [7, 3, 3, 7]


@pytest.mark.parametrize(("from_tensor", "received"), [(False, [0, 0, 0, 0]), (True, [2, 2, 2, 0])])
def test_a_fill_moves_only_a_tensor_value(graph, from_tensor, received):
    x = graph.add_variable(8, "int16", mapping=tp.mapping.Blocks([4]))
    tp.ops.fill(x, graph.add_constant(np.int16(5), mapping=3) if from_tensor else 5)
    result = tp.run(graph)
    assert (result[x].tolist(), result.profile.bytes_received.tolist()) == ([5] * 8, received)
