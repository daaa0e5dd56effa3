"""`PadOperator`."""

import copy
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tilepad.arrays import forward
from tilepad.arrays.cache import PlanCache
from tilepad.arrays.placeholder import LABEL
from tilepad.dtypes import Array, as_array, as_dtype, check_unmasked
from tilepad.errors import PaddingError
from tilepad.host import moves
from tilepad.padding.modes import as_mode
from tilepad.padding.spelling import as_view_padder, as_widths
from tilepad.views.boxes import ints
from tilepad.views.nodes import Shape
from tilepad.views.spelling import as_shape

_ARRAY = np.ndarray


class _Shortcut(NamedTuple):
    """For small arrays like the last ones, whose checks take Python longer than their pad does."""

    run_if_alike: Callable[[int, int, int, int], bool]
    table_id: int
    forms_id: int
    keep_alive: object
    """Everything that the ids, and the ids in the forms, refer to."""


class PadOperator:
    """A pad that is planned once, and then run on many arrays, from any thread.

    Call it with an array, and optionally `out=`. It plans anew for another shape, type or layout.

    Parameters
    ----------
    pad_width, mode, constant_values
        As for `pad`. Of the named modes, it takes the five that have a `Padder`.

    Examples
    --------
    >>> op = tp.PadOperator((1, 0), "wrap")
    >>> op(np.arange(3)).tolist()
    [2, 0, 1, 2]
    """

    def __init__(self, pad_width: Any, mode: Any = "constant", constant_values: Any = 0) -> None:
        rank = len(mode) if isinstance(mode, list | tuple) else 0
        as_view_padder(mode, {}, rank, LABEL)  # To refuse a bad mode at once.
        self._mode, self._pad_width = copy.copy(mode) if rank else mode, copy.deepcopy(pad_width)
        self._keywords: dict[str, Any] = {}
        if any(isinstance(m, str) and as_mode(m) == "constant" for m in (mode if rank else [mode])):
            self._keywords["constant_values"] = copy.deepcopy(constant_values)
        elif not (np.isscalar(constant_values) and constant_values == 0):
            raise PaddingError(f"constant_values is for mode 'constant', not for {mode!r}")
        self._plans = PlanCache()
        self._last: _Shortcut | None = None

    def reshape(self, shape: int | Iterable[int], dtype: DTypeLike) -> Shape:
        """Plan for C-contiguous inputs, ahead of the first call.

        Parameters
        ----------
        shape, dtype
            Those of the inputs.

        Returns
        -------
        tuple of int
            The shape of the result.

        Examples
        --------
        >>> op = tp.PadOperator((1, 0), "wrap")
        >>> out = np.empty(op.reshape((3,), "int64"), "int64")
        >>> op(np.arange(3), out=out).tolist()
        [2, 0, 1, 2]
        """
        shape, dtype = as_shape(shape, LABEL), as_dtype(dtype)
        form = shape, moves.dense_strides(shape, dtype.itemsize), dtype
        plan = self._plan(form, None)
        out = plan.shape, moves.dense_strides(plan.shape, dtype.itemsize), dtype
        self._plans.keep((form, out), plan)
        return plan.shape

    def __call__(self, x: ArrayLike, out: Array | None = None) -> Array:
        """Pad `x`, into `out` if it is given. A new shape, type or layout is planned for."""
        last = self._last
        if last and type(x) is type(out) is _ARRAY:
            run_if_alike, table_id, forms_id, _ = last
            if run_if_alike(table_id, forms_id, id(x), id(out)):
                return out
        check_unmasked(x, LABEL)
        x = as_array(x, "the input")
        key = (x.shape, x.strides, x.dtype), None if out is None else forward.form_of_out(out, x)
        plan: forward.PadPlan = self._plans.get(key) or self._plan(*key)
        if out is not None and plan.first is None and (run := moves.pool().guarded(out.nbytes)):
            forms = ints([*_describe(x), *_describe(out)])
            self._last = _Shortcut(
                run, id(plan.moves.table), id(forms), (plan, forms, x.dtype, out.dtype)
            )
        return plan.run(x, out)

    def __repr__(self) -> str:
        keywords = "".join(f", {name}={value!r}" for name, value in self._keywords.items())
        return f"PadOperator({self._pad_width!r}, {self._mode!r}{keywords})"

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        # Plans hold addresses, so a copy makes its own.
        return type(self), (self._pad_width, self._mode, *self._keywords.values())

    def _plan(self, x: moves.Form, out: moves.Form | None) -> forward.PadPlan:
        rank = len(x[0])
        as_dtype(x[2])
        padder = as_view_padder(self._mode, self._keywords, rank, LABEL)
        plan = forward.plan_pad(x, as_widths(self._pad_width, rank, LABEL), padder, out)
        self._plans.keep((x, out), plan)
        return plan


def _describe(array: Array) -> list[int]:
    """An array's form, as `kernels.run_if_alike` reads it."""
    spans = [(n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
    below, above = sum(min(span, 0) for span in spans), sum(max(span, 0) for span in spans)
    return [
        id(array.dtype),
        array.ndim,
        below,
        above + array.itemsize,
        *array.shape,
        *array.strides,
    ]
