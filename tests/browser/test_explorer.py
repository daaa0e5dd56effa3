"""The explorer in a real browser. Opening a page takes a second, so each test asks much of one."""

import functools
from pathlib import Path

import attrs
import numpy as np
import pytest

import tilepad as tp
from tests.report.samples import HOSTILE_NAMES, SMALL, sample, streamed
from tilepad.mapping import Blocks, Stored

PHASES = "sync", "exchange", "compute"


@functools.cache
def solver(mapping=Blocks(), detail="ports"):  # noqa: B008
    graph = tp.Graph(tp.Target.mk2(2, 4), fuse=True)
    u = graph.add_variable((30, 30), "float32", name="u", mapping=Stored(mapping, multiples={1: 8}))
    with graph.naming("setup"):
        tp.ops.copy(tp.ops.exp(u @ u) * 2 + u.T, u)
    with graph.naming("solve"), graph.repeat(3):
        with graph.naming("blur"):
            blurred = tp.ops.stencil(tp.pad(u, 1), np.ones((3, 3)), mapping=mapping)
        tp.ops.copy(blurred.T, u)
    tp.ops.sum(u, name="total")
    return tp.simulate(graph, detail=detail)


def streams(target):
    graph = tp.Graph(target)
    x = tp.ops.stream_in(graph.add_host_tensor((64, 64), "float32"))
    tp.ops.stream_out(tp.ops.copy(x.T))
    return graph


def whole(text):
    return int(text.removesuffix(" bytes").replace(",", ""))


def test_the_timeline_hovers_zooms_and_leads_to_a_steps_tiles_and_tensors(visit):
    profile = solver(detail="messages")
    i, step = next((i, step) for i, step in enumerate(profile.steps) if step.op == "stencil")
    span = next(span for span in step.spans if span.ipu == 1)
    computing = span.end_cycle - span.compute_cycles / 2
    reader = visit(profile)
    reader.open("timeline")
    dearest = max(profile.steps, key=lambda step: step.total_cycles)
    by_links = dearest.by_tile["link_bytes"].argmax()
    tile = by_links if dearest.bottleneck.activity == "link" else dearest.bottleneck.tile
    assert reader.frame.input_value("[data-chooses=tile]") == str(tile)
    lane = reader.lane("#lanes", "IPU 1")
    label = reader.hover("#lanes", computing, lane)
    assert f"Step {i}: {step.title}" in label
    assert f"compute: {span.compute_cycles:,} cycles" in label
    assert "first of 3 runs" in label
    assert "further rounds" in reader.hover("#lanes", profile.steps[-1].start_cycle - 3000, lane)
    assert "solve" in reader.hover("#lanes", computing, reader.lane("#lanes", "scope"))

    reader.drag("#lanes", span.start_cycle, span.end_cycle, lane)
    pixel = profile.cycles / 700
    assert reader.drawn("#lanes", "layout.xaxis.range") == pytest.approx(
        [span.start_cycle, span.end_cycle], abs=2 * pixel
    )
    use = step.link_spans[0]
    link = reader.lane("#lanes", use.link.removeprefix("the "))
    label = reader.hover("#lanes", (use.start_cycle + use.end_cycle) / 2, link)
    assert f"busy for {use.busy_cycles:,} cycles" in label

    reader.choose(step=i)
    reader.click("#zoom-step")
    reader.double_click("#lanes", span.start_cycle - 50, lane)
    assert reader.text("#step-title").startswith(f"Step {i}:")
    assert reader.drawn("#lanes", "layout.xaxis.range") == [0, profile.cycles]
    reader.choose(step=0)
    reader.click("#zoom-step")
    assert reader.drawn("#lanes", "layout.xaxis.range") == [0, 2 * profile.steps[0].cycles]
    reader.click("#zoom-all")
    assert reader.drawn("#lanes", "layout.xaxis.range") == [0, profile.cycles]
    reader.press("#lanes", computing, lane)
    assert reader.text("#step-title") == f"Step {i}: {step.title}"
    assert f"cycles in all\n{step.total_cycles:,}" in reader.text("#step-facts")
    assert step.explain().startswith(reader.text("#step-bound"))
    assert reader.drawn("#step-traffic", "data[0].z") == profile.details.steps[i].traffic.tolist()
    marked = " ".join(
        reader.frame.eval_on_selector_all(
            ".picture", "all => all.flatMap(c => c.data[0].text.flat())"
        )
    )
    assert all(mark in marked for mark in ("padding", "halo", "slack"))
    picture = profile.details.steps[i].tensors[0].placed.picture
    assert f"[20, 5] on tile {picture.tiles[20, 5]}" in reader.hover(".picture", 5, 20)

    reader.frame.select_option("#step-chip-figure", "bytes_received")
    reader.wait()
    received = step.by_tile["bytes_received"]
    assert f"tile 6, on IPU 1bytes received: {received[6]:,}" in reader.hover("#step-chip", 3, 1)
    reader.press("#step-chip", 3, 1)
    assert reader.frame.input_value("[data-chooses=tile]") == "6"
    shown = [each for each in step.timelines[6] if each.kind == "compute"][-1]
    middle = (shown.start_cycle + shown.end_cycle) / 2
    label = reader.hover("#tile-lanes", middle, reader.lane("#tile-lanes", "tile 6"))
    assert f"{shown.end_cycle - shown.start_cycle:,} cycles, from {shown.start_cycle:,}" in label
    shown = max(step.timelines[6], key=lambda each: each.size_bytes * (each.kind == "receive"))
    middle = (shown.start_cycle + shown.end_cycle) / 2
    label = reader.hover("#tile-lanes", middle, reader.lane("#tile-lanes", "tile 6"))
    assert f"receives {shown.size_bytes:,} bytes from tile {shown.partners[0]}" in label


def test_the_memory_of_a_chosen_tile_and_step_is_the_profiles(visit):
    profile = solver()
    reader = visit(profile)
    reader.open("memory")
    series = reader.drawn("#tile-memory", "data.slice(0, -1).map(({name, y}) => [name, y])")
    assert dict(series) == {name: sizes.tolist() for name, sizes in profile.memory_bytes.items()}
    reader.press("#tile-memory", 5, 100)
    stacks = reader.drawn("#liveness", "data.slice(0, -1).map(({y}) => y)")
    peaks = [step.by_tile["peak_bytes"][5] for step in profile.steps]
    assert np.sum(stacks, axis=0).tolist() == peaks
    for i, peak in enumerate(peaks):
        reader.choose(step=i)
        assert f"Tile 5 holds {peak:,} bytes" in reader.text("#memory-note")
        live = [(name, whole(size)) for name, _, size, *_ in reader.rows("#live")]
        assert sorted(live) == sorted((it.name, it.size_bytes) for it in profile.details.live(i, 5))
    reader.open("tiles")
    series = reader.drawn("#tile-phases", "data.map(({name, y}) => [name, y])")
    assert dict(series) == {p: getattr(profile, f"{p}_cycles").tolist() for p in PHASES}
    assert reader.drawn("#whole-traffic", "data[0].z") == profile.traffic_between_tiles.tolist()


def test_the_overview_and_the_tables_sort_filter_and_compare(visit):
    profile, other = solver(), solver(tp.mapping.Linear())
    reader = visit(profile, against=other)
    assert f"{profile.cycles:,} cycles" in reader.text("#time")
    assert f"{profile.cycles / other.cycles:.2f}x" in reader.text("#time")
    phases = [sum(s.runs * getattr(s, f"{p}_cycles") for s in profile.steps) for p in PHASES]
    assert [whole(row[1]) for row in reader.rows("#phases")] == phases
    shares = [f"{owed.cycles / profile.cycles:z.1%}" for owed in profile.details.padding.values()]
    assert [row[2] for row in reader.rows("#padding")] == shares

    reader.open("steps")
    totals = [step.total_cycles for step in profile.steps]
    assert [whole(row[6]) for row in reader.rows("#step-table")] == sorted(totals, reverse=True)
    reader.click("th[data-key=received] button")
    received = sorted(step.runs * step.bytes_received for step in profile.steps)
    assert [whole(row[10]) for row in reader.rows("#step-table")] == received[::-1]
    reader.keyboard.press("Enter")
    assert [whole(row[10]) for row in reader.rows("#step-table")] == received
    reader.fill("[type=search]", "SOLVE")
    looped = [i for i, step in enumerate(profile.steps) if step.runs > 1]
    assert sorted(whole(row[0]) for row in reader.rows("#step-table")) == looped

    reader.frame.focus("#tab-steps")
    reader.keyboard.press("ArrowRight")
    reader.wait()
    scopes = {row[0]: whole(row[3]) for row in reader.rows("#scope-table")}
    assert scopes.keys() == {"setup", "solve", "solve / blur", "(no scope)"}
    assert scopes["solve"] == sum(totals[i] for i in looped) > scopes["solve / blur"]
    reader.open("tensors")
    sizes = [(each.name, each.bytes_per_tile.sum()) for each in profile.details.variables]
    assert sorted((row[0], whole(row[4])) for row in reader.rows("#tensor-table")) == sorted(sizes)

    (u,) = (each for each in profile.details.variables if each.name == "u")
    assert [u.mapping, u.storage] in [r[8:10] for r in reader.rows("#tensor-table") if r[0] == "u"]
    reader.click("#tensor-table td button:has(:text-is('u'))")
    assert reader.text("#step-title").startswith("Step 0:")

    reader.open("compare")
    rows = [[whole(row[n]) for n in (2, 4, 6)] for row in reader.rows("#differences")]
    ours, theirs, changes = np.transpose(rows)
    assert (ours.sum(), theirs.sum()) == (sum(totals), sum(s.total_cycles for s in other.steps))
    assert changes.any()
    assert (changes == ours - theirs).all()
    assert (np.diff(abs(changes)) <= 0).all()
    theirs = other.steps[0].spans[0]
    lane = reader.lane("#compared-lanes", "the other: IPU 0")
    label = reader.hover("#compared-lanes", theirs.end_cycle - theirs.compute_cycles / 2, lane)
    assert f"compute: {theirs.compute_cycles:,} cycles" in label
    first = reader.rows("#differences")[0][0]
    reader.click("#differences td button")
    assert reader.text("#step-title").startswith(f"Step {first}:")
    assert reader.text("#step-other").startswith("In the other")
    reader.open("overview")
    wanted = reader.text("#suggestions button").removeprefix("Show step ")
    reader.click("#suggestions button")
    assert reader.text("#step-title").startswith(f"Step {wanted}:")


def test_names_full_of_markup_stay_text_in_a_notebooks_frame_and_in_its_charts(visit):
    name = "<b>a</b>&lt;%{y}<br>$x$"
    graph = tp.Graph(attrs.evolve(SMALL, name=name))
    with graph.naming(name):
        tp.ops.copy(graph.add_variable(40_000, name=name, mapping=0), name=name, mapping=1)
        tp.ops.copy(graph.add_variable(4, mapping=0), mapping=1)
    for each in [*HOSTILE_NAMES, "<a href='//x'>a</a>"]:
        tp.ops.copy(graph.add_variable(4, name=each, mapping=0), name=each, mapping=1)
    profile = tp.simulate(graph)
    comparison = tp.Comparison.ranked({name: profile, HOSTILE_NAMES[0]: profile})
    reader = visit(f"<body style='margin: 0'>{comparison.explore()._repr_html_()}")
    assert reader.frame.parent_frame
    for tab in ("overview", "steps", "scopes", "tensors", "compare", "memory", "timeline"):
        reader.open(tab)
        assert name in reader.text(f"#{tab}")
        if tab in ("steps", "tensors", "compare"):
            assert all(each in reader.text(f"#{tab}") for each in HOSTILE_NAMES)
    assert reader.frame.locator("#lanes .textpoint").all_text_contents() == [name, name]
    middle = profile.steps[0].cycles / 2
    for lane in ("scope", "step", "IPU 0"):
        assert name in reader.hover("#lanes", middle, reader.lane("#lanes", lane))
    reader.open("memory")
    assert name in reader.frame.locator("#liveness .legendtext").all_text_contents()
    assert name in reader.hover("#liveness", 0, 100)
    assert reader.frame.locator("main :is(script, img, a)").count() == 0


def test_a_host_bound_loop_opens_on_its_first_round_and_its_shares_count_the_waits(visit):
    name = "a" * 300
    profile = tp.simulate(streamed(name=name))
    waiting = profile.cycles - sum(step.total_cycles for step in profile.steps)
    reader = visit(profile)
    assert sum(whole(row[1]) for row in reader.rows("#phases")) == profile.cycles
    assert f"{waiting:,} cycles of waiting" in reader.text("#phases")
    reader.open("steps")
    dearest = max(step.total_cycles for step in profile.steps)
    assert reader.rows("#step-table")[0][7] == f"{dearest / profile.cycles:.1%}"
    reader.open("timeline")
    reader.choose(step=1)
    assert reader.frame.input_value("[data-chooses=tile]") == str(profile.steps[1].bottleneck.tile)
    first, last = reader.drawn("#lanes", "layout.xaxis.range")
    assert first == 0 < profile.steps[-1].start_cycle < last < profile.cycles / 10
    lane = reader.lane("#lanes", "IPU 0")
    assert "waiting" in reader.hover("#lanes", profile.steps[0].start_cycle / 2, lane)
    assert reader.frame.evaluate("document.documentElement.scrollWidth") <= 1000

    shapes = reader.drawn(".picture", "layout.shapes.filter(s => s.visible).map(s => s.name)")
    assert shapes == ["samples", "skips", "chosen tile"]
    button = reader.frame.locator("[aria-label='Next step']")
    place = button.bounding_box()["x"]
    reader.click("[aria-label='Next step']")
    assert button.bounding_box()["x"] == place
    reader.drag("#step-chip", 0.6, 2.4, 1)
    zoomed = reader.drawn("#step-chip", "layout.xaxis.range")
    reader.choose(tile=6)
    assert reader.drawn("#step-chip", "layout.xaxis.range") == zoomed != [-0.5, 3.5]


def test_long_names_are_cut_between_letters_and_a_tile_that_overflows_is_marked(visit):
    letters = ["👍🏽", "e\u0301", "🇬🇧"]
    graph = tp.Graph(attrs.evolve(tp.Target.mk2(tiles_per_ipu=400), bytes_per_tile=4000))
    tp.ops.relu(graph.add_variable(2000, mapping=333), name="".join(letters) * 40)
    reader = visit(tp.simulate(graph, allow_overflow=True))
    reader.open("steps")
    start, end = reader.rows("#step-table")[0][1].split("…")
    assert (start, end) == ("".join((letters * 40)[:34]), "".join((letters * 40)[-35:]))
    reader.open("memory")
    assert reader.drawn("#tile-memory", "data.find(({name}) => name === 'overflows').x") == [333]


def test_short_steps_never_look_idle_and_long_tables_have_pages(visit):
    graph = tp.Graph(SMALL)
    x = graph.add_variable(64, mapping=0)
    for i in range(1200):
        x = tp.ops.copy(x, mapping=i % 2)
    with graph.repeat(10**15):
        tp.ops.copy(x, name="endless", mapping=2)
    profile = tp.simulate(graph)
    reader = visit(profile)
    reader.open("steps")
    assert reader.rows("#step-table")[0][6] == f"{profile.steps[-1].total_cycles:,}"
    reader.click("th[data-key=step] button")
    reader.click("[aria-label='Next page']")
    assert [whole(row[0]) for row in reader.rows("#step-table")] == [*range(1180, 1160, -1)]
    reader.open("timeline")
    reader.click("#zoom-first")
    assert reader.drawn("#lanes", "layout.xaxis.range")[1] < 2 * profile.steps[-1].start_cycle
    busy = int(profile.steps[-1].start_cycle / reader.drawn("#lanes", "data[0].dx"))
    kinds = np.array(reader.drawn("#lanes", "data[0].z.slice(-27, -1)"))[:, :busy]
    cycles = [sum(getattr(s, f"{p}_cycles") for s in profile.steps[:-1]) for p in PHASES[::-1]]
    shares = np.bincount(kinds.ravel(), minlength=4) / kinds.size
    assert shares[0] == 0
    assert shares[1:] == pytest.approx(np.divide(cycles, sum(cycles)), abs=0.05)


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("no steps", ["0 cycles", "The program has no steps", "Tile 0 holds 0 bytes"]),
        (
            "too large",
            ["Does not fit", "capacity: 100 B", "IPU 15", "mean link", "It has no picture"],
        ),
        ("version 1", ["4,306 cycles", "Step 0: y", "explore tp.simulate(graph)"]),
    ],
)
def test_awkward_profiles_have_every_tab_in_the_dark_theme(visit, kind, words):
    tiny = attrs.evolve(tp.Target.mk2(16, 8), bytes_per_tile=100)
    profile = {
        "no steps": lambda: sample(kind),
        "too large": lambda: tp.simulate(streams(tiny), allow_overflow=True),
        "version 1": lambda: tp.Profile.load(
            Path(__file__).parents[1] / "report/saved/profile-1.json"
        ),
    }[kind]()
    reader, text = visit(profile, against=sample("what-if")), ""
    reader.click("#theme")
    reader.open("memory")
    reader.choose(step=0)
    for tab in reader.frame.eval_on_selector_all("[role=tabpanel]", "all => all.map(it => it.id)"):
        reader.open(tab)
        text += reader.text(f"#{tab}")
        assert reader.frame.evaluate("document.documentElement.scrollWidth") <= 1000
    assert not [each for each in words if each not in text]
    assert not any(each in text for each in ("NaN", "undefined", "null", "Infinity"))
    assert reader.drawn("#tile-memory", "layout.paper_bgcolor") < "#3"
