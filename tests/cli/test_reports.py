"""`tilepad pad` with --optimize, --html and --trace."""

import json

import pytest
from click.testing import CliRunner

import tilepad as tp
from tilepad.cli import main


@pytest.fixture
def pad(tmp_path, monkeypatch):
    """Runs the command in an empty folder, on two tiles at 1 GHz."""
    (tmp_path / "out").mkdir()
    monkeypatch.chdir(tmp_path / "out")

    def invoke(*flags, chip=""):
        target = tmp_path / "chip.toml"
        target.write_text(f"tiles_per_ipu = 2\nclock_hz = 1e9\n{chip}")
        job = ["--shape", "6,40", "--pad", "1,2:3", "--target", str(target)]
        return CliRunner().invoke(main, ["pad", *job, *flags], catch_exceptions=False)

    return invoke


def traced_cycles(path):
    slices = (e for e in json.loads(path.read_bytes())["traceEvents"] if e["ph"] == "X")
    return round(1000 * max(e["ts"] + e["dur"] for e in slices))


def test_optimize_adds_the_librarys_result_and_the_reports_are_of_the_best(pad, tmp_path):
    stock = json.loads(pad("--json").stdout)["candidates"]
    result = pad("--json", "--optimize", "--html", "report.html", "--trace", "trace.json")
    assert result.exit_code == 0, result.output
    found = json.loads(result.stdout)
    cycles = {row["label"]: row["cycles"] for row in found["candidates"]}
    best = cycles.pop("optimized")
    assert cycles == {row["label"]: row["cycles"] for row in stock}
    assert found["best"] == "optimized"

    graph = tp.Graph(tp.Target.from_toml(tmp_path / "chip.toml"))
    tp.ops.copy(tp.pad(graph.add_variable((6, 40), "float16"), [(1, 1), (2, 3)]))
    assert best == tp.optimize(graph).profile.cycles <= min(cycles.values())

    assert traced_cycles(tmp_path / "out/trace.json") == best
    page = (tmp_path / "out/report.html").read_text("utf-8")
    for words in (f"{best:,} cycles", "optimized", *cycles, "Step by step"):
        assert words in page


def test_a_trace_is_of_the_best_stock_mapping_and_changes_nothing_printed(pad, tmp_path):
    rows = json.loads(pad("--json").stdout)["candidates"]
    assert pad("--trace", "a trace.json").stdout == pad().stdout
    (path,) = (tmp_path / "out").iterdir()
    assert path.name == "a trace.json"
    assert traced_cycles(path) == rows[0]["cycles"] < rows[-1]["cycles"]


def message(result):
    (line,) = (line for line in result.stderr.splitlines() if not line.startswith("Compiling"))
    return line


@pytest.mark.parametrize(
    ("flag", "path"), [("--html", "absent/a.html"), ("--trace", "absent/a.json"), ("--trace", ".")]
)
def test_a_report_that_cannot_be_written_gets_one_message(pad, tmp_path, flag, path):
    result = pad(flag, path)
    assert result.exit_code != 0
    assert f"cannot write {path!r}" in message(result)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["chip.toml", "out"]


def test_a_job_that_does_not_fit_still_gets_its_trace(pad, tmp_path):
    result = pad("--json", "--trace", "trace.json", chip="bytes_per_tile = 100")
    assert result.exit_code == 1
    rows = json.loads(result.stdout)["candidates"]
    assert traced_cycles(tmp_path / "out/trace.json") == rows[0]["cycles"]


def test_a_job_that_no_search_can_fit_fails_after_its_table(pad):
    result = pad("--optimize", chip="bytes_per_tile = 100")
    assert result.exit_code == 1
    assert "no mapping can fit" in result.stderr
    assert "does not fit" in result.stdout
