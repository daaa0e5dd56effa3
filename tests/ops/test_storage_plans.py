"""What conv, matmul and pools do about the storage of their operands, and what `explain` says."""

import numpy as np
import pytest

import tilepad as tp
from tilepad import ops
from tilepad.mapping import Blocks, Like, Linear, Planned, Stored

CHANNELS_LAST = (0, 2, 3, 1)


def conv(x_mapping, w_mapping, channels=64, target=None, **options):
    graph = tp.Graph(target or tp.Target.mk2(tiles_per_ipu=64))
    x = graph.add_variable((2, channels, 28, 28), "float16", mapping=x_mapping)
    w = graph.add_variable((64, channels, 3, 3), "float16", mapping=w_mapping)
    ops.conv(x, w, padding=1, **options)
    return tp.simulate(graph)


def regroupings(profile):
    return sum("regrouping" in step.plan for step in profile.steps)


def test_only_operands_that_are_stored_channels_first_are_regrouped():
    first, last, planned = (
        conv(None, None),
        conv(Stored(order=CHANNELS_LAST), Planned()),
        conv(Planned(), Planned()),
    )
    assert [regroupings(profile) for profile in (first, last, planned)] == [2, 0, 0]
    assert last.cycles < first.cycles < 1.3 * planned.cycles


def test_weights_that_every_owner_reads_are_transposed_once():
    result = Stored(Blocks((2, 1, 4, 7)), order=CHANNELS_LAST)
    plain, ready = (conv(result, w, mapping=result) for w in (None, Stored(order=CHANNELS_LAST)))
    assert (regroupings(plain), regroupings(ready)) == (1, 0)
    assert plain.cycles < 1.1 * ready.cycles


def test_three_channels_are_quicker_stored_as_four():
    three, four = (
        conv(Stored(order=CHANNELS_LAST, multiples=m), Planned(), 3) for m in (None, {1: 4})
    )
    assert four.cycles < three.cycles


def test_a_plan_is_cut_between_ipus_as_its_operand_is():
    for grid in (1, 1, 2, 1), (1, 1, 1, 2):
        graph = tp.Graph(tp.Target.mk2(2, 16))
        halves = np.indices((1, 8, 256, 256))[grid.index(2)] // 8
        x = graph.add_variable(halves.shape, mapping=Stored(halves, order=CHANNELS_LAST))
        ops.conv(x, graph.add_variable((8, 8, 3, 3), mapping=Planned()), padding=1)
        profile = tp.simulate(graph)
        assert profile.compute_cycles.all()
        assert profile.link_bytes.sum() < x.size * 4 / 10


@pytest.mark.parametrize("pool", [ops.max_pool, ops.avg_pool])
def test_a_pool_reads_channels_in_vectors(pool):
    def cycles(mapping):
        graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=64))
        pool(
            graph.add_variable((2, 32, 27, 27), "float16", mapping=mapping), 3, stride=2, padding=1
        )
        return tp.simulate(graph).cycles

    assert max(cycles(Planned()), cycles(Stored(order=CHANNELS_LAST))) < cycles(Linear())


def misaligned(graph):
    ops.copy(graph.add_variable((64, 729), "float16", mapping=Blocks((1, 16))))


def transposed_on_a_tile(graph):
    ops.copy(graph.add_variable((63, 63), "float16", mapping=0).T, mapping=0)


def transposed_between_tiles(graph):
    ops.copy(graph.add_variable((16, 512), "float16").T)


def thin(graph):
    x = graph.add_variable((1, 3, 128, 128), "float16", mapping=Planned())
    ops.conv(x, graph.add_variable((16, 3, 1, 1), "float16", mapping=Planned()), partials="float16")


@pytest.mark.parametrize(
    ("build", "cause", "remedy"),
    [
        (misaligned, "misaligned", "Stored(multiples="),
        (transposed_on_a_tile, "transpose", "Stored(order="),
        (transposed_between_tiles, "transpose", "Stored(order="),
        (thin, "idle lanes", "channel counts"),
    ],
)
def test_explain_names_the_cause_and_the_remedy(build, cause, remedy):
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=16))
    build(graph)
    text = tp.simulate(graph).explain()
    assert cause in text
    assert remedy in text


def test_explain_does_not_blame_alignment_for_a_reversal():
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=16))
    ops.copy(graph.add_variable((16, 4096), "uint8")[:, ::-1])
    assert "misaligned" not in tp.simulate(graph).explain()


@pytest.mark.parametrize("taps", [2, 3])
def test_a_strided_transposed_conv_can_be_stored(graph, taps):
    rng = np.random.default_rng(taps)
    x = graph.add_constant(rng.random((1, 4, 5, 5), "f4"))
    w = graph.add_constant(rng.random((4, 4, taps, taps), "f4"))
    plain = ops.conv_transpose(x, w, stride=2)
    stored = ops.conv_transpose(x, w, stride=2, mapping=Stored(order=CHANNELS_LAST))
    result = tp.run(graph)
    np.testing.assert_array_equal(result[stored], result[plain])
    assert "order=(0, 2, 3, 1)" in graph.get_tile_mapping(stored).describe()


def test_ghost_cells_save_most_of_the_copying_in_float16_too():
    def copy_cycles(halo):
        graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=16))
        x = graph.add_variable((256, 256), "float16", mapping=Stored(Blocks(), halo=halo))
        ops.stencil(tp.pad(x, 1, "wrap"), np.ones((3, 3)), mapping=Like(x))
        return tp.simulate(graph).steps[0].copy_cycles

    assert copy_cycles(1) < copy_cycles(None) / 2


@pytest.mark.parametrize(("parts", "axis", "follows"), [(2, 1, True), (5, 0, True), (5, 1, False)])
def test_only_a_long_join_along_the_innermost_axis_is_laid_out_afresh(parts, axis, follows):
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=8))
    joined = tp.concat([graph.add_variable((16, 6), mapping=k % 2) for k in range(parts)], axis)
    held = graph.get_tile_mapping(tp.ops.relu(joined)).elements_per_tile
    assert np.count_nonzero(held) == (2 if follows else 8)
    assert (tp.simulate(graph).bytes_received.sum() == 0) == follows
