import json

import pytest
from click.testing import CliRunner

import tilepad as tp
from tilepad.cli import main


def invoke(*flags, **options):
    options = {"shape": "8,64", "pad": "1,2:3", **options}
    arguments = [word for key, value in options.items() for word in (f"--{key}", str(value))]
    return CliRunner().invoke(main, ["pad", *arguments, *flags], catch_exceptions=False)


def report(**options):
    result = invoke("--json", **options)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_json_agrees_with_the_library():
    graph = tp.Graph(tp.Target.mk1())
    tp.ops.copy(tp.pad(graph.add_variable((8, 64), "float32"), [(1, 1), (2, 3)], "reflect"))
    profile = tp.simulate(graph)
    found = report(mode="reflect", dtype="float32", target="mk1")
    (linear,) = (row for row in found["candidates"] if row["label"] == "x Linear, y Linear")
    assert (linear["cycles"], linear["bytes_received"]) == (
        profile.cycles,
        profile.bytes_received.sum(),
    )
    assert (found["shape"], found["pad"], found["target"]) == ([8, 64], [[1, 1], [2, 3]], "Mk1")


def test_the_order_is_how_both_tensors_are_stored():
    graph, stored = tp.Graph(tp.Target.mk2()), tp.mapping.Stored(order=(1, 2, 0))
    x = graph.add_variable((8, 96, 96), "float16", mapping=stored)
    tp.ops.copy(tp.pad(x, [(0, 0), (1, 1), (1, 1)], "reflect"), mapping=stored)
    job = {"shape": "8,96,96", "pad": "0,1,1", "mode": "reflect"}
    plain, turned = (
        {row["label"]: row["cycles"] for row in report(**job, **order)["candidates"]}
        for order in ({}, {"order": "1,2,0"})
    )
    assert turned["x Linear, y Linear"] == tp.simulate(graph).cycles
    assert all(turned[label] != plain[label] for label in plain)
    assert "order (1, 2, 0)" in invoke(**job, order="1,2,0").stdout


@pytest.mark.parametrize("mode", ["constant", "wrap"])
def test_the_table_has_the_same_rows_best_first(mode):
    found, text = report(mode=mode), invoke(mode=mode).stdout
    rows = found["candidates"]
    assert [row["cycles"] for row in rows] == sorted(row["cycles"] for row in rows)
    assert found["best"] == rows[0]["label"]
    lines = [" ".join(line.split()) for line in text.splitlines() if line.startswith("x ")]
    for line, row in zip(lines, rows, strict=True):
        assert line.startswith(f"{row['label']} {row['cycles']:,} ")
    assert "simulated" in text
    assert all((word in text) == (mode == "constant") for word in ("ZERO", "LOCAL", "Poplar"))


@pytest.mark.parametrize(
    ("options", "key", "expected"),
    [
        ({"shape": "(8, 64)"}, "shape", [8, 64]),
        ({"shape": "()", "pad": ""}, "shape", []),
        ({"shape": "0x4"}, "shape", [0, 4]),
        ({"pad": "-1,-2:3"}, "pad", [[-1, -1], [-2, 3]]),
        ({}, "order", [0, 1]),
        ({"order": "(1, 0)"}, "order", [1, 0]),
        ({"order": "-1 -2"}, "order", [1, 0]),
        ({"shape": "()", "pad": "", "order": "()"}, "order", []),
        ({"mode": "Replicate"}, "mode", "edge"),
        ({"dtype": "half"}, "dtype", "float16"),
        ({"dtype": "BF16"}, "dtype", "bfloat16"),
        ({"target": "BOW"}, "target", "Bow"),
    ],
)
def test_options_as_people_type_them(options, key, expected):
    assert report(**options)[key] == expected


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"shape": "8,sixty"}, "'sixty'"),
        ({"shape": "8,-64"}, "negative"),
        ({"shape": f"{10**20},1"}, "limit"),
        ({"pad": "1"}, "2 axes"),
        ({"pad": "1,1:2:3"}, "'1:2:3'"),
        ({"pad": "-5,0"}, "axis 0"),
        *(({"order": bad}, "--order") for bad in ["", "0", "1,-1", "0,2", "0,-3", "0,1,2", "h,w"]),
        ({"mode": "reflct"}, "Did you mean 'reflect'"),
        ({"mode": "mean"}, "no view"),
        ({"dtype": "float17"}, "'float17'"),
        ({"target": "mk3"}, "'mk3'"),
        ({"target": "absent.toml"}, "absent.toml"),
    ],
)
def test_bad_input_gets_one_message_and_a_failing_status(options, cause):
    result = invoke(**options)
    assert (result.exit_code, result.stdout) == (1, "")
    (message,) = (line for line in result.stderr.splitlines() if not line.startswith("Compiling"))
    assert cause in message


def test_a_job_that_never_fits_fails_after_its_report(tmp_path):
    path = tmp_path / "tiny chip.toml"
    path.write_text("tiles_per_ipu = 2\nbytes_per_tile = 100\n")
    result = invoke("--json", target=path)
    found = json.loads(result.stdout)
    assert (result.exit_code, found["best"], found["target"]) == (1, None, "tiny chip")
    assert "fits" in result.stderr


def test_advice_that_suits_the_best_and_the_worst_is_given_once():
    arguments = "pad --shape 1,64,224,224 --pad 0,0,1,1 --mode reflect"
    best, worst = CliRunner().invoke(main, arguments.split()).stdout.splitlines()[-2:]
    assert "misaligned" in best
    assert worst.endswith("of this step; likewise")
