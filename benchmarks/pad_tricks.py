"""What each trick of `tilepad.host` pays: the time without it, over the time with it."""

import time
import timeit
from contextlib import nullcontext
from functools import partial
from unittest.mock import patch

import numpy as np
from pad_arrays import cases
from timing import show

import tilepad as tp
from tilepad.arrays import gradient
from tilepad.arrays import pad as forward
from tilepad.host import backward, casts, moves, threads


def ratio(call, without, rounds=10):
    """Least times for eight calls, taking turns. Within `without`, the trick is switched off."""
    times = np.empty((rounds, 2))
    for turn, side in np.ndindex(times.shape):
        with without if side else nullcontext():
            gradient._plans.clear()
            forward._plans.clear()
            time.sleep(0.002)  # For the last turn's threads to stop spinning.
            repeats = 1 + int(0.005 / min(timeit.repeat(call, number=1, repeat=3)))
            times[turn, side] = min(timeit.repeat(call, number=8, repeat=repeats))
    return f"{times[:, 1].min() / times[:, 0].min():.2f}"


def asking_numpy(*arguments, pad=tp.pad):
    out = pad(*arguments)
    return arguments[0].ctypes.data, out.ctypes.data


if __name__ == "__main__":
    rows = []
    for name, x, widths in cases(0):
        if x.nbytes < 32e6:
            pad = partial(lambda *arguments: tp.pad(*arguments), x, widths, "reflect")
            back = partial(tp.pad_backward, pad().astype("f2"), widths, "reflect")
            switches = [
                (pad, patch.object(moves, "_shuffle_planner", lambda: None)),
                (pad, patch.object(tp, "pad", asking_numpy)),
                (pad, patch.object(threads.pool, "threads", 1)),
                (pad, patch.object(threads, "_PATIENCE", 1)),
                (back, patch.object(backward, "plan_borders", lambda *_: None)),
                (back, patch.object(casts, "_is_16_bit", lambda _: False)),
            ]
            rows.append([name, *(ratio(*switch) for switch in switches)])
    show(["", "shuffles", "addresses", "threads", "spinning", "borders", "casts"], rows)
