"""Which of a model's constants are trained. A file does not say, so it goes by how they are read."""

import collections
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilepad.dtypes import Array, is_float
from tilepad.errors import ArgumentTypeError, ModelError
from tilepad.onnx.inlining import FlatNode, reads
from tilepad.onnx.precision import stored_part
from tilepad.onnx.weights import Value
from tilepad_simulator.names import suggest

_VIEWS = (
    "Cast", "CastLike", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Split", "Squeeze",
    "Tile", "Transpose", "Unsqueeze",
)  # fmt: skip
_NORMS = tuple(f"{kind}Normalization" for kind in ("Batch", "Group", "Instance", "Layer", "RMS"))
_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "PRelu", *_NORMS)
_SETTINGS = {
    "BatchNormalization": (3, 4),
    "Sub": (1,),
    "Div": (1,),  # Statistics, as of images.
    "Attention": (3,),
    "Where": (0,),
    "Equal": (0, 1),
    "RotaryEmbedding": (1, 2),
    "Resize": (1, 2),
    "Upsample": (1,),
    "Range": (0, 1, 2),
    "OneHot": (0, 1, 2),
    "Clip": (1, 2),
    "Dropout": (1,),
    "Pad": (2,),
    "Pow": (1,),
    "QuantizeLinear": (1, 2),
    "DequantizeLinear": (0, 1, 2),
}
"""The inputs of each op that are never trained."""


class _Use(NamedTuple):
    """One input of a node."""

    op_type: str
    place: int
    follows: list[str | None]
    """The op that gives each of the node's inputs."""


def holds_a_constant(node: FlatNode, initializers: Mapping[str, Value]) -> bool:
    """Whether it is just another way to store one.

    Exporters store equal initializers once, and name the others by an Identity. Those that are all
    ones or zeros, as in new norms, are equal only by chance. Any others are tied weights.
    """
    given = initializers.get(node.proto.input[0]) if node.proto.input else None
    if node.key == ("", "Identity"):
        return isinstance(given, np.ndarray) and _is_all_one_value(given)
    return node.key == ("", "Constant") or (
        node.key == ("", "ConstantOfShape") and given is not None
    )


def chosen(trainable: Any, constants: Mapping[str, Value], nodes: Sequence[FlatNode]) -> list[str]:
    """The names of the weights, in the order in which nodes read them. `trainable` is as for `load`."""
    makers = {name: node.proto.op_type for node in nodes for name in node.proto.output}
    nodes = [node for node in nodes if constants.keys().isdisjoint(node.proto.output)]
    read = dict.fromkeys(name for node in nodes for name in reads(node.proto))
    floats = [name for name, value in constants.items() if is_float(value.dtype)]
    if isinstance(trainable, bool | np.bool_):
        uses = _uses(nodes, makers)
        trainable = [n for n in floats if _is_weight(constants[n], makers.get(n), uses[n])]
    elif isinstance(trainable, str) or not isinstance(trainable, Collection):
        raise ArgumentTypeError(f"trainable is True, False or a list of names, not {trainable!r}")
    for name in trainable:
        if name not in floats:
            raise ModelError(
                f"the model has no float constant {name!r} to train. {suggest(str(name), floats)}"
            )
    return [name for name in read if name in trainable]


def _uses(nodes: Sequence[FlatNode], makers: Mapping[str, str]) -> dict[str, list[_Use]]:
    """How each value is read, by way of any views."""
    uses: dict[str, list[_Use]] = collections.defaultdict(list)
    for node in (flat.proto for flat in reversed(nodes)):
        follows = [makers.get(name) for name in node.input]
        for place, name in enumerate(node.input):
            if node.op_type in _VIEWS and not place:
                uses[name] += [use for output in node.output for use in uses[output]]
            elif node.op_type not in (*_VIEWS, "Shape", "Size"):
                uses[name].append(_Use(node.op_type, place, follows))
    return uses


def _is_weight(value: Value, maker: str | None, uses: Sequence[_Use]) -> bool:
    if not (uses and value.shape) or any(u.place in _SETTINGS.get(u.op_type, ()) for u in uses):
        return False
    for use in uses:
        is_grouped = use.op_type == "InstanceNormalization" and use.follows[0] == "Reshape"
        if is_grouped and (not isinstance(value, np.ndarray) or _is_all_one_value(value)):
            return False  # The ones and zeros with which PyTorch spells a group norm.
        if use.op_type in _LAYERS and use.place:
            return True
    if maker == "Constant":
        return False
    is_bias = any(use.op_type == "Add" and "MatMul" in use.follows for use in uses)
    return (is_bias or math.prod(value.shape) > 1) and not _is_mask(value)


def _is_mask(value: Value) -> bool:
    """Whether it has zeros, and just one other value."""
    if not isinstance(value, np.ndarray) or (stored := stored_part(value)).all():
        return False
    others = stored[stored != 0]
    return others.size > 0 and _is_all_one_value(others)


def _is_all_one_value(values: Array) -> bool:
    return bool((values.ravel() == values.flat[:1]).all())
