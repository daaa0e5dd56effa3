"""Memory for data. test_overheads.py has that for exchange code and vertex state."""

import re

import attrs
import numpy as np
import pytest

import tilepad as tp

DATA_ONLY = attrs.evolve(tp.Target.mk2(1, 4), exchange_code_bytes=0, vertex_state_bytes=0)


@pytest.fixture
def graph():
    return tp.Graph(DATA_ONLY)


def graph_with(bytes_per_tile):
    return tp.Graph(attrs.evolve(DATA_ONLY, tiles_per_ipu=2, bytes_per_tile=bytes_per_tile))


def step_peaks(graph):
    return [step.peak_bytes for step in tp.simulate(graph).steps]


def test_variables_and_constants_take_memory_with_no_op(graph):
    graph.add_variable(10, "float32", mapping=1)
    graph.add_constant([True] * 3, mapping=2)
    assert tp.simulate(graph).peak_bytes.tolist() == [0, 40, 3, 0]


def test_a_result_lives_until_its_last_reader(graph):
    a = tp.ops.copy(graph.add_variable(1000, "uint8", mapping=0), mapping=0)
    b = tp.ops.copy(a[:100], mapping=0)
    c = tp.ops.copy(b[:10], mapping=0)
    tp.ops.copy(c[:1], mapping=0)
    assert step_peaks(graph) == [2000, 2100, 1110, 1011]
    tp.ops.copy(a[:2], mapping=0)
    assert step_peaks(graph) == [2000, 2100, 2110, 2011, 2003]


@pytest.mark.parametrize(
    ("method", "expected"),
    [("ZERO", [6, 10, 16, 0]), ("EDGE", [0, 16, 16, 0]), ("LOCAL", [0, 10, 16, 0])],
)
def test_padding_takes_memory_only_if_stored_and_read(graph, method, expected):
    padded = tp.pad(graph.add_variable(10, "float64", mapping=1), 3, mapping_method=method)
    assert tp.simulate(graph).peak_bytes.tolist() == [0, 80, 0, 0]
    tp.ops.copy(padded, mapping=2)
    assert tp.simulate(graph).peak_bytes.tolist() == [8 * n for n in expected]


def test_a_receive_buffer_lives_for_its_step(graph):
    x = graph.add_variable(100, "uint8", mapping=0)
    y = tp.ops.copy(x[::-1], mapping=1)
    tp.ops.fill(y, 1)
    assert step_peaks(graph) == [200, 100]
    assert tp.simulate(graph).peak_bytes.tolist() == [100, 200, 0, 0]


@pytest.mark.parametrize(("capacity", "fits"), [(200, True), (199, False)])
def test_a_program_fits_to_the_byte(capacity, fits):
    graph = graph_with(capacity)
    tp.ops.copy(graph.add_variable(100, "uint8", mapping=1), mapping=1)
    profile = tp.simulate(graph, allow_overflow=True)
    assert (profile.fits, profile.peak_bytes.tolist()) == (fits, [0, 200])
    assert ("DOES NOT FIT" in str(profile)) != fits


@pytest.mark.parametrize("door", [tp.simulate, tp.run])
def test_overflow_names_the_tile_step_excess_and_occupants(door):
    graph = graph_with(150)
    x = graph.add_variable(100, "uint8", name="x", mapping=1)
    tp.ops.fill(x, 1)
    tp.ops.copy(x[:80], name="y", mapping=1)
    words = r"tile 1 needs 180 .*step 1, 'y'.* 30 more .* 150 .*'x' \(100 bytes\), 'y' \(80 bytes\)"
    with pytest.raises(tp.TileMemoryError, match=words):
        door(graph)


def refusal(graph):
    with pytest.raises(tp.TileMemoryError) as caught:
        tp.simulate(graph)
    return str(caught.value)


def test_the_advice_for_large_buffers_works():
    graph = tp.Graph(attrs.evolve(tp.Target.mk2(1, 16), bytes_per_tile=8000))
    x = graph.add_variable((16, 512))
    y = tp.ops.stencil(tp.pad(x, 2, "edge"), np.ones((5, 5)))
    assert "compact blocks" in refusal(graph)
    assert tp.simulate(graph, dict.fromkeys([x, y], tp.mapping.Blocks())).fits


def test_the_advice_for_stored_padding_works():
    graph = tp.Graph(attrs.evolve(tp.Target.mk2(1, 16), bytes_per_tile=3000))
    padded = tp.pad(graph.add_variable(512), 1000, mapping_method="zero")
    tp.ops.copy(padded)
    assert "LOCAL" in refusal(graph)
    assert tp.simulate(graph, {padded: tp.MappingMethod.LOCAL}).fits


def test_many_small_occupants_are_summed():
    graph = graph_with(1000)
    for _ in range(12):
        graph.add_variable(100, "uint8", mapping=0)
    assert re.search(r"and 8 more \(800 bytes\)\. Spread", refusal(graph))


def test_tensors_too_large_for_the_target_are_refused_with_the_ipus_that_they_need():
    graph = tp.Graph(tp.Target.mk2())
    a = graph.add_variable((40_000, 40_000), "float16")
    tp.ops.matmul(a, a, name="square")
    assert re.search("step 0, 'square'.* no mapping can fit.* at least 7 IPUs", refusal(graph))


def test_a_loop_that_would_fit_in_place_is_told_so():
    def graph_that(steps):
        graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4), fuse=True)
        steps(graph.add_variable(4 * 100_000, name="u"))
        return graph

    def in_place(u):
        with u.graph.repeat(10):
            u += 1

    with pytest.raises(tp.errors.TileMemoryError, match=r"first carry take 400,000 .* in place"):
        tp.simulate(graph_that(lambda u: tp.loop(10, lambda _, carry: carry + 1, u)))
    assert tp.simulate(graph_that(in_place)).fits
