"""What `tp.optimize` finds among orders, groups, multiples and ghost cells, and says of them."""

import attrs
import numpy as np
import pytest

import tilepad as tp
from tests.explore import builds
from tilepad.explore.bounds import least_cycles
from tilepad.explore.storages import storage_in
from tilepad.graph import recorder_of
from tilepad.mapping import Blocks, Like, Linear, Planned, Stored

BRIEF = 0.05


def variable(shape, dtype="float16", tiles=8, mapping=None):
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=tiles))
    return graph, graph.add_variable(shape, dtype, name="x", mapping=mapping)


def test_a_transpose_on_a_whole_chip_costs_no_more_than_one_that_moves_nothing():
    graph, x = variable((1024, 1024), tiles=1472)
    y = tp.ops.copy(x.T, name="y")
    found = tp.optimize(graph, effort=0.01)
    assert found.profile.cycles <= tp.simulate(graph, {y: Like(x.T)}).cycles
    assert found.savings[0].startswith("store 'y' with axes in the order (1, 0): ")


def test_it_pads_rows_that_start_inside_words_and_says_what_that_saves():
    graph, x = variable((64, 729), mapping=Blocks((8, 1)))
    y = tp.ops.copy(x[:, :728], name="y", mapping=Blocks((8, 1)))
    found = tp.optimize(graph, fixed=y, effort=BRIEF)
    mapping = found.mappings[x]
    length = storage_in(recorder_of(graph).placement(found.mappings), x).lengths[1]
    unpadded = Stored(mapping.mapping if isinstance(mapping, Stored) else mapping)
    share = 1 - found.profile.cycles / tp.simulate(graph, {x: unpadded}).cycles
    sentence = f"store 'x' with rows padded from 729 to {length}: {share:.0%} fewer cycles"
    sentence += " than on the same tiles without it"
    assert share > 0.5
    assert found.savings == (sentence,)
    assert sentence in str(found)


@pytest.mark.parametrize("start", [Linear(), Blocks(), 0], ids=str)
def test_it_gives_a_stencil_ghost_cells(start):
    graph = builds.blur(128, mapping=start)
    x, y = graph.tensors
    found = tp.optimize(graph, effort=BRIEF)
    assert (
        found.profile.cycles
        <= tp.simulate(graph, {x: Stored(Blocks(), halo=1), y: Blocks()}).cycles
    )
    assert found.savings[0].startswith("store 'x' with ghost cells of widths (1, 1): ")


def test_it_puts_channels_innermost_for_a_pool():
    graph, x = variable((1, 32, 24, 24))
    tp.ops.max_pool(x, 2)
    by_hand = tp.simulate(graph, {x: Stored(group=(1, 16))})
    found = tp.optimize(graph, effort=2 * BRIEF)
    assert found.profile.cycles <= by_hand.cycles < found.baseline.cycles
    assert found.savings[0].startswith("store 'x' with ")


def test_storage_that_saves_nothing_is_left_alone():
    graph, x = variable((63, 33), mapping=0)
    tp.ops.copy(x)
    found = tp.optimize(graph, effort=BRIEF)
    assert found.profile.cycles < found.baseline.cycles
    assert found.savings == ()


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T], ids=["whole", "transposed"])
def test_a_fixed_tensor_keeps_its_storage_though_what_it_follows_moves(view):
    graph, x = variable((40, 24), mapping=Stored(0, order=(1, 0)))
    y = tp.ops.copy(x, mapping=Like(x))
    tp.ops.copy(x[:, 1:])
    before = graph.get_tile_mapping(y)
    found = tp.optimize(graph, fixed=view(y), effort=BRIEF)
    assert found.profile.cycles < found.baseline.cycles
    for tensor, mapping in found.mappings.items():
        graph.set_tile_mapping(tensor, mapping)
    assert graph.get_tile_mapping(y) == before


def test_it_searches_a_program_whose_ops_a_pass_has_rewritten():
    def reverse_inputs(program):
        ops = (attrs.evolve(op, inputs=op.inputs[::-1]) for op in program.body)
        return attrs.evolve(program, body=tuple(ops))

    graph, x = variable((64, 64), mapping=0)
    tp.ops.add(x[1:], x[:-1])
    recorder_of(graph).add_pass(reverse_inputs)
    found = tp.optimize(graph, effort=BRIEF)
    assert tp.simulate(graph, found.mappings) == found.profile
    assert found.profile.cycles < found.baseline.cycles


def test_compare_and_sweep_label_stored():
    mappings = [Stored(Blocks(), halo=1), Stored(multiples={1: 8}), Stored(order=(1, 0))]
    graph = builds.blur(18)
    comparison = tp.compare(graph, {m: dict.fromkeys(graph.tensors, m) for m in mappings})
    table = tp.sweep(builds.blur, {"size": [18], "mapping": mappings})
    for mapping, point in zip(mappings, table, strict=True):
        assert comparison[mapping].cycles == point.profile.cycles
        assert str(mapping) in str(comparison)
        assert str(mapping) in str(table)


KERNELS = {
    "copy": lambda x, w: tp.ops.copy(x),
    "add": lambda x, w: x + x,
    "sum": lambda x, w: tp.ops.sum(x, (2, 3)),
    "stencil": lambda x, w: tp.ops.stencil(x, np.ones((1, 1, 3, 3))),
    "pool": lambda x, w: tp.ops.max_pool(x, 2),
    "global max": lambda x, w: tp.ops.max_pool(x, x.shape[2:]),
    "global mean": lambda x, w: tp.ops.avg_pool(x, x.shape[2:]),
    "conv": lambda x, w: tp.ops.conv(x, w((16, x.shape[1], 3, 3))),
    "depthwise": lambda x, w: tp.ops.conv(x, w((x.shape[1], 1, 3, 3)), groups=x.shape[1]),
    "matmul": lambda x, w: x @ w((x.shape[-1], 16)),
}


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("kernel", KERNELS)
def test_no_storage_beats_the_lower_bound(kernel, dtype):
    """On few tiles, where little is exchanged and the bound is tightest."""
    for tiles, channels in (1, 1), (1, 32), (4, 16):
        graph, x = variable((1, channels, 32, 32), dtype, tiles)
        KERNELS[kernel](x, lambda shape, g=graph: g.add_variable(shape, dtype, mapping=Planned()))
        bound = least_cycles(recorder_of(graph).placement().program)
        for storage in {}, {"order": (0, 2, 3, 1)}, {"group": (1, 8)}, {"halo": (0, 0, 1, 1)}:
            assert 0 < bound <= tp.simulate(graph, {x: Stored(Blocks(), **storage)}).cycles
