import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from tilepad.cli import main
from tilepad.validation import validate

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def accuracy():
    return validate()


@pytest.mark.parametrize(
    ("where", "most"),
    [
        ({"origin": "hardware"}, 0.06),
        ({"origin": "ipumodel"}, 0.045),
        ({"origin": "hardware", "role": "held out"}, 0.07),
        ({"origin": "ipumodel", "role": "held out"}, 0.045),
        ({"origin": "indexing"}, 0.15),
        ({"origin": "indexing", "role": "held out"}, 0.15),
        ({"kind": "network"}, 0.1),
    ],
)
def test_the_medians_get_no_worse(accuracy, where, most):
    assert accuracy.median_error(**where) <= most


def test_the_rows_on_storage_and_alignment_are_near(accuracy):
    errors = {row.id: row.error for row in accuracy.rows}
    assert -0.5 < errors["sdk_relayout_copy"] < 1
    convs = [name for name in errors if name.startswith("conv_pad1")]
    assert len(convs) == 4
    assert max(abs(errors[name]) for name in ["jia_gather_1216", "blur_f32_post", *convs]) < 0.2


def test_no_network_is_far_off_and_the_largest_batch_fits(accuracy):
    assert max(abs(row.error) for row in accuracy.rows if row.kind == "network") <= 0.25
    assert {row.id: row.predicted for row in accuracy.rows}["resnet50_f16_b96_fits"]


def test_no_kind_of_workload_hides_behind_the_others(accuracy):
    kinds = {row.kind for row in accuracy.rows if row.predicted is not None} - {"memory"}
    assert max(accuracy.median_error(kind=kind) for kind in kinds) <= 0.30


def test_the_manual_has_todays_table_and_explains_every_large_miss(accuracy):
    prose, table = (ROOT / "docs/accuracy.md").read_text("utf-8").split("```text\n")
    assert table == f"{accuracy}\n```\n", "run benchmarks/accuracy.py"
    assert all(f"`{row.id}`" in prose for row in accuracy.rows if abs(row.error or 0) > 0.3)
    readme = (ROOT / "README.md").read_text("utf-8")
    assert all(f"{accuracy.median_error(origin=o):.1%}" in readme for o in ("hardware", "ipumodel"))


def test_the_command_lists_every_row_with_its_source():
    rows = json.loads(CliRunner().invoke(main, ["validate", "--json"]).stdout)
    text = CliRunner().invoke(main, ["validate"]).stdout
    assert len(rows) == 145
    assert all(row["source"] and row["id"] in text for row in rows)
    assert "no cycle counter" in text
