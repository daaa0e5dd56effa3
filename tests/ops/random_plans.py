"""Random graphs of planned ops, each of which can be built again for another target or size."""

import numpy as np

import tilepad as tp

O = tp.ops  # noqa: E741


class Builder:
    """The same seed makes the same choices. `extra` lengthens one axis of each graph."""

    def __init__(self, seed, target, extra=0):
        self.rng, self.graph, self.extra = np.random.default_rng(seed), tp.Graph(target), extra
        self.dtype = self.pick(["float16", "float32"])
        self.scale = target.num_tiles ** (1 / 3)

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def lengths(self, *mosts):
        found = [
            int(np.exp(self.rng.uniform(0.5, 1) * np.log(most * self.scale))) for most in mosts
        ]
        found = [-(-n // 8) * 8 if self.rng.random() < 0.5 else n for n in found]
        found[self.rng.integers(len(found))] += self.extra
        return found

    def variable(self, *shape):
        mapping = self.pick([tp.mapping.Linear(), tp.mapping.Blocks(), tp.mapping.Planned()])
        return self.graph.add_variable(shape, self.dtype, mapping=mapping)

    def image(self):
        channels, height, width = self.lengths(8, 6, 6)
        return self.variable(self.pick([1, 1, 2, 4]), channels, height + 3, width + 3)

    def matmul(self):
        rows, summed, columns = self.lengths(60, 80, 60)
        return self.variable(rows, summed) @ self.variable(summed, columns)

    def conv(self, x=None, pad_first=False):
        x, taps = self.image() if x is None else x, self.pick([1, 3, 3])
        w = self.variable(8 * self.pick([1, 2, 3, 8]), x.shape[1], taps, taps)
        mode, stride = self.pick(["constant", "reflect"]), self.pick([1, 1, 2])
        if pad_first:
            return O.conv(tp.pad(x, {2: taps // 2, 3: taps // 2}, mode), w, stride=stride)
        return O.conv(x, w, stride=stride, padding=taps // 2, padding_mode=mode)

    def pool(self):
        return self.pick([O.max_pool, O.avg_pool])(self.image(), 3, stride=self.pick([1, 2]))

    def reduction(self):
        x = self.variable(*self.lengths(*self.pick([(100, 100), (20, 20, 20)])))
        return self.pick([O.sum, O.max])(x, self.pick([0, 1, -1, (0, 1)]))

    def layers(self):
        return O.mean(self.conv(O.relu(self.conv())), (2, 3))


SINGLE_OPS = [Builder.matmul, Builder.conv, Builder.pool, Builder.reduction]


def cycles_of(build, seed, target, extra=0):
    builder = Builder(seed, target, extra)
    build(builder)
    return tp.simulate(builder.graph, allow_overflow=True).cycles
