"""Seeded random chains of views, pads, mappings and copies, against the oracle."""

import numpy as np
import pytest

import tilepad as tp
from tests.oracle import Twin, World, as_intervals
from tilepad import memo
from tilepad.compiler import analysis
from tilepad.mapping import layout
from tilepad.views import boxes, resolve


def check_copy_to_result(seed):
    world = World(seed)
    x = world.variable()
    src = world.chain(x, world.view)
    mapping, homes = world.result_mapping(src)
    y = Twin(tp.ops.copy(src.tensor, mapping=mapping), world.new_ids(world.read(src.ids), homes))
    for _ in range(world.rng.integers(3)):  # Afterwards, so that EDGE and Like have to follow.
        world.remap(world.chain(x, world.rearrange, most=3))

    result = tp.run(world.graph, world.inputs)

    for twin in (x, src, y):
        np.testing.assert_array_equal(result[twin.tensor], world.read(twin.ids), strict=True)
        found = world.graph.get_tile_mapping(twin.tensor).to_array()
        np.testing.assert_array_equal(found, world.owners(twin.ids))
    expected = world.traffic(zip(world.owners(y.ids).flat, src.ids.flat, strict=True))
    profile = result.profile
    np.testing.assert_array_equal([profile.bytes_sent, profile.bytes_received], expected)
    assert profile.cycles == sum(profile.phase_cycles.values())
    assert profile.sync_cycles.min() >= 0


@pytest.mark.parametrize("seed", range(600))
def test_copy_of_a_random_view(seed):
    check_copy_to_result(seed)


@pytest.mark.parametrize("seed", range(600, 700))
def test_work_done_in_tiny_chunks_is_still_exact(seed, monkeypatch):
    monkeypatch.setattr(boxes, "_CHUNK_ROWS", 40)
    monkeypatch.setattr(resolve, "_MOST_ROWS", 60)
    monkeypatch.setattr(layout, "_CELLS_AT_ONCE", 3)
    memo.forget()
    check_copy_to_result(seed)


@pytest.mark.parametrize("seed", range(700, 1000))
def test_the_count_is_the_same_where_it_tracks_no_rereads(seed, monkeypatch):
    world = World(seed)
    src = world.chain(world.variable(), world.view)
    tp.ops.copy(src.tensor, mapping=world.result_mapping(src)[0])
    with_marks = tp.simulate(world.graph)
    monkeypatch.setattr(analysis, "_FEW_ELEMENTS", 0)
    memo.forget()
    assert tp.simulate(world.graph) == with_marks


@pytest.mark.parametrize("seed", range(200))
def test_copy_into_a_view_that_may_overlap_its_source(seed):
    world = World(seed)
    x = world.variable((5, 6, 4))
    dst = world.chain(x, world.rearrange)
    pool = world.chain(x, world.pad, most=2)
    size = min(dst.ids.size, pool.ids.size)
    if size < dst.ids.size:
        dst = Twin(dst.tensor.flatten()[:size], dst.ids.ravel()[:size])
    src_ids = pool.ids.ravel()[::-1][:size].reshape(dst.ids.shape)
    tp.ops.copy(pool.tensor.flatten()[::-1][:size].reshape(dst.ids.shape), dst.tensor)

    result = tp.run(world.graph, world.inputs)

    expected = np.array(world.values, world.dtype)
    expected[dst.ids] = world.read(src_ids)
    np.testing.assert_array_equal(result[x.tensor], expected[x.ids])
    traffic = world.traffic(zip(world.owners(dst.ids).flat, src_ids.flat, strict=True))
    np.testing.assert_array_equal(
        [result.profile.bytes_sent, result.profile.bytes_received], traffic
    )


@pytest.mark.parametrize("seed", range(300))
def test_a_mapping_costs_the_same_however_it_is_spelled(seed):
    world = World(seed)
    x = world.variable()
    src = world.chain(x, world.view, most=3)
    mapping = world.result_mapping(src)[0]
    if isinstance(mapping, tp.mapping.Like):  # It brings a storage, which an array cannot spell.
        mapping = tp.mapping.Stored(mapping)
    y = tp.ops.copy(src.tensor, mapping=mapping)
    graph, expected = world.graph, tp.simulate(world.graph)

    found = {t: graph.get_tile_mapping(t) for t in (x.tensor, y)}
    arrays = {t: mapping.to_array() for t, mapping in found.items()}
    assert tp.simulate(graph, found) == expected
    assert tp.simulate(graph, arrays) == expected
    assert (
        tp.simulate(graph, {t: as_intervals(a, world.tiles) for t, a in arrays.items()}) == expected
    )
    assert tp.simulate(graph, {t.T: a.T for t, a in arrays.items()}) == expected
