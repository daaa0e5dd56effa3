"""Nodes that are merged or respelled before they are built."""

import numpy as np
import onnx
import pytest

import tilepad as tp
from tests.onnx_door.models import SMALL, model, onnx_runtime, run
from tilepad.errors import ModelError
from tilepad.onnx import load
from tilepad.onnx.registry import BUILDERS

X = np.random.default_rng(0).standard_normal((2, 4, 6, 8), "f4")
SHAPES = {"w": (4, 2, 3, 3), "m": (8, 8), "c": (4, 1, 1), "d": (4, 1, 1), "r": (8,), "s": (8,)}
SHAPES |= {"b": (4,), "gain": (4,), "mean": (4,), "variance": (4,), "pair": (2,)}
NUMBERS = {"one": 1, "two": 2, "three": 3, "half": 0.5, "root": 2**0.5, "inverse": 0.5**0.5}
NUMBERS |= {"bend": 0.044715, "slope": 0.7978845608, "eps": 1e-12, "zero": 0, "low": -3e38}
LISTS = {"last": [-1], "rows": [-1, 8], "groups": [0, 2, -1], "shape": X.shape, "channels": [1]}
LISTS |= {"at0": [0], "at1": [1], "at2": [2], "back2": [-2], "back4": [-4], "end": [99]}


def made(body, opset=23):
    rng = np.random.default_rng(1)
    arrays = {name: rng.uniform(0.5, 1.5, shape).astype("f4") for name, shape in SHAPES.items()}
    constants = arrays | {name: np.float32(x) for name, x in NUMBERS.items()} | LISTS
    return model(body, "float[2,4,6,8] x", opset, **constants)


def cycles(net, **options):
    return tp.simulate(load(net, SMALL, **options).graph).cycles


def results_in(net, **options):
    """The names of the layers that have a tensor of their own."""
    loaded = load(net, SMALL, **options)
    return {x.name for x in loaded.graph.tensors} & set(loaded.op_types)


def check_values(net):
    expected = onnx_runtime(net, {"x": X})[0]
    for dtype, tolerance in {"float32": 1e-5, "float16": 5e-3}.items():
        found = run(net, dtype, x=X)
        np.testing.assert_allclose(found, expected, atol=tolerance * abs(expected).max())


CONV, NORM = "Conv<group=2>", "BatchNormalization(h, gain, b, mean, variance)"
CENTRED = "u = ReduceMean(x, last) e = Sub(x, u)"
DIVIDED = "p = Pow(e, two) v = ReduceMean(p, last) a = Add(v, eps) q = Sqrt(a) n = Div(e, q)"
ERF = "a = Div(x, root) e = Erf(a) g = Add(e, one)"
TANH = "t = Tanh(u) g = Add(one, t) h = Mul(half, x) y = Mul(h, g)"
GELU_TANH = 'y = Gelu<approximate="tanh">(x)'
SPELLINGS = [
    (f"h = {CONV}(x, w) y = {NORM}", f"y = {CONV}(x, w, b)"),
    (f"h = {CONV}(x, w, b) i = Mul(c, h) j = Sub(i, d) y = Div(j, two)", f"y = {CONV}(x, w, b)"),
    (f"h = ConvTranspose<group=2>(x, w) y = {NORM}", "y = ConvTranspose<group=2>(x, w, b)"),
    (
        "f = Reshape(x, rows) h = MatMul(f, m) y = Add(r, h)",
        "f = Reshape(x, rows) y = Gemm(f, m, r)",
    ),
    (
        "f = Reshape(x, rows) h = Gemm<transB=1, alpha=2.0, beta=3.0>(f, m, r) y = Mul(h, s)",
        "f = Reshape(x, rows) y = Gemm<transB=1>(f, m, r)",
    ),
    (
        "a = Mul(x, half) t = Transpose<perm=[0,1,3,2]>(a) h = MatMul(x, t) y = Div(h, three)",
        "t = Transpose<perm=[0,1,3,2]>(x) y = MatMul(x, t)",
    ),
    (f"{ERF} h = Mul(x, g) y = Mul(h, half)", "y = Gelu(x)"),
    (f"{ERF} h = Mul(half, g) y = Mul(x, h)", "y = Gelu(x)"),
    (
        "a = Mul(inverse, x) e = Erf(a) g = Add(one, e) h = Mul(x, half) y = Mul(h, g)",
        "y = Gelu(x)",
    ),
    (f"p = Pow(x, three) k = Mul(p, bend) a = Add(x, k) u = Mul(a, slope) {TANH}", GELU_TANH),
    (
        f"k = Mul(bend, x) p = Mul(k, x) a = Add(one, p) l = Mul(x, slope) u = Mul(l, a) {TANH}",
        GELU_TANH,
    ),
    (f"{CENTRED} {DIVIDED} o = Mul(n, r) y = Add(o, s)", "y = LayerNormalization(x, r, s)"),
    (f"e = Cast<to=1>(x) {DIVIDED} y = Mul(r, n)", "y = RMSNormalization(x, r)"),
    (
        "p = Mul(x, x) v = ReduceMean(p, last) a = Add(v, eps) q = Sqrt(a) i = Reciprocal(q) "
        "n = Mul(x, i) y = Mul(r, n)",
        "y = RMSNormalization(x, r)",
    ),
    (
        "g = Reshape(x, groups) i = InstanceNormalization(g, pair, pair) n = Reshape(i, shape) "
        "o = Mul(n, c) y = Add(o, d)",
        "y = GroupNormalization<num_groups=2>(x, gain, b)",
    ),
    (
        "t = ReduceMax(x, last) a = Sub(x, t) e = Exp(a) u = ReduceSum(e, last) y = Div(e, u)",
        "y = Softmax(x)",
    ),
]


@pytest.mark.parametrize(("spelled", "single"), SPELLINGS)
def test_a_spelling_costs_as_the_single_op_does(spelled, single):
    net = made(spelled)
    check_values(net)
    for dtype in ("float32", "float16"):
        assert cycles(net, dtype=dtype) == cycles(made(single), dtype=dtype)
    assert len(results_in(net)) == 1 < len(results_in(net, fuse=False))
    rows = load(net, SMALL).layers().rows
    assert [row.name for row in rows] == [node.output[0] for node in net.graph.node]

    expected = cycles(net)
    for tensor in (tensor for tensor in net.graph.initializer if tensor.name in SHAPES):
        onnx.external_data_helper.set_external_data(tensor, "absent")
        tensor.ClearField("raw_data")
    assert cycles(net) == expected


@pytest.mark.parametrize(
    ("body", "layers"),
    [
        ("g = Sigmoid(x) y = Mul(g, x)", "g"),
        (f"{CENTRED} {DIVIDED} y = Mul(n, c)".replace("last", "channels"), "u"),
        (f"h = {CONV}(x, w) i = {NORM} y = Add(i, h)", "hiy"),
        (f"h = {CONV}(x, w) i = {CONV}(x, w) j = Mul(h, c) y = Add(i, j)", "hijy"),
        ("h = MatMul(x, m) y = Mul(h, c)", "hy"),
        ("p = Softmax(x) n = IsNaN(p) y = Where(n, one, p)", "pny"),
        ("p = Softmax(x) q = Softmax<axis=1>(x) n = IsNaN(p) y = Where(n, zero, q)", "pqny"),
        ("h = MatMul(x, m) y = Sub(r, h)", "hy"),
        ("h = MatMul(x, m) i = MatMul(x, m) j = Add(h, r) k = Add(i, s) y = Mul(j, k)", "hiy"),
        ("h = RMSNormalization(x, r) y = Add(h, s)", "hy"),
        (f"{ERF} h = Mul(x, g) i = Mul(h, half) y = Add(i, e)", "aeghiy"),
        (f"{ERF} h = Mul(x, g) y = Mul(h, inverse)", "aeghy"),
        ("e = Exp(x) u = ReduceSum(e, last) f = Neg(e) y = Div(f, u)", "eufy"),
        (f"u = ReduceMean(x, channels) e = Sub(x, u) {DIVIDED} y = Neg(n)", "uevy"),
    ],
)
def test_only_what_is_the_same_is_merged(body, layers):
    check_values(made(body))
    assert results_in(made(body)) == set(layers)


def test_an_assignment_through_a_mask_needs_no_shape_from_data():
    finding = "k = Greater(x, zero) n = NonZero(k) t = Transpose(n)"
    counting = "f = Reshape(k, last) i = Cast<to=7>(f) u = ReduceSum(i)"
    filling = "e = Expand(two, u) v = Reshape(e, last)"
    check_values(made(f"{finding} {counting} {filling} y = ScatterND(x, t, v)"))
    with pytest.raises(ModelError, match="NonZero"):
        load(made(f'{finding} {counting} {filling} y = ScatterND<reduction="add">(x, t, v)'), SMALL)


GUARD = "n = IsNaN(p) y = Where(n, zero, p)"


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("opset", [11, 23])
def test_a_guard_against_nans_is_part_of_its_softmax(opset, dtype):
    net, x = made(f"p = Softmax<axis=2>(x) {GUARD}", opset), X.copy()
    x[0, 0], x[0, 1, 0], x[1, 0, 0, 0], x[1, 1, 0, 0] = -np.inf, -np.inf, np.nan, np.inf
    found = run(net, dtype, x=x)
    np.testing.assert_allclose(found, onnx_runtime(net, {"x": x})[0], atol=1e-3)
    assert not found[0, 0].any()
    assert results_in(net) == {"p"}
    assert cycles(made("y = Softmax<axis=2>(x)", opset)) < cycles(net) < cycles(net, fuse=False)


@pytest.mark.parametrize("low", [-np.inf, -3e38])
@pytest.mark.parametrize(
    "masking", ["k = Where(on, zero, low) h = Add(x, k)", "h = Where(on, x, low)"]
)
def test_a_guarded_row_that_is_all_masked(masking, low):
    body, on = f"{masking} p = Softmax(h) {GUARD}", np.array([[True, False], [False, False]])
    net = model(body, "float[2,2] x, bool[2,2] on", zero=np.float32(0), low=np.float32(low))
    inputs = {"x": X[0, 0, :2, :2], "on": on}
    np.testing.assert_array_equal(run(net, "float16", **inputs), onnx_runtime(net, inputs)[0])


def test_an_output_is_not_merged_away():
    net = made(f"y = {CONV}(x, w) z = Mul(y, c)")
    net.graph.output.add(name="z")
    check_values(net)


def test_a_users_own_op_is_not_merged(monkeypatch):
    monkeypatch.setitem(BUILDERS, ("", "Sigmoid"), lambda node: -node.tensor(0))
    np.testing.assert_array_equal(run(made("g = Sigmoid(x) y = Mul(x, g)"), x=X), -X * X)


@pytest.mark.parametrize(("w", "c", "x"), [(300, 300, 1e-2), (1e-3, 1e-4, 6e4), (1, 1e5, 100)])
def test_weights_that_would_not_fit_in_float16_are_not_scaled(w, c, x):
    body = "h = MatMul(x, w) i = Mul(h, c) y = Sqrt(i)"
    net = model(body, "float[1,1] x", w=np.float32([[w, 1]]), c=np.float32([c, 1]))
    expected = np.sqrt([[x * w * c, x]])
    np.testing.assert_allclose(run(net, "float16", x=[[x]]), expected, rtol=2e-3)


@pytest.mark.parametrize(
    "masking",
    [
        "k = Where(on, zero, low) h = Add(x, k)",
        "k = Where(on, low, zero) h = Add(k, x)",
        "f = Cast<to=1>(on) k = Mul(f, low) h = Add(x, k)",
        "h = Where(on, x, low)",
    ],
)
def test_a_mask_leaves_the_scores_narrow(masking):
    net = made(f"t = ReduceMax(x, channels) on = Greater(t, two) {masking} y = Softmax(h)")
    check_values(net)  # Some rows are all masked.
    tensors = load(net, SMALL, dtype="float16").graph.tensors
    assert {x.dtype.name for x in tensors if x.shape == X.shape} == {"float16"}


def test_a_mask_of_integers_widens_nothing_past_the_next_norm():
    body = "i = Cast<to=7>(x) f = Cast<to=1>(i) h = Mul(x, f) n = LayerNormalization(h, r)"
    net = made(f"{body} y = Add(n, x)")
    check_values(net)
    tensors = load(net, SMALL, dtype="float16").graph.tensors
    assert {x.dtype.name for x in tensors if x.name == "y"} == {"float16"}


def test_a_mask_that_is_nowhere_in_range_still_tells_its_elements_apart():
    net = model("h = Add(x, k) y = Softmax(h)", "float[3] x", k=np.float32([-1e5, -1e5, -2e5]))
    np.testing.assert_allclose(run(net, "float16", x=[0, 1, 2]), [0.269, 0.731, 0], atol=1e-3)


LOW, HIGH = "Slice(x, back2, end, last)", "Slice(x, at0, at2, last)"
PADDINGS = {
    "wrap": f"l = {LOW} h = {HIGH} p = Concat<axis=3>(l, x, h)",
    "wrap, a side at a time": f"h = {HIGH} g = Concat<axis=3>(x, h) "
    "l = Slice(g, back4, back2, last) p = Concat<axis=-1>(l, g)",
    "reflect": "l = Slice(x, at2, at0, last, last) h = Slice(x, back2, back4, last, last) "
    "p = Concat<axis=3>(l, x, h)",
    "edge": "l = Slice(x, at0, at1, last) h = Slice(x, last, end, last) "
    "p = Concat<axis=3>(l, l, x, h, h)",
}


@pytest.mark.parametrize("fuse", [False, True])
@pytest.mark.parametrize("name", PADDINGS)
def test_slices_at_the_ends_count_as_a_pad_does(name, fuse):
    pad = f'k = Constant<value_ints=[0,0,0,2,0,0,0,2]>() p = Pad<mode="{name.split(",")[0]}">(x, k)'
    nets = [made(f"{body} y = {CONV}(p, w)") for body in (PADDINGS[name], pad)]
    check_values(nets[0])
    spelled, single = (tp.padding_cost(load(net, SMALL, fuse=fuse).graph) for net in nets)
    assert (dict(spelled), spelled.profile.cycles) == (dict(single), single.profile.cycles)
    assert spelled["borders"].bytes == 2 * 4 * 6 * 4 * 4


@pytest.mark.parametrize(
    "body",
    [
        "p = Concat<axis=3>(x, x)",
        f"h = {HIGH} t = Slice(x, at2, end, last) p = Concat<axis=3>(t, h)",
        f"h = {HIGH} p = Concat<axis=3>(h, x)",
        "n = Neg(x) l = Slice(n, back2, end, last) p = Concat<axis=3>(l, x)",
    ],
)
def test_other_joins_are_no_padding(body):
    net = made(f"{body} y = {CONV}(p, w)")
    check_values(net)
    assert tp.padding_cost(load(net, SMALL).graph)["borders"].bytes == 0


@pytest.mark.parametrize(
    "body",
    [
        "y = Softsign(x)",
        "y = Selu(x)",
        "y = Celu<alpha=2.0>(x)",
        "y = Mish(x)",
        "y = Shrink(x)",
        "y = ThresholdedRelu(x)",
        "y = ReduceL2(x, last)",
        "y = ReduceLogSumExp<keepdims=0>(x, channels)",
        "y = MeanVarianceNormalization(x)",
        "k = Softsign(r) y = Add(x, k)",
    ],
)
def test_an_op_that_is_a_function_is_expanded_as_one_layer(body):
    net = made(body)
    check_values(net)
    loaded = load(net, SMALL)
    assert loaded.op_types == {"y": net.graph.node[-1].op_type}
    assert {step.name for step in tp.simulate(loaded.graph).steps} == {"y"}


@pytest.mark.parametrize("op_type", ["ReduceL2", "ReduceLogSumExp"])
@pytest.mark.parametrize(("own", "dtype"), [("float16", None), ("float", "float16")])
def test_its_sums_do_not_overflow(op_type, own, dtype):
    found = run(model(f"y = {op_type}(x)", f"{own}[2] x"), dtype, x=[300, 400])
    assert (found.dtype, found.item()) == ("float16", 500 if op_type == "ReduceL2" else 400)


def test_a_function_of_unsupported_ops_is_listed_with_the_rest(monkeypatch):
    monkeypatch.delitem(BUILDERS, ("", "Abs"))
    with pytest.raises(ModelError, match=r"'Softsign': 'a'\n  'Det': 'y'\n"):
        load(made("a = Softsign(x) e = Selu(a) y = Det(e)"), SMALL)


@pytest.mark.parametrize("batch", ["1", "n"])
@pytest.mark.parametrize("shape", [[1, 8], [1, -1]])
def test_a_batch_that_is_baked_into_a_reshape(batch, shape):
    body = "f = Reshape(x, shape) y = MatMul(f, w)"
    net = model(body, f"float[{batch},2,4] x", shape=shape, w=np.ones((8, 3), "f4"))
    with pytest.raises(ModelError, match=r"batch is baked into the Reshape 'f'.* to 4\."):
        load(net, SMALL, shapes={"x": (4, 2, 4)})


def test_it_is_refused_even_if_no_node_fails():
    baked, free = (model("y = Reshape(x, s)", "float[1,2,4] x", s=s) for s in ([1, -1], [-1, 8]))
    with pytest.raises(ModelError, match="baked"):
        load(baked, SMALL, shapes={"x": (4, 2, 4)})
    assert load(free, SMALL, shapes={"x": (4, 2, 4)}).outputs["y"].shape == (4, 8)
    assert load(baked, SMALL, shapes={"x": (1, 3, 4)}).outputs["y"].shape == (1, 12)


JOINED = {"joined": [1, -1, 8], "apart": [-1, 4, 8], "flat": [1, -1], "m": np.eye(8, dtype="f4")}


@pytest.mark.parametrize(
    "body",
    [
        "p = Softmax<axis=1>(f) y = Squeeze(p)",
        "r = Relu(f) p = Softmax<axis=1>(r) y = Reshape(p, apart)",
        "g = Reshape(f, flat) p = Softmax(g) y = Reshape(p, apart)",
        "y = ReduceMax<keepdims=0>(f)",
    ],
)
def test_a_reshape_may_not_mix_the_samples_of_a_new_batch(body):
    net = model(f"f = Reshape(x, joined) {body}", "float[1,4,8] x", **JOINED)
    with pytest.raises(ModelError, match="baked into the Reshape 'f'"):
        load(net, SMALL, shapes={"x": (3, 4, 8)})


@pytest.mark.parametrize(
    "body",
    [
        "f = Reshape(x, joined) h = MatMul(f, m) r = Relu(h) p = Softmax(r) y = Reshape(p, apart)",
        "f = Reshape(t, joined) p = Softmax<axis=1>(f) s = ReduceMax(p) y = Add(x, s)",
    ],
)
def test_a_reshape_that_mixes_no_samples_takes_a_new_batch(body):
    net = model(body, "float[1,4,8] x, float[3,8] t", **JOINED)
    loaded, x, t = load(net, SMALL, shapes={"x": (3, 4, 8)}), X[0, :3, :4], X[1, 0, :3]
    result = tp.run(loaded.graph, {loaded.inputs["x"]: x, loaded.inputs["t"]: t})
    expected = [onnx_runtime(net, {"x": sample[None], "t": t})[0][0] for sample in x]
    np.testing.assert_allclose(result[loaded.outputs["y"]], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("declared", "is_baked"),
    [(["n", 32], True), ([1, 32], True), (["n", None], True), ([1, "all"], False), (None, False)],
)
def test_a_reshape_is_blamed_if_an_output_is_not_as_declared(declared, is_baked):
    net = model("y = Reshape(x, flat)", "float[n,4,8] x", **JOINED)
    net.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, declared))
    if is_baked:
        with pytest.raises(ModelError, match="baked into the Reshape 'y'"):
            load(net, SMALL, shapes={"n": 3})
    else:
        assert load(net, SMALL, shapes={"n": 3}).outputs["y"].shape == (1, 96)


def test_a_conv_chooses_how_its_input_is_stored():
    loaded = load(made(f"y = {CONV}(x, w)"), SMALL)
    x = loaded.inputs["x"]
    chosen = loaded.graph.get_tile_mapping(x)
    loaded.graph.set_tile_mapping(x, tp.mapping.Planned())
    assert chosen == loaded.graph.get_tile_mapping(x)
    loaded.graph.set_tile_mapping(x, tp.mapping.Linear())
    assert chosen != loaded.graph.get_tile_mapping(x)


STEPS = [
    "Conv<group=2, pads=[1,1,1,1]>({}, w)",
    "ConvTranspose<group=2, pads=[1,1,1,1]>({}, w, b)",
    "MatMul({}, m)",
    "BatchNormalization({}, gain, b, mean, variance)",
    "InstanceNormalization({}, gain, b)",
    "LayerNormalization({}, r)",
    "LayerNormalization<axis=1>({}, s, r)",
    "RMSNormalization({}, c)",
    "Identity({})",
    "Reshape({}, shape)",
    "Add({}, {})",
    *(f"{op}({{}}, {c})" for op in ("Mul", "Add", "Div", "Sub") for c in ("c", "r", "two", "one")),
    *(f"{op}({c}, {{}})" for op in ("Mul", "Sub") for c in ("d", "s", "half")),
]


@pytest.mark.parametrize("seed", range(60))
def test_random_chains_keep_their_values(seed):
    rng, names, nodes = np.random.default_rng(seed), ["x"], []
    for i in range(7):
        step = rng.choice(STEPS[:8] if i % 3 == 0 else STEPS).format(names[-1], rng.choice(names))
        names.append(f"t{i}")
        nodes.append(f"t{i} = {step}")
    net = made(f"{' '.join(nodes)} y = Identity(t6)")
    plain = load(net, SMALL, fuse=False)
    expected = tp.run(plain.graph, {plain.inputs["x"]: X})[plain.outputs["y"]]
    np.testing.assert_allclose(run(net, x=X), expected, atol=1e-4 * abs(expected).max())


def test_a_scale_and_a_shift_fold_into_a_batch_norm_that_follows_no_product():
    net = made(f"h = Relu(x) n = {NORM} i = Mul(n, c) y = Add(i, d)")
    check_values(net)
    assert len(results_in(net)) == 2
