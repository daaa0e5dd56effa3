"""Laws that planned ops obey, on seeded random graphs and on cases that once broke them."""

import attrs
import numpy as np
import pytest
import torch
from torch.nn import functional

import tilepad as tp
from tests.ops.random_plans import SINGLE_OPS, Builder, cycles_of
from tilepad import ops
from tilepad.graph import recorder_of

every_op = pytest.mark.parametrize("build", SINGLE_OPS)
RATES = [
    ("float32_macs", "float16_macs_with_float32_partials"),
    ("exchange_bytes_per_cycle",),
    ("bytes_per_tile",),
]


def target_for(seed):
    target = tp.Target.mk2(tiles_per_ipu=[16, 24, 64, 1472][seed % 20 // 6])
    return attrs.evolve(target, bytes_per_tile=30_000) if seed % 3 == 2 else target


def better(target, seed):
    fields = RATES[seed // 2 % 3]
    return attrs.evolve(target, **{f: int(getattr(target, f) * [2, 1.5][seed % 2]) for f in fields})


@every_op
@pytest.mark.parametrize("seed", range(60))
def test_a_better_chip_is_no_slower_and_a_longer_axis_no_cliff(build, seed):
    target = target_for(seed)
    cycles = cycles_of(build, seed, target)
    assert cycles_of(build, seed, better(target, seed)) <= 1.03 * cycles + target.sync_cycles
    if Builder(seed, target).dtype == "float32":  # One more float16 can misalign every row.
        assert cycles_of(build, seed, target, extra=1) < 2 * cycles


def test_a_better_chip_is_seldom_slower_on_several_layers():
    """Each op is planned for itself, so a plan that wins narrowly can cost the next op more."""
    ratios = [
        cycles_of(Builder.layers, seed, better(target_for(seed), seed))
        / cycles_of(Builder.layers, seed, target_for(seed))
        for seed in range(40)
    ]
    assert sum(ratio > 1.03 for ratio in ratios) <= 2
    assert max(ratios) < 1.15


@every_op
def test_a_planner_knows_what_its_plan_costs(build):
    screened = []
    for seed in range(40):
        builder = Builder(seed, target_for(seed))
        build(builder)
        placement = recorder_of(builder.graph).placement()
        choice = placement.choice(placement.program.body[0])
        cycles = tp.simulate(builder.graph, allow_overflow=True).cycles
        assert choice.cycles == pytest.approx(cycles, rel=0.1)
        screened.append(choice.estimate / cycles)
    assert 0.7 < np.median(screened) < 1.1


@pytest.mark.parametrize("seed", range(40))
def test_padding_first_costs_as_padding_does(seed):
    def pad_first(builder):
        builder.conv(pad_first=True)

    expected = cycles_of(Builder.conv, seed, target_for(seed))
    assert cycles_of(pad_first, seed, target_for(seed)) == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize(("pool", "reduce"), [(ops.avg_pool, ops.mean), (ops.max_pool, ops.max)])
@pytest.mark.parametrize("seed", range(30))
def test_a_window_over_whole_axes_costs_as_a_reduction_however_long_it_is(pool, reduce, seed):
    def cycles(op):
        return cycles_of(lambda builder: op(builder.image()), seed, target_for(seed))

    expected = cycles(lambda x: reduce(x, (2, 3)))
    assert cycles(lambda x: pool(x, x.shape[2:])) == pytest.approx(expected, rel=0.1)
    assert cycles(lambda x: pool(x, 5000, ceil_mode=True)) == pytest.approx(expected, rel=0.1)


def on_mk2(build, **what_if):
    graph = tp.Graph(attrs.evolve(tp.Target.mk2(), **what_if))
    build(graph.add_variable)
    return tp.simulate(graph).cycles


def test_twice_the_multiply_adds_is_no_slower():
    def product(variable):
        return variable((100, 768)) @ variable((768, 32), mapping=tp.mapping.Planned())

    assert on_mk2(product, float32_macs=32) <= on_mk2(product, float32_macs=16)


@pytest.mark.parametrize("n", [2048, 4096])
def test_a_sum_down_columns_has_no_cliff(n):
    even, odd = (on_mk2(lambda v, m=m: ops.sum(v((m, m), "float16"), 0)) for m in (n, n + 1))
    assert odd < 2 * even < 8 * n


def test_a_pool_over_a_whole_image_is_a_mean():
    shape = 1, 64, 56, 56
    mean = on_mk2(lambda v: ops.mean(v(shape), (2, 3)))
    assert on_mk2(lambda v: ops.avg_pool(v(shape), 56)) == pytest.approx(mean, rel=0.1)


def test_a_window_far_longer_than_its_axis_is_cut_down():
    shape = 1, 1280, 7, 7
    short = on_mk2(lambda v: ops.avg_pool(v(shape), 7))
    assert on_mk2(lambda v: ops.avg_pool(v(shape), 1280, ceil_mode=True)) == short

    graph, data = tp.Graph(tp.Target.mk2()), np.random.default_rng(0).random(shape, "f4")
    y = ops.avg_pool(graph.add_constant(data), 1280, ceil_mode=True)
    np.testing.assert_allclose(tp.run(graph)[y][..., 0, 0], data.mean((2, 3)), rtol=1e-5)


@pytest.mark.parametrize("seed", range(150))
def test_cutting_a_window_down_changes_no_value(graph, seed):
    rng = np.random.default_rng(seed)
    kernel, length = int(rng.integers(2, 20)), int(rng.integers(1, 6))
    options = {
        "stride": int(rng.integers(1, 20)),
        "padding": kernel // 2,
        "ceil_mode": seed % 4 < 2,
    }
    name = "max_pool" if seed % 2 else "avg_pool"
    options |= {} if seed % 2 else {"count_include_pad": bool(rng.integers(2))}
    data = rng.standard_normal((1, 2, length), "f4")
    y = getattr(ops, name)(graph.add_constant(data), kernel, **options)
    answer = getattr(functional, f"{name}1d")(torch.tensor(data), kernel, **options)
    np.testing.assert_allclose(tp.run(graph)[y], answer.numpy(), atol=1e-6, strict=True)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("shape", [(1, 128, 128, 256), (2, 32, 40, 40), (1, 3, 64, 64)])
def test_zeros_are_no_dearer_than_a_reflection(shape, dtype):
    def cycles(mode):
        graph = tp.Graph(tp.Target.mk2())
        w = graph.add_variable((128, shape[1], 3, 3), dtype, mapping=tp.mapping.Planned())
        tp.ops.conv(graph.add_variable(shape, dtype), w, padding=1, padding_mode=mode)
        return tp.simulate(graph).cycles

    assert cycles("constant") <= min(cycles("reflect"), cycles(tp.ValuePadder(1)))


def test_a_graphs_partials_are_the_default_for_float16():
    def cycles(dtype, own=None, **options):
        graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4), **options)
        tp.ops.matmul(*(graph.add_variable((128, 128), dtype) for _ in "ab"), partials=own)
        return tp.simulate(graph).cycles

    assert cycles("f2", partials="float16") == cycles("f2", "float16") < cycles("f2")
    assert cycles("f2", "float32", partials="float16") == cycles("f2")
    assert cycles("f4", partials="float16") == cycles("f4")


def test_a_smaller_memory_share_trades_cycles_for_buffers():
    profiles = []
    for share in 0.6, 0.2, 0.05:
        graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=16), memory_share=share)
        graph.add_variable((256, 1024)) @ graph.add_variable((1024, 256))
        profiles.append(profile := tp.simulate(graph))
        assert profile.memory_bytes["buffers"].max() <= share * graph.target.bytes_per_tile
    assert profiles[0].cycles <= profiles[1].cycles <= profiles[2].cycles < 2 * profiles[0].cycles


@pytest.mark.parametrize(
    "options", [{"partials": "int32"}, {"memory_share": 0}, {"memory_share": "0.5"}, {"fuse": "no"}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(tp.TilepadError, match=next(iter(options))):
        tp.Graph(tp.Target.mk2(), **options)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_patch_embedding_costs_about_what_its_matmul_does(dtype):
    def cycles(product):
        graph, planned = tp.Graph(tp.Target.mk2()), tp.mapping.Planned()
        shapes = (1, 3, 64, 64), (64, 3, 16, 16)
        product(*(graph.add_variable(shape, dtype, mapping=planned) for shape in shapes))
        return tp.simulate(graph).cycles

    def as_matmul(x, w):
        patches = x.reshape(3, 4, 16, 4, 16).transpose(1, 3, 0, 2, 4)
        return patches.reshape(16, -1) @ w.reshape(64, -1).T

    assert cycles(lambda x, w: tp.ops.conv(x, w, stride=16)) < 1.3 * cycles(as_matmul)


@pytest.mark.parametrize(("channels", "side"), [(3, 4), (8, 2), (32, 2), (96, 2)])
def test_small_patches_cost_little_more_when_the_channels_are_innermost(channels, side):
    def cycles(mapping):
        graph = tp.Graph(tp.Target.mk2())
        x = graph.add_variable((2, channels, 128, 128), "float16", mapping=mapping)
        w = graph.add_variable((64, channels, side, side), "float16", mapping=tp.mapping.Planned())
        tp.ops.conv(x, w, stride=side)
        return tp.simulate(graph).cycles

    channels_last = tp.mapping.Stored(tp.mapping.Blocks((None, 1, None, None)), order=(0, 2, 3, 1))
    assert cycles(channels_last) < 1.5 * cycles(tp.mapping.Planned())


def test_a_program_of_many_ops_tries_fewer_plans_for_much_the_same_cycles():
    def first_choices(count):
        graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=16))
        for rows in range(64, 64 + count):
            graph.add_variable((rows, 64)) @ graph.add_variable((64, 64))
        placement = recorder_of(graph).placement()
        choices = [placement.choice(op) for op in placement.program.body[:8]]
        return sum(len(each.tried) for each in choices), sum(each.cycles for each in choices)

    (tries, cycles), (hurried_tries, hurried_cycles) = first_choices(8), first_choices(9)
    assert hurried_tries < tries / 2
    assert hurried_cycles < 1.1 * cycles
