"""The cache of compiled code is never stale, and can only cost time."""

import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tilepad
from tilepad import jit
from tilepad.compiler import counting

FILES = {
    "tiny_constants": """
import collections, enum
import numpy as np
LOW, HIGH = range(2)
SCALE = 100
TABLE = np.zeros(2000, np.int64)
TABLE[1000] = 1000
Pair = collections.namedtuple("Pair", "first second")
class Step(enum.IntEnum):
    ONE = 10000
UNUSED = 0
""",
    "tiny_helpers": """
from numba import types
from numba.extending import intrinsic
from tilepad.jit import inline
from tiny_constants import HIGH

def _combine(builder, args):
    return builder.add(*args)

@intrinsic
def combine(_, a, b):
    return types.int64(a, b), lambda context, builder, signature, args: _combine(builder, args)

@inline
def helper(n):
    return combine(n * 10, HIGH)
""",
    "tiny_kernel": """
import tiny_constants
from tilepad.jit import kernel
from tiny_constants import TABLE, Step
from tiny_helpers import helper

@kernel
def total(pair):
    return helper(pair.first) + tiny_constants.SCALE + TABLE[1000] + Step.ONE.value
""",
}
RIGHT = 11121


class Project:
    """A kernel that draws on two other files."""

    def __init__(self, folder):
        self.folder = folder
        for name, source in FILES.items():
            (folder / f"{name}.py").write_text(source)

    def edit(self, name, old, new):
        path = self.folder / f"{name}.py"
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def start(self):
        """Import it afresh, as a new process would."""
        self.forget()
        self.kernel = jit.direct(importlib.import_module("tiny_kernel").total)
        return self

    def forget(self):
        for name in FILES:
            sys.modules.pop(name, None)

    def call(self):
        """The result, and whether it took compiling."""
        result = self.kernel(sys.modules["tiny_constants"].Pair(2, 3))
        return result, bool(self.kernel.stats.cache_misses)

    def run(self):
        return self.start().call()

    def cache_files(self):
        return sorted(Path(self.kernel.stats.cache_path).glob("tiny_*.nb?"))


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # Python's cache goes by whole seconds.
    project = Project(tmp_path)
    assert project.run() == (RIGHT, True)
    yield project
    project.forget()


@pytest.mark.parametrize(
    ("name", "old", "new", "right"),
    [
        ("tiny_constants", "LOW, HIGH", "HIGH, LOW", 11120),
        ("tiny_constants", "SCALE = 100", "SCALE = 200", 11221),
        ("tiny_constants", "= 1000\n", "= 2000\n", 12121),
        ("tiny_constants", "ONE = 10000", "ONE = 20000", 21121),
        ("tiny_constants", "first second", "second first", 11131),
        ("tiny_helpers", "n * 10", "n * 20", 11141),
        ("tiny_helpers", "builder.add", "builder.sub", 11119),
    ],
    ids=["swap", "attribute", "array", "enum", "named tuple", "helper", "intrinsic"],
)
def test_a_change_in_another_file_is_compiled_in(project, name, old, new, right):
    project.edit(name, old, new)
    assert project.run() == (right, True)
    assert project.run() == (right, False)


def test_other_options_compile_again(project, monkeypatch):
    monkeypatch.setitem(jit._HELPER, "boundscheck", True)
    assert project.run() == (RIGHT, True)


def test_an_edit_after_the_import_is_not_taken_for_compiled(project):
    shutil.rmtree(project.kernel.stats.cache_path)
    project.start().edit("tiny_constants", "SCALE = 100", "SCALE = 200")
    assert project.call() == (RIGHT, True)
    assert project.run() == (RIGHT + 100, True)


def test_an_edit_that_no_kernel_sees_compiles_nothing(project):
    project.edit("tiny_constants", "UNUSED = 0", "UNUSED = 1")
    project.edit("tiny_kernel", "@kernel", "# A comment.\n@kernel")
    assert project.run() == (RIGHT, False)


def test_stale_files_do_not_pile_up(project):
    before = project.cache_files()
    project.edit("tiny_helpers", "@inline", "\n@inline")
    project.edit("tiny_helpers", "n * 10", "n * 20")
    project.run()
    assert len(project.cache_files()) == len(before) == 1
    assert set(project.cache_files()).isdisjoint(before)


def flipped(data):
    return data[:1000] + bytes([data[1000] ^ 1]) + data[1001:]


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: bytes(len(data)), flipped],
    ids=["empty", "truncated", "zeros", "one bit"],
)
def test_a_damaged_cache_heals(project, damage):
    for path in project.cache_files():
        path.write_bytes(damage(path.read_bytes()))
    assert project.run() == (RIGHT, True)
    assert project.run() == (RIGHT, False)


def test_a_folder_that_goes_bad_after_the_import_only_costs_time(project):
    folder = Path(project.start().kernel.stats.cache_path)
    shutil.rmtree(folder)
    folder.touch()  # Not even root can write into a file as if it were a folder.
    assert project.call() == (RIGHT, True)
    folder.unlink()
    assert [project.run(), project.run()] == [(RIGHT, True), (RIGHT, False)]


def test_a_full_disk_only_costs_time(project, monkeypatch):
    def fill_up(path, data):
        with path.open("wb") as file:
            file.write(data[:100])
        raise OSError(28, os.strerror(28))

    project.edit("tiny_helpers", "n * 10", "n * 20")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fill_up)
        assert project.run() == (RIGHT + 20, True)
    assert [project.run(), project.run()] == [(RIGHT + 20, True), (RIGHT + 20, False)]


def fingerprints(folder, seed):
    """Those of all the package's kernels, from a new process."""
    program = """
import importlib, pathlib
from tilepad import code_cache, jit
for path in sorted(pathlib.Path("tilepad").rglob("*.py")):
    if "from tilepad.jit import" in path.read_text():
        module = importlib.import_module(".".join(path.with_suffix("").parts))
        for name, value in vars(module).items():
            if isinstance(value, jit._LazyKernel):
                print(f"{path.stem}.{name}", code_cache.fingerprint(value))
"""
    environment = os.environ | {"PYTHONHASHSEED": str(seed), "PYTHONDONTWRITEBYTECODE": "1"}
    environment["PYTHONPATH"] = os.pathsep.join([str(folder), *sys.path])
    command = [sys.executable, "-c", program]
    printed = subprocess.check_output(command, cwd=folder, env=environment, text=True)
    return dict(line.split() for line in printed.splitlines())


def test_swapped_constants_of_the_package_make_stale_only_the_kernels_that_use_them(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(tilepad.__file__).parent, tmp_path / "tilepad", ignore=ignored)
    before = fingerprints(tmp_path, 1)
    with (tmp_path / "tilepad/host/table.py").open("a") as file:
        file.write("ADD_FLOAT32, ADD_FLOAT64 = ADD_FLOAT64, ADD_FLOAT32\n")
    after = fingerprints(tmp_path, 2)
    stale = {name for name in before if before[name] != after[name]}
    assert "kernels.run" in stale
    assert all(name.startswith(("kernels.", "table.", "moves.")) for name in stale)


def test_a_kernel_that_another_process_compiles_is_waited_for_and_loaded(project):
    project.edit("tiny_constants", "SCALE = 100", "SCALE = 200")
    (project.folder / "main.py").write_text("""
from tilepad import jit
from tiny_constants import Pair
from tiny_kernel import total

def use_it():
    return total(Pair(2, 3))

if __name__ == "__main__":
    jit.compile_elsewhere(total, use_it)
    print(use_it(), len(jit.direct(total).stats.cache_misses))
""")
    printed = subprocess.check_output([sys.executable, "-B", project.folder / "main.py"], text=True)
    assert printed.split() == [str(RIGHT + 100), "0"]


def test_counting_nothing_takes_the_code_that_a_simulation_does():
    graph = tilepad.Graph(tilepad.Target.mk2(tiles_per_ipu=4))
    tilepad.ops.copy(graph.add_variable((37, 41)).T)
    tilepad.simulate(graph, detail="messages")
    signatures = list(jit.direct(counting.count).signatures)
    counting.count_nothing()
    assert signatures == jit.direct(counting.count).signatures
