import subprocess
import sys
from pathlib import Path

import pytest

HEAVY = {"numba", "matplotlib", "pandas", "onnx", "torch"}


@pytest.mark.parametrize(
    ("package", "barred"), [("tilepad", HEAVY), ("simulator", HEAVY | {"tilepad"})]
)
def test_importing_loads_nothing_heavy(package, barred):
    command = [sys.executable, "-c", f"import sys, {package}; print(*sys.modules)"]
    loaded = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True).split()
    assert package in loaded
    assert barred.isdisjoint(loaded)
