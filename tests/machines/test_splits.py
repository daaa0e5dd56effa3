"""Models on several IPUs: `split=`, and the choice that is made without it."""

import itertools
import json
import pickle

import attrs
import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import tilepad as tp
from benchmarks.transformer import transformer
from tests.onnx_door.models import model, onnx_runtime
from tests.report.test_details import assert_adds_up
from tilepad.cli import main
from tilepad.graph import recorder_of
from tilepad.onnx import load
from tilepad.splitting.cuts import _least_worst
from tilepad.splitting.moved import Moved, on_first_ipus

TILES = 8
SPLITS = ("ops", "replicas", "pipeline")
RNG = np.random.default_rng(0)


def machine(ipus, **fields):

    return attrs.evolve(tp.Target.mk2(ipus, TILES), **fields)


def weights(*shape):
    return (RNG.normal(size=shape) / 8).astype("float32")


def dense(widths, batch=64):
    """One layer from each width to the next."""
    names = ["x", *(f"h{i}" for i in range(len(widths) - 2)), "y"]
    body = " ".join(f"{b} = MatMul({a}, w{a})" for a, b in itertools.pairwise(names))
    held = {
        f"w{a}": weights(*pair) for a, pair in zip(names, itertools.pairwise(widths), strict=False)
    }
    return model(body, f"float[{batch},{widths[0]}] x", **held)


def residual(batch=6):
    """The input and a weight are each read at both ends, and the batch is baked into a Reshape."""
    return model(
        """a = Conv<pads=[1,1,1,1]>(x, w) b = Relu(a) c = Conv<pads=[1,1,1,1]>(b, v)
        d = Add(c, b) e = Conv<pads=[1,1,1,1]>(d, w) f = Add(e, x)
        g = Reshape(f, rows) y = MatMul(g, u)""",
        f"float[{batch},8,10,10] x",
        w=weights(8, 8, 3, 3), v=weights(8, 8, 3, 3), u=weights(800, 4), rows=[batch, -1],
    )  # fmt: skip


def busy_ipus(profile):
    return np.flatnonzero(profile.compute_cycles.reshape(-1, TILES).any(axis=1)).tolist()


@pytest.mark.parametrize("ipus", [2, 3, 4])
@pytest.mark.parametrize("split", [None, *SPLITS])
def test_values_do_not_depend_on_the_split(split, ipus):
    made, x = residual(), weights(6, 8, 10, 10)
    alone, loaded = load(made, machine(1)), load(made, machine(ipus), split=split)
    found, expected = (tp.run(m.graph, {m.inputs["x"]: x})[m.outputs["y"]] for m in (loaded, alone))
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_allclose(found, onnx_runtime(made, {"x": x})[0], atol=1e-5)
    assert loaded.summary().split in ([split] if split else SPLITS)


@pytest.mark.parametrize("split", SPLITS)
def test_a_training_step_gives_the_same_weights_under_each_split(split):
    made, x, after = residual(), weights(6, 8, 10, 10), []
    for ipus in 1, 3:
        loaded = load(made, machine(ipus), split=split, trainable=True)
        loaded = loaded.with_training_step(optimizer="adam")
        result = tp.run(loaded.graph, {loaded.inputs["x"]: x})
        after.append(result[loaded.parameters["w"]])
    np.testing.assert_array_equal(*after)
    assert any(step.op == "all_reduce" for step in result.profile.steps) == (split == "replicas")
    summary = loaded.summary()
    assert summary.samples_per_second * summary.latency_seconds == pytest.approx(6, rel=0.2)


def test_like_layers_are_shared_evenly_and_batches_overlap():
    made = dense([128] * 7)
    alone, staged = load(made, machine(1)).summary(), load(made, machine(3), split="pipeline")
    summary = staged.summary()

    products = [step for step in summary.profile.steps if step.op == "matmul"]
    assert [step.spans[-1].ipu for step in products] == [0, 0, 1, 1, 2, 2]
    handovers = [step for step in summary.profile.steps if step.link_bytes]
    assert [step.link_bytes for step in handovers] == [64 * 128 * 4] * 2
    # The middle stage takes a batch in, works on it, and hands it on.
    middle = sum(step.cycles for step in (*handovers, *products[2:4]))
    assert summary.period_cycles == pytest.approx(middle)
    assert summary.samples_per_second > 2.5 * alone.samples_per_second
    assert summary.latency_seconds > alone.latency_seconds
    assert "pipeline: 3 stages" in str(summary)


def test_a_skip_connection_passes_through_each_stage_and_a_shared_weight_does_not():
    loaded = load(residual(), machine(4), split="pipeline")
    profile = tp.simulate(loaded.graph)
    assert busy_ipus(profile) == [0, 1, 2, 3]
    handovers = [step for step in profile.steps if step.link_bytes]
    assert [[span.ipu for span in step.spans] for step in handovers] == [[0, 1], [1, 2], [2, 3]]
    assert all(step.link_bytes % (6 * 800 * 4) == 0 for step in handovers)
    tiles = loaded.graph.get_tile_mapping(loaded.outputs["y"]).to_array()
    assert set((tiles // TILES).flat) == {3}


def test_cuts_keep_within_memory():
    """By time alone, the two wide layers at the end would share a stage, since their batch is small."""
    body = (
        "a = Erf(x) b = Erf(a) c = Erf(b) d = ReduceMean(c, axis) e = MatMul(d, w) y = MatMul(e, v)"
    )
    made = model(body, "float[1,16,400] x", axis=[1], w=weights(400, 400), v=weights(400, 400))

    def stages_of_products(bytes_per_tile):
        target = machine(2, bytes_per_tile=bytes_per_tile)
        profile = tp.simulate(load(made, target, split="pipeline").graph)
        return {step.spans[-1].ipu for step in profile.steps if step.op == "matmul"}

    assert stages_of_products(1_000_000) == {1}
    assert stages_of_products(140_000) == {0, 1}


@pytest.mark.parametrize("seed", range(20))
def test_cuts_are_the_best_of_all(seed):
    rng = np.random.default_rng(seed)
    cuts, parts = 8, rng.integers(1, 8)
    costs = np.where(np.tri(cuts), np.inf, rng.integers(1, 30, (cuts, cuts)))
    ways = (
        [0, *inner, cuts - 1] for inner in itertools.combinations(range(1, cuts - 1), parts - 1)
    )
    worst, path = _least_worst([costs] * parts)
    assert worst == min(max(costs[pair] for pair in itertools.pairwise(way)) for way in ways)
    assert len(path) == parts + 1
    assert max(costs[pair] for pair in itertools.pairwise(path)) == worst


@pytest.mark.parametrize("made", [residual(1), residual(5), dense([16, 400, 400, 8], batch=2)])
def test_the_default_is_the_best_split_and_more_ipus_never_lower_it(made):
    rates = [load(made, machine(ipus)).summary().samples_per_second for ipus in (1, 2, 3, 4)]
    assert rates == sorted(rates)
    each = (load(made, machine(4), split=split).summary() for split in SPLITS)
    assert rates[-1] >= max(summary.samples_per_second for summary in each)


def test_replicas_that_a_small_batch_leaves_over_take_later_batches():
    alone = load(residual(1), machine(1)).summary()
    summary = load(residual(2), machine(5), split="replicas").summary()
    assert summary.latency_seconds == alone.latency_seconds
    assert summary.samples_per_second == pytest.approx(4 * alone.samples_per_second)
    assert "2 batches at once, on 4 IPUs" in str(summary)


def test_a_batch_that_is_mixed_goes_whole_to_each_replica():
    made = model("y = Softmax<axis=0>(x)", "float[8,40] x")
    alone, summary = (
        load(made, machine(1)).summary(),
        load(made, machine(2), split="replicas").summary(),
    )
    assert summary.samples_per_second == pytest.approx(2 * alone.samples_per_second)
    assert "'y' mixes its samples" in summary.split_in_words


def test_the_split_is_chosen_again_when_ops_are_added():
    loaded = load(residual(), machine(2), split="replicas")
    assert busy_ipus(tp.simulate(loaded.graph)) == [0, 1]
    tp.ops.softmax(loaded.outputs["y"], 0)
    assert busy_ipus(tp.simulate(loaded.graph)) == [0]


def test_a_model_that_is_too_large_for_one_ipu_is_pipelined(tmp_path):
    onnx.save(transformer(4, 256, 4, 1000, 8), tmp_path / "model.onnx")
    assert not load(tmp_path / "model.onnx", machine(1)).summary().fits
    summary = load(tmp_path / "model.onnx", machine(2)).summary()
    assert (summary.split, summary.fits) == ("pipeline", True)


@pytest.mark.parametrize("split", [None, *SPLITS])
def test_a_split_model_can_be_mapped_pruned_optimized_saved_and_pickled(split, tmp_path):
    loaded = load(residual(), machine(2), split=split)
    graph, x, y = loaded.graph, loaded.inputs["x"], loaded.outputs["y"]
    before = tp.simulate(graph)
    assert tp.simulate(graph, outputs=y).cycles == before.cycles
    assert tp.simulate(pickle.loads(pickle.dumps(graph))) == before
    piled = tp.simulate(graph, {x: 0})
    assert piled.cycles != before.cycles
    graph.set_tile_mapping(x, 0)
    assert tp.simulate(graph) == piled
    found = tp.optimize(graph, effort=0.1)
    assert tp.simulate(graph, found.mappings).cycles == found.profile.cycles <= piled.cycles
    tp.save_mappings(tmp_path / "best.json", found.mappings)
    assert tp.simulate(graph, tp.load_mappings(tmp_path / "best.json", graph)) == found.profile


def test_a_mapping_that_needs_several_ipus_makes_the_default_cut_ops():
    loaded = load(residual(1), machine(2))
    assert loaded.summary({loaded.inputs["x"]: TILES + 1}).split == "ops"
    assert loaded.summary().split == "replicas"
    loaded.graph.set_tile_mapping(loaded.inputs["x"], TILES + 1)
    assert loaded.summary().split == "ops"


def test_the_command_line_says_which_split_it_took(tmp_path):
    onnx.save(residual(16), tmp_path / "m.onnx")
    (tmp_path / "small.toml").write_text(f"tiles_per_ipu = {TILES}")
    command = ["model", str(tmp_path / "m.onnx"), "--ipus=2", f"--target={tmp_path}/small.toml"]
    assert "replicas: 2 share each batch, 8 to an IPU" in CliRunner().invoke(main, command).output
    found = json.loads(CliRunner().invoke(main, [*command, "--split=pipeline", "--json"]).output)
    assert found["split"] == "pipeline"


@pytest.mark.parametrize("split", ["replica", 2, ["ops"]])
def test_an_unknown_split_is_refused(split):
    with pytest.raises(tp.TilepadError, match="unknown split"):
        load(residual(), split=split)


@pytest.mark.parametrize("seed", range(4))
def test_more_ipus_never_slow_a_random_model(seed):
    rng = np.random.default_rng(seed)
    made = dense(rng.choice([16, 64, 256], 4), batch=rng.integers(1, 13))

    def rate(ipus):
        loaded = load(made, machine(ipus), trainable=bool(seed % 2))
        return (loaded.with_training_step() if seed % 2 else loaded).summary().samples_per_second

    rates = [rate(ipus) for ipus in (2, 3, 4, 5)]
    assert rates == sorted(rates)


@pytest.mark.parametrize("batch", [1, 4])
def test_replicas_share_the_one_host_link(batch):
    loaded = load(dense([8, 8], batch), machine(4), split="replicas")
    tp.ops.stream_in(loaded.graph.add_host_tensor(500_000))
    summary = loaded.summary()
    rate = summary.profile.traffic_bytes["host"] * summary.samples_per_second / batch
    assert 0.9 < rate / summary.profile.target.host_bytes_per_second < 1.001


def test_a_block_of_ipus_is_honoured_or_refused():
    def with_block(split):
        loaded = load(residual(), machine(2), split=split)
        with loaded.graph.on_ipus(1):
            tp.ops.relu(loaded.outputs["y"])
        return loaded.summary()

    assert with_block(None).split == "ops"
    for split in "replicas", "pipeline":
        with pytest.raises(tp.TilepadError, match="made in on_ipus"):
            with_block(split)


def test_a_weight_with_several_uses_is_all_reduced_once():
    body = "a = MatMul(x, w) b = MatMul(a, w) y = MatMul(b, w)"
    made = model(body, "float[8,64] x", w=weights(64, 64))
    loaded = load(made, machine(2), split="replicas", trainable=True).with_training_step()
    assert loaded.summary().profile.traffic_bytes["link"] // (64 * 64 * 4) == 2


def test_having_been_simulated_does_not_change_the_split():
    def summary(looks):
        loaded = load(dense([64, 64, 64], 8), machine(4, bytes_per_tile=60_000))
        if looks:
            loaded.summary()
        loaded.graph.add_variable(150_000)
        return loaded.summary()

    assert summary(looks=True).profile == summary(looks=False).profile


def test_a_search_does_not_lower_a_pipelines_throughput():
    loaded = load(dense([64, 64, 128, 128, 32], 4), machine(3), split="pipeline")
    found = tp.optimize(loaded.graph, effort=0.1)
    assert loaded.summary(found.mappings).samples_per_second >= loaded.summary().samples_per_second


@pytest.mark.parametrize("split", SPLITS)
def test_messages_can_be_scheduled_under_each_split(split):
    graph = load(residual(), machine(3), split=split).graph
    quick, detailed = (tp.simulate(graph, detail=detail) for detail in ("ports", "messages"))
    np.testing.assert_array_equal(detailed.bytes_received, quick.bytes_received)


def test_a_stage_is_fused_as_it_would_be_on_a_machine_of_its_own():
    def cycles(ipus):
        made = model("a = MatMul(x, w) b = Relu(a) y = Tanh(b)", "float[1,16] x", w=weights(16, 64))
        loaded = load(made, machine(ipus), split="ops", trainable=True).with_training_step()
        if ipus > 1:
            recorder_of(loaded.graph).place_by(lambda p: Moved(p, lambda p: on_first_ipus(p, 1)))
        return tp.simulate(loaded.graph).cycles

    assert cycles(2) == cycles(1)


@pytest.mark.parametrize("split", ["replicas", "pipeline"])
def test_details_add_up_under_a_split(split):
    loaded = load(residual(2), tp.Target.mk2(3, 4), split=split, trainable=True)
    assert_adds_up(tp.simulate(loaded.with_training_step().graph))


def test_a_handover_is_not_blamed_on_the_op_after_it():
    body = "a = MatMul(x, w) b = Relu(a) c = MatMul(b, w) d = Relu(c) y = MatMul(d, w)"
    made = model(body, "float[64,64] x", w=weights(64, 64))
    loaded = load(made, tp.Target.mk2(5, 64), split="pipeline")
    crossing = [step for step in tp.simulate(loaded.graph).steps if step.link_bytes]
    assert {step.scope for step in crossing} == {("(handover)",)}
