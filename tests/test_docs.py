"""Every Python example in the manual and in docstrings runs, and every public name has a docstring."""

import doctest
import importlib
import re
import runpy
from pathlib import Path

import numpy as np
import pdoc.doc
import pytest
from matplotlib import pyplot

import tilepad as tp

ROOT = Path(__file__).parent.parent
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
SOURCES = sorted([*ROOT.glob("tilepad/**/*.py"), *ROOT.glob("simulator/**/*.py")])
PUBLIC_MODULES = runpy.run_path(ROOT / "docs/reference.py")["MODULES"]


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
def test_docstrings_run(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    name = name.removeprefix("simulator.")
    results = doctest.testmod(importlib.import_module(name), globs={"tp": tp, "np": np})
    pyplot.close("all")
    assert results.attempted
    assert not results.failed


def public_names(item):
    """What the reference shows of a module, class or function: itself, and all within it."""
    yield item
    if isinstance(item, pdoc.doc.Module):
        for name in item.obj.__all__:
            getattr(item.obj, name)  # Some load only when they are first used.
        for module in item.submodules:
            yield from public_names(module)
    if isinstance(item, pdoc.doc.Namespace):
        for member in item.members.values():
            is_ours = member.taken_from[0].startswith("tilepad")  # Not so a Mapping's `keys`.
            if is_ours and not member.name.startswith("_"):
                yield from public_names(member)


def own_docstring(item):
    """A method may go by its base's, but a class may not."""
    return item.obj.__doc__ if isinstance(item, pdoc.doc.Class) else item.docstring.strip()


@pytest.mark.parametrize("name", PUBLIC_MODULES)
def test_every_public_name_has_a_docstring(name):
    module = importlib.import_module(name)
    items = list(public_names(pdoc.doc.Module(module)))
    assert {item.name for item in items} >= set(module.__all__)
    assert [item.fullname for item in items if not own_docstring(item)] == []
