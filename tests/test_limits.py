"""Jobs past the limits are refused before any memory is spent on them."""

import itertools
import tracemalloc

import numpy as np
import pytest

import tilepad as tp

SIDE = 1 << 22
GRAPHS = {
    "2^44 elements": lambda g: g.add_variable((SIDE, SIDE)),
    "their transpose": lambda g: g.add_variable((SIDE, SIDE)).T + 1,
    "their product": lambda g: g.add_variable((SIDE, SIDE)) @ g.add_variable((SIDE, SIDE)),
    "in small blocks": lambda g: g.add_variable(
        (SIDE, SIDE), mapping=tp.mapping.BlockCyclic((2, 2))
    ),
    "a wide constant pad": lambda g: tp.ops.copy(tp.pad(g.add_variable(3), 10**11)),
    "a wide reflect pad": lambda g: tp.ops.copy(tp.pad(g.add_variable(3), 10**11, "reflect")),
    "rank 5000": lambda g: g.add_variable([1] * 5000),
    "a reshape to rank 5000": lambda g: g.add_variable(1).reshape([1] * 5000),
    "a vast window with gaps": lambda g: tp.ops.max_pool(
        g.add_variable((1, 1, 3000, 3000)), 500, stride=2, dilation=3
    ),
}


def nested_unlike_loops(graph):
    x = graph.add_variable((3,) * 6 + (8,))

    def nest(view):
        if view.ndim == 1:
            view += 1
        else:
            tp.loop(3, lambda i, nothing: nest(view[i]), None)

    nest(x)


def stored_in_small_blocks(graph):
    mapping = tp.mapping.Stored(tp.mapping.BlockCyclic((1, 1)), halo=1)
    tp.ops.relu(graph.add_variable((2100, 2100), mapping=mapping))


def halos_as_wide_as_the_tensor(graph):
    x = graph.add_variable((8000, 8000), mapping=tp.mapping.Blocks())
    tp.ops.map_blocks(np.negative, tp.pad(x, 4000), halo=4000, cycles_per_element=1)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (nested_unlike_loops, "rounds that differ"),
        (stored_in_small_blocks, "mapping that is Stored"),
        (halos_as_wide_as_the_tensor, "blocks and halos"),
        (lambda g: g.add_variable(itertools.count(1)), "numbers in"),
        (lambda g: g.on_ipus(range(10**12)).__enter__(), "numbers in"),
        (lambda g: tp.concat(itertools.repeat(g.add_variable(3))), "tensors to join"),
        (lambda g: tp.simulate(g, outputs=itertools.repeat(g.add_variable(3))), "tensors in one"),
        (lambda g: tp.ops.copy_many(itertools.repeat((g.add_variable(3),) * 2)), "copies"),
        (lambda g: tp.ops.compute_set(itertools.repeat(None)), "vertices"),
        (lambda g: tp.ops.stencil(g.add_variable(1 << 22), np.ones(1 << 21)), "weights"),
        (lambda g: tp.ops.local_response_norm(g.add_variable((1, 8)), 10**12), "channels"),
        (lambda g: tp.ops.max_pool(g.add_variable((1, 1, 8)), 2, stride=10**24), "in a stride"),
        (lambda g: tp.ops.sum(tp.pad(g.add_variable(3), 10**8, "wrap")), "pieces"),
    ],
)
def test_each_limit_names_itself(build, words):
    def build_and_simulate():
        graph = tp.Graph(tp.Target.mk2())
        build(graph)
        tp.simulate(graph, allow_overflow=True)

    with pytest.raises(tp.errors.LimitError, match=words):
        build_and_simulate()


def refused_cheaply(call):
    tracemalloc.start()
    try:
        with pytest.raises(tp.TilepadError):
            call()
        return tracemalloc.get_traced_memory()[1] < 200e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("allow_overflow", [False, True])
@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_past_the_limits_is_refused(name, allow_overflow):
    def job():
        graph = tp.Graph(tp.Target.mk2())
        GRAPHS[name](graph)
        tp.simulate(graph, allow_overflow=allow_overflow)

    assert refused_cheaply(job)


@pytest.mark.parametrize("mode", ["constant", "reflect", "mean"])
def test_an_array_pad_past_the_limits_is_refused(mode):
    assert refused_cheaply(lambda: tp.pad(np.ones(3), 2**62, mode))


def test_more_widths_than_any_array_has_axes_are_refused():
    assert refused_cheaply(lambda: tp.pad(np.ones(3), range(10**12)))


def test_indices_that_no_computer_holds_are_refused(graph):
    with pytest.raises(tp.errors.HostMemoryError, match="an argument of take"):
        tp.ops.take(graph.add_variable(4), range(2**59), 0)


def test_too_many_ipus_are_refused():
    assert refused_cheaply(lambda: tp.Target.mk2(ipus=10**7))


def test_a_constant_that_no_computer_holds_is_refused(graph):
    with pytest.raises(tp.errors.HostMemoryError):
        graph.add_constant(np.broadcast_to(np.arange(4.0), (2**55, 4)))


def test_the_highest_rank_can_be_mapped_in_blocks(graph):
    x = graph.add_variable([2] * 8 + [1] * 56, mapping=tp.mapping.Blocks())
    tp.ops.copy(x, mapping=0)
    assert tp.simulate(graph).bytes_received.tolist() == [3 * 256, 0, 0, 0]
