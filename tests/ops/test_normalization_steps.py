"""Softmax and the norms take few steps, and move only statistics."""

import pytest

import tilepad as tp
from tilepad.mapping import Blocks, Linear, Stored

OPS = {
    "softmax": lambda x: tp.ops.softmax(x, -1),
    "log_softmax": lambda x: tp.ops.log_softmax(x, -1),
    "layer_norm": lambda x: tp.ops.layer_norm(x, x.shape[-1]),
    "rms_norm": lambda x: tp.ops.rms_norm(x, x.shape[-1]),
    "group_norm": lambda x: tp.ops.group_norm(x, 1),
}


def profile(op, shape, mapping, dtype="float16", tiles=4):
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=tiles))
    OPS[op](graph.add_variable(shape, dtype, mapping=mapping))
    return tp.simulate(graph)


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("mapping", [Blocks((4, 1)), Stored(Linear(grain=104), multiples={1: 8})])
def test_whole_rows_take_one_step_and_no_exchange(op, mapping):
    (step,) = profile(op, (8, 100), mapping).steps
    assert (step.exchange_cycles, step.copy_cycles) == (0, 0)


@pytest.mark.parametrize("op", OPS)
def test_parts_of_rows_exchange_only_their_statistics(op):
    found = profile(op, (8, 400), Blocks((1, 4)))
    # Each tile combines two rows. It gets three parts of each, and then the six other rows.
    assert [step.bytes_received for step in found.steps] == [0, 4 * 6 * 8, 4 * 6 * 8]


@pytest.mark.parametrize("op", OPS)
def test_one_long_row_is_shared_by_all_tiles(op):
    found = profile(op, (1, 1 << 20), Linear(), tiles=1472)
    assert len(found.steps) == 4
    assert found.cycles < 6000


@pytest.mark.parametrize("op", OPS)
def test_float16_is_quicker_than_float32(op):
    narrow, wide = (profile(op, (8, 4000), Blocks(), dtype) for dtype in ("float16", "float32"))
    assert narrow.cycles < 0.7 * wide.cycles
