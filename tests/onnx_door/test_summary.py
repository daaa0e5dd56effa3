"""`Model.summary`. Each piece of advice is followed, to see that it helps."""

import json
import math

import attrs
import numpy as np
import pytest
from onnx import helper

import tilepad as tp
from tests.onnx_door.models import SMALL, model
from tilepad.onnx import load
from tilepad.onnx.modules import modules_of, recorded_modules
from tilepad.planning import compiling

CHIP = tp.Target.mk2(tiles_per_ipu=64)


def convs(batch=2, channels=16, names="abcde"):
    """Conv, Relu, Conv, Relu, and a view."""
    body = """
        f = Conv<pads=[1,1,1,1]>(x, v) g = Relu(f) h = Conv<pads=[1,1,1,1]>(g, w) i = Relu(h)
        y = Flatten(i)"""
    weights = np.ones((channels, channels, 3, 3), "f4")
    made = model(body, f"float[{batch},{channels},14,14] x", v=weights, w=2 * weights)
    for node, name in zip(made.graph.node, names, strict=True):
        node.name = name
    return made


def summary_of(batch=2, channels=16, target=CHIP, **options):
    return load(convs(batch, channels), target, **options).summary()


def test_its_figures_are_those_of_the_profile():
    loaded = load(convs(batch=3), SMALL, fuse=False)
    mappings = {loaded.inputs["x"]: 0}
    summary, profile = loaded.summary(mappings), tp.simulate(loaded.graph, mappings)
    assert summary.profile == profile != tp.simulate(loaded.graph)
    assert summary.latency_seconds == profile.cycles / SMALL.clock_hz
    assert summary.samples_per_second == pytest.approx(3 * SMALL.clock_hz / profile.cycles)
    assert summary.fits
    assert sum(summary.memory_bytes.values()) == profile.peak_bytes.max()
    assert dict(summary.padding) == dict(tp.padding_cost(loaded.graph, mappings))

    by_name = profile.to_pandas("step").groupby("name")["cycles"].sum()
    by_kind = [("Conv", by_name["a"] + by_name["c"]), ("Relu", by_name["b"] + by_name["d"])]
    assert list(summary.cycles_by_kind.items()) == by_kind
    assert summary.worst_layers[0].name == by_name.idxmax()
    assert json.loads(json.dumps(summary.record()))["cycles_by_kind"] == dict(by_kind)


def test_it_compiles_once(monkeypatch):
    calls, fused = [], compiling.fused
    monkeypatch.setattr(compiling, "fused", lambda placement: calls.append(1) or fused(placement))
    summary = summary_of(target=SMALL)
    assert summary.padding["borders"].bytes
    assert sum(layer.cycles for layer in summary.layers.rows) == summary.cycles
    assert len(calls) == 1


def test_repeated_blocks_are_grouped_and_plain_layers_are_not():
    def by_module(*names):
        summary = load(convs(names=[*names, "view"]), SMALL, fuse=False).summary()
        return summary.cycles_by_module, [layer.cycles for layer in summary.layers.rows]

    found, (a, b, c, d, _) = by_module("/h.0/fc/Conv", "/h.0/Relu", "/h.1/fc/Conv", "Relu")
    assert found == {"h.*.fc": a + c, "h.*": b, "(other)": d}
    found, (a, b, c, d, _) = by_module("/0/Conv", "/1/Relu", "/2/2.0/Conv", "/2/2.1/Relu")
    assert found == {"0": a, "1": b, "2.0": c, "2.1": d}
    found, (a, b, c, d, _) = by_module("/0.h.0.f/A", "/0.h.1.f/B", "/1.h.0.f/C", "/1.h.0.g/D")
    assert found == {"*.h.*.f": a + b + c, "*.h.*.g": d}
    found, (a, b, c, d, _) = by_module("/0.0/A", "/0.1/B", "/1.f/C", "/2.f/D")
    assert found == {"0.0": a, "0.1": b, "*.f": c + d}


def test_padding_that_wins_cycles_is_said_to_save_them():
    summary = summary_of(target=SMALL)
    padding = {**summary.padding, "storage": attrs.evolve(summary.padding["storage"], cycles=-1900)}
    text = str(attrs.evolve(summary, padding=padding))
    assert "; storage saves 1,900 cycles" in text
    assert "storage -" not in text


def test_modules_come_from_either_exporter():
    made = convs(names=["node_conv", "node_relu", "/layer1/layer1.0/conv/Conv", "/Relu", "call"])
    scopes = {0: "['', 'fc', 'fc.0', 'conv2d']", 1: "['', 'relu']", 4: "['', 'head', 'flatten']"}
    for place, text in scopes.items():
        helper.set_metadata_props(made.graph.node[place], {"pkg.torch.onnx.name_scopes": text})
    layers = [*(node.name for node in made.graph.node), "call/inner"]
    found = modules_of(layers, recorded_modules(made))
    assert list(found.values()) == ["fc.0", "", "layer1.0.conv", "", "head", "head"]
    assert load(made, SMALL).layers().rows[0].module == "fc.0"


def test_a_long_model_prints_on_one_screen_with_its_names_as_text():
    kinds = ["Relu", "Tanh", "Sigmoid", "Neg", "Abs", "Exp", "Erf", "Sqrt"] * 5
    body = " ".join(f"x{i + 1} = {kind}(x{i})" for i, kind in enumerate(kinds))
    made = model(f"{body} y = Identity(x{len(kinds)})", "float[1,64] x0")
    for i, node in enumerate(made.graph.node):
        node.name = f"/<b>[red]\x1b{i}/{node.op_type}"
    summary = load(made, SMALL, fuse=False).summary()
    text, html = str(summary), summary._repr_html_()
    assert len(text.splitlines()) <= 42
    assert text.startswith(f"Simulated    {summary.cycles:,} cycles")
    assert "3 more" in text
    assert "5 x " in text
    assert "<b>[red]\\x1b" in text
    assert "&lt;b&gt;" in html
    assert "<b>" not in html


@pytest.mark.parametrize(("given", "batch"), [("float x", 1), ("float[5,2] x", 5)])
def test_a_model_that_does_no_work(given, batch):
    summary = load(model("y = Identity(x)", given), SMALL).summary()
    assert (summary.batch, summary.samples_per_second, summary.advice) == (batch, math.inf, {})
    assert json.loads(json.dumps(summary.record(), allow_nan=False))["samples_per_second"] is None
    assert "fits" in str(summary)


def test_the_table_of_layers_prints_no_rows_of_zeros():
    layers = load(convs(), SMALL).layers()
    assert [layer.name for layer in layers.rows] == [*"abcde"]
    assert [row[0] for row in layers.tables()[0].rows] == [*"abcd", "Total"]


HALF = {"batch": 16, "channels": 64, "dtype": "float16"}


@pytest.mark.parametrize(
    ("advice", "before", "change"),
    [
        ("dtype=float16", {"batch": 16}, {"dtype": "float16"}),
        ("partials=float16", HALF, {"partials": "float16"}),
        ("a larger batch", {"batch": 1}, {"batch": 64}),
        ("fuse=True", {"fuse": False}, {"fuse": True}),
    ],
)
def test_advice_for_speed_helps_and_is_not_given_again(advice, before, change):
    first, second = summary_of(**before), summary_of(**before | change)
    assert advice in first.advice
    assert advice not in second.advice
    assert second.samples_per_second > 1.05 * first.samples_per_second


def test_float16_partials_are_not_advised_where_they_are_no_quicker():
    target = attrs.evolve(CHIP, float16_macs_with_float32_partials=CHIP.float16_macs)
    assert "partials=float16" not in summary_of(**HALF, target=target).advice


def test_only_a_miss_by_less_than_the_exchange_code_is_in_doubt():
    def summary_with(bytes_per_tile):
        return summary_of(channels=64, target=attrs.evolve(SMALL, bytes_per_tile=bytes_per_tile))

    summary = summary_with(1_000_000)
    for _ in range(20):  # Plans make room, until they can make no more.
        if summary.fits:
            assert "Doubt" not in str(summary)
            summary = summary_with(sum(summary.memory_bytes.values()) - 1)
    assert "Doubt" in str(summary)
    assert "Doubt" not in str(summary_with(30_000))


def test_weights_that_do_not_fit_need_more_ipus_and_no_smaller_batch():
    target = attrs.evolve(SMALL, bytes_per_tile=30_000)
    summary = summary_of(channels=64, target=target, dtype="float16")
    assert not summary.fits
    assert "DOES NOT FIT" in str(summary)
    # The weights are 147 KB, and each of the input and two results is 50 KB. An IPU has 120 KB.
    assert list(summary.advice) == ["3 or more IPUs"]


def test_a_batch_that_does_not_fit_may_be_smaller():
    target = attrs.evolve(CHIP, bytes_per_tile=20_000)
    assert "a smaller batch" in summary_of(batch=64, target=target).advice
    assert summary_of(batch=1, target=target).fits


def test_a_smaller_memory_share_is_advised_where_buffers_overflow():
    def trained(**options):
        target = attrs.evolve(CHIP, bytes_per_tile=48_000)
        loaded = load(convs(batch=8, channels=32), target, trainable=True, **options)
        return loaded.with_training_step().summary()

    assert "memory_share=0.15" in trained().advice
    assert trained(memory_share=0.15).fits
