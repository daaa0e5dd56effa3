"""Building a graph from a model: its nodes are traced, then rewritten, and then built."""

import itertools
from collections.abc import Collection, Mapping
from typing import Any

import attrs
import numpy as np
from numpy.typing import DTypeLike

from tilepad import ops
from tilepad.dtypes import FLOAT32, Array, as_dtype, is_float
from tilepad.errors import DTypeError, ModelError
from tilepad.explore.splits import Splitter, check_split
from tilepad.graph import Graph, Tensor, recorder_of
from tilepad.onnx.batches import minding_the_batch
from tilepad.onnx.inlining import Inliner
from tilepad.onnx.inputs import input_shapes, real_inputs
from tilepad.onnx.model import Model
from tilepad.onnx.modules import recorded_modules
from tilepad.onnx.parameters import chosen, holds_a_constant
from tilepad.onnx.precision import saturated
from tilepad.onnx.reading import Source, dtype_of
from tilepad.onnx.registry import build_node
from tilepad.onnx.rewriting import rewrite
from tilepad.onnx.rewriting.assignments import with_wheres
from tilepad.onnx.rewriting.netlist import Netlist
from tilepad.onnx.tracing import Tracer, building, check_supported
from tilepad.onnx.weights import VALUE_TYPES, Value, Weights
from tilepad.ops.composing import as_type, widened
from tilepad.passes.weights import place_inputs, place_weights
from tilepad.primitives.arithmetic import working_dtype
from tilepad.primitives.contraction import product_dtype
from tilepad.program import buffers_of
from tilepad.program.program import MEMORY_SHARE
from tilepad_simulator import Target


def load(
    model: Any,
    target: Target | None = None,
    *,
    shapes: Mapping[str, Any] | None = None,
    dtype: DTypeLike | None = None,
    partials: DTypeLike | None = None,
    memory_share: float = MEMORY_SHARE,
    fuse: bool = True,
    split: str | None = None,
    trainable: bool | Collection[str] = False,
    batch_statistics: bool = False,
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
    split
        How several IPUs share it: "replicas" share out the batch, a "pipeline" shares out the layers,
        and "ops" lets every op use them all. By default, the one of highest throughput that fits.
    trainable
        Hold the weights as variables, in `model.parameters`; or only the constants of these names.
        They start each run with the model's values, unless `tp.run` is given others.
    batch_statistics
        Batch norms go by the batch's statistics, as in training, and update `model.statistics`.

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
    return build(
        Source.open(model), target, shapes, dtype, {}, trainable, batch_statistics, split, **options
    )


def build(
    source: Source,
    target: Target | None,
    shapes: Any,
    dtype: Any,
    known: Mapping[str, Array],
    trainable: bool | Collection[str] = False,
    batch_statistics: bool = False,
    split: str | None = None,
    **options: Any,
) -> Model:
    """`known` has values for inputs that are to count as constants. `options` are the graph's."""
    check_split(split)
    if dtype is not None and not is_float(dtype := as_dtype(dtype)):
        raise DTypeError(f"dtype replaces the model's floats, so it must be one too, not {dtype}")
    inliner = Inliner(source.model)
    constants = {**source.initializers(), **known}
    results = [output.name for output in source.model.graph.output]
    nodes = with_wheres(inliner.main(), constants, results)
    check_supported(nodes, constants, Inliner(source.model))
    graph = Graph(Target.mk2() if target is None else target, **options)
    weights = Weights(graph, dtype)
    sketch = Weights(Graph(graph.target, **options), dtype, holds_data=False)
    wanted = [given for given in real_inputs(source.model) if given.name not in known]
    lengths, inputs, stand_ins = input_shapes(wanted, shapes), {}, {}
    for given in wanted:
        name, held_as = given.name, weights.dtype(dtype_of(given.type.tensor_type.elem_type))
        inputs[name] = graph.add_variable(lengths[name], held_as, name=name)
        stand_ins[name] = sketch.graph.add_variable(lengths[name], held_as, name=name)

    net = Netlist(constants | stand_ins, results)
    tracer, parameters = Tracer(source, inliner, sketch, net, batch_statistics), {}
    if trainable:
        stored = [holds_a_constant(node, constants) for node in nodes]
        tracer.add([*itertools.compress(nodes, stored)])
        known_now = {name: x for name, x in net.values.items() if name not in inputs}
        # As Tensors, they are folded into nothing, and nothing is folded into them.
        for name in chosen(trainable, known_now, nodes):
            parameters[name] = weights.variable(name, known_now[name])
            net.values[name] = sketch.variable(name, known_now[name])
        nodes = [node for node, is_done in zip(nodes, stored, strict=True) if not is_done]
    with minding_the_batch(wanted if shapes else [], source.model.graph.output, net):
        tracer.add(nodes)
    with np.errstate(all="ignore"):
        rewrite(net, fuse=graph.fuse)
    outputs = _built(net, inputs | parameters, weights)

    recorder = recorder_of(graph)
    recorder.absorbed.update(net.absorbed)
    program = place_inputs(recorder.placement().program, buffers_of(*inputs.values()))
    held = *parameters.values(), *weights.added.values(), *weights.statistics.values()
    recorder.adopt_mappings(place_weights(program, buffers_of(*held)))
    if graph.target.ipus > 1:
        recorder.place_by(
            Splitter(recorder.placement().program, split, buffers_of(*inputs.values()))
        )
    modules = recorded_modules(source.model)
    return Model(graph, inputs, outputs, net.op_types, modules, parameters, weights.statistics)


def _built(net: Netlist, inputs: Mapping[str, Tensor], weights: Weights) -> dict[str, Tensor]:
    """The second pass, which records the calls in the real graph. Gives the model's outputs."""
    tensors, finished = dict(inputs), {}
    for call in net:
        values = [tensors[name] if isinstance(x, Tensor) else x for name, x in call.inputs]
        with building(call.name, net.op_types[call.name], weights):
            values = values if call.rounded_at is None else [*map(_widened, values)]
            made = build_node(call.builder, attrs.evolve(call, values=values, weights=weights))
            for name, value in zip(call.output_names, made, strict=False):
                if isinstance(value, Tensor):
                    is_rounded = name in (call.rounded_at or ())
                    tensors[name] = as_type(value, net.values[name].dtype) if is_rounded else value
                    if name in net.results:
                        finished[name] = _as_output(tensors[name], weights)
    for name in (name for name in net.results if name not in finished):
        if name not in net.values:
            raise ModelError(f"no node gives the model's output {name!r}")
        if not isinstance(net.values[name], VALUE_TYPES):
            raise ModelError(f"the output {name!r} is no tensor, and only tensors are supported")
        finished[name] = inputs[name] if name in inputs else weights.tensor(name, net.values[name])
    return {name: finished[name] for name in net.results}


def _widened(value: Value | None) -> Value | None:
    if isinstance(value, np.ndarray):
        return value.astype(working_dtype(value.dtype))
    return widened(value) if isinstance(value, Tensor) else value


def _as_output(x: Tensor, weights: Weights) -> Tensor:
    narrow = product_dtype(weights.dtype(x.dtype))
    if x.dtype == FLOAT32 and narrow.itemsize < 4:
        return saturated(x, narrow)
    # Views cost nothing until they are read, and nothing else may read this one.
    return ops.copy(x) if x.view.may_alias else x
