import json
import statistics
from pathlib import Path

from click.testing import CliRunner

from tilepad.cli import main
from tilepad.validation import validate

ROOT = Path(__file__).parents[2]
MOST_MEDIANS = [
    ({"origin": "hardware"}, 0.06),
    ({"origin": "ipumodel"}, 0.045),
    ({"origin": "hardware", "role": "held out"}, 0.075),
    ({"origin": "ipumodel", "role": "held out"}, 0.045),
    ({"origin": "indexing"}, 0.15),
    ({"origin": "indexing", "role": "held out"}, 0.15),
    ({"kind": "network"}, 0.1),
    ({"origin": "layers"}, 0.1),
    ({"origin": "layer memory"}, 0.2),
]
HEADLINES = [
    {"origin": "hardware"},
    {"kind": "network"},
    {"origin": "indexing"},
    {"origin": "ipumodel"},
    {"origin": "layers"},
    {"origin": "layer memory"},
]


def test_the_whole_table(subtests):
    """One test, so that however the suite is shared among processes, the rows are rebuilt once."""
    accuracy = validate()
    for where, most in MOST_MEDIANS:
        with subtests.test("the medians get no worse", **where):
            assert accuracy.median_error(**where) <= most
    for check in (
        the_rows_on_storage_and_alignment_are_near,
        the_rows_on_exchange_and_links_are_near,
        no_network_is_far_off_and_the_largest_batch_fits,
        no_kind_of_workload_hides_behind_the_others,
        each_kind_of_layer_is_near_and_so_are_nine_rows_in_ten,
        the_manual_has_todays_table_and_explains_every_large_miss,
        the_command_lists_every_row_with_its_source,
    ):
        with subtests.test(check.__name__):
            check(accuracy)


def the_rows_on_storage_and_alignment_are_near(accuracy):
    errors = {row.id: row.error for row in accuracy.rows}
    assert -0.5 < errors["sdk_relayout_copy"] < 1
    convs = [name for name in errors if name.startswith("conv_pad1")]
    assert len(convs) == 4
    assert max(abs(errors[name]) for name in ["jia_gather_1216", "blur_f32_post", *convs]) < 0.2


def the_rows_on_exchange_and_links_are_near(accuracy):
    kinds = "halo", "exchange", "ipulink", "stencil"
    rows = [r for r in accuracy.rows if r.kind.startswith(kinds) or r.id.endswith("_2ipu")]
    assert statistics.median(abs(row.error) for row in rows) <= 0.12
    on_chip = [r for r in accuracy.rows if r.id.endswith("_exch") and r.origin == "hardware"]
    assert statistics.median(abs(row.error) for row in on_chip) <= 0.125


def no_network_is_far_off_and_the_largest_batch_fits(accuracy):
    assert max(abs(row.error) for row in accuracy.rows if row.kind == "network") <= 0.25
    assert {row.id: row.predicted for row in accuracy.rows}["resnet50_f16_b96_fits"]


def no_kind_of_workload_hides_behind_the_others(accuracy):
    kinds = {row.kind for row in _other_than_layers(accuracy) if row.predicted is not None}
    kinds -= {"memory", "host_bandwidth"}  # Each has two rows, of which the manual explains one.
    assert max(accuracy.median_error(kind=kind) for kind in kinds) <= 0.30


def each_kind_of_layer_is_near_and_so_are_nine_rows_in_ten(accuracy):
    layers = [row for row in accuracy.rows if row.origin == "layers"]
    medians = {row.kind: accuracy.median_error(origin="layers", kind=row.kind) for row in layers}
    assert len(medians) == 6
    assert {kind: median for kind, median in medians.items() if median > 0.2} == {}
    assert sum(abs(row.error) <= 0.35 for row in layers) >= 0.9 * len(layers)


def the_manual_has_todays_table_and_explains_every_large_miss(accuracy):
    prose, table = (ROOT / "docs/accuracy.md").read_text("utf-8").split("```text\n")
    assert table == f"{accuracy}\n```\n", "run benchmarks/accuracy.py"
    misses = [row.id for row in _other_than_layers(accuracy) if abs(row.error or 0) > 0.3]
    assert [name for name in misses if f"`{name}`" not in prose] == []
    readme = (ROOT / "README.md").read_text("utf-8")
    for where in HEADLINES:
        rows = [r for r in accuracy.rows if all(getattr(r, k) == v for k, v in where.items())]
        count = sum(row.predicted is not None for row in rows)
        medians = accuracy.median_error(**where), accuracy.median_error(**where, role="held out")
        assert f"| {count} | {medians[0]:.1%} | {medians[1]:.1%} |" in readme


def the_command_lists_every_row_with_its_source(accuracy):
    rows, text, summary = json.loads(_command("--json")), _command("--all"), _command()
    assert len({row["id"] for row in rows}) == len(accuracy.rows) == 150 + 2 * 162
    assert all(row["source"] and row["id"] in text for row in rows)
    assert "no cycle counter" in text
    assert text.endswith(summary)
    assert all(row["kind"] in summary for row in rows if row["predicted"] is not None)
    assert "mk2_" not in summary


def test_kinds_can_be_picked():
    rows = json.loads(_command("--json", "--kind", "fill", "--kind", "embedding_step"))
    assert {row["kind"] for row in rows} == {"fill", "embedding_step"}
    assert [row["unit"] for row in rows[1:]] == ["cycles", "bytes"] * 4
    assert "Layers" not in _command("--all", "--kind", "fill")
    assert "Hardware" not in _command("--all", "--kind", "embedding_step")


def test_an_unknown_kind_is_refused_with_the_known_ones():
    result = CliRunner().invoke(main, ["validate", "--kind", "dense"])
    assert result.exit_code == 1
    assert "'dense'" in result.output
    assert "small_dense_step" in result.output


def _command(*options):
    return CliRunner().invoke(main, ["validate", *options], catch_exceptions=False).stdout


def _other_than_layers(accuracy):
    return [row for row in accuracy.rows if not row.origin.startswith("layer")]
