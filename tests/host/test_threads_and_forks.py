import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tilepad as tp
from tests.oracle import MODES


def python(program, **env):
    command = [sys.executable, "-W", "ignore", "-c", program]
    return subprocess.check_output(command, text=True, timeout=300, env={**os.environ, **env})


def test_many_threads_at_once():
    op = tp.PadOperator(2, "reflect")

    def job(seed):
        rng = np.random.default_rng(seed)
        x, mode = rng.random((rng.choice([3, 300]), 200 + seed % 7)), MODES[seed % 5]
        out = np.empty(np.add(x.shape, 4))
        return np.array_equal(tp.pad(x, 2, mode), np.pad(x, 2, mode)) and np.array_equal(
            op(x, out), np.pad(x, 2, "reflect")
        )

    before = tp.set_num_threads(4)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(job, range(400)))
    tp.set_num_threads(before)
    assert all(results)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_in_the_middle_of_a_pad_has_threads_of_its_own():
    program = """
import os, threading, numpy as np, tilepad as tp
tp.set_num_threads(2)
x = np.random.default_rng(0).random((700, 700))
expected = np.pad(x, 3, "wrap")
tp.pad(x, 3, "wrap")
def forever():
    while True:
        tp.pad(x, 3, "wrap")
threading.Thread(target=forever, daemon=True).start()
for _ in range(10):
    if not os.fork():
        right = np.array_equal(tp.pad(x, 3, "wrap"), expected)
        os._exit(0 if right and threading.active_count() == 2 else 1)
    print(os.wait()[1], end="", flush=True)
os._exit(0)
"""
    assert python(program) == "0" * 10


def test_with_no_folder_to_cache_in():
    # Numba tests a folder by making a file in it. Root may write anywhere, so refuse that call.
    program = """
import tempfile, numba
def refuse(*args, **kwargs):
    raise PermissionError
tempfile.TemporaryFile = refuse
import tilepad as tp
from tilepad import jit
from tilepad.host import shuffle_table as table
print(tp.pad([1, 2, 3], 2, "reflect").tolist(), jit.direct(table.make_table).stats.cache_path)
"""
    assert python(program).strip() == "[3, 2, 1, 2, 3, 2, 1] None"
