"""`out=`: any op, into any view, whatever that overlaps."""

import inspect

import numpy as np
import pytest

import tilepad as tp
from tests.ops import random_ops, test_composed
from tests.ops.test_random_ops import expected
from tests.oracle import Twin, World
from tilepad import errors
from tilepad.mapping import Blocks, Like, Planned, Stored
from tilepad.ops.elementwise import elementwise
from tilepad.ops.recording import op
from tilepad_simulator.kernels import Operation

PLANNED = [random_ops.conv, random_ops.pool, random_ops.matmul, random_ops.reduction]


def map_blocks(world):
    x = random_ops.operand(world, random_ops.some(world, 2, 9, 2))

    def build(**options):
        return tp.ops.map_blocks(np.negative, x.tensor, cycles_per_element=3, halo=1, **options)

    return random_ops.Case([x], build, np.negative, None)


UNPLANNED = [random_ops.stencil, random_ops.elementwise, random_ops.pad_backward, map_blocks]


def joined(twins, axis):
    tensors, ids = zip(*((twin.tensor, twin.ids) for twin in twins), strict=True)
    return Twin(tp.concat(tensors, axis), np.concatenate(ids, axis))


def destination(world, shape):
    """A view of new variables."""
    kind = world.pick(["whole", "slice", "transposed", "reshaped", "concat", "ghosts"])
    if kind == "slice":
        steps = [world.pick([1, 1, 2, -1]) for _ in shape]
        whole = world.variable(tuple(n * abs(s) + 2 for n, s in zip(shape, steps, strict=True)))
        key = (*(slice(1, -1, s) if s > 0 else slice(-2, 0, s) for s in steps), ...)
        return Twin(whole.tensor[key], whole.ids[key])
    if kind == "transposed":
        whole = world.variable(shape[::-1])
        return Twin(whole.tensor.T, whole.ids.T)
    if kind == "reshaped":
        whole = world.variable((int(np.prod(shape)),))
        return Twin(whole.tensor.reshape(shape), whole.ids.reshape(shape))
    if kind == "concat" and shape and shape[-1] > 1:
        return joined([destination(world, (*shape[:-1], n)) for n in (1, shape[-1] - 1)], -1)
    whole = world.variable(shape)
    if kind == "ghosts" and shape:
        world.graph.set_tile_mapping(whole.tensor, Stored(Blocks(), halo=1))
    return whole


def overlapping(world, shape):
    """A view of the first variable, which the op reads, and of a new one if that is too small."""
    (tensor, first), size = next(iter(world.first_ids.items())), int(np.prod(shape))
    read = Twin(tensor.flatten(), first + np.arange(tensor.size))
    both = joined([read, world.variable((size,))], 0)
    return Twin(both.tensor[:size].reshape(shape), both.ids[:size].reshape(shape))


def drawn(make, seed, view):
    # Dear compute and free syncs make plans worth while even at these sizes.
    what_if = (
        {"sync_cycles": 0, "exchange_latency_cycles": 0, "float32_macs": 1} if seed % 2 else {}
    )
    world = World(seed, "float32", **what_if)
    case = make(world)
    if seed % 3 == 0 and view is destination:
        world.graph.set_tile_mapping(list(world.inputs)[-1], Planned())
    return world, case, view(world, expected(world, case).shape)


def cycles(make, seed, view, record):
    world, case, out = drawn(make, seed, view)
    record(case.build, out.tensor)
    return tp.simulate(world.graph).cycles


def with_out(build, out):
    return build(out=out)


def like_out(build, out):
    return build(mapping=Like(out))


def like_out_and_copied(build, out):
    return tp.ops.copy(like_out(build, out), out)


def copied(build, out):
    return tp.ops.copy(build(), out)


@pytest.mark.parametrize("make", PLANNED + UNPLANNED)
@pytest.mark.parametrize("view", [destination, overlapping])
@pytest.mark.parametrize("seed", range(12))
def test_an_op_writes_its_values_to_out_and_nothing_else(make, view, seed):
    world, case, out = drawn(make, seed, view)
    values = np.array(world.values, float)
    values[out.ids] = expected(world, case)

    assert case.build(out=out.tensor) is out.tensor

    result = tp.run(world.graph, world.inputs)
    for tensor, first in world.first_ids.items():
        np.testing.assert_allclose(result[tensor].ravel(), values[first:][: tensor.size], rtol=1e-5)
    if view is destination:
        assert not result.profile.memory_bytes["results"].any()


@pytest.mark.parametrize("make", UNPLANNED)
@pytest.mark.parametrize("seed", range(20))
def test_an_op_with_no_plan_costs_as_if_its_result_were_like_out(make, seed):
    assert cycles(make, seed, destination, with_out) == cycles(make, seed, destination, like_out)


@pytest.mark.parametrize("make", PLANNED)
@pytest.mark.parametrize("seed", range(12))
def test_a_planned_op_is_no_dearer_than_its_owners_or_than_its_plan_and_a_copy(make, seed):
    for view, by_owners in (destination, like_out), (overlapping, like_out_and_copied):
        others = (cycles(make, seed, view, record) for record in (by_owners, copied))
        assert cycles(make, seed, view, with_out) <= min(others)


def test_every_op_with_a_new_result_shows_out():
    for name in tp.ops.__all__:
        function = getattr(tp.ops, name)
        if "mapping" in (parameters := inspect.signature(function).parameters):
            assert parameters["out"].default is None, name
            assert "All is read before any is written" in function.__doc__, name


def ops_of(graph):
    return [step.op for step in tp.simulate(graph).steps]


def test_a_sum_into_one_tile_is_shared_among_all():
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=64))
    x, total = graph.add_variable((256, 256)), graph.add_variable((), mapping=63)
    tp.ops.sum(x, out=total)
    profile = tp.simulate(graph)
    assert profile.bytes_received.max() <= 4 * 64
    assert not any("copying" in step.plan for step in profile.steps)


def test_a_product_into_its_own_kind_of_result_is_not_copied():
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=16))
    a, b = (graph.add_variable((128, 32)) for _ in "ab")
    y = a @ b.T
    once = tp.simulate(graph).cycles
    tp.ops.matmul(a, b.T, out=y)
    assert tp.simulate(graph).cycles <= 2 * once


def test_planned_weights_are_laid_out_for_an_op_with_a_destination():
    def simulated(weights):
        graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=16))
        x, y = (graph.add_variable((1, 32, 8, 8), "float16") for _ in "xy")
        tp.ops.conv(
            x, graph.add_variable((32, 32, 3, 3), "float16", mapping=weights), padding=1, out=y
        )
        return tp.simulate(graph)

    assert simulated(Planned()).cycles < simulated(None).cycles


@pytest.mark.parametrize("make", [random_ops.matmul, random_ops.pool, random_ops.reduction])
@pytest.mark.parametrize("seed", [1, 2])
def test_a_planned_op_that_overlaps_ends_with_a_copy(make, seed):
    world, case, out = drawn(make, seed, overlapping)
    case.build(out=out.tensor)
    assert "copying" in tp.simulate(world.graph).steps[-1].plan


@pytest.mark.parametrize(
    ("read", "written", "is_copied"),
    [
        (lambda x: x, lambda x: x, False),
        (lambda x: x[1:3, ::2].T, lambda x: x.T[::2, 1:3], False),
        (lambda x: x.flatten()[4:12].reshape(2, 4), lambda x: x[1:3], False),
        (lambda x: tp.pad(x, 1)[1:-1, 1:-1], lambda x: x, False),
        (lambda x: tp.pad(x[1:-1, 1:-1], 1), lambda x: x, False),
        (lambda x: x[0], lambda x: x[:1], False),
        (lambda x: x[::2], lambda x: x[1::2], False),
        (lambda x: x[0], lambda x: x[1:], False),
        (lambda x: x[0], lambda x: x, True),
        (lambda x: x.T, lambda x: x, True),
        (lambda x: x[:-1], lambda x: x[1:], True),
        (lambda x: tp.pad(x[1:-1, 1:-1], 1, "edge"), lambda x: x, True),
    ],
)
def test_only_a_shared_element_that_moves_costs_a_copy(graph, read, written, is_copied):
    x, values = graph.add_variable((4, 4)), np.arange(16, dtype="float32").reshape(4, 4)
    tp.ops.negative(read(x), out=written(x))
    result = tp.run(graph, {x: values})
    np.negative(read(values), out=written(values))
    np.testing.assert_array_equal(result[x], values)
    assert ops_of(graph) == ["negative", "copy"][: 1 + is_copied]


@pytest.mark.parametrize("seed", range(80))
def test_random_views_of_one_variable_are_copied_when_they_must_be(seed):
    world = World(seed, "float32")
    x = world.variable((4, 4))
    read, written = (world.chain(x, world.rearrange, most=2) for _ in "rw")
    size = min(read.ids.size, written.ids.size)
    a, b = (twin.ids.ravel()[:size] for twin in (read, written))
    tp.ops.negative(read.tensor.flatten()[:size], out=written.tensor.flatten()[:size])
    is_copied = "copy" in ops_of(world.graph)
    assert is_copied or not np.isin(a[a != b], b).any()
    assert not is_copied or (np.isin(a, b).any() and (a != b).any())


@pytest.mark.parametrize("name", test_composed.DRAWS)
@pytest.mark.parametrize("seed", range(4))
def test_a_composed_op_writes_its_last_step_to_out(name, seed, graph):
    x, *rest = arguments = test_composed.DRAWS[name](np.random.default_rng(seed))
    wanted = test_composed.in_pytorch(name, *arguments)
    out = graph.add_variable(wanted.shape[::-1]).T
    options = {"name": "layer"} if seed % 2 else {}
    assert getattr(tp.ops, name)(graph.add_constant(x), *rest, out=out, **options) is out
    np.testing.assert_allclose(tp.run(graph)[out], wanted, rtol=1e-5, atol=1e-5)
    assert "copy" not in ops_of(graph) or name in ("resize", "conv_transpose")


@pytest.mark.parametrize(("kernel", "padding"), [(2, 0), (4, 0), (4, 2)])
def test_a_transposed_convolution_that_crops_nothing_has_no_result(graph, kernel, padding):
    rng = np.random.default_rng(0)
    x, w = test_composed.floats(rng, 1, 2, 3, 5), test_composed.floats(rng, 2, 3, kernel, kernel)
    wanted = test_composed.in_pytorch("conv_transpose", x, w, None, 2, padding)
    out = graph.add_variable(wanted.shape)
    result = tp.ops.conv_transpose(graph.add_constant(x), w, None, 2, padding, out=out)
    np.testing.assert_allclose(tp.run(graph)[result], wanted, rtol=1e-5, atol=1e-5)
    assert set(ops_of(graph)) == {"conv"}


def test_copies_and_streams_take_out_for_dst(graph):
    host, x = graph.add_host_tensor(8, "int32"), graph.add_variable(4, "int32")
    tp.ops.stream_in(host[:4], out=x)
    tp.ops.copy(x[:-1], out=x[1:])
    tp.ops.stream_out(x, out=host[4:])
    assert tp.run(graph, {host: np.arange(8)})[host].tolist() == [0, 1, 2, 3, 0, 0, 1, 2]
    assert ops_of(graph) == ["stream_in", "copy", "stream_out"]


def test_a_users_ops_gain_out(graph):
    @elementwise(Operation.ADD)
    def square(x):
        return x * x

    @op
    def unchanged(x):
        return x

    x, y = graph.add_constant(np.int32([1, 2, 3])), graph.add_variable((2, 3), "int32")
    square(x, out=y[0])
    newest = x + 1
    unchanged(newest, out=y[1])
    result = tp.run(graph)
    assert (result[y].tolist(), result[newest].tolist()) == ([[1, 4, 9], [2, 3, 4]], [2, 3, 4])


def test_out_may_be_none(graph):
    y = tp.ops.cast(graph.add_constant([1.5]), "int32", out=None, mapping=2)
    assert tp.run(graph)[y].tolist() == [1]


CALLS = {
    "add": lambda x, **options: tp.ops.add(x, np.ones(4), **options),
    "copy": tp.ops.copy,
    "matmul": lambda x, **options: tp.ops.matmul(x, np.eye(4), **options),
    "softmax": lambda x, **options: tp.ops.softmax(x, 0, **options),
    "pad_backward": lambda x, **options: tp.pad_backward(x, 0, **options),
}
BAD = {
    "shape": (lambda g: {"out": g.add_variable((4, 1))}, errors.ShapeError, "shape"),
    "type": (lambda g: {"out": g.add_variable((4, 4), "int32")}, errors.DTypeError, "type"),
    "constant": (
        lambda g: {"out": tp.pad(g.add_variable((2, 2)), 1)},
        errors.GraphError,
        "constant",
    ),
    "aliases": (
        lambda g: {"out": g.add_variable(4).broadcast_to(4, 4)},
        errors.GraphError,
        "aliases",
    ),
    "host": (lambda g: {"out": g.add_host_tensor((4, 4), "float32")}, errors.MappingError, "host"),
    "graph": (
        lambda g: {"out": tp.Graph(g.target).add_variable((4, 4))},
        errors.GraphError,
        "graphs",
    ),
    "array": (
        lambda g: {"out": np.ones((4, 4), "float32")},
        errors.ArgumentTypeError,
        "out must",
    ),
    "mapping": (
        lambda g: {"out": g.add_variable((4, 4)), "mapping": 0},
        errors.GraphError,
        "mapping=",
    ),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("fault", BAD)
def test_a_bad_out_is_refused_and_leaves_the_graph_as_it_was(graph, call, fault):
    make, error, cause = BAD[fault]
    x, options = graph.add_variable((4, 4)) + 1, make(graph)
    before = graph.tensors, tp.simulate(graph)
    with pytest.raises(error, match=cause):
        CALLS[call](x, **options)
    assert (graph.tensors, tp.simulate(graph)) == before


def test_only_an_element_wise_op_broadcasts_to_out(graph):
    x, out = graph.add_variable(4), graph.add_variable((2, 4))
    with pytest.raises(errors.ShapeError, match="shapes differ"):
        tp.ops.softmax(x, 0, out=out)
    with pytest.raises(errors.ArgumentTypeError, match="not both"):
        tp.ops.copy(x, out[0], out=out[1])


def solver():
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    u, v, w, unused = (graph.add_variable((16, 16), name=name, mapping=0) for name in "uvwx")
    totals = graph.add_variable(2, name="totals")
    with graph.repeat(3):
        tp.ops.stencil(tp.pad(u, 1), np.ones((3, 3)), out=v)
        tp.ops.matmul(v, w, out=unused.T)
        tp.ops.max_pool(v, (2, 2), out=u[::2, ::2])
        u @= w
    tp.ops.sum(u, out=totals[1])
    return graph, totals, unused


def test_the_tools_work_on_a_graph_of_destinations(tmp_path):
    graph, totals, unused = solver()
    profile, best = tp.simulate(graph), tp.optimize(graph, effort=0.3)
    assert best.profile.cycles < profile.cycles
    tp.save_mappings(tmp_path / "best.json", best.mappings)
    twin = solver()[0]
    assert tp.simulate(twin, tp.load_mappings(tmp_path / "best.json", twin)) == best.profile
    cost = tp.padding_cost(graph, best.mappings)
    assert cost["borders"].bytes == 3 * 4 * (18**2 - 16**2)
    kept = [{step.name for step in tp.simulate(graph, outputs=x).steps} for x in (totals, unused)]
    everything = {step.name for step in profile.steps}
    assert kept == [everything - {"matmul_0"}, everything - {"sum_0"}]


def test_a_stencil_into_a_reshaped_variable_with_slack_costs_as_its_like():
    def cycles_with(record):
        graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=10))
        x = graph.add_variable((27, 32))
        y = graph.add_variable((30, 25), mapping=Stored(multiples={1: 8}))
        record(lambda **options: tp.ops.stencil(x, np.ones((3, 3)), **options), y.reshape(25, 30))
        return tp.simulate(graph).cycles

    assert cycles_with(with_out) == cycles_with(like_out)
