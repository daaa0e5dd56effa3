"""A replica's program against two oracles: the same one built for its share, and the whole's values."""

import numpy as np
import pytest

import tilepad as tp
from tests.splitting.lockstep import assert_replicas_agree
from tests.splitting.replicating import replicate
from tilepad import ops
from tilepad.graph import recorder_of
from tilepad.program import buffers_of
from tilepad.splitting.batches import Batches


def convolutional(x, weights):
    y = ops.conv(x, weights(4, 4, 3, 3), weights(4), padding=1)
    y = ops.conv_transpose(ops.max_pool(ops.relu(y), 2), weights(4, 2, 2, 2), stride=2)
    y = ops.avg_pool(tp.pad(ops.group_norm(y, 2), ((0, 0), (0, 0), (1, 1), (1, 1)), "reflect"), 2)
    return ops.mean(y, (2, 3)) @ weights(2, 3)


def attention(x, weights):
    """The batch is merged with other axes, on either side, and a mask has it baked in."""
    batch = x.shape[0]
    rows = ops.layer_norm(x.reshape(batch * 16, 4), 4, weights(4)) @ weights(4, 12)
    q, k, v = (rows[:, i : i + 4].reshape(batch * 2, 8, 4) for i in (0, 4, 8))
    mask = x.graph.add_constant(np.tile(np.tri(8, dtype="f4"), (batch * 2, 1, 1)))
    y = ops.softmax(q @ k.transpose(0, 2, 1) + ops.exp(mask), -1) @ v
    return weights(3, 4) @ y.transpose(1, 0, 2).reshape(-1, 4).transpose()


def tokens(x, weights):
    batch = x.shape[0]
    indices = ops.cast(x[:, 0, 0] > 0, "int32")
    first = weights(1, 1, 4).broadcast_to((batch, 1, 4))
    y = tp.concat([first, ops.take(weights(2, 4), indices, 0), x[:, 1]], 1)
    return ops.cumsum(y, 1)[:, :2] * ops.max(y[:, 2:], 1, keepdims=True)


def normalized(x, weights):
    y = ops.batch_norm(x, None, None, weights(4), weights(4), training=True)
    return y * y[:, :1]


def built(net, batch, ipus, *, trains, share=None, fuse=True):
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4, ipus=ipus), fuse=fuse)
    rng, inputs = np.random.default_rng(0), {}

    def variable(*shape):
        inputs[x := graph.add_variable(shape)] = rng.normal(size=shape).astype("f4")
        return x

    with graph.on_ipus(0):
        y = net(x := variable(batch, 4, 4, 4), variable)
    if share:
        replicate(graph, [x], share)
    if trains:
        parameters = {w.name: w for w in inputs if w is not x}
        tp.training_step(ops.mean(y * y), parameters, "adam" if net is tokens else "sgd")
    return graph, inputs


def own_steps(profile):
    steps = (step for step in profile.steps if step.op != "all_reduce")
    return [(step.op, step.plan, step.total_cycles) for step in steps]


@pytest.mark.parametrize("net", [convolutional, attention, tokens])
@pytest.mark.parametrize(("batch", "share"), [(4, 1), (5, 2)])
def test_a_share_costs_what_the_program_does_at_that_batch(net, batch, share):
    many = tp.simulate(built(net, batch, 4, trains=False, share=share)[0])
    one = tp.simulate(built(net, share, 1, trains=False)[0])
    assert (own_steps(many), many.cycles) == (own_steps(one), one.cycles)
    assert many.peak_bytes[:4].tolist() == one.peak_bytes.tolist()


@pytest.mark.parametrize("net", [convolutional, attention, tokens])
def test_so_does_a_training_step_but_for_one_all_reduce(net):
    many = tp.simulate(built(net, 4, 2, trains=True, share=2, fuse=False)[0])
    one = tp.simulate(built(net, 2, 1, trains=True, fuse=False)[0])
    assert sorted(own_steps(many)) == sorted(own_steps(one))
    reducing = [step.name for step in many.steps if step.op == "all_reduce"]
    assert reducing == ["reduce-scatter", "all-gather"]


@pytest.mark.parametrize("net", [convolutional, attention, tokens, normalized])
def test_the_shares_give_the_values_of_the_whole(net):
    assert_replicas_agree(*built(net, 6, 3, trains=True, share=2, fuse=False), 2)


MIXERS = {
    "softmax": lambda x: ops.softmax(x, 0),
    "cumsum": lambda x: ops.cumsum(x, 0),
    "conv": lambda x: ops.conv(x.transpose()[None], np.ones((1, 6, 1), "f4")),
    "matmul": lambda x: x @ x.transpose(),
    "take": lambda x: ops.take(x, x.graph.add_constant([1, 0]), 0),
    "exp": lambda x: ops.exp(x[0]),
    "like": lambda x: ops.exp(x[0], mapping=tp.mapping.Like(x[0])),
    "tanh": lambda x: ops.tanh(x[::-1]),
    "sin": lambda x: ops.sin(x.reshape(6, 4)),
    "cos": lambda x: ops.cos(tp.pad(x, 1)),
    "abs": lambda x: ops.abs(tp.pad(x, ((4, 0), (0, 0)))[2:6]),
    "add": lambda x: x[:, :4] + x[:, :4].transpose(),
}


def mixing_graph():
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4, ipus=2))
    with graph.on_ipus(0):
        x = graph.add_variable((4, 6))
    return graph, x


@pytest.mark.parametrize("name", MIXERS)
def test_an_op_that_mixes_samples_is_named_and_one_replica_takes_it(name):
    graph, x = mixing_graph()
    with graph.on_ipus(0):
        y = MIXERS[name](x)
    before = tp.simulate(graph)
    assert Batches(recorder_of(graph).placement().program, buffers_of(x)).mixer.name == y.name
    replicate(graph, [x], 4)
    assert tp.simulate(graph).cycles == before.cycles


@pytest.mark.parametrize("name", MIXERS)
def test_such_an_op_may_be_added_later_and_then_gathers_the_batch(name):
    graph, x = mixing_graph()
    replicate(graph, [x], 2)
    before = ops.exp(ops.exp(x))
    y = MIXERS[name](before)
    (slope,) = tp.grad(ops.sum(y), [x])
    gathering = next(step for step in tp.simulate(graph).steps if step.op == "all_reduce")
    assert gathering.link_bytes >= before.size * 4
    for each in before, slope:  # What comes before and after is still shared out.
        assert (graph.get_tile_mapping(each).to_array()[:, 0] // 4).tolist() == [0, 0, 1, 1]


def test_loops_and_their_carries_are_cut():
    def cycles(batch, ipus):
        graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4, ipus=ipus))
        x = graph.add_variable((batch, 5, 64))
        replicate(graph, [x], 2)
        tp.loop(5, lambda i, total: total + x[:, i], x[:, 0] * 2)
        return tp.simulate(graph).cycles

    assert cycles(6, 3) == cycles(2, 1)


@pytest.mark.parametrize("net", [convolutional, attention, tokens])
def test_every_tensor_lies_as_at_that_batch_and_stays_there_under_its_snapshot(net):
    many, one = built(net, 5, 4, trains=False, share=2)[0], built(net, 2, 1, trains=False)[0]
    snapshots = {x: many.get_tile_mapping(x) for x in recorder_of(many).declared}
    for (x, snapshot), own in zip(snapshots.items(), recorder_of(one).declared, strict=True):
        tiles = snapshot.to_array()
        assert np.array_equal(tiles[tiles < 4], one.get_tile_mapping(own).to_array().ravel())
        assert tiles.max() // 4 == (0 if x.shape == own.shape else 2)
    expected = tp.simulate(one, {x: one.get_tile_mapping(x) for x in recorder_of(one).declared})
    assert tp.simulate(many, snapshots).cycles == expected.cycles


def test_empty_tensors_cost_no_traffic():
    graph, x = mixing_graph()
    replicate(graph, [x], 2)
    ops.exp(x[:, :0])
    ops.exp(x[:0])
    assert not tp.simulate(graph).link_bytes.any()
