"""`tp.controls`, driven from Python as a browser would drive it."""

import base64
import io
import re
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
from matplotlib.image import imread

import tilepad as tp
import tilepad.onnx
from tests.explore.random_graphs import RandomGraph
from tests.onnx_door.models import model
from tilepad.errors import ArgumentTypeError, GraphError, MissingExtraError
from tilepad.explore.controls import views
from tilepad.mapping import Blocks, Like, Linear, Planned, Stored

MARKUP = "<img src=x onerror=alert(1)> & $a$"


def shown(widget):
    if widget.layout.display != "none":
        yield widget
        for child in getattr(widget, "children", ()):
            yield from shown(child)


def by_name(controls):
    return {w.description: w for w in shown(controls.widget) if getattr(w, "description", "")}


def choose(controls, *settings):
    for description, label in settings:
        by_name(controls)[description].label = str(label)


def options(controls, description):
    return [o[0] if isinstance(o, tuple) else o for o in by_name(controls)[description].options]


def page(controls):
    return controls.widget.children[-1].value


def text(controls):
    parser, found = HTMLParser(), []
    parser.handle_data = found.append
    parser.feed(page(controls))
    return " ".join(found)


def check_code(controls, graph):
    names = {"graph": graph}
    exec(controls.code, names)
    assert names["profile"] == controls.profile
    assert tp.simulate(graph, controls.mappings, allow_overflow=True) == controls.profile


def fiddle(controls, graph, seed, moves):
    """Returns the names of the controls that it moved."""
    rng, moved = np.random.default_rng(seed), set()
    before = repr(graph), tp.simulate(graph, allow_overflow=True)
    for _ in range(moves):
        menus = [w for w in by_name(controls).values() if hasattr(w, "options")]
        odds = np.array(
            [len(menus) if w.description in ("Tensor", "Mapping") else 2 for w in menus]
        )
        menu = menus[rng.choice(len(menus), p=odds / odds.sum())]
        menu.index = int(rng.integers(len(menu.options)))
        moved.add(menu.description)
        check_code(controls, graph)
    assert (repr(graph), tp.simulate(graph, allow_overflow=True)) == before
    return moved


@pytest.fixture
def blur():
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=16))
    x = graph.add_variable((48, 60), name="x")
    tp.ops.stencil(tp.pad(x, 1), np.ones((3, 3)), name="y", mapping=Like(x))
    return graph


def test_choices_add_up_and_can_be_reset(blur):
    (x, y), (padded,), controls = blur.tensors, views(blur), tp.controls(blur)
    assert options(controls, "Tensor") == ["x: 48 x 60", "y: 48 x 60", "x, padded: 50 x 62"]
    assert controls.mappings == {}
    choose(controls, ("Mapping", "Blocks"), ("Parts, axis 0", 2), ("Halo, axis 1", 1))
    choose(controls, ("Tensor", "x, padded: 50 x 62"), ("Padding", "ZERO"))
    choose(controls, ("Tensor", "y: 48 x 60"), ("Order", (1, 0)))
    wanted = {
        x: Stored(Blocks((2, 4)), halo=(0, 1)),
        y: Stored(Like(x), order=(1, 0)),
        padded: tp.MappingMethod.ZERO,
    }
    assert controls.mappings == wanted
    for profile in tp.simulate(blur, wanted), tp.simulate(blur):
        figures = profile.cycles, *profile.phase_cycles.values()
        assert " ".join(f"{n:,}" for n in figures) in text(controls)
    assert controls.profile.steps[0].explain() in text(controls)
    assert controls.code in text(controls)

    by_name(controls)["Reset"].click()
    assert controls.mappings == {x: wanted[x], padded: wanted[padded]}
    by_name(controls)["Reset all"].click()
    assert (controls.mappings, controls.profile) == ({}, tp.simulate(blur))


@pytest.mark.parametrize("seed", range(12))
def test_the_code_gives_the_profile_on_random_graphs(seed):
    graph = RandomGraph(seed).graph
    assert len(fiddle(tp.controls(graph), graph, seed, moves=4)) > 1


def test_the_code_gives_the_profile_with_awkward_names_and_views(graph):
    names = ["x", "x", 'it\'s "x"\nviews(', MARKUP, "x: 6 x 8 (2)"]
    a, b, c, d, e = (graph.add_variable((6, 8), name=name) for name in names)
    padded, turned = tp.pad(c, 1), d.T
    tp.ops.copy(padded), tp.ops.copy(turned), tp.ops.copy(tp.pad(c, 1)), a + b + e
    unread = [a[1], b[::-2, 1:7:3].T, d.reshape(4, 12)[1:], tp.concat([a[:2], e[4:]]), a[2, 3]]
    controls = tp.controls(graph, [a, b, c, d, e, padded, turned, *unread])
    assert len(set(options(controls, "Tensor"))) == 12
    for index in range(12):
        by_name(controls)["Tensor"].index = index
        choose(controls, ("Padding", "ZERO") if index == 5 else ("Mapping", "one tile"))
        if index != 5:
            choose(controls, ("Tile", index % 4))
        check_code(controls, graph)
    assert len(controls.mappings) == 12
    fiddle(controls, graph, seed=0, moves=20)


def test_names_stay_text(graph):
    x = graph.add_variable(64, name=MARKUP, mapping=0)
    tp.ops.copy(x, name=MARKUP, mapping=Like(x))
    controls = tp.controls(graph)
    for mapping in "Linear", "Like":
        choose(controls, ("Mapping", mapping))
        assert MARKUP in text(controls)
        assert "<img src=x" not in page(controls)
    assert MARKUP in controls.refusal


def test_a_refused_choice_loses_nothing(blur):
    (x, y), controls = blur.tensors, tp.controls(blur)
    choose(controls, ("Mapping", "Blocks"))
    good = controls.mappings, controls.profile, controls.code
    choose(controls, ("Mapping", "Like"))
    assert (controls.mappings, controls.profile, controls.code) == good
    assert re.search(f"circle.*last choice that worked.*{good[1].cycles:,}", text(controls), re.S)

    choose(controls, ("Tensor", "y: 48 x 60"), ("Mapping", "Linear"))
    assert controls.mappings == {x: Like(y), y: Linear(2)}
    assert controls.refusal is None
    assert "Refused" not in text(controls)


def test_a_choice_that_does_not_fit_is_costed():
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    tp.ops.copy(graph.add_variable(200_000))
    controls = tp.controls(graph)
    assert "It fits" in text(controls)
    assert "one tile" not in options(controls, "Mapping")
    choose(controls, ("Mapping", "Blocks"), ("Parts, axis 0", 1))
    assert "does not fit" in text(controls)
    check_code(controls, graph)


def test_it_starts_from_the_recorded_storage(graph):
    x = graph.add_variable((8, 9), mapping=Stored(Blocks((4, 1)), multiples={1: 5}, halo=(1, 0)))
    controls = tp.controls(graph)
    choose(controls, ("Halo, axis 0", 0))
    assert controls.mappings == {x: Stored(Blocks((4, 1)), multiples={1: 5})}
    choose(controls, ("Multiple, axis 1", 1))
    assert controls.mappings == {x: Blocks((4, 1))}


def test_only_what_makes_sense_is_offered():
    graph = tp.Graph(tp.Target.mk2(ipus=3, tiles_per_ipu=4))
    with graph.on_ipus(1):
        x, w = graph.add_variable((1, 40)), graph.add_variable((40, 30), mapping=Planned())
        x @ w
    wide = graph.add_variable((40, 30))
    tp.ops.copy(edged := tp.pad(wide, 1, "edge"))
    controls = tp.controls(graph, [x, w, wide, edged])
    cuts = ["as recorded", "Linear", "Blocks", "BlockCyclic"]
    assert options(controls, "Mapping") == [*cuts, "Planned", "one tile"]
    assert [*by_name(controls)][3:] == ["Mapping", "Multiple, axis 1"]
    choose(controls, ("Mapping", "one tile"))
    assert options(controls, "Tile") == (4 + np.arange(4)).tolist()

    by_name(controls)["Tensor"].index = 1
    choose(controls, ("Mapping", "Blocks"), ("Parts, axis 0", 4))
    assert controls.mappings[w] == Blocks((4, 1))  # The other axis has made room.
    by_name(controls)["Tensor"].index = 2
    assert {"BlocksByIpu", "Like", "Planned"} - {*options(controls, "Mapping")} == {"Planned"}
    by_name(controls)["Tensor"].index = 3
    assert options(controls, "Mapping") == ["as recorded"]


@pytest.mark.parametrize("split", ["replicas", "pipeline"])
def test_a_model_on_several_ipus(split):
    weights = np.ones((4, 4, 3, 3), "float32")
    body = "a = Conv<pads=[1,1,1,1]>(x, w) b = Relu(a) y = Conv<pads=[1,1,1,1]>(b, v)"
    made = model(body, "float[4,4,8,8] x", w=weights, v=2 * weights)
    graph = tilepad.onnx.load(made, target=tp.Target.mk2(2, 4), split=split).graph
    controls = tp.controls(graph)
    choose(controls, ("Mapping", "Blocks"))
    assert controls.refusal is None
    fiddle(controls, graph, seed=1, moves=6)


def test_a_long_program_offers_its_dearest_tensors(graph):
    x = graph.add_variable(8)
    for _ in range(50):
        x = x + 1
    tp.ops.relu(graph.add_variable(8000, name="large"), name="dear")
    offered = options(tp.controls(graph), "Tensor")
    assert (len(offered), offered[:2]) == (40, ["large: 8000", "dear: 8000"])


def test_it_follows_a_graph_that_grows(blur):
    controls = tp.controls(blur)
    tp.ops.relu(blur.tensors[1])
    choose(controls, ("Mapping", "Blocks"))
    assert f"{tp.simulate(blur).cycles:,}" in text(controls)
    check_code(controls, blur)


def test_bad_input(blur, graph):
    with pytest.raises(ArgumentTypeError, match="expected a Graph"):
        tp.controls(blur.tensors[0])
    with pytest.raises(ArgumentTypeError, match="expected a Tensor"):
        tp.controls(blur, ["x"])
    with pytest.raises(GraphError, match="different graph"):
        tp.controls(graph, blur.tensors)
    with pytest.raises(GraphError, match="no op uses this padded"):
        tp.controls(blur, tp.pad(blur.tensors[0], 1))
    with pytest.raises(GraphError, match="on the host"):
        tp.controls(graph, graph.add_host_tensor(4))
    with pytest.raises(GraphError, match="no tensor on the tiles"):
        tp.controls(graph)


def test_without_ipywidgets(blur, monkeypatch):
    monkeypatch.delitem(sys.modules, "tilepad.explore.controls.panel", raising=False)
    monkeypatch.setitem(sys.modules, "ipywidgets", None)
    with pytest.raises(MissingExtraError, match=r"ipywidgets.*\[notebook\]"):
        tp.controls(blur)


def pictures(controls):
    found = re.findall(r'alt="([^"]*)" src="data:image/png;base64,([^"]*)"', page(controls))
    return {title: imread(io.BytesIO(base64.b64decode(data))) for title, data in found}


def warm(picture):
    """Tiles are blue, and marks are orange, yellow or red."""
    return picture[..., 0] > picture[..., 2] + 0.1


def test_the_pictures_show_the_choice(graph):
    x = graph.add_variable((8, 8), mapping=Blocks((2, 1)))
    tp.ops.stencil(tp.pad(x, 1), np.ones((3, 3)), mapping=Like(x))
    controls = tp.controls(graph, x)
    drawn = pictures(controls)
    assert [*drawn] == ["Mapping", "Padding, close up", "Load"]
    assert warm(drawn["Padding, close up"])[10::20, 10::20].tolist() == (
        np.pad(np.zeros((8, 8), bool), 1, constant_values=True).tolist()
    )
    assert (drawn["Mapping"] == drawn["Mapping"][:, :1]).all()
    assert (drawn["Mapping"][0] != drawn["Mapping"][-1]).any()
    assert drawn["Load"][0, :, 0].min() > 0.8 > drawn["Load"][1, :, 0].max()  # Two tiles are idle.

    choose(controls, ("Halo, axis 0", 1), ("Multiple, axis 1", 16))
    gaps = np.ones((12, 16), bool)
    gaps[1:5, :8] = gaps[7:11, :8] = False
    middles = np.ix_(*((np.arange(n) * 200 + 100) // n for n in gaps.shape))
    assert warm(pictures(controls)["Storage, close up"])[middles].tolist() == gaps.tolist()
    assert re.search("ghost cells.*slack", text(controls))
