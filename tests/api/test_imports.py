import importlib.metadata
import subprocess
import sys
from pathlib import Path

import pytest

import tilepad

HEAVY = {"numba", "matplotlib", "pandas", "onnx", "torch", "ml_dtypes", "rich"}


@pytest.mark.parametrize(
    ("package", "names", "barred"),
    [
        ("tilepad", "Graph, pad", HEAVY | {"tilepad.ops"}),
        ("tilepad_simulator", "Target", HEAVY | {"tilepad"}),
    ],
)
def test_importing_loads_nothing_heavy(package, names, barred):
    command = [
        sys.executable,
        "-c",
        f"import sys; from {package} import {names}; print(*sys.modules)",
    ]
    loaded = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True).split()
    assert package in loaded
    assert barred.isdisjoint(loaded)


@pytest.mark.parametrize(("name", "itemsize"), [("BFloat16", 2), ("fp8", 1), ("float8_e5m2", 1)])
def test_narrow_floats_are_known_by_name_in_a_new_interpreter(name, itemsize):
    variable = f"tp.Graph(tp.Target.mk2()).add_variable(1, {name!r})"
    program = f"import tilepad as tp; print({variable}.dtype.itemsize)"
    printed = subprocess.check_output(
        [sys.executable, "-c", program], cwd=Path(__file__).parents[2]
    )
    assert int(printed) == itemsize


def test_every_public_name_is_there_and_no_other():
    assert all(getattr(tilepad, name).__name__.endswith(name) for name in tilepad.__all__)
    assert not hasattr(tilepad, "simulat")


def test_a_users_own_simulator_module_is_left_alone(tmp_path):
    (tmp_path / "simulator.py").write_text("MINE = 7")
    program = "import simulator, tilepad as tp; print(simulator.MINE, tp.Target.mk2().num_tiles)"
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert printed.split() == ["7", "1472"]


def test_the_doors_and_the_version_need_no_import_of_their_own():
    program = "import tilepad as tp; print(tp.onnx.load.__name__, tp.__version__)"
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.split() == ["load", importlib.metadata.version("tilepad")]
