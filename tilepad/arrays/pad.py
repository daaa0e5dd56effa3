"""`numpy.pad`, for arrays."""

from typing import Any

import numpy as np

from tilepad.arrays import forward
from tilepad.arrays.cache import PlanCache
from tilepad.arrays.placeholder import LABEL, padded_placeholder, values_of
from tilepad.arrays.shuffled import plan_shuffled
from tilepad.dtypes import Array, as_array, as_scalar, check_unmasked, is_fixed_width
from tilepad.errors import HostMemoryError, PaddingError
from tilepad.host.moves import Form, check_addressable
from tilepad.host.transfer import gather
from tilepad.padding import Padder, ValuePadder
from tilepad.padding.modes import as_mode
from tilepad.padding.spelling import Widths, as_padder, as_widths
from tilepad.program import buffers_of

_plans = PlanCache()


def pad_array(
    x: Any, pad_width: Any, mode: Any, keywords: dict[str, Any], out: Any, interior: Any = None
) -> Array:
    if type(x) is not np.ndarray:
        if out is None and interior is None and _pads_itself(x, pad_width, mode):
            mode = mode if callable(mode) else as_mode(mode)
            return np.pad(x, pad_width, mode, **keywords)
        check_unmasked(x, LABEL)
        x = as_array(x, "the input")
    forms = (x.shape, x.strides, x.dtype), None if out is None else forward.form_of_out(out, x)
    plan = _plans.plan(_plan, forms, (pad_width, mode, keywords, interior))
    if plan:
        return plan.run(x, out)
    return _without_kernels(x, pad_width, mode, keywords, out, interior)


def _plan(
    forms: tuple[Form, Form | None],
    pad_width: Any,
    mode: Any,
    keywords: dict[str, Any],
    interior: Any,
) -> forward.PadPlan | None:
    (shape, _, dtype), out = forms
    if "mapping_method" in keywords and not callable(mode):
        raise PaddingError("mapping_method places a Tensor's padding; an array has no tiles")
    widths = _plain_widths(pad_width, len(shape)) or as_widths(pad_width, len(shape), LABEL)
    if interior is None and (plan := plan_shuffled(forms[0], widths, mode, keywords, out)):
        return plan
    padder = as_padder(mode, keywords, len(shape), LABEL)
    if padder is None or not is_fixed_width(dtype):
        return None
    return forward.plan_pad(forms[0], widths, padder, out, 0 if interior is None else interior)


def _plain_widths(given: Any, rank: int) -> Widths | None:
    """The usual spellings, in plain `int`s. `as_widths` alone takes as long as `numpy.pad` does."""
    if type(given) is int:
        return (given,) * rank, (given,) * rank
    if type(given) is np.ndarray and given.dtype.kind in "iu":
        given = given.tolist()
    if type(given) not in (tuple, list) or not given:
        return None
    pairs = [given] * rank if type(given[0]) is int else given
    try:
        lower, upper = zip(*pairs, strict=True)
    except (TypeError, ValueError):
        return None
    is_plain = {*map(type, pairs)} <= {tuple, list} and {*map(type, lower + upper)} == {int}
    return (lower, upper) if is_plain and len(pairs) == rank else None


def pad_tangent(x: Array, pad_width: Any, mode: Any) -> Array:
    """The linear part of a pad, in which the constants of a Padder count as 0."""
    padded = pad_array(x, pad_width, mode, {}, None)
    if isinstance(mode, Padder):  # Only an element of the input can be both 1 and 0.
        ones, zeros = (pad_array(np.full_like(x, n), pad_width, mode, {}, None) for n in (1, 0))
        padded[(ones != 1) | (zeros != 0)] = 0
    return padded


def _pads_itself(x: Any, pad_width: Any, mode: Any) -> bool:
    """Whether `numpy.pad` would hand this call to the array's own library, as for one with units."""
    ours = np.ndarray.__array_function__
    if getattr(type(x), "__array_function__", ours) is ours:
        return False
    lower, upper = as_widths(pad_width, getattr(x, "ndim", 1), LABEL)
    return (isinstance(mode, str) or callable(mode)) and min(lower + upper, default=0) >= 0


def _without_kernels(
    x: Array, pad_width: Any, mode: Any, keywords: dict[str, Any], out: Array | None, interior: Any
) -> Array:
    """Modes that are no view, and elements that are more than their bytes."""
    widths, padder = as_widths(pad_width, x.ndim, LABEL), as_padder(mode, keywords, x.ndim, LABEL)
    crops = min(widths[0] + widths[1], default=0) < 0
    if crops and padder is None:
        raise PaddingError(
            f"a negative width crops only in a mode that is a view, and mode {mode!r} computes new "
            "values here; slice the array instead"
        )
    if interior is not None:
        x = _by_index(x, as_widths(0, x.ndim, LABEL), padder or ValuePadder(), interior)
    shape = tuple(map(sum, zip(x.shape, *widths, strict=True)))
    check_addressable(shape, x.dtype)
    if out is not None:
        forward.check_suits((out.shape, out.strides, out.dtype), shape, x.dtype)
    if padder is not None and (crops or not isinstance(mode, str)):
        padded = _by_index(x, widths, padder)
    else:
        padded = _by_numpy(x, widths, mode, keywords)
    if out is None:
        return padded
    out[...] = padded
    return out


def _by_numpy(x: Array, widths: Widths, mode: Any, keywords: dict[str, Any]) -> Array:
    pairs = np.array(widths, np.intp).T if x.ndim else np.zeros(2, np.intp)
    if callable(mode):  # What the user's own function raises is left as it is.
        return np.pad(x, pairs, mode, **keywords)
    for value in np.array(keywords.get("end_values", ()), object).flat:
        as_scalar(value, x.dtype)  # NumPy would wrap it, or make it infinite.
    try:
        return np.pad(x, pairs, as_mode(mode), **keywords)  # type: ignore[call-overload, no-any-return]
    except ValueError as error:
        raise PaddingError(
            f"cannot pad an array of shape {x.shape} in {mode!r}: {error}"
        ) from error
    except MemoryError as error:
        raise HostMemoryError(f"the result is too large: {error}") from error


def _by_index(x: Array, widths: Widths, padder: Padder, interior: Any = 0) -> Array:
    """Pad the elements' numbers, and then look the elements up."""
    source, padded = padded_placeholder(x.shape, x.dtype, widths, padder, interior)
    pool, numbers, count = [np.empty(0, x.dtype)], {}, 0
    for buffer in buffers_of(padded):
        values = x if buffer is source else values_of(buffer)
        numbers[buffer] = np.arange(count, count + values.size).reshape(values.shape)
        pool.append(values.ravel())
        count += values.size
    picks = gather(padded.view, numbers.__getitem__, np.dtype(np.intp))
    found = np.concatenate(pool)[picks.ravel()].reshape(picks.shape)
    return np.asfortranarray(found) if x.flags.fnc else found
