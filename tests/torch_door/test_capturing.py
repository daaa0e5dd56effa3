"""Captured and transformed pads, against eager ones, which `test_pad` checks against PyTorch's."""

import contextlib

import numpy as np
import pytest
import torch
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument

import tilepad as tp
from tests.torch_door.capturing import DYNAMIC, FIXED, compiled, traced
from tests.torch_door.padders import PoleAndRamp, Scramble, Wall
from tilepad.torch import pad

WAYS = FIXED | DYNAMIC
MODES = ("constant", "replicate", "reflect", "circular", "symmetric", Wall(), PoleAndRamp())


def random(*shape):
    return torch.from_numpy(np.random.default_rng(shape).standard_normal(shape, "float32"))


def in_every_mode(x):
    """One function, since a capture takes longer to start than to go on."""
    padded = [pad(x, (5, -1, 0, 2), mode) for mode in MODES]
    return torch.cat([*padded, pad(x, (5, -1, 0, 2), value=1.5)])


def assert_as_eager(captured, function, x, way):
    x.requires_grad_("ONNX" not in way)
    ours, eager = captured(x), function(x)
    assert torch.equal(ours, eager)
    if x.requires_grad:
        upstream = random(*eager.shape)
        torch.testing.assert_close(*(torch.autograd.grad(y, x, upstream) for y in (ours, eager)))


@pytest.mark.parametrize("way", WAYS)
def test_every_mode_gives_eagers_values_and_gradients_on_new_input(way):
    captured = WAYS[way](in_every_mode, torch.zeros(2, 4, 7))
    shapes = [(2, 4, 7)]
    shapes += [(3, 5, 9), (4, 2, 3)] * (way in DYNAMIC)  # The last is shorter than its padding.
    shapes += [(1, 1, 2)] * (way in DYNAMIC and "ONNX" in way)
    for shape in shapes:
        with torch.compiler.set_stance("fail_on_recompile"):
            assert_as_eager(captured, in_every_mode, random(*shape), way)


@pytest.mark.parametrize("way", [way for way in WAYS if "make_fx" in way or way == "jit.trace"])
@pytest.mark.parametrize("example", [(1, 3), (3, 3)], ids=str)
def test_a_capture_without_guards_is_right_on_another_shape_or_fails(way, example):
    for mode in (*MODES[:5], Backwards()):

        def function(x, mode=mode):
            return pad(x, (1, 1, 1, 0), mode)

        captured = WAYS[way](function, torch.zeros(example))
        assert_as_eager(captured, function, random(*example), way)
        for shape in (1, 5), (1, 2), (3, 5), (5, 3), (3, 1), (1, 1, 3), (3, 3, 3):
            with contextlib.suppress(IndexError, RuntimeError):
                assert torch.equal(captured(random(*shape)), function(random(*shape)))


@pytest.mark.parametrize("way", ["make_fx", "fake make_fx"])
def test_make_fx_captures_batches_and_gradients(way):
    function = torch.func.vmap(torch.func.grad(lambda x: pad(x, (2, 1), "reflect").square().sum()))
    captured = WAYS[way](function, torch.zeros(2, 3))
    torch.testing.assert_close(captured(random(2, 3)), function(random(2, 3)))
    with pytest.raises(RuntimeError):
        captured(random(2, 5))


@pytest.mark.parametrize("way", DYNAMIC)
def test_widths_and_values_may_be_computed(way):
    def function(x):
        x = pad(x, (0, -x.shape[1] % 4), "reflect")
        x = pad(x, (1, 0), value=x.shape[0] / 2)
        return pad(x, (0, 0, 5 - x.shape[0], 1), value=x.max())  # It pads, or it crops.

    captured = DYNAMIC[way](function, torch.zeros(3, 7))
    for shape in (2, 5), (5, 8), (9, 2):
        with torch.compiler.set_stance("fail_on_recompile"):
            assert_as_eager(captured, function, random(*shape), way)


@pytest.mark.parametrize("seed", range(40))
def test_a_padder_may_use_any_view(seed):
    def function(x):
        return pad(x, (2, 3, -1, 1), Scramble(seed))

    assert_as_eager(torch.func.functionalize(function), function, random(3, 4), "fixed")
    captured = traced(function, torch.zeros(3, 4))
    for shape in (2, 1), (5, 6):
        assert_as_eager(captured, function, random(*shape), "traced")


class Branching(tp.Padder):
    def get_padding_tensor(self, t, dim, size, is_low):
        padder = tp.WrapPadder() if t.shape[dim] > 4 else tp.EdgePadder()
        return padder.get_padding_tensor(t, dim, size, is_low)


class Counting(tp.Padder):
    def get_padding_tensor(self, t, dim, size, is_low):
        return tp.ValuePadder(int(t.shape[dim])).get_padding_tensor(t, dim, size, is_low)


class Backwards(tp.EdgePadder):
    def get_padded_tensor(self, t, lower, upper):
        return super().get_padded_tensor(t.flip(), lower, upper)


@pytest.mark.parametrize("way", DYNAMIC)
@pytest.mark.parametrize(
    ("padder", "suited"), [(Branching(), (3, 9)), (Counting(), (3, 6)), (Backwards(), (2, 6))]
)
def test_what_a_padder_assumes_of_a_size_is_checked(way, padder, suited):
    def function(x):
        return pad(x, (1, 2), padder)

    captured = DYNAMIC[way](function, torch.zeros(2, 6))
    assert_as_eager(captured, function, random(*suited), way)
    if "compile" in way:
        assert_as_eager(captured, function, random(2, 3), way)
    else:
        with pytest.raises((AssertionError, IndexError, RuntimeError, InvalidArgument, Fail)):
            captured(random(2, 3))


def test_a_compiled_padder_is_never_stale(monkeypatch):
    padder, x = Wall(), torch.ones(2)
    captured = compiled(lambda x: pad(x, (1, 0), padder), x)
    monkeypatch.setattr(Wall, "height", 8)
    assert captured(x).tolist() == [8, 1, 1]
    padder.height = 9.5
    assert captured(x).tolist() == [9.5, 1, 1]


def test_a_compiled_padders_array_is_never_stale():
    class Table(tp.Padder):
        def __init__(self, values):
            self.values = np.array(values, "float32")

        def get_padding_tensor(self, t, dim, size, is_low):
            return t.graph.add_constant(self.values[:size])

    padder, x = Table([4, 5]), torch.ones(1)
    captured = compiled(lambda x: pad(x, (2, 0), padder), x)
    padder = Table([6, 7])
    assert captured(x).tolist() == [6, 7, 1]
    padder.values[0] = 8
    with pytest.raises(RuntimeError, match="array has changed"):
        captured(x)


def test_a_compiled_function_takes_any_float_value():
    torch.compiler.reset()
    captured = torch.compile(pad, fullgraph=True, dynamic=True, backend="aot_eager")
    x = torch.ones(2, dtype=torch.half)
    assert [captured(x, (1, 0), value=value)[0] for value in (1.5, 2.5)] == [1.5, 2.5]
    with pytest.raises(RuntimeError, match="does not fit float16"):
        captured(x, (1, 0), value=-1e9)


def test_padders_may_be_made_in_compiled_code():
    def function(x):
        return pad(pad(x, (1, 0), tp.ValuePadder(3, "ZERO")), (0, 2), tp.ReflectPadder())

    assert compiled(function, torch.zeros(2))(torch.tensor([1.0, 2])).tolist() == [3, 1, 2, 1, 3]


@pytest.mark.parametrize(("dtype", "value"), [(torch.half, -1e9), (torch.uint8, -1.0)])
def test_a_tensor_value_that_overflows_fails_when_the_graph_runs(dtype, value):
    captured = traced(lambda v: pad(torch.ones(1, dtype=dtype), (1, 0), value=v), torch.zeros(()))
    assert captured(torch.tensor(2.0)).tolist() == [2, 1]
    with pytest.raises(RuntimeError, match="out of"):
        captured(torch.tensor(value))


@pytest.mark.parametrize("way", ["functionalize", "jit.trace"])
def test_long_sums_of_float16_gradients_are_right(way):
    x = torch.ones(1, dtype=torch.half, requires_grad=True)
    WAYS[way](lambda x: pad(x, [0, 4095], "replicate"), x)(x).sum().backward()
    assert x.grad.item() == 4096


@pytest.mark.parametrize("way", ["compile", "dynamic export", "functionalize", "jit.trace"])
def test_channels_last_is_kept(way):
    x = random(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    padded = WAYS[way](lambda x: pad(x, (1, 2, 1, 0)), x)(x)
    assert padded.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.filterwarnings("ignore:`torch.jit.script`")  # From PyTorch's own forward mode.
def test_function_transforms(mode):
    def function(x):
        return pad(x, (4, -1, 1, 1), mode) ** 3

    def total(x):
        return function(x).sum()

    batch, eager, func = random(2, 2, 3).double(), torch.autograd.functional, torch.func
    x, tangent = batch
    for ours, expected in [
        (func.vmap(function)(batch), torch.stack([function(x), function(tangent)])),
        (func.grad(total)(x), eager.jacobian(total, x)),
        (func.jvp(function, (x,), (tangent,)), eager.jvp(function, x, tangent)),
        (func.jacrev(function)(x), eager.jacobian(function, x)),
        (func.hessian(total)(x), eager.hessian(total, x)),
        (eager.hessian(total, x, vectorize=True), eager.hessian(total, x)),
    ]:
        torch.testing.assert_close(ours, expected)
