"""Telling a loop's further rounds from waits. The oracle is the same program with one round."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import tilepad as tp
from tests.report.samples import SMALL, streamed
from tilepad.report.gaps import Gaps


def rounds_on(profile, ipu=0):
    gaps = Gaps(profile)
    return list(gaps.rounds(gaps.on_ipus[ipu]))


def end_of(step):
    return step.start_cycle + step.cycles


def waits_for_the_host(rounds):
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=16), io_tiles=2)
    x, frame = graph.add_variable(64), graph.add_host_tensor((128, 128))
    with graph.repeat(rounds):
        tp.ops.exp(x, out=x)
        tp.ops.relu(tp.ops.stream_in(frame))
    return graph


def waits_for_an_ipu(rounds):
    graph = tp.Graph(tp.Target.mk2(2, 4))
    short, long = graph.add_variable(8, mapping=0), graph.add_variable(8000, mapping=4)
    with graph.repeat(rounds):
        tp.ops.exp(short, out=short)
        tp.ops.exp(long, out=long)
        tp.ops.copy(long[:8], short)
    return graph


@pytest.mark.parametrize("build", [waits_for_the_host, waits_for_an_ipu])
@pytest.mark.parametrize("rounds", [2, 30])
def test_a_wait_within_a_round_is_no_further_round(build, rounds):
    profile = tp.simulate(build(rounds))
    spans = [span for step in profile.steps for span in step.spans if span.ipu == 0]
    assert spans[1].start_cycle > spans[0].end_cycle + 1000
    (found,) = rounds_on(profile)
    assert (found.start_cycle, found.end_cycle) == (spans[-1].end_cycle, profile.cycles)
    assert found.cycles["compute"] <= (rounds - 1) * sum(span.compute_cycles for span in spans)
    assert Gaps(profile).first_rounds() == [(0, max(map(end_of, profile.steps)))]


def test_each_of_two_loops_has_its_own_rounds_and_phases():
    graph = tp.Graph(SMALL)
    x, y = graph.add_variable(400, mapping=0), graph.add_variable(400, mapping=1)
    for work in (lambda: tp.ops.exp(x, out=x), lambda: tp.ops.copy(x, y)):
        with graph.repeat(5):
            work()
    profile = tp.simulate(graph)
    for step, found in zip(profile.steps, rounds_on(profile), strict=True):
        assert (found.start_cycle, found.end_cycle) == (
            end_of(step),
            end_of(step) + 4 * step.cycles,
        )
        assert found.cycles == {p: 4 * getattr(step, f"{p}_cycles") for p in found.cycles}


@pytest.mark.parametrize("tile", [1, 5])
def test_an_ipu_is_idle_once_its_loop_is_over(tile):
    def looping():
        graph = tp.Graph(tp.Target.mk2(2, 4))
        x, y = graph.add_variable(8, mapping=0), graph.add_variable(8, mapping=tile)
        with graph.repeat(3):
            tp.ops.copy(x, y)
        return graph

    tp.ops.exp((graph := looping()).add_variable(50_000, mapping=4))
    (found,) = rounds_on(tp.simulate(graph))
    assert found.end_cycle == pytest.approx(tp.simulate(looping()).cycles, rel=0.01)


def test_the_plot_keeps_the_waits_and_says_how_much_it_leaves_out():
    profile = tp.simulate(streamed(rounds=4))
    ax = profile.plot_timeline(Figure().subplots())
    starts = [path.vertices[:, 0].min() for path in ax.collections[0].get_paths()]
    np.testing.assert_array_equal(starts, [step.start_cycle for step in profile.steps])
    assert starts[0] > 0
    assert ax.get_xlim() == (0, end_of(profile.steps[-1]))
    assert f"{1 - ax.get_xlim()[1] / profile.cycles:.0%} of the time" in ax.get_xlabel()
