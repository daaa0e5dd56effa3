"""Every Python example in the manual and in docstrings runs."""

import doctest
import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SOURCES = sorted([*ROOT.glob("tilepad/**/*.py"), *ROOT.glob("simulator/**/*.py")])


def holding(text, paths):
    found = [path for path in paths if text in path.read_text(encoding="utf-8")]
    return pytest.mark.parametrize("path", found, ids=lambda path: str(path.relative_to(ROOT)))


@holding("```python", PAGES)
def test_examples_run(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = EXAMPLE.findall(path.read_text(encoding="utf-8"))
    assert examples
    exec(compile("\n".join(examples), path.name, "exec"), {"__name__": "example"})


@holding("](", PAGES)
def test_links_lead_somewhere(path):
    for page, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text("utf-8")):
        linked = path.parent / page if page else path
        assert linked.exists(), page
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@holding(">>> ", SOURCES)
def test_docstrings_run(path):
    name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    name = name.removeprefix("simulator.")
    assert doctest.testmod(importlib.import_module(name)).failed == 0
