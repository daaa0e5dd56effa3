"""The shapes of a model's inputs."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from tilepad.errors import ArgumentTypeError, ModelError
from tilepad.onnx.node import NotConstantError
from tilepad.onnx.rewriting.netlist import Netlist
from tilepad.views.nodes import Shape
from tilepad.views.spelling import as_int, as_shape
from tilepad_simulator.names import suggest


def real_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """Old models list their weights among the inputs."""
    weights = {tensor.name for tensor in model.graph.initializer}
    weights |= {tensor.values.name for tensor in model.graph.sparse_initializer}
    return [given for given in model.graph.input if given.name not in weights]


def input_shapes(inputs: Sequence[onnx.ValueInfoProto], shapes: Any) -> dict[str, Shape]:
    """`shapes` gives whole shapes by the name of an input, and lengths by the name of a symbol."""
    shapes = {} if shapes is None else shapes
    if not isinstance(shapes, Mapping):
        raise ArgumentTypeError(f"shapes is {{input: shape}} or {{symbol: length}}, not {shapes!r}")
    declared = {given.name: _declared(given) for given in inputs}
    symbols = [n for dims in declared.values() for n in dims or () if isinstance(n, str)]
    symbols = [symbol for symbol in symbols if symbol != "?"]
    choices = dict.fromkeys([*declared, *symbols])
    for name in shapes:
        if name not in choices:
            raise ModelError(
                f"the model has no input or symbolic size {name!r}. {suggest(name, choices)}"
            )

    lengths = {s: as_int(shapes[s], f"the size {s!r}") for s in shapes if s not in declared}
    found = {name: as_shape(shapes[name], repr(name)) for name in declared if name in shapes}
    for name, shape in found.items():
        dims = declared[name]
        if dims is not None and len(dims) != len(shape):
            raise ModelError(
                f"the input {name!r} has {len(dims)} axes, {dims}, and so cannot be {shape}"
            )
        for symbol, length in zip(dims or (), shape, strict=False):
            if symbol in symbols and lengths.setdefault(str(symbol), length) != length:
                raise ModelError(
                    f"the size {symbol!r} cannot be both {lengths[str(symbol)]} and {length}"
                )

    unset = []
    for name in (name for name in declared if name not in found):
        dims = declared[name]
        known = tuple(lengths.get(n, n) if isinstance(n, str) else n for n in dims or ())
        if dims is None:
            unset.append(f"{name!r} is of unknown rank")
        elif any(isinstance(n, str) for n in known):
            unset.append(f"{name!r} is {known}")
        else:
            found[name] = as_shape(known, repr(name))
    if unset:
        raise ModelError(
            f"some sizes are not set: {'; '.join(unset)}. Give each symbol's length or each input's "
            "shape, as shapes={'batch': 1} in Python or --shape batch=1 on the command line"
        )
    return found


@contextlib.contextmanager
def minding_the_batch(inputs: Sequence[onnx.ValueInfoProto], net: Netlist) -> Iterator[None]:
    """Blame a Reshape that has the old batch in it, if tracing `net` in this block goes wrong.

    One such as [1, -1] takes any batch. Then a later node fails, or an output keeps the old batch.
    """
    dims = _declared(inputs[0]) if inputs else None
    if not dims:
        yield
        return
    # PyTorch's exporters are most often shown one sample.
    old, new = dims[0] if isinstance(dims[0], int) else 1, net.values[inputs[0].name].shape[0]
    try:
        yield
    except ModelError as error:
        if not isinstance(error, NotConstantError) and (advice := _baked(net, old, new)):
            raise ModelError(f"{error}. It seems that {advice}") from error
        raise
    firsts = [getattr(net.values.get(name), "shape", ())[:1] for name in net.results]
    if dims[0] == old and (old,) in firsts and (advice := _baked(net, old, new)):
        raise ModelError(advice)


def _baked(net: Netlist, old: int, new: int) -> str:
    """What to say of the first Reshape whose first length suits the old batch and not the new."""
    for call in net.calls("Reshape") if old != new else ():
        shape = call.attributes.get("shape", call.values[-1])
        if isinstance(shape, list | np.ndarray) and len(shape) and shape[0] > 0 and call.shape(0):
            has_failed = call.output not in net.values
            if shape[0] * new == call.shape(0)[0] * old or (has_failed and -1 not in shape):
                return (
                    f"the batch is baked into the Reshape {call.name!r}, whose shape is fixed at "
                    f"{np.asarray(shape).tolist()}, so shapes= and --shape cannot change it to "
                    f"{new}. Export the model again, with that batch or with a dynamic one"
                )
    return ""


def _declared(given: onnx.ValueInfoProto) -> list[int | str] | None:
    if not given.type.HasField("tensor_type"):
        raise ModelError(f"the input {given.name!r} is no tensor, and only tensors are supported")
    if not given.type.tensor_type.HasField("shape"):
        return None
    dims = given.type.tensor_type.shape.dim
    return [
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or "?"
        for d in dims
    ]
