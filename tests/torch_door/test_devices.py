"""Tensors that the kernels cannot read: those of other devices, and subclasses."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.padding import cases
from tests.torch_door.padders import PoleAndRamp, Wall
from tilepad.torch import pad

MODES = (*cases.MODES, Wall())
GPUS = [
    pytest.param(name, marks=pytest.mark.skipif(not backend.is_available(), reason=f"no {name}"))
    for name, backend in [("cuda", torch.cuda), ("mps", torch.backends.mps)]
]


class Tagged(torch.Tensor):
    pass


class Spy(TorchDispatchMode):
    """Notes each operation that is more than a view, and the device of each result."""

    def __init__(self):
        super().__init__()
        self.kernels, self.devices = [], set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.kernels += [] if function.is_view else [function.overloadpacket.__name__]
        self.devices.add(result.device.type)
        return result


@pytest.mark.parametrize("device", GPUS)
@pytest.mark.parametrize("mode", [*MODES, PoleAndRamp()])
def test_a_gpu_gives_the_cpus_values_and_gradients(device, mode):
    x = torch.arange(24.0).reshape(2, 3, 4).requires_grad_()
    there, here = (pad(x.to(place), (6, -1, 1, 2), mode) for place in (device, "cpu"))
    assert there.device.type == device
    assert torch.equal(there.cpu(), here)
    assert torch.equal(*(torch.autograd.grad(y.square().sum(), x)[0] for y in (there, here)))


@pytest.mark.parametrize("device", ["meta", *GPUS])
@pytest.mark.parametrize("mode", MODES)
def test_nothing_leaves_the_device(device, mode):
    x = torch.ones(2, 3, 4, device=device, requires_grad=True)
    with Spy() as spy:
        padded = pad(x, (6, -1, 1, 2), mode)
        padded.sum().backward()
    assert (padded.shape, x.grad.shape, spy.devices) == ((2, 6, 9), x.shape, {device})


@pytest.mark.parametrize(
    ("mode", "most"), [("edge", 2), ("wrap", 2), ("constant", 6), ("reflect", 6), ("symmetric", 6)]
)
def test_the_whole_tensor_is_copied_once_for_each_axis(mode, most):
    x = torch.ones(2, 8, 8, device="meta")
    with Spy() as spy:
        pad(x, (2, 2, 2, 2), mode)
    assert spy.kernels.count("cat") == 2
    assert len(spy.kernels) <= most


@pytest.mark.parametrize("seed", range(100))
def test_a_subclass_is_kept_and_gets_numpys_values(seed):
    rng, mode = np.random.default_rng(seed), cases.MODES[seed % 5]
    x = rng.standard_normal(rng.integers(1, 5, rng.integers(1, 4)))
    widths = rng.integers(0, 10, (x.ndim, 2)) * rng.integers(0, 2, (x.ndim, 2))
    given = torch.from_numpy(x).as_subclass(Tagged)
    padded = pad(given, widths[::-1].ravel(), mode)
    assert type(padded) is Tagged
    assert padded.is_contiguous()
    assert not np.shares_memory(padded.numpy(), x)
    np.testing.assert_array_equal(padded.numpy(), np.pad(x, widths, mode))


@pytest.mark.parametrize(
    "case", [c for c in cases.GEOMETRY if not c.keywords and c.answer is not cases.ERROR], ids=str
)
def test_geometry(case):
    x = torch.tensor(case.values).as_subclass(Tagged)
    for widths in case.pads:
        x = pad(x, [width for pair in widths[::-1] for width in pair], case.mode)
    assert x.tolist() == case.answer


@pytest.mark.parametrize(
    "dtype", [torch.bfloat16, torch.float8_e4m3fn, torch.int64, torch.bool, torch.complex64]
)
@pytest.mark.parametrize("mode", ["constant", "reflect", "edge"])
def test_dtypes(dtype, mode):
    x = torch.arange(4).to(dtype)
    value = {torch.int64: 2**53 + 1}.get(dtype, 1) if mode == "constant" else None
    assert pad(x.as_subclass(Tagged), [2, 3], mode, value).tolist() == (
        pad(x, [2, 3], mode, value).tolist()
    )
