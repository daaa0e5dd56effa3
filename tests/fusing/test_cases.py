"""What fuses, and what it then costs."""

import numpy as np
import pytest

import tilepad as tp

ops, Blocks, Like = tp.ops, tp.mapping.Blocks, tp.mapping.Like
START = 82 + 11 + 6 * 29
"""Of an element-wise kernel on float32."""
CROSS = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]]) / 4


@pytest.fixture
def graph():
    return tp.Graph(tp.Target.mk2(tiles_per_ipu=4), fuse=True)


def variables(graph, count, shape=(48, 50), **options):
    """Each tile has 600 elements of one, and so each worker 50 vectors."""
    return [
        graph.add_variable(shape, **{"mapping": Blocks((2, 2)), **options}) for _ in range(count)
    ]


@pytest.mark.parametrize(
    ("function", "worker_cycles"),
    [
        (lambda a, b, c: a + b, 3),
        (lambda a, b, c: a * b + c, 4),  # Three loads and a store hide two operations.
        (lambda a, b, c: (((a + 1) * 2 + 3) * 4 + 5) * 6, 6),  # Six operations hide the two.
        (lambda a, b, c: (a * b, a * c, a + b), 6),  # Each input is loaded once.
        (lambda a, b, c: ops.exp(a) + 1, 6),  # As the exp alone.
        (lambda a, b, c: ops.exp(a) / b, 4 + 8),
    ],
)
def test_a_kernel_pays_for_arithmetic_loads_and_stores(graph, function, worker_cycles):
    function(*variables(graph, 3))
    profile = tp.simulate(graph)
    assert profile.phase_cycles == {
        "sync": 0,
        "exchange": 0,
        "compute": START + 300 * worker_cycles,
    }
    assert len(profile.steps) == 1


def test_intermediates_take_no_memory_and_can_be_read(graph):
    a, b = variables(graph, 2)
    p, q = a * b, a - b
    y = ops.maximum(p, q, name="y")
    result = tp.run(graph, {a: np.full(a.shape, 3), b: np.full(a.shape, 2)})
    assert [result[x][0, 0] for x in (p, q, y)] == [6, 1, 6]
    assert result.profile.memory_bytes["results"].tolist() == [600 * 4] * 4
    (step,) = result.profile.steps
    assert step.ops == ("multiply_0", "subtract_0", "y")
    assert step.title == "multiply_0 + subtract_0 + y"


@pytest.mark.parametrize(
    "neighbour",
    [
        lambda x, w: ops.stencil(tp.pad(x, 1), CROSS),
        lambda x, w: ops.matmul(x, w, mapping=Like(x)),
        lambda x, w: ops.max_pool(x, (3, 3), stride=1, padding=1, mapping=Like(x)),
    ],
)
def test_a_kernel_joins_the_loop_before_it(graph, neighbour):
    y = neighbour(*variables(graph, 2, (48, 48)))
    alone = tp.simulate(graph)
    ops.relu(y * 2)
    joined = tp.simulate(graph)
    assert len(joined.steps) == len(alone.steps)
    assert joined.cycles - alone.cycles == 2 * 48 * 6  # Two operations on a worker's 48 vectors.
    assert (joined.peak_bytes - alone.peak_bytes).tolist() == [30] * 4  # The vertex's state.


def test_a_product_joins_the_sum_after_it(graph):
    a, b = variables(graph, 2, (400, 400))
    ops.sum(a * b)
    profile = tp.simulate(graph)
    assert [step.ops for step in profile.steps] == [("multiply_0", "sum_0"), ("sum_0",)]
    assert profile.memory_bytes["results"].max() <= 4


def test_a_stencil_with_no_mapping_is_computed_where_its_reader_is(graph):
    (u,) = variables(graph, 1)
    u + 0.1 * ops.stencil(tp.pad(u, 1, "wrap"), CROSS)
    (step,) = tp.simulate(graph).steps
    assert step.bytes_received == 4 * 4 * 2 * (24 + 25)  # Only the halos.


def test_slices_of_one_padded_tensor_are_fetched_as_a_stencil_is(graph):
    (u,) = variables(graph, 1, mapping=tp.mapping.Stored(Blocks((2, 2)), halo=1))
    p = tp.pad(u, 1, "wrap")
    y = (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:]) / 4
    z = ops.stencil(p, CROSS, mapping=Like(u))
    (sliced,), (stencil,) = (tp.simulate(graph, outputs=each).steps for each in (y, z))
    assert (sliced.exchange_cycles, sliced.copy_cycles) == (
        stencil.exchange_cycles,
        stencil.copy_cycles,
    )
    assert tp.padding_cost(graph)["halos"].bytes == 2 * stencil.bytes_received


def test_independent_ops_share_an_exchange_and_dependent_ones_do_not(graph):
    a, b = (graph.add_variable(100, mapping=tile) for tile in (0, 1))
    first = ops.stencil(a, [1, 1], mapping=2, name="first")
    ops.stencil(b, [1, 1], mapping=3, name="second")
    alone = tp.simulate(graph, outputs=first).cycles
    assert tp.simulate(graph).cycles == alone
    ops.stencil(first, [1, 1], mapping=0, name="third")
    assert [step.ops for step in tp.simulate(graph).steps] == [("first", "second"), ("third",)]


def test_data_does_not_land_on_what_a_step_has_yet_to_read(graph):
    a, b = (graph.add_variable(100, mapping=tile) for tile in (0, 1))
    ops.stencil(a, [1, 1], mapping=0)
    ops.copy(b, a)
    assert len(tp.simulate(graph).steps) == 2


def test_a_mapping_that_was_given_holds(graph):
    x = graph.add_variable(100, mapping=0)
    ops.add(ops.multiply(x, 2, mapping=1), 1, mapping=0)
    assert tp.simulate(graph).bytes_received.tolist() == [400, 400, 0, 0]


def test_a_write_over_what_is_still_to_be_read_is_paid_for(graph):
    u, v = variables(graph, 2)
    p = tp.pad(u, 1)
    for destination in u, v:
        ops.copy(p[:-2, 1:-1] + p[2:, 1:-1], destination)
    in_place = tp.simulate(graph, outputs=u)
    assert len(in_place.steps) == 1
    assert in_place.memory_bytes["results"].min() == 600 * 4


@pytest.mark.parametrize(
    "shift",
    [
        lambda x: tp.pad(x, 2, "edge")[:48, 3:53],
        lambda x: tp.concat([tp.pad(x[:24], 1)[2:, 2:], tp.pad(x[24:], 1)[:24, :50]]),
        lambda x: tp.pad(x[None], [(0, 0), (1, 1), (1, 1)])[0, 2:, :50],
        lambda x: tp.concat([(y := tp.concat([x[5:], x[:5]]))[:, -1:], y[:, :-1]], axis=1),
    ],
)
def test_the_result_of_a_shift_lies_with_what_was_shifted(shift):
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    (x,) = variables(graph, 1)
    assert graph.get_tile_mapping(shift(x) * 2) == graph.get_tile_mapping(x)


@pytest.mark.parametrize("mapping", [None, Blocks(), tp.mapping.Stored(Blocks(), halo=1)])
@pytest.mark.parametrize(
    "round_",
    [
        lambda u: ops.copy(ops.stencil(tp.pad(u, 1), CROSS), u),
        lambda u: ops.stencil(tp.pad(u, 1, "edge"), CROSS, out=u),
        lambda u: ops.copy(
            (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) / 4, u[1:-1, 1:-1]
        ),
    ],
)
def test_a_round_that_writes_over_its_grid_is_one_step(mapping, round_):
    graph = tp.Graph(tp.Target.mk2(), fuse=True)
    u = graph.add_variable((1024, 1024), mapping=mapping)
    with graph.repeat(10):
        round_(u)
    assert [step.runs for step in tp.simulate(graph).steps] == [10]


@pytest.mark.parametrize("fuse", [False, True])
def test_what_a_shift_fetches_is_a_halo(fuse):
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4), fuse=fuse)
    (x,) = variables(graph, 1)
    tp.concat([x[1:], x[:1]]) * 2 + 1
    assert tp.padding_cost(graph)["halos"].bytes == 2 * 50 * 4


def test_a_sum_of_terms_that_share_a_tile_stays_there(graph):
    (x,) = variables(graph, 1, (9, 48, 50), mapping=Blocks((1, 2, 2)))
    x / ops.sum(x, 0)
    profile = tp.simulate(graph)
    assert (len(profile.steps), profile.bytes_received.sum()) == (1, 0)


def test_rolls_cost_as_slices_of_a_wrapped_tensor(graph):
    (u,) = variables(graph, 1, mapping=tp.mapping.Stored(Blocks((2, 2)), halo=2))
    p, down = tp.pad(u, 2, "wrap"), tp.concat([u[-1:], u[:-1]])
    sliced = p[1:49, 2:52] + p[1:49, 4:54] + p[3:51, 2:52]
    rolled = down + tp.concat([down[:, 2:], down[:, :2]], 1) + tp.concat([u[1:], u[:1]])
    first, second = (tp.simulate(graph, outputs=each) for each in (sliced, rolled))
    assert (first.phase_cycles, first.traffic_bytes) == (second.phase_cycles, second.traffic_bytes)
    assert tp.padding_cost(graph)["halos"].cycles >= first.cycles - first.steps[0].kernel_cycles


def test_a_result_starts_ahead_of_the_shifted_input_that_it_overwrites():
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=1), fuse=True)
    y = ops.stream_in(graph.add_host_tensor(1000))
    tp.pad(y, 100, "wrap")[200:] + y
    memory = tp.simulate(graph).memory_bytes
    assert memory["results"][0] + memory["buffers"][0] == 4 * 1100


def test_a_stream_is_most_of_the_step_that_it_shares(graph):
    ops.cast(ops.stream_in(graph.add_host_tensor(1000)), "int32")
    (step,) = tp.simulate(graph).steps
    assert (step.op, step.bottleneck.activity) == ("stream_in", "host")
    assert step.parts[0].share > 0.9
