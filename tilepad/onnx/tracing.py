"""The first of two passes over a model: finding the nodes that are to run on the tiles.

Each node is checked. Constants are folded, Ifs are decided, and ops that ONNX defines as functions are
expanded. The rest are built in a sketch, a graph that holds no data and is thrown away. That tells the
shape and type of every value, which later nodes and the rewrites need.
"""

import collections
import contextlib
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence

import attrs
import numpy as np
import onnx

from tilepad.errors import ModelError, NoArithmeticError, TilepadError
from tilepad.graph import Tensor, recorder_of
from tilepad.onnx import folding, reference
from tilepad.onnx.checking import as_absent, check, type_of
from tilepad.onnx.inlining import FlatNode, Inliner, reads
from tilepad.onnx.node import Node, NotConstantError
from tilepad.onnx.operators.normalization import batch_normalization
from tilepad.onnx.reading import Source
from tilepad.onnx.registry import BUILDERS, build_node, full_name
from tilepad.onnx.rewriting.netlist import STOCK, Call, Netlist
from tilepad.onnx.weights import Absent, Value, Weights

_MOST_NODES_LISTED = 5
_IF = ("", "If")
_SUMMING = ("MeanVariance", "Reduce")
"""How the names begin of the functions whose terms, such as squares, would overflow a narrow float."""


@attrs.define(eq=False)
class Tracer:
    source: Source
    inliner: Inliner
    sketch: Weights
    net: Netlist
    """It starts with only the model's inputs and constants, and is filled in."""
    batch_statistics: bool = False
    _needed: set[str] = attrs.field(factory=set)
    _origins: dict[str, set[str]] = attrs.field(factory=dict)
    """For each Tensor that a node gave, the model's inputs that it depends on."""

    def add(self, nodes: Sequence[FlatNode]) -> None:
        self._needed.update(self.net.results, *(reads(node.proto) for node in nodes))
        for node in nodes:
            try:
                with building(node.layer.name, node.layer.proto.op_type, self.sketch):
                    body = self._add_one(node)
            except NotConstantError as error:
                raise NotConstantError(str(error), self._origins_of(error.names)) from error
            if body:
                self.add(body)

    def _add_one(self, flat: FlatNode) -> list[FlatNode]:
        """An If or a function gives the nodes that are to be added in its place."""
        proto, names, values = flat.proto, reads(flat.proto), self.net.values
        if missing := [name for name in names if name not in values]:
            raise ModelError(f"no earlier node gives its input {missing[0]!r}")
        read = {name: values[name] for name in names}
        node = Node(
            name=flat.layer.name,
            op_type=proto.op_type,
            opset=flat.opset,
            attributes=self.source.attributes(proto),
            input_names=list(proto.input),
            values=[read.get(name) for name in proto.input],
            output_names=list(proto.output),
            weights=self.sketch,
        )
        if flat.key == _IF and not (_IF in BUILDERS and isinstance(node.values[0], Tensor)):
            return self.inliner.branch(flat, _branch_taken(node))
        types = check(flat, read, self.sketch)
        is_constant = not any(isinstance(value, Tensor) for value in read.values())
        if folding.can_fold(flat) and (is_constant or flat.key in folding.ALWAYS_CONSTANT):
            made = self._folded(flat, node, read, types)
        elif flat.key in BUILDERS:
            made = self._sketched(flat, node)
        elif body := self.inliner.definition(flat, {name: type_of(read[name]) for name in read}):
            return body
        else:
            raise ModelError(
                f"{proto.op_type!r} is supported only on constants; tilepad.onnx.register adds an op"
            )
        if lacking := self._needed.intersection(proto.output[len(made) :]):
            raise ModelError(f"its output {min(lacking)!r} is not supported")
        for name, value in zip(proto.output, made, strict=False):
            if name in values:
                raise ModelError(f"its output {name!r} is already the name of another value")
            if isinstance(value, Tensor):
                self._origins[name] = self._origins_of(names)
            if name:
                values[name] = value
        return []

    def _sketched(self, flat: FlatNode, node: Node) -> Sequence[Value]:
        builder, fields = BUILDERS[flat.key], attrs.asdict(node, recurse=False)
        if self.batch_statistics and builder is STOCK["BatchNormalization"]:
            builder = functools.partial(batch_normalization, training=True)
        is_stock = not flat.key[0] and builder is STOCK.get(node.op_type) and node.output_names[0]
        self.net.op_types[node.name] = flat.layer.proto.op_type
        call = Call(**fields, builder=builder, is_stock=bool(is_stock))
        if flat.owner and flat.owner.proto.op_type.startswith(_SUMMING):
            call = attrs.evolve(call, rounded_at=list(flat.owner.proto.output))
        self.net.append(call)
        return build_node(builder, node)

    def _folded(
        self,
        flat: FlatNode,
        node: Node,
        read: Mapping[str, Value],
        types: Mapping[str, onnx.TypeProto],
    ) -> Sequence[Value]:
        made = folding.fold(node)
        rest = node.output_names[len(made) :]
        if self._needed.isdisjoint(rest):
            return made
        if any(isinstance(value, Absent) for value in read.values()):
            return [*made, *(as_absent(types.get(name)) for name in rest)]
        return [*made, *reference.evaluate(flat, read, types)[len(made) :]]

    def _origins_of(self, names: Iterable[str]) -> set[str]:
        tensors = (name for name in names if isinstance(self.net.values.get(name), Tensor))
        return {origin for name in tensors for origin in self._origins.get(name, [name])}


@contextlib.contextmanager
def building(layer: str, op_type: str, weights: Weights) -> Iterator[None]:
    """The ops of this block are the layer's, and so is the blame for any error.

    No check catches all that a damaged file may hold, so anything may go wrong.
    """
    at, graph = f"cannot import node {layer!r} ({op_type!r})", weights.graph
    try:
        with graph.naming(layer), recorder_of(graph).call(op_type), np.errstate(all="ignore"):
            yield
    except NotConstantError as error:
        raise NotConstantError(f"{at}: {error}", error.names) from error
    except NoArithmeticError as error:
        raise ModelError(f"{at}: {error}, or import the model with another dtype") from error
    except TilepadError as error:
        raise ModelError(f"{at}: {error}") from error
    except Exception as error:
        raise ModelError(f"{at}: {type(error).__name__}: {error}") from error


def _branch_taken(node: Node) -> onnx.GraphProto:
    condition = node.constant(0)
    if condition.dtype != bool or condition.size != 1:
        raise ModelError(f"its condition is {condition.dtype} {condition.shape}, and not one bool")
    graph: onnx.GraphProto = node.setting("then_branch" if condition.item() else "else_branch")
    return graph


def check_supported(nodes: Sequence[FlatNode], known: Iterable[str], inliner: Inliner) -> None:
    """List every unsupported op at once. Those in or after an If are found when it is taken."""
    lacking = collections.defaultdict(list)
    for node in _unsupported(nodes, set(known), inliner):
        lacking[full_name(*node.key)].append(repr(node.name))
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


def _unsupported(
    nodes: Iterable[FlatNode], constants: set[str], inliner: Inliner
) -> list[FlatNode]:
    """An op that ONNX defines as a function is supported if its body is."""
    found = []
    for node in nodes:
        needs_no_values = node.key in (*folding.ALWAYS_CONSTANT, _IF)
        if (needs_no_values or constants.issuperset(reads(node.proto))) and folding.can_fold(node):
            constants.update(node.proto.output)
        elif node.key not in BUILDERS:
            body = inliner.definition(node, None)
            if body is None or _unsupported(body, constants, inliner):
                found.append(node)
    return found
