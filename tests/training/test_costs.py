"""What a training step costs, from Python and from the command line."""

import json

import attrs
import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import tilepad as tp
from tests.onnx_door.models import SMALL, model
from tilepad.cli import main
from tilepad.errors import ModelError
from tilepad.onnx import load

WIDTH, BATCH = 32, 64
LAYER_BYTES, ROWS_BYTES = 4 * WIDTH * WIDTH, 4 * BATCH * WIDTH


def deep(depth, batch=BATCH):
    names = ["x", *(f"h{i}" for i in range(depth - 1)), "y"]
    body = (f"p{i} = MatMul({names[i]}, w{i}) {names[i + 1]} = Tanh(p{i})" for i in range(depth))
    weights = {f"w{i}": np.ones((WIDTH, WIDTH), "f4") for i in range(depth)}
    return model(" ".join(body), f"float[{batch},{WIDTH}] x", **weights)


def summary(depth, optimizer="sgd", target=SMALL, batch=BATCH, **options):
    loaded = load(deep(depth, batch), target, trainable=True, **options)
    return loaded.with_training_step(optimizer=optimizer).summary()


@pytest.mark.parametrize("fuse", [False, True])
def test_the_parts_add_up_and_adam_adds_only_its_own(fuse):
    sgd, adam = summary(3, fuse=fuse), summary(3, "adam", fuse=fuse)
    for each in (sgd, adam):
        assert sum(each.training.cycles.values()) == each.cycles
        assert sum(each.training.memory_bytes.values()) == each.profile.peak_bytes.max()
        assert each.training.total_bytes["weights"] == 3 * LAYER_BYTES
        assert each.training.total_bytes["gradients"] >= 3 * LAYER_BYTES
    assert sgd.training.total_bytes["optimizer state"] == 0
    assert adam.training.total_bytes["optimizer state"] == 2 * 3 * LAYER_BYTES + 4
    forward, backward, update = sgd.training.cycles.values()
    assert 0 < update < forward < backward
    assert adam.training.cycles["update"] > 2 * update
    assert "mean square stands in" in str(sgd)
    assert {"Loss", "Update"} < sgd.cycles_by_kind.keys()


def test_each_layer_keeps_one_activation_for_its_gradient():
    short, long = (summary(depth).training.total_bytes["activations"] for depth in (2, 6))
    assert long - short == 4 * ROWS_BYTES


def test_a_step_that_does_not_fit_for_adams_sake_says_so():
    room = int(summary(6).profile.peak_bytes.max())
    tight = summary(6, "adam", attrs.evolve(SMALL, bytes_per_tile=room))
    assert not tight.fits
    assert "optimizer=sgd" in tight.advice


def test_sgd_is_not_advised_where_it_would_free_little():
    tight = summary(1, "adam", attrs.evolve(SMALL, bytes_per_tile=20_000), batch=8192)
    assert not tight.fits
    assert "optimizer=sgd" not in tight.advice


def test_the_command_prints_what_the_library_gives(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(deep(2), "net.onnx")
    (tmp_path / "chip.toml").write_text("tiles_per_ipu = 4")

    def command(*flags):
        return CliRunner().invoke(main, ["model", "net.onnx", "--target", "chip.toml", *flags])

    target = tp.Target.from_toml("chip.toml")
    assert command("--train").stdout == f"{summary(2, 'sgd', target)}\n"
    record = json.loads(command("--train", "--optimizer", "adam", "--json").stdout)
    assert record["training"] == summary(2, "adam", target).training.record()
    assert "training" not in json.loads(command("--json").stdout)
    refused = command("--optimizer", "adam")
    assert refused.exit_code
    assert "--optimizer is for --train" in refused.stderr


def test_a_refused_step_leaves_the_graph_as_it_was():
    loaded = load(deep(1), SMALL, trainable=True)
    before = list(loaded.graph.tensors)
    for arguments, message in [
        ({"optimizer": "lion"}, "one of .'sgd', 'adam'."),
        ({"learning_rate": -1}, "learning rate"),
        ({"loss": loaded.outputs["y"]}, "sum or mean"),
    ]:
        with pytest.raises(tp.TilepadError, match=message):
            loaded.with_training_step(**arguments)
    assert list(loaded.graph.tensors) == before
    loaded.with_training_step()
    with pytest.raises(ModelError, match="already"):
        loaded.with_training_step()
    with pytest.raises(ModelError, match="no weights to train"):
        load(deep(1), SMALL).with_training_step()
