"""Finding a Reshape that still has the old batch in it, when `shapes=` has given another.

One such as [1, -1] takes any batch. Then a later node fails, or an output has the wrong shape, or
the samples are mixed.
"""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np
import onnx

from tilepad.errors import ModelError
from tilepad.graph import Tensor
from tilepad.onnx.inputs import declared_shape
from tilepad.onnx.node import NotConstantError
from tilepad.onnx.operators.arithmetic import ELEMENTWISE
from tilepad.onnx.rewriting.netlist import Call, Netlist

_Infos = Sequence[onnx.ValueInfoProto]
_RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
_BY_ELEMENT = {*ELEMENTWISE, "Dropout", "Elu", "Gelu", "HardSigmoid", "Identity", "LeakyRelu"}
_BY_ROW = ("LayerNormalization", "LogSoftmax", "RMSNormalization", "Softmax")


@contextlib.contextmanager
def minding_the_batch(inputs: _Infos, outputs: _Infos, net: Netlist) -> Iterator[None]:
    """Blame such a Reshape, if tracing `net` in this block goes wrong."""
    dims = declared_shape(inputs[0]) if inputs else None
    if not dims:
        yield
        return
    # PyTorch's exporters are most often shown one sample.
    old, new = dims[0] if isinstance(dims[0], int) else 1, net.values[inputs[0].name].shape[0]
    try:
        yield
    except ModelError as error:
        if not isinstance(error, NotConstantError) and (call := _suspect(net, old, new)):
            raise ModelError(f"{error}. It seems that {_advice(call, new)}") from error
        raise
    if not (suspect := _suspect(net, old, new)):
        return
    if isinstance(dims[0], str):
        culprit = suspect if _contradicts(inputs, outputs, net) else None
    else:
        firsts = [getattr(net.values.get(name), "shape", ())[:1] for name in net.results]
        culprit = suspect if (old,) in firsts else _mixer(inputs, net, old, new)
    if culprit:
        raise ModelError(_advice(culprit, new))


def _suspect(net: Netlist, old: int, new: int) -> Call | None:
    """The first Reshape whose first length suits the old batch and not the new."""
    for call in net.calls("Reshape") if old != new else ():
        if (shape := _asked_for(call)) and shape[0] > 0 and call.shape(0):
            has_failed = call.output not in net.values
            if shape[0] * new == call.shape(0)[0] * old or (has_failed and -1 not in shape):
                return call
    return None


def _contradicts(inputs: _Infos, outputs: _Infos, net: Netlist) -> bool:
    """Whether the inputs have the shapes that the model declares, and some output does not."""
    symbols: dict[str, int] = {}

    def is_as_declared(given: onnx.ValueInfoProto) -> bool:
        value = net.values.get(given.name)
        if not (isinstance(value, Tensor) and given.type.HasField("tensor_type")):
            return True
        pairs = zip(declared_shape(given) or (), value.shape, strict=False)
        return all(
            length == (symbols.setdefault(dim, length) if isinstance(dim, str) else dim)
            for dim, length in pairs
            if dim != "?"
        )

    return all(map(is_as_declared, inputs)) and not all(map(is_as_declared, outputs))


def _mixer(inputs: _Infos, net: Netlist, old: int, new: int) -> Call | None:
    """A Reshape whose -1 takes in the batch, unless the samples come out again unmixed."""
    batched = {given.name for given in inputs if (declared_shape(given) or [0])[0] == old}
    batched = {name for name in batched if net.values[name].shape[0] == new}
    hidden: dict[str, Call] = {}  # The values whose batch a Reshape has hidden, and that Reshape.
    for call in (call for call in net if not batched.isdisjoint(call.input_names)):
        batched.update(filter(None, call.output_names))
        reshape = next((hidden[name] for name in call.input_names if name in hidden), None)
        if reshape is None:
            shape = _asked_for(call) if call.op_type == "Reshape" else []
            if shape[:1] == [old] and -1 in shape and call.shape(0)[:1] == (new,):
                hidden[call.output] = call
        elif call.op_type in _RESHAPES and net.values[call.output].shape[:1] != (old,):
            continue  # The batch is on the first axis again.
        elif _keeps_samples_apart(call, reshape, net):
            hidden[call.output] = reshape
        else:
            return reshape
    return None


def _keeps_samples_apart(call: Call, reshape: Call, net: Netlist) -> bool:
    """Whether it works on each element alone, or on rows that lie within one sample."""
    if call.op_type in _BY_ELEMENT:
        return True
    if call.op_type in _RESHAPES:
        return call.shape(0)[-1:] == net.values[call.output].shape[-1:]
    last, axis = len(call.shape(0)) - 1, call.setting("axis", default=-1 if call.opset >= 13 else 1)
    is_by_row = call.op_type in _BY_ROW and axis in (-1, last)
    is_linear = call.op_type == "MatMul" and len(call.shape(1)) == 2
    return (is_by_row or is_linear) and _asked_for(reshape)[-1] != -1


def _asked_for(reshape: Call) -> list[int]:
    """Its shape, if that is known."""
    shape = reshape.attributes.get("shape", reshape.values[-1])
    return np.ravel(shape).tolist() if isinstance(shape, list | np.ndarray) else []


def _advice(reshape: Call, new: int) -> str:
    return (
        f"the batch is baked into the Reshape {reshape.name!r}, whose shape is fixed at "
        f"{_asked_for(reshape)}, so shapes= and --shape cannot change it to {new}. Export the "
        "model again, with that batch or with a dynamic one"
    )
