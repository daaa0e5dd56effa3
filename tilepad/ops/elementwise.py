"""Turning formulas on arrays into element-wise ops. `functions.py` lists them."""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np
from numpy.typing import DTypeLike

from tilepad.dtypes import DType, as_dtype, is_float, is_integer
from tilepad.errors import ArgumentTypeError, DTypeError
from tilepad.graph import Tensor, recorder_of
from tilepad.graph.checks import check_tensors
from tilepad.mapping.forms import MappingLike
from tilepad.ops.arithmetic import check_dtype
from tilepad.ops.operands import (
    BOOL,
    Operands,
    as_operand,
    check_broadcast,
    check_no_wrapping,
    common_dtype,
)
from tilepad.ops.recording import apply, op
from tilepad.primitives.elementwise import Elementwise, Function, Scalar, Slot
from tilepad.program import Follow
from tilepad.views.nodes import broadcast_shape, is_broadcast, reshape
from tilepad.views.shifts import unshifted
from tilepad_simulator.kernels import Operation


def elementwise(
    operation: Operation, operands: Operands = Operands.NUMBERS, optional: Sequence[str] = ()
) -> Callable[[Callable[..., Any]], Callable[..., Tensor]]:
    """Turn a formula on arrays into an op on Tensors. Its `optional` arguments may be None."""

    def define(formula: Callable[..., Any]) -> Callable[..., Tensor]:
        stem, signature = formula.__name__, inspect.signature(formula)
        function = Function(
            name=stem, formula=formula, operation=operation, widens=operands.are_widened
        )

        def record(*args: Any, name: Any = None, mapping: Any = None, **kwargs: Any) -> Tensor:
            """{summary}

            Parameters
            ----------
            {operands}
                Tensors, arrays or scalars, which broadcast as in NumPy. At least one is a Tensor.
            name
                What the op and its result are called in profiles and errors.
            mapping
                Where the result lies; by default, with its first full-size input.

            Returns
            -------
            Tensor
                A new tensor, of the shape that the operands broadcast to.

            {example}
            """
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            for parameter, value in bound.arguments.items():
                if value is None and parameter not in optional:
                    raise ArgumentTypeError(f"the operand {parameter} of {stem} cannot be None")
            return _record(function, operands, bound.args, name, mapping)

        # The op takes these over from the formula, which is also where some tools look for them.
        summary, _, example = (inspect.getdoc(formula) or "").partition("\n\n")
        usage, names = inspect.getdoc(record) or "", ", ".join(signature.parameters)
        formula.__doc__ = usage.format(summary=summary, operands=names, example=example)
        shown = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
        shown += [
            inspect.Parameter(p, inspect.Parameter.KEYWORD_ONLY, default=None)
            for p in ("name", "mapping")
        ]
        formula.__signature__ = inspect.Signature(shown, return_annotation=Tensor)  # type: ignore[attr-defined]
        record = op(functools.wraps(formula)(record))
        # The formula's name now belongs to the op, so pickle must find the formula elsewhere.
        formula.__qualname__ += ".formula"
        record.formula = formula  # type: ignore[attr-defined]
        return record

    return define


def _record(
    function: Function,
    kind: Operands,
    operands: Sequence[Any],
    name: str | None,
    mapping: MappingLike | None,
) -> Tensor:
    tensors = [x for x in operands if isinstance(x, Tensor)]
    masks = operands[:1] if kind is Operands.SELECTED else ()
    values = operands[len(masks) :]
    dtype = common_dtype([x for x in values if x is not None])
    first = next((x for x in tensors if x.dtype == dtype), tensors[0])
    if function.operation is not Operation.CAST:  # That needs no arithmetic.
        check_dtype(dtype, first, function.name if kind is Operands.FLOATS else "")
    if (
        kind is Operands.NUMBERS
        and function.operation is not Operation.MAX
        and first.dtype == dtype
    ):
        for value in values:
            check_no_wrapping(first, value)
    given: list[Tensor | Scalar | None] = [as_operand(x, first, BOOL, kind) for x in masks]
    given += [x if x is None else as_operand(x, first, dtype, kind) for x in values]
    inputs = [x for x in given if isinstance(x, Tensor)]
    check_broadcast(inputs, [x.shape for x in inputs])

    arguments = tuple(Slot.INPUT if isinstance(x, Tensor) else x for x in given)
    primitive = Elementwise(
        function=function, arguments=arguments, operand_dtype=dtype, result_dtype=dtype
    )
    try:
        with np.errstate(all="ignore"):
            sample = primitive.compute(np.ones(1, x.dtype) for x in inputs)
    except (TypeError, ValueError) as error:
        to = "int32" if is_float(dtype) else "float32"
        raise DTypeError(
            f"{first.label} is {first.dtype}, and {function.name} has no meaning for these "
            f"operands; convert it first, with tp.ops.cast(..., {to!r})"
        ) from error
    if not kind.are_widened:
        primitive = attrs.evolve(primitive, result_dtype=sample.dtype)
    return apply(primitive, inputs, name, beside(tensors, inputs) if mapping is None else mapping)


def apply_as_given(
    function: Function, x: Tensor, *others: Any, dtype: DType | None = None
) -> Tensor:
    """Record a function of Tensors and scalars, none of which is checked or converted.

    It costs as arithmetic in the type of `x`, which is also the result's unless `dtype` is given.
    """
    inputs = [each for each in (x, *others) if isinstance(each, Tensor)]
    primitive = Elementwise(
        function=function,
        arguments=tuple(Slot.INPUT if isinstance(each, Tensor) else each for each in (x, *others)),
        operand_dtype=x.dtype,
        result_dtype=x.dtype if dtype is None else dtype,
    )
    return apply(primitive, inputs, None, beside(inputs, inputs))


def beside(tensors: Sequence[Tensor], inputs: Sequence[Tensor]) -> Follow | None:
    """The default mapping for a function of `inputs`: with the first of `tensors` that is full-size.

    A shift is not followed, or the results of a loop would creep across the tiles.
    """
    shape = broadcast_shape([x.shape for x in inputs])
    leader = recorder_of(inputs[0].graph).leader
    if leader is not None and leader.size == math.prod(shape):
        return Follow(reshape(leader, shape), unless_piled=True)
    full_size = (x.view for x in tensors if x.shape == shape and not is_broadcast(x.view))
    return next((Follow(unshifted(view), unless_piled=True) for view in full_size), None)


_CAST = Function(name="cast", formula=np.asarray, operation=Operation.CAST)


@op
def cast(
    x: Tensor, dtype: DTypeLike, *, name: str | None = None, mapping: MappingLike | None = None
) -> Tensor:
    """Convert between types of real numbers, even those that the target cannot compute in.

    Parameters
    ----------
    x
        The tensor to convert.
    dtype
        The new type. Values change as with NumPy's `astype`.
    name
        What the op and its result are called in profiles and errors.
    mapping
        Where the result lies; by default, with `x`.

    Returns
    -------
    Tensor
        A new tensor of the same shape.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> y = tp.ops.cast(graph.add_constant([1.75, -2.5]), "int32")
    >>> tp.run(graph)[y].tolist()
    [1, -2]
    """
    check_tensors(x)
    dtype = as_dtype(dtype)
    for each in (x.dtype, dtype):
        if not (is_float(each) or is_integer(each) or each.kind == "b"):
            raise DTypeError(f"cannot cast {x.label} from {x.dtype} to {dtype}: only real numbers")
    primitive = Elementwise(
        function=_CAST, arguments=(Slot.INPUT,), operand_dtype=x.dtype, result_dtype=dtype
    )
    return apply(primitive, [x], name, beside([x], [x]) if mapping is None else mapping)
