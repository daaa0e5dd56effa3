"""Pad arrays, side by side with the peers, all with the same number of threads.

Name sections to run only those. --seed N scales every shape at random, to try untuned sizes.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial

import numpy as np
import pad_peers as peers
import torch
from timing import show, side_by_side

import tilepad as tp
import tilepad.torch

NONE = (0, 0)
CASES = {
    "64 elements": ((1, 8, 8), "f4", (NONE, (1, 1), (1, 1))),
    "short signal": ((1, 1, 4000), "f4", (NONE, NONE, (200, 200))),
    "signals": ((16, 2, 48000), "f4", (NONE, NONE, (512, 512))),
    "small maps": ((1, 16, 32, 32), "f4", (NONE, NONE, (1, 1), (1, 1))),
    "maps": ((1, 64, 56, 56), "f4", (NONE, NONE, (1, 1), (1, 1))),
    "channels-first": ((1, 64, 224, 224), "f4", (NONE, NONE, (3, 3), (3, 3))),
    "channels-last": ((4, 56, 56, 64), "f4", (NONE, (1, 1), (1, 1), NONE)),
    "uint8 image": ((1, 1080, 1920, 3), "u1", (NONE, (16, 16), (16, 16), NONE)),
    "volume": ((1, 4, 64, 64, 64), "f4", (NONE, NONE, (2, 2), (2, 2), (2, 2))),
    "7x7 maps": ((32, 512, 7, 7), "f4", (NONE, NONE, (1, 1), (1, 1))),
    "256 MB": ((4, 64, 500, 500), "f4", (NONE, NONE, (2, 2), (2, 2))),
}
MODES = ("constant", "edge", "reflect", "symmetric", "wrap")
THREADS = len(os.sched_getaffinity(0))
race = partial(side_by_side, least_seconds=0.01, rest_seconds=0.02)


def cases(seed):
    rng = np.random.default_rng(seed)
    for name, (shape, dtype, widths) in CASES.items():
        if seed:
            shape = [n if n < 5 else max(5, round(n * rng.uniform(0.6, 1.3))) for n in shape]
        yield name, rng.integers(1, 100, shape, np.uint8).astype(dtype), widths


def against(ours, *others):
    """Our seconds, and the fastest of the others' over ours."""
    mine, *theirs = race(ours, *filter(None, others))
    return mine, min(theirs) / mine


def report(title, columns, rows):
    """`rows` maps each case to one (seconds, ratio) for each column."""
    ratios = [ratio for row in rows.values() for _, ratio in row]
    cells = [
        [name, f"{1e6 * statistics.median(s for s, _ in row):,.1f}", *(f"{r:.2f}" for _, r in row)]
        for name, row in rows.items()
    ]
    mean = statistics.geometric_mean(ratios)
    print(f"{title}: geometric mean {mean:.2f}x, least {min(ratios):.2f}x")
    show(["", "our us", *columns], cells)


def against_all(x, widths, mode, **out):
    others = peers.torch_pad(x, widths, mode), peers.onnx_pad(x, widths, mode, THREADS)
    assert np.array_equal(tp.pad(x, widths, mode, **out), np.pad(x, widths, mode))
    return against(
        partial(tp.pad, x, widths, mode, **out), partial(np.pad, x, widths, mode), *others
    )


def forward(seed):
    rows, reused = {}, {}
    for name, x, widths in cases(seed):
        rows[name] = [against_all(x, widths, mode) for mode in MODES]
        if x.nbytes > 32e6:
            reused[name] = [against_all(x, widths, m, out=tp.pad(x, widths)) for m in MODES]
    report("tp.pad over the fastest peer", MODES, rows)
    report("The same, with out=", MODES, reused)


def strided(seed):
    x = next(x for name, x, _ in cases(seed) if name == "channels-first")
    views = {
        "every other": x[:, :, ::2, ::2],
        "cropped": x[:, :, 5:-5, 5:-5],
        "last axes swapped": x.swapaxes(2, 3),
        "channels moved": np.moveaxis(x, 1, 3),
        "Fortran order": np.asfortranarray(x),
    }
    widths = CASES["maps"][2]
    rows = {name: [against_all(x, widths, mode) for mode in MODES] for name, x in views.items()}
    report("Strided inputs over the fastest peer", MODES, rows)


def operator(seed):
    rows, limits = {}, {}
    for name, x, widths in cases(seed):
        if x.dtype == "f4":
            op, interpreter = tp.PadOperator(widths), peers.xnnpack_pad(x, widths, THREADS)
            out = op(x)
            copy = partial(np.copyto, out, out.copy())
            ours, xnnpack, plain = race(partial(op, x, out), interpreter.invoke, copy)
            rows[name], limits[name] = [(ours, xnnpack / ours)], [(ours, plain / ours)]
    report("PadOperator with out= over XNNPACK", ["constant"], rows)
    report("The same, over numpy.copyto of as many bytes, on one thread", ["constant"], limits)


def door(seed):
    modes, rows = [mode for mode in MODES if mode != "symmetric"], {}
    for name, x, widths in cases(seed):
        calls = [peers.torch_pad(x, widths, mode) for mode in modes]
        rows[name] = [against(partial(tilepad.torch.pad, *call.args), call) for call in calls]
    report("tilepad.torch.pad over torch.nn.functional.pad", modes, rows)


def backward(seed):
    columns = [(m, d) for d in ("f4", "f2") for m in MODES if m != "symmetric"]
    rows = {}
    for name, x, widths in cases(seed):
        rows[name] = []
        for mode, dtype in columns:
            theirs = peers.torch_pad(x.astype(dtype), widths, mode)
            tensor = theirs.args[0].requires_grad_()
            y = theirs()
            grad = np.ones(np.add(x.shape, np.sum(widths, axis=1)), dtype)
            upstream = peers.torch_input(grad, widths)[0]
            rows[name].append(
                against(
                    partial(tp.pad_backward, grad, widths, mode),
                    partial(torch.autograd.grad, y, tensor, upstream, retain_graph=True),
                )
            )
    report("tp.pad_backward over PyTorch's autograd", [" ".join(c) for c in columns], rows)


def first_calls(seed):
    program = (
        "import time, numpy, tilepad; x = numpy.ones((9, 9)); start = time.perf_counter(); "
        "tilepad.pad(x, 1, 'reflect'); print(f'{time.perf_counter() - start:.2f} s')"
    )
    with tempfile.TemporaryDirectory() as cache:
        run = partial(
            subprocess.check_output, text=True, env={**os.environ, "NUMBA_CACHE_DIR": cache}
        )
        rows = [
            [f"first call, {state}", run([sys.executable, "-c", program]).strip()]
            for state in ("cold", "cached")
        ]
    arrays = (np.ones((n, 9)) for n in range(2, 10**6))
    (seconds,) = side_by_side(lambda: tp.pad(next(arrays), 1, "reflect"), least_seconds=0.01)
    show(["", "time"], [*rows, ["first call for a shape", f"{1e6 * seconds:.0f} us"]])


if __name__ == "__main__":
    sections = {f.__name__: f for f in (forward, strided, operator, door, backward, first_calls)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=sections, help=", ".join(sections))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.set_num_threads(THREADS)
    tp.set_num_threads(THREADS)
    for section in arguments.sections:
        sections[section](arguments.seed)
