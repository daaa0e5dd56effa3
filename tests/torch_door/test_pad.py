from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional

import tilepad as tp
from tests.padding import cases
from tests.torch_door.padders import Wall
from tilepad.torch import pad

MODES = ("constant", "replicate", "reflect", "circular")


def flat(widths):
    return [width for pair in widths[::-1] for width in pair]


@pytest.mark.parametrize("seed", range(120))
def test_values_and_gradients_equal_pytorchs(seed):
    rng = np.random.default_rng(seed)
    axes, mode = rng.integers(1, 4), MODES[seed % 4]
    x = torch.from_numpy(rng.standard_normal(rng.integers(4, 7, 2 + axes))).requires_grad_()
    widths, value = rng.integers(-1, 3, 2 * axes).tolist(), 1.5 if mode == "constant" else None
    ours, theirs = pad(x, widths, mode, value), functional.pad(x, widths, mode, value)
    assert torch.equal(ours, theirs)
    upstream = torch.randn_like(ours)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, upstream) for y in (ours, theirs)))


@pytest.mark.parametrize("case", [c for c in cases.GEOMETRY if not c.keywords], ids=str)
def test_geometry(case):
    x = torch.tensor(case.values)
    if case.answer is cases.ERROR:
        with pytest.raises(RuntimeError) as caught:
            pad(x, flat(case.pads[0]), case.mode)
        assert isinstance(caught.value, tp.TilepadError)
        return
    for widths in case.pads:
        x = pad(x, flat(widths), case.mode)
    assert x.tolist() == case.answer


@pytest.mark.parametrize("mode", [*MODES, "symmetric", Wall()])
@pytest.mark.filterwarnings("ignore:`torch.jit.script`")  # From PyTorch's own forward mode.
def test_gradcheck_and_gradgradcheck(mode):
    x = torch.randn(2, 3, dtype=torch.float64, requires_grad=True)
    value = 2.0 if mode == "constant" else None
    for check in (
        partial(torch.autograd.gradcheck, check_forward_ad=True),
        torch.autograd.gradgradcheck,
    ):
        assert check(lambda x: pad(x, [-1, 4, 2, 1], mode, value) ** 2, x)


@pytest.mark.parametrize("mode", [*MODES, Wall()])
@pytest.mark.parametrize(
    ("rank", "layout"), [(4, torch.channels_last), (5, torch.channels_last_3d)]
)
def test_channels_last_is_kept(mode, rank, layout):
    x = torch.randn(*range(2, 2 + rank))
    padded = pad(x.contiguous(memory_format=layout), [1, 2, 2, 1], mode)
    assert padded.is_contiguous(memory_format=layout)
    assert torch.equal(padded, pad(x, [1, 2, 2, 1], mode))


@pytest.mark.parametrize(
    "dtype", [torch.bfloat16, torch.float8_e4m3fn, torch.half, torch.int8, torch.bool]
)
def test_dtypes(dtype):
    padded = pad(torch.zeros(2).to(dtype), [1, 0], value=1)
    assert (padded.dtype, padded.float().tolist()) == (dtype, [1, 0, 0])


def test_exact_fills_and_wide_sums():
    assert pad(torch.tensor([1]), [1, 0], value=2**53 + 1).tolist() == [2**53 + 1, 1]
    x = torch.ones(1, dtype=torch.half, requires_grad=True)
    pad(x, [0, 4095], "replicate").sum().backward()
    assert x.grad.item() == 4096


def test_a_tilepad_tensor_gives_a_view():
    graph = tp.Graph(tp.Target.mk2())
    padded = pad(graph.add_constant([[1, 2, 3]]), [2, 0], "circular")
    assert tp.run(graph)[padded].tolist() == [[2, 3, 1, 2, 3]]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((torch.ones(2, device="meta"), [-3, 0]), "length of -1"),
        ((torch.ones(2, device="meta"), [1.0, 1]), "whole numbers"),
        ((torch.ones(2), [1, 1], "constant", torch.ones(2)), "one number"),
        ((torch.ones(2), [1, 1], "constant", torch.ones(2, requires_grad=True)), "no one value"),
        ((torch.ones(2).to_sparse(), [1, 1]), "sparse"),
        ((torch.ones(2), [1]), "two an axis"),
        ((torch.ones(2), [1, 1, 1, 1]), "at most 1 axes"),
        ((torch.ones(2), [1.0, 1]), "whole numbers"),
        ((torch.ones(2), [1, 1], "reflect", 3), "value is for"),
        ((torch.ones(2), [1, 1], "mean"), "no view"),
        ((np.ones(2), [1, 1]), "ndarray"),
    ],
)
def test_bad_input(arguments, words):
    with pytest.raises(tp.TilepadError, match=words):
        pad(*arguments)


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize(
    ("dtype", "value"), [(torch.half, -1e9), (torch.bfloat16, 1e39), (torch.uint8, 256)]
)
def test_a_value_that_overflows_is_an_error_as_in_pytorch(dtype, value, device):
    with pytest.raises(RuntimeError):
        functional.pad(torch.ones(2, dtype=dtype), [1, 1], value=value)
    with pytest.raises(RuntimeError, match="does not fit") as caught:
        pad(torch.ones(2, dtype=dtype, device=device), [1, 1], value=value)
    assert isinstance(caught.value, tp.errors.FillValueError)


def test_a_tensor_value_gets_a_gradient():
    value = torch.tensor([2.0], dtype=torch.float64, requires_grad=True)
    padded = pad(torch.ones(2, 2), [1, 2], value=value)
    padded.sum().backward()
    assert (padded[0].tolist(), value.grad.tolist()) == ([2, 1, 1, 2, 2], [6])


def test_the_gradient_is_that_of_the_padder_as_it_was():
    class Switch(tp.Padder):
        mode = "edge"

        def get_padding_tensor(self, t, dim, size, is_low):
            return tp.Padder.for_mode(self.mode).get_padding_tensor(t, dim, size, is_low)

    x, padder = torch.ones(2, requires_grad=True), Switch()
    total = pad(x, [1, 0], padder).sum()
    padder.mode = "wrap"
    assert torch.autograd.grad(total, x)[0].tolist() == [2, 1]
