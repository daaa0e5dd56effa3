"""`save_html`. Drawing a page takes about a second, so each test asks several things of one."""

import base64
import io
import re
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import attrs
from matplotlib import pyplot

import tilepad as tp
from tests.report.samples import HOSTILE_NAMES, SMALL, sample

INERT_TAGS = {
    *("html", "head", "body", "meta", "title", "style", "h1", "h2", "p", "img"),
    *("table", "thead", "tbody", "tr", "th", "td"),
}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.source, self.elements, self.text = path.read_text("utf-8"), [], ""
        self.feed(self.source)
        self.images = [attributes for tag, attributes in self.elements if tag == "img"]

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += f"{data} "

    def check_is_inert_and_self_contained(self):
        assert self.source.lower().startswith("<!doctype html>")
        assert ("meta", {"charset": "utf-8"}) in self.elements
        assert not re.search(r"url\(|@import|https?://", self.source)
        for tag, attributes in self.elements:
            assert tag in INERT_TAGS
            assert not [key for key in attributes if key.startswith("on") or key == "href"]
            assert attributes.get("src", "data:").startswith("data:")


def page_of(profile, folder):
    profile.save_html(folder / "report.html")
    assert [path.name for path in folder.iterdir()] == ["report.html"]
    page = Page(folder / "report.html")
    page.check_is_inert_and_self_contained()
    return page


def test_the_page_has_the_figures_every_step_and_its_own_pictures(tmp_path):
    profile, figures = sample("loops on 2 IPUs"), pyplot.get_fignums()
    (tmp_path / "report.html").write_text("old")
    with (tmp_path / "report.html").open() as reader:
        page = page_of(profile, tmp_path)
        assert reader.read() == "old"  # It was replaced, and not written over.
    assert f"{profile.cycles:,} cycles" in page.text
    assert "not measured on hardware" in page.text
    for step in profile.steps:
        assert step.explain() in page.text
    assert len({image["src"] for image in page.images}) >= 5
    for image in page.images:
        data = base64.b64decode(image["src"].removeprefix("data:image/png;base64,"), validate=True)
        assert pyplot.imread(io.BytesIO(data))[..., :3].std() > 0
        assert image["alt"]
    assert pyplot.get_fignums() == figures


def test_hostile_names_of_tensors_steps_and_targets_stay_text(tmp_path):
    graph = tp.Graph(attrs.evolve(SMALL, name="<b>chip</b>"))
    for name in [*HOSTILE_NAMES, "a\x1b[31m\0b\udc80"]:
        tp.ops.copy(graph.add_variable(4000, name=name, mapping=0), name=name, mapping=1)
    page = page_of(tp.simulate(graph), tmp_path)
    for name in [*HOSTILE_NAMES, "<b>chip</b>", r"a\x1b[31m\x00b"]:
        assert name in page.text
    assert not {"\x1b", "\0"} & set(page.source)


def test_a_name_in_a_script_that_the_pictures_font_lacks_gives_no_warning(graph, tmp_path):
    tp.ops.copy(graph.add_variable(4000), name="名前")
    assert "名前" in page_of(tp.simulate(graph), tmp_path).text


def test_a_program_of_no_steps_has_a_page(tmp_path):
    assert "0 cycles" in page_of(sample("no steps"), tmp_path).text


def test_without_matplotlib_the_page_has_its_tables_and_the_install_command(tmp_path):
    sample("overflow").save(tmp_path / "profile.json")
    script = """
import sys
sys.modules["matplotlib"] = None
import tilepad as tp
tp.Profile.load(sys.argv[1]).save_html(sys.argv[2])
"""
    command = [sys.executable, "-c", script, tmp_path / "profile.json", tmp_path / "report.html"]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
    page = Page(tmp_path / "report.html")
    page.check_is_inert_and_self_contained()
    assert page.images == []
    assert "pip install" in page.text
    assert "DOES NOT FIT" in page.text
