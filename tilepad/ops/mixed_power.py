"""A power whose operands are of two types, as ONNX has it."""

from typing import Any

import numpy as np

from tilepad.dtypes import Array, is_float
from tilepad.graph import Tensor
from tilepad.ops.arithmetic import check_arithmetic
from tilepad.ops.elementwise import beside
from tilepad.ops.operands import check_broadcast
from tilepad.ops.recording import apply, op
from tilepad.primitives.elementwise import Elementwise, Function, Slot
from tilepad_simulator.kernels import Operation


@op
def mixed_power(base: Tensor, exponent: Tensor | Array) -> Tensor:
    """A power in the type of its base, whatever the exponent's. An integer one drops any fraction."""
    inputs = [x for x in (base, exponent) if isinstance(x, Tensor)]
    check_arithmetic(base)
    check_broadcast(inputs, [x.shape for x in inputs])
    primitive = Elementwise(
        function=Function(name="power", formula=_exact_power, operation=Operation.TRANSCENDENTAL),
        arguments=(Slot.INPUT, Slot.INPUT if isinstance(exponent, Tensor) else exponent.flat[0]),
        operand_dtype=base.dtype,
        result_dtype=base.dtype,
    )
    return apply(primitive, inputs, None, beside(inputs, inputs))


def _exact_power(base: Array, exponent: Array) -> Any:
    if is_float(base.dtype) or is_float(exponent.dtype):
        return base.astype(np.float64) ** exponent.astype(np.float64)
    sizes = np.abs(exponent.astype(np.int64)).astype(np.uint64)
    powers = base.astype(np.uint64) ** sizes  # It wraps round as a signed type would.
    return np.where((exponent < 0) & (abs(base) != 1), np.uint64(0), powers)
