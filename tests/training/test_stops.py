"""A module's own ways to stop a gradient, which ONNX cannot say."""

import numpy as np
import pytest
import torch
from torch import nn

import tilepad as tp
import tilepad.torch

SMALL = tp.Target.mk2(tiles_per_ipu=4)
INPUTS = {"x": torch.linspace(-1, 2, 12).reshape(3, 4), "i": torch.tensor([3, 1, 1])}


class Net(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body, self.words = body, nn.Embedding(5, 4, padding_idx=-2)
        self.w = nn.Parameter(torch.tensor([1.0, 2, 3, 4]))
        self.register_buffer("fixed", torch.ones(4))

    def forward(self, x, i):
        return self.body(self, x, i)


def stops_in_every_way(net, x, i):
    with torch.no_grad():
        held = (net.w * x).relu_()
        with torch.enable_grad():
            free = net.w * 3
    with torch.autocast("cpu", enabled=False):
        inner = net.w * net.w.detach()
    plain = (x * 2).detach().add_(1) * net.fixed.detach() * torch.tensor([1.0, 2, 3, 4])
    y = net.words(i) + (held + plain + (net.w * x).detach_()) * net.w + free + inner
    return y, y.detach()


def test_gradients_stop_where_pytorchs_do():
    net = Net(stops_in_every_way)
    with torch.no_grad():  # This is the caller's, and stops nothing.
        model = tilepad.torch.load(net, INPUTS, SMALL, trainable=True)
    y, _ = model.outputs.values()
    gradients = tp.grad(tp.ops.sum(y), model.parameters.values())
    result = tp.run(model.graph, {model.inputs[name]: x.numpy() for name, x in INPUTS.items()})
    (expected := net(**INPUTS)[0]).sum().backward()
    np.testing.assert_allclose(result[y], expected.detach(), rtol=1e-5, atol=1e-5)
    assert model.parameters.keys() == {"w", "words.weight"}
    for name, gradient in zip(model.parameters, gradients, strict=True):
        np.testing.assert_allclose(result[gradient], net.get_parameter(name).grad, rtol=1e-5)


def writes_through_a_detach(net, x, i):
    y = x * net.w
    y.detach()[0].mul_(2)
    return y


def writes_under_no_grad(net, x, i):
    y = x * net.w
    with torch.no_grad():
        y.clamp_(0, 1)
    return y


def infers(net, x, i):
    with torch.inference_mode():
        y = x * net.w
    return y + net.w


def scales_by_frequency(net, x, i):
    return nn.functional.embedding(i, net.words.weight, scale_grad_by_freq=True)


@pytest.mark.parametrize(
    "body", [writes_through_a_detach, writes_under_no_grad, infers, scales_by_frequency]
)
def test_what_cannot_be_honoured_is_refused(body):
    with pytest.raises(tp.errors.ModelError, match=r"Net .* cannot be trained"):
        tilepad.torch.load(Net(body), INPUTS, SMALL, trainable=True)
