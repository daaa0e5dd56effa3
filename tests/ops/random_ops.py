"""Random ops, each with PyTorch's or NumPy's answer and the elements that each output reads."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

import tilepad as tp
from tests.oracle import MODES, NOWHERE, Twin, pad_array, random_widths


@dataclass
class Case:
    operands: list
    """Twins."""
    build: object
    """Records the op, given `mapping=`."""
    answer: object
    """The result, given the operands' values."""
    reads: object
    """The ids that the output at an index reads."""
    macs: int = 0


def operand(world, shape):
    """A variable, perhaps stored in another order or padded to `shape`."""
    rng = world.rng
    order = rng.permutation(len(shape)) if rng.random() < 0.3 else np.arange(len(shape))
    twin = world.variable(tuple(shape[axis] for axis in order))
    back = np.argsort(order)
    twin = Twin(twin.tensor.transpose(back), twin.ids.transpose(back))
    if shape and shape[-1] > 2 and rng.random() < 0.3:
        widths, mode = [(0, 0)] * (len(shape) - 1) + [(1, -1)], world.pick(MODES[1:])
        return Twin(tp.pad(twin.tensor, widths, mode), pad_array(twin.ids, widths, mode))
    return twin


def some(world, low, high, count):
    return tuple(world.rng.integers(low, high + 1, count).tolist())


def window(ids, index, kernel, stride, dilation):
    taps = zip(index, kernel, stride, dilation, strict=True)
    return ids[(..., *(slice(i * s, i * s + (k - 1) * d + 1, d) for i, k, s, d in taps))]


def stencil(world):
    x = world.chain(operand(world, some(world, 3, 8, world.pick([1, 2, 2, 3]))), world.pad, most=1)
    shape = [int(world.rng.integers(1, min(4, n) + 1)) for n in np.maximum(x.ids.shape, 1)]
    if not x.ids.size:
        return stencil(world)
    weights = world.rng.integers(1, 4, shape) * (world.rng.random(shape) < 0.6)
    ones = [1] * len(shape)

    def answer(values):
        windows = np.lib.stride_tricks.sliding_window_view(values, shape)
        return (windows * weights).sum(axis=tuple(range(-len(shape), 0)), where=weights != 0)

    return Case(
        [x],
        lambda **options: tp.ops.stencil(x.tensor, weights, **options),
        answer,
        lambda index: window(x.ids, index, shape, ones, ones)[weights != 0],
        np.count_nonzero(weights),
    )


def conv(world):
    rank, groups = world.pick([1, 2, 2, 3]), world.pick([1, 1, 2, 3])
    kernel, stride, dilation = (some(world, 1, most, rank) for most in (3, 3, world.pick([1, 3])))
    widths, mode = [some(world, 0, 2, 2) for _ in range(rank)], world.pick(MODES)
    space = [
        (k - 1) * d + int(world.rng.integers(1, 5)) for k, d in zip(kernel, dilation, strict=True)
    ]
    if mode == "constant":  # A lone element among zeros is convolved as interior padding is.
        space = [max(2, length) for length in space]
    batch, outputs, inputs = *some(world, 1, 2, 1), *some(world, 1, 18 // rank**2, 2)
    shapes = (
        (batch, groups * inputs, *space),
        (groups * outputs, inputs, *kernel),
        (groups * outputs,),
    )
    x, w, b = (operand(world, shape) for shape in shapes)
    options = {"stride": stride, "dilation": dilation, "groups": groups}
    fill = {"constant_values": NOWHERE} if mode == "constant" else {}
    padded = pad_array(x.ids, [(0, 0), (0, 0), *widths], mode, **fill)

    def answer(x, w, b):
        arrays = pad_array(x, [(0, 0), (0, 0), *widths], mode), w, b
        tensors = (torch.from_numpy(array.copy()) for array in arrays)
        return getattr(functional, f"conv{rank}d")(*tensors, **options).numpy()

    def reads(index):
        item, channel, *place = index
        seen = padded[item, channel // outputs * inputs :][:inputs]
        return [
            *window(seen, place, kernel, stride, dilation).flat,
            *w.ids[channel].flat,
            b.ids[channel],
        ]

    def build(**more):
        tensors = x.tensor, w.tensor, b.tensor
        return tp.ops.conv(*tensors, padding=widths, padding_mode=mode, **options, **more)

    return Case([x, w, b], build, answer, reads, inputs * math.prod(kernel))


def pool(world):
    rank, kind = world.pick([1, 2, 2, 3]), world.pick(["max", "avg"])
    kernel, stride = some(world, 1, 4, rank), some(world, 1, 3, rank)
    dilation = some(world, 1, 2 if kind == "max" else 1, rank)
    padding = tuple(int(world.rng.integers(k // 2 + 1)) for k in kernel)
    space = [
        (k - 1) * d + int(world.rng.integers(1, 5)) for k, d in zip(kernel, dilation, strict=True)
    ]
    x = operand(world, (*some(world, 1, 2, 2), *space))
    options = {"stride": stride, "padding": padding, "ceil_mode": world.pick([False, True])}
    options |= (
        {"dilation": dilation}
        if kind == "max"
        else {"count_include_pad": world.pick([False, True])}
    )
    padded = np.pad(
        x.ids, [(0, 0), (0, 0), *[(p, p + 9) for p in padding]], constant_values=NOWHERE
    )
    theirs = getattr(functional, f"{kind}_pool{rank}d")
    return Case(
        [x],
        lambda **more: getattr(tp.ops, f"{kind}_pool")(x.tensor, kernel, **options, **more),
        lambda x: theirs(torch.from_numpy(x.copy()), kernel, **options).numpy(),
        lambda index: window(padded[index[:2]], index[2:], kernel, stride, dilation).flat,
    )


def matmul(world):
    rows, summed, columns = some(world, 1, 20, 3)
    batch = some(world, 1, 3, world.rng.integers(3))
    batches = [tuple(world.pick([n, n, 1]) for n in batch[world.pick([0, 0, 1]) :]) for _ in "ab"]
    a = operand(world, world.pick([(*batches[0], rows, summed)] * 3 + [(summed,)]))
    b = operand(world, world.pick([(*batches[1], summed, columns)] * 3 + [(summed,)]))
    left, right = np.atleast_2d(a.ids), b.ids if b.ids.ndim > 1 else b.ids[:, None]
    pairs = np.broadcast_arrays(left[..., None, :], right.swapaxes(-1, -2)[..., None, :, :])
    ids = np.concatenate(pairs, -1).reshape(*(a.ids @ b.ids).shape, -1)
    return Case(
        [a, b],
        lambda **o: tp.ops.matmul(a.tensor, b.tensor, **o),
        np.matmul,
        ids.__getitem__,
        summed,
    )


def reduction(world):
    x, kind = (
        operand(world, some(world, 1, 9, world.rng.integers(4))),
        world.pick(["sum", "mean", "max", "min"]),
    )
    axes = tuple(np.flatnonzero(world.rng.random(x.ids.ndim) < 0.6).tolist())
    keepdims = world.pick([False, True])
    shape = np.shape(x.ids.sum(axes, keepdims=keepdims))
    ids = np.moveaxis(x.ids, axes, range(-len(axes), 0)).reshape(*shape, -1)
    return Case(
        [x],
        lambda **options: getattr(tp.ops, kind)(x.tensor, axes, keepdims=keepdims, **options),
        lambda values: getattr(np, kind)(values, axes, keepdims=keepdims),
        ids.__getitem__,
    )


def elementwise(world):
    shape = some(world, 1, 6, world.rng.integers(4))
    shapes = [tuple(world.pick([n, n, 1]) for n in shape[world.pick([0, 0, 1]) :]) for _ in "ab"]
    a, b = (operand(world, shape) for shape in shapes)
    kind = world.pick(["add", "subtract", "multiply", "divide", "maximum", "minimum"])
    ids = np.stack(np.broadcast_arrays(a.ids, b.ids), -1)
    return Case(
        [a, b],
        lambda **o: getattr(tp.ops, kind)(a.tensor, b.tensor, **o),
        getattr(np, kind),
        ids.__getitem__,
    )


def pad_backward(world):
    shape, mode = some(world, 1, 6, world.rng.integers(4)), world.pick(MODES)
    widths = random_widths(world.rng, shape, mode, most=world.pick([2, 9]))
    homes = pad_array(1 + np.arange(math.prod(shape)).reshape(shape), widths, mode)
    grad = operand(world, homes.shape)
    return Case(
        [grad],
        lambda **options: tp.pad_backward(grad.tensor, widths, mode, **options),
        lambda g: np.bincount(homes.ravel(), g.ravel(), 1 + math.prod(shape))[1:].reshape(shape),
        lambda index: grad.ids[homes == 1 + (np.ravel_multi_index(index, shape) if shape else 0)],
    )


MAKERS = [stencil, conv, pool, matmul, reduction, elementwise, pad_backward]
