"""Kernel costs, worked by hand from PopLibs' estimates. A worker cycle is 6 tile cycles."""

import attrs
import numpy as np
import pytest

import tilepad as tp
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


@pytest.mark.parametrize(("tap_wc", "along_a_row"), [(3, 7 + 3 * 39), (5, 9 + 5 * 39)])
def test_pooling_two_vectors_along_a_row_of_40_on_each_worker(tap_wc, along_a_row):
    cycles = kernels.pool_cycles(MK2, 2, 240, 6, 9, 240 * 9, tap_wc)
    assert cycles == 13 + 6 * (15 + 2 * 40 + 9 * (23 + 2 * along_a_row))


def test_a_pool_cuts_one_row_among_the_workers():
    one, six = (kernels.pool_cycles(MK2, 2, 240, rows, 9, 240 * 9, 3) for rows in (1, 6))
    assert one == six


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


def products(number=F16, kernel=(), partials=None, stride=1, dilation=1, **changes):
    counts = {"groups": 1, "positions": 600, "rows": 6, "channels": 16, "summed": 16} | changes
    counts["width"] = counts["positions"] // counts["rows"]
    arrays = {name: np.array([n]) for name, n in counts.items()}
    work = Products(kernel=kernel, stride=stride, dilation=dilation, is_grouped=True, **arrays)
    return kernels.product_cycles(MK2, number, partials or number, work).item()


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


def test_half_of_the_unit_loads_half_of_the_weights():
    assert products(channels=8) == 141 + 32 + 6 * (30 + 4 * 97)


DEPTHWISE = {"kernel": (3, 3), "groups": 4, "channels": 1, "summed": 1}


@pytest.mark.parametrize(
    ("changes", "passes", "weights", "row"),
    [
        ({}, 3, 100, 10 + (10 + 100)),
        ({"partials": F32}, 3, 100, 10 + 2 * (10 + 100)),
        ({"stride": 2}, 3, 100, 10 + (9 + 2 * 100)),
        ({"stride": 2, "partials": F32}, 3, 100, 10 + 2 * (9 + 2 * 100)),
        ({"groups": 3}, 3, 100, 120),
        ({"groups": 7}, 6, 100, 120),
        ({"channels": 2}, 6, 100, 120),
        ({"groups": 2, "channels": 2, "summed": 2}, 3, 100, 120),
        ({"groups": 1, "channels": 4, "summed": 4}, 3, 35, 120),
        ({"kernel": (3, 4)}, 3, 100, 120),
        ({"kernel": (3, 5)}, 6, 100, 120),
        ({"dilation": 2}, 6, 100, 120),
    ],
)
def test_narrow_passes_over_a_row_of_100_on_each_worker(changes, passes, weights, row):
    assert products(**DEPTHWISE | changes) == 109 + 288 + passes * (5 + weights + 6 * (17 + row))


def test_a_depthwise_weight_gradient_takes_a_dot_product_for_each_tap_and_row():
    counts = {"groups": 8, "positions": 9, "rows": 1, "channels": 1, "summed": 60, "width": 10}
    work = kernels.Products(**{name: np.array([count]) for name, count in counts.items()})
    assert kernels.depthwise_gradient_cycles(MK2, F16, F32, work) == 141 + 2 * 9 * 6 * (15 + 23)


def test_a_float32_depthwise_conv_takes_two_groups_at_once():
    assert products(F32, **DEPTHWISE) == 141 + 6 * (2 * 100 * 3 * (3 + 2 * 3))


def test_an_integer_conv_is_a_stencil():
    assert products(INT, **DEPTHWISE) == 82 + 11 + 6 * (29 + 4 * (15 + 100 * (9 * 7 + 2)))


@pytest.mark.parametrize(("summed", "move", "passes"), [(3, 5 / 3, 10), (4, 5 / 4, 13)])
def test_a_7x7_kernel_folds_into_few_channels(summed, move, passes):
    copy, passes = 288 + round(600 * 49 * move), passes * 512 // 16
    cycles = products(kernel=(7, 7), stride=2, summed=summed, channels=512)
    assert cycles == copy + 84 + passes * (57 + 64 + 6 * (30 + 4 * 97))


def test_a_block_costs_the_same_whatever_blocks_are_costed_with_it():
    rng = np.random.default_rng(0)
    blocks = {name: rng.integers(1, 25, 100) for name in ("groups", "channels", "summed")}
    work = Products(kernel=(4, 4), positions=600, rows=6, width=100, is_grouped=True, **blocks)
    alone = [products(kernel=(4, 4), **{k: v[i] for k, v in blocks.items()}) for i in range(100)]
    assert kernels.product_cycles(MK2, F16, F16, work).tolist() == alone


def on_one_tile(function, dtype, *shapes):
    graph = tp.Graph(attrs.evolve(MK2, tiles_per_ipu=1))
    function(*(graph.add_variable(shape, dtype, mapping=0) for shape in shapes))
    return tp.simulate(graph).phase_cycles["compute"]


@pytest.mark.parametrize(
    ("function", "float32", "float16"),
    [
        (tp.ops.exp, [6], [4]),
        (tp.ops.log, [12], [4]),
        (tp.ops.tanh, [12], [4]),
        (tp.ops.sigmoid, [12], [6]),
        (tp.ops.sqrt, [10], [23]),
        (tp.ops.relu, [3], [3]),
        (tp.ops.negative, [2], [2]),
        (tp.ops.erf, [82], [52]),
        (tp.ops.gelu, [44], [64]),
        (lambda x: x / 1, [3], [3]),
        (lambda x: x / x, [10], [21]),
        (lambda x: 1 / x, [6], [15]),
        (lambda x: x**2, [2], [2]),
        (lambda x: x**7, [2, 2, 3, 3], [2, 2, 3, 3]),
        (lambda x: x**0.5, [10], [23]),
        (lambda x: x**-0.5, [8], [19]),
        (lambda x: x**-1, [6], [15]),
        (lambda x: x**-2.5, [2, 10, 3, 6], [2, 23, 3, 15]),
        (lambda x: x**0, [1], [1]),
        (lambda x: x**0.75, [624], [1300]),
        (lambda x: x**17, [624], [1300]),
        (lambda x: x**np.nan, [624], [1300]),
        (lambda x: 2**x, [624], [1300]),
    ],
)
def test_the_kernels_of_a_function_and_their_wc_a_vector(function, float32, float16):
    assert on_one_tile(function, "float32", 1200) == sum(93 + 6 * (29 + 100 * c) for c in float32)
    assert on_one_tile(function, "float16", 1200) == sum(93 + 6 * (26 + 50 * c) for c in float16)


@pytest.mark.parametrize(("old", "new"), [("float32", "float16"), ("float16", "float32")])
def test_a_cast_goes_at_the_pace_of_the_wider_type(old, new):
    assert on_one_tile(lambda x: tp.ops.cast(x, new), old, 1200) == 93 + 6 * (29 + 100)


def test_float32_partials_are_rounded_alone_or_as_the_bias_is_added():
    shapes = (1, 16, 150), (8, 16, 1), 8
    plain = on_one_tile(lambda x, w: tp.ops.conv(x, w, partials="float16"), "float16", *shapes[:2])
    assert on_one_tile(tp.ops.conv, "float16", *shapes[:2]) - plain == 6 * (26 + 100)
    assert on_one_tile(tp.ops.conv, "float16", *shapes) - plain == 93 + 6 * (26 + 3 * 50)


@pytest.mark.parametrize(("dtype", "summed", "full"), [("f2", 1, 4), ("f2", 2, 2), ("f4", 1, 2)])
def test_a_plan_keeps_the_groups_of_one_vector_together(dtype, summed, full):
    graph, groups = tp.Graph(attrs.evolve(MK2, tiles_per_ipu=3)), 2 * full + 1
    x = graph.add_variable((1, groups * summed, 200), dtype, mapping=tp.mapping.Planned())
    w = graph.add_variable((groups * summed, summed, 3), dtype, mapping=tp.mapping.Planned())
    tiles = graph.get_tile_mapping(tp.ops.conv(x, w, groups=groups)).to_array()
    by_group = tiles[0, ::summed]
    assert (by_group == by_group[np.arange(groups) // full * full]).all()
    assert len(np.unique(by_group)) == 3
