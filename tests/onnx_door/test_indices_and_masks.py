"""What transformers do with indices and masks, and the shapes that cannot be known."""

import numpy as np
import pytest

import tilepad as tp
from tests.onnx_door.models import SMALL, model, onnx_runtime, run
from tilepad.onnx import load
from tilepad.views.nodes import children

ROWS = np.arange(1000)
X = np.arange(2000, dtype="f4").reshape(1000, 2)


def nodes_in(view):
    return 1 + sum(map(nodes_in, children(view)))


@pytest.mark.parametrize(
    ("node", "indices"),
    [
        ("Gather(x, i)", ROWS),
        ("Gather(x, i)", -1 - ROWS),
        ("Gather(x, i)", np.tile(ROWS[::3], (200, 1))),
        ("GatherElements(x, i)", np.tile(ROWS[::-1, None], 2)),
        ("GatherND(x, i)", np.stack([ROWS, 0 * ROWS + 1], -1)),
        ("ScatterND(x, i, u)", ROWS[100:700, None]),
    ],
)
def test_regular_constant_indices_give_a_small_view(node, indices):
    views = []

    @tp.onnx.register("Look", domain="my")
    def look(node):
        views.append(node.tensor(0).view)
        return node.tensor(0)

    weights = {"i": indices, "u": -X[:600]}
    looked = load(model(f"h = {node} y = my.Look(h)", "float[1000, 2] x", **weights), SMALL)
    assert nodes_in(views[0]) <= 16
    assert {step.op for step in tp.simulate(looked.graph).steps} <= {"copy"}
    made = model(f"y = {node}", "float[1000, 2] x", **weights)
    np.testing.assert_array_equal(run(made, x=X), onnx_runtime(made, {"x": X})[0])


def test_irregular_constant_indices_are_read_on_the_tiles():
    indices = np.random.default_rng(0).integers(-1000, 1000, (150, 150))
    loaded = load(model("y = Gather(x, i)", "float[1000, 2] x", i=indices))
    result = tp.run(loaded.graph, {loaded.inputs["x"]: X})
    np.testing.assert_array_equal(result[loaded.outputs["y"]], X[indices])
    assert {step.op for step in result.profile.steps} == {"take"}


def test_expanded_indices_take_whole_rows():
    def cycles(body, given):
        made = model(body, f"float[1000, 64] x, int64[{given}] i", shape=[500, 64])
        return tp.simulate(load(made).graph).cycles

    expanded = cycles("wide = Expand(i, shape) y = GatherElements(x, wide)", "500, 1")
    assert expanded < cycles("y = Gather(x, i)", "500") + 1000  # The offsets take a step.


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize("node", ["Gather<axis=1>", "GatherElements<axis=1>", "GatherND"])
@pytest.mark.parametrize("index", [2, -3])
def test_an_index_out_of_range_never_lands_in_the_next_row(node, index, is_constant):
    given = {"i": np.int64([[1, index]])}
    inputs = "float[1000, 2] x" + ", int64[1, 2] i" * (not is_constant)
    made = model(f"y = {node}(x, i)", inputs, **given if is_constant else {})
    with pytest.raises(tp.TilepadError, match=f"index {index} is out of range"):
        run(made, x=X, **{} if is_constant else given)


@pytest.mark.parametrize("lowest", [-np.inf, np.finfo("f4").min, -1e9, -1e4])
@pytest.mark.parametrize(
    "masking",
    [
        "h = Where(keep, x, lowest)",
        "bias = Where(keep, zero, lowest) h = Add(x, bias)",
        "bias = Where(keep, zero, lowest) twice = Min(bias, bias) h = Add(x, twice)",
        "drop = Not(keep) ones = CastLike(drop, x) low = Max(lowest, most) bias = Mul(ones, low)"
        " h = Add(x, bias)",
        "bias = Trilu(full, one) h = Add(x, bias)",
    ],
)
def test_a_mask_in_float16_gives_no_nan_that_float32_lacks(masking, lowest):
    x = np.random.default_rng(0).uniform(-30, 30, (4, 4)).astype("f2").astype("f4")
    keep = np.arange(4) < np.arange(4)[:, None]  # The first row keeps nothing.
    numbers = {"lowest": lowest, "zero": 0, "most": -3e38, "full": np.full((4, 4), lowest)}
    weights = {name: np.float32(value) for name, value in numbers.items()}
    made = model(f"{masking} y = Softmax(h)", "float[4, 4] x, bool[4, 4] keep", one=1, **weights)
    (expected,) = onnx_runtime(made, {"x": x, "keep": keep})
    found = run(made, "float16", x=x, keep=keep)
    np.testing.assert_array_equal(np.isnan(found), np.isnan(expected))
    np.testing.assert_allclose(found[1:], expected[1:], atol=2e-3)


@pytest.mark.parametrize(
    "node",
    [
        "y = NonZero(x)",
        "y = Unique(x)",
        "y = Compress(x, keep)",
        "y, i = TopK(x, n)",
        "y = Reshape(x, n)",
        "y = Tile(x, n)",
        "y = ConstantOfShape(n)",
        "y = Range(s, s, s)",
        "y = OneHot(n, s, x)",
    ],
)
def test_a_shape_that_depends_on_data_is_refused_by_node(node):
    made = model(f"[culprit] {node}", "float[2] x, bool[2] keep, int64[1] n, int64 s")
    with pytest.raises(tp.TilepadError, match=r"'culprit'.*shape.*depends? on data"):
        load(made, SMALL)


@pytest.mark.parametrize("node", ["Mul(x, c)", "Less(c, x)", "Where(keep, x, c)"])
def test_a_constant_of_one_element_moves_no_bytes(node):
    made = model(f"y = {node}", "float[64, 64] x, bool[64, 64] keep", c=np.float32([[2]]))
    assert "c" not in [x.name for x in load(made, SMALL).graph.tensors]


@pytest.mark.parametrize("node", ["(q, k, v)", "<is_causal=1>(q, k, v)", "(q, k, v, keep)"])
def test_attention_costs_as_a_matmul_a_softmax_and_a_matmul(node):
    def cycles(body):
        inputs = "".join(f"float[8, 12, 256, 64] {x}, " for x in "qkv") + "bool[256, 256] keep"
        return tp.simulate(load(model(body, inputs, opset=23)).graph).cycles

    plain = cycles(
        "t = Transpose<perm=[0, 1, 3, 2]>(k) s = MatMul(q, t) p = Softmax(s) y = MatMul(p, v)"
    )
    assert plain <= cycles(f"y = Attention{node}") < 1.25 * plain
