"""One flat list of nodes, from a graph, its functions and the branches that its Ifs take.

ONNX's own inliner drops default attributes, and wants one opset throughout. Here each node keeps the
opsets of the function that it came from.
"""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import onnx
from onnx import helper

from tilepad.errors import ModelError
from tilepad.limits import MAX_NESTING, MAX_OPS, check_limit
from tilepad.onnx.registry import as_domain

_Key: TypeAlias = tuple[str, str, str]
"""A function's domain, name and overload."""
_FLOATS = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None)


@attrs.frozen(eq=False)
class FlatNode:
    proto: onnx.NodeProto
    name: str
    """Unique in the model. Within a function or a branch it is "caller/node"."""
    opsets: Mapping[str, int]
    owner: "FlatNode | None" = None
    """The node of the model whose op this one helps to define."""

    @property
    def layer(self) -> "FlatNode":
        return self.owner or self

    @property
    def key(self) -> tuple[str, str]:
        return as_domain(self.proto.domain), self.proto.op_type

    @property
    def opset(self) -> int:
        return self.opsets.get(as_domain(self.proto.domain), 1)


class Inliner:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        self._functions = {(as_domain(f.domain), f.name, f.overload): f for f in model.functions}
        self._sizes: dict[_Key, int] = {}
        self._value_names = set(_defined_within(model.graph))
        self._node_names: set[str] = set()

    def main(self) -> list[FlatNode]:
        nodes = self._model.graph.node
        check_limit(self._count(nodes, ()), MAX_OPS, "nodes, with functions inlined,")
        return list(self._flat(nodes, _versions(self._model.opset_import), ""))

    def branch(self, node: FlatNode, graph: onnx.GraphProto) -> list[FlatNode]:
        """The nodes that stand in for an If, which takes the branch `graph`."""
        outputs = [output.name for output in graph.output]
        if graph.input or len(outputs) != len(node.proto.output):
            raise ModelError(f"a branch needs no inputs and {len(node.proto.output)} outputs")
        constants = [
            *(helper.make_node("Constant", [], [t.name], value=t) for t in graph.initializer),
            *(
                helper.make_node("Constant", [], [t.values.name], sparse_value=t)
                for t in graph.sparse_initializer
            ),
        ]
        outer = {name: name for name in _captured_by(graph)}
        body = self._bound(node, [*constants, *graph.node], outer, outputs, {})
        flat = self._flat(body, node.opsets, f"{node.name}/")
        return [attrs.evolve(inner, owner=node.owner) for inner in flat]

    def definition(
        self, node: FlatNode, types: Mapping[str, onnx.TypeProto] | None
    ) -> list[FlatNode] | None:
        """The nodes by which ONNX defines this one's op, or None if it is no function.

        Some bodies depend on the `types` of the inputs, by name. Without them those are taken to be
        floats, and the list is empty if that is not enough.
        """
        domain, op_type = node.key
        is_text = isinstance(op_type, str) and isinstance(domain, str)  # Unless it is damaged.
        if not (is_text and onnx.defs.has(op_type, node.opset, domain)):
            return None
        schema: Any = onnx.defs.get_schema(op_type, node.opset, domain)
        plain = schema.function_opset_versions
        if not (versions := [*plain, *schema.context_dependent_function_opset_versions]):
            return None
        # The body of an old op may be spelled only in a newer opset.
        version = max((v for v in versions if v <= node.opset), default=min(versions))
        if version in plain:
            data = schema.get_function_with_opset_version(version)
        else:
            given = [
                (types or {}).get(name, _FLOATS).SerializeToString() for name in node.proto.input
            ]
            try:
                data = schema.get_context_dependent_function_with_opset_version(
                    version, node.proto.SerializeToString(), given
                )
            except Exception:  # It raises many kinds, for a node that it cannot expand.
                data = b""
        function = onnx.FunctionProto.FromString(data)
        if not function.node:
            return None if types else []
        defaults = (attribute.default_value for attribute in schema.attributes.values())
        function.attribute_proto.extend(default for default in defaults if default.name)
        opsets = {**node.opsets, domain: version, **_versions(function.opset_import)}
        flat = self._flat(self._called(node, function), opsets, f"{node.name}/")
        return [attrs.evolve(inner, owner=node.layer) for inner in flat]

    def _flat(
        self, protos: Iterable[onnx.NodeProto], opsets: Mapping[str, int], prefix: str
    ) -> Iterator[FlatNode]:
        for i, proto in enumerate(protos):
            name = f"{prefix}{_name_of(proto)}"
            while name in self._node_names:
                name = f"{name} (node {i})"
            self._node_names.add(name)
            node, function = FlatNode(proto, name, opsets), self._functions.get(_key_of(proto))
            if function is None:
                yield node
            else:
                inner = {**opsets, **_versions(function.opset_import)}
                yield from self._flat(self._called(node, function), inner, f"{name}/")

    def _called(self, call: FlatNode, function: onnx.FunctionProto) -> list[onnx.NodeProto]:
        given, taken = call.proto, (len(function.input), len(function.output))
        if len(given.input) > taken[0] or len(given.output) > taken[1]:
            raise ModelError(
                f"node {call.name!r} has {len(given.input)} inputs and {len(given.output)} outputs, "
                f"and its function {function.name!r} has only {taken[0]} and {taken[1]}"
            )
        inputs = dict.fromkeys(function.input, "")  # The name of an input that is left out.
        inputs.update(zip(function.input, given.input, strict=False))
        attributes = {a.name: a for a in (*function.attribute_proto, *given.attribute)}
        return self._bound(call, function.node, inputs, function.output, attributes)

    def _bound(
        self,
        call: FlatNode,
        body: Iterable[onnx.NodeProto],
        inputs: Mapping[str, str],
        outputs: Sequence[str],
        attributes: Mapping[str, onnx.AttributeProto],
    ) -> list[onnx.NodeProto]:
        """A copy of `body` that reads and gives the caller's values. Its own get new names."""
        names, passed_on = {"": "", **inputs}, []
        for inner, outer in zip(outputs, call.proto.output, strict=False):
            if outer and inner in names:  # It is an input, or another output too.
                passed_on.append(helper.make_node("Identity", [names[inner]], [outer]))
            elif outer:
                names[inner] = outer

        def renamed(name: str) -> str:
            if name not in names:
                names[name] = f"{call.name}/{name}"
                while names[name] in self._value_names:
                    names[name] += "'"
                self._value_names.add(names[name])
            return names[name]

        nodes = [copy.deepcopy(node) for node in body]
        for node in nodes:
            _bind(node, renamed, attributes)
        return nodes + passed_on

    def _count(self, nodes: Iterable[onnx.NodeProto], callers: tuple[_Key, ...]) -> int:
        """How many nodes these become, found without making them."""
        check_limit(len(callers), MAX_NESTING, "functions inside one another")
        count = 0
        for node in nodes:
            key = _key_of(node)
            if key in callers:
                raise ModelError(f"the function {node.op_type!r} calls itself")
            if key in self._functions and key not in self._sizes:
                self._sizes[key] = self._count(self._functions[key].node, (*callers, key))
            count += 1 + self._sizes.get(key, 0)
            count += sum(self._count(graph.node, callers) for graph in _subgraphs(node))
        return count


def reads(node: onnx.NodeProto) -> list[str]:
    """The names of its inputs, and of the values that its subgraphs take from around it."""
    captured = (name for graph in _subgraphs(node) for name in _captured_by(graph))
    return [name for name in (*node.input, *captured) if name]


def _bind(
    node: onnx.NodeProto,
    renamed: Callable[[str], str],
    attributes: Mapping[str, onnx.AttributeProto],
) -> None:
    """Rename a node's values, and fill in the attributes that it takes from its function."""
    node.name = _name_of(node)
    node.input[:], node.output[:] = [*map(renamed, node.input)], [*map(renamed, node.output)]
    for graph in _subgraphs(node):
        sparse = (tensor.values for tensor in graph.sparse_initializer)
        for value in (*graph.input, *graph.output, *graph.value_info, *graph.initializer, *sparse):
            value.name = renamed(value.name)
        for inner in graph.node:
            _bind(inner, renamed, attributes)
    for reference in [attribute for attribute in node.attribute if attribute.ref_attr_name]:
        if reference.ref_attr_name in attributes:
            name = reference.name
            reference.CopyFrom(attributes[reference.ref_attr_name])
            reference.name = name
        else:  # So the op's own default holds.
            node.attribute.remove(reference)


def _subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _defined_by(graph: onnx.GraphProto) -> list[str]:
    sparse = (tensor.values for tensor in graph.sparse_initializer)
    given = (value.name for value in (*graph.input, *graph.initializer, *sparse))
    return [*given, *(name for node in graph.node for name in node.output)]


def _defined_within(graph: onnx.GraphProto) -> Iterator[str]:
    yield from _defined_by(graph)
    for node in graph.node:
        for inner in _subgraphs(node):
            yield from _defined_within(inner)


def _captured_by(graph: onnx.GraphProto) -> list[str]:
    own, outputs = set(_defined_by(graph)), (output.name for output in graph.output)
    read = (name for node in graph.node for name in reads(node))
    return [name for name in (*read, *outputs) if name not in own]


def _name_of(node: onnx.NodeProto) -> str:
    """A node's own name, or else its first output's."""
    return str(node.name or next(iter(node.output), node.op_type))


def _key_of(node: onnx.NodeProto) -> _Key:
    return as_domain(node.domain), node.op_type, node.overload


def _versions(opsets: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {as_domain(opset.domain): opset.version for opset in opsets}
