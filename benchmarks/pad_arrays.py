"""Pad arrays, side by side with the peers, all with the same number of threads.

Name sections to run only those. With --seed N, the shapes, dtypes and widths are drawn at random.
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
from tilepad.arrays.pad import _plans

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
SHARED_MODES = ("constant", "edge", "reflect", "wrap")
MODES = (*SHARED_MODES, "symmetric")  # Only NumPy has that one.
THREADS = len(os.sched_getaffinity(0))
race = partial(side_by_side, least_seconds=0.01, rest_seconds=0.02)


def cases(seed, count=12, least_bytes=1e3, most_bytes=1e8):
    """Names, inputs and widths. Random ones have sizes that are spread evenly, on a log scale."""
    rng = np.random.default_rng(seed)
    chosen = CASES.items()
    if seed:
        sizes = least_bytes * (most_bytes / least_bytes) ** (
            (np.arange(count) + rng.random()) / count
        )
        chosen = [random_case(rng, size) for size in sizes]
    for name, (shape, dtype, widths) in chosen:
        yield name, rng.integers(1, 100, shape, np.uint8).astype(dtype), widths


def random_case(rng, size_bytes):
    """A batch of signals, maps or volumes, with channels first or last."""
    dtype, rank = rng.choice(["u1", "f2", "f4", "f4", "f8"]).item(), rng.choice([1, 2, 2, 3])
    channels = (
        [rng.choice([3, rng.integers(2, 65)]).item()] if rank > 1 and rng.random() < 0.25 else []
    )
    elements = size_bytes / np.dtype(dtype).itemsize / np.prod(channels)
    side = np.exp(rng.uniform(np.log(6), np.log(max(6, elements ** (1 / rank)))))
    lengths = [max(4, round(side * rng.uniform(0.7, 1.3))) for _ in range(rank)]
    most = rng.choice([1, 2, 4, 1 + min(lengths) // 8])
    widths = [tuple(rng.integers(1, 1 + min(most, n - 1), 2).tolist()) for n in lengths]
    batch = int(np.ceil(elements / np.prod(np.sum(widths, axis=1) + lengths)))
    leading = [batch] if channels else [1, batch]
    shape = (*leading, *lengths, *channels)
    widths = (*[NONE] * len(leading), *widths, *[NONE] * len(channels))
    return f"{dtype} {'x'.join(map(str, shape))}", (shape, dtype, widths)


def against(ours, *others):
    """Our seconds, and the fastest of the others' over ours."""
    mine, *theirs = race(ours, *filter(None, others))
    return mine, min(theirs) / mine


def report(title, columns, rows):
    """`rows` maps each case to one (seconds, ratio) for each column."""
    shared = [i for i, column in enumerate(columns) if column != "symmetric"]
    ratios = [row[i][1] for row in rows.values() for i in shared]
    cells = [
        [name, f"{1e6 * statistics.median(s for s, _ in row):,.1f}", *(f"{r:.2f}" for _, r in row)]
        for name, row in rows.items()
    ]
    mean = statistics.geometric_mean(ratios)
    but = "" if len(shared) == len(columns) else ", in the four shared modes"
    print(
        f"{title}{but}: geometric mean {mean:.2f}x, from {min(ratios):.2f}x to {max(ratios):.2f}x"
    )
    show(["", "our us", *columns], cells)


def against_all(x, widths, mode, **out):
    # ONNX Runtime's threads spin for longer than a rest, so NumPy, which needs one core, follows it.
    others = peers.onnx_pad(x, widths, mode, THREADS), partial(np.pad, x, widths, mode)
    assert np.array_equal(tp.pad(x, widths, mode, **out), np.pad(x, widths, mode))
    return against(
        partial(tp.pad, x, widths, mode, **out), *others, peers.torch_pad(x, widths, mode)
    )


def forward(seed):
    rows, reused = {}, {}
    for name, x, widths in cases(seed):
        rows[name] = [against_all(x, widths, mode) for mode in MODES]
        if x.nbytes > 32e6:
            reused[name] = [against_all(x, widths, m, out=tp.pad(x, widths)) for m in MODES]
    report("tp.pad over the fastest peer", MODES, rows)
    if reused:
        report("The same, with out=", MODES, reused)


def limit(seed):
    rows = {}
    for name, x, widths in cases(seed, count=24, least_bytes=1e6):
        out = np.pad(x, widths)
        if out.nbytes > 1e6:
            pads = [partial(tp.PadOperator(widths, mode), x, out) for mode in SHARED_MODES]
            copies = peers.plain_copies(out.copy(), out)
            seconds = race(*pads, *copies, rest_seconds=0.01)
            copy = min(seconds[len(pads) :])
            rows[f"{name}, {out.nbytes / 1e6:.1f} MB"] = [
                (s, s / copy) for s in seconds[: len(pads)]
            ]
    report("Our time with out=, over a plain copy's on as many threads", SHARED_MODES, rows)
    within = [ratio <= 1.25 for row in rows.values() for _, ratio in row]
    print(f"Within 1.25x: {sum(within)} of {len(within)}\n")


def strided(seed):
    x = next(x for name, x, _ in cases(0) if name == "channels-first")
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
    rows = {}
    for name, x, widths in cases(seed):
        x = x.astype("f4")
        op, interpreter = tp.PadOperator(widths), peers.xnnpack_pad(x, widths, THREADS)
        rows[name] = [against(partial(op, x, op(x)), interpreter.invoke)]
    report("PadOperator with out= over XNNPACK, in float32", ["constant"], rows)


def door(seed):
    rows = {}
    for name, x, widths in cases(seed):
        calls = [peers.torch_pad(x, widths, mode) for mode in SHARED_MODES]
        rows[name] = [against(partial(tilepad.torch.pad, *call.args), call) for call in calls]
    report("tilepad.torch.pad over torch.nn.functional.pad", SHARED_MODES, rows)


def backward(seed):
    columns = [(m, d) for d in ("f4", "f2") for m in SHARED_MODES]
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
    show(["", "time"], rows)


def new_shapes(seed):
    """Each call has a shape and widths that have not been seen."""
    rng, rows = np.random.default_rng(seed), {}
    for rank, longest in [(1, 4000), (2, 100), (3, 20), (4, 10)]:
        rows[f"rank {rank}, lengths to {longest}"] = row = []
        for mode in SHARED_MODES:
            shapes, widths = (
                rng.integers(2, longest, (1000, rank)),
                rng.integers(0, 4, (1000, rank, 2)),
            )
            jobs = [
                (np.ones(s, "f4"), w, mode) for s, w in zip(shapes, widths.tolist(), strict=True)
            ]
            mine, numpys = side_by_side(
                *(partial(each_of, pad, jobs) for pad in (tp.pad, np.pad)), rounds=3
            )
            row.append((mine / len(jobs), numpys / mine))
    report("tp.pad of a new small shape over numpy.pad", SHARED_MODES, rows)


def each_of(pad, jobs):
    _plans.clear()
    for job in jobs:
        pad(*job)


if __name__ == "__main__":
    every = forward, limit, strided, operator, door, backward, new_shapes, first_calls
    sections = {section.__name__: section for section in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=sections, help=", ".join(sections))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.set_num_threads(THREADS)
    tp.set_num_threads(THREADS)
    for section in arguments.sections:
        sections[section](arguments.seed)
