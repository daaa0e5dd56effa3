"""The shapes of a model's inputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from tilepad.errors import ArgumentTypeError, ModelError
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
    declared = {given.name: declared_shape(given) for given in inputs}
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


def declared_shape(given: onnx.ValueInfoProto) -> list[int | str] | None:
    if not given.type.HasField("tensor_type"):
        raise ModelError(f"the input {given.name!r} is no tensor, and only tensors are supported")
    if not given.type.tensor_type.HasField("shape"):
        return None
    dims = given.type.tensor_type.shape.dim
    return [
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or "?"
        for d in dims
    ]
