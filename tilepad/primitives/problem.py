"""A sum of products, as the planner sees it: a convolution or a matrix product."""

import enum
import functools
import math
from typing import Any, ClassVar

import attrs
import numpy as np

from tilepad.dtypes import Array, DType
from tilepad.mapping.grids import even_cuts, nested_tiles
from tilepad.primitives.windows import Window
from tilepad.views.boxes import Ints, ints, product
from tilepad.views.nodes import Shape
from tilepad_simulator import Target
from tilepad_simulator.kernels import (
    HALF_UNIT,
    NARROW_BYTES,
    PASS_BYTES,
    Number,
    Operation,
    Products,
    elementwise_cycles,
    partials_cast_cycles,
    product_cycles,
)

_WORD_BYTES = 4


class Role(enum.Enum):
    """Which operands an axis of the work runs along."""

    POSITION = "left"
    CHANNEL = "right"
    GROUP = "both"
    SUMMED = "both, and not the result"


@attrs.frozen
class Sample:
    """Some elements of an operand."""

    places: Ints = attrs.field(eq=np.ndarray.tobytes)
    """Where each is in the box: -1 along an axis that the operand does not have."""
    ipus: Ints = attrs.field(eq=np.ndarray.tobytes)
    """Which IPU holds each."""
    most_tiles: int
    """The most tiles of one IPU that hold any."""


@attrs.frozen
class Misfit:
    """How an operand's storage differs from what the kernel reads."""

    axis: int | None
    """The axis of the box that is innermost in it. None for one of the kernel's."""
    is_transposed: bool
    shifting: float
    """The cycles for each element that its misalignment costs."""


@attrs.frozen(kw_only=True, cache_hash=True)
class Problem:
    """The work as a box: the result's axes, and then those that are summed."""

    shape: Shape
    roles: tuple[Role, ...]
    names: tuple[str, ...]
    window: Window
    """How the left operand slides along the axes before the last."""
    number: Number
    partials: Number
    itemsize: int
    """Of an operand."""
    result_itemsize: int
    has_bias: bool = False
    lays_out_right: bool = False
    """Whether the right operand goes where the plan puts it: with the tiles that use it."""
    samples: tuple[Sample | None, Sample | None] = (None, None)
    """With several IPUs, for each operand that the plan does not lay out."""
    fills_unit: bool = True
    """Whether channels are cut only at multiples of the matrix unit's size."""
    misfits: tuple[Misfit | None, Misfit | None] = (None, None)
    slabs: tuple[int, ...] = ()
    """The channels that each tile holds of each activation, if they are innermost in blocks, or 0."""
    activations: ClassVar[int] = 1
    """How many operands, from the left, have a vector of channels at each place along `field_axes`."""

    @property
    def field_axes(self) -> list[int]:
        """Batch and space, or the rows of a matrix, outermost first."""
        return [axis for axis, role in enumerate(self.roles) if role is Role.POSITION]

    @property
    def partial_itemsize(self) -> int:
        return self.partials.value or self.itemsize

    @property
    def partial_dtype(self) -> DType:
        return np.dtype(f"u{self.partial_itemsize}")

    @property
    def macs(self) -> int:
        return math.prod(self.shape) * math.prod(self.window.kernel)

    @property
    def is_thin(self) -> bool:
        """Whether it has so few channels that half of the matrix unit might be idle."""
        outputs = self.extent(ints([self.shape]), Role.CHANNEL)[0]
        return bool(outputs < 2 * HALF_UNIT or self.shape[-1] * self.itemsize < 2 * PASS_BYTES)

    def extent(self, counts: Ints, *roles: Role) -> Ints:
        return product(counts, [a for a, role in enumerate(self.roles) if role in roles])

    @functools.cached_property
    def result_rank(self) -> int:
        return self.roles.index(Role.SUMMED)

    def result_sizes(self, counts: Ints) -> Ints:
        return product(counts, range(self.result_rank))

    def in_rounds(self, counts: Ints, rounds: Ints) -> Ints:
        """What one of their `rounds` takes of each block."""
        part = counts.copy("K")
        along = np.arange(len(counts)), self.round_axes(counts)
        part[along] = -(-counts[along] // rounds)
        return part

    def round_axes(self, counts: Ints) -> Ints:
        """For each block, the axis that its rounds share out: the longest that is summed."""
        if self.result_rank == len(self.shape) - 1:
            return np.full(len(counts), self.result_rank)
        return ints(self.result_rank + counts[:, self.result_rank :].argmax(axis=1))

    def can_split_sum(self, grids: Ints) -> Array:
        """Part of a conv's sum is a run of input channels only within one group."""
        axes = [axis for axis, role in enumerate(self.roles) if role is Role.GROUP]
        groups = product(-(-ints(self.shape)[axes] // grids[:, axes]), range(len(axes)))
        return np.asarray((groups == 1) | (not self.window.rank))

    def allowed(self, grids: Ints) -> Ints:
        is_allowed = self.can_split_sum(grids) | (grids[:, -1] == 1)
        return grids if is_allowed.all() else ints(grids.T[:, is_allowed].copy().T)

    def spans(self, counts: Ints) -> Ints:
        """The blocks as the left operand has them, halos included."""
        spans = counts.copy("K")
        spans[:, :-1] = self.window.reach(counts[:, :-1])
        return spans

    def operand_sizes(self, counts: Ints) -> tuple[Ints, Ints]:
        """The elements of the left and of the right operand that each block reads."""
        left = self.extent(self.spans(counts), Role.POSITION, Role.GROUP, Role.SUMMED)
        right = self.extent(counts, Role.CHANNEL, Role.GROUP, Role.SUMMED)
        return left, right * math.prod(self.window.kernel)

    def workspace_sizes(self, counts: Ints) -> Ints:
        """The elements that each block's kernel holds beside its operands and its sums."""
        return np.zeros(len(counts), np.int64)

    def channels(self, counts: Ints) -> tuple[Ints, Ints]:
        """How many elements of each operand a block takes in one stretch, if it lies as is usual."""
        row = counts[:, -1] * (self.extent(counts, Role.GROUP) if self.window.rank else 1)
        return row, row

    @property
    def grains(self) -> Shape:
        """Cuts fall at multiples of these, so that only an axis's end leaves the unit part empty."""
        has_unit = self.fills_unit and self.number is not Number.INTEGER
        sizes = (
            {Role.CHANNEL: HALF_UNIT, Role.SUMMED: PASS_BYTES // self.itemsize} if has_unit else {}
        )
        if has_unit and self.window.rank:  # Groups of few channels share a vector.
            sizes[Role.GROUP] = max(1, NARROW_BYTES // max(1, self.shape[-1] * self.itemsize))
        last = {role: axis for axis, role in enumerate(self.roles)}
        grains = [sizes.get(r, 1) if last[r] == axis else 1 for axis, r in enumerate(self.roles)]
        for axis in (m.axis for m in self.misfits if m and m.axis is not None and has_unit):
            grains[axis] = max(
                grains[axis], _WORD_BYTES // self.itemsize
            )  # Cuts fall between words.
        return tuple(grains)

    def product_cycles(self, target: Target, counts: Ints) -> Ints:
        """For blocks of the box, with a row of `counts` each."""
        options = self.arrangements(counts)
        cycles = (product_cycles(target, self.number, self.partials, work) for work in options)
        return functools.reduce(np.minimum, cycles)

    def arrangements(self, counts: Ints) -> list[Products]:
        """The ways in which a kernel may take those blocks."""
        positions, channels = (self.extent(counts, role) for role in (Role.POSITION, Role.CHANNEL))
        window = self.window
        sliding = counts[:, -1 - window.rank : -1]
        work = Products(
            groups=self.extent(counts, Role.GROUP),
            positions=positions,
            rows=positions // (sliding.max(axis=1) if window.rank else positions),
            channels=channels,
            summed=counts[:, -1],
            kernel=window.kernel,
            is_grouped=bool(self.extent(ints([self.shape]), Role.GROUP)[0] > 1),
        )
        if window.rank:
            stride, dilation = window.stride[-1], window.dilation[-1]
            return [attrs.evolve(work, width=sliding[:, -1], stride=stride, dilation=dilation)]
        swapped = attrs.evolve(work, positions=channels, channels=positions)  # Either can stream.
        return [work, swapped]

    def finish_cycles(self, target: Target, outputs: Ints, are_reduced: Any = False) -> Ints:
        """Adding the bias and rounding the sums, if there is either to do.

        The kernel that adds the bias can round too, and so can one that has just reduced the sums.
        """
        if self.has_bias:
            number = Number.FLOAT16 if self.number is Number.FLOAT8 else self.number
            return elementwise_cycles(target, number, Operation.ADD, outputs)
        if self.partial_itemsize == self.result_itemsize:
            return np.zeros_like(outputs)
        wider = Number(max(self.partial_itemsize, self.result_itemsize))
        return np.where(are_reduced, 0, partials_cast_cycles(target, wider, outputs))


@attrs.frozen(cache_hash=True)
class Plan:
    """The box is cut into a grid of blocks, one a tile. Each tile takes its sum in `rounds` steps."""

    problem: Problem
    ipu_grid: Shape
    tile_grid: Shape
    """How the IPUs share the box, and how the tiles of each share its part."""
    pair_axis: int
    """The axis along which tiles with consecutive numbers differ."""
    rounds: int
    tiles_per_ipu: int
    regrouped: tuple[int, ...] = ()
    """The operands that a step of their own puts right first."""
    ipus: Shape = (0,)
    """The IPU of each part of `ipu_grid`, in row-major order."""

    @functools.cached_property
    def grid(self) -> Shape:
        return tuple(a * b for a, b in zip(self.ipu_grid, self.tile_grid, strict=True))

    @property
    def parts(self) -> int:
        """The partial sums that each output has."""
        return math.prod(self.grid[self.problem.result_rank :])

    @property
    def ipu_parts(self) -> int:
        """The IPUs that those are on."""
        return math.prod(self.ipu_grid[self.problem.result_rank :])

    @property
    def tiles_by_part(self) -> Ints:
        """The tiles by part, with each IPU's parts together, and then by block of the result."""
        tiles = self.tiles.reshape(-1, self.parts).T
        return tiles[np.argsort(tiles[:, 0] // self.tiles_per_ipu, kind="stable")]

    @functools.cached_property
    def tiles(self) -> Ints:
        """The tile of each block."""
        ipus = np.reshape(self.ipus, self.ipu_grid)
        return nested_tiles(ipus, self.tile_grid, self.tiles_per_ipu, (self.pair_axis,))

    def cuts(self, axis: int) -> Ints:
        return self._cuts[axis]

    @functools.cached_property
    def _cuts(self) -> list[Ints]:
        return list(map(even_cuts, self.problem.shape, self.grid, self.problem.grains))

    def __str__(self) -> str:
        splits = [f"{n} / {p}" for n, p in zip(self.problem.names, self.grid, strict=True) if p > 1]
        tiles = f"{self.tiles.size:,} tiles: {', '.join(splits)}" if splits else "1 tile"
        return tiles + (f", in {self.rounds} rounds" if self.rounds > 1 else "")
