"""`simulate(graph, detail="messages")`, against the quick model and the laws of a port."""

import itertools
import json
import statistics

import numpy as np
import pytest

import tilepad as tp
from benchmarks import exchanges
from tests.damage import damaged
from tests.oracle import World
from tilepad.planning import exchanges as scheduling
from tilepad.report.step import Activity


def check_against_the_ports(graph):
    """Returns both profiles."""
    quick, detailed = tp.simulate(graph), tp.simulate(graph, detail="messages")
    assert detailed.cycles == sum(detailed.phase_cycles.values())
    for ours, theirs in zip(detailed.steps, quick.steps, strict=True):
        spans = {span.ipu: span for span in ours.spans}
        moved = {kind: np.zeros(graph.target.num_tiles, int) for kind in ("send", "receive")}
        for tile, activities in ours.timelines.items():
            span = spans[tile // graph.target.tiles_per_ipu]
            synced = span.start_cycle + span.sync_cycles
            for kind, by_tile in moved.items():
                own = [each for each in activities if each.kind == kind]
                by_tile[tile] = sum(each.size_bytes for each in own)
                times = [time for each in own for time in (each.start_cycle, each.end_cycle)]
                times = [synced, *times, synced + span.exchange_cycles]
                assert times == sorted(times), "a port carries one message at a time"
                assert all(
                    8 * (each.end_cycle - each.start_cycle) >= each.size_bytes for each in own
                )
        np.testing.assert_array_equal(moved["send"], theirs.by_tile["bytes_sent"])
        np.testing.assert_array_equal(moved["receive"], theirs.by_tile["bytes_received"])
    return quick, detailed


def test_random_ops_move_the_same_bytes_in_about_the_same_time():
    cases = [*itertools.product(exchanges.KINDS, [8, 32, 128], [0])]
    cases += [
        (kind, 1472, 0) for kind in (exchanges.stencil, exchanges.transpose, exchanges.broadcast)
    ]
    errors = []
    for case in cases:
        quick, detailed = check_against_the_ports(exchanges.random_graph(*case))
        if cycles := detailed.phase_cycles["exchange"]:
            errors.append(abs(quick.phase_cycles["exchange"] / cycles - 1))
    assert statistics.median(errors) <= 0.1


def test_a_product_of_a_tensor_with_itself_takes_as_long_as_one_of_two():
    cycles = []
    for right in 0, 1:
        graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=64))
        factors = [graph.add_variable((96, 96), mapping=tp.mapping.Blocks()) for _ in range(2)]
        tp.ops.matmul(factors[0], factors[right])
        cycles.append([each.cycles for each in check_against_the_ports(graph)])
    assert cycles[0] == cycles[1]


def test_random_views_move_the_same_bytes():
    for seed in range(60):
        world = World(seed)
        source = world.chain(world.variable(), world.view)
        tp.ops.copy(source.tensor, mapping=world.result_mapping(source)[0])
        check_against_the_ports(world.graph)


def overlapping_reads():
    """Tile 0 holds 30 words. Tile 2 reads the first 20, and tile 4 the last 20."""
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=6))
    x = graph.add_variable(30, "float32", mapping=0)
    a, b = (graph.add_variable(20, "float32", mapping=tile) for tile in (2, 4))
    tp.ops.copy_many([(x[:20], a), (x[10:], b)])
    return graph


def test_what_two_tiles_read_is_one_message():
    timelines = tp.simulate(overlapping_reads(), detail="messages").steps[0].timelines
    # After a sync of 90, three messages of 10 words and a fragment. Each arrives 59 cycles later.
    assert [(each.start_cycle, each.end_cycle) for each in timelines[0]] == [
        (90, 101),
        (101, 112),
        (112, 123),
    ]
    assert sorted(each.partners for each in timelines[0]) == [(2,), (2, 4), (4,)]
    for tile in 2, 4:
        starts = [each.start_cycle + 59 for each in timelines[0] if tile in each.partners]
        assert timelines[tile] == tuple(Activity("receive", t, t + 11, 40, (0,)) for t in starts)
    assert list(timelines) == [0, 2, 4]


def whole_program(*, fuse, ipus):
    graph = tp.Graph(tp.Target.mk2(ipus, tiles_per_ipu=8), fuse=fuse)
    x = tp.ops.stream_in(graph.add_host_tensor((24, 24)))
    with graph.repeat(0):
        tp.ops.copy(x.T)
    with graph.repeat(1000):
        tp.ops.copy(tp.ops.stencil(tp.pad(x, 1, "wrap"), np.ones((3, 3))) * 2 + x.T, x)
    ends = tp.ops.sum(x, 0), tp.ops.copy(x.flip(0))
    for ipu in range(ipus):
        with graph.on_ipus([ipu]):
            w = graph.add_variable((24, 24))
            tp.ops.copy(w.T) @ ends[1]
    tp.ops.stream_out(ends[0])
    return graph


@pytest.mark.parametrize(("fuse", "ipus"), [(False, 1), (True, 1), (False, 2), (True, 3)])
def test_fusing_loops_streams_and_several_ipus(fuse, ipus):
    quick, detailed = check_against_the_ports(whole_program(fuse=fuse, ipus=ipus))
    assert detailed.cycles == pytest.approx(quick.cycles, rel=0.1)
    assert any(step.merged for step in detailed.steps) == fuse
    if ipus == 1:
        assert detailed.cycles == sum(step.total_cycles for step in detailed.steps)


def test_each_replica_has_its_timelines():
    onnx = pytest.importorskip("onnx")
    net = onnx.parser.parse_model("""<opset_import: ["": 18]>
        net (float[3, 1, 16, 16] x) => (float[] y) <float[1, 1, 2, 2] w = {1, 2, 3, 4}> {
            y = Conv(x, w)
        }""")
    target = tp.Target.mk2(3, tiles_per_ipu=4)
    model = pytest.importorskip("tilepad.onnx").load(net, target, split="replicas", trainable=True)
    _, detailed = check_against_the_ports(model.with_training_step().graph)
    assert "all_reduce" in {step.op for step in detailed.steps}


def test_streams_in_the_background():
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=16), io_tiles=2)
    frames, results = (graph.add_host_tensor((64, 64)) for _ in range(2))
    with graph.repeat(10):
        tp.ops.stream_out(tp.ops.exp(tp.ops.stream_in(frames).T), results)
    quick, detailed = check_against_the_ports(graph)
    assert detailed.cycles == pytest.approx(quick.cycles, rel=0.1)


def test_timelines_are_saved_and_loaded(tmp_path):
    profile, path = tp.simulate(whole_program(fuse=True, ipus=2), detail="messages"), tmp_path / "p"
    profile.save(path)
    loaded = tp.Profile.load(path)
    assert loaded == profile
    assert [step.timelines for step in loaded.steps] == [step.timelines for step in profile.steps]


def test_damaged_timelines_are_refused_or_harmless(tmp_path):
    path, refused = tmp_path / "profile.json", 0
    tp.simulate(overlapping_reads(), detail="messages").save(path)
    original = path.read_bytes()
    for seed in range(80):
        path.write_bytes(damaged(original, seed))
        try:
            profile = tp.Profile.load(path)
        except tp.errors.FormatError:
            refused += 1
            continue
        assert all(step.timelines is not None for step in profile.steps if step.packed_messages)
    assert refused > 25


def test_the_trace_has_tracks_for_each_tile(tmp_path):
    tp.simulate(overlapping_reads(), detail="messages").save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    tracks = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    slices = [(tracks[e["tid"]], e["name"]) for e in events if "tiles" in e.get("args", {})]
    expected = [("tile 0 sends", "send")] * 3 + [("tile 2", "receive"), ("tile 4", "receive")] * 2
    assert sorted(slices) == sorted(expected)


def test_the_quick_model_has_no_timelines():
    with pytest.raises(tp.errors.InputError, match='detail="messages"'):
        _ = tp.simulate(overlapping_reads()).steps[0].timelines


def test_an_unknown_detail_is_refused():
    with pytest.raises(tp.errors.InputError, match="Did you mean 'messages'"):
        tp.simulate(overlapping_reads(), detail="message")


def test_too_many_messages_are_refused_before_any_is_listed(monkeypatch):
    graph = tp.Graph(tp.Target.mk2())
    x = graph.add_variable((1472, 1472), mapping=tp.mapping.Blocks((1472, 1)))
    tp.ops.copy(x.T, mapping=tp.mapping.Blocks((1472, 1)))
    monkeypatch.delattr(scheduling, "list_messages")
    with pytest.raises(
        tp.errors.LimitError, match=f'{1472 * 1471:,} .* 2,000,000 .*detail="ports"'
    ):
        tp.simulate(graph, detail="messages")


def test_the_parts_of_a_multicast_count_towards_the_limit(monkeypatch):
    monkeypatch.setattr(scheduling, "MAX_MESSAGES", 3)
    with pytest.raises(tp.errors.LimitError, match="at least 4 messages"):
        tp.simulate(overlapping_reads(), detail="messages")


@pytest.mark.parametrize(
    ("lengths", "wait"),
    [
        ((100, 100), 0),  # Fragments of one length keep the ports in step.
        ((110, 90), 20),  # The longest less the shortest.
        ((160, 40), 40),  # The long one's sender has only 40 words for others.
    ],
)
def test_the_quick_model_waits_for_a_sender_that_has_other_receivers(lengths, wait):
    """Tiles 0 and 2 each send to tiles 4 and 6, the long message to one and the short to the other."""
    graph, pairs = tp.Graph(tp.Target.mk2(tiles_per_ipu=8)), []
    for sender, receivers in (0, (4, 6)), (2, (6, 4)):
        for length, receiver in zip(lengths, receivers, strict=True):
            pairs.append([graph.add_variable(length, mapping=tile) for tile in (sender, receiver)])
    tp.ops.copy_many(pairs)
    assert tp.simulate(graph).phase_cycles["exchange"] == 200 + 2 + wait + 59


def test_the_quick_model_waits_for_a_fragment_and_not_for_its_whole_message():
    """As above, but the long messages are 4 rows of 30 words, and the short ones 2 rows of 25."""
    graph, pairs = tp.Graph(tp.Target.mk2(tiles_per_ipu=8)), []
    for sender, receivers in (0, (4, 6)), (2, (6, 4)):
        for (rows, length), receiver in zip([(4, 30), (2, 25)], receivers, strict=True):
            source = graph.add_variable((rows, 40), mapping=sender)[:, :length]
            pairs.append([source, graph.add_variable((rows, length), mapping=receiver)])
    tp.ops.copy_many(pairs)
    assert tp.simulate(graph).phase_cycles["exchange"] == 170 + 6 + (30 - 25) + 59


def test_the_quick_model_has_no_wait_for_senders_with_nothing_else_to_do():
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=8))
    ends = [(160, 0), (40, 2)]
    tp.ops.copy_many([[graph.add_variable(n, mapping=tile) for tile in (s, 4)] for n, s in ends])
    for detail in "ports", "messages":
        assert tp.simulate(graph, detail=detail).phase_cycles["exchange"] == 200 + 2 + 59
