"""What the ops that are composed from other ops share."""

import contextlib
import functools
from collections.abc import Callable
from inspect import Parameter, signature
from typing import Any

from tilepad.dtypes import DType
from tilepad.graph import Tensor, recorder_of
from tilepad.graph.checks import check_tensors
from tilepad.graph.rules import as_rule
from tilepad.mapping import Planned, Stored
from tilepad.ops.copying import copy
from tilepad.ops.elementwise import cast
from tilepad.ops.recording import op
from tilepad.primitives.arithmetic import working_dtype
from tilepad.views.nodes import Leaf


def composed(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Make a public op of a function that calls others, and gives a new result or a view of one.

    It gains `name=`, for its result and all its inner ops, and `mapping=`, for its result.
    """

    @functools.wraps(function)
    def record(x: Tensor, *args: Any, name: Any = None, mapping: Any = None, **kwargs: Any) -> Any:
        check_tensors(x)
        with contextlib.nullcontext() if name is None else x.graph.naming(name):
            result = function(x, *args, **kwargs)
            if isinstance(mapping, Stored) and not isinstance(result.view, Leaf):
                result, mapping = copy(result, mapping=mapping), None  # A view has no storage.
        recorder = recorder_of(x.graph)
        result = recorder.named(result, name)
        is_left_to_its_op = isinstance(mapping, Planned) and result not in recorder.declared
        if mapping is not None and not is_left_to_its_op:
            as_rule(mapping, result)  # Refuses a MappingMethod, which a view would let pass.
            x.graph.set_tile_mapping(result, mapping)
        return result

    own = signature(function)
    gained = [Parameter(p, Parameter.KEYWORD_ONLY, default=None) for p in ("name", "mapping")]
    record.__signature__ = own.replace(parameters=[*own.parameters.values(), *gained])  # type: ignore[attr-defined]
    return op(record)


def as_type(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype == dtype else cast(x, dtype)


def widened(x: Tensor) -> Tensor:
    """A narrow float as float32. In float16, a sum of 65,520 ones overflows, and so does 256 squared."""
    return as_type(x, working_dtype(x.dtype))
