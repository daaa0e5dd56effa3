"""What must hold of the costs that follow from addresses, whatever the constants are."""

import numpy as np
import pytest

import tilepad as tp
from tests.oracle import StoredWorld
from tilepad.mapping import Blocks, Linear, Planned, Stored

NARROW = ["uint8", "float16"]
LENGTHS = [1, 2, 3, 5, 8, 13, 24, 64, 101]


def copy_cycles(tiles, dtype, shape, source, key, result):
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=tiles))
    tp.ops.copy(graph.add_variable(shape, dtype, mapping=source)[key], mapping=result)
    return tp.simulate(graph).cycles


@pytest.mark.parametrize("seed", range(200))
def test_aligning_the_start_of_a_copy_never_makes_it_dearer(seed):
    rng = np.random.default_rng(seed)
    dtype, tile = rng.choice([*NARROW, "float32"]), int(rng.integers(2))
    rows, length, start = rng.choice([1, 2, 7, 40]), rng.choice(LENGTHS), rng.integers(1, 8)
    result = Stored(tile, multiples={1: 8}) if seed % 2 else tile

    def cycles(start):
        return copy_cycles(2, dtype, (rows, 128), 0, np.s_[:, start : start + length], result)

    assert cycles(0) <= cycles(start)


@pytest.mark.parametrize("seed", range(60))
def test_aligning_the_rows_of_a_source_never_makes_a_copy_dearer(seed):
    rng = np.random.default_rng(seed)
    dtype, tile = rng.choice([*NARROW, "float32"]), int(rng.integers(2))
    rows, length = rng.choice([2, 7, 40]), rng.choice(LENGTHS)
    shape, result = (rows, length + int(rng.integers(1, 8))), Stored(tile, multiples={1: 8})

    def cycles(source):
        return copy_cycles(2, dtype, shape, source, np.s_[:, :length], result)

    assert cycles(Stored(0, multiples={1: 8})) <= cycles(0)


@pytest.mark.parametrize("seed", range(20))
def test_spreading_a_source_never_removes_a_sub_word_cost(seed):
    rng = np.random.default_rng(seed)
    dtype, step, count = rng.choice(NARROW), int(rng.integers(2, 6)), int(rng.integers(2, 64))

    def shuffling_cycles(tiles):
        graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=64))
        x = graph.add_variable(
            (count, step), dtype, mapping=tiles.repeat(step).reshape(count, step)
        )
        tp.ops.copy(x[:, 0], mapping=0)
        return tp.simulate(graph).compute_cycles[0]

    local = shuffling_cycles(np.zeros(count, int))
    assert local > 0
    for senders in (1, 2, int(rng.integers(1, count + 1)), count):
        assert shuffling_cycles(1 + np.arange(count) * senders // count) >= local
        assert shuffling_cycles(1 + np.arange(count) % senders) >= local


@pytest.mark.parametrize("kind", ["unary", "binary", "broadcast"])
@pytest.mark.parametrize("seed", range(40))
def test_an_element_wise_op_costs_the_same_under_any_order_of_axes(seed, kind):
    def cost(is_transposed):
        # Not exact for an operand that is fetched into groups, or broadcast from among ghost cells.
        dtype = ["float16", "float32"][seed % 2]
        world = StoredWorld(seed, dtype, groups=kind == "unary", halos=kind != "broadcast")
        shape = tuple(world.rng.integers(2, 12, world.pick([2, 3, 4])).tolist())
        other = tuple(world.pick([n, 1]) for n in shape) if kind == "broadcast" else shape
        x, y = world.variable(shape).tensor, world.variable(other).tensor
        if is_transposed:
            axes = world.rng.permutation(len(shape))
            x, y = x.transpose(axes), y.transpose(axes)
        _ = tp.ops.relu(x) if kind == "unary" else x + y
        profile = tp.simulate(world.graph)
        return profile.cycles, profile.bytes_received.tolist(), profile.peak_bytes.tolist()

    assert cost(is_transposed=True) == cost(is_transposed=False)


def test_scattered_half_words_cost_no_less_than_local_ones():
    local = copy_cycles(1472, "float16", 728, 0, np.s_[::2], 0)
    scattered = copy_cycles(1472, "float16", 364, np.arange(1, 365), np.s_[:], 0)
    assert scattered >= local


def test_a_misaligned_copy_onto_other_tiles_is_dearer():
    def cycles(key):
        return copy_cycles(1472, "float16", 32_004, Linear(), key, Linear(offset=736))

    assert cycles(np.s_[1:32_001]) > cycles(np.s_[:32_000])


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_transpose_does_not_slow_the_layers_after_it(dtype):
    def cycles(prepare):
        graph = tp.Graph(tp.Target.mk2())
        x = prepare(graph.add_variable((384, 1500), dtype).T)
        tp.ops.relu(x) @ graph.add_variable((384, 1536), dtype, mapping=Planned())
        return tp.simulate(graph).cycles

    assert cycles(lambda x: x) <= 1.1 * cycles(lambda x: tp.ops.copy(x, mapping=Linear()))


def test_relu_of_channels_last_seen_as_channels_first():
    def cycles(axes):
        graph = tp.Graph(tp.Target.mk2())
        tp.ops.relu(graph.add_variable((32, 56, 56, 256), "float16").transpose(axes))
        return tp.simulate(graph).cycles

    assert cycles((0, 3, 1, 2)) == cycles((0, 1, 2, 3))


def test_a_stencils_gathered_operand_is_counted_unless_ghost_cells_spare_it():
    def peak_bytes(mapping):
        graph = tp.Graph(tp.Target.mk2())
        x = graph.add_variable((8640, 12_420), mapping=mapping)
        tp.ops.stencil(tp.pad(x, 1), [[0, 1, 0], [1, 1, 1], [0, 1, 0]], mapping=Blocks((32, 46)))
        return tp.simulate(graph).peak_bytes.max()

    block_bytes = 270 * 270 * 4
    assert peak_bytes(Stored(Blocks((32, 46)), halo=1)) < 2.1 * block_bytes
    with pytest.raises(tp.TileMemoryError):
        peak_bytes(Blocks((32, 46)))
