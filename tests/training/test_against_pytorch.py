"""Gradients and whole training steps of imported models, against PyTorch."""

import copy
import warnings

import numpy as np
import pytest
import torch
from torch import nn

import tilepad as tp
import tilepad.onnx
import tilepad.torch
from benchmarks.architectures import ARCHITECTURES, built

SMALL = tp.Target.mk2(tiles_per_ipu=4)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 4, 3, 2, 1, bias=False), nn.BatchNorm2d(4), nn.ReLU()
        )
        self.conv = nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect", bias=False)
        self.norm = nn.BatchNorm2d(4, momentum=0.3)
        self.head = nn.Linear(4, 1)

    def forward(self, x):
        x = self.stem(x)
        return self.head(torch.relu(x + self.norm(self.conv(x))).mean((2, 3)))


class Transformer(nn.Module):
    """With tied weights, a frozen one, an unused one, a scalar one and a mask."""

    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(11, 8), nn.Linear(8, 11)
        self.head.weight = self.words.weight
        self.head.bias.requires_grad = False
        self.block = nn.TransformerEncoderLayer(8, 2, 16, 0, "gelu", batch_first=True)
        self.unused, self.warmth = nn.Linear(2, 2), nn.Parameter(torch.tensor(0.3))
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(5))

    def forward(self, x):
        return self.head(self.block(self.words(x), self.mask)) * self.warmth.exp()


def exported(module, inputs, path, **options):
    """By the older exporter, which is far quicker. Unfolded, the weights keep their names."""
    with warnings.catch_warnings(action="ignore"):
        options |= {"input_names": list(inputs), "dynamo": False, "do_constant_folding": False}
        tensors = tuple(map(torch.as_tensor, inputs.values()))
        torch.onnx.export(copy.deepcopy(module), tensors, path, **options)
    return path


def check_gradients(model, module, inputs, tolerance=1e-4):
    (y,) = model.outputs.values()
    cotangent = np.random.default_rng(0).normal(size=y.shape).astype(y.dtype)
    gradients = tp.grad(y, model.parameters.values(), cotangent)
    result = tp.run(model.graph, {model.inputs[name]: inputs[name] for name in model.inputs})
    module.zero_grad()
    module(*map(torch.as_tensor, inputs.values())).backward(torch.tensor(cotangent).float())
    expected = {name: w.grad.numpy() for name, w in module.named_parameters() if w.grad is not None}
    assert model.parameters.keys() == expected.keys()
    largest = max(abs(g).max() for g in expected.values())
    for name, gradient in zip(model.parameters, gradients, strict=True):
        atol = tolerance * max(abs(expected[name]).max(), largest / 10)
        np.testing.assert_allclose(result[gradient], expected[name], atol=atol, err_msg=name)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_gradients_of_architectures(architecture, tmp_path):
    module, inputs, _ = built(architecture, small=True)
    module.requires_grad_()  # A file does not say which weights are frozen.
    path = exported(module, inputs, tmp_path / "net.onnx")
    check_gradients(tilepad.onnx.load(path, SMALL, trainable=True), module, inputs)
    if architecture.__name__ in ("bert", "swin"):  # Their masks are too large for the type.
        narrow = tilepad.onnx.load(path, SMALL, trainable=True, dtype="float16")
        check_gradients(narrow, module, inputs, tolerance=3e-2)


def test_gradients_of_a_transformer_block():
    torch.manual_seed(0)
    module, x = Transformer(), torch.randint(11, (2, 5))
    check_gradients(tilepad.torch.load(module, x, SMALL, trainable=True), module, {"x": x.numpy()})


@pytest.mark.parametrize("batch_statistics", [False, True])
def test_gradients_of_a_residual_network(batch_statistics, tmp_path):
    """Its norms are new, so the exporter stores their ones and zeros only once."""
    torch.manual_seed(0)
    module, inputs = Residual(), {"x": torch.randn(3, 3, 8, 8).numpy()}
    path = exported(module, inputs, tmp_path / "net.onnx")
    model = tilepad.onnx.load(path, SMALL, trainable=True, batch_statistics=batch_statistics)
    check_gradients(model, module.train(batch_statistics), inputs)


@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.Adam])
def test_three_steps_move_weights_and_statistics_alike(optimizer, tmp_path):
    torch.manual_seed(0)
    module, batches = Residual(), torch.randn(3, 4, 3, 8, 8)
    options = {"trainable": True, "batch_statistics": True}
    if optimizer is torch.optim.SGD:
        model = tilepad.torch.load(module, batches[0], SMALL, **options)
    else:
        mode = torch.onnx.TrainingMode.TRAINING
        path = exported(module, {"x": batches[0]}, tmp_path / "net.onnx", training=mode)
        model = tilepad.onnx.load(path, SMALL, **options)
    step = model.with_training_step(None, optimizer.__name__.lower(), 0.05).step
    theirs = optimizer(module.parameters(), 0.05)
    # To export in training mode runs the module, which moves the statistics that the file gets.
    state = {x: module.get_buffer(name).numpy().copy() for name, x in model.statistics.items()}
    for x in batches:
        result = tp.run(model.graph, {model.inputs["x"]: x.numpy(), **state})
        state = {variable: result[variable] for variable in step.state}
        theirs.zero_grad()
        (loss := module(x).square().mean()).backward()
        theirs.step()
        assert result[step.loss] == pytest.approx(loss.item(), rel=1e-4)
    ours = model.parameters | model.statistics
    assert ours.keys() == {name for name in module.state_dict() if "num_batches" not in name}
    for name, variable in ours.items():
        np.testing.assert_allclose(state[variable], module.state_dict()[name], atol=1e-4)


@pytest.mark.parametrize("has", [(), ("weight",), ("bias",), ("weight", "bias")])
def test_batch_norms_gradients_to_second_order(has):
    rng, graph = np.random.default_rng(0), tp.Graph(SMALL)
    shapes = {"input": (4, 3, 5), **dict.fromkeys(has, 3)}
    arrays = {name: rng.normal(2, size=shape).astype("f4") for name, shape in shapes.items()}
    ours = {name: graph.add_constant(array) for name, array in arrays.items()}
    theirs = {name: torch.tensor(array, requires_grad=True) for name, array in arrays.items()}
    y = tp.ops.batch_norm(ours["input"], None, None, ours.get("weight"), ours.get("bias"), True)
    expected = nn.functional.batch_norm(
        running_mean=None, running_var=None, training=True, **theirs
    )
    for _ in range(2):
        found = tp.grad(tp.ops.sum(tp.ops.sin(y)), ours.values())
        wanted = torch.autograd.grad(expected.sin().sum(), [*theirs.values()], create_graph=True)
        result, y, expected = tp.run(graph), found[0], wanted[0]
        for gradient, truth in zip(found, wanted, strict=True):
            atol = 1e-4 * truth.abs().max().item()
            np.testing.assert_allclose(result[gradient], truth.detach(), atol=atol)
