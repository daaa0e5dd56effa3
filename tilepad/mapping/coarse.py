"""The default mapping of ops that work on whole lines, or whole vectors of channels."""

import attrs

from tilepad.dtypes import DType
from tilepad.mapping.grids import balanced_grid
from tilepad.mapping.strategies import Blocks, Strategy
from tilepad.views.nodes import Shape, replaced
from tilepad_simulator import Target


@attrs.frozen
class CoarseBlocks(Strategy):
    """`Blocks()`, but no block is shorter than `least` along `axis`."""

    axis: int
    least: int

    def place(self, shape: Shape, dtype: DType, target: Target) -> Blocks:
        coarse = replaced(shape, self.axis, max(1, shape[self.axis] // max(1, self.least)))
        return Blocks(balanced_grid(coarse, target.num_tiles))
