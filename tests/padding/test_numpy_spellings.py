"""`tp.pad` on Tensors, against `numpy.pad`."""

import ml_dtypes
import numpy as np
import pytest

import tilepad as tp
from tests.padding.cases import MODES

DATA = np.arange(1, 13, dtype="int32").reshape(3, 4)
SPELLINGS = [
    2, np.int64(2), np.array(2), (2,), [[2]], (1, 2), [1, 2], range(1, 3), np.array([1, 2]),
    ((1, 2),), ((1,), (2,)), ((1, 2), (3, 0)), [np.array([1, 2]), (3, 4)],
    np.array([[1, 2], [3, 4]], "int8"), np.array([[1, 2], [3, 4]]).T, (9, 14),
]  # fmt: skip


def check(graph, data, *args, **kwargs):
    y = tp.ops.copy(tp.pad(graph.add_constant(data), *args, **kwargs))
    found, expected = tp.run(graph)[y], np.pad(data, *args, **kwargs)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert found.tobytes() == expected.tobytes()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("widths", SPELLINGS, ids=repr)
def test_widths(graph, widths, mode):
    check(graph, DATA, widths, mode)


@pytest.mark.parametrize("values", [*SPELLINGS, -2.7, (True, 1.5)], ids=repr)
def test_constant_values(graph, values):
    check(graph, DATA, ((1, 2), (2, 1)), constant_values=values)


@pytest.mark.parametrize(
    ("by_axis", "widths"),
    [({}, 0), ({1: 2}, ((0, 0), (2, 2))), ({-1: (1, 2), 0: 3}, ((3, 3), (1, 2)))],
)
def test_widths_by_axis(graph, by_axis, widths):
    found = tp.run(graph)[tp.pad(graph.add_constant(DATA), by_axis, "edge")]
    np.testing.assert_array_equal(found, np.pad(DATA, widths, "edge"))


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("zeros", "constant"),
        ("replicate", "edge"),
        ("Circular", "wrap"),
        ("REFLECT", "reflect"),
        (tp.SymmetricPadder(), "symmetric"),
    ],
)
def test_other_names_for_modes(graph, name, mode):
    found = tp.run(graph)[tp.pad(graph.add_constant(DATA), 2, name)]
    np.testing.assert_array_equal(found, np.pad(DATA, 2, mode))


@pytest.mark.parametrize(
    ("mode", "keywords"),
    [
        *((mode, {}) for mode in ["linear_ramp", "maximum", "mean", "median", "minimum", "empty"]),
        ("mean", {"stat_length": 2}),
        ("reflect", {"reflect_type": "odd"}),
        ("symmetric", {"reflect_type": "odd"}),
        (lambda *_: None, {}),
    ],
)
def test_a_mode_that_is_no_view_is_refused_with_those_that_work(graph, mode, keywords):
    with pytest.raises(tp.TilepadError, match=f"no view.*{', '.join(MODES)}"):
        tp.pad(graph.add_constant(DATA), 1, mode, **keywords)


@pytest.mark.parametrize(
    ("mode", "keyword"),
    [("edge", "constant_values"), ("wrap", "mapping_method"), ("constant", "value")],
)
def test_a_keyword_is_never_ignored(graph, mode, keyword):
    with pytest.raises(tp.TilepadError, match=f"'{mode}'.*'{keyword}'"):
        tp.pad(graph.add_constant(DATA), 1, mode, **{keyword: 1})


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("multiples", "highs"), [(1, (0, 0)), (4, (1, 0)), ((2, 3), (1, 2)), ([1, 16], (0, 12))]
)
def test_pad_to_multiple(graph, multiples, highs, mode):
    found = tp.run(graph)[tp.pad_to_multiple(graph.add_constant(DATA), multiples, mode)]
    np.testing.assert_array_equal(found, np.pad(DATA, [(0, high) for high in highs], mode))


@pytest.mark.parametrize("multiples", [0, -2, (2, 2, 2), 1.5])
def test_impossible_multiples_are_refused(graph, multiples):
    with pytest.raises(tp.TilepadError, match="multiples"):
        tp.pad_to_multiple(graph.add_constant(DATA), multiples)


DTYPES = [
    ("bool", True),
    ("uint64", np.uint64(2**64 - 1)),
    ("float16", -1.5),
    (ml_dtypes.bfloat16, -1.5),
    (ml_dtypes.float8_e4m3fnuz, -1.5),
    (ml_dtypes.float8_e5m2, -1.5),
    ("complex128", 1 - 2j),
    (">f8", -1.5),
    (">i2", 258),
    ("datetime64[s]", np.datetime64("2020-02-29")),
    ("timedelta64[ms]", np.timedelta64(3, "s")),
    ("S3", b"ab"),
    ("U2", "é"),
    ("u1,>i2,f4", np.array((1, 2, 3.5), "u1,>i2,f4")[()]),
]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("dtype", "value"), DTYPES, ids=[str(np.dtype(d)) for d, _ in DTYPES])
def test_dtypes(graph, dtype, value, mode):
    keywords = {"constant_values": value} if mode == "constant" else {}
    check(graph, (DATA % 5).astype(dtype), (2, 5), mode, **keywords)


@pytest.mark.parametrize("dtype", [dtype for dtype, _ in DTYPES], ids=lambda d: str(np.dtype(d)))
def test_the_default_fill_suits_every_dtype(graph, dtype):
    check(graph, DATA.astype(dtype), 1)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("shape", "widths"),
    [((), 3), ((0,), 0), ((0, 3), ((0, 0), (2, 4))), ((2, 0), ((1, 1), (0, 0)))],
)
def test_rank_0_and_empty_axes_that_gain_nothing(graph, shape, widths, mode):
    check(graph, np.full(shape, 7, "int16"), widths, mode)


@pytest.mark.parametrize("seed", range(25))
def test_a_mode_for_each_axis_equals_padding_the_axes_in_turn(graph, seed):
    rng = np.random.default_rng(seed)
    modes = ["constant", *rng.choice(["constant", "edge", "reflect", "wrap"], 2).tolist()]
    modes, widths = rng.permutation(modes).tolist(), rng.integers(-1, 5, (3, 2)).tolist()
    x = expected = rng.integers(9, size=(3, 4, 5)).astype("float32")
    grad = back = rng.integers(9, size=np.add(x.shape, np.sum(widths, axis=1))).astype("float32")
    for axis, mode in enumerate(modes):
        value = {"constant_values": 7} if mode == "constant" else {}
        expected = tp.pad(expected, {axis: widths[axis]}, mode, **value)
        back = tp.pad_backward(back, {axis: widths[axis]}, mode)
    view = tp.pad(graph.add_constant(x), widths, modes, constant_values=7)
    objects = tp.pad(x.astype(object), widths, modes, constant_values=7)
    for found in (tp.run(graph)[view], tp.PadOperator(widths, modes, 7)(x), objects):
        np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(tp.pad_backward(grad, widths, modes), back)


@pytest.mark.parametrize(
    ("modes", "keywords"),
    [(["wrap"], {}), (["wrap", "mean"], {}), (["wrap", "edge"], {"constant_values": 1})],
)
def test_modes_that_do_not_suit_the_axes_are_refused(modes, keywords):
    with pytest.raises(tp.errors.PaddingError):
        tp.pad(np.ones((2, 2)), 1, modes, **keywords)
