"""`graph.on_ipus`. The oracle is the same program on a machine that has only those IPUs."""

import contextlib
import pickle

import numpy as np
import pytest

import tilepad as tp
from tilepad.mapping import Blocks, Like, Linear, Planned, Stored

TILES = 6
O = tp.ops  # noqa: E741


def machine(ipus):
    return tp.Target.mk2(ipus=ipus, tiles_per_ipu=TILES)


def weights(x, *shape):
    values = np.random.default_rng(0).normal(size=shape).astype("float32")
    return x.graph.add_constant(values, mapping=Planned())


def trained(x):
    w = weights(x, 8, 8, 3, 3)
    (gradient,) = tp.grad(O.sum(O.conv(x, w, padding=1) ** 2), [w])
    return x + O.mean(gradient)


# Each keeps the shape (2, 8, 12, 12).
LAYERS = {
    "conv": lambda x: O.conv(x, weights(x, 8, 8, 3, 3), padding=1),
    "matmul": lambda x: x @ weights(x, 12, 12),
    "arithmetic": lambda x: O.relu(x * 2 + 1),
    "pool": lambda x: O.max_pool(x, 3, stride=1, padding=1),
    "sum": lambda x: x - O.mean(x, (0, 2), keepdims=True),
    "softmax": lambda x: O.softmax(x, 1),
    "scan": lambda x: O.cumsum(x, 2),
    "resize": lambda x: O.resize(x[:, :, :6, :6], (12, 12), mode="bilinear"),
    "transpose": lambda x: O.copy(x.transpose(0, 1, 3, 2)),
    "zeros": lambda x: O.copy(tp.pad(x, 1, mapping_method="ZERO")[1:-1, 2:, :-2, 1:-1]),
    "ghosts": lambda x: O.stencil(
        tp.pad(O.copy(x, mapping=Stored(Blocks(), halo=1)), [(0, 0), (0, 0), (1, 1), (1, 1)]),
        np.ones((1, 1, 3, 3)),
    ),
    "take": lambda x: O.take(x, x.graph.add_constant(np.int32([3, 1, 0, 2] * 2)), 1),
    "loop": lambda x: tp.loop(3, lambda i, u: u * 0.5, x, until=lambda u: O.max(u) < -1e9),
    "gradient": trained,
}
VALUES = np.random.default_rng(1).normal(size=(2, 8, 12, 12)).astype("float32")


def chain(target, names, sites, fuse):
    graph = tp.Graph(target, fuse=fuse)
    blocks = [contextlib.nullcontext() if s is None else graph.on_ipus(s) for s in sites]
    with blocks[0]:
        made = [graph.add_constant(VALUES)]
    for name, block in zip(names, blocks[1:], strict=True):
        with block, graph.naming(f"layer {len(made)}"):
            made.append(LAYERS[name](made[-1]))
    return graph, made


def ipus_of(tensor):
    return set((tensor.graph.get_tile_mapping(tensor).to_array() // TILES).flat)


@pytest.mark.parametrize("ipus", [[1], [2, 3]])
@pytest.mark.parametrize("name", LAYERS)
def test_a_block_costs_what_a_machine_of_its_size_does(name, ipus):
    names, fuse = [name, "arithmetic"], len(name) % 2 == 0
    alone = tp.simulate(chain(machine(len(ipus)), names, [None] * 3, fuse)[0])
    profile = tp.simulate(chain(machine(4), names, [ipus] * 3, fuse)[0])

    assert profile.cycles == alone.cycles
    before, after = ipus[0] * TILES, (3 - ipus[-1]) * TILES
    for figure in "compute_cycles", "bytes_received", "peak_bytes", "traffic_between_tiles":
        expected = np.pad(getattr(alone, figure), (before, after))
        np.testing.assert_array_equal(getattr(profile, figure), expected)


def test_traffic_is_kept_by_bands_on_whole_chips():
    graph = tp.Graph(tp.Target.mk2(ipus=3))
    x = graph.add_variable((300, 400), mapping=np.arange(120_000).reshape(300, 400) % 1472 + 1472)
    y = O.copy(x.T, mapping=np.arange(120_000).reshape(400, 300) // 100 + 1472)
    expected = tp.simulate(graph)
    graph = tp.Graph(graph.target)
    with graph.on_ipus(1):
        again = graph.add_variable(x.shape, mapping=x.graph.get_tile_mapping(x))
        O.copy(again.T, mapping=y.graph.get_tile_mapping(y))
    np.testing.assert_array_equal(
        tp.simulate(graph).traffic_between_tiles, expected.traffic_between_tiles
    )


@pytest.mark.parametrize("seed", range(30))
def test_each_layer_stays_on_its_ipus_wherever_its_operands_are(seed):
    rng = np.random.default_rng(seed)
    names = [[*LAYERS][seed % len(LAYERS)], rng.choice([*LAYERS])]
    sites = [set(rng.integers(4, size=rng.integers(1, 4)).tolist()) for _ in range(3)]
    graph, made = chain(machine(4), names, sites, fuse=seed % 3 == 0)
    plain, expected = chain(machine(1), names, [None] * 3, fuse=False)

    result = tp.run(graph)

    np.testing.assert_array_equal(result[made[-1]], tp.run(plain)[expected[-1]])
    for tensor, site in zip(made, sites, strict=True):
        assert ipus_of(tensor) <= site
    for step in result.profile.steps:
        computing = set(np.flatnonzero(step.by_tile["compute_cycles"]) // TILES)
        layer = int(step.scope[0].split()[1])
        assert computing <= sites[layer]


@pytest.mark.parametrize("fuse", [False, True])
@pytest.mark.parametrize("name", sorted(LAYERS.keys() - {"resize", "take", "zeros"}))
def test_all_of_an_operand_from_elsewhere_crosses_the_link_first(name, fuse):
    alone = tp.simulate(chain(machine(1), ["conv"], [None] * 2, fuse)[0])
    profile = tp.simulate(chain(machine(2), ["conv", name], [0, 0, 1], fuse)[0])
    assert profile.link_bytes.sum() >= VALUES.nbytes
    first = next(step for step in profile.steps if step.link_bytes)
    assert first.start_cycle == alone.cycles


def test_a_table_from_elsewhere_is_not_read_where_it_lies():
    graph = tp.Graph(machine(2))
    with graph.on_ipus(0):
        table = graph.add_variable((600, 64))
    with graph.on_ipus(1):
        O.take(table, graph.add_variable(8, "int32"), 0)
    assert tp.simulate(graph).link_bytes.sum() >= 600 * 64 * 4


def test_blocks_on_different_ipus_run_side_by_side():
    def cycles(sites):
        graph = tp.Graph(machine(2))
        for site in sites:
            with graph.on_ipus(site):
                LAYERS["conv"](graph.add_variable(VALUES.shape))
        return tp.simulate(graph).cycles

    assert cycles([0, 1]) == cycles([0]) == cycles([1, 1]) // 2


def test_a_tensor_keeps_its_ipus_when_it_is_mapped_again():
    graph = tp.Graph(machine(3))
    with graph.on_ipus(2):
        x = graph.add_variable((12, 12))
    y = O.copy(x, mapping=Like(x))
    assert not tp.simulate(graph, {x: Blocks()}).peak_bytes[: 2 * TILES].any()
    graph.set_tile_mapping(x[:6], Linear(min_elements=1))
    assert ipus_of(x) == ipus_of(y) == {2}
    with graph.on_ipus(0):
        graph.set_tile_mapping(x, Blocks())
    assert ipus_of(x) == ipus_of(y) == {0}


def test_tile_numbers_are_the_machines_own_and_the_innermost_block_counts():
    graph = tp.Graph(machine(3))
    with graph.on_ipus([1, 2]):
        x = graph.add_variable((4, 4), mapping=3)
        y = O.matmul(x, x, mapping=4)
        with graph.on_ipus(1):
            z = graph.add_variable(1000)
        w = graph.add_variable(1000)
    assert [ipus_of(t) for t in (x, y, z, w)] == [{0}, {0}, {1}, {1, 2}]
    assert tp.simulate(graph).compute_cycles.argmax() == 4
    assert tp.simulate(pickle.loads(pickle.dumps(graph))) == tp.simulate(graph)


def test_a_gradient_runs_where_its_op_did():
    graph, made = chain(machine(2), ["conv", "matmul"], [0, 0, 1], fuse=False)
    (gradient,) = tp.grad(made[-1], made[:1], made[-1])
    assert ipus_of(gradient) == {0}
    for step in tp.simulate(graph).steps:
        kernel_on = step.bottleneck.tile // TILES
        assert step.bottleneck.activity != "compute" or step.scope[0] == f"layer {kernel_on + 1}"


@pytest.mark.parametrize(
    ("ipus", "message"),
    [(2, "no IPU 2: the target has 2"), (-1, "no IPU -1"), ([], "at least one"), ("0", "whole")],
)
def test_bad_ipus_are_refused(ipus, message):
    with pytest.raises(tp.TilepadError, match=message):
        tp.Graph(machine(2)).on_ipus(ipus)
