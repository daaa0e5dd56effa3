"""`Stored`: random storage against the oracle, bad input, and huge tensors."""

import itertools
import pickle

import numpy as np
import pytest

import tilepad as tp
from tests.internals import buffer_of
from tests.oracle import NOWHERE, Held, Storage, StoredWorld, Twin, block_tiles, pad_array
from tilepad.errors import MappingError
from tilepad.graph import recorder_of
from tilepad.mapping import BlockCyclic, Blocks, Like, Linear, Planned, Stored
from tilepad.mapping.locate import locate
from tilepad.views import boxes, flat
from tilepad.views.boxes import COUNT, HEAD, OFFSET, OWNER, PITCH, PLACE, STEP

WIDEST_VECTOR_BYTES = 16


def located(tensor, mappings):
    """The tile and the address of each element, in row-major order."""
    buffer = buffer_of(tensor)
    layout = recorder_of(tensor.graph).placement(mappings).layouts([buffer])[buffer]
    tiles, addresses = np.full((2, tensor.size), NOWHERE)
    whole = flat.flatten(boxes.whole(tensor.shape), tensor.shape)
    for piece in itertools.chain.from_iterable(locate(whole, layout)):
        indices = np.indices(piece[1:, COUNT]).reshape(len(piece) - 1, -1).T
        places = piece[HEAD, PLACE] + indices @ piece[1:, PITCH]
        tiles[places] = piece[HEAD, OWNER]
        addresses[places] = piece[HEAD, OFFSET] + indices @ piece[1:, STEP]
    return tiles, addresses


def check_tiles(world, twin):
    found, owners = world.graph.get_tile_mapping(twin.tensor), world.owners(twin.ids)
    np.testing.assert_array_equal(found.to_array(), owners)
    counts = np.bincount(owners[owners >= 0], minlength=world.tiles)
    np.testing.assert_array_equal(found.elements_per_tile, counts)
    for tile in range(world.tiles):
        edges = np.flatnonzero(np.diff(owners.ravel() == tile, prepend=False, append=False))
        assert found.intervals(tile) == list(zip(edges[::2], edges[1::2], strict=True))


def check_addresses(world, twin, mappings=None):
    tiles, addresses = located(twin.tensor, mappings)
    np.testing.assert_array_equal(tiles, world.owners(twin.ids).ravel())
    address_of, end = dict(zip(twin.ids.flat, addresses, strict=True)), 0
    for memory in world.memories(twin.tensor):
        if bases := {address_of[i] - at for at, i in enumerate(memory) if i != NOWHERE}:
            (base,) = bases
            assert base >= end
            assert base * world.dtype.itemsize % WIDEST_VECTOR_BYTES == 0
            end = base + len(memory)


def check_memory(world, profile, results=()):
    held = profile.memory_bytes
    np.testing.assert_array_equal(held["variables"], world.bytes_held(world.inputs))
    np.testing.assert_array_equal(held["results"], world.bytes_held(results) if results else 0)


def check_traffic(world, profile, reads):
    found = [profile.bytes_sent, profile.bytes_received]
    np.testing.assert_array_equal(found, world.traffic(reads))


def copied(world, src):
    def copy(mapping):
        return tp.ops.copy(src.tensor, mapping=mapping)

    return world.made(copy, world.read(src.ids), like=src)


@pytest.mark.parametrize("seed", range(300))
def test_copy_of_a_random_view(seed):
    world = StoredWorld(seed, ipus=1 + seed % 2)
    x = world.variable()
    src = world.chain(x, world.view, most=4)
    y = copied(world, src)

    result = tp.run(world.graph, world.inputs)

    for twin in (x, src, y):
        np.testing.assert_array_equal(result[twin.tensor], world.read(twin.ids), strict=True)
        check_tiles(world, twin)
    check_addresses(world, x)
    check_addresses(world, y)
    check_traffic(world, result.profile, zip(world.owners(y.ids).flat, src.ids.flat, strict=True))
    check_memory(world, result.profile, [y.tensor])


@pytest.mark.parametrize("shape", [(), (1,), (1, 1), (0,), (3, 0), (0, 2, 3)])
@pytest.mark.parametrize("seed", range(10))
def test_tensors_of_one_element_or_none(seed, shape):
    world = StoredWorld(seed)
    x = world.variable(shape)
    y = copied(world, x)
    result = tp.run(world.graph, world.inputs)
    np.testing.assert_array_equal(result[y.tensor], world.read(y.ids), strict=True)
    for twin in (x, y):
        check_tiles(world, twin)
        check_addresses(world, twin)
    check_memory(world, result.profile, [y.tensor])


@pytest.mark.parametrize("seed", range(200))
def test_storage_given_later_to_a_whole_view(seed):
    world = StoredWorld(seed)
    x = whole = world.variable()
    y = copied(world, x)
    if world.rng.random() < 0.5:
        whole = world.reshaped(whole)
    if world.rng.random() < 0.6:
        whole, _ = world.transposed(whole)
    mapping, homes, held = world.stored_mapping(whole.ids)
    world.settle(x.tensor, whole.ids, homes, held)

    profile = tp.simulate(world.graph, {whole.tensor: mapping})

    check_addresses(world, x, {whole.tensor: mapping})
    world.graph.set_tile_mapping(whole.tensor, mapping)
    assert tp.simulate(world.graph) == profile
    for twin in (x, whole, y):
        check_tiles(world, twin)
    check_addresses(world, y)
    check_traffic(world, profile, zip(world.owners(y.ids).flat, x.ids.flat, strict=True))
    check_memory(world, profile, [y.tensor])


@pytest.mark.parametrize("form", ["like", "snapshot", "pickle"])
@pytest.mark.parametrize("seed", range(60))
def test_like_and_snapshots_bring_the_storage(seed, form):
    world = StoredWorld(seed)
    x = world.variable()
    y = world.variable(x.ids.shape)
    source, axes = world.transposed(x)
    mapping = Like(source.tensor) if form == "like" else world.graph.get_tile_mapping(source.tensor)
    mapping = pickle.loads(pickle.dumps(mapping)) if form == "pickle" else mapping

    world.graph.set_tile_mapping(y.tensor.transpose(axes), mapping)
    z = tp.ops.copy(source.tensor, mapping=mapping)

    held, homes = world.held[x.tensor], world.owners(x.ids).ravel()
    world.settle(y.tensor, y.ids, homes, Held(y.ids, held.storage, held.slot_tiles))
    z = Twin(z, world.new_ids(world.read(source.ids), world.owners(source.ids).flat))
    world.held[z.tensor] = Held(z.ids, held.storage.transposed(axes), held.slot_tiles)
    check_addresses(world, y)
    check_addresses(world, z)
    check_memory(world, tp.simulate(world.graph), [z.tensor])


@pytest.mark.parametrize("seed", range(100))
def test_mapping_a_part_keeps_the_storage(seed):
    world = StoredWorld(seed, halos=False)
    x = world.variable(world.pick([(5, 6, 4), (7, 9), (13,)]))
    y = copied(world, x)
    for _ in range(world.pick([1, 2])):
        part = world.chain(x, world.rearrange)
        if 0 < part.ids.size < x.ids.size:
            world.remap(part)
            world.held[x.tensor].slot_tiles = None
    profile = tp.simulate(world.graph)
    for twin in (x, y):
        check_tiles(world, twin)
        check_addresses(world, twin)
    check_traffic(world, profile, zip(world.owners(y.ids).flat, x.ids.flat, strict=True))
    check_memory(world, profile, [y.tensor])


@pytest.mark.parametrize("seed", range(100))
def test_copy_into_a_part(seed):
    world = StoredWorld(seed, ipus=1 + seed % 2)
    x = world.variable((5, 6, 4))
    dst = world.chain(x, world.rearrange)
    src = world.variable(dst.ids.shape)
    if world.rng.random() < 0.4:
        src = Twin(dst.tensor.flip(), np.asarray(np.flip(dst.ids)))
    tp.ops.copy(src.tensor, dst.tensor)

    result = tp.run(world.graph, world.inputs)

    expected = np.array(world.values, world.dtype)
    expected[dst.ids] = world.read(src.ids)
    np.testing.assert_array_equal(result[x.tensor], expected[x.ids])
    check_traffic(world, result.profile, zip(world.owners(dst.ids).flat, src.ids.flat, strict=True))
    check_memory(world, result.profile)


@pytest.mark.parametrize("seed", range(100))
def test_arithmetic_on_two_views(seed):
    world = StoredWorld(seed, "float16", ipus=1 + seed % 2)
    a = world.chain(world.variable(), world.view, most=2)
    b = world.variable(tuple(world.pick([n, n, 1]) for n in a.ids.shape))
    values = np.asarray(world.read(a.ids) + world.read(b.ids))
    y = world.made(lambda mapping: tp.ops.add(a.tensor, b.tensor, mapping=mapping), values, a)

    result = tp.run(world.graph, world.inputs)

    np.testing.assert_array_equal(result[y.tensor], values, strict=True)
    tiles = world.owners(y.ids)
    reads = [*np.broadcast(tiles, a.ids), *np.broadcast(tiles, b.ids)]
    check_traffic(world, result.profile, reads)


def slide(kind, x, weights, mapping):
    if kind == "stencil":
        return tp.ops.stencil(x, weights, mapping=mapping)
    return tp.ops.max_pool(x, weights.shape, stride=1, mapping=mapping)


@pytest.mark.parametrize("kind", ["stencil", "pool"])
@pytest.mark.parametrize("seed", range(80))
def test_windows_over_a_padded_tensor(seed, kind):
    world = StoredWorld(seed, "float32", ipus=1 + seed % 2)
    x = world.variable(tuple(world.rng.integers(3, 9, world.pick([2, 3])).tolist()))
    mode, widths = world.pick(["edge", "wrap", "reflect"]), [(0, 0), (1, 1), (1, 1)][-x.ids.ndim :]
    weights = np.ones((3, 3)) if kind == "pool" else world.pick([np.eye(3), 1 - np.eye(3)])
    windows = np.lib.stride_tricks.sliding_window_view(
        pad_array(x.ids, widths, mode), (3, 3), (-2, -1)
    )
    read = windows[..., weights != 0]
    values = world.read(read).sum(-1) if kind == "stencil" else world.read(read).max(-1)
    padded = tp.pad(x.tensor, widths, mode)
    y = world.made(lambda mapping: slide(kind, padded, weights, mapping), values, like=x)

    result = tp.run(world.graph, world.inputs)

    np.testing.assert_array_equal(result[y.tensor], values, strict=True)
    check_addresses(world, y)
    check_traffic(world, result.profile, np.broadcast(world.owners(y.ids)[..., None], read))
    check_memory(world, result.profile, [y.tensor])


@pytest.mark.parametrize("kind", ["stencil", "pool", "conv"])
@pytest.mark.parametrize("seed", range(30))
def test_ghost_cells_change_no_value_and_no_payload(seed, kind):
    world = StoredWorld(seed, "float32", ipus=1 + seed % 2)
    graph, rng = world.graph, world.rng
    shape, grid = (2, 3, *rng.integers(4, 12, 2).tolist()), [1, 1, 1, 1]
    for axis in rng.permutation([2, 3]):
        grid[axis] = int(rng.integers(1, min(3, world.tiles // np.prod(grid)) + 1))
    storage = world.random_storage(4, halo=True)
    storage.halo = tuple(2 * width for width in storage.halo)
    x = graph.add_variable(shape, mapping=Stored(Blocks(grid), **vars(storage)))
    padded = tp.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], world.pick(["constant", "edge", "wrap"]))
    if kind == "conv":
        y = tp.ops.conv(
            padded, rng.integers(3, size=(3, 3, 3, 3)).astype("float32"), mapping=Like(x)
        )
    else:
        y = slide(kind, padded, np.ones((3, 3)), Like(x))
    inputs = {x: rng.integers(9, size=shape).astype("float32")}

    ghosted = tp.run(graph, inputs)
    graph.set_tile_mapping(x, block_tiles(shape, grid))
    plain = tp.run(graph, inputs)

    np.testing.assert_array_equal(ghosted[y], plain[y])
    np.testing.assert_array_equal(ghosted.profile.bytes_sent, plain.profile.bytes_sent)
    np.testing.assert_array_equal(ghosted.profile.bytes_received, plain.profile.bytes_received)


def test_the_oracle_on_a_case_worked_by_hand():
    ids, tiles = np.arange(6).reshape(2, 3), np.array([[0, 0, 1], [0, 0, 1]])
    slots, owners = Storage(order=(1, 0), group=(1, 2)).lay_out(ids, tiles)
    assert slots.tolist() == [0, 1, 3, 4, 2, -1, 5, -1]
    assert owners.tolist() == [0, 0, 0, 0, 1, 1, 1, 1]
    slots, owners = Storage(halo=(1,)).lay_out(ids[0], tiles[0])
    assert slots.tolist() == [-1, 0, 1, -1, -1, 2, -1]
    assert owners.tolist() == [0, 0, 0, 0, 1, 1, 1]


def test_a_snapshot_of_a_view_that_is_row_major_keeps_the_storage_beneath_it(graph):
    x = graph.add_variable((6, 8), mapping=Stored(Blocks(), order=(1, 0)))
    before = graph.get_tile_mapping(x)
    graph.set_tile_mapping(x.T, graph.get_tile_mapping(x.T))
    assert graph.get_tile_mapping(x) == before


def test_slack_stays_where_linear_put_it_under_a_transpose(graph):
    x = graph.add_variable((2, 3), "uint8", mapping=Stored(Linear(1, 1), multiples={1: 8}))
    tp.ops.copy(x.T, mapping=Like(x.T))
    assert tp.simulate(graph).memory_bytes["results"].tolist() == [4, 4, 4, 4]


def test_ghost_cells_move_with_a_whole_block():
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=5))
    x = graph.add_variable((4, 6), "uint8", mapping=Stored(Blocks((2, 2)), halo=1))
    graph.set_tile_mapping(x[:2, :3], 4)
    assert tp.simulate(graph).peak_bytes.tolist() == [0, 20, 20, 20, 20]


@pytest.mark.parametrize(
    ("argument", "values"),
    {
        "order": [(0, 0), (0, 2), (1, -1), (0, 1, 2), (), "ab", 1.5],
        "group": [(0, 0), (0, -4), (2, 2), 3, (0, 1, 2), (0, 1.5), (0, 10**12), (0, 10**30)],
        "multiples": [8, {0: 0}, {2: 8}, {0: 2.5}, {1: 2, -1: 4}, {0: 10**12}, {0: 10**30}],
        "halo": [-1, (1, -1), (1,), (1, 1, 1), 1.5, "a", 10**6, 10**30],
    }.items(),
)
@pytest.mark.parametrize("form", ["blocks", "like", "planned"])
def test_a_bad_argument_is_named_and_changes_nothing(graph, form, argument, values):
    x, leader = (graph.add_variable((6, 8), mapping=Blocks()) for _ in range(2))
    tp.ops.copy(x)
    before, tiles = tp.simulate(graph), {"blocks": Blocks(), "like": Like(leader)}
    calls = [
        lambda mapping: graph.add_variable((6, 8), mapping=mapping),
        lambda mapping: tp.ops.copy(x, mapping=mapping),
        lambda mapping: graph.set_tile_mapping(x, mapping),
        lambda mapping: tp.simulate(graph, {x: mapping}),
    ]
    for call, value in itertools.product(calls, values):
        with pytest.raises(tp.TilepadError, match=argument):
            call(Stored(tiles.get(form, Planned()), **{argument: value}))
    assert tp.simulate(graph) == before


@pytest.mark.parametrize("tiles", [Linear(), BlockCyclic((1, 1)), np.eye(6, 8, dtype=int)])
def test_ghost_cells_need_blocks(graph, tiles):
    x = graph.add_variable((6, 8), name="x")
    before = tp.simulate(graph)
    with pytest.raises(MappingError, match=r"'x'.*halo=.*one block a tile"):
        graph.set_tile_mapping(x, Stored(tiles, halo=1))
    assert tp.simulate(graph) == before


def test_ghost_cells_need_a_leader_that_stays_in_blocks(graph):
    leader = graph.add_variable((6, 8), mapping=Blocks())
    graph.add_variable((6, 8), mapping=Stored(Like(leader), halo=1))
    before = tp.simulate(graph)
    with pytest.raises(MappingError, match=r"halo=.*one block a tile"):
        tp.simulate(graph, {leader: BlockCyclic((1, 1))})
    assert tp.simulate(graph) == before


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[1:],
        lambda x: x[0].broadcast_to((6, 8)),
        lambda x: tp.pad(x, 1),
        lambda x: tp.pad(x, ((1, -1), (0, 0)), "edge"),
        lambda x: tp.concat([x[3:], x[:3]], 0),
        lambda x: x.T.reshape(4, 12),
    ],
)
def test_storage_is_for_a_whole_variable(graph, view):
    x = graph.add_variable((6, 8), name="x")
    before = tp.simulate(graph)
    with pytest.raises(MappingError, match=r"'x' by Stored.*map the variable itself"):
        graph.set_tile_mapping(view(x), Stored(multiples={1: 16}))
    assert tp.simulate(graph) == before


@pytest.mark.parametrize(
    ("mapping", "slots"),
    [
        (Stored(order=(1, 0)), 40_000 * 50_001),
        (Stored(multiples={-1: 8}), 40_000 * 50_008),
        (Stored(group=(1, 16)), 40_000 * 50_016),
        (Stored(Blocks(), order=(1, 0), multiples={0: 7}), 40_005 * 50_001),
        (Stored(Blocks((100, 200)), halo=1), 40_200 * 50_401),
    ],
)
def test_billions_of_elements(mapping, slots):
    graph = tp.Graph(tp.Target.mk2(16))
    x = graph.add_variable((40_000, 50_001), "uint8", mapping=mapping)
    _ = x.T + 1
    profile = tp.simulate(graph)
    assert graph.get_tile_mapping(x.T).elements_per_tile.sum() == x.size
    assert (profile.memory_bytes["variables"] + profile.memory_bytes["results"]).sum() == 2 * slots
    assert not profile.bytes_received.any()


def test_one_row_of_a_huge_column_major_tensor_can_be_mapped(graph):
    x = graph.add_variable((40_000, 50_000), mapping=Stored(order=(1, 0)))
    graph.set_tile_mapping(x[0], 3)
    expected = [499_987_500, 499_987_500, 499_987_500, 500_037_500]
    assert graph.get_tile_mapping(x).elements_per_tile.tolist() == expected


@pytest.mark.parametrize(
    "call",
    [
        lambda graph, x, cyclic: graph.add_variable((6, 8), mapping=Stored(Like(cyclic), halo=1)),
        lambda graph, x, cyclic: tp.ops.copy(x, mapping=Stored(Like(cyclic), halo=1)),
        lambda graph, x, cyclic: graph.set_tile_mapping(x, Stored(Like(cyclic), halo=1)),
        lambda graph, x, cyclic: graph.set_tile_mapping(x[0], 3),
        lambda graph, x, cyclic: graph.set_tile_mapping(graph.tensors[-1][0], 3),
    ],
)
def test_ghost_cells_round_no_block_are_refused_at_once(graph, call):
    x = graph.add_variable((6, 8), mapping=Stored(Blocks((2, 2)), halo=1))
    cyclic = graph.add_variable((6, 8), mapping=BlockCyclic((1, 3)))
    graph.add_variable((6, 8), mapping=Like(x))
    before = tp.simulate(graph)
    with pytest.raises(MappingError, match=r"halo=.*one block a tile"):
        call(graph, x, cyclic)
    assert tp.simulate(graph) == before


@pytest.mark.parametrize("seed", range(40))
def test_a_planned_tensor_may_have_ghost_cells(seed):
    world = StoredWorld(seed)
    mapping = Stored(Planned(), halo=1)
    x = world.graph.add_variable(world.rng.integers(3, 9, 4), mapping=mapping)
    y = tp.ops.sum(x, 1, mapping=mapping)
    result = tp.run(world.graph, {x: np.ones(x.shape, "float32")})
    np.testing.assert_array_equal(result[y], x.shape[1])
    assert result.profile.memory_bytes["variables"].sum() > 4 * x.size
