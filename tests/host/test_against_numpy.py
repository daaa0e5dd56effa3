"""Seeded random pads of arrays, and their gradients, against NumPy."""

import ml_dtypes  # noqa: F401  (It teaches NumPy the names of the narrow floats.)
import numpy as np
import pytest

import tilepad as tp
from tests.oracle import MODES, pad_array, random_widths

DTYPES = ["u1", ">i2", "f2", "bfloat16", "f4", ">f8", "c16", "S3", "V24", "U17", "i4,f2"]


def random_array(rng, dtype, longest):
    """Random bytes, in a random layout."""
    rank = rng.integers(5)
    shape = [int(rng.integers(1, longest ** (1 / max(rank, 1)) + 2)) for _ in range(rank)]
    steps = rng.choice([1, 1, 1, -1, 2], rank) if rng.random() < 0.4 else np.ones(rank, int)
    full = tuple(shape * abs(steps))
    raw = rng.integers(0, 16, (*full, np.dtype(dtype).itemsize), np.uint8)
    if np.dtype(dtype).kind == "U":
        raw.reshape(-1, 4)[:, 1:] = 0
    array = raw.view(dtype).reshape(full)[(*(slice(None, None, s) for s in steps), ...)]
    return array.transpose(rng.permutation(rank)) if rng.random() < 0.4 else array


def same_bytes(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert actual.tobytes() == expected.tobytes()


@pytest.mark.parametrize("seed", range(500))
def test_pad_equals_numpy(seed):
    rng = np.random.default_rng(seed)
    x = random_array(rng, DTYPES[seed % len(DTYPES)], longest=rng.choice([30, 2000, 100_000]))
    mode = MODES[rng.integers(5)]
    widths = random_widths(rng, x.shape, mode, most=rng.choice([2, 9, 300 if x.ndim < 3 else 4]))
    fill = {"constant_values": x[(0,) * x.ndim]} if mode == "constant" else {}
    ids = pad_array(np.arange(x.size).reshape(x.shape), widths, mode)
    expected = np.asarray(x.ravel()[ids.ravel()]).reshape(ids.shape)

    same_bytes(tp.pad(x, widths, mode, **fill), expected)

    frame = np.zeros([2 * n + 1 for n in expected.shape[::-1]], x.dtype).T
    inside = (*[slice(-2, None, -2)] * x.ndim, ...)
    out = frame[inside][(*(slice(n) for n in expected.shape), ...)]
    assert tp.pad(x, widths, mode, out=out, **fill) is out
    same_bytes(out, expected)
    out[...] = np.zeros((), x.dtype)
    assert not any(frame.tobytes()), "wrote outside out"


@pytest.mark.parametrize("seed", range(300))
def test_backward_adds_each_gradient_to_the_element_that_it_came_from(seed):
    rng = np.random.default_rng(seed)
    dtype = ["f4", "f8", ">f4", "f2", "bfloat16", "float8_e4m3fnuz", "i2", "c8", "c16"][seed % 9]
    shape = random_array(rng, "u1", longest=rng.choice([30, 2000, 100_000])).shape
    mode = MODES[rng.integers(5)]
    widths = random_widths(rng, shape, mode, most=rng.choice([2, 9]))
    fill = {"constant_values": -1} if mode == "constant" else {}
    ids = pad_array(np.arange(np.prod(shape, dtype=int)).reshape(shape), widths, mode, **fill)
    grad = np.asarray(rng.integers(-8, 9, ids.shape), order=rng.choice(["C", "F"])).astype(dtype)

    sums = np.bincount(
        ids.ravel() + 1, grad.real.astype(float).ravel(), 1 + np.prod(shape, dtype=int)
    )
    same_bytes(tp.pad_backward(grad, widths, mode), sums[1:].reshape(shape).astype(dtype))
