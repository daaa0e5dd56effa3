"""Tensors that hold one value throughout."""

from typing import Any

from tilepad.dtypes import as_scalar
from tilepad.errors import FillValueError
from tilepad.graph import Tensor, recorder_of
from tilepad.graph.checks import check_same_dtype, check_tensors
from tilepad.mapping import MappingMethod
from tilepad.program import Buffer, Kind
from tilepad.views.nodes import Shape


def full_of(
    value: Any,
    t: Tensor,
    shape: Shape,
    method: MappingMethod,
    nearest: Tensor | None = None,
    *,
    kind: Kind = Kind.PADDING,
) -> Tensor:
    """A tensor of `shape` that can be joined to `t`.

    A scalar gives new constant elements, placed by `method`, which take memory only if an op reads
    them. A Tensor gives aliases of its one element.
    """
    if isinstance(value, Tensor):
        check_tensors(t, value)
        check_same_dtype(t, value)
        if value.size != 1:
            raise FillValueError(f"a value for {t.label} must have one element, unlike {value!r}")
        return value.reshape(()).broadcast_to(shape)
    try:
        data = as_scalar(value, t.dtype)
    except FillValueError as error:
        raise FillValueError(f"cannot pad or fill {t.label}: {error}") from None
    source = None if nearest is None else nearest.view
    site = recorder_of(t.graph).site
    return t.with_view(Buffer(kind, t.name, shape, t.dtype, method, data, source, site=site).view)
