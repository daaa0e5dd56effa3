"""Traffic between chips and with the host."""

import collections
import itertools

import numpy as np
import pytest

import tilepad as tp
from tests.internals import last_lowered
from tests.oracle import NOWHERE, World


@pytest.mark.parametrize("seed", range(150))
def test_links_pairs_and_distances_equal_a_brute_force_count(seed):
    world = World(seed, "float32", ipus=1 + seed % 4, tiles_per_column=2)
    src = world.chain(world.variable(), world.view)
    mapping, readers = world.random_mapping(src.ids.shape)
    tp.ops.copy(src.tensor, mapping=mapping)
    target = world.graph.target
    per_ipu, ring = target.tiles_per_ipu, -(-target.tiles_per_ipu // 2)

    reads = {(t, i, world.owner(i)) for t, i in zip(readers.flat, src.ids.flat, strict=True)}
    reads = {(t, i, owner) for t, i, owner in reads if owner not in (t, NOWHERE)}
    link, paired, columns = np.zeros((3, world.tiles), int)
    between, crossings = np.zeros((world.tiles,) * 2, int), {}
    for tile, element, owner in reads:
        between[owner, tile] += 4
        mate = tile - tile % per_ipu + (tile % per_ipu ^ 1)
        paired[tile] += mate // per_ipu == tile // per_ipu and (mate, element, owner) in reads
        if owner // per_ipu == tile // per_ipu:
            apart = abs(owner % per_ipu // 2 - tile % per_ipu // 2)
            columns[tile] = max(columns[tile], min(apart, ring - apart))
        else:
            link[tile] += 4
            crossings.setdefault((owner // per_ipu, tile // per_ipu), set()).add(element)

    profile = tp.simulate(world.graph)
    (step,) = last_lowered(world.graph).steps
    _, receive = step.send_and_receive
    np.testing.assert_array_equal(profile.traffic_between_tiles, between)
    np.testing.assert_array_equal(profile.link_bytes, link)
    np.testing.assert_array_equal([receive.paired_words, receive.columns], [paired, columns])
    assert {(t.source, t.destination): t.size_bytes for t in step.transfers} == {
        ends: 4 * len(ids) for ends, ids in crossings.items()
    }
    assert profile.sync_cycles.min() >= 0


@pytest.mark.parametrize("seed", range(20))
def test_messages_on_links_equal_a_brute_force_count(seed):
    rng, ipus = np.random.default_rng(seed), 2 + seed % 3
    graph = tp.Graph(tp.Target.mk2(ipus, tiles_per_ipu=5))
    owners, readers = rng.integers(5 * ipus, size=(2, 30)), rng.integers(5 * ipus, size=(2, 2, 30))
    tensors = [graph.add_variable(30, mapping=tiles).broadcast_to(2, 30) for tiles in owners]
    tp.ops.copy(tp.concat(tensors), mapping=readers.reshape(4, 30))

    most = collections.Counter()
    for tile, source in itertools.product(range(5 * ipus), range(ipus)):
        senders = {(k, owners[k, i]) for k, _, i in np.argwhere(readers == tile)}
        messages = sum(owner // 5 == source != tile // 5 for _, owner in senders)
        most[source, tile // 5] = max(most[source, tile // 5], messages)
    (step,) = last_lowered(graph).steps
    assert {(t.source, t.destination): t.most_messages for t in step.transfers} == +most


@pytest.mark.parametrize("mapping", [tp.mapping.Linear(), tp.mapping.Blocks()])
def test_stock_mappings_keep_neighbours_on_one_chip(mapping):
    graph = tp.Graph(tp.Target.mk2(ipus=4))
    x = graph.add_variable((2048, 2048), mapping=mapping)
    tp.ops.stencil(tp.pad(x, 1), np.ones((3, 3)), mapping=mapping)
    traffic = tp.simulate(graph).traffic_bytes
    assert 0 < traffic["link"] < 0.03 * traffic["on-chip"]


def test_work_on_separate_ipus_overlaps():
    graph = tp.Graph(tp.Target.mk2(ipus=2, tiles_per_ipu=2))
    results = [tp.ops.exp(graph.add_variable(5000, mapping=tile)) for tile in (0, 2)]
    assert tp.simulate(graph).cycles == tp.simulate(graph, outputs=results[0]).cycles


def test_streams_carry_values_and_take_no_tile_memory(graph):
    batches = graph.add_host_tensor((3, 2, 100_000), "int8", name="batches")
    x = tp.ops.stream_in(batches[1, :, :4000])
    out = tp.ops.stream_out((x + 1)[::-1])
    data = np.random.default_rng(0).integers(100, size=batches.shape)

    result = tp.run(graph, {batches: data})

    np.testing.assert_array_equal(result[out], data[1, ::-1, :4000] + 1)
    profile = result.profile
    assert profile.traffic_bytes == {"on-chip": 0, "link": 0, "host": 16_000}
    assert (profile.bytes_received.tolist(), profile.bytes_sent.tolist()) == ([2000] * 4,) * 2
    assert profile.peak_bytes.tolist() == [4000 + 2 * 10 + 30] * 4  # Two streams, and an add
    assert profile.steps[0].exchange_cycles == pytest.approx(1.33e9 * (8.81e-6 + 8000 / 8e9), abs=2)
    assert "the host link carries 8 KB" in profile.explain()


def test_only_streams_reach_the_host(graph):
    host, x = graph.add_host_tensor(4, name="h"), graph.add_variable(4, name="x")
    for call in (
        lambda: tp.ops.stream_in(x),
        lambda: tp.ops.stream_out(host),
        lambda: tp.ops.stream_out(x, x),
    ):
        with pytest.raises(tp.TilepadError, match="stream_out the other way"):
            call()
    tp.ops.copy(host)
    with pytest.raises(tp.TilepadError, match="'h' is on the host"):
        tp.simulate(graph)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_more_ipus_add_to_a_halo_step_what_they_did_on_hardware(dtype):
    def blur(ipus):
        graph = tp.Graph(tp.Target.mk1(ipus))
        x = graph.add_variable((500 * ipus, 1000, 4), dtype, mapping=tp.mapping.Blocks())
        padded = tp.pad(x, [(1, 1), (1, 1), (0, 0)], mapping_method="LOCAL")
        tp.ops.stencil(padded, np.ones((3, 3, 1)), mapping=tp.mapping.Like(x))
        return tp.simulate(graph)

    one, two, four = map(blur, (1, 2, 4))
    assert [p.cycles - one.cycles for p in (two, four)] == pytest.approx([5800, 8000], rel=0.1)


def test_the_profile_says_when_tiles_wait_for_messages():
    graph = tp.Graph(tp.Target.mk2(ipus=2, tiles_per_ipu=4))
    tp.ops.copy(graph.add_variable(3, mapping=np.arange(3)), mapping=4)
    assert "0 to 1 carries 12 B, and a tile waits for 3 messages" in tp.simulate(graph).explain()


@pytest.mark.parametrize("ipus", [1, 2, 3, 4, 5, 7, 8, 16])
@pytest.mark.parametrize("shape", [(64, 64), (4, 900), (40, 90, 3), (200,), (3, 2)])
def test_blocks_by_ipu_are_boxes_that_touch_only_across_a_link(shape, ipus):
    graph = tp.Graph(tp.Target.mk2(ipus, tiles_per_ipu=4))
    x = graph.add_variable(shape, mapping=tp.mapping.BlocksByIpu())
    chips = graph.get_tile_mapping(x).to_array() // 4
    for chip in np.unique(chips):
        places = np.argwhere(chips == chip)
        assert len(places) == np.prod(np.ptp(places, axis=0) + 1)
    if max(shape) < ipus:
        return
    assert len(np.unique(chips)) == ipus
    for axis in range(len(shape)):
        a, b = (np.delete(chips, end, axis) for end in (0, -1))
        assert ((a // 2 == b // 2) | (abs(a - b) == 2)).all()


@pytest.mark.parametrize("ipus", [4, 6, 16])
def test_a_periodic_border_costs_a_long_domain_no_more_link_time_than_a_halo(ipus):
    def link_cycles(mode):
        graph = tp.Graph(tp.Target.mk2(ipus, tiles_per_ipu=4))
        x = graph.add_variable((4000 * ipus, 2000), "int8", mapping=tp.mapping.BlocksByIpu())
        padded = tp.pad(x, {0: 20}, mode)
        tp.ops.stencil(padded, np.ones((41, 1), int), mapping=tp.mapping.Like(x))
        return tp.simulate(graph, allow_overflow=True).steps[0].link_cycles

    assert 0 < link_cycles("wrap") == link_cycles("edge")
