"""Python's operators on Tensors, against the same operators on NumPy arrays."""

import operator

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilepad as tp
from tilepad import errors, ops

COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]
BITS = ["and_", "or_", "xor"]
INTEGERS, FLOATS = ["int8", "uint8", "int32", "int64"], ["float16", "float32"]


def check(formula, *arrays, dtype=None):
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    inputs = {graph.add_variable(array.shape, array.dtype): array for array in arrays}
    y = formula(*inputs)
    with np.errstate(all="ignore"):
        answer = formula(*(array.copy() for array in arrays))
    assert_array_equal(tp.run(graph, inputs)[y], np.asarray(answer, dtype), strict=True)


def draw(seed, dtype, shape=(3, 5)):
    values = np.random.default_rng(seed).integers(-9, 9, shape)
    if dtype == "bool":
        return values > 0
    return (values / 4 if dtype in FLOATS else values).astype(dtype)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *((name, dtype) for name in COMPARISONS for dtype in ["bool", *INTEGERS, *FLOATS]),
        *((name, dtype) for name in BITS for dtype in ["bool", *INTEGERS]),
        *((name, dtype) for name in ["floordiv", "mod"] for dtype in [*INTEGERS, *FLOATS]),
        *((name, dtype) for name in ["lshift", "rshift"] for dtype in INTEGERS),
    ],
)
def test_operators_are_numpys(name, dtype):
    op, a, b = getattr(operator, name), draw(0, dtype), draw(1, dtype, (5,))
    scalar = True if dtype == "bool" else 3
    check(op, a, b)
    check(lambda a: op(a, scalar), a)
    check(lambda a: op(scalar, a), a)
    check(lambda a: op(b, a), a)


@pytest.mark.parametrize("name", COMPARISONS)
@pytest.mark.parametrize(
    ("values", "scalar"),
    [
        (np.uint8([0, 44, 255]), -1),
        (np.uint8([0, 44, 255]), 300),
        (np.int32([2, 3]), 2.5),
        (np.int64([2**53, 2**53 + 1]), 2**53 + 1),
        (np.float16([0.1, 0.2]), 0.1),
        (np.float32([0.1, np.nan]), 0.1),
        (np.float32([1, np.inf]), np.inf),
        (np.int32([2, 3]), np.nan),
        (np.array([True, False]), 2),
    ],
)
def test_a_comparison_takes_any_scalar(name, values, scalar):
    check(lambda x: getattr(operator, name)(x, scalar), values)


@pytest.mark.parametrize("dtype", ["int32", "uint8", *FLOATS])
@pytest.mark.parametrize(
    "formula",
    [
        lambda x: (x + 5) * (x != 1),
        lambda x: (x > 0) + x,
        lambda x: x - (x < 2),
        lambda x: ((x > 0) & (x < 2)) | ~(x == x),
        lambda x: +x,
    ],
)
def test_a_mask_counts_as_0_and_1_beside_numbers(formula, dtype):
    check(formula, np.array([0, 1, 2], dtype))


@pytest.mark.parametrize(
    ("formula", "dtype"),
    [
        (lambda m: m * 1 + m * 1, "int32"),
        (lambda m: m + 1, "int32"),
        (lambda m: 1 - m, "int32"),
        (lambda m: m * [2, 3], "int32"),
        (lambda m: m * 2.5, "float32"),
        (lambda m: m + m, "bool"),
        (lambda m: m << m, "int8"),
    ],
)
def test_masks_with_python_numbers(formula, dtype):
    check(formula, np.array([True, False]), dtype=dtype)


@pytest.mark.parametrize(
    ("formula", "dtype"),
    [
        (lambda where, x: where(x > 0, x, -x), "float16"),
        (lambda where, x: where(x > 0, x, -np.inf), "float16"),
        (lambda where, x: where(x[0] > 0, 0.1, x), "float16"),
        (lambda where, x: where(x, x, 7), "float16"),
        (lambda where, x: where([True, False, True, False, True], x, 0), "float16"),
        (lambda where, x: where(x > 0, 1, 2), "int32"),
        (lambda where, x: where(x > 0, 1, 2.5), "float32"),
        (lambda where, x: where(x > 0, True, x < -1), "bool"),
    ],
)
def test_where(formula, dtype):
    def either(x):
        return formula(ops.where if isinstance(x, tp.Tensor) else np.where, x)

    check(either, draw(2, "float16"), dtype=dtype)


@pytest.mark.parametrize(("dtype", "scalar"), [("float16", -1e9), ("uint8", 300), ("int32", 0.5)])
def test_where_refuses_a_scalar_that_it_would_change(graph, dtype, scalar):
    x = graph.add_variable(3, dtype)
    with pytest.raises(errors.DTypeError, match="cannot hold"):
        ops.where(x > 0, x, scalar)


@pytest.mark.parametrize(
    "test", [bool, lambda x: not x, lambda x: x and 1, lambda x: 0 < x < 1, lambda x: 3 in x]
)
def test_a_tensor_is_neither_true_nor_false(graph, test):
    with pytest.raises(errors.ArgumentTypeError, match=r"until tp\.run"):
        test(graph.add_variable(1))


def test_identity_records_no_op(graph):
    a, b, c = (graph.add_variable(2) for _ in "abc")
    like = tp.mapping.Like
    assert c in graph.tensors
    assert a[:] not in graph.tensors
    assert a not in graph.tensors[1:]
    assert (graph.tensors.index(c), graph.tensors.count(b)) == (2, 1)
    assert graph.tensors == (a, b, c)
    assert graph.tensors != (b, a, c)
    assert {a: 1, b: 2}[b] == 2
    assert like(a) == like(a) != like(b)
    assert len({like(a), like(a), like(b)}) == 2
    assert (a == None, a != "a") == (False, True)  # noqa: E711
    assert not tp.simulate(graph).steps


def through_a_slice(x):
    v = x[1:3]
    v += 1
    return x


def through_an_index(x):
    x[1:, ::2] *= 3
    x[0] -= x[1]
    x[...] //= 2
    return x


def through_another_name(x):
    y, row = x, x[0]
    y %= 4
    return row


def through_a_reshape(x):
    flat = x.reshape(-1)
    flat <<= 1
    return x


def from_itself(x):
    x += x[::-1]
    x[1:] ^= x[:-1]
    return x


def with_a_product(x):
    corner = x[:, :3]
    corner @= corner.T
    return x


@pytest.mark.parametrize(
    "formula",
    [
        through_a_slice,
        through_an_index,
        through_another_name,
        through_a_reshape,
        from_itself,
        with_a_product,
    ],
)
def test_an_augmented_assignment_writes_through(formula):
    check(formula, draw(3, "int32"))


def test_an_augmented_assignment_to_a_whole_tensor_is_one_step(graph):
    x = graph.add_variable(64)
    x += 1
    assert len(tp.simulate(graph).steps) == len(graph.tensors) == 1


def test_a_constant_is_rebound_as_a_python_number_is(graph):
    total = first = graph.add_constant(np.float32([1, 2]))
    total += 1
    result = tp.run(graph)
    assert (result[first].tolist(), result[total].tolist()) == ([1, 2], [2, 3])
    with graph.repeat(2), pytest.raises(errors.GraphError, match="constant"):
        first += 1


@pytest.mark.parametrize(
    ("view", "other"),
    [
        (lambda x: tp.pad(x, 1), 1),
        (lambda x: x.broadcast_to(2, 3), 1),
        (lambda x: x, np.ones((2, 3))),
        (lambda x: x.graph.add_constant(np.float32([1, 2]))[:1], 1),
        (lambda x: x > 0, 1),
    ],
)
def test_an_augmented_assignment_that_cannot_write_shows_the_way_out(graph, view, other):
    x = view(graph.add_variable(3))
    before = graph.tensors, tp.simulate(graph)
    with pytest.raises(errors.TilepadError, match=r"x = x \+ y"):
        x += other
    assert (graph.tensors, tp.simulate(graph)) == before
