"""The quick way to pad an array: its values, and that its wide loads and stores stay in bounds."""

import ctypes
import mmap
import os
import platform
import subprocess
import sys

import numpy as np
import pytest

import tilepad as tp
from tests.oracle import MODES, pad_axis, random_widths
from tilepad.arrays.shuffled import plan_shuffled
from tilepad.host import vectors
from tilepad.host.unsafe import call
from tilepad.jit import kernel

pytestmark = pytest.mark.skipif(not vectors.INSTRUCTION, reason="this processor has no shuffle")


def random_case(seed):
    """An array, and widths, a mode and a value for each axis and side; and what they come to."""
    rng = np.random.default_rng(seed)
    rank, dtype = rng.integers(1, 6), rng.choice(["u1", "u1", "u2", "u4", "u8", "V3", "V80"])
    shares = rng.dirichlet(np.ones(rank))
    shape = [
        int(n) for n in (rng.choice([40, 3000, 300_000]) / np.dtype(dtype).itemsize + 1) ** shares
    ]
    x = rng.integers(0, 256, (*shape, np.dtype(dtype).itemsize), np.uint8).view(dtype)[..., 0]
    if rng.random() < 0.3:
        x = x[tuple(slice(None, None, step) for step in rng.choice([1, -1, 2], rank))]
    x = np.broadcast_to(x[:1], x.shape) if rng.random() < 0.05 else x
    x = x.T if rng.random() < 0.2 else x
    modes = rng.choice(MODES, rank if rng.random() < 0.5 else 1).tolist() * rank
    values = rng.choice(x.ravel(), (rank, 2))
    widths, expected = [], x
    for axis, mode in enumerate(modes[:rank]):
        most = rng.choice([1, 3, 9, min(3000, 1 + 300_000 * x.shape[axis] // expected.nbytes)])
        widths += random_widths(rng, [x.shape[axis]], mode, most)
        fill = {"constant_values": [values[axis]] * rank} if mode == "constant" else {}
        expected = pad_axis(expected, axis, *widths[-1], mode, **fill)
        if not expected.size:
            return random_case(seed + 10**6)
    keywords = {"constant_values": values} if "constant" in modes else {}
    return x, widths, modes[:rank], keywords, expected


@pytest.mark.parametrize("mode", MODES)
def test_the_runs_of_two_lengths_hold_for_every_length(mode):
    for length, width in np.ndindex(12, 40):
        x, widths = np.arange(1, length + 2), (width, 39 - width)
        assert tp.pad(x, widths, mode).tolist() == np.pad(x, widths, mode).tolist()


def test_a_subclass_of_a_stock_padder_keeps_its_own_ways():
    class FromTheMiddle(tp.EdgePadder):
        def get_padding_tensor(self, t, dim, size, is_low):
            return t.slice(dim, t.shape[dim] // 2, t.shape[dim] // 2 + 1).tile(dim, size)

    for mode in (FromTheMiddle(), [FromTheMiddle()]):
        assert tp.pad(np.arange(3), 1, mode).tolist() == [1, 0, 1, 2, 1]


def test_a_value_that_no_side_needs_is_not_refused():
    assert tp.pad(np.uint8([1]), (1, 0), constant_values=(7, 300)).tolist() == [7, 1]


@pytest.mark.parametrize("widths", [(1, True), [(1, 2.0)], [(1, 2, 3)], [{1, 2}], [(1, 2)] * 2, []])
def test_widths_that_only_look_plain_are_refused(widths):
    with pytest.raises(tp.TilepadError, match="widths"):
        tp.pad(np.ones(3), widths)


@kernel
def run_part(code, table, source, target, part, parts):
    call(code, (table, source, target, part, parts))


@pytest.mark.parametrize("seed", range(150))
def test_each_part_writes_only_its_own_bytes(seed):
    """So threads may take the parts in any order."""
    x, widths, modes, keywords, expected = random_case(seed)
    sides = tuple(zip(*widths, strict=True))
    plan = plan_shuffled((x.shape, x.strides, x.dtype), sides, modes, keywords, None)
    if plan is None:  # Only what is large, and not in the order of its memory, may be turned away.
        assert not x.flags.forc or expected.nbytes > 10_000
        return
    wanted = np.frombuffer(expected.tobytes(plan.order), np.uint8)
    table, parts = plan.mover.table, 1 + seed % 5
    writers = np.zeros(len(wanted), int)
    for part in range(parts):
        frame = np.pad(~wanted, 100)
        run_part(table[0], table.ctypes.data, x.ctypes.data, frame.ctypes.data + 100, part, parts)
        assert not np.delete(frame, np.s_[100:-100]).any()
        is_right = frame[100:-100] == wanted
        assert (is_right | (frame[100:-100] == ~wanted)).all()
        writers += is_right
    assert (writers == 1).all()


def beside_a_fence(like, at_end):
    """A copy of an array, with its strides, next to a page that can be neither read nor written."""
    low, high = np.lib.array_utils.byte_bounds(like)
    page = mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, ((high - low) // page + 3) * page), np.uint8)
    for fence in (memory[:page], memory[-page:]):
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence.ctypes.data), page, 0)
    start = len(memory) - page - (high - low) if at_end else page
    copy = np.ndarray(like.shape, like.dtype, memory, start + like.ctypes.data - low, like.strides)
    copy[...] = like
    return copy


def pad_between_fences(seeds):
    for seed in seeds:
        x, widths, modes, keywords, expected = random_case(seed)
        blank = np.zeros(expected.shape, x.dtype, "F" if x.flags.fnc else "C")
        for at_end in (False, True):
            out = beside_a_fence(blank, at_end)
            tp.pad(beside_a_fence(x, at_end), widths, modes, out=out, **keywords)
            assert out.tobytes() == expected.tobytes(), seed


@pytest.mark.skipif(os.name != "posix", reason="needs mprotect")
def test_no_byte_outside_the_arrays_is_touched():
    pad_between_fences(range(1000, 1200))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 features")
@pytest.mark.skipif(vectors.VECTOR_BYTES == 16, reason="the other tests have this size")
def test_with_the_narrow_vectors_of_older_processors(tmp_path):
    program = """
from tests.host import test_shuffles as tests
assert tests.vectors.VECTOR_BYTES == 16
tests.pad_between_fences(s for s in range(100) if tests.random_case(s)[0].flags.forc)
"""
    older = {"NUMBA_CPU_NAME": "core2", "NUMBA_CPU_FEATURES": "+ssse3"}
    paths = {"NUMBA_CACHE_DIR": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", program], env=os.environ | older | paths, check=True)
