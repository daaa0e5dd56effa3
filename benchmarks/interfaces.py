"""How long each interface takes, on a job and on one ten times its size. Name sections to run those."""

import io
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from timing import forget_everything, show, side_by_side

import tilepad as tp


def seconds(call, rounds=3):
    return f"{side_by_side(call, rounds=rounds)[0]:.2f}"


def filters(ops, ipus=1, side=1000):
    """A chain of stencils and element-wise ops."""
    graph = tp.Graph(tp.Target.mk2(ipus))
    x = graph.add_variable((side, side), "float16", mapping=tp.mapping.Blocks())
    for i in range(ops):
        like = tp.mapping.Like(x)
        x = x * 0.5 if i % 2 else tp.ops.stencil(tp.pad(x, 1), np.ones((3, 3)), mapping=like)
    return graph


def drawn(plot):
    figure = Figure(layout="constrained")
    plot(ax=figure.subplots())
    figure.savefig(io.BytesIO(), format="png")


def commands():
    python = partial(subprocess.run, check=True, capture_output=True)
    pad = ["-m", "tilepad", "pad", "--pad", "0,0,1,1", "--shape"]
    with tempfile.TemporaryDirectory() as folder:
        jobs = {
            "python -c pass": ["-c", "pass"],
            "import tilepad": ["-c", "import tilepad"],
            "tilepad --help": ["-m", "tilepad", "--help"],
            "tilepad pad, 1x64x224x224, reflect": [*pad, "1,64,224,224", "--mode", "reflect"],
            "the same, constant": [*pad, "1,64,224,224"],
            "the same, batch 10": [*pad, "10,64,224,224"],
            "the same, with --html": [*pad, "1,64,224,224", "--html", f"{folder}/report.html"],
            "the same, with --optimize": [*pad, "1,64,224,224", "--optimize"],
            "tilepad validate": ["-m", "tilepad", "validate"],
        }
        rows = [
            [name, seconds(partial(python, [sys.executable, *job]))] for name, job in jobs.items()
        ]
    show(["Command", "s"], rows)


def first_command():
    """The README's, with no compiled code to find."""

    def run():
        arguments = ["pad", "--shape", "1,64,224,224", "--pad", "0,0,1,1", "--mode", "reflect"]
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {"NUMBA_CACHE_DIR": cache}
            subprocess.check_output([sys.executable, "-m", "tilepad", *arguments], env=environment)

    show(["Command", "s"], [["tilepad pad, compiling", seconds(run)]])


def long_graphs():
    rows = [
        [
            f"{ops:,}",
            seconds(partial(filters, ops), 1),
            seconds(lambda ops=ops: tp.simulate(filters(ops)), 1),
        ]
        for ops in (100, 1000, 10_000)
    ]
    show(["Ops", "build, s", "build and simulate, s"], rows, 0)


def jobs_on(graph, folder):
    profile, x = tp.simulate(graph), graph.tensors[0]
    profile.save(saved := Path(folder, "profile.json"))
    return {
        "print": partial(str, profile),
        "explain": profile.explain,
        "to_pandas": partial(profile.to_pandas, "step"),
        "save": partial(profile.save, saved),
        "load": partial(tp.Profile.load, saved),
        "save_trace": partial(profile.save_trace, Path(folder, "trace.json")),
        "save_html": partial(profile.save_html, Path(folder, "report.html")),
        "Tensor.plot": partial(drawn, tp.pad(x, 1).plot),
        **{
            name: partial(drawn, getattr(profile, name))
            for name in dir(profile)
            if name.startswith("plot_")
        },
    }


def reports():
    graphs = {
        "100 ops": filters(100),
        "1,000 ops": filters(1000),
        "100 ops, 10 IPUs": filters(100, ipus=10, side=3162),
    }
    columns = []
    for graph in graphs.values():
        with tempfile.TemporaryDirectory() as folder:
            columns.append({name: seconds(job, 1) for name, job in jobs_on(graph, folder).items()})
    show(["Seconds", *graphs], [[name, *(c[name] for c in columns)] for name in columns[0]])


def values():
    jobs = {
        "copy of a pad": lambda x: tp.ops.copy(tp.pad(x, {2: 1, 3: 1}, "reflect")),
        "copy of a transpose": lambda x: tp.ops.copy(x.T),
        "x.T + 1": lambda x: x.T + 1,
        "9-point stencil": lambda x: tp.ops.stencil(x, np.ones((3, 3))),
        "conv 3x3, 16 to 16": lambda x: tp.ops.conv(x, np.ones((16, 16, 3, 3))),
        "max pool": lambda x: tp.ops.max_pool(x, 3, stride=2),
        "sum over channels": lambda x: tp.ops.sum(x, 1),
        "gelu": tp.ops.gelu,
    }
    rows = []
    for name, op in jobs.items():
        rows.append([name])
        for batch in (1, 10):
            graph = tp.Graph(tp.Target.mk2())
            x = graph.add_variable((batch, 16, 250, 250))
            op(x)
            calls = partial(tp.simulate, graph), partial(tp.run, graph, {x: np.ones(x.shape, "f4")})
            rows[-1] += [seconds(partial(fresh, graph, call)) for call in calls]
    show(["Seconds", "simulate, 1M elements", "run", "simulate, 10M", "run"], rows)


def fresh(graph, call):
    """Make a call that finds no layouts left from the last one."""
    graph.set_tile_mapping(graph.tensors[0], tp.mapping.Linear())
    forget_everything()
    return call()


if __name__ == "__main__":
    sections = {f.__name__: f for f in (commands, first_command, long_graphs, reports, values)}
    for section in sys.argv[1:] or sections:
        sections[section]()
