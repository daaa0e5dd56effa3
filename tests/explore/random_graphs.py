"""Seeded random small graphs and mappings, made through the public interface alone."""

import numpy as np

import tilepad as tp
from tilepad.mapping import BlockCyclic, Blocks, Linear, Stored

OPS = (
    *("copy", "stencil", "transposed", "conv", "pool", "matmul", "reduction", "add"),
    *("loop", "stream", "vertices", "empty"),
)


class RandomGraph:
    """A chain of ops on 2-D tensors of small whole numbers, so that every sum is exact.

    Consecutive seeds go through `OPS` for the first op, on one IPU and on two by turns.
    """

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        ipus = 1 + (seed + seed // len(OPS)) % 2
        self.graph = tp.Graph(tp.Target.mk2(ipus, self.pick([4, 6, 8])))
        self.inputs, self.variables, self.results, self.padded = {}, [], [], []
        x = self.variable(tuple(self.rng.integers(8, 28, 2).tolist()))
        for op in (OPS[seed % len(OPS)], self.pick(OPS)):
            x = getattr(self, op)(x)

    @property
    def tensors(self):
        return [*self.variables, *self.results]

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def mapping(self, shape):
        tiles = self.graph.target.num_tiles
        tile = int(self.rng.integers(tiles))
        return self.pick(
            [
                Linear(),
                Linear(grain=1, min_elements=1, offset=tile),
                Blocks(),
                BlockCyclic(tuple(self.rng.integers(1, 9, len(shape)).tolist())),
                tile,
                self.rng.integers(tiles, size=shape),
                Stored(order=self.rng.permutation(len(shape)).tolist(), multiples={-1: 4}),
                Stored(Blocks(), group=(0, 4)),
                Stored(Blocks(), halo=1),
            ]
        )

    def random_mappings(self):
        methods = [tp.MappingMethod[name] for name in ("EDGE", "LOCAL", "ZERO")]
        mappings = {t: self.mapping(t.shape) for t in self.tensors if self.rng.random() < 0.8}
        return mappings | {view: self.pick(methods) for view in self.padded}

    def variable(self, shape):
        x = self.graph.add_variable(shape, "float32", mapping=self.mapping(shape))
        self.variables.append(x)
        return self.given_data(x)

    def given_data(self, x):
        self.inputs[x] = self.rng.integers(-3, 4, x.shape).astype("float32")
        return x

    def result(self, y):
        self.results.append(y)
        return y

    def pad(self, x):
        mode = self.pick(["constant", "constant", "edge", "wrap"])
        if mode != "constant":
            return tp.pad(x, 1, mode)
        view = tp.pad(x, 1, constant_values=2, mapping_method=self.pick(["EDGE", "ZERO", "LOCAL"]))
        self.padded.append(view)
        return view

    def copy(self, x):
        return self.result(tp.ops.copy(self.pad(x)))

    def stencil(self, x):
        return self.result(tp.ops.stencil(self.pad(x), self.rng.integers(1, 3, (3, 3))))

    def transposed(self, x):
        return self.result(tp.ops.copy(x.transpose(1, 0)[::-1]))

    def conv(self, x):
        y = tp.ops.conv(x[None, None], self.variable((2, 1, 3, 3)), padding="same")
        return self.result(y)[0, 1]

    def pool(self, x):
        return self.result(tp.ops.max_pool(x[None, None], 2, padding=1))[0, 0]

    def matmul(self, x):
        return self.result(x @ self.variable((x.shape[1], 8)))

    def reduction(self, x):
        return self.result(x - self.result(tp.ops.sum(x, self.pick([0, 1]), keepdims=True)))

    def add(self, x):
        return self.result(x + self.variable(x.shape))

    def loop(self, x):
        u = self.variable(x.shape)
        tp.ops.copy(x, u)
        with self.graph.repeat(3):
            tp.ops.copy(self.stencil(u), u)
        return u

    def stream(self, x):
        host = self.given_data(self.graph.add_host_tensor(x.shape, "float32"))
        y = self.result(x + self.result(tp.ops.stream_in(host)))
        tp.ops.stream_out(y)
        return y

    def vertices(self, x):
        y, tiles = self.variable(x.shape), self.graph.target.num_tiles
        tp.ops.compute_set(
            tp.ops.Vertex(
                tile=int(self.rng.integers(tiles)),
                function=np.negative,
                inputs=[x[part]],
                outputs=[y[part]],
                cycles=300,
            )
            for part in (slice(2), slice(2, None))
        )
        return y

    def empty(self, x):
        nothing = self.result(tp.ops.copy(self.variable((0, x.shape[1]))))
        return self.result(tp.ops.copy(tp.concat([nothing, x], 0)))
