"""Small versions of well-known architectures against PyTorch, and a published model."""

import huggingface_hub
import numpy as np
import onnxruntime
import pytest

import tilepad as tp
import tilepad.onnx
from benchmarks.architectures import ARCHITECTURES, built, export


def first_output(model, inputs):
    given = {tensor: inputs[name] for name, tensor in model.inputs.items()}
    return tp.run(model.graph, given)[next(iter(model.outputs.values()))]


@pytest.mark.parametrize("exporter", ["dynamo", "script"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_it_matches_pytorch(architecture, exporter, tmp_path):
    module, inputs, expected = built(architecture, small=True)
    export(module, inputs, tmp_path / "net.onnx", exporter)
    for dtype, tolerance in {"float32": 2e-5, "float16": 3e-2}.items():
        model = tilepad.onnx.load(tmp_path / "net.onnx", tp.Target.mk2(1, 4), dtype=dtype)
        np.testing.assert_allclose(first_output(model, inputs), expected, atol=tolerance)
    wide = {model.op_types.get(x.name) for x in model.graph.tensors if x.dtype == "float32"}
    assert wide.isdisjoint(["Conv", "Gemm", "LayerNormalization", "MatMul", "Softmax"])


def test_the_published_minilm_matches_onnx_runtime():
    try:
        path = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except OSError as error:
        pytest.skip(f"Xenova/all-MiniLM-L6-v2 cannot be downloaded: {error}")
    inputs = {
        "input_ids": np.random.default_rng(0).integers(30_000, size=(2, 16)),
        "attention_mask": (np.arange(16) < [[16], [9]]).astype("int64"),
        "token_type_ids": np.zeros((2, 16), "int64"),
    }
    (expected,) = onnxruntime.InferenceSession(path).run(None, inputs)
    shapes, cycles = {name: x.shape for name, x in inputs.items()}, []
    for dtype, tolerance in {"float32": 2e-5, "float16": 2e-2}.items():
        model = tilepad.onnx.load(path, shapes=shapes, dtype=dtype)
        np.testing.assert_allclose(first_output(model, inputs), expected, atol=tolerance)
        cycles.append(tp.simulate(model.graph).cycles)
    assert cycles[1] < cycles[0]
