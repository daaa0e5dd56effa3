"""A model's local functions."""

import numpy as np
import pytest

import tilepad as tp
from tests.onnx_door.models import model, run
from tilepad.onnx import load


def function(text, opset=19, overload=""):
    return (
        f'<domain: "my", overload: "{overload}", opset_import: ["" : {opset}, "my" : 1]> {text}\n'
    )


LEAKY = function(
    "Leaky <slope: float = 0.5> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"
)
BARE = function("Bare <slope> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }")
OUTER = function("Outer <s> (a) => (b) { b = my.Leaky<slope: float = @s>(a) }")
PAIR = function("Pair (a) => (b, c) { b = Neg(a) c = Add(b, b) }")
CLIP = function("Bounded (a, low, high) => (b) { b = Clip(a, low, high) }")
CHOICE = function("""Choice <k: float = 3.0> (a, flag) => (b) { b = If(flag) <
    then_branch = t () => (float[1] x) { k = Constant<value_float: float = @k>() x = Mul(a, k) },
    else_branch = e () => (float[1] x) { x = my.Leaky(a) }> }""")
OVERLOADS = "".join(
    function(f"F (a) => (b) {{ b = {op}(a) }}", overload=op) for op in ("Neg", "Relu")
)
ALL = LEAKY + BARE + OUTER + PAIR + CLIP + CHOICE + OVERLOADS + function("Same (a) => (a) {}")


@pytest.mark.parametrize(
    ("body", "answer"),
    [
        ("y = my.Leaky(x)", -1),
        ("y = my.Leaky<slope=2.0>(x)", -4),
        ("y = my.Bare(x)", -0.02),
        ("y = my.Outer(x)", -1),
        ("y = my.Outer<s=3.0>(x)", -6),
        ("b = my.Leaky(x) a = my.Leaky<slope=3.0>(b) y = my.Leaky(a)", -1.5),
        ("y = my.Pair(x)", 2),
        ('"", y = my.Pair(x)', 4),
        ('[n] c = my.Pair(x) "n/c" = Neg(c) y = Add("n/c", x)', -4),
        ("y = my.Bounded(x)", -2),
        ("y = my.Bounded(x, , low)", -5),
        ("y = my.Choice(x, yes)", -6),
        ("y = my.Choice(x, no)", -1),
        ("a = my.F:Neg(x) b = my.F:Relu(x) y = Sub(a, b)", 2),
        ("y = my.Same(x)", -2),
    ],
)
def test_calls(body, answer):
    made = model(body, "float[1] x", functions=ALL, low=np.float32(-5), yes=True, no=False)
    assert run(made, x=[-2]).tolist() == [pytest.approx(answer)]


@pytest.mark.parametrize(
    ("inner", "outer", "share"), [(17, 18, 1 / 2), (11, 18, 1 / 6), (18, 11, 1 / 2)]
)
def test_a_function_keeps_its_own_opset(inner, outer, share):
    functions = function("F (a) => (b) { b = Softmax<axis=1>(a) }", inner)
    y = run(model("y = my.F(x)", "float[1,2,3] x", outer, functions), x=np.zeros((1, 2, 3)))
    np.testing.assert_allclose(y, share)


def test_layers_are_named_after_the_call():
    made = model("[one] h = my.Outer(x) [two] y = my.Leaky(h)", "float[1] x", functions=ALL)
    assert list(load(made).op_types) == ["one/b/b", "two/b"]


DOUBLINGS = "".join(
    function(f"F{i} (a) => (b) {{ h = my.F{i + 1}(a) b = my.F{i + 1}(h) }}") for i in range(30)
)
CHAIN = "".join(function(f"F{i} (a) => (b) {{ b = my.F{i + 1}(a) }}") for i in range(2000))


@pytest.mark.parametrize(
    ("functions", "words"),
    [
        (function("F0 (a) => (b) { b = my.F0(a) }"), "calls itself"),
        (function("F0 () => (b) { b = Constant<value_int=1>() }"), "has only 0 and 1"),
        (function("F0 (a) => (b) { b = Add(a, x) }"), "no earlier node gives"),
        (function("F0 (a) => (b) { b = Asin(a) }"), "'Asin': 'y/b'"),
        (DOUBLINGS, "past the limit"),
        (CHAIN, "past the limit"),
    ],
    ids=range(6),
)
def test_a_bad_function_is_refused(functions, words):
    with pytest.raises(tp.TilepadError, match=words):
        load(model("y = my.F0(x)", "float[1] x", functions=functions))
