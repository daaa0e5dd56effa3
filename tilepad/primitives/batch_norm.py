"""The last step of a batch norm in training. It is a kind of its own for its gradient's sake."""

import attrs
import numpy as np

from tilepad.dtypes import Array
from tilepad.primitives.arithmetic import widened
from tilepad.primitives.elementwise import Elementwise, Function
from tilepad_simulator.kernels import Operation


def _standardize(*operands: Array) -> Array:
    x, mean, inverse, weight, bias = (widened(np.asarray(operand)) for operand in operands)
    return np.asarray((x - mean) * (inverse * weight) + bias)


@attrs.frozen(kw_only=True)
class Standardize(Elementwise):
    """`(x - mean) * inverse * weight + bias`, where the last four have a value for each channel.

    `mean` and `inverse` must be the mean of `x` itself, and the inverse of its standard deviation.
    """

    function: Function = Function(
        name="standardize", formula=_standardize, operation=Operation.MULTIPLY_ADD
    )
