"""`padding_cost`. tests/compiler/test_hand_worked.py lists what things cost on WHAT_IF."""

import attrs
import numpy as np
import pytest

import tilepad as tp
from tests.oracle import MODES, Twin, World, pad_array, random_widths
from tests.what_if import WHAT_IF
from tilepad.mapping import Blocks, Like, Stored
from tilepad.views.boxes import whole
from tilepad.views.resolve import resolve
from tilepad.views.stretches import stretches
from tilepad.views.unpadding import without_padding

KINDS = ["borders", "halos", "storage", "lanes"]


@pytest.fixture
def graph():
    return tp.Graph(WHAT_IF)


def owed(graph, mappings=None):
    """(cycles, bytes) for each kind that has any."""
    cost = tp.padding_cost(graph, mappings)
    return {kind: (o.cycles, o.bytes) for kind, o in cost.items() if o.cycles or o.bytes}


def test_a_program_with_no_padding_owes_nothing(graph):
    assert owed(graph) == {}
    a, b = graph.add_variable((64, 64)), graph.add_variable((64, 64))
    tp.pad(a, 1)  # Nothing reads it.
    tp.ops.sum(tp.concat([a @ b, a.T + 1]), 0)
    tp.ops.max_pool(a.reshape(1, 4, 32, 32), 2)
    assert owed(graph) == {}


def test_a_constant_border_costs_its_fill(graph):
    tp.ops.copy(tp.pad(graph.add_variable(16, mapping=0), (0, 8)), mapping=0)
    assert owed(graph) == {"borders": (2 * 23 + 32 // 8, 32)}


def test_a_stored_border_costs_its_exchange(graph):
    x = graph.add_variable(16, mapping=1)
    tp.ops.copy(tp.pad(x, (0, 8), mapping_method="ZERO"), mapping=1)
    assert owed(graph) == {"borders": (2 * 8 + 3 + 20, 32)}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_the_borders_of_a_copy_cost_what_it_takes_over_a_plain_one(mode, dtype):
    padded, plain = tp.Graph(WHAT_IF), tp.Graph(WHAT_IF)
    tp.ops.copy(tp.pad(padded.add_variable((6, 8), dtype, mapping=0), 4, mode), mapping=1)
    tp.ops.copy(plain.add_variable((6, 8), dtype, mapping=0), mapping=1)
    cycles = tp.simulate(padded).cycles - tp.simulate(plain).cycles
    assert owed(padded) == {"borders": (cycles, (14 * 16 - 6 * 8) * np.dtype(dtype).itemsize)}


def test_one_tile_has_borders_and_no_halos():
    padded, valid = tp.Graph(WHAT_IF), tp.Graph(WHAT_IF)
    tp.ops.stencil(tp.pad(padded.add_variable((8, 8), mapping=0), 2), np.ones((5, 5)), mapping=0)
    tp.ops.stencil(valid.add_variable((12, 12), mapping=0), np.ones((5, 5)), mapping=0)
    cycles = tp.simulate(padded).cycles - tp.simulate(valid).cycles
    assert owed(padded) == {"borders": (cycles, 4 * (144 - 64))}
    assert owed(valid) == {}


def test_borders_are_found_beneath_other_views(graph):
    padded = tp.pad(graph.add_variable((1, 16), mapping=0), [(0, 0), (8, 8)])
    tp.ops.copy(padded.reshape(32)[8:28], mapping=0)
    assert owed(graph) == {"borders": (2 * 23 + 16 // 8, 16)}


@pytest.mark.parametrize("seed", range(100))
def test_reads_without_padding_hold_just_the_sources_elements(seed):
    world = World(seed)
    twin = x = world.variable()
    for _ in range(3):
        twin = world.chain(twin, world.rearrange, most=2)
        mode = world.pick(["constant", "edge", "reflect", "symmetric"])
        widths = np.clip(random_widths(world.rng, twin.ids.shape, mode, 2), 0, None)
        if twin.ids.ndim and twin.ids.size:
            ids = pad_array(twin.ids, widths, "constant", constant_values=-1)
            twin = Twin(tp.pad(twin.tensor, widths, mode), ids)
    twin = world.chain(twin, world.rearrange)

    reads = [(twin.tensor.view, whole(twin.ids.shape))]
    counts = np.zeros(x.ids.size, int)
    for _, boxes in resolve(without_padding(reads, closes_up=True)):
        for chunk in stretches(boxes):
            for _, start, stop in zip(*chunk, strict=True):
                counts[start:stop] += 1
    assert counts.tolist() == np.bincount(twin.ids[twin.ids >= 0], minlength=x.ids.size).tolist()


def halo_step(graph):
    """Tile 0 computes 8 outputs, from its own 11 elements and one of tile 1's."""
    x = graph.add_variable(12, mapping=np.array([0] * 11 + [1]))
    return x, tp.ops.stencil(x, np.ones(5), mapping=0)


def test_a_halo_costs_its_exchange(graph):
    x, _ = halo_step(graph)
    assert owed(graph) == {"halos": (2 * 1 + 3 + 20, 4)}
    assert owed(graph, {x: 0}) == {}


@pytest.mark.parametrize("op", ["stencil", "conv", "max_pool"])
def test_halo_bytes_are_the_rows_that_neighbours_swap(graph, op):
    x = graph.add_variable((1, 1, 16, 8), mapping=Blocks((1, 1, 4, 1)))
    padded = tp.pad(x, {2: (1, 1), 3: (1, 1)})
    weights = {"conv": graph.add_variable((1, 1, 3, 3)), "stencil": np.ones((3, 3)), "max_pool": 3}
    options = {"stride": 1} if op == "max_pool" else {}
    getattr(tp.ops, op)(padded, weights[op], mapping=Like(x), **options)
    cost = tp.padding_cost(graph)
    assert cost["halos"].bytes == 3 * 2 * 8 * 4  # Three cuts, both ways, a row of float32s.
    assert 0 < cost["halos"].cycles < cost.profile.cycles


def product(graph, rows, summed, columns, dtype="float32"):
    a, b = (graph.add_variable(s, dtype, mapping=0) for s in [(rows, summed), (summed, columns)])
    return tp.ops.matmul(a, b, mapping=0)


@pytest.mark.parametrize("shape", [(100, 4, 16), (16, 4, 100)], ids=["as given", "swapped"])
def test_half_the_inputs_leave_half_of_a_pass_idle(graph, shape):
    product(graph, *shape)
    one_pass = 57 + 64 + 2 * (30 + 8 * (50 - 3))
    assert owed(graph) == {"lanes": (one_pass // 2, 4 * 16 * 4)}


def test_a_last_pass_of_few_outputs_is_mostly_idle(graph):
    product(graph, 1000, 8, 28)
    one_pass = 57 + 64 + 2 * (30 + 8 * (500 - 3))
    assert owed(graph) == {"lanes": (2 * one_pass * 4 // 32, 8 * 4 * 4)}


@pytest.mark.parametrize(
    "arguments", [(100, 8, 16), (100, 24, 8), (32, 16, 100), (100, 3, 5, "int32"), (0, 3, 5)]
)
def test_full_passes_half_the_unit_and_integers_have_no_idle_lanes(graph, arguments):
    product(graph, *arguments)
    assert owed(graph) == {}


def test_a_conv_of_three_channels_has_idle_lanes(graph):
    x, w = (
        graph.add_variable((1, 3, 32, 32), "float16"),
        graph.add_variable((16, 3, 1, 1), "float16"),
    )
    tp.ops.conv(x, w)
    cost = tp.padding_cost(graph)
    assert cost["lanes"].bytes == 13 * 16 * 2
    assert 0 < cost["lanes"].cycles < cost.profile.cycles


def test_slack_that_nothing_reads_costs_just_its_memory(graph):
    graph.add_variable((10, 729), "float16", mapping=Stored(multiples={-1: 8}))
    graph.add_variable((3, 5, 5), "int8", mapping=Stored(group=(0, 16)))
    graph.add_variable((8, 8), mapping=Stored(Blocks((2, 2)), halo=1))
    graph.add_variable((32, 5), mapping=Stored(order=(1, 0), group=(0, 16)))
    assert owed(graph) == {"storage": (0, 10 * 7 * 2 + 13 * 25 + 4 * (36 - 16) * 4)}


def test_a_kernel_that_runs_over_slack_pays_for_it_in_each_round(graph):
    x = graph.add_variable((10, 4), mapping=Stored(0, multiples={1: 8}))
    with graph.repeat(5):
        x + 1
    # Each of two workers takes 3 wc for each of 10 more vectors. The result has slack too.
    assert owed(graph) == {"storage": (5 * 2 * 3 * 10, 2 * 10 * 4 * 4)}


def blur(graph, mapping):
    x = graph.add_variable((32, 32), mapping=mapping)
    tp.ops.stencil(tp.pad(x, 1, "wrap"), np.ones((3, 3)), mapping=Blocks((2, 2)))
    return x


def crop(graph, mapping):
    x = graph.add_variable((40, 9), "float16", mapping=mapping)
    tp.ops.copy(x[:, :8], mapping=1)
    return x


@pytest.mark.parametrize(
    ("build", "tiles", "storage", "size_bytes"),
    [
        (blur, Blocks((2, 2)), {"halo": 1}, 4 * (18 * 18 - 16 * 16) * 4),
        (crop, 0, {"multiples": {1: 4}}, 40 * 3 * 2),
    ],
)
def test_storage_that_pays_for_itself_has_negative_cycles(graph, build, tiles, storage, size_bytes):
    x = build(graph, Stored(tiles, **storage))
    cycles = tp.simulate(graph).cycles - tp.simulate(graph, {x: tiles}).cycles
    assert cycles < 0
    assert owed(graph)["storage"] == (cycles, size_bytes)


def test_with_ghost_cells_halos_take_fewer_cycles_for_the_same_bytes(graph):
    x = blur(graph, Stored(Blocks((2, 2)), halo=1))
    ghosted, plain = owed(graph), owed(graph, {x: Blocks((2, 2))})
    assert 0 < ghosted["halos"][0] < plain["halos"][0]
    assert ghosted["halos"][1] == plain["halos"][1]
    assert 0 < ghosted["borders"][0] < ghosted["halos"][0]


def test_loops_count_each_round():
    def build(counts):
        graph = tp.Graph(WHAT_IF)
        with graph.repeat(counts[0]), graph.repeat(counts[1]):
            tp.ops.copy(tp.pad(halo_step(graph)[1], 2))
            product(graph, 100, 4, 16)
        return graph

    once = owed(build((1, 1)))
    assert list(once) == ["borders", "halos", "lanes"]
    assert owed(build((1000, 7))) == {k: (7000 * c, 7000 * b) for k, (c, b) in once.items()}
    assert owed(build((5, 0))) == {}


def test_ipus_that_overlap_save_their_cycles_once():
    graph = tp.Graph(attrs.evolve(WHAT_IF, ipus=2))
    for tile in (0, 4):
        tp.ops.copy(tp.pad(graph.add_variable(16, mapping=tile), (0, 8)), mapping=tile)
    assert owed(graph) == {"borders": (2 * 23 + 32 // 8, 64)}


@pytest.mark.parametrize("seed", range(60))
def test_on_random_graphs_no_kind_saves_less_than_nothing_or_more_than_all(seed):
    world = World(seed, "float16", ipus=1 + seed % 2)
    x = world.chain(world.variable((5, 6)), world.view).tensor
    y = [tp.ops.copy, tp.ops.exp, tp.ops.sum][seed % 3](x)
    tp.ops.stencil(tp.pad(y.reshape(1, y.size), 2), np.eye(3))
    before = tp.simulate(world.graph)
    cost = tp.padding_cost(world.graph)
    assert cost["borders"].bytes > 0 or not y.size
    for kind in ("borders", "halos", "lanes"):
        assert 0 <= cost[kind].cycles <= before.cycles
    assert cost.profile == before == tp.simulate(world.graph)


def test_a_graph_that_does_not_fit_is_still_costed():
    graph = tp.Graph(attrs.evolve(WHAT_IF, bytes_per_tile=8))
    halo_step(graph)
    assert not tp.padding_cost(graph).profile.fits
    assert owed(graph) == {"halos": (25, 4)}


def test_it_reads_as_a_table_and_as_a_dict(graph):
    halo_step(graph)
    cost = tp.padding_cost(graph)
    total = cost.profile.cycles
    header, _, *rows = (" ".join(line.split()) for line in repr(cost).splitlines())
    assert header == f"Padding cycles of {total:,} bytes"
    assert rows[:2] == ["borders 0 0% 0 B", f"halos 25 {25 / total:.0%} 4 B"]
    assert cost._repr_html_().count("<tr>") == 5
    assert list(cost) == KINDS
    assert cost.to_pandas().loc["halos"].to_dict() == {"cycles": 25, "bytes": 4}
    with pytest.raises(KeyError, match=r"'halo'.*halos"):
        cost["halo"]


def test_bad_arguments_are_refused(graph):
    with pytest.raises(tp.TilepadError, match="Graph"):
        tp.padding_cost(graph.add_variable(3))
    with pytest.raises(tp.TilepadError, match="different graph"):
        tp.padding_cost(graph, {tp.Graph(WHAT_IF).add_variable(3): 0})
