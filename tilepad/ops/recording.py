"""How an op's function records: as one call, which leaves the graph as it was if it raises."""

import functools
import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, Protocol, TypeVar, cast, overload

from tilepad.errors import ArgumentTypeError
from tilepad.graph import Tensor, recorder_of
from tilepad.graph.checks import check_tensors
from tilepad.limits import needs_memory
from tilepad.mapping.forms import MappingLike
from tilepad.ops.destinations import check_no_mapping, deliver
from tilepad.program import Follow, Primitive

P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)

_OUT = "A view to write and return, in place of a new result. All is read before any is written."


class PublicOp(Protocol[P, R_co]):
    """For type checkers: a function that has gained `out=`."""

    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...
    @overload
    def __call__(self, *args: Any, out: Tensor | None, **kwargs: Any) -> R_co: ...


def op(function: Callable[P, R_co]) -> PublicOp[P, R_co]:
    """Mark a public op, which is `one_call`. If it returns one Tensor, it gains `out=`.

    If it has a `dst`, then `out` is another name for that.
    """
    own = inspect.signature(function)
    if "out" in own.parameters or own.return_annotation not in (Tensor, "Tensor", own.empty):
        return cast("PublicOp[P, R_co]", one_call(function))

    @functools.wraps(function)
    def write(*args: Any, out: Any = None, **kwargs: Any) -> Any:
        if out is None:
            return function(*args, **kwargs)
        if not isinstance(out, Tensor):
            raise ArgumentTypeError(f"out must be a Tensor, not a {type(out).__name__}")
        check_no_mapping(kwargs.get("mapping"), out)
        if "dst" not in own.parameters:
            return deliver(cast(Tensor, function(*args, **kwargs)), out, function.__name__)
        given = own.bind_partial(*args, **kwargs).arguments
        if given.get("dst") is not None:
            raise ArgumentTypeError(f"give {function.__name__} a dst or an out, and not both")
        return function(**given | {"dst": out})  # type: ignore[call-arg, arg-type]

    gained = inspect.Parameter("out", inspect.Parameter.KEYWORD_ONLY, default=None)
    parameters = sorted([*own.parameters.values(), gained], key=lambda each: each.kind)
    write.__signature__ = own.replace(parameters=parameters)  # type: ignore[attr-defined]
    write.__doc__ = function.__doc__ and _with_out(inspect.cleandoc(function.__doc__))
    return cast("PublicOp[P, R_co]", one_call(write))


def one_call(function: Callable[P, R_co]) -> Callable[P, R_co]:
    """The function's Tensors must be of one graph, and its ops have its name as their origin."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R_co:
        operands = [*args, *(x for key, x in kwargs.items() if key != "out")]
        tensors = [x for x in operands if isinstance(x, Tensor)]
        if not tensors:
            raise ArgumentTypeError(
                f"{function.__name__} needs a Tensor among its operands, and was given "
                f"{', '.join(type(x).__name__ for x in operands) or 'nothing'}; "
                "graph.add_constant turns an array into one"
            )
        check_tensors(*tensors)
        name = function.__name__
        with recorder_of(tensors[0].graph).call(name), needs_memory(f"an argument of {name}"):
            return function(*args, **kwargs)

    return call


def apply(
    primitive: Primitive,
    inputs: Sequence[Tensor],
    name: str | None,
    mapping: MappingLike | Follow | None,
) -> Tensor:
    """Record a primitive, and return its new result."""
    return recorder_of(inputs[0].graph).apply(primitive, inputs, name, mapping)


def _with_out(doc: str) -> str:
    """`out` goes last among a docstring's parameters, or else before its example."""
    if "\n\nReturns\n" in doc:
        return doc.replace("\n\nReturns\n", f"\nout\n    {_OUT}\n\nReturns\n", 1)
    return re.sub(r"(?=\n\n>>>|\n\nExamples\n|\Z)", f"\n\n`out`: {_OUT}", doc, count=1)
