"""ONNX's own node tests, from the installed package, for every op that we support."""

import re
import warnings

import numpy as np
import onnx.backend.test
import pytest
from onnx.backend.test.loader import load_model_tests

from tests.onnx_door.models import onnx_runtime
from tilepad import TilepadError
from tilepad.onnx import Backend, supported

FOLDED = {"Constant", "ConstantOfShape", "EyeLike", "Shape", "Size"}
# Some of the ops that have no builder, and are expanded by ONNX's own bodies.
EXPANDED = {"CenterCropPad", "DynamicQuantizeLinear", "Mish", "NegativeLogLikelihoodLoss", "Selu"}
EXPANDED |= {"ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceSumSquare", "RotaryEmbedding", "Swish"}

with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
    CASES = [
        case
        for case in load_model_tests(kind="node")
        if {node.op_type for node in case.model.graph.node} - FOLDED <= {*supported(), *EXPANDED}
        and "_expanded" not in case.name
    ]

# The limits that docs/onnx.md states. Each must be refused, and not answered wrongly.
LIMITS = re.compile(
    r"training_mode|training_dropout(?!_zero)|with_argmax|resize.*crop|e8m0_FLOAT(16)?_to"
    r"|identity_(opt|sequence)|equal_string|logsoftmax_tied|float64|cumsum(?!.*int32)"
    r"|scatter.*mean|einsum_(sum|inner_prod|batch_matmul)|onehot_with_bfloat16|attention.*bf16"
    r"|log_sum_exp_(default|do_not|keep|negative)"  # These are float64.
)

# It counts what a last window overhangs, which neither ONNX Runtime nor PyTorch does.
OUTVOTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"

# Their expected values were rounded to float16 at each step, which alone uses up their tolerance.
ROUNDED = ("test_attention_4d_causal_fp16", "test_attention_4d_gqa_with_past_and_present_fp16")


def cases(*, are_refused):
    chosen = [case for case in CASES if bool(LIMITS.search(case.name)) == are_refused]
    return pytest.mark.parametrize("case", chosen, ids=lambda case: case.name)


def as_arrays(values):
    return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values]


@cases(are_refused=False)
def test_node(case):
    prepared = Backend.prepare(case.model)
    for inputs, expected in case.data_sets:
        inputs, expected = as_arrays(inputs), as_arrays(expected)
        if case.name == OUTVOTED:
            expected = onnx_runtime(case.model, {"x": inputs[0]})
        onnx.backend.test.BackendTest.assert_similar_outputs(
            expected,
            prepared.run(inputs),
            case.rtol * (2 if case.name in ROUNDED else 1),
            case.atol,
        )


@cases(are_refused=True)
def test_refusal(case):
    with pytest.raises(TilepadError):
        Backend.prepare(case.model).run(as_arrays(case.data_sets[0][0]))


def test_the_suite_covers_the_windowed_ops():
    found = [case.model.graph.node[0].op_type for case in CASES if not LIMITS.search(case.name)]
    assert min(map(found.count, ["Pad", "Conv", "MaxPool", "AveragePool"])) >= 6
