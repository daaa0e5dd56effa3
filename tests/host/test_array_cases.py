"""The padding cases, bad input and the plan cache, through `tp.pad` and `PadOperator`."""

import array
import collections
import decimal
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import tilepad as tp
from tests.oracle import pad_array
from tests.padding import cases
from tilepad.arrays import cache
from tilepad.arrays import pad as arrays
from tilepad.dtypes import as_dtype
from tilepad.padding.modes import COMPUTED_MODES


def by_operator(x, widths, mode="constant", **keywords):
    return tp.PadOperator(widths, mode, **keywords)(x)


doors = pytest.mark.parametrize("pad", [tp.pad, by_operator])


@doors
@pytest.mark.parametrize("case", cases.GEOMETRY, ids=str)
def test_geometry(pad, case):
    given = x = np.array(case.values, "int32")
    if case.answer is cases.ERROR:
        with pytest.raises(tp.errors.PaddingError):
            pad(x, case.pads[0], case.mode)
        return
    for widths in case.pads:
        x = pad(x, widths, case.mode, **case.keywords)
    assert x.tolist() == case.answer
    assert not np.shares_memory(x, given)


@doors
@pytest.mark.parametrize(("dtype", "value", "answer"), cases.FILLS)
def test_fill(pad, dtype, value, answer):
    if answer is cases.ERROR:
        with pytest.raises(tp.errors.FillValueError):
            pad(np.zeros(1, dtype), 1, constant_values=value)
    else:
        padded = pad(np.zeros(1, dtype), 1, constant_values=value)
        assert padded.tobytes() == np.array([answer, 0, answer], dtype).tobytes()


@doors
@pytest.mark.parametrize("mode", cases.MODES)
@pytest.mark.parametrize("layout", cases.LAYOUTS)
def test_order_and_byte_order_are_kept_as_numpy_keeps_them(pad, layout, mode):
    ours, numpys = (f(cases.LAYOUTS[layout], (2, 1), mode) for f in (pad, np.pad))
    np.testing.assert_array_equal(ours, numpys, strict=True)
    assert ours.strides == numpys.strides


def test_round_sizes_are_no_special_case():
    shape, widths = cases.ROUND_SIZE
    x = np.arange(np.prod(shape), dtype="int32").reshape(shape)
    np.testing.assert_array_equal(tp.pad(x, widths), np.pad(x, widths))
    long = tp.pad(np.array([1, 2, 3], "uint8"), (0, 2**31), "edge")
    assert (long[:3].tolist(), long[3:].min(), long[3:].max()) == ([1, 2, 3], 3, 3)


@pytest.mark.parametrize("mode", cases.MODES)
def test_many_axes(mode):
    x = np.arange(2 * 3 * 2).reshape(2, 1, 1, 3, 1, 1, 1, 1, 1, 1, 2)
    out = np.empty_like(np.pad(x, (1, 0)))
    np.testing.assert_array_equal(tp.pad(x, (1, 0), mode, out=out), np.pad(x, (1, 0), mode))


@pytest.mark.parametrize("dtype", [object, "U3", np.dtypes.StringDType()])
@pytest.mark.parametrize("mode", cases.MODES)
@pytest.mark.parametrize("widths", [[(2, 1)], [(-1, 3)]])
def test_objects_and_strings(dtype, mode, widths):
    x = np.array(["a", "bb", "ccc"], dtype)
    assert tp.pad(x, widths, mode).tolist() == pad_array(x, widths, mode).tolist()


class Ramp(tp.Padder):
    """Counts from `start`, with constants of its own."""

    start = 10

    def get_padding_tensor(self, t, dim, size, is_low):
        return t.graph.add_constant(self.start + np.arange(size, dtype=t.dtype))


def test_a_users_padder_is_never_stale():
    padder, x = Ramp(), np.array([1, 2])
    assert tp.pad(x, (2, 1), padder).tolist() == [10, 11, 1, 2, 10]
    padder.start = 20
    assert tp.pad(x, (2, 1), padder).tolist() == [20, 21, 1, 2, 20]
    assert tp.pad_backward(np.arange(5.0), (2, 1), padder).tolist() == [2, 3]


def test_arguments_that_only_look_equal_get_plans_of_their_own():
    x = np.ones(1, "float32")
    fills = [0.0, -0.0, 0, np.float32(-0.0), np.int32(-(2**31)), tp.ValuePadder(-0.0).value]
    for fill in fills * 2:
        assert tp.pad(x, 1, constant_values=fill)[0].tobytes() == np.float32(fill).tobytes()
    names = np.array(["x"], "U4")
    assert [tp.pad(names, 1, constant_values=fill)[0] for fill in (1, True)] == ["1", "True"]
    tp.pad(x, 1)
    with pytest.raises(TypeError, match="whole numbers"):
        tp.pad(x, 1.0)


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(cache, "MOST_PLANS", 5)
    arrays._plans.clear()
    for length in range(20):
        tp.pad(np.ones(length), 1)
    assert len(arrays._plans) == 5


def test_an_operator_runs_on_any_buffer_at_any_length():
    op = tp.PadOperator((0, 2), "wrap")
    for length in (3, 3, 5, 1, 3):
        x, out = np.arange(length) + length, np.empty(op.reshape(length, int), int)
        for _ in range(2):
            x += 1
            assert op(x, out).tolist() == np.pad(x, (0, 2), "wrap").tolist()
    assert op(x.astype("int8")[::-1]).tolist() == np.pad(x[::-1], (0, 2), "wrap").tolist()
    assert pickle.loads(pickle.dumps(op))([1]).tolist() == [1, 1, 1]


def test_an_operator_allocates_no_array():
    op, x = tp.PadOperator(1, "reflect"), np.ones((500, 500))
    out = op(x, op(x))
    tracemalloc.start()
    op(x, out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5000


def read_only(x):
    x.flags.writeable = False
    return x


@pytest.mark.parametrize(
    ("make_out", "words"),
    [
        (lambda memory: memory[10:15], r"shape \(5,\)"),
        (lambda memory: memory[10:16, None], r"shape \(6, 1\)"),
        (lambda memory: memory[10:16].view("uint64"), "uint64"),
        (lambda memory: read_only(memory[10:16]), "read-only"),
        (lambda memory: memory[3:9], "overlaps"),
        (lambda memory: np.lib.stride_tricks.as_strided(memory[10:], (6,), (0,)), "overlap"),
    ],
)
def test_a_bad_out_is_refused_before_a_byte_is_written(make_out, words):
    memory, op = np.arange(20), tp.PadOperator(1)
    for pad in (
        op,
        lambda x, out: tp.pad(x, 1, out=out),
        lambda x, out: tp.pad(x, 1, "mean", out=out),
    ):
        pad(memory[:4], np.empty(6, int))  # So that there is a plan to be tempted by.
        with pytest.raises(tp.errors.OutputError, match=words):
            pad(memory[:4], make_out(memory))
        assert memory.tolist() == list(range(20))


def test_out_may_be_neither_the_input_nor_the_array_that_it_is_a_view_of():
    x = np.arange(6)
    for given, width in [(x, (-1, 1)), (x[1:5], 1)]:
        with pytest.raises(tp.errors.OutputError, match="overlaps"):
            tp.PadOperator(width)(given, x)


@pytest.mark.parametrize("mode", ["constant", "reflect", "mean"])
@pytest.mark.parametrize(("width", "kind"), [(2**62, ValueError), (2**55, MemoryError)])
def test_a_result_that_is_too_large_is_refused(mode, width, kind):
    with pytest.raises(kind) as caught:
        tp.pad(np.ones(3), width, mode)
    assert isinstance(caught.value, tp.TilepadError)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: tp.pad(x, -1, "mean"), "negative width"),
        (lambda x: tp.pad(x, -1, "reflect", reflect_type="odd"), "negative width"),
        (lambda x: tp.pad(x, 1, mapping_method="ZERO"), "no tiles"),
        (lambda x: tp.pad(x, 1, out=[0] * 6), "NumPy array"),
        (lambda x: tp.PadOperator(1, "edge", 5), "constant_values"),
        (lambda x: tp.PadOperator(1, "mean"), "no view"),
        (lambda x: tp.pad_backward(x, 3), "no gradient"),
        (lambda x: tp.pad_backward(x > 0, 1), "bool"),
        (lambda x: tp.set_num_threads(0), "from 1"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises(tp.TilepadError, match=words):
        call(np.arange(4))


@pytest.mark.parametrize("value", [2**60 + 2**36 + 1, 2**63 + 2**39 + 1, 10**30])
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_a_large_integer_fill_is_rounded_as_numpy_rounds_it(value, dtype):
    x = np.ones(2, dtype)
    assert tp.pad(x, 1, constant_values=value)[0] == np.pad(x, 1, constant_values=value)[0]


@pytest.mark.parametrize(
    "door", [tp.pad, tp.pad_backward, tp.pad_to_multiple, lambda x, n: tp.PadOperator(n)(x)]
)
def test_ragged_lists_are_refused(door):
    with pytest.raises(tp.errors.ShapeError, match="regular array"):
        door([[1], [1, 2]], 1)


def test_a_near_miss_of_an_alias_suggests_that_alias():
    with pytest.raises(tp.TilepadError, match="Did you mean 'replicate'"):
        tp.pad([1], 1, "Replicat")


def add_one(vector, widths, axis, keywords):
    vector += keywords.get("x", 1)


@pytest.mark.parametrize(
    "call",
    [
        lambda pad, x: pad(array=x, pad_width=1),
        lambda pad, x: pad(mode="edge", pad_width=(1, 2), array=x),
        lambda pad, x: pad(x, 1, add_one, x=5),
        lambda pad, x: pad(x, array.array("i", [1, 2])),
        lambda pad, x: pad(x, pd.Series([1, 2]), constant_values=collections.deque([3, 4])),
        lambda pad, x: pad(np.ma.array(x), 1),
        lambda pad, x: pad(x.view(np.recarray), 1, "wrap"),
    ],
)
def test_numpys_call_forms(call):
    ours, numpys = (call(pad, np.arange(6.0).reshape(2, 3)) for pad in (tp.pad, np.pad))
    assert type(ours) is type(numpys)
    np.testing.assert_array_equal(ours, numpys, strict=True)


@pytest.mark.parametrize("dtype", [float, object])
@pytest.mark.parametrize("mode", [*cases.MODES, *COMPUTED_MODES, add_one])
def test_an_array_with_no_axes_is_copied_in_every_mode(mode, dtype):
    x = np.array(3, dtype)
    padded = tp.pad(x, 1, mode)
    assert (padded.shape, padded.dtype, padded[()]) == ((), x.dtype, 3)
    assert not np.shares_memory(padded, x)


def test_a_type_that_overrides_numpys_pad_pads_itself():
    class Metres(np.ndarray):
        def __array_function__(self, function, types, arguments, keywords):
            return function(np.asarray(self), *arguments[1:], **keywords).view(Metres)

    padded = tp.pad(np.arange(2).view(Metres), 1, "replicate")
    assert (type(padded), padded.tolist()) == (Metres, [0, 0, 1, 1])


@pytest.mark.parametrize("door", [tp.pad, tp.pad_backward, tp.pad_to_multiple])
def test_a_mask_is_never_dropped(door):
    with pytest.raises(tp.errors.InputError, match="masked"):
        door(np.ma.array([1.0, 2, 3], mask=[0, 1, 0]), 1)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("float16", 70000),
        ("float32", 1e39),
        ("float64", decimal.Decimal("1e999")),
        ("complex64", 1e39j),
        ("bfloat16", 1e39),
        ("float8_e5m2", 1e6),
        ("float4_e2m1fn", 100),
        ("uint8", 300),
        ("float32", np.ma.masked),
        ("U2", "long"),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # As by default, NumPy's warning is no error.
def test_a_value_that_would_be_spoiled_is_refused(dtype, value):
    x = np.ones(2, as_dtype(dtype))
    with pytest.raises(tp.errors.FillValueError):
        tp.pad(x, 1, constant_values=value)
    with pytest.raises(tp.errors.FillValueError):
        tp.pad(x, 1, "linear_ramp", end_values=(0, value))
