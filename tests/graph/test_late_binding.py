"""`Like` and EDGE padding follow their source."""

import contextlib

import numpy as np
import pytest

import tilepad as tp
from tilepad.graph import recorder_of
from tilepad.mapping import Blocks, Like
from tilepad.planning import placement


def tiles(tensor):
    return tensor.graph.get_tile_mapping(tensor).to_array().tolist()


def test_like_follows_and_a_snapshot_stays(graph):
    x = graph.add_variable(4, mapping=Blocks([4]))
    follower = graph.add_variable(4, mapping=Like(x[::-1]))
    snapshot = graph.add_variable(4, mapping=graph.get_tile_mapping(x))
    graph.set_tile_mapping(x[:2], 3)
    assert (tiles(x), tiles(follower), tiles(snapshot)) == (
        [3, 3, 2, 3],
        [3, 2, 3, 3],
        [0, 1, 2, 3],
    )


def test_edge_padding_follows_its_nearest_element(graph):
    x = graph.add_variable((2, 2), mapping=0)
    padded = tp.pad(x, [(1, 2), (2, 1)], mapping_method="EDGE")
    owners = np.array([[3, 1], [0, 2]])
    graph.set_tile_mapping(x, owners)
    assert tiles(padded) == np.pad(owners, [(1, 2), (2, 1)], "edge").tolist()


def test_like_follows_the_mappings_of_one_call(graph):
    padded = tp.pad(x := graph.add_variable(4, "uint8", mapping=0), 1, mapping_method="EDGE")
    tp.ops.copy(padded, mapping=Like(padded))
    assert tp.simulate(graph, {x: 2}).peak_bytes.tolist() == [0, 0, 12 + 30, 0]  # And a vertex


@pytest.mark.parametrize(
    ("method", "ends"),
    [("ZERO", (0, 0)), ("EDGE", (2, 3)), ("LOCAL", (-1, -1)), ("NONE", (-1, -1))],
)
def test_a_method_re_places_only_the_padding(graph, method, ends):
    padded = tp.pad(graph.add_variable(2, mapping=np.array([2, 3])), 1, mapping_method="ZERO")
    graph.set_tile_mapping(padded, tp.MappingMethod[method])
    assert tiles(padded) == [ends[0], 2, 3, ends[1]]


def test_unmapped_padding_can_be_mapped_by_hand(graph):
    padded = tp.pad(graph.add_variable(2, "int32", mapping=1), (3, 0), mapping_method="NONE")
    tp.ops.copy(padded, mapping=1)
    graph.set_tile_mapping(padded[:3], 2)
    assert tp.simulate(graph).bytes_sent.tolist() == [0, 0, 12, 0]


def test_padding_of_an_empty_source_is_linear(graph):
    padded = tp.pad(graph.add_variable(0, "float32", mapping=3), (128, 0), mapping_method="EDGE")
    assert tiles(padded) == np.repeat(range(4), 32).tolist()


def test_a_circle_is_refused_until_a_link_is_cut(graph):
    a = graph.add_variable(2, name="a", mapping=1)
    b = graph.add_variable(2, name="b", mapping=Like(a))
    c = graph.add_variable(2, name="c", mapping=Like(b))
    with pytest.raises(tp.TilepadError, match="'a' follows 'c' follows 'b' follows 'a'"):
        graph.set_tile_mapping(a, Like(c))
    graph.set_tile_mapping(b, 2)
    graph.set_tile_mapping(a, Like(c))
    assert tiles(a) == [2, 2]


def test_a_circle_through_edge_padding_is_refused(graph):
    x = graph.add_variable(2, name="x")
    with pytest.raises(tp.TilepadError, match=r"circle.*padding for 'x'"):
        graph.set_tile_mapping(x, Like(tp.pad(x, 2, mapping_method="EDGE")[:2]))


def test_a_chain_of_thousands_of_likes(graph):
    first = last = graph.add_variable(4, mapping=0)
    for _ in range(3001):
        last = graph.add_variable(4, mapping=Like(last[::-1]))
    graph.set_tile_mapping(first, np.arange(4))
    assert tiles(last) == [3, 2, 1, 0]
    with pytest.raises(tp.TilepadError, match="circle"):
        graph.set_tile_mapping(first, Like(last))


def with_edge_padding(x):
    padded = tp.pad(x, 1)
    x.graph.set_tile_mapping(padded, tp.MappingMethod.EDGE)
    return padded[2:] + padded[:-2]


def with_edge_padding_and_plans(x):
    return tp.ops.max_pool(with_edge_padding(x), (1,))


def with_a_follower(x):
    y = x.graph.add_variable(x.shape)
    x.graph.set_tile_mapping(y, Like(x))
    return y


def with_a_part_like_another(x):
    x.graph.set_tile_mapping(x[:1], Like(x.graph.add_variable(1)))
    return x


def with_a_look(x):
    x.graph.get_tile_mapping(x)
    return tp.ops.relu(x)


@pytest.mark.parametrize(
    "grow",
    [
        *(with_edge_padding, with_edge_padding_and_plans, with_a_follower),
        *(with_a_part_like_another, with_a_look),
    ],
)
def test_a_mapping_takes_no_more_work_in_a_longer_graph(graph, grow, monkeypatch):
    calls, leaders = [], placement._leaders
    monkeypatch.setattr(placement, "_leaders", lambda *args: calls.append(0) or leaders(*args))
    monkeypatch.setattr(recorder_of(graph), "_program", lambda: pytest.fail("copied the program"))
    x, work = graph.add_variable(16), []
    for _ in range(30):
        calls.clear()
        x = grow(x)
        work.append(len(calls))
    assert 0 < work[-1] <= work[3]


@pytest.mark.parametrize("seed", range(30))
def test_kept_layouts_are_those_that_a_fresh_look_finds(graph, seed):
    rng, tensors = np.random.default_rng(seed), [graph.add_variable(6) for _ in range(3)]
    for _ in range(25):
        a, b = (tensors[i] for i in rng.integers(len(tensors), size=2))
        method, part = rng.choice(["ZERO", "EDGE", "LOCAL"]), slice(rng.integers(2) * 3, None)
        with contextlib.suppress(tp.errors.MappingError):
            match rng.integers(6):
                case 0:
                    tensors.append(a + b)
                case 1:
                    tensors.append(tp.pad(a, (2, -2), mapping_method=method))
                case 2:
                    graph.set_tile_mapping(a, tp.MappingMethod.EDGE)
                case 3:
                    graph.set_tile_mapping(a[part], Like(b[::-1][part]))
                case _:
                    graph.set_tile_mapping(a[part], int(rng.integers(4)))
        fresh = placement.Placement(recorder_of(graph).placement().program)
        assert all(graph.get_tile_mapping(x) == fresh.snapshot(x.view) for x in tensors)


def grown(seed, looks):
    """A graph built by random calls, which `looks` at every mapping after each of them."""
    rng, graph = np.random.default_rng(seed), tp.Graph(tp.Target.mk2(tiles_per_ipu=6))
    refused = []
    for _ in range(3):
        graph.add_variable((48, 48), mapping=tp.mapping.Planned())
    for call in range(14):
        a, b = (graph.tensors[i] for i in rng.integers(len(graph.tensors), size=2))
        mapping = [Like(b), Like(b.T), Blocks(), tp.mapping.Planned(), 3][rng.integers(5)]
        try:
            match rng.integers(5):
                case 0:
                    a @ b
                case 1:
                    tp.pad(a, (1, -1)) + b
                case 2:
                    graph.add_variable((48, 48), mapping=mapping)
                case _:
                    graph.set_tile_mapping(a, mapping)
        except tp.errors.MappingError:
            refused.append(call)
        if looks:
            list(map(graph.get_tile_mapping, graph.tensors))
    return refused, list(map(graph.get_tile_mapping, graph.tensors)), tp.simulate(graph)


@pytest.mark.parametrize("seed", range(40))
def test_looking_at_mappings_changes_none_and_no_circle_slips_through(seed):
    assert grown(seed, looks=True) == grown(seed, looks=False)
