"""Random nodes give ONNX Runtime's values, shapes and types, however their inputs arrive."""

import copy

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as failures

from tests.onnx_door.models import SMALL, onnx_runtime
from tests.onnx_door.random_nodes import GENERATORS, TARGET_TYPES, Draw
from tilepad.onnx import Backend, supported
from tilepad.onnx.operators.arithmetic import ELEMENTWISE

OPSETS = range(9, onnx.defs.onnx_opset_version() + 1)
SUPPORTED = supported()  # Before any test registers an op of its own.
HAVE_FLOAT32_CONSTANTS = ("Attention", "Gelu", "GroupNormalization", "HardSwish")
"""In ONNX Runtime, even for float64."""


def draw_node(op, seed, types):
    """A node, its opset and its inputs by name. Seeds take the op's versions in turn."""
    rng = np.random.default_rng([seed, *op.encode()])
    schemas = {v: onnx.defs.get_schema(op, v) for v in OPSETS if onnx.defs.has(op, v)}
    versions = sorted({s.since_version for s in schemas.values() if not s.deprecated})
    version = versions[seed % len(versions)]
    draw = Draw(
        rng, op, int(rng.choice([v for v in schemas if schemas[v].since_version == version]))
    )
    draw.dtype = draw.type_of_input(first_data(op), types)
    arrays, attributes = GENERATORS[op](draw)
    while arrays[-1] is None and draw.chance():
        arrays.pop()
    names = ["" if x is None else f"x{i}" for i, x in enumerate(arrays)]
    inputs = {name: x for name, x in zip(names, arrays, strict=True) if name}
    return helper.make_node(op, names, draw.outputs, **attributes), draw.opset, inputs


def model_of(node, opset, inputs, constants=()):
    given = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
        if name not in constants
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    weights = [numpy_helper.from_array(inputs[name], name) for name in constants]
    graph = helper.make_graph([node], "g", given, outputs, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])


def in_a_function(node, opset, inputs, seed):
    """The model has another opset. Attributes are given by the call, or are the function's defaults."""
    inner = helper.make_node(
        node.op_type,
        [f"in{i}" for i in range(len(node.input))],
        [n and f"{n}'" for n in node.output],
    )
    call = helper.make_node("F", node.input, [name for name in node.output if name], domain="my")
    outputs, opsets = [name for name in inner.output if name], [helper.make_opsetid("", opset)]
    function = helper.make_function("my", "F", inner.input, outputs, [], opsets)
    for i, attribute in enumerate(node.attribute, seed):
        inner.attribute.add(name=attribute.name, type=attribute.type, ref_attr_name=attribute.name)
        if i % 2:
            function.attribute_proto.append(attribute)
        else:
            function.attribute.append(attribute.name)
            call.attribute.append(attribute)
    function.node.append(inner)
    made = model_of(call, OPSETS[seed % len(OPSETS)], inputs)
    made.opset_import.add(domain="my", version=1)
    made.functions.append(function)
    return made


def expected_of(node, opset, inputs):
    """Where ONNX Runtime has no kernel for a type, it computes in one that holds the same values."""
    node, dtype, error = copy.deepcopy(node), inputs[f"x{first_data(node.op_type)}"].dtype, None
    while not node.input[-1]:  # Its Squeeze fails on an input that is left out by an empty name.
        node.input.pop()
    data = [name for i, name in enumerate(node.input) if name and is_data(node, opset, i)]
    for stand_in in [None, *(["float32"] if dtype.kind == "f" else ["int64", "int32", "float32"])]:
        given = inputs | {name: inputs[name].astype(stand_in) for name in data if stand_in}
        try:
            outputs = onnx_runtime(model_of(node, opset, given), given)
        except (failures.NotImplemented, failures.InvalidGraph, failures.Fail) as failure:
            error = error or failure
            continue
        if stand_in is None:
            return outputs, True
        kept = outputs if node.op_type == "Split" else outputs[: has_type_of_data(node, opset)]
        return [y.astype(dtype) for y in kept] + outputs[len(kept) :], False
    raise error


def first_data(op):
    return int(op == "Where")


def has_type_of_data(node, opset):
    schema = onnx.defs.get_schema(node.op_type, opset)
    is_like_data = schema.outputs[0].type_str == schema.inputs[first_data(node.op_type)].type_str
    return is_like_data or node.op_type == "Cast"


def is_data(node, opset, i):
    """Whether input i holds numbers to compute with, and not shapes, axes or flags."""
    formals = onnx.defs.get_schema(node.op_type, opset).inputs
    is_like_first = (
        formals[min(i, len(formals) - 1)].type_str == formals[first_data(node.op_type)].type_str
    )
    return is_like_first or node.op_type in ("BatchNormalization", "Pow")


def assert_agrees(made, inputs, expected, tolerance):
    feeds = {given.name: inputs[given.name] for given in made.graph.input}
    found = Backend.prepare(made, target=SMALL).run(feeds)
    assert [(y.dtype, y.shape) for y in found] == [(y.dtype, y.shape) for y in expected]
    for ours, theirs in zip(found, expected, strict=True):
        if ours.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(ours, theirs)


def check_on_the_tiles(op, seed):
    node, opset, inputs = draw_node(op, seed, TARGET_TYPES)
    expected, _ = expected_of(node, opset, inputs)
    tolerance = 2e-2 if any(x.dtype == "float16" for x in inputs.values()) else 1e-4
    names = list(inputs)
    for constants in ([], names, names[1:], names[:1]):
        assert_agrees(model_of(node, opset, inputs, constants), inputs, expected, tolerance)
    assert_agrees(in_a_function(node, opset, inputs, seed), inputs, expected, tolerance)


def check_in_float64(op, seed):
    node, opset, inputs = draw_node(op, seed, ["float64"])
    expected, is_float64 = expected_of(node, opset, inputs)
    is_exact = is_float64 and all(y.dtype == "float64" for y in expected)
    is_exact &= op not in HAVE_FLOAT32_CONSTANTS
    made = model_of(node, opset, inputs, list(inputs))
    assert_agrees(made, inputs, expected, 1e-12 if is_exact else 1e-4)


def takes_float64(op):
    """In all its versions."""
    schemas = [onnx.defs.get_schema(op, v) for v in OPSETS if onnx.defs.has(op, v)]
    return op not in ("CastLike", "OneHot") and all(
        "tensor(double)" in s.inputs[first_data(op)].types for s in schemas
    )


def test_every_supported_op_has_a_generator():
    assert sorted(GENERATORS) == SUPPORTED


def draws(ops, count):
    """Element-wise ops have little to vary, so they take half as many seeds."""
    seeds = {op: range(count // 2 if op in ELEMENTWISE else count) for op in ops}
    return pytest.mark.parametrize(("op", "seed"), [(op, s) for op in ops for s in seeds[op]])


@draws(GENERATORS, 12)
def test_inputs_at_run_time_constant_and_through_a_function(op, seed):
    check_on_the_tiles(op, seed)


@draws([op for op in GENERATORS if takes_float64(op)], 6)
def test_float64_constants(op, seed):
    check_in_float64(op, seed)


@pytest.mark.parametrize("seed", range(30))
def test_the_indices_of_a_constant_max_pool(seed):
    node, opset, inputs = draw_node("MaxPool", seed, ["float32"])
    node.output[:], inputs["x0"] = ["y", "indices"], inputs["x0"].round()  # So that there are ties.
    expected, _ = expected_of(node, opset, inputs)
    assert_agrees(model_of(node, opset, inputs, list(inputs)), inputs, expected, 0)


@pytest.mark.parametrize("seed", range(60))
def test_resizes_that_blend(seed):
    node, opset, inputs = draw_node("Resize", seed, ["float32"])
    expected, _ = expected_of(node, opset, inputs)
    assert_agrees(model_of(node, opset, inputs), inputs, expected, 1e-4)
