"""Convolutions over interior padding."""

import numpy as np
import pytest

import tilepad as tp
from tilepad.mapping import Linear, Planned

torch = pytest.importorskip("torch")
functional = torch.nn.functional


def floats(rng, *shape):
    return rng.integers(-3, 4, shape).astype("float32")


def padded_in_pytorch(x, widths, gaps, value=0):
    shape = [n + (n - 1) * gap for n, gap in zip(x.shape, gaps, strict=True)]
    dilated = torch.full(shape, float(value))
    dilated[tuple(slice(None, None, gap + 1) for gap in gaps)] = x
    return functional.pad(dilated, [w for pair in widths[::-1] for w in pair], value=value)


@pytest.mark.parametrize("seed", range(60))
def test_values_and_gradients_equal_pytorchs(seed, graph):
    rng = np.random.default_rng(seed)
    rank, groups = 1 + seed % 3, int(rng.integers(1, 3))
    stride, dilation, kernel, step = rng.integers(1, [[4], [4], [4], [3]], (4, rank)).tolist()
    x = floats(rng, 2, 2 * groups, *rng.integers(1, 5, rank))
    gaps = [int(seed % 7 == 0), 0, *rng.integers(0, 4, rank).tolist()]
    widths = [(0, 0), (groups * (seed % 5 == 0), 0), *rng.integers(0, 4, (rank, 2)).tolist()]
    value, first = int(seed % 11 == 0), int(rng.integers(2))
    slices = (..., *(slice(first * (i == 0), None, n) for i, n in enumerate(step)))
    flips = [-1] * (seed % 4 == 0)
    w = floats(rng, 3 * groups, 2 + (seed % 5 == 0), *kernel)
    bias = floats(rng, 3 * groups)
    options = {"stride": stride, "dilation": dilation, "groups": groups, "padding": 3}

    leaves = [torch.tensor(each, requires_grad=True) for each in (x, w, bias)]
    theirs = padded_in_pytorch(leaves[0], widths, gaps, value)[slices].flip(flips)
    if not theirs.numel():
        theirs, slices = padded_in_pytorch(leaves[0], widths, gaps, value).flip(flips), ...
    wanted = getattr(functional, f"conv{rank}d")(theirs, *leaves[1:], **options)
    cotangent = floats(rng, *wanted.shape)
    gradients = torch.autograd.grad(wanted, leaves, torch.tensor(cotangent))

    tensors = [graph.add_constant(each) for each in (x, w, bias)]
    ours = tp.pad(tensors[0], widths, interior=gaps, constant_values=value)[slices].flip(flips)
    y = tp.ops.conv(ours, *tensors[1:], **options, mapping=Linear() if seed % 2 else None)
    found = [y, *tp.grad(y, tensors, cotangent)]
    result = tp.run(graph)
    for tensor, values in zip(found, [wanted, *gradients], strict=True):
        np.testing.assert_array_equal(result[tensor], values.detach().numpy())


def profile_of(call, *shapes):
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=32))
    call(*(graph.add_variable(shape, "float16", mapping=Planned()) for shape in shapes))
    return tp.simulate(graph)


@pytest.mark.parametrize(
    ("stride", "kernel", "dilation", "groups"), [(2, 3, 1, 1), (3, 4, 2, 2), (2, 3, 1, 32)]
)
def test_it_costs_as_the_transposed_convolution(stride, kernel, dilation, groups):
    options, edge = {"dilation": dilation, "groups": groups}, (kernel - 1) * dilation - 1

    def by_padding(x, w):
        widths, gaps = {2: edge, 3: edge}, (0, 0, stride - 1, stride - 1)
        tp.ops.conv(tp.pad(x, widths, interior=gaps, mapping_method="zero"), w, **options)

    def transposed(x, w):
        tp.ops.conv_transpose(x, w, stride=stride, padding=1, **options)

    shapes = (1, 32, 16, 16), (32, 32 // groups, kernel, kernel)
    ours, theirs = (profile_of(call, *shapes).cycles for call in (by_padding, transposed))
    assert ours == pytest.approx(theirs, rel=0.1)


@pytest.mark.parametrize(
    ("kernel", "stride", "length"), [(3, 2, 16), (1, 2, 16), (2, 2, 16), (4, 4, 1)]
)
def test_it_costs_about_what_the_strided_convolution_does(kernel, stride, length):
    w, padding = (128, 128, kernel, kernel), int(kernel == 3)
    options, wide = {"stride": stride, "padding": padding}, length * stride
    forward = profile_of(lambda x, w: tp.ops.conv(x, w, **options), (16, 128, wide, wide), w)
    back = profile_of(
        lambda x, w: tp.ops.conv_transpose(x, w, **options), (16, 128, length, length), w
    )
    assert back.cycles < 1.6 * forward.cycles


def test_a_mapping_that_suits_no_kernel_costs_little_more_than_a_copy():
    def cycles(mapping, then):
        def call(x, w):
            then(tp.ops.conv_transpose(x, w, stride=2, mapping=mapping))

        return profile_of(call, (1, 64, 16, 16), (64, 32, 3, 3)).cycles

    assert cycles(Linear(), lambda y: y) <= 1.05 * cycles(None, tp.ops.copy)


def test_second_gradients_equal_pytorchs(graph):
    rng = np.random.default_rng(0)
    arrays = floats(rng, 2, 4, 3, 4), floats(rng, 4, 3, 3, 2)

    def twice(convolve, total, grad, x, w):
        y = convolve(x, w, stride=(2, 3), padding=(1, 0), groups=2)
        dx, dw = grad(total(y * y), [x, w])
        return grad(total(dx * x) + total(dw * w * w), [x, w])

    def by_pytorch(y, xs):
        return torch.autograd.grad(y, xs, create_graph=True)

    leaves = (torch.tensor(each, requires_grad=True) for each in arrays)
    wanted = twice(functional.conv_transpose2d, torch.sum, by_pytorch, *leaves)
    found = twice(tp.ops.conv_transpose, tp.ops.sum, tp.grad, *map(graph.add_constant, arrays))
    result = tp.run(graph)
    for tensor, values in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(result[tensor], values.detach().numpy())


def test_part_of_the_result_can_be_mapped(graph):
    y = tp.ops.conv_transpose(graph.add_constant(np.float32([[[1, 10]]])), [[[1, 2, 3]]], stride=2)
    graph.set_tile_mapping(y[..., 1:3], 3)
    assert tp.run(graph)[y].tolist() == [[[1, 2, 13, 20, 30]]]
    assert graph.get_tile_mapping(y).to_array()[0, 0, 1:3].tolist() == [3, 3]
