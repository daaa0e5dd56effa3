"""Kernel costs, worked by hand from PopLibs' estimates. A worker cycle is 6 tile cycles."""

import attrs
import numpy as np
import pytest

from tilepad_simulator import Target, kernels
from tilepad_simulator.kernels import MatrixUnit, Number, Operation, Products

MK2 = attrs.evolve(Target.mk2(), kernel_startup_cycles=82)
F8, F16, F32, INT = Number.FLOAT8, Number.FLOAT16, Number.FLOAT32, Number.INTEGER


@pytest.mark.parametrize(
    ("number", "operation", "count", "wc"),
    [
        (F32, Operation.ADD, 12, 29 + 3),
        (F32, Operation.ADD, 13, 29 + 3 * 2),
        (F32, Operation.ADD, 1200, 29 + 3 * 100),
        (F16, Operation.ADD, 1200, 26 + 3 * 50),
        (F16, Operation.ADD, 1201, 26 + 3 * 51),
        (INT, Operation.ADD, 1200, 29 + 7 * 200),
        (F32, Operation.MAX, 1200, 29 + 3 * 100),
        (F16, Operation.MAX, 1200, 26 + 4 * 50),
    ],
)
def test_elementwise(number, operation, count, wc):
    assert kernels.elementwise_cycles(MK2, number, operation, count) == 82 + 11 + 6 * wc


@pytest.mark.parametrize(("number", "vectors"), [(F32, 20), (F16, 10)])
@pytest.mark.parametrize(("is_max", "per_vector"), [(True, 7 + 3 * 8), (False, 8 + 3 * 8)])
def test_pooling_a_row_of_40_on_each_worker(number, vectors, is_max, per_vector):
    cycles = kernels.pool_cycles(MK2, number, 240, 6, 9, is_max=is_max)
    assert cycles == 13 + 6 * (23 + 15 + vectors * per_vector)


@pytest.mark.parametrize(
    ("number", "outputs", "partials", "wc"),
    [(F32, 240, 5, 18 * 10), (F32, 241, 5, 18 * 11), (F16, 240, 5, 18 * 5), (F32, 1, 2400, 228)],
)
def test_reduction(number, outputs, partials, wc):
    assert kernels.reduce_cycles(MK2, number, outputs, outputs * partials) == 82 + 33 + 6 * (
        20 + wc
    )


@pytest.mark.parametrize(("number", "wc"), [(F32, 20 * 7), (F16, 10 * 7), (INT, 40 * (5 * 7 + 2))])
def test_a_5_point_stencil_on_a_row_of_40_on_each_worker(number, wc):
    assert kernels.stencil_cycles(MK2, number, 240, 6, 5) == 82 + 11 + 6 * (29 + 15 + wc)


@pytest.mark.parametrize(
    ("chip", "number", "partials", "macs", "unit"),
    [
        ("mk1", F16, F16, 32, (16, 8, 4)),
        ("mk1", F16, F32, 32, (16, 8, 4)),
        ("mk1", F32, F32, 8, (8, 8, 8)),
        ("mk2", F16, F16, 64, (16, 16, 4)),
        ("mk2", F16, F32, 32, (16, 8, 4)),
        ("bow", F32, F32, 16, (8, 16, 8)),
        ("c600", F8, F16, 128, (32, 16, 4)),
    ],
)
def test_peak_rates_and_the_matrix_unit(chip, number, partials, macs, unit):
    target = Target.from_name(chip)
    assert kernels.macs_per_cycle(target, number, partials) == macs
    assert MatrixUnit.of(target, number, partials)[0] == MatrixUnit(*unit)


def products(number=F16, kernel=(), **changes):
    counts = {"groups": 1, "positions": 600, "rows": 6, "channels": 16, "summed": 16} | changes
    work = Products(kernel=kernel, **{name: np.array([n]) for name, n in counts.items()})
    return kernels.product_cycles(MK2, number, number, work).item()


@pytest.mark.parametrize(
    ("changes", "passes"),
    [
        ({}, 1),
        ({"summed": 9, "channels": 9}, 1),
        ({"summed": 17}, 2),
        ({"channels": 17}, 2),
        ({"summed": 32, "channels": 48, "groups": 2}, 12),
    ],
)
def test_1x1_passes(changes, passes):
    loop = 6 * (30 + 4 * (100 - 3))
    assert products(**changes) == 141 + 64 + loop + (passes - 1) * (57 + 64 + loop)


def test_a_float32_position_takes_twice_as_long():
    assert products(F32, summed=8, positions=606) - products(F32, summed=8) == 6 * 8


@pytest.mark.parametrize(
    ("number", "summed", "row"), [(F16, 16, 37 + 4 * 97), (F32, 8, 48 + 8 * 97)]
)
def test_nx1_passes(number, summed, row):
    loop = 6 * (17 + row)
    assert products(number, (3, 3), summed=summed) == 109 + 64 + loop + 8 * (57 + 64 + loop)


def test_a_dot_product_on_each_worker_does_without_the_matrix_unit():
    assert products(positions=6, channels=1, summed=400) == 141 + 6 * (7 + 100)
