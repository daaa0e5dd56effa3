"""Cycle counts worked out from docs/cost-model.md, as (sync, exchange, compute).

On WHAT_IF: a sync is 10. A port takes 2 a word and 3 a fragment, and then 20 of latency. A copy
takes 200 and its moves of 8 bytes; a fill, 2 workers' start-up and its moves. A move takes 1 in a
single stretch, 2 in many short ones, 5 below a word, and 5/4 in many long ones, which start in 6.
"""

import attrs
import numpy as np
import pytest

import tilepad as tp
from tests.what_if import WHAT_IF


@pytest.fixture
def graph():
    return tp.Graph(WHAT_IF)


def phases(graph):
    profile = tp.simulate(graph)
    assert profile.cycles == sum(profile.phase_cycles.values())
    return tuple(profile.phase_cycles[phase] for phase in ("sync", "exchange", "compute"))


@pytest.mark.parametrize(
    ("dtype", "view", "tile", "expected"),
    [
        ("float32", lambda x: x, 0, (10, 0, 208)),  # 200 + 64 / 8
        ("float32", lambda x: x[:3], 0, (10, 0, 202)),  # 200 + ceil(12 / 8)
        ("float32", lambda x: x[::-1], 0, (10, 0, 232)),  # 200 + 2 * 16
        ("float32", lambda x: x.reshape(4, 4).T, 0, (10, 0, 229)),  # 200 + 11 + 2 * (3 + 6)
        ("float32", lambda x: x.reshape(4, 4)[:, :3], 0, (10, 0, 220)),  # 200 + 2 * (2 + 3 + 2 + 3)
        ("float32", lambda x: x, 1, (10, 55, 0)),  # 16 * 2 + 3 + 20, and it lands in place.
        ("float16", lambda x: x[:3], 1, (10, 27, 0)),  # 6 bytes are 2 words: 4 + 3 + 20
        ("float32", lambda x: x[::-1], 1, (10, 55, 232)),  # One fragment, then turned round.
        ("float32", lambda x: x[::2], 1, (10, 60, 0)),  # 8 * (2 + 3) + 20
        ("float16", lambda x: x[::2], 1, (10, 60, 240)),  # Half words cannot land: 200 + 5 * 8
        ("float32", lambda x: x[:0], 1, (0, 0, 0)),
    ],
)
def test_copy_of_16_elements_on_tile_0(graph, dtype, view, tile, expected):
    tp.ops.copy(view(graph.add_variable(16, dtype, mapping=0)), mapping=tile)
    assert phases(graph) == expected


def test_long_rows_are_copied_by_a_loop_each(graph):
    tp.ops.copy(graph.add_variable((3, 42), "float32", mapping=0)[:, 2:], mapping=0)
    assert phases(graph) == (10, 0, 293)  # 200 + 3 * (6 + 5/4 * 20)


def test_a_multicast_costs_as_much_as_one_send(graph):
    x = graph.add_variable(16, "float32", mapping=0)
    tp.ops.copy(x.broadcast_to(3, 16), mapping=np.indices((3, 16))[0] + 1)
    assert phases(graph) == (10, 55, 0)  # 16 * 2 + 3 + 20


def test_a_gather_is_bound_by_its_receiver(graph):
    tp.ops.copy(graph.add_variable(64, "float32", mapping=tp.mapping.Blocks([4])), mapping=0)
    assert phases(graph) == (10, 119, 208)  # 3 * 16 * 2 + 3 + 20; 200 + 8 for its own quarter
    profile = tp.simulate(graph)
    assert profile.exchange_cycles.tolist() == [119, 55, 55, 55]
    assert profile.compute_cycles.tolist() == [208, 0, 0, 0]
    assert profile.sync_cycles.tolist() == [10, 282, 282, 282]  # What is left of 337.
    assert profile.seconds == pytest.approx(337e-9)
    assert profile.balance == pytest.approx((327 + 3 * 55) / 4 / 327)


def test_a_tile_sends_and_receives_at_once(graph):
    x = graph.add_variable(64, "float32", mapping=tp.mapping.Linear(min_elements=16))
    tp.ops.copy(x, mapping=tp.mapping.Linear(min_elements=16, offset=1))
    assert phases(graph) == (10, 55, 0)  # 16 * 2 + 3 + 20


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("EDGE", (10, 0, 212)),  # 200 + 8 + 4
        ("ZERO", (10, 39, 208)),  # 8 * 2 + 3 + 20 from tile 0; 200 + 8
        ("LOCAL", (10, 0, 258)),  # 200 + 8, and a fill of 2 * 23 + 4
    ],
)
def test_constant_padding_by_placement(graph, method, expected):
    x = graph.add_variable(16, "float32", mapping=1)
    tp.ops.copy(tp.pad(x, (0, 8), mapping_method=method), mapping=1)
    assert phases(graph) == expected


@pytest.mark.parametrize(
    ("dtype", "step", "compute"),
    [
        ("float32", 1, 54),  # 2 * 23 + 8
        ("float16", 1, 56),  # 2 * 26 + 4
        ("uint8", 1, 80),  # 2 * 39 + 2
        ("float32", 2, 62),  # 2 * 23 + 2 * 8
    ],
)
def test_fill(graph, dtype, step, compute):
    tp.ops.fill(graph.add_variable(16, dtype, mapping=2)[::step], 7)
    assert phases(graph) == (10, 0, compute)


@pytest.mark.parametrize(("start", "compute"), [(16, 208), (2, 216)])
def test_only_a_copy_that_overlaps_passes_through_a_buffer(graph, start, compute):
    x = graph.add_variable(32, "float32", mapping=0)
    tp.ops.copy(x[:16], x[start : start + 16])
    assert phases(graph) == (10, 0, compute)  # 200 + 8; 200 + 8 out + 8 back


def test_steps_add_up(graph):
    moved = tp.ops.copy(graph.add_variable(16, "float32", mapping=0), mapping=1)
    tp.ops.copy(moved, mapping=1)
    steps = tp.simulate(graph).steps
    assert [(step.start_cycle, step.cycles) for step in steps] == [(0, 65), (65, 218)]
    assert phases(graph) == (20, 55, 208)


@pytest.mark.parametrize(
    ("start", "tile", "expected"),
    [
        (0, 0, (10, 0, 208)),  # 200 + 64 / 8
        (2, 0, (10, 0, 216)),  # On a word, but not on a vector: 200 + 16 words
        (1, 0, (10, 0, 232)),  # Inside a word: 200 + 16 words shifted * 2
        (2, 1, (10, 55, 0)),  # 16 * 2 + 3 + 20, and it lands.
        (1, 1, (10, 57, 232)),  # It touches 17 words, and is then shifted.
    ],
)
def test_a_misaligned_copy_of_32_float16s(graph, start, tile, expected):
    tp.ops.copy(graph.add_variable(40, "float16", mapping=0)[start : start + 32], mapping=tile)
    assert phases(graph) == expected


def test_words_that_stretches_share_are_written_by_one_worker(graph):
    x = graph.add_variable(32, "float16", mapping=np.repeat([1, 2], [15, 17]))
    tp.ops.copy(x, mapping=0)
    # Tile 2's part starts inside word 7. Of its 9 words, 2 workers * 2 go at 2 workers * 5, and 5 at 2.
    assert phases(graph) == (10, (8 + 9) * 2 + 3 + 20, 200 + 4 * 10 + 5 * 2)


@pytest.mark.parametrize(
    ("dtype", "shape", "compute"),
    [
        ("float16", (8, 12), 250),  # 200 + 18 + 8 / 4 * (4 + 12)
        ("float16", (6, 12), 448),  # 200 + 8 + 12 * (5 + 2.5 * 6)
        ("float32", (6, 12), 274),  # 200 + 11 + 6 / 2 * (3 + 1.5 * 12)
        ("float32", (5, 12), 388),  # 200 + 8 + 12 * (5 + 2 * 5)
    ],
)
def test_a_transpose_is_quick_only_in_whole_vectors(graph, dtype, shape, compute):
    tp.ops.copy(graph.add_variable(shape, dtype, mapping=0).T, mapping=0)
    assert phases(graph) == (10, 0, compute)


@pytest.mark.parametrize(
    ("halo", "copying", "buffer_bytes"),
    [
        # 4 rows of its own, into aligned rows of a buffer: 200 + 4 * 4 moves * 2
        (None, 232, (4 * 8 + 8 + 16) * 4),
        (1, 0, 0),
    ],
)
def test_a_halo_step(halo, copying, buffer_bytes):
    graph = tp.Graph(attrs.evolve(WHAT_IF, tiles_per_ipu=2, stretch_startup_cycles=100))
    x = graph.add_variable((8, 8), mapping=tp.mapping.Stored(tp.mapping.Blocks((2, 1)), halo=halo))
    tp.ops.stencil(tp.pad(x, 1), [[0, 1, 0], [1, 1, 1], [0, 1, 0]], mapping=tp.mapping.Like(x))
    (step,) = tp.simulate(graph).steps
    assert step.exchange_cycles == 8 * 2 + 3 + 20  # One row from the neighbour.
    fill = 2 * 23 + 4 + 8 * 2  # A row in one stretch; two columns.
    assert step.copy_cycles == copying + fill
    assert step.memory_bytes["buffers"] == buffer_bytes


def test_a_step_that_takes_no_time_has_a_bottleneck():
    graph = tp.Graph(attrs.evolve(tp.Target.mk2(tiles_per_ipu=4), sync_cycles=0))
    x = graph.add_variable(4, mapping=0)
    tp.ops.compute_set([tp.ops.Vertex(tile=0, function=abs, inputs=x, outputs=x, cycles=0)])
    assert tp.simulate(graph).steps[0].explain() == "no tile has anything to do"
