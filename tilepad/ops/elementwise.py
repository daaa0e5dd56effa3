"""Turning formulas on arrays into element-wise ops. `functions.py` lists them."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np
from numpy.typing import DTypeLike

from tilepad.dtypes import as_dtype, is_float, is_integer
from tilepad.errors import ArgumentTypeError, DTypeError
from tilepad.graph import Tensor
from tilepad.graph.tensor import check_tensors
from tilepad.mapping.forms import MappingLike
from tilepad.ops.arithmetic import check_dtype
from tilepad.ops.operands import BOOL, Operands, as_operand, check_broadcast, common_dtype
from tilepad.ops.recording import apply, op
from tilepad.primitives.elementwise import Elementwise, Function, Scalar, Slot
from tilepad.program import Follow
from tilepad.views.nodes import broadcast_shape, is_broadcast
from tilepad_simulator.kernels import Operation

_USAGE = """

Each operand is a Tensor, an array or a scalar, and they broadcast as in NumPy. Returns a new
Tensor, called `name`. Without a `mapping`, it lies with its first full-size input.
"""


def elementwise(
    operation: Operation, operands: Operands = Operands.NUMBERS, optional: Sequence[str] = ()
) -> Callable[[Callable[..., Any]], Callable[..., Tensor]]:
    """Turn a formula on arrays into an op on Tensors. Its `optional` arguments may be None."""

    def define(formula: Callable[..., Any]) -> Callable[..., Tensor]:
        stem, signature = formula.__name__, inspect.signature(formula)
        function = Function(
            name=stem, formula=formula, operation=operation, widens=operands.are_widened
        )

        @op
        @functools.wraps(formula)
        def record(*args: Any, name: Any = None, mapping: Any = None, **kwargs: Any) -> Tensor:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            for parameter, value in bound.arguments.items():
                if value is None and parameter not in optional:
                    raise ArgumentTypeError(f"the operand {parameter} of {stem} cannot be None")
            return _record(function, operands, bound.args, name, mapping)

        # The formula's name now belongs to the op, so pickle must find the formula elsewhere.
        formula.__qualname__ += ".formula"
        record.formula = formula  # type: ignore[attr-defined]
        shown = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
        shown += [
            inspect.Parameter(p, inspect.Parameter.KEYWORD_ONLY, default=None)
            for p in ("name", "mapping")
        ]
        record.__signature__ = inspect.Signature(shown, return_annotation=Tensor)  # type: ignore[attr-defined]
        record.__doc__ = f"{formula.__doc__}{_USAGE}"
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
    check_dtype(dtype, first, function.name if kind is Operands.FLOATS else "")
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


def beside(tensors: Sequence[Tensor], inputs: Sequence[Tensor]) -> Follow | None:
    """The default mapping for a function of `inputs`: with the first of `tensors` that is full-size."""
    shape = broadcast_shape([x.shape for x in inputs])
    full_size = (x.view for x in tensors if x.shape == shape and not is_broadcast(x.view))
    return next((Follow(view, unless_piled=True) for view in full_size), None)


_CAST = Function(name="cast", formula=np.asarray, operation=Operation.ADD)


@op
def cast(
    x: Tensor, dtype: DTypeLike, *, name: str | None = None, mapping: MappingLike | None = None
) -> Tensor:
    """`astype`, between any types of real numbers, even those that the target cannot compute in."""
    check_tensors(x)
    dtype = as_dtype(dtype)
    for each in (x.dtype, dtype):
        if not (is_float(each) or is_integer(each) or each.kind == "b"):
            raise DTypeError(f"cannot cast {x.label} from {x.dtype} to {dtype}: only real numbers")
    primitive = Elementwise(
        function=_CAST, arguments=(Slot.INPUT,), operand_dtype=x.dtype, result_dtype=dtype
    )
    return apply(primitive, [x], name, beside([x], [x]) if mapping is None else mapping)
