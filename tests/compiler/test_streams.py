"""Streams in the background, on tiles that are set aside for them."""

import itertools

import attrs
import numpy as np
import pytest

import tilepad as tp
from tilepad.graph import recorder_of
from tilepad.passes.host_order import host_data

CHIP = tp.Target.mk2(tiles_per_ipu=64)
ROUNDS, FRAME = 1000, (64, 64)
TRANSFER = 11_718 + 2_724  # 8.81 us, and 16,384 bytes at 8 GB/s, in cycles of 1.33 GHz.


def frames(layers, *, target=CHIP, mapping=None, rounds=ROUNDS, lag=None, **options):
    """With a `lag`, each result is written over the frame that many rounds on."""
    graph = tp.Graph(target, **options)
    source = graph.add_host_tensor((rounds + 1, *FRAME), name="source")
    results = source if lag is not None else graph.add_host_tensor(source.shape, name="results")
    gain = graph.add_variable(FRAME, name="gain", mapping=mapping)

    def body(i, carry):
        x = tp.ops.stream_in(source[i]) * gain
        for _ in range(layers):
            x = tp.ops.gelu(x)
        tp.ops.stream_out(x, results[i + (lag or 0)])
        return carry

    tp.loop(rounds, body, ())
    return graph, source, results, gain


def on_the_ipu(profile):
    return sum(step.total_cycles for step in profile.steps)


def test_by_default_a_round_takes_the_longer_of_compute_and_stream():
    for layers in 1, 30:
        serial = tp.simulate(frames(layers, io_tiles=0)[0])
        compute = on_the_ipu(serial) / ROUNDS - 2 * (90 + TRANSFER)
        assert serial.cycles == on_the_ipu(serial)
        overlapped = tp.simulate(frames(layers)[0])
        assert 1 <= overlapped.cycles / ROUNDS / max(compute, TRANSFER) < 1.1
        assert overlapped.traffic_bytes["host"] == serial.traffic_bytes["host"]


@pytest.mark.parametrize("fuse", [False, True])
def test_only_the_first_and_last_transfers_show_behind_enough_compute(fuse):
    profile = tp.simulate(frames(30, io_tiles=4, fuse=fuse)[0])
    assert profile.cycles == TRANSFER + on_the_ipu(profile) + TRANSFER
    # Each of 4 tiles hands over 1,024 words, in 15 fragments or 16, with 59 of latency.
    assert 1024 + 15 + 59 <= profile.steps[0].exchange_cycles <= 1024 + 16 + 59
    assert "14,441 cycles in the background, with 4 of" in profile.explain()


def test_the_tiles_set_aside_hold_two_buffers_a_stream_and_do_not_compute():
    graph, *_, gain = frames(3, io_tiles=4)
    profile = tp.simulate(graph)
    assert profile.peak_bytes[60:].min() > 0
    assert profile.memory_bytes["buffers"][60:].tolist() == [2 * 2 * 4096] * 4
    assert profile.memory_bytes["variables"][60:].sum() == profile.compute_cycles[60:].sum() == 0
    assert profile.host_bytes[:60].sum() == 0
    mapped = graph.get_tile_mapping(gain)
    assert tp.simulate(graph, {gain: mapped}) == profile == tp.padding_cost(graph).profile


def test_get_tile_mapping_agrees_with_the_profile_when_tiles_are_set_aside_by_default():
    graph, *_, gain = frames(3)
    held = tp.simulate(graph).memory_bytes["variables"]
    assert held[-1] == 0
    tiles = graph.get_tile_mapping(gain).to_array()
    np.testing.assert_array_equal(held, 4 * np.bincount(tiles.ravel(), minlength=64))


def test_every_message_of_the_exchange_with_those_tiles_can_be_scheduled():
    graph = frames(30, io_tiles=4)[0]
    quick, detailed = tp.simulate(graph), tp.simulate(graph, detail="messages")
    assert detailed.cycles == TRANSFER + on_the_ipu(detailed) + TRANSFER
    assert detailed.cycles == pytest.approx(quick.cycles, rel=0.02)


def test_no_value_changes():
    data, found = np.random.default_rng(0).normal(size=(4, *FRAME)).astype("float32"), []
    for io_tiles in 0, 5, None:
        graph, source, results, gain = frames(1, rounds=3, lag=1, io_tiles=io_tiles)
        result = tp.run(graph, {source: data, gain: data[0]})
        assert result.profile == tp.simulate(graph)
        found.append(result[results])
    np.testing.assert_array_equal(found[1:], [found[0]] * 2)


def test_a_frame_that_the_round_before_wrote_is_waited_for():
    in_place, chained = (tp.simulate(frames(30, lag=lag, io_tiles=4)[0]) for lag in (0, 1))
    assert in_place.cycles == on_the_ipu(in_place) + 2 * TRANSFER
    assert chained.cycles == on_the_ipu(chained) + 2 * ROUNDS * TRANSFER
    assert "that is no quicker" in tp.simulate(frames(30, lag=1)[0]).explain()


def test_one_ipu_waits_for_what_another_streams_out():
    graph = tp.Graph(tp.Target.mk2(ipus=2, tiles_per_ipu=4))
    tp.ops.stream_in(tp.ops.stream_out(graph.add_variable(FRAME, mapping=0)), mapping=7)
    assert tp.simulate(graph).cycles == 90 + 2 * TRANSFER


@pytest.mark.parametrize("mapping", [63, tp.mapping.Blocks((8, 8))])
@pytest.mark.parametrize("io_tiles", [None, 2])
def test_a_mapping_that_leaves_no_tiles_free_is_kept_and_named(mapping, io_tiles):
    profile = tp.simulate(frames(3, mapping=mapping, io_tiles=io_tiles)[0])
    assert profile.cycles == tp.simulate(frames(3, mapping=mapping, io_tiles=0)[0]).cycles
    assert "the mapping of 'gain' leaves too few free" in profile.explain()


def test_a_grid_that_leaves_a_few_tiles_free_gives_up_those():
    profile = tp.simulate(frames(3, mapping=tp.mapping.Blocks((7, 9)))[0])
    assert np.flatnonzero(profile.host_bytes).tolist() == [63]


def test_more_tiles_are_set_aside_for_large_buffers_and_none_if_the_rest_would_overflow():
    profile = tp.simulate(frames(30, target=attrs.evolve(CHIP, bytes_per_tile=4000))[0])
    assert np.count_nonzero(profile.host_bytes) * 4000 > 4 * 16_384
    profile = tp.simulate(frames(30, target=attrs.evolve(CHIP, bytes_per_tile=2200))[0])
    assert "would not fit on the rest" in profile.explain()


def test_only_ipus_that_stream_lose_tiles():
    graph = tp.Graph(tp.Target.mk2(ipus=2, tiles_per_ipu=8), io_tiles=2)
    with graph.repeat(10):
        with graph.on_ipus([1]):
            x = tp.ops.relu(tp.ops.stream_in(graph.add_host_tensor(FRAME)))
        with graph.on_ipus([0]):
            tp.ops.relu(tp.ops.copy(x))
    profile = tp.simulate(graph)
    assert np.flatnonzero(profile.compute_cycles == 0).tolist() == [14, 15]


def test_frames_that_python_unrolls_overlap_too_and_share_their_buffers():
    graph = tp.Graph(CHIP, io_tiles=4)
    source = graph.add_host_tensor((6, *FRAME))
    for frame in range(6):
        x = tp.ops.stream_in(source[frame])
        with graph.repeat(50):
            tp.ops.gelu(x)
    profile = tp.simulate(graph)
    assert profile.cycles == TRANSFER + on_the_ipu(profile)
    assert profile.memory_bytes["buffers"][60:].tolist() == [2 * 4096] * 4


@pytest.mark.parametrize("io_tiles", [-1, 64, 1.5, "2"])
def test_impossible_numbers_of_tiles_are_refused(io_tiles):
    with pytest.raises(tp.TilepadError, match="io_tiles"):
        tp.Graph(CHIP, io_tiles=io_tiles)


@pytest.mark.parametrize("seed", range(60))
def test_a_stream_waits_whenever_it_reads_what_was_written_before(seed):
    """One read and one write in two loops, against trying every pair of rounds."""
    rng = np.random.default_rng(seed)
    counts, writes_first = rng.integers(1, 4, 2).tolist(), bool(rng.integers(2))
    read, write = ([20 + int(rng.integers(3)), *rng.integers(-2, 4, 2).tolist()] for _ in "rw")
    is_plain = seed % 2  # The views move alike, and never turn back.
    if is_plain:
        read[1:] = write[1:] = counts[1], 1

    def row(terms, i, j):
        return terms[0] + terms[1] * i + terms[2] * j

    graph = tp.Graph(CHIP)
    host, x = graph.add_host_tensor((50, 2)), graph.add_variable(2)

    def body(i, j):
        for writes in writes_first, not writes_first:
            if writes:
                tp.ops.stream_out(x, host[row(write, i, j)])
            else:
                tp.ops.stream_in(host[row(read, i, j)])
        return ()

    tp.loop(counts[0], lambda i, _: tp.loop(counts[1], lambda j, _: body(i, j), ()), ())
    rounds = list(itertools.product(*map(range, counts)))
    must_wait = any(
        row(write, *early) == row(read, *late)
        and (early < late or (early == late and writes_first))
        for early, late in itertools.product(rounds, rounds)
    )
    waits = bool(host_data(recorder_of(graph).placement().program))
    assert waits == must_wait if is_plain else waits >= must_wait


def test_buffers_that_overflow_their_tiles_are_blamed_on_io_tiles():
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=16), io_tiles=1)
    frames = graph.add_host_tensor(200_000)
    with graph.repeat(10):
        tp.ops.gelu(tp.ops.stream_in(frames))
    with pytest.raises(tp.TileMemoryError, match="more io_tiles"):
        tp.simulate(graph)
