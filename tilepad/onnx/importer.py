"""Building a graph from a model, node by node."""

import collections
import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import onnx
from numpy.typing import DTypeLike

from tilepad import ops
from tilepad.dtypes import FLOAT32, Array, as_dtype, is_float
from tilepad.errors import DTypeError, ModelError, NoArithmeticError, TilepadError
from tilepad.graph import Graph, Tensor, recorder_of
from tilepad.onnx import folding, reference
from tilepad.onnx.checking import as_absent, check
from tilepad.onnx.inlining import FlatNode, Inliner, reads
from tilepad.onnx.inputs import input_shapes, real_inputs
from tilepad.onnx.model import Model
from tilepad.onnx.modules import recorded_modules
from tilepad.onnx.node import Node, NotConstantError
from tilepad.onnx.precision import saturated
from tilepad.onnx.reading import Source, dtype_of
from tilepad.onnx.registry import BUILDERS, build_node, full_name
from tilepad.onnx.weights import VALUE_TYPES, Absent, Value, Weights
from tilepad.passes.weights import place_weights
from tilepad.primitives.contraction import product_dtype
from tilepad.program import buffers_of
from tilepad.program.program import MEMORY_SHARE
from tilepad_simulator import Target

_MOST_NODES_LISTED = 5
_IF = ("", "If")


def load(
    model: Any,
    target: Target | None = None,
    *,
    shapes: Mapping[str, Any] | None = None,
    dtype: DTypeLike | None = None,
    partials: DTypeLike | None = None,
    memory_share: float = MEMORY_SHARE,
    fuse: bool = True,
) -> Model:
    """Import an ONNX model as a graph.

    Parameters
    ----------
    model
        The path of a file, or an `onnx.ModelProto`.
    target
        The machine that the graph is for; by default, one Mk2.
    shapes
        Whole shapes by the name of an input, or lengths by the name of a symbolic size.
    dtype
        A float type in which to hold all the model's floats; by default, they keep their own.
    partials, memory_share, fuse
        As for `tp.Graph`, except that a model is fused by default.

    Returns
    -------
    Model
        The graph, with its inputs and outputs by name.

    Raises
    ------
    ModelError
        If the model is invalid, or has ops that are not supported.

    Examples
    --------
    >>> import onnx, tilepad.onnx
    >>> net = onnx.parser.parse_model(
    ...     '<opset_import: ["": 18]> net (float[n] x) => (float[n] y) { y = Relu(x) }'
    ... )
    >>> model = tilepad.onnx.load(net, tp.Target.mk2(tiles_per_ipu=4), shapes={"n": 3})
    >>> result = tp.run(model.graph, {model.inputs["x"]: [-1, 0, 2]})
    >>> result[model.outputs["y"]].tolist()
    [0.0, 0.0, 2.0]
    """
    options = {"partials": partials, "memory_share": memory_share, "fuse": fuse}
    return build(Source.open(model), target, shapes, dtype, {}, **options)


def build(
    source: Source,
    target: Target | None,
    shapes: Any,
    dtype: Any,
    known: Mapping[str, Array],
    **options: Any,
) -> Model:
    """`known` has values for inputs that are to count as constants. `options` are the graph's."""
    proto = source.model.graph
    if dtype is not None and not is_float(dtype := as_dtype(dtype)):
        raise DTypeError(f"dtype replaces the model's floats, so it must be one too, not {dtype}")
    inliner = Inliner(source.model)
    nodes, constants = inliner.main(), {**source.initializers(), **known}
    _check_supported(nodes, constants)
    graph = Graph(Target.mk2() if target is None else target, **options)
    weights = Weights(graph, dtype)
    wanted = [given for given in real_inputs(source.model) if given.name not in known]
    lengths, inputs = input_shapes(wanted, shapes), {}
    for given in wanted:
        held_as = weights.dtype(dtype_of(given.type.tensor_type.elem_type))
        inputs[given.name] = graph.add_variable(lengths[given.name], held_as, name=given.name)

    results = [output.name for output in proto.output]
    importer = _Importer(source, inliner, weights, {**constants, **inputs}, results)
    importer.add(nodes)
    outputs = {name: importer.result(name) for name in results}
    recorder, buffers = recorder_of(graph), buffers_of(*weights.added.values())
    recorder.adopt_mappings(place_weights(recorder.placement().program, buffers))
    return Model(graph, inputs, outputs, importer.op_types, recorded_modules(source.model))


@attrs.define(eq=False)
class _Importer:
    source: Source
    inliner: Inliner
    weights: Weights
    values: dict[str, Value]
    results: Sequence[str]
    """The names of the model's outputs."""
    op_types: dict[str, str] = attrs.field(factory=dict)
    _needed: set[str] = attrs.field(factory=set)
    _origins: dict[str, set[str]] = attrs.field(factory=dict)
    """For each Tensor that a node gave, the model's inputs that it depends on."""
    _final: dict[str, Tensor] = attrs.field(factory=dict)
    """Outputs that were brought back from float32, in which other nodes still read them."""

    def add(self, nodes: Sequence[FlatNode]) -> None:
        self._needed.update(self.results, *(reads(node.proto) for node in nodes))
        for node in nodes:
            with (
                self._blaming(node),
                self.weights.graph.naming(node.name),
                recorder_of(self.weights.graph).call(node.proto.op_type),
                np.errstate(all="ignore"),
            ):
                branch = self._add_one(node)
            if branch:
                self.add(branch)

    def result(self, name: str) -> Tensor:
        if name not in self.values:
            raise ModelError(f"no node gives the model's output {name!r}")
        if not isinstance(self.values[name], VALUE_TYPES):
            raise ModelError(f"the output {name!r} is no tensor, and only tensors are supported")
        if name in self._final:
            return self._final[name]
        return self.weights.tensor(name, self.values[name])

    def _add_one(self, flat: FlatNode) -> list[FlatNode]:
        """An If gives the nodes that are to be added in its place."""
        proto, names = flat.proto, reads(flat.proto)
        if missing := [name for name in names if name not in self.values]:
            raise ModelError(f"no earlier node gives its input {missing[0]!r}")
        read = {name: self.values[name] for name in names}
        node = Node(
            name=flat.name,
            op_type=proto.op_type,
            opset=flat.opset,
            attributes=self.source.attributes(proto),
            input_names=proto.input,
            values=[read.get(name) for name in proto.input],
            output_names=proto.output,
            weights=self.weights,
        )
        if flat.key == _IF and not (_IF in BUILDERS and isinstance(node.values[0], Tensor)):
            return self.inliner.branch(flat, _branch_taken(node))
        made = self._outputs(flat, node, read)
        if lacking := self._needed.intersection(proto.output[len(made) :]):
            raise ModelError(f"its output {min(lacking)!r} is not supported")
        for name, value in zip(proto.output, made, strict=False):
            if name in self.values:
                raise ModelError(f"its output {name!r} is already the name of another value")
            if isinstance(value, Tensor):
                self._origins[name] = self._origins_of(names)
                narrow = product_dtype(self.weights.dtype(value.dtype))
                if name in self.results and value.dtype == FLOAT32 and narrow.itemsize < 4:
                    self._final[name] = saturated(value, narrow)
                # Views cost nothing until they are read, and nothing else will read these.
                elif name in self.results and value.view.may_alias:
                    value = ops.copy(value)
            if name:
                self.values[name] = value
        return []

    def _outputs(self, flat: FlatNode, node: Node, read: Mapping[str, Value]) -> Sequence[Value]:
        types = check(flat, read, self.weights)
        is_constant = not any(isinstance(value, Tensor) for value in read.values())
        if not (folding.can_fold(flat) and (is_constant or flat.key in folding.ALWAYS_CONSTANT)):
            if flat.key not in BUILDERS:
                raise ModelError(
                    "it is supported only on constants; tilepad.onnx.register adds an op"
                )
            self.op_types[flat.name] = node.op_type
            return build_node(BUILDERS[flat.key], node)
        made = folding.fold(node)
        rest = node.output_names[len(made) :]
        if self._needed.isdisjoint(rest):
            return made
        if any(isinstance(value, Absent) for value in read.values()):
            return [*made, *(as_absent(types.get(name)) for name in rest)]
        return [*made, *reference.evaluate(flat, read, types)[len(made) :]]

    def _origins_of(self, names: Iterable[str]) -> set[str]:
        tensors = (name for name in names if isinstance(self.values.get(name), Tensor))
        return {origin for name in tensors for origin in self._origins.get(name, [name])}

    @contextlib.contextmanager
    def _blaming(self, node: FlatNode) -> Iterator[None]:
        """No check catches all that a damaged file may hold, so anything may go wrong."""
        at = f"cannot import node {node.name!r} ({node.proto.op_type!r})"
        try:
            yield
        except NotConstantError as error:
            raise NotConstantError(f"{at}: {error}", self._origins_of(error.names)) from error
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


def _check_supported(nodes: Sequence[FlatNode], known: Iterable[str]) -> None:
    """List every unsupported op at once. Those in or after an If are found when it is taken."""
    constants, lacking = set(known), collections.defaultdict(list)
    for node in nodes:
        needs_no_values = node.key in (*folding.ALWAYS_CONSTANT, _IF)
        if (needs_no_values or constants.issuperset(reads(node.proto))) and folding.can_fold(node):
            constants.update(node.proto.output)
        elif node.key not in BUILDERS:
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
