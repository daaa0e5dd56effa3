import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

import tilepad as tp
from tests.oracle import block_tiles
from tilepad.mapping import BlockCyclic, Blocks, Linear


def mapped(shape, mapping, tiles, dtype="float32"):
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=tiles))
    return graph.get_tile_mapping(graph.add_variable(shape, dtype, name="x", mapping=mapping))


def test_linear_is_poplars_rule():
    found = mapped(42, Linear(grain=4, min_elements=6), 8)
    assert found.elements_per_tile.tolist() == [8, 12, 12, 10, 0, 0, 0, 0]
    assert [found.intervals(t) for t in range(5)] == [
        [(0, 8)],
        [(8, 20)],
        [(20, 32)],
        [(32, 42)],
        [],
    ]
    assert found.imbalance == pytest.approx(12 / (42 / 8))


@pytest.mark.parametrize("offset", [6, 14, -2])
def test_an_offset_rotates_the_tiles(offset):
    assert mapped(42, Linear(4, 6, offset), 8).elements_per_tile.tolist() == [
        12,
        10,
        0,
        0,
        0,
        0,
        8,
        12,
    ]


@pytest.mark.parametrize(("dtype", "each"), [("uint8", 128), ("float16", 64), ("complex128", 8)])
def test_by_default_a_tile_gets_at_least_128_bytes(dtype, each):
    assert mapped(3 * each, None, 5, dtype).elements_per_tile.tolist() == [each] * 3 + [0, 0]


def test_blocks_are_cut_evenly_and_numbered_row_major():
    assert mapped((3, 5), Blocks((2, 2)), 4).to_array().tolist() == [
        [0, 0, 1, 1, 1],
        [2, 2, 3, 3, 3],
        [2, 2, 3, 3, 3],
    ]


def test_block_cyclic_deals_blocks_in_turn():
    assert mapped((2, 5), BlockCyclic((1, 2)), 4).to_array().tolist() == [
        [0, 0, 1, 1, 2],
        [3, 3, 0, 0, 1],
    ]


@pytest.mark.parametrize("seed", range(60))
def test_default_blocks_are_balanced_and_of_least_surface(seed):
    rng = np.random.default_rng(seed)
    shape, tiles = rng.integers(1, 30, rng.integers(1, 4)).tolist(), int(rng.integers(1, 40))
    grids = [
        g for g in itertools.product(*(range(1, n + 1) for n in shape)) if math.prod(g) <= tiles
    ]
    largest = {g: math.prod(math.ceil(n / p) for n, p in zip(shape, g, strict=True)) for g in grids}
    area = {
        g: sum(Fraction(p - 1, n) for n, p in zip(shape, g, strict=True))
        for g in grids
        if largest[g] <= 1.05 * min(largest.values())
    }
    best = [block_tiles(shape, g).tolist() for g in area if area[g] == min(area.values())]
    assert mapped(shape, Blocks(), tiles).to_array().tolist() in best


@pytest.mark.parametrize("strategy", [Linear(), Blocks()])
@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2)])
def test_rank_0_and_empty_tensors(strategy, shape):
    found = mapped(shape, strategy, 4)
    assert found.to_array().shape == shape
    assert found.elements_per_tile.tolist() == [math.prod(shape), 0, 0, 0]


class Given(tp.mapping.Strategy):
    def __init__(self, rule):
        self.rule = rule

    def place(self, shape, dtype, target):
        return self.rule(shape, dtype, target)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (
            lambda shape, _, target: np.indices(shape).sum(0) % target.num_tiles,
            [[0, 1, 2], [1, 2, 0]],
        ),
        (lambda _, dtype, __: dtype.itemsize // 2, [[2, 2, 2], [2, 2, 2]]),
        (lambda *_: [[(4, 6)], [], [(0, 4)]], [[2, 2, 2], [2, 0, 0]]),
        (lambda shape, *_: Blocks((1, shape[1])), [[0, 1, 2], [0, 1, 2]]),
    ],
)
def test_a_users_strategy_may_give_any_form(rule, expected):
    assert mapped((2, 3), Given(rule), 3).to_array().tolist() == expected


def test_a_users_strategy_is_checked():
    with pytest.raises(tp.TilepadError, match=r"'x'.*tile 3 .*0 to 2"):
        mapped((2, 3), Given(lambda *_: 3), 3)


@pytest.mark.parametrize(
    ("shape", "grid", "filled"),
    [
        ((8, 8, 64), (None, None, 1), (4, 4, 1)),
        ((64, 8, 8), [4, None, None], (4, 2, 2)),
        ((6, 5), (3, None), (3, 5)),
    ],
)
def test_blocks_fills_in_the_parts_that_are_none(shape, grid, filled):
    assert mapped(shape, Blocks(grid), 16) == mapped(shape, Blocks(filled), 16)


def test_the_parts_that_blocks_is_given_must_have_their_tiles():
    with pytest.raises(tp.errors.MappingError, match="needs 17 tiles"):
        mapped((32, 4), Blocks((17, None)), 16)


def by_ipu(shape, grid, ipus):
    graph = tp.Graph(tp.Target.mk2(ipus=ipus, tiles_per_ipu=4))
    x = graph.add_variable(shape, mapping=tp.mapping.BlocksByIpu(grid))
    return graph.get_tile_mapping(x).to_array()


@pytest.mark.parametrize("grid", [(4, 2, 2), (1, 8, 2), (2, 1, 3), (1, 1, 16), (1, 1, 1)])
def test_a_grid_gives_each_ipu_one_block_and_uses_all_its_tiles(grid):
    tiles = by_ipu([4 * parts for parts in grid], grid, 16)
    ipus = tiles[::4, ::4, ::4] // 4
    assert sorted(ipus.ravel()) == list(range(math.prod(grid)))
    assert (tiles // 4 == np.kron(ipus, np.ones((4, 4, 4), int))).all()
    assert (np.bincount(tiles.ravel()) == 16).all()


def test_the_ladder_runs_along_the_axis_with_the_most_ipus():
    assert (by_ipu((2, 4), (2, 4), 8) // 4).tolist() == [[0, 2, 4, 6], [1, 3, 5, 7]]


@pytest.mark.parametrize(("grid", "words"), [((4, 2), "needs 8 IPUs"), ((2,), "has 1 axes")])
def test_a_grid_of_ipus_must_suit_the_machine_and_the_shape(grid, words):
    with pytest.raises(tp.errors.MappingError, match=words):
        by_ipu((8, 8), grid, 4)
