"""Each picture draws the right figures, on the axes that it is given, and labels them."""

import itertools

import attrs
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import StepPatch

import tilepad as tp
from tests.report.samples import SMALL, sample
from tilepad.mapping import Blocks, Stored

PHASES = ("sync", "exchange", "compute")
OF_A_PROFILE = ("chip", "timeline", "phases", "traffic", "memory", "memory_over_steps")


@pytest.fixture
def ax():
    figure = Figure(dpi=40)
    FigureCanvasAgg(figure)
    return figure.subplots()


def legend(ax):
    return {text.get_text() for text in ax.get_legend().texts}


def stacked(ax):
    """The heights of each layer of stacked bars, each of which must stand on the last."""
    heights, top = {}, 0
    for patch in (p for p in ax.patches if isinstance(p, StepPatch)):
        values, _, baseline = patch.get_data()
        np.testing.assert_array_equal(baseline, top)
        heights[patch.get_label()], top = (values - baseline).tolist(), values
    return heights


def timeline_bars(ax):
    """(IPU, start, stop, phase) for each bar, the phase being read from the legend."""
    key = ax.get_legend()
    phases = {
        h.get_facecolor(): t.get_text() for h, t in zip(key.legend_handles, key.texts, strict=True)
    }
    return sorted(
        (round((box.y0 + box.y1) / 2), box.x0, box.x1, phases[tuple(bars.get_facecolor()[0])])
        for bars in ax.collections
        if isinstance(bars, PolyCollection)
        for box in (path.get_extents() for path in bars.get_paths())
        if box.width
    )


def one_copy(target=SMALL, source=1, destination=2, name="y"):
    """4,000 bytes, from one tile to another."""
    graph = tp.Graph(target)
    tp.ops.copy(graph.add_variable(1000, "float32", mapping=source), mapping=destination, name=name)
    return tp.simulate(graph, allow_overflow=True)


@pytest.mark.parametrize("kind", ["4 tiles", "16 IPUs", "no steps"])
@pytest.mark.parametrize("picture", OF_A_PROFILE)
def test_each_picture_draws_on_the_axes_given_and_labels_them(ax, picture, kind):
    figures = pyplot.get_fignums()
    assert getattr(sample(kind), f"plot_{picture}")(ax=ax) is ax
    ax.figure.canvas.draw()
    assert ax.get_xlabel()
    assert ax.get_ylabel() or (picture, kind) == ("chip", "16 IPUs")  # There each IPU is named.
    assert all(bar.get_ylabel() for bar in ax.figure.axes[1:])
    assert pyplot.get_fignums() == figures


def test_with_no_axes_each_picture_makes_a_figure_of_its_own(graph):
    pyplot.switch_backend("Agg")
    x, profile = graph.add_variable((4, 4)), sample("idle step")
    plots = [getattr(profile, f"plot_{picture}") for picture in OF_A_PROFILE]
    plots += [x.plot, tp.compare(graph, {"a": {}}).plot, tp.sweep(lambda i: graph, {"i": [0]}).plot]
    try:
        assert len({plot().figure.number for plot in plots}) == len(plots)
    finally:
        pyplot.close("all")


def test_the_chip_shows_a_named_figure_row_by_row(ax):
    one_copy().plot_chip("bytes_received", ax=ax)
    assert ax.images[0].get_array().tolist() == [[0, 0], [4000, 0]]
    assert ax.figure.axes[1].get_ylabel() == "bytes received"


@pytest.mark.parametrize(("ipus", "tiles"), [(1, 7), (3, 5), (16, 1472)])
def test_the_chip_shows_each_tile_once_and_names_each_ipu(ax, ipus, tiles):
    values = np.arange(ipus * tiles) - 2.5
    tp.simulate(tp.Graph(tp.Target.mk2(ipus, tiles))).plot_chip(values, ax=ax)
    picture = ax.images[0].get_array()
    np.testing.assert_array_equal(np.sort(picture.compressed()), values)
    assert ax.images[0].get_clim() == (values[0], values[-1])
    assert len(ax.texts) == (ipus if ipus > 1 else 0)
    for text in ax.texts:  # Each name sits on the corner of its IPU's first tile.
        column, row = np.ceil(text.get_position()).astype(int)
        assert picture[row, column] == values[int(text.get_text().removeprefix("IPU ")) * tiles]


@pytest.mark.parametrize(
    ("figure", "words"), [("bytes_snet", "bytes_sent"), ([1, 2], "4 tiles"), (list("abcd"), "")]
)
def test_a_figure_that_suits_no_chip_is_refused(ax, figure, words):
    with pytest.raises(tp.TilepadError, match=words or None):
        sample("4 tiles").plot_chip(figure, ax=ax)


@pytest.mark.parametrize("kind", ["4 tiles", "loops"])
def test_the_timeline_has_each_steps_phases_end_to_end_and_a_loop_once(ax, kind):
    profile, expected, now = sample(kind), [], 0
    for step in profile.steps:
        for phase in PHASES:
            if cycles := getattr(step, f"{phase}_cycles"):
                expected.append((0, now, now + cycles, phase))
                now += cycles
    profile.plot_timeline(ax=ax)
    assert timeline_bars(ax) == expected
    assert ax.get_xlim() == (0, now)
    assert ("loop" in ax.get_xlabel()) == (now < profile.cycles) == (kind == "loops")


def test_the_timeline_has_a_lane_for_each_ipu(ax):
    profile = sample("overlapping IPUs")
    bars = timeline_bars(profile.plot_timeline(ax=ax))
    assert [ipu for ipu, start, _, _ in bars if start == 0] == [0, 1]
    assert max(stop for _, _, stop, _ in bars) == profile.cycles


def test_the_phases_are_stacked_for_each_tile(ax):
    profile = sample("overlapping IPUs")
    expected = {phase: getattr(profile, f"{phase}_cycles").tolist() for phase in PHASES}
    assert stacked(profile.plot_phases(ax=ax)) == expected
    assert legend(ax) == set(PHASES)


def test_traffic_has_senders_down_and_receivers_across(ax):
    picture = one_copy().plot_traffic(ax=ax).images[0].get_array()
    assert (picture[1, 2], picture.count()) == (4000, 1)
    assert (ax.get_ylabel(), ax.get_xlabel()) == ("sending tile", "receiving tile")


def test_traffic_on_16_whole_ipus_is_drawn_at_its_tiles(ax):
    image = one_copy(tp.Target.mk2(16), 20_000, 3_000).plot_traffic(ax=ax).images[0]
    picture, (left, right, bottom, top) = image.get_array(), image.get_extent()
    ((row, column),) = np.argwhere(picture.filled(0) == 4000)
    down, across = (bottom - top) / len(picture), (right - left) / len(picture)
    assert top + row * down < 20_000 < top + (row + 1) * down
    assert left + column * across < 3_000 < left + (column + 1) * across


def test_memory_is_stacked_by_category_against_capacity(ax):
    profile = one_copy(attrs.evolve(SMALL, bytes_per_tile=3_000))
    layers = stacked(profile.plot_memory(ax=ax))
    assert sorted(layers.values()) == [[0, 0, 4000, 0], [0, 10, 10, 0], [0, 4000, 0, 0]]
    assert layers == {name: profile.memory_bytes[name].tolist() for name in layers}
    assert legend(ax) == {*layers, "capacity"}
    assert list(ax.lines[0].get_ydata()) == [3_000, 3_000]


def test_a_nearly_empty_chip_gives_its_share_of_capacity_in_words(ax):
    one_copy(attrs.evolve(SMALL, bytes_per_tile=400_000)).plot_memory(ax=ax)
    assert any("1.0%" in text for text in legend(ax))


def test_one_full_tile_among_thousands_still_shows(ax):
    layers = stacked(one_copy(tp.Target.mk2(16), 12_345, 12_345).plot_memory(ax=ax))
    totals = np.sum(list(layers.values()), axis=0)
    assert len(totals) <= 200
    assert totals[totals > 0].tolist() == [8_030]
    edges = ax.patches[0].get_data().edges
    assert edges[totals.argmax()] < 12_345 < edges[totals.argmax() + 1]


def test_memory_over_steps_rises_and_falls_with_the_live_results(graph, ax):
    x = graph.add_variable(1000, "float32", mapping=0)
    tp.ops.copy(tp.ops.copy(tp.ops.copy(x, mapping=0)[:100], mapping=0), mapping=0)
    layers = stacked(tp.simulate(graph).plot_memory_over_steps(ax=ax))
    assert np.sum(list(layers.values()), axis=0).tolist() == [8_090, 8_490, 4_890]


def test_a_comparison_has_a_bar_for_each_candidate_with_the_best_on_top(ax):
    profiles = {"too big": sample("overflow"), "quick": one_copy(), "slow": sample("loops")}
    assert tp.Comparison.ranked(profiles).plot(ax=ax) is ax
    order = ["quick", "slow", "too big"]
    assert [label.get_text() for label in ax.get_yticklabels()] == order
    assert ax.yaxis_inverted()
    assert {bars.get_label(): [bar.get_width() for bar in bars] for bars in ax.containers} == {
        phase: [profiles[label].phase_cycles[phase] for label in order] for phase in PHASES
    }
    assert ["does not fit" in text.get_text() for text in ax.texts] == [False, False, True]
    assert "cycles" in ax.get_xlabel()


def test_a_tensor_is_coloured_by_tile_with_its_padding_marked(graph, ax):
    owners, widths = np.array([[0, 1, 1], [2, 3, 0]]), [(1, 0), (0, 2)]
    assert tp.pad(graph.add_variable((2, 3), mapping=owners), widths, "wrap").plot(ax=ax) is ax
    tiles, padding = (image.get_array() for image in ax.images)
    np.testing.assert_array_equal(tiles, np.pad(owners, widths, "wrap"))
    np.testing.assert_array_equal(padding.filled(0), np.pad(0 * owners, widths, constant_values=1))
    assert any("padding" in text for text in legend(ax))
    assert (ax.get_ylabel(), ax.get_xlabel()) == ("index on axis 0", "index on axis 1")


@pytest.mark.parametrize(
    ("axes", "plane", "fixed"),
    [(None, lambda a: a[:, 1], "axis 1 at 1"), ((2, 1), lambda a: a[2].T, "axis 0 at 2")],
)
def test_of_more_axes_the_middle_plane_is_shown_and_named(graph, ax, axes, plane, fixed):
    owners = np.random.default_rng(0).integers(4, size=(5, 3, 6))
    graph.add_variable(owners.shape, mapping=owners).plot(ax=ax, axes=axes)
    np.testing.assert_array_equal(ax.images[0].get_array(), plane(owners))
    assert fixed in ax.get_xlabel()


@pytest.mark.parametrize("storage", [False, True])
@pytest.mark.parametrize("shape", [(), (5,), (1, 1, 1)], ids=str)
def test_a_scalar_or_a_vector_is_one_row(graph, ax, shape, storage):
    graph.add_variable(shape, mapping=3).plot(ax=ax, storage=storage).figure.canvas.draw()
    assert ax.images[0].get_array().tolist() == [[3] * int(np.prod(shape))]


def test_a_huge_tensor_is_sampled(ax):
    x = tp.Graph(tp.Target.mk2(16)).add_variable(
        (60_000, 60_000), mapping=tp.mapping.Blocks((2, 2))
    )
    picture = x.plot(ax=ax).images[0].get_array()
    np.testing.assert_array_equal(picture, np.kron([[0, 1], [2, 3]], np.ones((300, 300))))
    assert ax.get_xlim() == (-0.5, 59_999.5)


GHOST, SLACK = 1, 2


def slots(ax):
    """The tile of each slot drawn, and whether the legend calls it a ghost cell or slack."""
    tiles, *masks = (image.get_array() for image in ax.images)
    labels = [text.get_text() for text in ax.get_legend().texts] if masks else []
    kinds = np.zeros(tiles.shape, int)
    for label, mask in zip(labels, masks, strict=True):
        kinds += mask.filled(0) * (GHOST if "ghost" in label else SLACK)
    return tiles.tolist(), kinds.tolist()


@pytest.mark.parametrize("seed", range(12))
def test_storage_has_each_block_in_its_ghost_cells_and_then_the_slack(graph, ax, seed):
    rng = np.random.default_rng(seed)
    (rows, columns), (tall, wide) = rng.integers(1, 5, 2), rng.integers(3, size=2)
    order, multiple = rng.permutation(2), int(rng.integers(1, 6))
    stored = Stored(Blocks((2, 2)), order=order, multiples={1: multiple}, halo=(tall, wide))
    graph.add_variable((2 * rows, 2 * columns), mapping=stored).plot(ax, storage=True)
    block = np.pad(np.zeros((rows, columns), int), [(tall,), (wide,)], constant_values=GHOST)
    slack = [(0, 0), (0, -2 * columns % multiple)]
    tiles = np.pad(np.kron([[0, 1], [2, 3]], np.ones_like(block)), slack, "edge")
    kinds = np.pad(np.tile(block, (2, 2)), slack, constant_values=SLACK)
    assert slots(ax) == (tiles.transpose(order).tolist(), kinds.transpose(order).tolist())
    assert ax.get_xlabel() == f"slot on axis {order[1]}"


def test_linear_storage_is_cut_as_it_lies(graph, ax):
    stored = Stored(tp.mapping.Linear(grain=1, min_elements=1), multiples={1: 4})
    graph.add_variable((2, 3), mapping=stored).plot(ax, storage=True)
    assert slots(ax) == ([[0, 0, 1, 1], [2, 2, 3, 3]], [[0, 0, 0, SLACK]] * 2)


def test_of_a_grouped_axis_the_last_group_is_shown(graph, ax):
    owners = np.random.default_rng(0).integers(4, size=(10, 3))
    stored = Stored(owners, group=(0, 4))
    graph.add_variable(owners.shape, mapping=stored).plot(ax, storage=True)
    assert slots(ax) == (owners[[8, 9, 9, 9]].T.tolist(), [[0, 0, SLACK, SLACK]] * 3)
    assert "group at 2" in ax.get_xlabel()


@pytest.mark.parametrize(
    ("axes", "labels"), [(None, ("axis 1", "axis 0")), ((2, 1), ("axis 2", "axis 1"))]
)
def test_storage_is_shown_by_its_innermost_axes_or_the_tensors_own(graph, ax, axes, labels):
    graph.add_variable((2, 3, 9), mapping=Stored(order=(2, 1, 0))).plot(ax, axes, storage=True)
    assert (ax.get_ylabel()[8:14], ax.get_xlabel()[8:14]) == labels


def test_the_middle_plane_of_storage_passes_through_elements(graph, ax):
    stored = Stored(Blocks((2, 1, 1)), halo=1)
    graph.add_variable((2, 1, 1), mapping=stored).plot(ax, storage=True)
    assert slots(ax) == ([[1] * 3] * 3, np.pad([[0]], 1, constant_values=GHOST).tolist())


def test_a_convolutions_storage_is_shown_in_the_tensors_own_axes(graph, ax):
    x = graph.add_variable((1, 3, 5, 5), "float16", mapping=tp.mapping.Planned())
    tp.ops.conv(x, np.ones((8, 3, 3, 3), "float16"))
    mapping = graph.get_tile_mapping(x)
    assert "stored with order=(0, 2, 3, 1), multiples={1: 4}" in mapping.describe()
    tiles, kinds = slots(x.plot(ax, storage=True))
    assert kinds == [[0, 0, 0, SLACK]] * 5
    assert [row[:3] for row in tiles] == mapping.to_array()[0, :, 2].T.tolist()


def test_storage_that_the_tensors_axes_cannot_express_names_its_own_shape(graph, ax):
    x = graph.add_variable(6)
    graph.set_tile_mapping(x.reshape(2, 3), Stored(Blocks((2, 1)), multiples={1: 4}))
    assert "stored as (2, 3) with multiples={1: 4}" in graph.get_tile_mapping(x).describe()
    assert slots(x.plot(ax, storage=True)) == ([[0] * 4, [1] * 4], [[0, 0, 0, SLACK]] * 2)
    assert "(2, 3)" in ax.get_xlabel()


def test_thin_gaps_in_huge_storage_stay_in_sight(ax):
    stored = Stored(Blocks((1, 3)), multiples={1: 8}, halo=(0, 1))
    x = tp.Graph(SMALL).add_variable((60_001, 60_001), mapping=stored)
    tiles, kinds = map(np.array, slots(x.plot(ax, storage=True)))
    assert max(tiles.shape) <= 600
    assert [kind for kind, _ in itertools.groupby(kinds[0])] == [GHOST, 0] * 3 + [SLACK]


@pytest.mark.parametrize(
    ("stored", "words"),
    [
        (Stored(order=(1, 0)), "order=(1, 0), in 24 slots"),
        (Stored(group=(1, 4)), "group=(1, 4), in 32 slots"),
        (Stored(order=(1, 0), multiples={-1: 7}), "order=(1, 0), multiples={1: 7}, in 28 slots"),
        (Stored(Blocks((2, 1)), halo=(1, 0)), "halo=(1, 0), in 48 slots"),
        (Stored(order=(0, 1), multiples={1: 3}), ""),
    ],
)
def test_a_mapping_says_how_it_is_stored_unless_that_is_row_major(graph, stored, words):
    mapping = graph.get_tile_mapping(graph.add_variable((4, 6), mapping=stored))
    assert mapping.describe().partition("; stored with ")[2] == words
    assert mapping.describe() in repr(mapping)


@pytest.mark.parametrize("storage", [False, True])
@pytest.mark.parametrize(
    ("shape", "axes"), [((0, 3), None), ((2, 3), (0,)), ((2, 3), (0, 0)), ((2, 3), (0, 2))], ids=str
)
def test_a_tensor_with_no_such_plane_is_refused(graph, ax, shape, axes, storage):
    with pytest.raises(tp.TilepadError):
        graph.add_variable(shape).plot(ax=ax, axes=axes, storage=storage)


@pytest.mark.parametrize(
    ("name", "shown"),
    [(r"$\nope{$", r"\$\nope{\$"), ("a\x1b\0b", r"a\x1b\x00b"), ("_x", "_x")],
    ids=ascii,
)
def test_names_are_drawn_as_text_and_never_as_tex(ax, name, shown):
    profile, figure = one_copy(name=name), ax.figure
    figure.clear()
    timeline, ranking, lines = figure.subplots(3)
    profile.plot_timeline(ax=timeline)
    tp.Comparison.ranked({name: profile}).plot(ax=ranking)
    tp.sweep(lambda **_: profile, {name: [name], "other": [name, "b"]}).plot(ax=lines)
    figure.canvas.draw()
    texts = [timeline.texts[0], ranking.get_yticklabels()[0], lines.get_xticklabels()[0]]
    texts += [lines.xaxis.label, lines.get_legend().texts[0]]
    assert [text.get_text().strip() for text in texts] == [shown] * 4 + [f"other={shown}"]


def test_long_values_that_differ_only_at_the_end_keep_their_own_places(ax):
    strategies = [tp.mapping.Linear(offset=offset) for offset in range(3)]
    tp.sweep(lambda mapping: sample("4 tiles"), {"mapping": strategies}).plot(ax=ax)
    assert len(set(ax.lines[0].get_xydata()[:, 0])) == 3


def test_a_graph_a_tensor_and_a_mapping_show_themselves_in_a_notebook(graph):
    x = graph.add_variable((8, 8), "float32", name="<i>x</i>", mapping=tp.mapping.Blocks())
    shown = [thing._repr_html_() for thing in (graph, x, graph.get_tile_mapping(x))]
    assert ["&lt;i&gt;x" in html for html in shown] == [True, True, False]
    assert ["data:image/png" in html for html in shown] == [False, True, True]
    assert "on 4 of 4 tiles" in shown[2]
    assert "<img" not in x[:0]._repr_html_()
