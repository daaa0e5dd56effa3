"""Every notebook runs from top to bottom, and is committed with clean outputs."""

import os
import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parent.parent
pytestmark = pytest.mark.parametrize(
    "path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name
)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def pictures(notebook):
    outputs = [output for cell in code_cells(notebook) for output in cell.outputs]
    return sum(kind.startswith("image/") for output in outputs for kind in output.get("data", {}))


def test_it_runs_and_draws_its_pictures(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    committed = pictures(notebook)
    env = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(map(str, [ROOT, ROOT / "simulator"])),
        "IPYTHONDIR": str(tmp_path),
    }
    env.pop("MPLBACKEND", None)  # The kernel then draws inline.
    client = NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}})
    assert pictures(client.execute(env=env)) == committed


def test_it_is_committed_executed_and_clean(path):
    cells = code_cells(nbformat.read(path, as_version=4))
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    for output in (output for cell in cells for output in cell.outputs):
        assert output.get("name") != "stderr"
        text = output.get("text", "") + output.get("data", {}).get("text/plain", "")
        assert not re.search(r"/(home|tmp|Users|work)/|site-packages", text)
