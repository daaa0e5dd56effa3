"""`map_blocks`: its values against SciPy, and its cost against a stencil's."""

import pickle

import numpy as np
import pytest
from scipy import ndimage

import tilepad as tp
from tilepad.errors import ArgumentTypeError, GraphError, InputError, LimitError, ShapeError
from tilepad.mapping import Blocks, Like, Linear, Stored

TARGET = tp.Target.mk2(tiles_per_ipu=12)
SCIPY_MODES = {"constant": "constant", "edge": "nearest", "symmetric": "reflect", "wrap": "wrap"}
GHOSTED = Stored(Blocks(), halo=1)


def steps(graph):
    return tp.simulate(graph).steps


@pytest.mark.parametrize("seed", range(30))
def test_a_filter_on_blocks_equals_the_filter_on_the_whole(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(3, 12, rng.integers(1, 4))
    halo, modes = rng.integers(0, 3, len(shape)), rng.choice([*SCIPY_MODES], len(shape)).tolist()
    data = rng.integers(-99, 99, shape, "int32")
    mappings = [Linear(), Blocks(), GHOSTED, 5, rng.integers(0, 12, shape)]
    graph = tp.Graph(TARGET)
    x = graph.add_constant(data, mapping=mappings[seed % 5])
    if seed % 3 == 0:
        x, data, halo = tp.pad(x[::-1], 1).transpose(), np.pad(data[::-1], 1).T, halo[::-1]
    y = tp.ops.map_blocks(
        lambda block: ndimage.maximum_filter(block, 2 * halo + 1),
        x,
        halo=halo,
        padding_mode=modes,
        cycles_per_element=3,
        mapping=[None, Linear(), Blocks(), 0][seed % 4],
    )
    expected = ndimage.maximum_filter(data, 2 * halo + 1, mode=[SCIPY_MODES[m] for m in modes])
    result = tp.run(graph)
    np.testing.assert_array_equal(result[y], expected)
    assert len(result.profile.steps) == 1


def test_inputs_may_differ_in_type_and_lack_the_first_axes():
    rng = np.random.default_rng(0)
    data, mask = rng.random((3, 8, 12), "float32"), rng.random((8, 12)) < 0.5
    graph = tp.Graph(TARGET)
    x = graph.add_constant(data, mapping=Blocks((3, 2, 2)))

    def brightest_to_the_left(block, keep, scale):
        block *= scale  # In place, which must not reach the tensor or the next block's halo.
        return np.broadcast_to(block.argmax(axis=0) * keep, block.shape)[..., :-2]

    y = tp.ops.map_blocks(
        brightest_to_the_left,
        x,
        graph.add_constant(mask),
        graph.add_constant(np.float32(-1)),
        halo=(None, 0, 1),
        padding_mode=["constant", "edge", "wrap"],
        dtype="uint8",
        cycles_per_element=1,
    )
    result = tp.run(graph)
    assert result[y].dtype == "uint8"
    np.testing.assert_array_equal(result[y], [np.roll(data.argmin(axis=0) * mask, 1, 1)] * 3)
    np.testing.assert_array_equal(result[x], data)


def test_a_whole_axis_is_fetched_by_all_who_share_it():
    graph = tp.Graph(TARGET)
    x = graph.add_variable((4, 24), mapping=Blocks((4, 3)))
    tp.ops.map_blocks(np.sort, x, halo=(0, None), cycles_per_element=1)
    assert tp.simulate(graph).bytes_received.tolist() == [16 * 4] * 12


@pytest.mark.parametrize("shape", [(), (0, 3), (1,)])
def test_the_smallest_tensors(shape):
    graph = tp.Graph(TARGET)
    x = graph.add_constant(np.full(shape, 3, "int32"))
    y = tp.ops.map_blocks(np.square, x, halo=1, cycles_per_element=1)
    np.testing.assert_array_equal(tp.run(graph)[y], np.full(shape, 9, "int32"), strict=True)


def test_the_function_sees_each_tiles_block_as_it_was_when_recorded():
    graph = tp.Graph(TARGET)
    x = graph.add_constant(np.arange(8, dtype="int32"), mapping=Blocks((2,)))
    y = tp.ops.map_blocks(np.flip, x, cycles_per_element=100)
    before = tp.run(graph)
    graph.set_tile_mapping(x, Blocks((4,)))
    after = tp.run(pickled := pickle.loads(pickle.dumps(graph)))
    assert before[y].tolist() == after[pickled.tensors[-1]].tolist() == [3, 2, 1, 0, 7, 6, 5, 4]
    assert before.profile.cycles - after.profile.cycles == 200


@pytest.mark.parametrize("fuse", [False, True])
def test_it_reads_a_loops_index_and_overwrites_its_own_input(fuse):
    data = np.arange(3 * 4 * 6, dtype="int32").reshape(3, 4, 6)
    graph = tp.Graph(TARGET, fuse=fuse)
    x = graph.add_variable(data.shape, "int32", mapping=Blocks((3, 2, 2)))

    def shift(i, _):
        options = {"halo": (1, 0), "padding_mode": "wrap", "cycles_per_element": 1}
        tp.ops.map_blocks(lambda block: block[2:], x[i], out=x[i], **options)

    tp.loop(3, shift, None)
    np.testing.assert_array_equal(tp.run(graph, {x: data})[x], np.roll(data, -1, axis=1))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("mapping", [Linear(), Blocks(), GHOSTED, Stored(Blocks(), order=(1, 0))])
def test_halos_cost_what_a_stencils_do(mapping, dtype):
    mapped, stencilled = graphs = tp.Graph(TARGET), tp.Graph(TARGET)
    x, y = (graph.add_variable((50, 64), dtype, mapping=mapping) for graph in graphs)
    tp.ops.map_blocks(np.abs, x, halo=1, padding_mode="wrap", cycles_per_element=2.5)
    tp.ops.stencil(tp.pad(y, 1, "wrap"), np.ones((3, 3)), mapping=Like(y))
    (ours,), (theirs,) = steps(mapped), steps(stencilled)
    assert ours.by_tile["bytes_received"].tolist() == theirs.by_tile["bytes_received"].tolist()
    assert (ours.exchange_cycles, ours.copy_cycles) == (theirs.exchange_cycles, theirs.copy_cycles)
    assert tp.padding_cost(mapped)["halos"].bytes == tp.padding_cost(stencilled)["halos"].bytes > 0


def test_a_block_costs_a_start_and_its_elements():
    graph = tp.Graph(TARGET)
    x = graph.add_variable((30, 40), mapping=Blocks((3, 4)))
    tp.ops.map_blocks(np.abs, x, cycles_per_element=0.125)
    (step,) = steps(graph)
    assert step.by_tile["compute_cycles"].tolist() == [TARGET.kernel_startup_cycles + 13] * 12
    assert step.bytes_received == 0


def test_its_mappings_are_optimized_and_saved(tmp_path):
    def build():
        graph = tp.Graph(TARGET)
        x = graph.add_variable((48, 48), mapping=0)
        tp.ops.map_blocks(np.abs, x, halo=1, cycles_per_element=20)
        return graph

    graph, fresh = build(), build()
    best = tp.optimize(graph)
    assert best.lower_bound <= best.profile.cycles < tp.simulate(fresh).cycles / 6
    best.save(tmp_path / "mappings.json")
    loaded = tp.load_mappings(tmp_path / "mappings.json", fresh)
    assert tp.simulate(fresh, loaded).cycles == best.profile.cycles


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda block: None, ShapeError, r"gave None for the block \[0:4\] of 'k'"),
        (lambda block: block[1:], ShapeError, r"shape \(5,\).*shape \(4,\), or \(6,\) with"),
        (lambda block: (block, block), ShapeError, r"gave shape \(2, 6\)"),
        (lambda block: [block, 1], ShapeError, "needs a regular array"),
        (lambda block: block / 2, InputError, "dtype=.* holds 0.5, which int32 cannot"),
        (lambda block: np.ma.masked_equal(block, 1), InputError, "masked"),
    ],
)
def test_a_wrong_result_is_an_error(function, error, message):
    graph = tp.Graph(TARGET)
    x = graph.add_constant(np.ones(8, "int32"), mapping=Blocks((2,)))
    tp.ops.map_blocks(function, x, halo=1, cycles_per_element=1, name="k")
    with pytest.raises(error, match=message):
        tp.run(graph)


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        (lambda x: (x, np.abs), {}, ArgumentTypeError, "a function and then Tensors"),
        (lambda x: (np.add, x, np.ones((4, 6))), {}, ArgumentTypeError, "add_constant"),
        (lambda x: (np.add, x, x[:, 0]), {}, ShapeError, "or of its last axes"),
        (lambda x: (np.add, x[0], x), {}, ShapeError, "or of its last axes"),
        (lambda x: (np.abs, x), {"halo": -1}, ShapeError, "at least 0"),
        (lambda x: (np.abs, x), {"halo": (1, 1, 1)}, ShapeError, "for each axis"),
        (lambda x: (np.abs, x), {"halo": 1.5}, ArgumentTypeError, "a halo"),
        (lambda x: (np.abs, x), {"padding_mode": "warp"}, tp.errors.PaddingError, "wrap"),
        (lambda x: (np.abs, x), {"cycles_per_element": "1"}, ArgumentTypeError, "a number"),
        (lambda x: (np.abs, x), {"cycles_per_element": -1}, GraphError, "from 0"),
        (lambda x: (np.abs, x), {"cycles_per_element": np.nan}, GraphError, "from 0"),
        (lambda x: (np.abs, x), {"cycles_per_element": 1e11}, LimitError, "past the limit"),
    ],
)
def test_bad_arguments_leave_the_graph_as_it_was(arguments, options, error, message):
    graph = tp.Graph(TARGET)
    x = graph.add_variable((4, 6))
    with pytest.raises(error, match=message):
        tp.ops.map_blocks(*arguments(x), **{"cycles_per_element": 1, **options})
    assert len(graph.tensors) == 1
    assert not steps(graph)
