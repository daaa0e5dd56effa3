"""A scatter that does not add. It costs as one that does."""

from collections.abc import Sequence

import attrs
import numpy as np

from tilepad.dtypes import Array
from tilepad.primitives.indexing import Scattering
from tilepad.program import Op

_UFUNCS: dict[str, np.ufunc] = {"mul": np.multiply, "max": np.maximum, "min": np.minimum}


@attrs.frozen(kw_only=True)
class Scatter(Scattering):
    how: str
    """What combines a row with its update: "mul", "max", "min", or "none" to replace the row."""

    def evaluate(self, op: Op, *inputs: Array) -> Sequence[Array]:
        table, positions = inputs[0].copy(), self._positions(op, inputs[1])
        rows, updates = (np.moveaxis(each, self.axis, 0) for each in (table, inputs[2]))
        if self.how == "none":
            rows[positions] = updates
        else:
            _UFUNCS[self.how].at(rows, positions, updates)
        return [table]
