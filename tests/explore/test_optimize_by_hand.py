"""`tp.optimize` never loses to a mapping by hand. These stand for those of the manual and notebooks.

Each builder takes `hand`, which gives back its argument for the graph as it is mapped by hand, and
None for the graph that is searched.
"""

import contextlib

import numpy as np
import pytest

import tilepad as tp
from tilepad.mapping import Blocks, BlocksByIpu, Like, Linear, Planned, Stored

BOX = np.ones((3, 3))


def on(ipus=1, tiles=16, **options):
    return tp.Graph(tp.Target.mk2(ipus, tiles), **options)


def transpose(hand):
    x = on(2).add_variable((8, 30, 50), "float16").transpose(2, 0, 1)
    return tp.ops.relu(tp.ops.copy(x, mapping=hand(Like(x))))


def sum_down_columns(hand):
    by_column = Stored(Linear(512), order=(1, 0))
    return tp.ops.sum(on(2).add_variable((512, 256), mapping=hand(by_column)), 0)


def sum_for_each_channel(hand):
    x = on(2).add_variable((16, 32, 128), "float16", mapping=hand(Blocks((1, 32, 1))))
    return tp.ops.sum(x, (0, 2))


def stencil_over_ipus(hand):
    ghosts = hand(Stored(BlocksByIpu(), halo=1))
    x = on(4).add_variable((384, 384), mapping=ghosts)
    return tp.ops.stencil(tp.pad(x, 1, "wrap"), BOX, mapping=ghosts)


def rows_that_start_inside_words(hand):
    x = on().add_variable((64, 729), "float16", mapping=hand(Stored(multiples={-1: 8})))
    return x[1:] - x[:-1]


def three_channels_last(hand):
    graph, last = on(), Stored(order=(0, 2, 3, 1), multiples={1: 4})
    x = graph.add_variable((1, 3, 32, 32), "float16", mapping=hand(last))
    w = graph.add_variable((16, 3, 3, 3), "float16", mapping=Planned())
    return tp.ops.conv(x, w, padding="same")


def pool_with_ghost_cells(hand):
    grid, order = Blocks((1, 4, 4, 1)), (0, 2, 3, 1)
    x = on().add_variable(
        (1, 16, 48, 48), "float16", mapping=hand(Stored(grid, order=order, halo=(0, 0, 1, 1)))
    )
    return tp.ops.max_pool(x, 3, stride=2, padding=1, mapping=hand(Stored(grid, order=order)))


def fused_loop_of_shifts(hand):
    def step(_, u):
        p = tp.pad(u, 1, "wrap")
        return (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:]) / 4

    u = on(fuse=True).add_variable((128, 128), mapping=hand(Stored(Blocks(), halo=1)))
    return tp.loop(10, step, u)


def fused_ops_side_by_side(hand):
    graph = on(tiles=4, fuse=True)
    for tile in 0, 1:
        y = tp.ops.stencil(graph.add_variable(100, mapping=hand(tile)), [1, 1], mapping=hand(tile))
    return y


def padding_beside_its_copy(hand):
    x = on().add_variable((64, 64), mapping=hand(Blocks()))
    padded = tp.pad(x, 2, mapping_method=hand("EDGE") or "ZERO")
    return tp.ops.copy(padded, mapping=hand(Like(padded)))


def joined_where_they_lie(hand):
    graph = on()
    joined = tp.concat([graph.add_variable((64, n)) for n in (30, 50, 48)], 1)
    y = tp.ops.copy(joined, mapping=hand(Blocks()))
    if hand(True):
        graph.set_tile_mapping(joined, Like(y))
    return y


def small_convs_on_one_ipu(hand):
    graph = on(2, 32)
    with graph.on_ipus(0) if hand(True) else contextlib.nullcontext():
        x = graph.add_variable((1, 64, 4, 4), "float16", mapping=Planned())
        for _ in range(2):
            w = graph.add_variable((64, 64, 3, 3), "float16", mapping=Planned())
            x = tp.ops.relu(tp.ops.conv(x, w, padding="same"))
    return x


def many_like_stencils(hand):
    ghosts = hand(Stored(Blocks(), halo=1))
    x = on().add_variable((64, 64), mapping=ghosts)
    for _ in range(40):
        x = tp.ops.stencil(tp.pad(x, 1), BOX, mapping=ghosts)
    return x


def sum_of_a_join(hand):
    graph, by_column = on(2, 64), hand(Blocks((1, None)))
    parts = [graph.add_variable((rows, 515), "float16", mapping=by_column) for rows in (301, 200)]
    return tp.ops.sum(tp.concat(parts, 0), 0)


def loop_that_transposes(hand):
    blocks = hand(Blocks())
    x = on(tiles=64).add_variable((130, 130), mapping=blocks)
    return tp.loop(4, lambda i, u: tp.ops.copy(u.T, mapping=blocks) * 0.5, x)


@pytest.mark.parametrize(
    "build",
    [
        transpose,
        sum_down_columns,
        sum_for_each_channel,
        stencil_over_ipus,
        rows_that_start_inside_words,
        three_channels_last,
        pool_with_ghost_cells,
        fused_loop_of_shifts,
        fused_ops_side_by_side,
        padding_beside_its_copy,
        joined_where_they_lie,
        small_convs_on_one_ipu,
        many_like_stencils,
        sum_of_a_join,
        loop_that_transposes,
    ],
)
def test_it_does_no_worse_than_a_mapping_by_hand(build):
    by_hand = tp.simulate(build(lambda mapping: mapping).graph)
    found = tp.optimize(build(lambda mapping: None).graph, effort=0.2)
    assert found.lower_bound <= found.profile.cycles <= by_hand.cycles


def test_it_tries_a_plain_cut_that_no_estimate_favours():
    graph, by_column = on(tiles=128), Blocks((1, None))
    table = graph.add_variable((3001, 33), "float16")
    rows = tp.ops.take(table, graph.add_variable(200, "int32"), 0)
    by_hand = tp.simulate(graph, {table: by_column, rows: by_column})
    assert tp.optimize(graph).profile.cycles <= by_hand.cycles


def test_it_leaves_a_storage_that_only_a_change_to_two_tensors_beats():
    x = on(tiles=3).add_variable((51, 47))
    padded = tp.pad(x, [(1, 0), (3, 2)], mapping_method="EDGE")
    y = tp.ops.copy(padded)
    by_hand = tp.simulate(x.graph, {x: Blocks((3, 1)), y: Linear(1, 1, offset=1)})
    assert tp.optimize(x.graph).profile.cycles <= by_hand.cycles


def test_every_round_that_is_costed_counts_against_the_budget(monkeypatch):
    from tilepad.explore.scoring import Scorer

    offer, trials = Scorer.offer, []
    monkeypatch.setattr(Scorer, "offer", lambda *given: trials.append(1) or offer(*given))

    def count_trials(rounds):
        graph = on()
        x = graph.add_variable((rounds, 501))
        tp.loop(rounds, lambda i, total: total + x[i], graph.add_variable(501))
        trials.clear()
        tp.optimize(graph, effort=0.1)
        return len(trials)

    assert 3 * count_trials(60) < count_trials(2)
