"""Plans on several IPUs: they follow where operands are, and each IPU combines its own part first."""

import attrs
import numpy as np
import pytest

import tilepad as tp
from tests.internals import last_lowered
from tests.ops.test_planner import reads_by_step
from tilepad.mapping import Blocks, BlocksByIpu, Like, Linear, Planned

O = tp.ops  # noqa: E741
TILES, PLANNED = 24, Planned()


@attrs.frozen
class OnIpus(tp.mapping.Strategy):
    """As `Linear()` on a machine of `count` IPUs, the first of which is `first`."""

    first: int
    count: int = 1

    def place(self, shape, dtype, target):
        layout = Linear().place(shape, dtype, attrs.evolve(target, ipus=self.count))
        return attrs.evolve(layout, tiles=layout.tiles + self.first * target.tiles_per_ipu)


def lengths(rng, rank, size):
    return [max(2, round(size**share)) for share in rng.dirichlet([3] * rank)]


def reduction(rng, variable):
    x = variable(lengths(rng, rng.integers(1, 4), 400_000))
    axes = tuple(rng.permutation(x.ndim)[: rng.integers(1, x.ndim + 1)].tolist())
    firsts = x[tuple(0 if axis in axes else slice(None) for axis in range(x.ndim))]
    return lambda **options: [O.sum, O.max, O.min, O.mean][sum(x.shape) % 4](
        x, axes, **options
    ), firsts


def pool(rng, variable):
    x = variable([n + 2 for n in lengths(rng, 4, 100_000)])
    stride = int(rng.integers(1, 3))
    beside = x[..., 1:-1:stride, 1:-1:stride]
    return lambda **options: O.max_pool(x, 3, stride=stride, **options), beside


def global_pool(rng, variable):
    x = variable(lengths(rng, 4, 300_000))
    return lambda **options: O.avg_pool(x, x.shape[2:], **options), x[..., :1, :1]


def conv(rng, variable):
    x = variable([n + 2 for n in lengths(rng, 4, 50_000)])
    w = variable([x.shape[1], x.shape[1], 3, 3])
    return lambda **options: O.conv(x, w, padding=1, **options), x


def matmul(rng, variable):
    rows, summed, columns = lengths(rng, 3, 10**7)
    a, b = variable([rows, summed]), variable([summed, columns])
    return lambda **options: O.matmul(a, b, **options), a[:, :1].broadcast_to(rows, columns)


def take(rng, variable):
    rows, columns, count = lengths(rng, 3, 10**7)
    table, indices = variable([rows, columns]), variable([count], "int32")
    beside = indices.reshape(count, 1).broadcast_to(count, columns)
    return lambda mapping=PLANNED: O.take(table, indices, 0, mapping=mapping), beside


def scatter_add(rng, variable):
    rows, columns, count = lengths(rng, 3, 10**7)
    table, indices = variable([rows, columns]), variable([count], "int32")
    updates = variable([count, columns])
    return lambda mapping=PLANNED: O.scatter_add(table, indices, updates, 0, mapping=mapping), table


def normalization(rng, variable):
    x = variable(lengths(rng, 3, 300_000))
    axis = int(rng.integers(3))
    return lambda **options: O.softmax(x, axis, **options), x


def argmax(rng, variable):
    x = variable(lengths(rng, 2, 200_000))
    axis = int(rng.integers(2))
    return lambda **options: O.argmax(x, axis, **options), x[0] if axis == 0 else x[:, 0]


KINDS = [reduction, pool, global_pool, conv, matmul, take, scatter_add, normalization, argmax]


def simulated(kind, seed, ipus, operands, result=None):
    """`result` gives a mapping, from a view of an operand in the result's shape."""
    rng, graph = np.random.default_rng(seed), tp.Graph(tp.Target.mk2(ipus, TILES))
    dtype = str(rng.choice(["float16", "float32"]))
    op, beside = kind(
        rng, lambda shape, dtype=dtype: graph.add_variable(shape, dtype, mapping=operands)
    )
    op(**{"mapping": result(beside)} if result else {})
    return tp.simulate(graph, allow_overflow=True)


BY_HAND = [lambda _: Linear(), lambda _: Blocks(), lambda _: BlocksByIpu(), Like]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", KINDS)
def test_idle_ipus_do_not_slow_an_op(kind, seed):
    ipus, home = [(2, 1), (5, 2), (16, 11)][seed]
    alone = simulated(kind, seed, 1, Linear())
    most = 1.4 if kind is argmax else 1.1  # Its constant of indices is on the first IPU.
    assert simulated(kind, seed, ipus, OnIpus(home)).cycles <= most * alone.cycles


@pytest.mark.parametrize("kind", KINDS)
def test_an_op_on_some_ipus_is_as_quick_as_on_a_machine_of_only_those(kind):
    alone = simulated(kind, 3, 2, Linear())
    assert simulated(kind, 3, 7, OnIpus(4, count=2)).cycles <= 1.15 * alone.cycles


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind is not normalization])
def test_a_plan_is_near_the_best_by_hand(kind, seed):
    """A normalization has no plan: its result lies with its input."""
    planned, *by_hand = (
        simulated(kind, seed, 2 + seed, Linear(), each) for each in [None, *BY_HAND]
    )
    assert planned.cycles <= 1.25 * min(profile.cycles for profile in by_hand)


@pytest.mark.parametrize("ipus", [2, 3, 4])
def test_a_sum_on_whole_chips_takes_no_longer_than_on_one(ipus):
    def profile(ipus):
        graph = tp.Graph(tp.Target.mk2(ipus))
        O.sum(graph.add_variable((2048, 2048), "float16"), 0)
        return tp.simulate(graph)

    assert profile(ipus).cycles <= 1.05 * profile(1).cycles


@pytest.mark.parametrize("ipus", [2, 3, 16])
@pytest.mark.parametrize("mapping", [Linear(), Blocks(), BlocksByIpu()])
def test_each_term_is_read_once_and_on_its_own_ipu(mapping, ipus):
    graph = tp.Graph(tp.Target.mk2(ipus, 6))
    x = graph.add_variable((5, 301, 38), mapping=mapping)
    y = O.sum(x, (0, 1))
    (reads,), *_ = reads_by_step(graph, x)
    assert (reads.sum(axis=0) == 1).all()
    assert (reads.argmax(axis=0) // 6 == graph.get_tile_mapping(x).to_array() // 6).all()
    assert 0 < tp.simulate(graph).link_bytes.sum() <= (ipus - 1) * y.size * 4


@pytest.mark.parametrize("ipus", [2, 3, 4])
@pytest.mark.parametrize("name", ["matmul", "take", "scatter_add"])
def test_an_ipu_sends_one_partial_result_for_each_output(name, ipus):
    graph = tp.Graph(tp.Target.mk2(ipus, 12))
    long, short = (graph.add_variable((n, 4), mapping=Blocks((12 * ipus, 1))) for n in (57_600, 48))
    many, few = (graph.add_variable(n, "int32", mapping=PLANNED) for n in (57_600, 48))
    y = {
        "matmul": lambda: long.T @ long,
        "take": lambda: O.take(long, few, 0, mapping=PLANNED),
        "scatter_add": lambda: O.scatter_add(short, many, long, 0, mapping=Like(short)),
    }[name]()
    *_, relaying, last = last_lowered(graph).steps
    assert relaying.plan == "combining on each IPU"
    sent = sum(each.size_bytes for each in last.transfers) / (ipus - 1) / 4
    assert (
        y.size <= sent <= y.size + few.size * (name == "take")
    )  # Its owners need the indices too.


def test_a_conv_follows_blocks_that_leave_ipus_uneven():
    graph = tp.Graph(tp.Target.mk1(4))
    channels_last = tp.mapping.Stored(Blocks(), order=(0, 2, 3, 1))
    x = graph.add_variable((1, 4, 2200, 1122), "float16", mapping=channels_last)
    O.conv(x, graph.add_variable((4, 4, 3, 3), "float16", mapping=PLANNED), padding=1)
    crossing = (each.size_bytes for step in last_lowered(graph).steps for each in step.transfers)
    assert sum(crossing) < 2 * x.size / 100


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", [take, scatter_add])
def test_relays_read_only_from_their_own_ipu_wherever_the_result_is(kind, seed):
    profile = simulated(kind, seed, 4, Linear(), BY_HAND[seed % 2])
    assert not any(step.link_cycles for step in profile.steps if "on each IPU" in step.plan)


def test_rows_taken_on_one_ipu_cross_to_their_owners_once():
    graph = tp.Graph(tp.Target.mk2(4, TILES))
    table = graph.add_variable((3000, 32), mapping=OnIpus(3))
    rows = O.take(table, graph.add_variable(64, "int32", mapping=OnIpus(3)), 0)
    assert 0 < tp.simulate(graph).link_bytes.sum() < 1.2 * 4 * rows.size
