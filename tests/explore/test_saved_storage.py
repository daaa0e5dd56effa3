"""Saved mappings hold storage."""

import itertools
import json

import numpy as np
import pytest

import tilepad as tp
from tests.damage import damaged
from tilepad.errors import FormatError
from tilepad.mapping import BlockCyclic, Blocks, Like, Linear, Planned, Stored

STORAGES = [
    {"order": (1, 0)},
    {"multiples": {-1: 4}},
    {"order": (1, 0), "group": (0, 4), "multiples": {1: 2}},
    {"halo": 1},
    {"halo": (1, 2), "order": (1, 0), "multiples": {0: 4}},
]
every_storage = pytest.mark.parametrize("storage", STORAGES, ids=str)


def build():
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    x = graph.add_variable((10, 7), "float16", name="x")
    other = graph.add_variable((10, 7), "float16", name="other", mapping=Blocks((2, 2)))
    turned = graph.add_variable((7, 10), "float16", name="turned", mapping=Blocks((1, 4)))
    view = x.T
    tp.ops.stencil(tp.pad(x, 1), np.ones((3, 3)), name="y", mapping=Blocks((2, 2)))
    tp.ops.copy(view, turned)
    return graph, x, other, turned, view


@pytest.fixture
def path(tmp_path):
    return tmp_path / "mappings.json"


def reloaded(path, graph, mappings):
    """The mappings as a twin of the graph loads them, having checked that they cost the same."""
    tp.save_mappings(path, mappings)
    twin = build()[0]
    loaded = tp.load_mappings(path, twin)
    assert tp.simulate(twin, loaded) == tp.simulate(graph, mappings) != tp.simulate(graph)
    return list(loaded.values())


@pytest.mark.parametrize(
    "stored",
    [
        *(Stored(tiles, **s) for tiles, s in itertools.product([Blocks(), Planned()], STORAGES)),
        Stored(Linear(2, 3, 1), **STORAGES[2]),
        Stored(Stored(BlockCyclic((2, 3)), order=(1, 0)), multiples={0: 3}),
    ],
    ids=str,
)
def test_stored_round_a_stock_strategy_loads_back_equal(path, stored):
    graph, x, *_ = build()
    assert reloaded(path, graph, {x: stored}) == [stored]


@every_storage
def test_stored_round_any_other_mapping_costs_the_same_once_loaded(path, storage):
    graph, x, other, turned, view = build()
    snapshot = graph.get_tile_mapping(other)
    for tiles in 2, snapshot, snapshot.to_array(), Like(other), Like(turned.T):
        reloaded(path, graph, {x: Stored(tiles, **storage)})
    for tiles in 2, Blocks(), Like(turned):
        reloaded(path, graph, {view: Stored(tiles, **storage)})


def test_a_transposed_view_still_sets_the_order_beneath_it_or_leaves_it(path):
    graph, _, _, turned, view = build()
    snapshot = graph.get_tile_mapping(turned)
    for mapping in Like(turned), snapshot, snapshot.to_array(), 2:
        reloaded(path, graph, {view: mapping})


@pytest.mark.parametrize("tiles", [2, np.arange(70) // 20], ids=["tile", "array"])
def test_a_view_in_no_single_order_costs_the_same_once_loaded(path, tiles):
    graph, x, *_ = build()
    tp.ops.copy(view := x.T.flatten())
    tp.save_mappings(path, {view: tiles})
    assert tp.simulate(graph, tp.load_mappings(path, graph)) == tp.simulate(graph, {view: tiles})


@every_storage
@pytest.mark.parametrize("shape", [(10, 7), (14, 5)])
def test_a_snapshot_keeps_its_storage_even_that_of_a_reshape(path, storage, shape):
    source, x, *_ = build()
    source.set_tile_mapping(x.reshape(shape), Stored(Blocks((2, 2)), **storage))
    snapshot = source.get_tile_mapping(x)
    graph, x, *_ = build()
    assert reloaded(path, graph, {x: snapshot}) == [snapshot]


@pytest.fixture
def saved(path):
    """A file with a snapshot that has a storage, and then a `Stored`."""
    graph, x, other, *_ = build()
    graph.set_tile_mapping(x, Stored(Blocks((2, 2)), **STORAGES[-1]))
    tp.save_mappings(path, {x: graph.get_tile_mapping(x), other: Stored(**STORAGES[2])})
    return path


@pytest.mark.parametrize(
    ("entry", "field", "value", "cause"),
    [
        (0, "shape", [10, 8], "storage is for the shape"),
        (0, "shape", [-10, -7], "storage is for the shape"),
        (0, "order", [1, 1], "order must name each axis once"),
        (0, "order", [-1, 0], "no storage"),
        (0, "group", [0, 0], "group must be"),
        (0, "multiples", [0, 1], "multiples must be at least 1"),
        (0, "multiples", [4], "no storage"),
        (0, "halo", [1, 3], "no layout of the stored shape"),
        (0, "halo", [1, 0.5], "0.5 is no int"),
        (0, "blocks", [], "blocks"),
        (0, "blocks", [[0, 12], [0, 4]], "blocks"),
        (0, "blocks", [[0, 2], [0, 4]], "ghost cells|halo"),
        (1, "order", [0, 1, 2], "order has 3 entries"),
        (1, "group", [5, 2], "group names axis 5"),
        (1, "halo", -1, "halo cannot be negative"),
    ],
)
def test_a_damaged_storage_is_refused_with_its_cause(saved, entry, field, value, cause):
    document = json.loads(saved.read_text())
    content = document["mappings"][entry]["value"]
    content.get("storage", content)[field] = value
    saved.write_text(json.dumps(document))
    with pytest.raises(FormatError, match=f"damaged.*({cause})"):
        tp.load_mappings(saved, build()[0])


def test_random_damage_gives_a_tilepad_error_or_mappings_that_simulate(saved):
    whole, graph, refused = saved.read_bytes(), build()[0], 0
    for seed in range(200):
        saved.write_bytes(damaged(whole, seed))
        try:
            tp.simulate(graph, tp.load_mappings(saved, graph))
        except tp.TilepadError:
            refused += 1
    assert refused > 150
