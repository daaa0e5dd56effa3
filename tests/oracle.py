"""The oracle: the same operations, applied to NumPy arrays of element ids.

It is slow, short and plainly right, and shares no code with the product.
"""

import math
from dataclasses import dataclass

import attrs
import numpy as np

import tilepad as tp

MODES = ("constant", "edge", "reflect", "symmetric", "wrap")
NOWHERE = -1


def pad_axis(array, axis, low, high, mode, **kwargs):
    """`numpy.pad` on one axis, with a crop after it; for wrap, before it."""

    def crop(a):
        return a.take(range(max(-low, 0), a.shape[axis] + min(high, 0)), axis)

    def extend(a):
        widths = [(0, 0)] * a.ndim
        widths[axis] = (max(low, 0), max(high, 0))
        return np.pad(a, widths, mode, **kwargs)

    return extend(crop(array)) if mode == "wrap" else crop(extend(array))


def pad_array(array, widths, mode, **kwargs):
    for axis, (low, high) in enumerate(widths):
        array = pad_axis(array, axis, low, high, mode, **kwargs)
    return array


def random_widths(rng, shape, mode, most=4):
    widths = []
    for length in shape:
        low, high = (int(rng.integers(-2, most + 1)) for _ in range(2))
        left = length + min(low, 0) + min(high, 0)
        refused = (mode != "constant" and length == 0) or (mode == "wrap" and left <= 0)
        skip = refused or length + low + high < 0 or rng.random() < 0.25
        widths.append((0, 0) if skip else (low, high))
    return widths


def linear_tiles(size, tiles, grain, least, offset=0):
    grains = math.ceil(size / grain)
    per_tile = max(
        math.ceil(grains / tiles), math.ceil(grains / max(1, grains // -(-least // grain)))
    )
    used = math.ceil(grains / per_tile) if size else 0
    owner = np.empty(size, int)
    for i in range(used):
        owner[i * grains // used * grain : (i + 1) * grains // used * grain] = (i + offset) % tiles
    return owner


def block_tiles(shape, grid):
    owner = np.empty(shape, int)
    for tile, block in enumerate(np.ndindex(*grid)):
        cuts = zip(block, shape, grid, strict=True)
        owner[tuple(slice(i * n // p, (i + 1) * n // p) for i, n, p in cuts)] = tile
    return owner


def cyclic_tiles(shape, block_shape, tiles):
    owner = np.empty(shape, int)
    grid = [math.ceil(n / width) for n, width in zip(shape, block_shape, strict=True)]
    for number, block in enumerate(np.ndindex(*grid)):
        cuts = zip(block, block_shape, strict=True)
        owner[tuple(slice(i * width, (i + 1) * width) for i, width in cuts)] = number % tiles
    return owner


def as_intervals(owner, tiles):
    flat = np.ravel(owner)
    return [[(i, i + 1) for i in np.flatnonzero(flat == tile).tolist()] for tile in range(tiles)]


@dataclass
class Storage:
    """The arguments of `Stored`, with every axis counted from the front."""

    order: tuple | None = None
    group: tuple | None = None
    multiples: dict | None = None
    halo: tuple | None = None

    def lay_out(self, ids, tiles):
        """Each slot in stored order: the id in it or NOWHERE, and its nearest element's tile."""
        for axis, length in enumerate(ids.shape):
            nearest, is_element = self._along(axis, length, tiles)
            ids, tiles = ids.take(nearest, axis), tiles.take(nearest, axis)
            np.moveaxis(ids, axis, 0)[~is_element] = NOWHERE
        return self._in_order(ids), self._in_order(tiles)

    def _along(self, axis, length, tiles):
        width = self.halo[axis] if self.halo else 0
        unit = (self.multiples or {}).get(axis, 1)
        if self.group and self.group[0] == axis:
            unit = math.lcm(unit, self.group[1])
        slots = []
        for i in range(length):
            starts, ends = (
                not 0 <= j < length or (tiles.take(i, axis) != tiles.take(j, axis)).any()
                for j in (i - 1, i + 1)
            )
            slots += [(i, 0)] * (width * starts) + [(i, 1)] + [(i, 0)] * (width * ends)
        slots += [(length - 1, 0)] * (-length % unit)
        nearest, is_element = np.array(slots, int).reshape(-1, 2).T
        return nearest, is_element == 1

    def _in_order(self, array):
        order = list(self.order or range(array.ndim))
        if self.group:
            axis, size = self.group
            members = [array.take(range(m, array.shape[axis], size), axis) for m in range(size)]
            array, order = np.stack(members, -1), [*order, array.ndim]
        return array.transpose(order).ravel()

    def transposed(self, axes):
        """The same storage, for an array whose axis i is the old axis `axes[i]`."""
        new = list(axes).index
        return Storage(
            tuple(map(new, self.order or range(len(axes)))),
            self.group and (new(self.group[0]), self.group[1]),
            {new(axis): multiple for axis, multiple in (self.multiples or {}).items()},
            self.halo and tuple(self.halo[axis] for axis in axes),
        )


@dataclass
class Twin:
    """A tensor, and the ids of the elements that it should stand for."""

    tensor: tp.Tensor
    ids: np.ndarray


class World:
    """A random graph, and what should be true of each element in it."""

    def __init__(self, seed, dtype=None, ipus=1, **what_if):
        self.rng = np.random.default_rng(seed)
        self.tiles = ipus * int(self.rng.integers(1, 9))
        self.graph = tp.Graph(attrs.evolve(tp.Target.mk2(ipus, self.tiles // ipus), **what_if))
        self.dtype = np.dtype(dtype or self.pick(["uint8", "float16", "int32", "complex128"]))
        self.values, self.inputs, self.first_ids = [], {}, {}
        self.home = []
        """For each id: a tile, or (method, id of the element that it follows)."""

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def new_ids(self, values, homes):
        ids = len(self.values) + np.arange(values.size).reshape(values.shape)
        self.values += list(values.flat)
        self.home += list(homes)
        return ids

    def owner(self, element, *, settled=False):
        home = self.home[element]
        while isinstance(home, tuple):
            method, nearest = home
            if method == "ZERO":
                return 0
            if method == "LOCAL" and not settled:
                return NOWHERE
            home, settled = self.home[nearest], True
        return home

    def owners(self, ids):
        return np.array([self.owner(i) for i in ids.flat], int).reshape(ids.shape)

    def read(self, ids):
        return np.array(self.values, self.dtype)[ids]

    def random_mapping(self, shape):
        """A mapping, and the tile that it should give each element."""
        rng, tiles = self.rng, self.tiles
        match self.pick(
            ["linear", "linear", "blocks", "blocks", "cyclic", "tile", "array", "lists"]
        ):
            case "linear":
                grain, least, offset = (int(rng.integers(1, 6)) for _ in range(3))
                owner = linear_tiles(math.prod(shape), tiles, grain, least, offset)
                return tp.mapping.Linear(grain, least, offset), owner.reshape(shape)
            case "blocks":
                grid = [1] * len(shape)
                for axis in rng.permutation(len(shape)):
                    grid[axis] = int(rng.integers(1, min(3, tiles // math.prod(grid)) + 1))
                return tp.mapping.Blocks(grid), block_tiles(shape, grid)
            case "cyclic":
                block = rng.integers(1, 4, len(shape))
                return tp.mapping.BlockCyclic(block), cyclic_tiles(shape, block, tiles)
            case "tile":
                tile = int(rng.integers(tiles))
                return tile, np.full(shape, tile)
            case form:
                owner = np.asarray(rng.integers(tiles, size=shape))
                return (owner if form == "array" else as_intervals(owner, tiles)), owner

    def variable(self, shape=None):
        if shape is None:
            shape = tuple(self.rng.integers(1, 7, self.pick([0, 1, 2, 2, 3, 3, 4])).tolist())
        mapping, owner = self.random_mapping(shape)
        tensor = self.graph.add_variable(shape, self.dtype, mapping=mapping)
        self.inputs[tensor] = np.asarray(self.rng.integers(1, 100, shape)).astype(self.dtype)
        self.first_ids[tensor] = len(self.values)
        return Twin(tensor, self.new_ids(self.inputs[tensor], owner.flat))

    def remap(self, twin):
        mapping, owner = self.random_mapping(twin.ids.shape)
        self.graph.set_tile_mapping(twin.tensor, mapping)
        for element, tile in zip(twin.ids.flat, owner.flat, strict=True):
            self.home[element] = tile

    def result_mapping(self, like):
        """A mapping for a result of the shape of `like`, and the homes of its elements."""
        if self.rng.random() < 0.25:
            return tp.mapping.Like(like.tensor), [("EDGE", i) for i in like.ids.flat]
        mapping, owner = self.random_mapping(like.ids.shape)
        return mapping, list(owner.flat)

    def pad(self, twin):
        mode = self.pick(MODES)
        if mode == "constant" and twin.ids.size == 0:
            return twin
        widths = random_widths(self.rng, twin.ids.shape, mode, most=self.pick([2, 2, 9]))
        if mode != "constant":
            return Twin(tp.pad(twin.tensor, widths, mode), pad_array(twin.ids, widths, mode))
        if pad_array(twin.ids, widths, mode).size == 0:
            return twin
        method, value = self.pick(["ZERO", "EDGE", "LOCAL", "tensor"]), int(self.rng.integers(100))
        if method == "tensor":
            scalar = self.variable((1,))
            ids = pad_array(twin.ids, widths, mode, constant_values=scalar.ids[0])
            return Twin(tp.pad(twin.tensor, widths, constant_values=scalar.tensor), ids)
        ids = twin.ids
        for axis, (low, high) in enumerate(widths):
            nearest = pad_axis(ids, axis, low, high, "edge")
            ids = pad_axis(ids, axis, low, high, "constant", constant_values=-1)
            homes = [(method, i) for i in nearest[ids < 0]]
            ids[ids < 0] = self.new_ids(np.full(len(homes), value), homes)
        padded = tp.pad(twin.tensor, widths, constant_values=value, mapping_method=method)
        return Twin(padded, ids)

    def rearrange(self, twin):
        """A random view in which no element appears twice."""
        rng, (tensor, ids) = self.rng, (twin.tensor, twin.ids)
        match self.pick(["index", "index", "transpose", "flip", "reshape", "reshape", "squeeze"]):
            case "index":
                key = [self._random_index(length) for length in ids.shape]
                key.insert(rng.integers(len(key) + 1), self.pick([None, ..., ...]))
                return Twin(tensor[tuple(key)], np.asarray(ids[tuple(key)]))
            case "transpose":
                order = rng.permutation(ids.ndim)
                return Twin(tensor.transpose(order), ids.transpose(order))
            case "flip":
                axes = tuple(np.flatnonzero(rng.random(ids.ndim) < 0.5).tolist())
                return Twin(tensor.flip(axes), np.asarray(np.flip(ids, axes)))
            case "reshape" if ids.size:
                shape, left = [], ids.size
                for _ in range(rng.integers(3)):
                    shape.append(self.pick([n for n in range(1, left + 1) if left % n == 0]))
                    left //= shape[-1]
                return Twin(tensor.reshape(*shape, -1), ids.reshape(*shape, -1))
        return Twin(tensor.squeeze(), ids.squeeze())

    def view(self, twin):
        """Any random view or pad."""
        tensor, ids = twin.tensor, twin.ids
        match self.pick(["pad", "pad", "concat", "broadcast", "other", "other", "other"]):
            case "pad" if ids.size < 300:
                return self.pad(twin)
            case "concat" if ids.ndim and ids.size < 300:
                axis = int(self.rng.integers(ids.ndim))
                other = self.variable(ids.shape) if self.rng.random() < 0.5 else twin
                joined = np.concatenate([ids, other.ids], axis)
                return Twin(tp.concat([tensor, other.tensor], axis), joined)
            case "broadcast" if ids.ndim < 4 and ids.size < 300:
                shape = (2, *(3 if n == 1 else n for n in ids.shape))
                return Twin(tensor.broadcast_to(shape), np.broadcast_to(ids, shape))
        return self.rearrange(twin)

    def chain(self, twin, step, most=5):
        for _ in range(self.rng.integers(most + 1)):
            twin = step(twin)
        return twin

    def _random_index(self, length):
        if length and self.rng.random() < 0.15:
            return int(self.rng.integers(-length, length))
        step = self.pick([1, 1, 1, 2, 3, -1, -2])
        ends = [self.pick([None, None, 1]), self.pick([None, None, -1, length + 3])]
        return slice(*(ends if step > 0 else ends[::-1]), step)

    def traffic(self, reads):
        """Bytes sent and received by each tile in a step that makes these (tile, id) reads."""
        remote = {(t, i) for t, i in reads if self.owner(i) not in (t, NOWHERE)}
        received = np.bincount([t for t, _ in remote], minlength=self.tiles)
        sent = np.bincount([self.owner(i) for i in {i for _, i in remote}], minlength=self.tiles)
        return np.array([sent, received]) * self.dtype.itemsize


@dataclass
class Held:
    """How a variable or a result should lie in memory."""

    ids: np.ndarray
    """Its elements, in the shape that `storage` was given for."""
    storage: Storage
    slot_tiles: np.ndarray | None = None
    """Under `Linear`, the tile of each slot. Otherwise slack goes with its nearest element."""


class StoredWorld(World):
    """One whose tensors have random storage."""

    def __init__(self, seed, dtype=None, ipus=1, halos=True, groups=True):
        super().__init__(seed, dtype, ipus)
        self.held, self.halos, self.groups = {}, halos, groups

    def random_storage(self, rank, halo):
        rng, storage = self.rng, Storage()
        if rng.random() < 0.7:
            storage.order = tuple(rng.permutation(rank).tolist())
        if self.groups and rank and rng.random() < 0.4:
            storage.group = int(rng.integers(rank)), int(rng.integers(1, 5))
        if rng.random() < 0.5:
            storage.multiples = {
                a: self.pick([1, 2, 3, 8]) for a in range(rank) if rng.random() < 0.5
            }
        if halo:
            grouped = storage.group and storage.group[0]
            storage.halo = tuple(
                0 if a == grouped else self.pick([0, 1, 1, 2]) for a in range(rank)
            )
        return storage

    def stored_mapping(self, ids, like=None):
        """A `Stored` for these elements, their homes, and how they should lie."""
        mapping, owner = self.random_mapping(ids.shape)
        homes, slot_tiles = list(owner.flat), None
        if like is not None and self.rng.random() < 0.3:
            mapping, homes = tp.mapping.Like(like.tensor), [("EDGE", i) for i in like.ids.flat]
        halo = self.halos and isinstance(mapping, tp.mapping.Blocks) and self.rng.random() < 0.7
        storage = self.random_storage(ids.ndim, halo)
        if isinstance(mapping, tp.mapping.Linear):
            slots, _ = storage.lay_out(ids, owner)
            rule = mapping.grain, mapping.min_elements, mapping.offset
            slot_tiles = linear_tiles(len(slots), self.tiles, *rule)
            tile_of = dict(zip(slots, slot_tiles, strict=True))
            homes = [tile_of[i] for i in ids.flat]
        return tp.mapping.Stored(mapping, **vars(storage)), homes, Held(ids, storage, slot_tiles)

    def made(self, make, values, like=None):
        """The tensor that `make(mapping)` gives, stored at random. It should hold `values`."""
        ids = self.new_ids(values, [NOWHERE] * values.size)
        mapping, homes, held = self.stored_mapping(ids, like)
        twin = Twin(make(mapping), ids)
        self.settle(twin.tensor, ids, homes, held)
        return twin

    def settle(self, tensor, ids, homes, held):
        self.held[tensor] = held
        for element, home in zip(ids.flat, homes, strict=True):
            self.home[element] = home

    def variable(self, shape=None, like=None):
        if shape is None:
            shape = tuple(self.rng.integers(1, 7, self.pick([0, 1, 2, 2, 3, 3, 4])).tolist())
        values = np.asarray(self.rng.integers(1, 100, shape)).astype(self.dtype)
        add = self.graph.add_variable
        twin = self.made(lambda mapping: add(shape, self.dtype, mapping=mapping), values, like)
        self.inputs[twin.tensor] = values
        return twin

    def transposed(self, twin):
        axes = self.rng.permutation(twin.ids.ndim).tolist()
        return Twin(twin.tensor.transpose(axes), twin.ids.transpose(axes)), axes

    def reshaped(self, twin):
        shape, left = [], twin.ids.size
        for _ in range(self.rng.integers(3)):
            shape.append(self.pick([n for n in range(1, left + 1) if left % n == 0]))
            left //= shape[-1]
        return Twin(twin.tensor.reshape(*shape, left), twin.ids.reshape(*shape, left))

    def memories(self, tensor):
        """For each tile, what is at each address from its base: an id, or NOWHERE."""
        held = self.held[tensor]
        slots, tiles = held.storage.lay_out(held.ids, self.owners(held.ids))
        tiles = tiles if held.slot_tiles is None else held.slot_tiles
        return [slots[tiles == tile] for tile in range(self.tiles)]

    def bytes_held(self, tensors):
        slots = [[len(memory) for memory in self.memories(tensor)] for tensor in tensors]
        return np.sum(slots, axis=0) * self.dtype.itemsize
