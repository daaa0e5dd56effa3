"""The explorer's page, as a file and in a notebook. tests/browser has what it does when it is opened."""

import base64
import json
import subprocess
import sys
import zlib
from html.parser import HTMLParser
from pathlib import Path

import attrs
import numpy as np
import pytest

import tilepad as tp
from tests.report.samples import HOSTILE_NAMES, KINDS, SMALL, layers, sample, streamed
from tilepad.errors import ArgumentTypeError, LabelError
from tilepad.report.explorer import content, overview
from tilepad.report.explorer.lanes import lanes_of


class Parsed(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.source, self.elements, self.text, self.scripts = source, [], "", []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        if self.cdata_elem == "script":
            self.scripts.append(data)
        elif not self.cdata_elem:
            self.text += data

    @property
    def data(self):
        return json.loads(zlib.decompress(base64.b64decode(self.scripts[0])))


@pytest.fixture
def saved(tmp_path):
    def save(subject, **options):
        subject.save_html(tmp_path / "report.html", **options)
        return Parsed((tmp_path / "report.html").read_text("utf-8"))

    return save


def test_the_answer_can_be_read_without_scripts_and_nothing_is_fetched(saved, tmp_path):
    profile = sample("overflow")
    (tmp_path / "report.html").write_text("old")
    with (tmp_path / "report.html").open() as reader:
        page = saved(profile)
        assert reader.read() == "old"  # It was replaced, and not written over.
    for words in (f"{profile.cycles:,} cycles", "not measured on hardware", "Does not fit"):
        assert words in page.text
    (policy,) = (found["content"] for _, found in page.elements if "http-equiv" in found)
    assert policy.startswith("default-src 'none'; script-src 'sha256-")
    assert not [found for _, found in page.elements if {"src", "href"} & found.keys()]


def test_a_notebook_gets_the_same_page_in_a_sandbox(saved):
    profile = sample("4 tiles")
    ((tag, frame),) = Parsed(profile.explore()._repr_html_()).elements
    assert (tag, frame["sandbox"]) == ("iframe", "allow-scripts")
    assert frame["srcdoc"] == saved(profile).source


def test_hostile_names_add_no_elements(saved):
    def page_of(names):
        graph = tp.Graph(attrs.evolve(SMALL, name=names[0]))
        for name in names:
            tp.ops.copy(graph.add_variable(4000, name=name, mapping=0), name=name, mapping=1)
        profile = tp.simulate(graph)
        return saved(tp.Comparison.ranked({names[1]: profile, names[2]: profile}))

    names = [*HOSTILE_NAMES, "a\x1b[31m\0b\udc80"]
    hostile, tame = page_of(names), page_of("abcdefg")
    assert [tag for tag, _ in hostile.elements] == [tag for tag, _ in tame.elements]
    assert all(name in hostile.text for name in names[:3])
    assert [step["name"] for step in hostile.data["steps"]] == [
        *names[:-1],
        r"a\x1b[31m\x00b\udc80",
    ]
    assert not {"\x1b", "\0"} & set(hostile.source)


@pytest.mark.parametrize("kind", KINDS)
def test_an_ipu_is_never_drawn_idle_for_longer_than_it_is(kind):
    profile = sample(kind)
    lanes = [lane for lane in lanes_of(profile) if lane["kind"] == "phases"]
    assert len(lanes) == profile.target.ipus
    for ipu, lane in enumerate(lanes):
        slices = sorted(lane["slices"])
        times = [cycle for each in slices for cycle in (each.start_cycle, each.end_cycle)]
        assert times == sorted(times)
        busy = sum(
            step.runs * (span.end_cycle - span.start_cycle)
            for step in profile.steps
            for span in step.spans
            if span.ipu == ipu
        )
        drawn = sum(each.end_cycle - each.start_cycle for each in slices)
        assert busy <= drawn <= profile.cycles
        assert drawn == busy or any(step.runs > 1 for step in profile.steps)


def test_what_each_result_goes_against():
    graph = layers()
    x = graph.tensors[0]
    comparison = tp.compare(
        graph, {"a": {x: 0}, "b": None, ("c", 1): {x: np.arange(1024).reshape(32, 32) % 4}}
    )
    first, second, third = comparison
    for against, label in [(None, second), (third, third)]:
        page = comparison.explore(against)
        assert (page.profile, page.label) == (comparison[first], str(first))
        assert (page.against, page.against_label) == (comparison[label], str(label))
    assert tp.compare(graph, {"alone": None}).explore().against is None
    found = tp.optimize(graph, effort=0.01)
    assert found.explore().profile is found.profile
    assert found.explore().against is found.baseline
    assert comparison.explore(found).against is found.profile
    with pytest.raises(LabelError, match="no candidate is labelled"):
        comparison.explore(["d"])
    with pytest.raises(LabelError, match="is the entry that the page shows"):
        comparison.explore(first)
    with pytest.raises(ArgumentTypeError, match=r"takes a profile.*not Graph"):
        found.profile.explore(against=graph)


def test_a_models_page_has_its_throughput_and_advice(saved):
    import onnx

    import tilepad.onnx

    net = '<opset_import: ["": 18]> net (float[8, 64] x) => (float[8, 64] y) { y = Relu(x) }'
    model = tilepad.onnx.load(onnx.parser.parse_model(net), tp.Target.mk2(2, 4))
    summary, text = model.summary(), saved(model).text
    time = text[text.index("Time\n") : text.index("Where the cycles go")]
    assert f"{summary.samples_per_second:,.0f} samples a second" in time
    assert summary.split_in_words in time
    assert f"1. Try {next(iter(summary.advice))}" in text


@pytest.mark.parametrize("joint", "./")
def test_a_module_has_the_total_of_its_layers(graph, joint):
    x = graph.add_variable(400)
    for layer in ("net.a.conv", "net.a.relu", "net.ab.conv", "head.fc"):
        with graph.naming(layer.replace(".", joint)):
            tp.ops.exp(x)
    profile = tp.simulate(graph)
    scopes = content.content_of(profile)["scopes"]
    layers = {row["name"].replace(joint, "."): row["cycles"] * 4 / profile.cycles for row in scopes}
    assert {name: n for name, n in layers.items() if n != 1} == {"net": 3, "net.a": 2}
    assert len(layers) == 6


def test_a_comparisons_rows_add_up_to_the_difference_with_the_waits(saved):
    slow, quick = (tp.simulate(streamed(rounds)) for rounds in (9, 4))
    rows = saved(slow, against=quick).data["differences"]
    assert sum(row["difference"] for row in rows) == slow.cycles - quick.cycles


def test_advice_takes_the_place_of_its_own_suggestion_and_no_other():
    def suggested(profile, *advice):
        page = attrs.evolve(profile.explore(), advice=dict.fromkeys(advice, "why"))
        return [each.what for each in overview.overview_of(page)["suggestions"]]

    piled, small = tp.Graph(SMALL), tp.Graph(SMALL)
    tp.ops.relu(piled.add_variable(100_000, mapping=0))
    tp.ops.copy(small.add_variable(1, mapping=0), mapping=1)
    narrow = tp.Graph(tp.Target.mk2(tiles_per_ipu=64))
    narrow.add_variable((64, 64)) @ narrow.add_variable((64, 64))
    graphs = layers(), narrow, small, piled, layers(attrs.evolve(SMALL, bytes_per_tile=1000))
    profiles = [tp.simulate(graph, allow_overflow=True) for graph in graphs]
    for advice, remedy in overview.STANDS_FOR.items():
        profile = next((each for each in profiles if remedy in suggested(each)), None)
        assert profile, f"no step suggests {remedy!r}"
        others = [what for what in suggested(profile) if what != remedy]
        assert suggested(profile, advice) == [f"Try {advice}", *others]
        assert suggested(profile, "e")[1:] == suggested(profile)[:2]


def test_past_the_limit_only_the_dearest_steps_keep_their_arrays(monkeypatch):
    profile = sample("loops")
    kept = []
    for limit in range(0, 1000, 40):
        monkeypatch.setattr(content, "MOST_ARRAY_BYTES", limit)
        steps = sorted(content.content_of(profile)["steps"], key=lambda step: -step["cycles"])
        kept.append(sum("by_tile" in step for step in steps))
        assert all("only dearer steps" in step["lacks"] for step in steps[kept[-1] :])
    assert kept == sorted(kept)
    assert len(set(kept)) > 2


def test_the_page_needs_no_extra_and_its_libraries_load_only_for_it(tmp_path):
    script = """
import sys
sys.modules.update(matplotlib=None, pandas=None, IPython=None)
import tilepad as tp
profile = tp.Profile.load(sys.argv[1])
assert not {"jinja2", "plotly"} & sys.modules.keys()
profile.save_html(sys.argv[2])
"""
    old = Path(__file__).parent / "saved/profile-1.json"
    command = [sys.executable, "-c", script, old, tmp_path / "report.html"]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
    assert "4,306 cycles" in (tmp_path / "report.html").read_text("utf-8")
