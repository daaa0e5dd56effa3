"""Ops that exporters spell as several nodes, put together again."""

import math
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from tilepad import ops
from tilepad.dtypes import is_float
from tilepad.graph import Tensor
from tilepad.onnx.node import Node
from tilepad.onnx.rewriting.matching import Match, Pattern, find, scalar
from tilepad.onnx.rewriting.netlist import STOCK, Call, Netlist
from tilepad.onnx.weights import Absent, Value
from tilepad.views.spelling import as_axes

_OPSET = 23
"""A merged node is spelled as in this one."""


def _halved(gate: Pattern) -> Pattern:
    """`x * (1 + gate) / 2`."""
    shifted = ("Add", gate, 1)
    return [
        ("Mul", "x", shifted, 0.5),
        ("Div", ("Mul", "x", shifted), 2),
        ("Mul", "x", ("Div", shifted, 2)),
    ]


def _standardised(x: Pattern) -> Pattern:
    """`x / sqrt(mean(x * x) + epsilon)`."""
    variance = ("Add", ("ReduceMean", [("Pow", x, 2), ("Mul", x, x)]), "epsilon")
    root = ("Sqrt", variance)
    inverse = [("Reciprocal", root), ("Div", 1, root), ("Pow", variance, -0.5)]
    return [("Div", x, root), ("Mul", x, inverse)]


_ROOT_2, _SLOPE, _BEND = math.sqrt(2), math.sqrt(2 / math.pi), 0.044715
_ERF = ("Erf", [("Div", "x", _ROOT_2), ("Mul", "x", 1 / _ROOT_2)])
_CUBIC = [("Mul", _BEND, ("Pow", "x", 3)), ("Mul", _BEND, "x", "x", "x")]
_QUADRATIC = [("Mul", _BEND, ("Pow", "x", 2)), ("Mul", _BEND, "x", "x")]
_TANH = (
    "Tanh",
    [("Mul", _SLOPE, ("Add", "x", _CUBIC)), ("Mul", _SLOPE, "x", ("Add", 1, _QUADRATIC))],
)
_POWERS = [("Exp", ("Sub", "x", ("ReduceMax", "x"))), ("Exp", "x")]
_SOFTMAX = ("Softmax", "x")


def drop_idle_nodes(net: Netlist) -> None:
    """Such as a Dropout, or a Cast to the same type, which would hide a pattern."""
    for call in net.calls("Cast", "CastLike", "Dropout", "Identity"):
        x, y = call.values[0], net.values.get(call.output)
        if isinstance(x, Tensor) and isinstance(y, Tensor) and x.view is y.view:
            net.bypass(call, call.input_names[0])


def merge(net: Netlist) -> None:
    for pattern, chief_type, make in _SPELLINGS:
        for last in net.calls("Div", "Mul", "Reshape", "Where"):
            if not (match := find(net, pattern, last)):
                continue
            x, (chief, *_) = net.values[match.names["x"]], match.of_type(chief_type)
            if not (isinstance(x, Tensor) and is_float(x.dtype)):
                continue
            draft = chief.reading(
                [(match.names["x"], x)], output_names=[last.output], attributes={}, opset=_OPSET
            )
            if x.shape == net.values[last.output].shape and (merged := make(draft, match, net)):
                for call in match.calls:
                    net.absorb(call, chief.name, merged if call is last else None)
                # In `dtype=`, the parts may have been wider than x.
                net.values[last.output] = attrs.evolve(x, name=chief.name)
                if net.op_types[chief.name] == chief_type:
                    net.op_types[chief.name] = merged.op_type


def _as(op_type: str, draft: Call, **attributes: Any) -> Call:
    return attrs.evolve(draft, op_type=op_type, attributes=attributes, builder=STOCK[op_type])


def _given(draft: Call, net: Netlist, *parameters: Value) -> Call:
    """With a new scale, and perhaps a shift, as its next inputs."""
    names = (net.new_name(f"{draft.name}: {role}") for role in ("scale", "shift"))
    return draft.reading([*draft.inputs, *zip(names, parameters, strict=False)])


def _silu(draft: Call, *_: object) -> Call:
    return attrs.evolve(draft, op_type="Swish", builder=lambda node: ops.silu(node.tensor(0)))


def _softmax(draft: Call, match: Match, _: Netlist) -> Call | None:
    axes = _axes_reduced(match)
    return _as("Softmax", draft, axis=axes[0]) if len(axes) == 1 else None


def _guarded_softmax(draft: Call, match: Match, _: Netlist) -> Call | None:
    """PyTorch's attention gives zeros to a query whose keys are all masked."""
    softmax, *others = match.of_type("Softmax")
    attributes = {**softmax.attributes, "clears_nans": True}
    return None if others else attrs.evolve(draft, attributes=attributes, opset=softmax.opset)


def _norm(draft: Call, match: Match, net: Netlist) -> Call | None:
    """Its scale is all ones, until `affine` folds the next nodes into it."""
    axes, epsilon = _axes_reduced(match), scalar(net.values[match.names["epsilon"]])
    if not axes or epsilon is None:
        return None
    x, op_type = net.tensor(match.names["x"]), "Layer" if match.of_type("Sub") else "RMS"
    ones = np.broadcast_to(np.ones((), x.dtype), [x.shape[axis] for axis in axes])
    draft = _given(draft, net, ones)
    norm = _as(f"{op_type}Normalization", draft, axis=-len(axes), axes=axes, epsilon=epsilon)
    return attrs.evolve(norm, builder=_with_axes_last)


def _with_axes_last(node: Node) -> Tensor:
    """A norm over any `axes`, such as an image's channels."""
    x, axes = node.tensor(0), node.setting("axes")
    order = [*(axis for axis in range(x.ndim) if axis not in axes), *axes]
    made = STOCK[node.op_type](attrs.evolve(node, values=[x.transpose(order), *node.values[1:]]))
    y: Tensor = made[0] if isinstance(made, list) else made
    return y.transpose(np.argsort(order).tolist())


def _group_norm(draft: Call, match: Match, net: Netlist) -> Call | None:
    """PyTorch makes a channel of each group, for an instance norm."""
    (norm,), shape = match.of_type("InstanceNormalization"), draft.shape(0)
    batch, groups = norm.shape(0)[:2]
    is_grouped = len(shape) > 1 and groups and shape[0] == batch and not shape[1] % groups
    if not is_grouped or any(isinstance(value, Tensor) for value in norm.values[1:]):
        return None
    parameters = (
        np.repeat(value, shape[1] // groups)
        if isinstance(value, np.ndarray)
        else Absent(shape[1:2], value.dtype)
        for value in norm.values[1:]
        if value is not None
    )
    draft = _given(draft, net, *parameters)
    return _as("GroupNormalization", draft, num_groups=groups, **norm.attributes)


def _axes_reduced(match: Match) -> list[int]:
    """The axes over which all its reductions run, and which they keep; or else none."""
    found = set()
    for call in match.of_type("ReduceMax", "ReduceMean", "ReduceSum"):
        given = call.setting("axes", 1, [])
        is_idle = not given and call.setting("noop_with_empty_axes", default=0)
        if is_idle or not call.setting("keepdims", default=1):
            return []
        found.add(tuple(sorted(as_axes(given or None, len(call.shape(0)), call.name))))
    return list(found.pop()) if len(found) == 1 else []


_SPELLINGS: list[tuple[Pattern, str, Callable[[Call, Match, Netlist], Call | None]]] = [
    (_halved(_ERF), "Erf", lambda draft, *_: _as("Gelu", draft)),
    (_halved(_TANH), "Tanh", lambda draft, *_: _as("Gelu", draft, approximate="tanh")),
    (("Mul", "x", ("Sigmoid", "x")), "Sigmoid", _silu),
    ([("Div", powers, ("ReduceSum", powers)) for powers in _POWERS], "Exp", _softmax),
    (("Where", ("IsNaN", _SOFTMAX), 0, _SOFTMAX), "Softmax", _guarded_softmax),
    (_standardised(("Sub", "x", ("ReduceMean", "x"))), "ReduceMean", _norm),
    (_standardised("x"), "ReduceMean", _norm),
    (
        ("Reshape", ("InstanceNormalization", ("Reshape", "x"))),
        "InstanceNormalization",
        _group_norm,
    ),
]
"""Each pattern; the op of the node under whose name it is built; and what makes the one node."""
