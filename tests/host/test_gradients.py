import ml_dtypes
import numpy as np
import pytest

import tilepad as tp
from tests.padding import cases
from tilepad.host.casts import cast


@pytest.mark.parametrize(("widths", "mode", "answer"), cases.GRADIENTS)
def test_cases(widths, mode, answer):
    assert tp.pad_backward(np.arange(1.0, 5 + sum(widths)), widths, mode).tolist() == answer


@pytest.mark.parametrize(
    ("dtype", "count"), [("float16", 4096), ("bfloat16", 4096), ("float8_e4m3fnuz", 128)]
)
def test_narrow_floats_are_summed_wide_and_rounded_once(dtype, count):
    assert tp.pad_backward(np.ones(count, dtype), (0, count - 1), "edge").tolist() == [count]


def test_any_number_of_threads_gives_the_same_bits():
    grad = np.random.default_rng(0).standard_normal((40, 90, 90), "float32")
    before, results = tp.set_num_threads(1), set()
    for threads in (1, 2, 5):
        tp.set_num_threads(threads)
        results.add(tp.pad_backward(grad, [(0, 0), (30, 30), (30, 30)], "reflect").tobytes())
    tp.set_num_threads(before)
    assert len(results) == 1


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_our_casts_equal_numpys(dtype):
    every = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    wide = every.astype("float32")
    ties = ((wide[1:].astype(float) + wide[:-1]) / 2).astype("float32")
    noise = np.random.default_rng(0).integers(1 << 32, size=10**6, dtype=np.uint32).view("float32")
    floats = np.concatenate([wide, ties, np.nextafter(ties, 0), noise, np.float32([65519, 65520])])
    for values, to in [(every, "float32"), (floats, dtype)]:
        ours, numpys = cast(values, np.dtype(to)), values.astype(to)
        np.testing.assert_array_equal(np.isnan(ours), np.isnan(numpys))
        assert ours[~np.isnan(ours)].tobytes() == numpys[~np.isnan(ours)].tobytes()


@pytest.mark.parametrize("seed", range(80))
def test_narrow_floats_with_a_thin_border_are_summed_wide_and_rounded_once(seed):
    rng = np.random.default_rng(seed)
    shape = [(70_000,), (250, 300), (2, 3, 110, 120), (3, 80, 90, 4), (41, 42, 43)][seed % 5]
    widths = [rng.integers(0, 3, 2).tolist() if n > 40 else [0, 0] for n in shape]
    mode = rng.choice(["edge", "reflect", "symmetric", "wrap"]).item()
    dtype = rng.choice([np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, ">f2"])
    sources = np.pad(np.arange(np.prod(shape)).reshape(shape), widths, mode)
    # Sums of these are exact in float32.
    grad = rng.integers(-2000, 2000, sources.shape).astype(dtype)
    expected = np.bincount(sources.ravel(), grad.ravel().astype(float)).reshape(shape).astype(dtype)
    np.testing.assert_array_equal(tp.pad_backward(grad, widths, mode), expected, strict=True)
