"""How an op's function records: as one call, which leaves the graph as it was if it raises."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from tilepad.errors import ArgumentTypeError
from tilepad.graph import Tensor, recorder_of
from tilepad.graph.tensor import check_tensors
from tilepad.mapping.forms import MappingLike
from tilepad.program import Follow, Primitive

F = TypeVar("F", bound=Callable[..., Any])


def op(function: F) -> F:
    """Mark a public op. Its Tensors must be of one graph, and its ops have its name as their origin."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        tensors = [x for x in (*args, *kwargs.values()) if isinstance(x, Tensor)]
        if not tensors:
            raise ArgumentTypeError(
                f"{function.__name__} needs a Tensor among its operands, and was given "
                f"{', '.join(type(x).__name__ for x in (*args, *kwargs.values())) or 'nothing'}; "
                "graph.add_constant turns an array into one"
            )
        check_tensors(*tensors)
        with recorder_of(tensors[0].graph).call(function.__name__):
            return function(*args, **kwargs)

    return cast(F, call)


def apply(
    primitive: Primitive,
    inputs: Sequence[Tensor],
    name: str | None,
    mapping: MappingLike | Follow | None,
) -> Tensor:
    """Record a primitive, and return its new result."""
    return recorder_of(inputs[0].graph).apply(primitive, inputs, name, mapping)
