"""`PadOperator`."""

import copy
import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tilepad.arrays import forward
from tilepad.arrays.cache import MOST_PLANS
from tilepad.arrays.placeholder import LABEL
from tilepad.arrays.shuffled import plan_shuffled
from tilepad.dtypes import Array, as_array, as_dtype, check_unmasked
from tilepad.errors import PaddingError
from tilepad.host import moves
from tilepad.padding.modes import as_mode
from tilepad.padding.spelling import as_view_padder, as_widths
from tilepad.views.nodes import Shape
from tilepad.views.spelling import as_ints, as_shape


class PadOperator:
    """A pad that is planned once, and then run on many arrays, from any thread.

    Call it with an array, and optionally `out=`. It plans anew for another shape, type or layout.

    Parameters
    ----------
    pad_width, mode, constant_values, interior
        As for `pad`. Of the named modes, it takes the five that have a `Padder`.

    Examples
    --------
    >>> op = tp.PadOperator((1, 0), "wrap")
    >>> op(np.arange(3)).tolist()
    [2, 0, 1, 2]
    """

    def __init__(
        self, pad_width: Any, mode: Any = "constant", constant_values: Any = 0, interior: Any = 0
    ) -> None:
        rank = len(mode) if isinstance(mode, list | tuple) else 0
        as_view_padder(mode, {}, rank, LABEL)  # To refuse a bad mode at once.
        self._mode, self._pad_width = copy.copy(mode) if rank else mode, copy.deepcopy(pad_width)
        self._interior = as_ints(interior, "interior")
        self._keywords: dict[str, Any] = {}
        if any(isinstance(m, str) and as_mode(m) == "constant" for m in (mode if rank else [mode])):
            self._keywords["constant_values"] = copy.deepcopy(constant_values)
        elif not (np.isscalar(constant_values) and constant_values == 0):
            raise PaddingError(f"constant_values is for mode 'constant', not for {mode!r}")
        self._plan = functools.lru_cache(MOST_PLANS)(self._new_plan)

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
        padded = self._plan(form, None).shape
        self._plan(form, (padded, moves.dense_strides(padded, dtype.itemsize), dtype))
        return padded

    def __call__(self, x: ArrayLike, out: Array | None = None) -> Array:
        """Pad `x`, into `out` if it is given. A new shape, type or layout is planned for."""
        if type(x) is not np.ndarray:
            check_unmasked(x, LABEL)
            x = as_array(x, "the input")
        out_form = None if out is None else forward.form_of_out(out, x)
        return self._plan((x.shape, x.strides, x.dtype), out_form).run(x, out)

    def __repr__(self) -> str:
        keywords = "".join(f", {name}={value!r}" for name, value in self._keywords.items())
        keywords += f", interior={self._interior}" if any(self._interior) else ""
        return f"PadOperator({self._pad_width!r}, {self._mode!r}{keywords})"

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        # Plans hold addresses, so a copy makes its own.
        values = self._keywords.get("constant_values", 0)
        return type(self), (self._pad_width, self._mode, values, self._interior)

    def _new_plan(self, x: moves.Form, out: moves.Form | None) -> forward.PadPlan:
        rank = len(x[0])
        as_dtype(x[2])
        padder = as_view_padder(self._mode, self._keywords, rank, LABEL)
        widths = as_widths(self._pad_width, rank, LABEL)
        if self._interior == (0,) and (
            plan := plan_shuffled(x, widths, self._mode, self._keywords, out)
        ):
            return plan
        return forward.plan_pad(x, widths, padder, out, self._interior)
