"""Models on several Mk2s: their simulated throughput under each split, and the time that takes."""

import time
from pathlib import Path

import numpy as np
import onnx
from timing import forget_everything, show
from transformer import transformer

import tilepad as tp
import tilepad.onnx

PATH = Path(onnx.__file__).parent / "backend/test/data/light/light_resnet50.onnx"


def resnet50(batch):
    """The file has a batch of 1 in its input, its output and its one Reshape."""
    model = onnx.load(PATH)
    (shape,) = (node.input[1] for node in model.graph.node if node.op_type == "Reshape")
    (constant,) = (each for each in model.graph.initializer if each.name == shape)
    constant.CopyFrom(onnx.numpy_helper.from_array(np.int64([batch, 2048]), shape))
    (image,) = (each for each in model.graph.input if each.name == "gpu_0/data_0")
    for end in image, *model.graph.output:
        end.type.tensor_type.shape.dim[0].dim_value = batch
    return model


def row(name, model, ipus, split=None):
    """With nothing remembered from before."""
    forget_everything()
    start = time.perf_counter()
    target = tp.Target.mk2(ipus)
    found = tilepad.onnx.load(
        model, target, dtype="float16", partials="float16", split=split
    ).summary()
    seconds = time.perf_counter() - start
    rate, latency = f"{found.samples_per_second:,.0f}", f"{1e3 * found.latency_seconds:.2f}"
    return [
        name,
        split or "default",
        found.split or "",
        ipus,
        rate,
        latency,
        found.fits,
        f"{seconds:.1f}",
    ]


if __name__ == "__main__":
    row("Compiling", resnet50(1), 2)
    rows = [row("ResNet-50, batch 16", resnet50(16), 1)]
    splits = (None, "replicas", "pipeline", "ops")
    rows += [row("ResNet-50, batch 64", resnet50(64), 4, split) for split in splits]
    rows += [row("ResNet-50, batch 64", resnet50(64), 16)]
    rows += [row("1.3 billion weights", transformer(), ipus) for ipus in (4, 16)]
    show(["", "asked", "split", "IPUs", "samples/s", "latency, ms", "fits", "s"], rows, 3)
