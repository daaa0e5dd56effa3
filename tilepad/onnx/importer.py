"""Building a graph from a model, node by node."""

import collections
import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import onnx
from numpy.typing import DTypeLike

from tilepad import ops
from tilepad.dtypes import Array, as_dtype, is_float
from tilepad.errors import DTypeError, ModelError, NoArithmeticError, TilepadError
from tilepad.explore.layers import Layers, layers_of
from tilepad.graph import Graph, Tensor
from tilepad.mapping.forms import MappingLike
from tilepad.onnx import folding
from tilepad.onnx.inputs import input_shapes, real_inputs
from tilepad.onnx.node import Node, NotConstantError
from tilepad.onnx.reading import Source, dtype_of
from tilepad.onnx.registry import BUILDERS, as_domain, full_name
from tilepad.onnx.weights import VALUE_TYPES, Value, Weights
from tilepad_simulator import Target

_MOST_NODES_LISTED = 5


@attrs.frozen(eq=False)
class Model:
    """A model's graph, with its inputs and outputs by name, in the model's order."""

    graph: Graph
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    op_types: dict[str, str] = attrs.field(repr=False)
    """Of each layer, by its name, in order. Nodes that were folded into constants are not layers."""

    def layers(
        self, mappings: Mapping[Tensor, MappingLike] | None = None, *, progress: bool = False
    ) -> Layers:
        """Simulate the model, and give a row for each layer. It need not fit."""
        return layers_of(self.graph, self.op_types, mappings, progress=progress)


def load(
    model: Any,
    target: Target | None = None,
    *,
    shapes: Mapping[str, Any] | None = None,
    dtype: DTypeLike | None = None,
) -> Model:
    """Import a model, from a path or an `onnx.ModelProto`, for a target: by default one Mk2.

    `shapes` gives whole shapes by the name of an input, or lengths by the name of a symbolic size.
    `dtype` holds all the model's floats in another type.
    """
    return build(Source.open(model), target, shapes, dtype, {})


def build(
    source: Source, target: Target | None, shapes: Any, dtype: Any, known: Mapping[str, Array]
) -> Model:
    """`known` has values for inputs that are to count as constants."""
    proto = source.model.graph
    if dtype is not None and not is_float(dtype := as_dtype(dtype)):
        raise DTypeError(f"dtype replaces the model's floats, so it must be one too, not {dtype}")
    _check_supported(proto, known)
    graph = Graph(Target.mk2() if target is None else target)
    weights = Weights(graph, dtype)
    values: dict[str, Value] = {**{t.name: source.array(t) for t in proto.initializer}, **known}
    wanted = [given for given in real_inputs(source.model) if given.name not in known]
    lengths, inputs = input_shapes(wanted, shapes), {}
    for given in wanted:
        held_as = weights.dtype(dtype_of(given.type.tensor_type.elem_type))
        inputs[given.name] = graph.add_variable(lengths[given.name], held_as, name=given.name)
    values |= inputs

    op_types: dict[str, str] = {}
    results = [output.name for output in proto.output]
    needed = {*results, *(name for node in proto.node for name in node.input if name)}
    for node, name in zip(proto.node, _unique_names(proto.node), strict=True):
        with _blaming(name, node), graph.naming(name), np.errstate(all="ignore"):
            made = _outputs(source, node, name, values, weights, op_types)
            if lacking := needed.intersection(node.output[len(made) :]):
                raise ModelError(f"its output {min(lacking)!r} is not supported")
            for output, value in zip(node.output, made, strict=False):
                # Views cost nothing until they are read, and nothing else will read these.
                if output in results and isinstance(value, Tensor) and value.view.may_alias:
                    value = ops.copy(value)
                values[output] = value
    if lacking := set(results) - values.keys():
        raise ModelError(f"no node gives the model's output {min(lacking)!r}")
    outputs = {name: weights.tensor(name, values[name]) for name in results}
    return Model(graph, inputs, outputs, op_types)


def _outputs(
    source: Source,
    proto: onnx.NodeProto,
    name: str,
    values: Mapping[str, Value],
    weights: Weights,
    op_types: dict[str, str],
) -> Sequence[Value]:
    if missing := [given for given in proto.input if given and given not in values]:
        raise ModelError(f"no earlier node gives its input {missing[0]!r}")
    versions = {as_domain(opset.domain): opset.version for opset in source.model.opset_import}
    node = Node(
        name=name,
        op_type=proto.op_type,
        opset=versions.get(as_domain(proto.domain), 1),
        attributes=source.attributes(proto),
        input_names=proto.input,
        values=[values.get(given) if given else None for given in proto.input],
        output_count=len(proto.output),
        weights=weights,
    )
    if (folded := folding.fold(proto, node)) is not None:
        return folded
    if (key := (as_domain(proto.domain), proto.op_type)) not in BUILDERS:
        raise ModelError("it is supported only on constants, and their data is absent")
    op_types[name] = proto.op_type
    made = BUILDERS[key](node)
    outputs = made if isinstance(made, list | tuple) else [made]
    if not all(isinstance(output, VALUE_TYPES) for output in outputs):
        raise ModelError(f"its function must return a Tensor or a list of them, not {made!r}")
    return outputs


@contextlib.contextmanager
def _blaming(name: str, node: onnx.NodeProto) -> Iterator[None]:
    """Nothing checks a file's nodes before they are built, so anything may go wrong."""
    at = f"cannot import node {name!r} ({node.op_type!r})"
    try:
        yield
    except NotConstantError as error:
        raise NotConstantError(f"{at}: {error}", error.input_name) from error
    except NoArithmeticError as error:
        raise ModelError(f"{at}: {error}, or import the model with another dtype") from error
    except TilepadError as error:
        raise ModelError(f"{at}: {error}") from error
    except Exception as error:
        raise ModelError(f"{at}: {type(error).__name__}: {error}") from error


def _check_supported(graph: onnx.GraphProto, known: Mapping[str, Array]) -> None:
    constants = {"", *known, *(tensor.name for tensor in graph.initializer)}
    lacking = collections.defaultdict(list)
    for node, name in zip(graph.node, _unique_names(graph.node), strict=True):
        needs_no_values = node.op_type in (*folding.OF_SHAPE, "ConstantOfShape")
        if (needs_no_values or constants.issuperset(node.input)) and folding.can_fold(node):
            constants.update(node.output)
        elif (key := (as_domain(node.domain), node.op_type)) not in BUILDERS:
            lacking[full_name(*key)].append(repr(name))
    lines = []
    for op_type, names in lacking.items():
        if len(names) > _MOST_NODES_LISTED:
            names[_MOST_NODES_LISTED:] = [f"and {len(names) - _MOST_NODES_LISTED:,} more"]
        lines.append(f"  {op_type!r}: {', '.join(names)}\n")
    if lines:
        raise ModelError(
            f"these ops are not supported, at these nodes:\n{''.join(lines)}"
            "tilepad.onnx.register adds an op"
        )


def _unique_names(nodes: Sequence[onnx.NodeProto]) -> list[str]:
    """A node's own name, or else its first output's."""
    names: dict[str, None] = {}
    for i, node in enumerate(nodes):
        name = str(node.name or next(iter(node.output), node.op_type))
        names[f"{name} (node {i})" if name in names else name] = None
    return list(names)
