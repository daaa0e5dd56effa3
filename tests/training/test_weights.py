"""Which constants `trainable` makes variables, and the values that they start with."""

import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest

import tilepad as tp
from tests.onnx_door.models import SMALL, model
from tilepad.errors import ArgumentTypeError, ModelError
from tilepad.onnx import load

PATH = Path(onnx.__file__).parent / "backend/test/data/light/light_resnet50.onnx"
RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.uniform(1, 2, shape).astype("f4")


NET = model(
    """centred = Sub(x, mean)  large = Resize(centred, "", scales)  c = Conv(large, kernel, bias)
    n = BatchNormalization(c, gamma, beta, running_mean, running_var)  masked = Mul(n, mask)
    rows = Reshape(masked, shape)  scaled = Mul(rows, scalar)  placed = Add(scaled, position)
    turned = Transpose(matrix)  p = MatMul(placed, turned)
    tied = Identity(matrix)  y = MatMul(p, tied)""",
    "float[2,2,2,2] x",
    scales=np.float32([1, 1, 2, 2]),
    shape=[2, 16],
    mask=np.tri(4, dtype="f4"),
    scalar=np.float32(3),
    mean=floats(2, 1, 1),
    kernel=floats(1, 2, 1, 1),
    unread=floats(5),
    position=floats(16),
    matrix=floats(3, 16),
    **{name: floats(1) for name in ("bias", "gamma", "beta", "running_mean", "running_var")},
)
X = floats(2, 2, 2, 2)


def output(loaded, given=()):
    return tp.run(loaded.graph, {loaded.inputs["x"]: X, **dict(given)})[loaded.outputs["y"]]


def test_only_weights_are_variables_and_the_values_stay():
    loaded = load(NET, SMALL, trainable=True)
    assert list(loaded.parameters) == ["kernel", "bias", "gamma", "beta", "position", "matrix"]
    assert list(loaded.inputs) == ["x"]
    np.testing.assert_allclose(output(loaded), output(load(NET, SMALL)), rtol=1e-5)
    assert not load(NET, SMALL).parameters


def test_resnet_has_its_published_number_of_weights():
    assert sum(w.size for w in load(PATH, trainable=True).parameters.values()) == 25_557_032


def test_names_choose_the_weights():
    assert list(load(NET, SMALL, trainable={"matrix", "scalar"}).parameters) == ["scalar", "matrix"]
    with pytest.raises(ModelError, match=r"no float constant 'matrx' to train.*'matrix'"):
        load(NET, SMALL, trainable=["matrx"])
    with pytest.raises(ArgumentTypeError, match="a list of names"):
        load(NET, SMALL, trainable="matrix")


def test_given_values_win_even_in_part_and_no_run_changes_the_first_ones():
    loaded = load(NET, SMALL, trainable=True).with_training_step()
    first, matrix = output(loaded), loaded.parameters["matrix"]
    assert not output(loaded, {matrix: np.zeros((3, 16))}).any()
    assert (output(loaded, {matrix[:, 0]: np.zeros(3)}) != 0).tolist() == [
        [False] + [True] * 15
    ] * 2
    twin = pickle.loads(pickle.dumps(loaded))
    for each in (loaded, twin, twin):
        np.testing.assert_array_equal(output(each), first)


def test_weights_lie_as_constants_would():
    net = model("p = MatMul(x, w) y = PRelu(p, b)", "float[8,64] x", w=floats(64, 64), b=floats(64))
    fixed, trainable = load(net, SMALL), load(net, SMALL, trainable=True)
    for name, weights in trainable.parameters.items():
        constant = next(x for x in fixed.graph.tensors if x.name == name)
        assert trainable.graph.get_tile_mapping(weights) == fixed.graph.get_tile_mapping(constant)


def test_frozen_norms_go_by_the_batch_too():
    frozen = load(NET, SMALL, batch_statistics=True)
    assert list(frozen.statistics) == ["running_mean", "running_var"]
    trained = load(NET, SMALL, trainable=True, batch_statistics=True)
    np.testing.assert_allclose(output(frozen), output(trained), rtol=1e-5)
    assert not np.allclose(output(frozen), output(load(NET, SMALL)))


def test_absent_weights_are_costed_alike(tmp_path):
    net = model("y = MatMul(x, w)", "float[8,64] x", w=floats(64, 64))
    onnx.save(net, tmp_path / "net.onnx", save_as_external_data=True, location="data")
    present = load(tmp_path / "net.onnx", SMALL, trainable=True).with_training_step().summary()
    (tmp_path / "data").unlink()
    absent = load(tmp_path / "net.onnx", SMALL, trainable=True).with_training_step().summary()
    assert absent.training.record() == present.training.record()


@pytest.mark.parametrize(
    ("body", "function"),
    [
        ("y = Mod <fmod = 1> (x, w)", np.fmod),
        (
            "n = Constant <value_ints = [0, 2, 3]> () p = Pow(x, n) y = Mul(p, w)",
            lambda x, w: x ** [0, 2, 3] * w,
        ),
        ("h = Cast <to = 10> (w) y = Pow(x, h)", np.power),
    ],
)
def test_the_importers_own_functions_have_gradients(body, function):
    values = [np.array([3.5, 7.25, 1.5]), np.array([1.5, 2, 4])]
    loaded = load(model(body, "float[3] x", w=values[1].astype("f4")), SMALL, trainable=["w"])
    x, w = loaded.inputs["x"], loaded.parameters["w"]
    gradients = tp.grad(loaded.outputs["y"], [x, w], np.ones(3))
    result, nudge = tp.run(loaded.graph, {x: values[0]}), 1e-7
    for gradient, nudges in zip(gradients, nudge * np.eye(2), strict=True):
        slope = (function(*(values + nudges[:, None])) - function(*values)) / nudge
        np.testing.assert_allclose(result[gradient], slope, rtol=2e-3)


def test_what_saturates_has_no_gradient():
    net = model("y = Mul(x, big)", "float[2] x", big=np.float32([1e5, 1]))
    loaded = load(net, SMALL, dtype="float16")
    (gradient,) = tp.grad(loaded.outputs["y"], [loaded.inputs["x"]], [0.5, 0.5])
    assert tp.run(loaded.graph, {loaded.inputs["x"]: [1, 1]})[gradient].tolist() == [0, 0.5]


@pytest.mark.parametrize(("scale", "weights"), [([1, 1], []), ([1, 2], ["scale"])])
def test_a_group_norms_ones_are_no_weights(scale, weights):
    body = "groups = Reshape(x, shape) y = InstanceNormalization(groups, scale, shift)"
    net = model(
        body, "float[8] x", shape=[1, 2, 4], scale=np.float32(scale), shift=np.zeros(2, "f4")
    )
    assert list(load(net, SMALL, trainable=True).parameters) == weights
