"""`explain()`, what is worth trying, and two profiles step by step."""

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

import tilepad as tp
from tests.fusing.programs import random_program
from tilepad.mapping import Blocks, Like, Stored
from tilepad.report.diagnosis import stakes
from tilepad.report.differences import differences
from tilepad.report.findings import findings, worth_trying
from tilepad.report.shares import phases_of

OPS = [tp.ops.relu, tp.ops.exp, tp.ops.copy, tp.ops.sum, lambda x: x[::-1] + x]


def random_profile(seed, ops=60, fuse=False, target=None):
    rng = np.random.default_rng(seed)
    graph = tp.Graph(target or tp.Target.mk2(tiles_per_ipu=4), fuse=fuse)
    for _ in range(ops):
        x = graph.add_variable(rng.integers(1, 2000), mapping=[0, None][rng.integers(2)])
        OPS[rng.integers(len(OPS))](x * 2)
    return tp.simulate(graph, allow_overflow=True)


@pytest.mark.parametrize("seed", range(3))
def test_a_long_program_is_explained_in_a_few_ranked_lines(seed):
    profile = random_profile(seed)
    found, lines = findings(profile), profile.explain().splitlines()
    assert len(lines) <= 18 < len(profile.steps)
    sums = [sum(profile.steps[i].total_cycles for i in finding.steps) for finding in found]
    assert [finding.cycles for finding in found] == sums
    assert sums == sorted(sums, reverse=True)
    assert max(profile.steps, key=lambda step: step.cycles).title in profile.explain()
    listed = [i for finding in found for i in finding.steps]
    assert len(set(listed)) == len(listed)
    assert f"{len(profile.steps) - len(listed)} of them, take " in lines[len(found)]
    assert all(each.what in profile.explain() for each in worth_trying(profile))


def test_repeats_are_one_line_and_the_dearest_comes_first(graph):
    small, large = graph.add_variable(400), graph.add_variable(40_000)
    for _ in range(40):
        tp.ops.relu(small)
    tp.ops.exp(large, name="dear")
    first, second, *_ = tp.simulate(graph).explain().splitlines()
    assert first.startswith("step 40, 'dear'")
    assert "with 39 more like it" in second


def test_the_first_suggestion_wins_most_and_no_more_than_it_says():
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=16))
    x = graph.add_variable((16, 1000), mapping=Blocks((16, 1)))
    padded = tp.pad(x, [(0, 0), (0, 1000)], mapping_method="ZERO")
    tp.ops.copy(padded, mapping=Blocks((16, 1)))
    piled = graph.add_variable(3000, mapping=0)
    tp.ops.exp(piled)
    profile = tp.simulate(graph)
    padding, spreading, *_ = worth_trying(profile)
    assert ("MappingMethod" in padding.what, "Spread" in spreading.what) == (True, True)
    changes = {padded: tp.MappingMethod.LOCAL}, {piled: Blocks()}
    won = [profile.cycles - tp.simulate(graph, change).cycles for change in changes]
    assert padding.cycles >= won[0] > spreading.cycles >= won[1] > 0


def test_a_program_that_waits_for_the_host_hears_of_that():
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=64), io_tiles=16)
    frames = graph.add_host_tensor((512, 512))
    with graph.repeat(20):
        tp.ops.stream_out(tp.ops.stencil(tp.pad(tp.ops.stream_in(frames), 1), np.ones((3, 3))))
    profile = tp.simulate(graph)
    assert "waiting for the host link" in profile.explain().splitlines()[0]
    assert findings(profile)[0].share == profile.steps[1].total_cycles / profile.cycles
    assert profile.to_pandas("scope")["share"].sum() < 0.5
    assert phases_of(profile) == profile.phase_cycles
    first, *others = worth_trying(profile)
    assert first.what.startswith("Stream fewer")
    link_cycles = 20 * profile.steps[0].link_spans[0].busy_cycles
    assert max(each.cycles for each in others) <= profile.cycles - link_cycles


@pytest.mark.parametrize(
    ("dtype", "mapping", "words"),
    [
        ("f2", None, "float16"),
        ("f4", Blocks(), "Blocks"),
        ("f4", Stored(Blocks(), halo=1), "ghost"),
    ],
)
def test_what_is_done_already_is_not_suggested(dtype, mapping, words):
    def suggested(dtype, mapping):
        graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=64))
        x = graph.add_variable((256, 256), dtype, mapping=mapping)
        tp.ops.stencil(tp.pad(x, 1, "edge"), np.ones((3, 3)), mapping=Like(x))
        return "".join(stakes(tp.simulate(graph).steps[0]))

    assert words in suggested("f4", None)
    assert words not in suggested(dtype, mapping)


@pytest.mark.parametrize("seed", range(12))
def test_arithmetic_is_named_only_if_it_outweighs_the_gathering(seed):
    graph, *_ = random_program(seed, fuse=True)
    for step in tp.simulate(graph, allow_overflow=True).steps:
        assert step.bottleneck.activity != "compute" or step.kernel_cycles >= step.copy_cycles


def test_a_program_that_does_not_fit_hears_of_that_first(graph):
    tp.ops.relu(graph.add_variable(100_000, mapping=0))
    profile = tp.simulate(graph, allow_overflow=True)
    assert profile.explain().startswith("it does not fit: tile 0 needs 800 KB")
    assert "Spread the memory" in worth_trying(profile)[0].what


@pytest.mark.parametrize("seed", range(3))
def test_each_step_of_both_profiles_is_in_one_difference(seed):
    pair = random_profile(seed, 15), random_profile(seed, 18, True, tp.Target.bow(tiles_per_ipu=4))
    rows = differences(*pair)
    for side, profile in enumerate(pair):
        assert sorted(i for row in rows for i in row.steps[side]) == [*range(len(profile.steps))]
        assert sum(row.seconds[side] for row in rows) == pytest.approx(profile.seconds)
    sizes = [abs(row.change_seconds) for row in rows]
    assert sizes == sorted(sizes, reverse=True)


def test_only_the_step_that_changed_differs(graph):
    x, y = graph.add_variable(4000), graph.add_variable(4000)
    for tensor in x, y, x:
        tp.ops.relu(tensor, name="same")
    changed, *others = differences(tp.simulate(graph, {y: 0}), tp.simulate(graph))
    assert (changed.steps, changed.change_seconds > 0) == (((1,), (1,)), True)
    assert [row.change_seconds for row in others] == [0, 0]


def test_a_run_of_short_steps_does_not_look_idle_in_the_timeline(graph):
    tp.ops.exp(graph.add_variable(80_000))
    x = graph.add_variable(8)
    for _ in range(180):
        tp.ops.relu(x)
    canvas = FigureCanvasAgg(Figure((6, 2)))
    profile = tp.simulate(graph)
    ax = profile.plot_timeline(canvas.figure.subplots())
    canvas.draw()
    (left, y), (right, _) = ax.transData.transform([(0, 0), (profile.cycles, 0)]).astype(int)
    row = np.asarray(canvas.buffer_rgba())[-y, left + 1 : right - 1, :3]
    assert (row.min(axis=1) < 200).mean() > 0.99


def test_time_on_links_is_not_blamed_on_the_mapping_within_a_chip():
    graph = tp.Graph(tp.Target.mk2(2, tiles_per_ipu=4))
    x = graph.add_variable((256, 128), mapping=Blocks())
    tp.ops.stencil(tp.pad(x, 2, "wrap"), np.ones((5, 5)), mapping=Like(x))
    (step,) = tp.simulate(graph).steps
    assert step.bottleneck.activity == "compute"
    assert stakes(step)["Keep what a tile reads on its own IPU"] == step.link_cycles > 0


def test_a_stencil_on_integers_is_told_of_floats_which_are_quicker():
    def profile(dtype):
        graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        x = graph.add_variable((128, 128), dtype, mapping=Blocks())
        tp.ops.stencil(x, np.ones((5, 5), int), mapping=Blocks())
        return tp.simulate(graph)

    integers, floats = profile("uint8"), profile("float32")
    assert "cast to floats" in integers.explain()
    assert "cast to floats" not in floats.explain()
    assert floats.cycles < integers.cycles
