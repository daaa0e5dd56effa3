"""`tp.optimize` where IPUs, or streams and compute, overlap."""

import contextlib

import numpy as np
import pytest

import tilepad as tp
from tests.compiler.test_streams import frames

TWO = tp.Target.mk2(ipus=2, tiles_per_ipu=8)
BRIEF = 0.015


def chains(target=TWO, homes=(None, None), joined=False):
    """Two small chains of stencils, each perhaps made on some IPUs."""
    graph, tensors = tp.Graph(target), []
    for home in homes:
        with graph.on_ipus(home) if home else contextlib.nullcontext():
            tensors.append([graph.add_variable((16, 16))])
            for _ in range(3):
                tensors[-1].append(tp.ops.stencil(tp.pad(tensors[-1][-1], 1), np.ones((3, 3))))
    if joined:
        tp.ops.add(tensors[0][-1], tensors[1][-1])
    return graph, tensors


def ipus_of(graph, mappings, tensors):
    """This re-maps the graph."""
    for tensor, mapping in mappings.items():
        graph.set_tile_mapping(tensor, mapping)
    tiles = np.concatenate([graph.get_tile_mapping(x).to_array().ravel() for x in tensors])
    return set((tiles // graph.target.tiles_per_ipu).tolist())


@pytest.mark.parametrize("joined", [False, True])
def test_independent_chains_run_side_by_side(joined, tmp_path):
    graph, tensors = chains(joined=joined)
    found = tp.optimize(graph, effort=BRIEF)
    assert found.profile.cycles <= tp.simulate(chains(homes=([0], [1]), joined=joined)[0]).cycles
    assert found.profile.cycles < 0.7 * sum(step.cycles for step in found.profile.steps)
    found.save(tmp_path / "best.json")
    assert tp.simulate(graph, tp.load_mappings(tmp_path / "best.json", graph)) == found.profile
    assert sorted(min(ipus_of(graph, found.mappings, own)) for own in tensors) == [0, 1]


@pytest.mark.parametrize("homes", [([1], [1]), ([1, 2], [1, 2]), ([2], None)])
def test_what_was_made_on_some_ipus_stays_on_them(homes):
    graph, tensors = chains(tp.Target.mk2(ipus=3, tiles_per_ipu=4), homes, joined=True)
    found = tp.optimize(graph, effort=2 * BRIEF)
    assert found.profile.cycles < found.baseline.cycles
    for own, home in zip(tensors, homes, strict=True):
        assert ipus_of(graph, found.mappings, own) <= set(home or range(3))


def test_a_result_is_not_moved_off_its_ipu_to_lie_with_its_input():
    graph = tp.Graph(TWO)
    with graph.on_ipus([0]):
        x = graph.add_variable((64, 64))
    with graph.on_ipus([1]):
        y = tp.ops.copy(x, mapping=tp.mapping.Blocks((1, 1)))
    found = tp.optimize(graph, effort=2 * BRIEF)
    assert [ipus_of(graph, found.mappings, [each]) for each in (x, y)] == [{0}, {1}]


def test_the_stages_of_a_loop_are_pipelined_over_the_ipus():
    graph = tp.Graph(tp.Target.mk2(ipus=2, tiles_per_ipu=64))
    x = graph.add_variable(64)
    with graph.repeat(100):
        for _ in range(40):
            x = tp.ops.tanh(x)
    profile = tp.optimize(graph, effort=1e-3).profile
    assert profile.cycles < 0.7 * sum(step.total_cycles for step in profile.steps)


def test_it_frees_the_tiles_that_streams_need_and_keeps_what_is_fixed():
    graph, *_, gain = frames(3, mapping=63)
    found = tp.optimize(graph, effort=BRIEF)
    assert found.profile.cycles <= tp.simulate(frames(3)[0]).cycles < found.baseline.cycles / 2
    assert tp.simulate(graph, found.mappings) == found.profile

    graph, *_, gain = frames(3, mapping=tp.mapping.Blocks())
    before = graph.get_tile_mapping(gain)
    ipus_of(graph, tp.optimize(graph, fixed=gain, effort=BRIEF).mappings, [gain])
    assert graph.get_tile_mapping(gain) == before
