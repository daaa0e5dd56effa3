import re
from html.parser import HTMLParser

import numpy as np
import pytest
from matplotlib.figure import Figure

import tilepad as tp


def test_explain_blames_padding_on_tile_0_and_its_advice_helps():
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=16))
    x = graph.add_variable((16, 1000), "float32", name="x", mapping=tp.mapping.Blocks((16, 1)))
    padded = tp.pad(x, [(0, 0), (0, 1000)], mapping_method="ZERO")
    tp.ops.copy(padded, name="y", mapping=tp.mapping.Blocks((16, 1)))
    profile = tp.simulate(graph)
    # 15 other tiles each need 4 KB.
    words = r"'y'.*tile 0 sends 60 KB of padding for 'x': \d+% of this step; try MappingMethod.EDGE"
    assert re.search(words, profile.explain())
    assert tp.simulate(graph, {padded: tp.MappingMethod.EDGE}).cycles < profile.cycles


@pytest.mark.parametrize(
    ("op", "words"),
    [
        (lambda x: tp.ops.copy(x, mapping=2), "tile 2 receives 30 KB of 'x'"),
        (lambda x: tp.ops.copy(x), "copies 10 KB of 'x' within its own memory"),
        (lambda x: tp.ops.copy(x[::-1], mapping=tp.mapping.Like(x[::-1])), "2,500 pieces.*narrow"),
        (lambda x: tp.ops.fill(x, 1), "fills 10 KB"),
        (lambda x: tp.ops.copy(x[:1], mapping=1), "sync, latency and start-up"),
        (lambda x: tp.ops.copy(x[:0]), "no tile has anything to do"),
    ],
)
def test_explain_names_what_bounds_a_step(graph, op, words):
    op(graph.add_variable(10_000, "float32", name="x"))
    assert re.search(words, tp.simulate(graph).explain())


def test_a_program_of_no_steps_has_a_summary(graph):
    profile = tp.simulate(graph)
    assert "no steps" in profile.explain()
    assert "0 cycles" in str(profile)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += f"{data} "


@pytest.mark.parametrize("show", [str, lambda profile: Page(profile._repr_html_()).text])
def test_the_summary_has_the_main_facts_and_the_worst_step_first(graph, show):
    x = graph.add_variable(10_000, "float32", mapping=1)
    tp.ops.copy(x[:10], name="small", mapping=0)
    tp.ops.copy(x, name="large", mapping=1)
    profile = tp.simulate(graph)
    text = " ".join(show(profile).split())
    for fact in [
        f"Simulated {profile.cycles:,} cycles",
        "Mk2",
        "40 B sent",
        "Fullest tile tile 1: 80 KB",
        "Busiest tile tile 1",
    ]:
        assert fact in text
    assert text.index("large") < text.index("small")


def reports(graph, name):
    tp.ops.copy(graph.add_variable(10_000, name=name), name=name)
    return tp.simulate(graph), tp.compare(graph, {name: {}})


@pytest.mark.parametrize(
    "name", ["<b>x</b>", "a &amp; b", "[bold]x[/bold]", "[/x]", ":smile:", "名前"]
)
def test_names_stay_text(graph, name):
    for report in reports(graph, name):
        page = Page(report._repr_html_())
        assert page.tags <= {"table", "thead", "tbody", "tr", "th", "td"}
        assert name in page.text
        assert name in str(report)


def test_control_characters_in_names_are_spelled_out(graph):
    profile, comparison = reports(graph, "a\x1b[31m\rb")
    for text in (str(profile), profile.explain(), str(comparison)):
        assert r"a\x1b[31m\rb" in text
        assert not {"\x1b", "\r"} & set(text)


def test_a_plot_shows_each_elements_tile(graph):
    owners = np.array([[0, 1], [2, 3]])
    padded = tp.pad(graph.add_variable((2, 2), mapping=owners), 1, mapping_method="LOCAL")
    ax = Figure().subplots()
    assert graph.get_tile_mapping(padded).plot(ax) is ax
    shown = np.ma.filled(ax.images[0].get_array(), -1)
    np.testing.assert_array_equal(shown, np.pad(owners, 1, constant_values=-1))


def test_a_summary_prints_in_any_encoding(graph):
    tp.ops.copy(tp.pad(graph.add_variable(64), 3))
    profile = tp.simulate(graph)
    assert f"{profile}{profile.explain()}".isascii()


def test_a_step_that_arithmetic_bounds_also_names_what_else_it_spends_much_on():
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    tp.ops.stencil(graph.add_variable((64, 64), mapping=0), [[1] * 3] * 3)
    assert re.search(r"computes for .* also spends \d+% on", tp.simulate(graph).explain())


@pytest.mark.parametrize(
    ("grid", "words"),
    [((32, 32), "448 tiles are idle"), ((32, 46), "evenly"), ((32, 20), "832 tiles are idle")],
)
def test_explain_calls_work_even_only_if_it_is(grid, words):
    graph = tp.Graph(tp.Target.mk2())
    x = graph.add_variable(
        (1024, 1012 if "even" in words else 1024), mapping=tp.mapping.Blocks(grid)
    )
    tp.ops.add(x, x)
    text = tp.simulate(graph).explain()
    assert words in text
    assert ("evenly" in text) == (words == "evenly")


@pytest.mark.parametrize(("tile", "moves"), [(0, "copies"), (1, "(sends|receives)")])
def test_explain_blames_all_the_tensors_that_share_a_step(graph, tile, moves):
    sources = [graph.add_variable(2500, name=f"x{i}", mapping=0) for i in range(9)]
    tp.ops.copy_many((x, graph.add_variable(2500, mapping=tile)) for x in sources)
    text = tp.simulate(graph).explain()
    assert re.search(f"{moves} 90 KB of 9 tensors", text)
    assert all(x.label in text for x in sources)


def test_explain_blames_one_tensor_if_the_rest_hardly_count(graph):
    sources = [graph.add_variable(n, name=f"x{n}", mapping=0) for n in (4, 20_000, 8)]
    tp.ops.copy_many((x, graph.add_variable(x.shape, mapping=1)) for x in sources)
    assert "80 KB of 'x20000':" in tp.simulate(graph).explain()


def test_targets_are_compared_by_time():
    def profile(target, size):
        graph = tp.Graph(target)
        tp.ops.relu(graph.add_variable(size, mapping=0))
        return tp.simulate(graph)

    mk2, bow = profile(tp.Target.mk2(), 5000), profile(tp.Target.bow(), 5100)
    assert mk2.cycles < bow.cycles
    comparison = tp.Comparison.ranked({"Mk2": mk2, "Bow": bow})
    assert comparison.best == "Bow"
    assert comparison.records()[1]["ratio"] == mk2.seconds / bow.seconds
    assert f"{bow.seconds * 1e6:.3g} us" in str(comparison)
    ax = comparison.plot(Figure().subplots())
    assert sum(bar.get_width() for bar in ax.patches[::2]) == pytest.approx(bow.seconds * 1e6)

    table = tp.sweep(profile, {"target": [mk2.target, bow.target], "size": [5100]}, progress=False)
    assert f"{bow.seconds * 1e6:.3g} us" in str(table)
    assert table.plot(ax=Figure().subplots()).lines[0].get_ydata()[1] == bow.seconds
