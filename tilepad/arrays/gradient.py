"""`pad_backward`, for arrays."""

from typing import Any

from tilepad.arrays.cache import PlanCache
from tilepad.arrays.placeholder import LABEL, padded_placeholder
from tilepad.dtypes import Array, as_array
from tilepad.host.backward import BackwardPlan, plan_backward
from tilepad.host.borders import BorderPlan
from tilepad.padding.spelling import as_view_padder, as_widths, unpadded_shape

_plans = PlanCache()


def pad_array_backward(grad: Any, pad_width: Any, mode: Any) -> Array:
    grad = as_array(grad, "the gradient")
    grad = grad if grad.flags.aligned else grad.copy()
    form = grad.shape, grad.strides, grad.dtype
    plan: BackwardPlan | BorderPlan | None
    plan, spelling = _plans.find(form, (pad_width, mode))
    if plan is None:
        widths = as_widths(pad_width, grad.ndim, LABEL)
        padder = as_view_padder(mode, {}, grad.ndim, LABEL)
        shape = unpadded_shape(grad.shape, widths, "the array")
        source, padded = padded_placeholder(shape, grad.dtype, widths, padder)
        plan = plan_backward(form, padded.view, source)
        if spelling is not None:
            _plans.keep((form, spelling), plan)
    return plan.run(grad)
