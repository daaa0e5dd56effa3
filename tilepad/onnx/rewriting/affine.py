"""Constant scales and shifts, folded into the weights and the bias of another node.

    (x @ w + b) * scale + shift   =   x @ (w * scale) + (b * scale + shift)

The same holds for a convolution or a norm. A scalar may instead become a product's `alpha`.
"""

import attrs
import numpy as np

from tilepad.dtypes import Array, DType, is_float, range_of
from tilepad.graph import Tensor
from tilepad.onnx.precision import largest, sizes_in, stored_part
from tilepad.onnx.rewriting.matching import scalar
from tilepad.onnx.rewriting.netlist import STOCK, VIEWS, Call, Netlist
from tilepad.onnx.weights import Absent, Value
from tilepad.primitives.arithmetic import working_dtype
from tilepad.views.nodes import Shape

_MATMULS = ("Gemm", "MatMul")
_MOST_ALPHA = 1e4
"""A product that is scaled by more, or by less than its inverse, may need that to stay in range."""


@attrs.frozen
class _Affine:
    """What a call does: `source * scale + shift`. Either may be None, and both broadcast."""

    source: str
    scale: Array | None
    shift: Array | None


def fold(net: Netlist) -> None:
    for call in net.calls("Add", "BatchNormalization", "Div", "Mul", "Sub"):
        affine = _affine_of(call, net)
        if affine and (_into_alpha(call, affine, net) or _into_weights(call, affine, net)):
            net.bypass(call, affine.source)


def _affine_of(call: Call, net: Netlist) -> _Affine | None:
    tensors = [name for name, value in call.inputs if isinstance(value, Tensor)]
    if len(tensors) != 1 or "broadcast" in call.attributes:
        return None
    source, x = tensors[0], net.tensor(tensors[0])
    is_plain = is_float(x.dtype) and x.size and x.shape == net.values[call.output].shape
    if not is_plain or (source != call.input_names[0] and call.op_type not in ("Add", "Mul")):
        return None
    constants = [
        _numbers(value).astype(np.float64) for name, value in call.inputs if name != source
    ]
    match call.op_type, constants:
        case "Mul" | "Div", [c]:
            return _Affine(source, c if call.op_type == "Mul" else np.asarray(1 / c), None)
        case "Add" | "Sub", [c]:
            return _Affine(source, None, c if call.op_type == "Add" else np.asarray(-c))
    weight, bias, mean, variance = (c[..., *[None] * (x.ndim - 1 - c.ndim)] for c in constants)
    scale = weight / np.sqrt(variance + call.setting("epsilon", default=1e-5))
    return _Affine(source, scale, bias - mean * scale)


def _into_alpha(call: Call, affine: _Affine, net: Netlist) -> bool:
    """For a scaling of a matrix product's result, or of one of its factors by way of any views."""
    factor, x = scalar(affine.scale), net.tensor(affine.source)
    if factor is None or affine.shift is not None or _lacks_data(call):
        return False
    if factor == 1 or x.dtype != call.weights.dtype(x.dtype):  # A wide factor would saturate.
        return factor == 1
    product = net.maker(affine.source) if net.sole_reader(affine.source) else None
    if not (product and product.op_type in _MATMULS and not product.has(2)):
        name = call.output
        while (product := net.sole_reader(name)) and product.op_type in VIEWS:
            name = product.output
        if not (product and product.op_type in _MATMULS and name in product.input_names[:2]):
            return False
    alpha = factor * product.setting("alpha", default=1.0)
    if not all(1 / _MOST_ALPHA < abs(number) < _MOST_ALPHA for number in (factor, alpha)):
        return False
    attributes = {**product.attributes, "alpha": alpha}
    net.replace(product, attrs.evolve(product, attributes=attributes, builder=STOCK["Gemm"]))
    return True


def _into_weights(call: Call, affine: _Affine, net: Netlist) -> bool:
    """The host is the call that gives the source. Its first inputs are x, weights and any bias."""
    host, y = net.maker(affine.source), net.tensor(affine.source)
    if not (host and net.sole_reader(affine.source) and (axes := _channel_axes(host, y.ndim))):
        return False
    scale, shift = (_along(axes, given, y.shape) for given in (affine.scale, affine.shift))
    if not _has_plain_weights(host, y.dtype):
        return False
    if affine.scale is not None and (scale is None or _shares_large_weights(host, net)):
        return False
    if affine.shift is not None and (shift is None or host.op_type == "RMSNormalization"):
        return False

    inputs, bias = host.inputs[:2], None
    if host.has(2):
        bias = _numbers(host.values[2]).astype(np.float64) * host.setting("beta", default=1.0)
    if scale is not None:
        if (weights := _scaled_weights(host, scale, y.dtype)) is None:
            return False
        inputs[1] = _name_for("scale", host, call, net), _held(weights, host, call, y.dtype)
        bias = None if bias is None else bias * scale
    if shift is not None:
        bias = shift if bias is None else bias + shift
    if bias is not None:
        if not abs(bias).max() <= largest(y.dtype):
            return False
        inputs.append((_name_for("shift", host, call, net), _held(bias, host, call, y.dtype)))
    attributes = {name: value for name, value in host.attributes.items() if name != "beta"}
    builder = STOCK["Gemm"] if host.op_type == "MatMul" else host.builder
    net.replace(
        host, host.reading(inputs + host.inputs[3:], attributes=attributes, builder=builder)
    )
    return True


def _has_plain_weights(host: Call, result_dtype: DType) -> bool:
    """Whether they are constants, and in the type of its result, which is no float8."""
    is_constant = not any(isinstance(value, Tensor) for value in host.values[1:])
    is_widened = result_dtype != host.weights.dtype(result_dtype)  # Past the model's `dtype=`.
    return is_constant and not is_widened and result_dtype.itemsize > 1


def _shares_large_weights(host: Call, net: Netlist) -> bool:
    """Scaled weights would be a second copy, and only a norm's are small enough for that."""
    return not _is_norm(host) and _is_shared(host.input_names[1], net)


def _channel_axes(host: Call, rank: int) -> list[int]:
    """The axes of its result along which its bias runs, if it can have one."""
    match host.op_type:
        case "BatchNormalization" | "Conv" | "ConvTranspose" | "InstanceNormalization":
            return [1]
        case "GroupNormalization" if host.opset >= 21:
            return [1]
        case "Gemm" | "MatMul" if len(host.shape(1)) == 2:
            return [rank - 1]
        case "LayerNormalization" | "RMSNormalization":
            return list(
                host.setting("axes", default=range(rank)[host.setting("axis", default=-1) :])
            )
    return []


def _along(axes: list[int], values: Array | None, shape: Shape) -> Array | None:
    """Values that broadcast to `shape`, with only those axes; or None if they vary along others."""
    if values is None:
        return None
    lengths = (1,) * (len(shape) - values.ndim) + values.shape
    if any(length != 1 for axis, length in enumerate(lengths) if axis not in axes):
        return None
    values = values.reshape([lengths[axis] for axis in axes])
    return np.broadcast_to(values, [shape[axis] for axis in axes])


def _scaled_weights(host: Call, scale: Array, dtype: DType) -> Array | None:
    """None if some channel's would be too large for `dtype`, or would lose precision in it."""
    weights, shape = _numbers(host.values[1]), host.shape(1)
    summed: tuple[int, ...] = ()
    if host.op_type == "ConvTranspose":  # Its weights are (inputs, outputs of a group, *kernel).
        groups = host.setting("group", default=1)
        scale = scale.reshape(groups, -1).repeat(shape[0] // groups, axis=0)
        scale, summed = scale[..., *[None] * (len(shape) - 2)], (0, *range(2, len(shape)))
    elif host.op_type == "Conv" or host.setting("transB", default=0):
        scale, summed = scale[..., *[None] * (len(shape) - 1)], tuple(range(1, len(shape)))
    elif host.op_type in _MATMULS:
        summed = (0,)
    shape = np.broadcast_shapes(shape, scale.shape)
    scale = scale.flat[:1] if (scale == scale.flat[0]).all() else scale  # So uniform ones stay so.
    scaled = stored_part(weights) * scale.astype(working_dtype(weights.dtype))
    # A norm that is given its first scale is then just as the single op would be.
    is_first = _is_norm(host) and (weights == 1).all()
    for sizes in (abs(scaled).max(summed, initial=0), abs(scale)):
        is_tiny = sizes_in(sizes)[0] < float(range_of(dtype).tiny) and not is_first
        if is_tiny or not sizes.max() <= largest(dtype):
            return None
    return np.broadcast_to(scaled, shape)


def _name_for(role: str, host: Call, call: Call, net: Netlist) -> str:
    """For the host's new "scale" or "shift": that of a constant which nothing else needs any more."""
    i, op_types = (1, ("Div", "Mul")) if role == "scale" else (2, ("Add", "Sub"))
    replaced = [host.input_names[i]] if host.has(i) else []
    if call.op_type in op_types:
        replaced += [name for name, value in call.inputs if not isinstance(value, Tensor)]
    # A name from the model's file comes before one that an earlier rewrite made up.
    replaced.sort(key=lambda name: name not in net.values)
    free = (name for name in replaced if not _is_shared(name, net))
    return next(free, None) or net.new_name(f"{host.name}: {role}")


def _held(values: Array, host: Call, call: Call, result_dtype: DType) -> Value:
    """New weights or a new bias. In `dtype=` they stay wide, to be narrowed as any constant is."""
    dtype = result_dtype if host.weights.float_dtype is None else working_dtype(result_dtype)
    if _lacks_data(host) or _lacks_data(call):
        return Absent(values.shape, dtype)
    return np.broadcast_to(stored_part(values).astype(dtype, copy=False), values.shape)


def _is_norm(host: Call) -> bool:
    return host.op_type.endswith("Normalization")


def _is_shared(name: str, net: Netlist) -> bool:
    return len(net.readers[name]) > 1 or name in net.results


def _lacks_data(call: Call) -> bool:
    return any(isinstance(value, Absent) for value in call.values)


def _numbers(value: Value | None) -> Array:
    """Ones stand in for absent data, so that the same nodes are folded without it."""
    assert value is not None
    return value if isinstance(value, np.ndarray) else np.broadcast_to(np.float32(1), value.shape)
