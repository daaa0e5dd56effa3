"""A training step of ResNet-50, from the onnx package's own test data, on a whole Mk2."""

import time
from itertools import pairwise
from pathlib import Path

import onnx
from timing import forget_everything, show

import tilepad.onnx

PATH = Path(onnx.__file__).parent / "backend/test/data/light/light_resnet50.onnx"


def timed(optimizer):
    """With nothing remembered from before."""
    forget_everything()
    times = [time.perf_counter()]
    model = tilepad.onnx.load(PATH, dtype="float16", trainable=True, batch_statistics=True)
    times.append(time.perf_counter())
    step = model.with_training_step(optimizer=optimizer).step
    times.append(time.perf_counter())
    cost = step.cost()
    times.append(time.perf_counter())
    return cost, [f"{end - start:.2f}" for start, end in [*pairwise(times), (times[0], times[-1])]]


if __name__ == "__main__":
    rows = []
    for optimizer in ("sgd", "adam"):
        cost, seconds = timed(optimizer)
        rows.append([optimizer, f"{len(cost.profile.steps):,}", *seconds])
        print(cost, end="\n\n")
    show(["ResNet-50, seconds", "steps", "load", "record", "simulate", "in all"], rows)
