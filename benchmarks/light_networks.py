"""Simulating the nine light networks that come with ONNX, beside another version of tilepad.

    git worktree add ../release 6ab301c
    python benchmarks/light_networks.py ../release

The versions take turns, each in a new interpreter whose kernels are already loaded.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import onnx

import tilepad as tp
import tilepad.onnx

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"
KINDS = "first", "loaded again", "one mapping changed"
ROUNDS, CHANGES = 3, 3


def seconds(graph, mappings=None):
    start = time.perf_counter()
    tp.simulate(graph, mappings, allow_overflow=True)
    return time.perf_counter() - start


def times_of(path):
    """One for each of `KINDS`. A change gives `Blocks()` to an activation."""
    first = seconds(tilepad.onnx.load(path).graph)
    again = seconds(graph := tilepad.onnx.load(path).graph)
    maps = [x for x in graph.tensors if x.ndim == 4 and x.shape[0] == 1]
    changed = (maps[len(maps) * k // (CHANGES + 1)] for k in range(1, CHANGES + 1))
    return (
        first,
        again,
        statistics.median(seconds(graph, {x: tp.mapping.Blocks()}) for x in changed),
    )


def all_times():
    small = tp.Target.mk2(tiles_per_ipu=128)
    seconds(tilepad.onnx.load(LIGHT / "light_squeezenet.onnx", small).graph)
    return {
        path.stem.removeprefix("light_"): times_of(path) for path in sorted(LIGHT.glob("*.onnx"))
    }


def times_in(checkout):
    paths = os.pathsep.join([str(checkout), str(checkout / "simulator")])
    command = [sys.executable, __file__, "--measure"]
    return json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": paths}))


def compare(other):
    from timing import show  # Not at the top, since it needs this version's insides.

    checkouts = Path(__file__).resolve().parent.parent, other.resolve()
    rounds = [[times_in(checkout) for checkout in checkouts] for _ in range(ROUNDS)]
    rows, ratios = [], [[] for _ in KINDS]
    for name in rounds[0][0]:
        rows.append([name])
        for kind, own in enumerate(ratios):
            ours, theirs = (statistics.median(r[v][name][kind] for r in rounds) for v in (0, 1))
            own.append(theirs / ours)
            rows[-1] += [f"{ours:.3f}", f"{theirs / ours:.1f}x"]
    means = (cell for own in ratios for cell in ("", f"{statistics.geometric_mean(own):.1f}x"))
    headers = (cell for kind in KINDS for cell in (kind, "ratio"))
    show(["Seconds", *headers], [*rows, ["geometric mean", *means]])


if __name__ == "__main__":
    if sys.argv[1:] == ["--measure"]:
        print(json.dumps(all_times()))
    else:
        compare(Path(sys.argv[1]))
