"""`tilepad model`, against the library."""

import json

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import tilepad as tp
from tests.onnx_door.models import SMALL, model
from tilepad.cli import main
from tilepad.onnx import load

NET = model(
    "[flip] t = Transpose(x) [square] s = Add(t, x) [product] p = MatMul(s, w) [last] y = Relu(p)",
    "float[128,128] x",
    w=np.ones((128, 64), "f4"),
)


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(NET, "net.onnx")

    def invoke(*flags, chip=""):
        (tmp_path / "chip.toml").write_text(f"tiles_per_ipu = 4\n{chip}")
        job = ["model", "net.onnx", "--target", "chip.toml", *flags]
        return CliRunner().invoke(main, job, catch_exceptions=False)

    return invoke


def test_the_summary_comes_first_and_the_layers_on_request(command):
    printed = command().stdout
    loaded = load(NET, tp.Target.from_toml("chip.toml"))
    summary, layers = str(loaded.summary()), loaded.layers().tables()[0].to_text()
    assert printed == f"{summary}\n"
    assert command("--layers").stdout == f"{summary}\n\n{layers}\n"


def test_json_keeps_the_keys_of_the_first_release(command):
    found = json.loads(command("--json").stdout)
    phases = {"cycles", "sync_cycles", "exchange_cycles", "compute_cycles"}
    assert found.keys() >= {"target", "bytes_received", "peak_bytes", "balance", "fits", *phases}
    assert [layer["name"] for layer in found["layers"]] == ["flip", "square", "product", "last"]
    assert found["samples_per_second"] == pytest.approx(128 / found["seconds"])


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        (["--partials", "half"], {"partials": "float16"}),
        (["--memory-share", "0.02"], {"memory_share": 0.02}),
        (["--no-fuse"], {"fuse": False}),
    ],
)
def test_options_reach_the_compiler(command, flags, options):
    cycles = json.loads(command("--json", "--dtype", "half", *flags).stdout)["cycles"]
    assert cycles == tp.simulate(load(NET, SMALL, dtype="float16", **options).graph).cycles
    assert cycles != tp.simulate(load(NET, SMALL, dtype="float16").graph).cycles


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--partials", "half"], "--dtype float16 too"),
        (["--partials", "int8"], "float16 or float32"),
        (["--memory-share", "60"], "at most 1"),
    ],
)
def test_a_bad_option_gets_one_message(command, flags, words):
    result = command(*flags)
    assert (result.exit_code, result.stdout) == (1, "")
    assert words in result.stderr


def test_a_model_that_does_not_fit_fails_after_its_summary(command):
    result = command(chip="bytes_per_tile = 5000")
    assert result.exit_code == 1
    assert "DOES NOT FIT" in result.stdout
    assert "does not fit in the tiles' memory; try dtype=float16 or " in result.stderr


def test_optimize_says_what_it_won_and_how(command):
    plain, found = (json.loads(command("--json", *f).stdout) for f in ([], ["--optimize"]))
    won, saved = found["optimized"], plain["cycles"] - found["cycles"]
    assert won["baseline"]["cycles"] == plain["cycles"]
    assert sum(won["cycles_saved_by_layer"].values()) == saved > 0
    text = command("--optimize").stdout.partition("Optimized")[2]
    assert f"{plain['cycles']:,} to {found['cycles']:,} cycles" in text
    assert f"{saved / plain['cycles']:.1%} fewer" in text
    assert won["changed"]
    assert all(words in text for words in [*won["changed"], *won["savings"]])
