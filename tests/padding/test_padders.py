import numpy as np
import pytest

import tilepad as tp


class WallAndMirror(tp.Padder):
    def get_padding_tensor(self, t, dim, size, is_low):
        padder = tp.ValuePadder(-1, "ZERO") if is_low else tp.SymmetricPadder()
        return padder.get_padding_tensor(t, dim, size, is_low)


class FarEdge(tp.Padder):
    def get_padding_tensor(self, t, dim, size, is_low):
        return (t.slice(dim, -1, None) if is_low else t.slice(dim, 0, 1)).tile(dim, size)


@pytest.mark.parametrize(
    ("padder", "values", "sent", "received"),
    [
        # The wall is on tile 0, which reads it. Tile 3 holds 4, and needs 3 and 2.
        (WallAndMirror(), [-1, -1, 1, 2, 3, 4, 4, 3, 2], [0, 4, 4, 0], [0, 0, 0, 8]),
        # Each end gets the other's element once, however often it repeats it.
        (FarEdge(), [4, 4, 1, 2, 3, 4, 1, 1, 1], [4, 0, 0, 4], [4, 0, 0, 4]),
    ],
)
def test_a_subclass_gets_values_and_exact_bytes(graph, padder, values, sent, received):
    x = graph.add_constant(np.array([1, 2, 3, 4], "int32"), mapping=np.arange(4))
    y = tp.ops.copy(tp.pad(x, (2, 3), padder), mapping=np.array([0, 0, 0, 1, 2, 3, 3, 3, 3]))
    result = tp.run(graph)
    assert result[y].tolist() == values
    assert result.profile.bytes_sent.tolist() == sent
    assert result.profile.bytes_received.tolist() == received


def test_a_subclass_gets_corners_and_crops(graph):
    x = graph.add_constant([[1, 2], [3, 4]])
    found = tp.run(graph)[WallAndMirror().get_padded_tensor(x, [1, -1], [1, 2])]
    assert found.tolist() == [[-1, -1, -1], [2, 2, 1], [4, 4, 3], [4, 4, 3]]


def test_the_hook_sees_positive_sizes_and_an_axis_not_yet_padded(graph):
    calls = []

    class Spy(FarEdge):
        def get_padding_tensor(self, t, dim, size, is_low):
            calls.append((t.shape, dim, size, is_low))
            return super().get_padding_tensor(t, dim, size, is_low)

    Spy().get_padded_tensor(graph.add_variable((2, 3, 4)), [1, 0, -1], [2, 0, 3])
    assert calls == [((2, 3, 4), 0, 1, True), ((2, 3, 4), 0, 2, False), ((5, 3, 4), 2, 3, False)]


@pytest.mark.parametrize("hook", [lambda t: t, lambda t: None, lambda t: np.zeros(1)])
def test_a_hook_that_gives_the_wrong_thing_is_named(graph, hook):
    class Broken(tp.Padder):
        def get_padding_tensor(self, t, dim, size, is_low):
            return hook(t)

    with pytest.raises(tp.TilepadError, match=r"Broken.*\(1,\).*axis 0 of 'x'"):
        tp.pad(graph.add_variable(4, name="x"), 1, Broken())


def test_a_tensor_value_is_read_at_run_time_and_multicast(graph):
    x = graph.add_constant(np.array([1, 2], "int32"), mapping=np.array([0, 1]))
    value = graph.add_variable(1, "int32", mapping=3)
    padded = tp.ValuePadder(value).get_part_padded_tensor(x, -1, 2, 2)
    y = tp.ops.copy(padded, mapping=tp.mapping.Blocks([2]))
    for given in (7, -8):
        result = tp.run(graph, {value: [given]})
        assert result[y].tolist() == [given, given, 1, 2, given, given]
    assert result.profile.bytes_sent.tolist() == [0, 0, 0, 4]
    assert result.profile.bytes_received.tolist() == [4, 4, 0, 0]
