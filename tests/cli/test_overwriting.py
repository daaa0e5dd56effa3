"""A report never overwrites an input."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from tests.onnx_door.models import model
from tilepad.cli import main

MODEL = ["model", "n.onnx", "--target", "chip.toml"]
PAD = ["pad", "--shape", "8", "--pad", "1", "--target", "chip.toml"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """The initializer's data is in `w`, and the Constant's in `c`."""
    monkeypatch.chdir(tmp_path)
    made = model("h = Add(x, w) y = Add(h, c)", "float[2] x", w=np.float32([1, 2]))
    value = onnx.numpy_helper.from_array(np.float32([3, 4]), "c")
    made.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["c"], value=value))
    apart = {"all_tensors_to_one_file": False, "size_threshold": 0, "convert_attribute": True}
    onnx.save(made, "n.onnx", save_as_external_data=True, **apart)
    Path("chip.toml").write_text("tiles_per_ipu = 2")


def contents():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def assert_refused(*command):
    before, result = contents(), CliRunner().invoke(main, command)
    assert (result.exit_code, result.stdout, contents()) == (1, "", before)
    assert "would overwrite" in result.stderr


def spelt(name, way):
    if way in ("symlink", "link"):
        getattr(os, way)(name, "other")
        return "other"
    os.symlink(".", "here")
    return way.format(name=name, folder=Path.cwd())


@pytest.mark.parametrize(
    "way",
    ["{name}", "{folder}/{name}", "absent/../{name}", "here/{name}", "{name}/", "symlink", "link"],
)
@pytest.mark.parametrize(
    ("command", "flag", "name"),
    [
        (MODEL, "--trace", "n.onnx"),
        (MODEL, "--html", "w"),
        (MODEL, "--trace", "c"),
        (MODEL, "--html", "chip.toml"),
        (PAD, "--trace", "chip.toml"),
    ],
)
def test_an_input_by_any_name(command, flag, name, way):
    assert_refused(*command, flag, spelt(name, way))


def test_data_that_is_absent_is_not_made_up():
    Path("w").unlink()
    assert_refused(*MODEL, "--trace", "w")


@pytest.mark.parametrize("command", [MODEL, PAD])
@pytest.mark.parametrize("way", ["{name}", "here/{name}", "symlink"])
def test_two_reports_in_one_file(command, way):
    assert_refused(*command, "--html", "out", "--trace", spelt("out", way))


def test_an_old_report_and_a_device_may_be_written():
    Path("old").write_text("stale")
    assert CliRunner().invoke(main, [*MODEL, "--trace", "old"]).exit_code == 0
    assert "traceEvents" in Path("old").read_text()
    assert (
        CliRunner().invoke(main, [*PAD, "--trace", os.devnull, "--html", os.devnull]).exit_code == 0
    )
