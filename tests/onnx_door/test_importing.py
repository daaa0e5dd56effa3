"""Small models, written out by hand."""

import json

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx.parser import parse_model

import tilepad as tp
from tests.onnx_door import models
from tests.onnx_door.models import SMALL
from tests.oracle import pad_array
from tests.padding import cases
from tilepad.cli import main
from tilepad.onnx import Backend, load, register, registry


def model(body, x="float[N,2,6,6]", opset=19, **weights):
    return models.model(body, f"{x} x", opset, **weights)


def conv_model():
    weights = np.random.default_rng(0).standard_normal((64, 2, 3, 3), "f4")
    return model("[first] h = Conv<pads=[1,1,1,1]>(x, w) [second] y = Relu(h)", w=weights)


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (1, "y = Pad<paddings=[0,1,1,-1], value=7.0>(x)"),
        (10, "y = Pad<pads=[0,1,1,-1], value=7.0>(x)"),
        (11, "y = Pad(x, pads, value)"),
        (18, "y = Pad(x, swapped, value, axes)"),
    ],
)
def test_pad_in_every_opset(opset, body):
    weights = {
        "pads": [0, 1, 1, -1],
        "swapped": [1, 0, -1, 1],
        "axes": [-1, 0],
        "value": np.float32(7),
    }
    (y,) = Backend.run_model(model(body, "float[1,2]", opset, **weights), [np.float32([[1, 2]])])
    assert y.tolist() == [[7, 1], [7, 7]]


@pytest.mark.parametrize(
    "case", [c for c in cases.GEOMETRY if len(c.pads) == 1 and np.ndim(c.values) == 1], ids=str
)
def test_padding_cases_with_run_time_widths(case):
    node, inputs = (
        onnx.helper.make_node("Pad", ["x", "p"], ["y"], mode=case.mode),
        [np.float32(case.values), np.ravel(case.pads)],
    )
    if case.answer is cases.ERROR or case.mode == "symmetric":  # ONNX has no such mode.
        with pytest.raises(tp.TilepadError):
            Backend.run_node(node, inputs)
    else:
        assert Backend.run_node(node, inputs)[0].tolist() == case.answer


def test_a_prepared_model_follows_its_widths():
    text = """<ir_version: 9, opset_import: ["" : 19]>
        g (float[N] x, int64[2] p) => (float[] y) {q = Neg(p) y = Pad<mode="wrap">(x, q)}"""
    prepared = Backend.prepare(parse_model(text), target=SMALL)
    for length, widths in [(3, (1, 2)), (3, (0, 1)), (5, (0, 1)), (3, (1, 2))]:
        x = np.arange(length, dtype="f4")
        assert (
            prepared.run({"p": -np.array(widths), "x": x})["y"].tolist()
            == pad_array(x, [widths], "wrap").tolist()
        )
    with pytest.raises(tp.TilepadError, match="only at run time"):
        load(parse_model(text), shapes={"N": 3})


@pytest.mark.parametrize(("op", "answer"), [("MaxPool", 3), ("AveragePool", 2)])
def test_a_dilated_pool_as_long_as_its_input_is_no_global_pool(op, answer):
    body = f"y = {op}<kernel_shape=[3], dilations=[2], strides=[3], ceil_mode=1>(x)"
    (y,) = Backend.run_model(model(body, "float[1,1,3]"), [np.float32([[[1, 100, 3]]])])
    assert y.tolist() == [[[answer]]]


def test_a_registration_that_cannot_work_is_refused(monkeypatch):
    with pytest.raises(tp.TilepadError, match="names of ops"):
        register(lambda node: node.tensor(0))
    monkeypatch.setitem(registry.BUILDERS, ("my", "Nothing"), lambda node: None)
    with pytest.raises(tp.TilepadError, match="must return a Tensor"):
        load(model("y = my.Nothing(x)", "float[2]"))


def test_a_user_adds_an_op(monkeypatch):
    made = model("y = my.Scale<by=3.0>(x)", "float[2]")
    with pytest.raises(tp.TilepadError, match=r"my\.Scale"):
        load(made)
    monkeypatch.setitem(registry.BUILDERS, ("my", "Scale"), None)
    register("Scale", domain="my")(lambda node: node.tensor(0) * node.setting("by"))
    assert Backend.run_model(made, [np.float32([1, 2])])[0].tolist() == [3, 6]


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "models" / "net.onnx"
    path.parent.mkdir()
    onnx.save(conv_model(), path, save_as_external_data=True, location="weights")
    return path


def test_absent_external_data_gives_the_same_cycles_and_no_values(saved):
    x = np.ones((1, 2, 6, 6), "f4")
    present = load(saved, SMALL, shapes={"N": 1})
    result = tp.run(present.graph, {present.inputs["x"]: x})
    np.testing.assert_allclose(
        result[present.outputs["y"]], Backend.run_model(conv_model(), [x])[0]
    )
    (saved.parent / "weights").unlink()
    absent = load(saved, SMALL, shapes={"N": 1})
    assert tp.simulate(absent.graph).cycles == result.profile.cycles
    with pytest.raises(tp.TilepadError, match="'w'"):
        tp.run(absent.graph, {absent.inputs["x"]: x})


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_is_read_only_from_the_models_folder(saved, way):
    outside = (saved.parent / "weights").rename(saved.parent.parent / "secret")
    made = onnx.load(saved, load_external_data=False)
    (saved.parent / "link").symlink_to(outside)
    location = {"relative": "../secret", "absolute": str(outside), "link": "link"}[way]
    made.graph.initializer[0].external_data[0].value = location
    saved.write_bytes(made.SerializeToString())
    with pytest.raises(tp.TilepadError, match="outside the model's own folder"):
        load(saved, shapes={"N": 1})


def linked(saved):
    """The model and its data as links to files in one folder, as in a Hugging Face cache."""
    blobs = saved.parent.parent / "blobs"
    blobs.mkdir()
    for i, path in enumerate([saved, saved.parent / "weights"]):
        path.rename(blobs / str(i))
        path.symlink_to(f"../blobs/{i}")
    return blobs


def test_a_model_and_its_data_may_be_links_into_one_folder(saved):
    linked(saved)
    x = np.ones((1, 2, 6, 6), "f4")
    (y,) = Backend.prepare(saved, target=SMALL).run([x])
    np.testing.assert_allclose(y, models.onnx_runtime(conv_model(), {"x": x})[0], atol=1e-5)


@pytest.mark.parametrize("way", ["link to another folder", "link to a subfolder", "no link"])
def test_a_linked_model_opens_no_other_way_out(saved, way):
    blobs = linked(saved)
    if way == "no link":
        made = onnx.load(blobs / "0", format="protobuf", load_external_data=False)
        made.graph.initializer[0].external_data[0].value = "../blobs/1"
        saved.write_bytes(made.SerializeToString())
    else:
        other = (blobs.parent if way == "link to another folder" else blobs) / "other"
        other.mkdir()
        (saved.parent / "weights").unlink()
        (saved.parent / "weights").symlink_to((blobs / "1").rename(other / "1"))
    with pytest.raises(tp.TilepadError, match="outside the model's own folder"):
        load(saved, shapes={"N": 1})


def test_a_masked_input_is_refused():
    with pytest.raises(tp.TilepadError, match="masked"):
        Backend.run_model(
            model("y = Relu(x)", "float[2]"), [np.ma.array([1, 2], "f4", mask=[0, 1])]
        )


@pytest.mark.parametrize("shape", ["N=2", "x=2,2,6,6", "2x2x6x6"])
def test_the_command(saved, tmp_path, shape):
    files = "--html", str(tmp_path / "r.html"), "--trace", str(tmp_path / "t.json")
    command = ["model", str(saved), "--shape", shape, "--dtype", "half"]
    found = json.loads(CliRunner().invoke(main, [*command, "--json", *files]).stdout)
    assert [layer["name"] for layer in found["layers"]] == ["first", "second"]
    assert (
        found["cycles"] == tp.simulate(load(saved, shapes={"N": 2}, dtype="float16").graph).cycles
    )
    assert f"{found['cycles']:,}" in CliRunner().invoke(main, command).stdout
    assert "second" in (tmp_path / "r.html").read_text("utf-8")
    assert json.loads((tmp_path / "t.json").read_text("utf-8"))["traceEvents"]


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        (b"", [], "not an ONNX model"),
        (b"<html>Not found</html>", [], "not an ONNX model"),
        (conv_model().SerializeToString()[:2000], [], "cut short"),
        (conv_model(), [], "'x' is ('N', 2, 6, 6)"),
        (conv_model(), ["--shape", "n=1"], "no input or symbolic size 'n'"),
        (conv_model(), ["--shape", "1,2,6"], "has 4 axes"),
        (conv_model(), ["--shape", "1,5,6,6"], "node 'first' ('Conv'): cannot convolve"),
        (conv_model(), ["--shape", "N=1", "--dtype", "bf16"], "another dtype"),
        (
            model("[a] h = Asin(x) [b] i = Acos(h) [c] y = Asin(i)"),
            [],
            "'Asin': 'a', 'c'\n  'Acos': 'b'",
        ),
        (model("y = Relu(z)", "float[1]"), [], "no earlier node gives its input 'z'"),
    ],
    ids=range(10),
)
def test_bad_input_gets_one_message(tmp_path, content, options, words):
    path = tmp_path / "net.onnx"
    path.write_bytes(content if isinstance(content, bytes) else content.SerializeToString())
    result = CliRunner().invoke(main, ["model", str(path), *options])
    assert isinstance(result.exception, SystemExit)
    assert result.exit_code == 1
    assert words in result.stderr


@pytest.mark.parametrize("seed", range(150))
def test_a_damaged_model_is_imported_or_refused(seed):
    rng, made = (
        np.random.default_rng(seed),
        model('h = Pad<mode="edge">(x, p) y = MaxPool<kernel_shape=[2,2]>(h)', p=[0, 0, 1, 1] * 2),
    )
    data = bytearray(made.SerializeToString())
    data[rng.integers(len(data))] = rng.integers(256)
    try:
        outcome = load(bytes(data), SMALL, shapes={"N": 1}).layers()
    except tp.TilepadError as error:
        outcome = error
    assert str(outcome)


def test_weights_are_planned_and_other_constants_are_staggered():
    body = "h = Add(x, a) i = MatMul(h, w) j = Max(i, b) y = Sub(j, c)"
    shapes = {"a": 64, "w": (64, 32), "b": 32, "c": 32}
    weights = {name: np.ones(shape, "f4") for name, shape in shapes.items()}
    graph = load(model(body, "float[8,64]", **weights), SMALL).graph
    named = {tensor.name: tensor for tensor in graph.tensors}
    tiles = [set(graph.get_tile_mapping(named[name]).to_array().flat) for name in "abc"]
    assert tiles == [{0, 1}, {2}, {2}]
    planned = graph.get_tile_mapping(named["w"])
    graph.set_tile_mapping(named["w"], tp.mapping.Planned())
    assert graph.get_tile_mapping(named["w"]) == planned
