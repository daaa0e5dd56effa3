"""Seeded random programs, recorded in tilepad and run in PyTorch side by side."""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional as nn

import tilepad as tp
from tests.oracle import MODES, pad_array

ops = tp.ops


@dataclass
class Twin:
    ours: tp.Tensor
    theirs: torch.Tensor

    @property
    def shape(self):
        return self.ours.shape


def both(ours, theirs, *operands):
    found = [(x.ours, x.theirs) if isinstance(x, Twin) else (x, x) for x in operands]
    return Twin(ours(*(x for x, _ in found)), theirs(*(x for _, x in found)))


def alike(function, *operands):
    return both(function, function, *operands)


def squashed(x):
    return both(ops.tanh, torch.tanh, x)


def positive(x):
    return alike(lambda x: x * x + 0.5, squashed(x))


UNARY = ["negative", "abs", "exp", "sin", "cos", "erf", "relu", "tanh", "sigmoid"]
ACTIVATIONS = ["leaky_relu", "elu", "silu", "gelu", "softplus"]


class World:
    """Every tensor in it has four axes, so that any op can follow any other."""

    def __init__(self, seed, **options):
        self.rng = np.random.default_rng(seed)
        self.graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4), **options)
        self.variables, self.inputs = [], {}
        self.made = [self.variable(self.number(1, 2), self.number(1, 4), *self.numbers(3, 6))]

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def numbers(self, low, high, count=2):
        return tuple(self.number(low, high) for _ in range(count))

    def variable(self, *shape):
        values = self.rng.normal(size=shape).astype("f4")
        x = Twin(
            self.graph.add_variable(shape), torch.tensor(values.astype("f8"), requires_grad=True)
        )
        self.variables.append(x)
        self.inputs[x.ours] = values
        return x

    def beside(self, x):
        """Another operand that broadcasts to `x`: an earlier tensor, or a new variable."""
        same = [y for y in self.made if y.shape == x.shape and y is not x]
        if same and self.rng.random() < 0.6:
            return squashed(self.pick(same))
        shape = [self.pick([1, n, n]) for n in x.shape]
        return self.variable(*shape[self.number(0, 2) :])

    def grow(self, kind):
        x = self.made[-1]
        if np.prod(x.shape) > 1500:
            x = alike(lambda x: x[:2, :4, :6, :6], x)
        self.made.append(getattr(self, kind)(x))

    def function(self, x):
        name = self.pick(UNARY + ACTIVATIONS + ["sqrt", "rsqrt", "log"])
        x = squashed(x) if name in UNARY + ACTIVATIONS else positive(x)
        x = alike(lambda x: x + 0.01, x)  # Padding's zeros would lie on kinks.
        return both(getattr(ops, name), getattr(nn if name in ACTIVATIONS else torch, name), x)

    def arithmetic(self, x):
        y = self.beside(x)
        return self.pick(
            [
                lambda: alike(lambda a, b: a * b - b + 2 * a, x, y),
                lambda: alike(lambda a, b: a / b + 1 / b + 2**b + b**1.5 + a**2, x, positive(y)),
                lambda: alike(lambda a, b: a**b, positive(x), y),
                lambda: alike(lambda a, b: a % b, x, positive(y)),
                lambda: both(ops.maximum, torch.maximum, x, y),
                lambda: both(ops.minimum, torch.minimum, y, x),
                lambda: both(ops.clip, torch.clamp, x, -0.5, 0.7),
                lambda: both(ops.clip, torch.clamp, x, y, self.beside(x)),
                lambda: both(ops.multiply_add, lambda a, b, c: a * b + c, x, y, self.beside(x)),
                lambda: both(ops.where, torch.where, alike(lambda a: a > 0.2, x), x, y),
                lambda: both(ops.leaky_relu, lambda a, b: torch.where(a > 0, a, a * b), x, y),
            ]
        )()

    def view(self, x):
        order, axis = self.rng.permutation(4).tolist(), self.number(0, 3)
        n, c, h, w = x.shape
        return self.pick(
            [
                lambda: both(lambda x: x.transpose(order), lambda x: x.permute(order), x),
                lambda: alike(lambda x: x.flip(axis), x),
                lambda: alike(lambda x: x[:, :, h // 3 :, ::2], x),
                lambda: alike(lambda x: x.reshape(c, n, w, h), x),
                lambda: alike(lambda x: x[:, :1].broadcast_to(n, 3, h, w), x),
                lambda: both(lambda x: x.tile(3, 2), lambda x: x.repeat(1, 1, 1, 2), x),
                lambda: both(
                    lambda *xs: tp.concat(xs, axis),
                    lambda *xs: torch.cat(xs, axis),
                    *(x, self.variable(*x.shape), self.pick([x, squashed(x)])),
                ),
                lambda: both(ops.copy, torch.clone, x),
                lambda: both(lambda x: ops.stream_in(ops.stream_out(x)), torch.clone, x),
            ]
        )()

    def pad(self, x):
        widths, mode = [(0, 0), (0, 0), self.numbers(0, 4), self.numbers(0, 2)], self.pick(MODES)
        options = {"constant_values": -1} if mode == "constant" else {}
        ids = pad_array(np.arange(np.prod(x.shape)).reshape(x.shape), widths, mode, **options)
        theirs = torch.cat([x.theirs.flatten(), torch.zeros(1)])[torch.tensor(ids)]
        return Twin(tp.pad(x.ours, widths, mode), theirs)

    def roomy(self, x):
        while min(x.shape[2:]) < 5:
            x = self.pad(x)
        return x

    def conv(self, x):
        x, groups = self.roomy(x), self.pick([g for g in (1, 2, 3) if x.shape[1] % g == 0])
        options = {"stride": self.numbers(1, 3), "dilation": self.numbers(1, 2), "groups": groups}
        options["padding"], outputs = self.numbers(0, 2), groups * self.number(1, 2)
        w = self.variable(outputs, x.shape[1] // groups, *self.numbers(1, 3))
        ours, theirs = (lambda *xs, f=f: f(*xs, **options) for f in (ops.conv, nn.conv2d))
        return both(ours, theirs, x, w, self.variable(outputs))

    def conv_transpose(self, x):
        w, stride = self.variable(x.shape[1], 2, *self.numbers(1, 3)), self.numbers(1, 2)
        return both(ops.conv_transpose, nn.conv_transpose2d, x, w, self.variable(2), stride)

    def matmul(self, x):
        *batch, rows, columns = x.shape
        if self.number(0, 1):
            w = self.variable(*self.pick([(columns,), (columns, 3), (batch[1], columns, 2)]))
            y = alike(lambda a, b: a @ b, x, w)
        else:
            y = alike(lambda a, b: b @ a, x, self.variable(*self.pick([(rows,), (3, rows)])))
        return y if len(y.shape) == 4 else alike(lambda y: y[..., None], y)

    def stencil(self, x):
        x, weights = self.roomy(x), self.rng.integers(-1, 3, self.numbers(1, 3)).astype("f8")
        kernel = torch.tensor(weights).expand(x.shape[1], 1, *weights.shape)
        return Twin(ops.stencil(x.ours, weights), nn.conv2d(x.theirs, kernel, groups=x.shape[1]))

    def reduction(self, x):
        names = self.pick([("sum", "sum"), ("mean", "mean"), ("max", "amax"), ("min", "amin")])
        axes = self.pick([(0,), (3,), (1, 2)])
        ours, theirs = getattr(ops, names[0]), getattr(torch, names[1])
        y = Twin(ours(x.ours, axes, keepdims=True), theirs(x.theirs, axes, keepdim=True))
        return alike(lambda x, y: x * 0.5 + y, x, y)

    def norm(self, x):
        axis, last, c = self.number(0, 3), x.shape[2:], x.shape[1]
        return self.pick(
            [
                lambda: both(ops.softmax, nn.softmax, x, axis),
                lambda: both(ops.log_softmax, nn.log_softmax, x, axis),
                lambda: both(ops.cumsum, torch.cumsum, x, axis),
                lambda: both(
                    ops.layer_norm,
                    nn.layer_norm,
                    x,
                    last,
                    self.variable(*last),
                    self.variable(*last),
                    0.1,
                ),
                lambda: both(ops.rms_norm, nn.rms_norm, x, last, self.variable(*last), 0.1),
                lambda: both(
                    ops.group_norm, torch.group_norm, x, c, self.variable(c), self.variable(c), 0.1
                ),
                lambda: both(
                    ops.batch_norm,
                    nn.batch_norm,
                    self.roomy(x),
                    None,
                    None,
                    None,
                    None,
                    True,
                    0,
                    0.1,
                ),
                lambda: both(ops.local_response_norm, nn.local_response_norm, x, 3, 0.5),
            ]
        )()

    def resize(self, x):
        mode = self.pick(["nearest", "bilinear", "bicubic"])
        return both(ops.resize, nn.interpolate, x, self.numbers(2, 9), None, mode)

    def indexing(self, x):
        axis = self.number(0, 3)
        values = self.rng.integers(x.shape[axis], size=3)
        indices = Twin(self.graph.add_constant(values), torch.tensor(values))
        rows = Twin(
            ops.take(x.ours, indices.ours, axis), x.theirs.index_select(axis, indices.theirs)
        )
        return both(
            lambda x, i, rows: ops.scatter_add(x, i, rows, axis),
            lambda x, i, rows: x.index_add(axis, i, rows),
            *(x, indices, squashed(rows)),
        )

    def writing(self, x):
        """In place, over what an earlier op has read. PyTorch is given a new tensor each time."""
        y = both(ops.copy, torch.clone, squashed(x))
        before = alike(lambda y: y * y, y)
        key = self.pick([np.s_[:], np.s_[..., ::2], np.s_[:, :1]])
        source = y.ours.flip(2)[key], y.theirs.flip(2)[key]
        ours, theirs = self.pick(
            [(ops.sin, torch.sin), (ops.exp, torch.exp), (ops.copy, torch.clone)]
        )
        ours(source[0], out=y.ours[key])
        y.theirs = y.theirs.clone()
        y.theirs[key] = theirs(source[1])
        y.ours *= before.ours
        return Twin(y.ours, y.theirs * before.theirs)


KINDS = [
    *("function", "arithmetic", "view", "pad", "conv", "conv_transpose", "matmul", "stencil"),
    *("reduction", "norm", "resize", "indexing", "writing"),
]
