"""`pad_backward`, for arrays."""

from typing import Any

from tilepad.arrays.cache import PlanCache
from tilepad.arrays.placeholder import LABEL, padded_placeholder
from tilepad.dtypes import Array, as_array
from tilepad.host.backward import BackwardPlan, plan_backward
from tilepad.host.moves import Form
from tilepad.padding import ValuePadder
from tilepad.padding.spelling import as_view_padder, as_widths, unpadded_shape

_plans = PlanCache()


def pad_array_backward(grad: Any, pad_width: Any, mode: Any, interior: Any = 0) -> Array:
    grad = as_array(grad, "the gradient")
    grad = grad if grad.flags.aligned else grad.copy()
    form = grad.shape, grad.strides, grad.dtype
    return _plans.plan(_plan, form, (pad_width, mode, interior)).run(grad)


def _plan(grad: Form, pad_width: Any, mode: Any, interior: Any) -> BackwardPlan:
    shape, _, dtype = grad
    widths = as_widths(pad_width, len(shape), LABEL)
    padder = as_view_padder(mode, {}, len(shape), LABEL)
    unpadded = unpadded_shape(shape, widths, "the array", interior)
    source, padded = padded_placeholder(unpadded, dtype, widths, padder, interior)
    return plan_backward(grad, padded.view, source, may_repeat=type(padder) is not ValuePadder)
