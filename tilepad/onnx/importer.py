"""Building a graph from a model, node by node."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import onnx
from numpy.typing import DTypeLike

from simulator import Target
from tilepad import ops
from tilepad.dtypes import Array, as_dtype, is_float
from tilepad.errors import DTypeError, ModelError, TilepadError
from tilepad.explore.layers import Layers, layers_of
from tilepad.graph import Graph, Tensor
from tilepad.mapping.forms import MappingLike
from tilepad.onnx import folding
from tilepad.onnx.inputs import input_shapes, real_inputs
from tilepad.onnx.node import Node, NotConstantError
from tilepad.onnx.reading import Source, dtype_of
from tilepad.onnx.registry import BUILDERS, as_domain
from tilepad.onnx.weights import Value, Weights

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
    needed = {*results, *(name for node in proto.node for name in node.input)}
    for node, name in zip(proto.node, _unique_names(proto.node), strict=True):
        try:
            with graph.naming(name), np.errstate(all="ignore"):
                made = _outputs(source, node, name, values, weights, op_types)
                for output, value in zip(node.output, made, strict=False):
                    # Views cost nothing until they are read, and nothing else will read these.
                    if output in results and isinstance(value, Tensor) and value.view.may_alias:
                        value = ops.copy(value)
                    values[output] = value
            for output in needed.intersection(node.output[len(made) :]) - {""}:
                raise ModelError(f"its output {output!r} is not supported")
        except (
            Exception
        ) as error:  # Nothing checks a file's nodes before this, so anything may go wrong.
            raise _at_node(error, name, node) from error
    for name in set(results) - values.keys():
        raise ModelError(f"no node gives the model's output {name!r}")
    return Model(
        graph, inputs, {name: weights.tensor(name, values[name]) for name in results}, op_types
    )


def _outputs(
    source: Source,
    proto: onnx.NodeProto,
    name: str,
    values: Mapping[str, Value],
    weights: Weights,
    op_types: dict[str, str],
) -> Sequence[Value]:
    for missing in set(proto.input) - values.keys() - {""}:
        raise ModelError(f"no earlier node gives its input {missing!r}")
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
    return made if isinstance(made, list | tuple) else [made]


def _at_node(error: Exception, name: str, node: onnx.NodeProto) -> ModelError:
    cause = str(error) if isinstance(error, TilepadError) else f"{type(error).__name__}: {error}"
    if isinstance(error, DTypeError) and "no such arithmetic" in cause:
        cause = f"{cause.split(';')[0]}; import the model with another dtype"
    message = f"cannot import node {name!r} ({node.op_type!r}): {cause}"
    if isinstance(error, NotConstantError):
        error.args = (message,)
        return error
    return ModelError(message)


def _check_supported(graph: onnx.GraphProto, known: Mapping[str, Array]) -> None:
    constants = {"", *known, *(tensor.name for tensor in graph.initializer)}
    lacking = collections.defaultdict(list)
    for node, name in zip(graph.node, _unique_names(graph.node), strict=True):
        is_constant = constants.issuperset(node.input) or node.op_type in (
            *folding.OF_SHAPE,
            "ConstantOfShape",
        )
        if is_constant and folding.can_fold(node):
            constants.update(node.output)
        elif (as_domain(node.domain), node.op_type) not in BUILDERS:
            lacking[f"{as_domain(node.domain)}.{node.op_type}".lstrip(".")].append(repr(name))
    if lacking:
        lines = (
            f"\n  {op_type!r}: {', '.join(names[:_MOST_NODES_LISTED])}"
            + f" and {len(names) - _MOST_NODES_LISTED} more" * (len(names) > _MOST_NODES_LISTED)
            for op_type, names in lacking.items()
        )
        raise ModelError(
            f"these ops are not supported, at these nodes:{''.join(lines)}\n"
            "tilepad.onnx.register adds an op"
        )


def _unique_names(nodes: Sequence[onnx.NodeProto]) -> list[str]:
    """A node's own name, or else its first output's."""
    names: dict[str, None] = {}
    for i, node in enumerate(nodes):
        name = str(node.name or next(iter(node.output), node.op_type))
        names[f"{name} (node {i})" if name in names else name] = None
    return list(names)
