"""In `dtype=`, a mask's -1e9 is too large for the type. That need not widen the rest of the model."""

import functools
import math

import attrs
import numpy as np

from tilepad import ops
from tilepad.dtypes import FLOAT32, Array
from tilepad.graph import Tensor
from tilepad.onnx.node import Node
from tilepad.onnx.precision import greatest_size, largest, saturate
from tilepad.onnx.registry import Builder, build_node
from tilepad.onnx.rewriting.matching import scalar
from tilepad.onnx.rewriting.netlist import Call, Netlist
from tilepad.onnx.weights import Value
from tilepad.ops.composing import as_type
from tilepad.ops.elementwise import apply_as_given
from tilepad.ops.recording import op
from tilepad.primitives.arithmetic import widened
from tilepad.primitives.elementwise import Function
from tilepad_simulator.kernels import Operation

_Input = tuple[str, Value | None]
_SWAMPING = -(2.0**41)
"""In float32, no float16 that is added to this changes it."""


def keep_scores_narrow(net: Netlist) -> None:
    """For each softmax whose narrow scores a mask would widen."""
    peaks: dict[object, Tensor] = {}
    for softmax in net.calls("Softmax"):
        name = softmax.input_names[0]
        call, masked = net.maker(name), net.values[name]
        if not (call and net.sole_reader(name) and call.op_type in ("Add", "Where")):
            continue
        scores, mask = sorted(call.inputs[-2:], key=lambda pair: not _is_narrow(pair[1]))
        x = net.values[scores[0]]
        if not (_is_narrow(x) and masked.dtype == FLOAT32 and x.shape == masked.shape):
            continue
        if call.op_type == "Where":
            _fill_in_range(call, scores, mask, net)
        elif choice := _choice_behind(mask[0], net):
            _choose_instead(call, choice, scores, net)
        elif "broadcast" not in call.attributes:  # `_masked` adds it with saturation.
            settings, builder = {"axes": _axes(softmax)}, functools.partial(_masked, peaks)
            net.replace(call, call.reading([scores, mask], attributes=settings, builder=builder))


def _fill_in_range(where: Call, scores: _Input, fill: _Input, net: Netlist) -> None:
    """`Where(on, scores, -1e9)` becomes `Where(on, scores, lowest)`."""
    if (scalar(fill[1]) or 0) < -largest(net.values[scores[0]].dtype):
        lowest = _lowest(where, scores, net)
        net.replace(where, where.reading([lowest if x[0] == fill[0] else x for x in where.inputs]))


def _choose_instead(add: Call, choice: Call, scores: _Input, net: Netlist) -> None:
    """`scores + Where(on, 0, -3e38)` becomes `Where(on, scores, lowest)`."""
    inputs = [_lowest(add, scores, net) if scalar(value) else scores for value in choice.values[1:]]
    where = add.reading([choice.inputs[0], *inputs], op_type="Where", builder=choice.builder)
    net.replace(add, where)
    if not (net.readers[choice.output] or choice.output in net.results):
        net.absorb(choice, add.name, None)


def _lowest(call: Call, scores: _Input, net: Netlist) -> _Input:
    """A new constant for `call`: the lowest finite value of the scores' type."""
    dtype = net.values[scores[0]].dtype
    return f"{call.name}: fill", np.array(-largest(dtype), dtype)


def narrow_norms(net: Netlist) -> None:
    """A norm's result is small, however wide its input. Else all later layers might stay wide."""
    for call in net.calls("LayerNormalization", "RMSNormalization"):
        x, parameters = call.values[0], [value for value in call.values[1:] if value is not None]
        if not isinstance(x, Tensor) or any(isinstance(value, Tensor) for value in parameters):
            continue
        narrow = call.weights.dtype(x.dtype)
        sizes = [greatest_size(value) for value in parameters if isinstance(value, np.ndarray)]
        # No element of a standardised row is larger than the root of its length.
        most = sum(sizes) * math.sqrt(math.prod(call.shape(1)))
        if narrow.itemsize == 2 and x.dtype == FLOAT32 and most < largest(narrow):
            builder = functools.partial(_narrowed, call.builder)
            net.replace(call, attrs.evolve(call, builder=builder))


def _narrowed(builder: Builder, node: Node) -> list[Value]:
    y, *statistics = build_node(builder, node)
    assert isinstance(y, Tensor)
    return [as_type(y, node.weights.dtype(y.dtype)), *statistics]


def _choice_behind(mask: str, net: Netlist) -> Call | None:
    """The Where that makes a mask of zeros and of a value so low that it swamps any score."""
    call = net.maker(mask)
    if not (call and call.op_type == "Where"):
        return None
    low, high = sorted(np.nan if (n := scalar(value)) is None else n for value in call.values[1:])
    return call if low < _SWAMPING and high == 0 else None


def _is_narrow(value: object) -> bool:
    return isinstance(value, Tensor) and value.dtype.itemsize == 2


def _axes(softmax: Call) -> tuple[int, ...]:
    axes = tuple(range(len(softmax.shape(0))))
    if softmax.opset < 13:
        return axes[softmax.setting("axis", default=1) :]
    return (axes[softmax.setting("axis", default=-1)],)


def _masked(peaks: dict[object, Tensor], node: Node) -> Tensor:
    """`peaks` has the greatest of each row of the masks so far, since layers share their mask."""
    scores = node.only(0).tensor(0)
    mask = node.tensor(1)
    if mask.dtype == scores.dtype or not mask.size:  # An earlier rewrite has narrowed it.
        return node.tensor(0) + mask
    mask, key = (
        mask[(None,) * (scores.ndim - mask.ndim)],
        (node.input_names[1], node.setting("axes")),
    )
    if key not in peaks:
        peaks[key] = ops.max(mask, node.setting("axes"), keepdims=True)
    return add_mask(scores, mask, peaks[key])


@op
def add_mask(scores: Tensor, mask: Tensor, peak: Tensor) -> Tensor:
    """`scores + mask - peak`, saturated to the scores' type.

    A softmax cannot tell that each row has lost its mask's peak. After that, some element of each
    row is in range, and those that saturate would have counted for nothing.
    """
    return apply_as_given(_ADD_MASK, scores, mask, peak)


def _add_mask(scores: Array, mask: Array, peak: Array) -> Array:
    total = widened(scores) + mask - peak
    return np.asarray(saturate.formula(total, largest(scores.dtype), True))  # type: ignore[attr-defined]


_ADD_MASK = Function(name="add_mask", formula=_add_mask, operation=Operation.MULTIPLY_ADD)
