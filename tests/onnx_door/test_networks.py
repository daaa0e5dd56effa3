"""Whole networks: ONNX's own for their shapes, and PyTorch's for their values."""

import io
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

import tilepad as tp
import tilepad.onnx

LIGHT = sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx"))


@pytest.mark.parametrize("path", LIGHT, ids=lambda path: path.stem)
def test_light_networks_load_and_fit(path):
    model = tilepad.onnx.load(path)
    profile = tp.simulate(model.graph)
    (output,) = model.outputs.values()
    assert (len(LIGHT), output.size) == (9, 1000)
    assert {step.name for step in profile.steps} <= set(model.op_types)
    assert profile.peak_bytes[0] < 1.5 * profile.peak_bytes.mean()


class Residual(nn.Sequential):
    def forward(self, x):
        return torch.relu(x + super().forward(x))


class UNet(nn.Sequential):
    def forward(self, x):
        return torch.cat([x, nn.functional.interpolate(super().forward(x), scale_factor=2)], 1)


class Flatten(nn.Module):
    def forward(self, x):
        return x.view(x.size(0), -1)


def residual():
    block = Residual(
        nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3, padding=1)
    )
    head = nn.AdaptiveAvgPool2d(1), Flatten(), nn.Linear(8, 5), nn.Softmax(1)
    return nn.Sequential(
        nn.Conv2d(3, 8, 7, 2, 3), nn.MaxPool2d(3, 2, 1, ceil_mode=True), block, *head
    )


def depthwise():
    spatial = nn.Conv2d(12, 12, 5, 2, 4, dilation=2, groups=12), nn.BatchNorm2d(12), nn.Hardswish()
    tail = (
        nn.AvgPool2d(3, 2, 1, ceil_mode=True),
        nn.Conv2d(12, 4, 1, groups=2),
        nn.SiLU(),
        nn.GELU(),
    )
    return nn.Sequential(nn.Conv2d(3, 12, 1), nn.ReLU6(), *spatial, *tail)


def reflecting():
    first = (
        nn.ReflectionPad2d(4),
        nn.Conv2d(3, 6, 9),
        nn.InstanceNorm2d(6, affine=True),
        nn.PReLU(6),
    )
    down = nn.Conv2d(6, 6, 3, 2, 1, padding_mode="replicate"), nn.LeakyReLU(0.2)
    return nn.Sequential(
        *first, UNet(*down), nn.Conv2d(12, 3, 3, padding=1, padding_mode="circular"), nn.Tanh()
    )


def exported(make, opset):
    torch.manual_seed(0)
    net, out = make(), io.BytesIO()
    net(torch.randn(4, 3, 24, 24))  # So that the running statistics are not 0 and 1.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            net.eval(), torch.zeros(1, 3, 24, 24), out, input_names=["x"], opset_version=opset,
            dynamic_axes={"x": {0: "batch", 2: "height"}}, dynamo=False, do_constant_folding=opset > 13,
        )  # fmt: skip
    return out.getvalue()


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize("make", [residual, depthwise, reflecting])
def test_values_match_onnx_runtime(make, opset):
    data, x = exported(make, opset), np.random.default_rng(0).standard_normal((2, 3, 30, 24), "f4")
    (expected,) = onnxruntime.InferenceSession(data).run(None, {"x": x})
    for dtype, tolerance in {"float32": 1e-5, "float16": 2e-2}.items():
        model = tilepad.onnx.load(
            data, tp.Target.mk2(1, 16), shapes={"batch": 2, "height": 30}, dtype=dtype
        )
        (y,) = model.outputs.values()
        assert y.dtype == dtype
        result = tp.run(model.graph, {model.inputs["x"]: x})
        np.testing.assert_allclose(result[y], expected, atol=tolerance)


def test_the_layers_account_for_every_cycle():
    model = tilepad.onnx.load(
        exported(reflecting, 18), tp.Target.mk2(1, 16), shapes={"x": (1, 3, 24, 24)}
    )
    layers = model.layers()
    frame = layers.to_pandas()
    assert frame["cycles"].sum() == layers.profile.cycles
    assert list(frame.index) == list(model.op_types)
    first = frame[frame["op_type"] == "Conv"].iloc[0]
    assert first["padding_bytes"] == 4 * 3 * (32 * 32 - 24 * 24)
    assert 0 < first["halo_cycles"] < first["cycles"]
    assert frame["utilisation"].between(0, 1).all()
    assert not frame[frame["op_type"] == "Tanh"][["padding_bytes", "halo_bytes"]].any(axis=None)
