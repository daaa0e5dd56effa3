"""Padders such as users write."""

import math

import numpy as np

import tilepad as tp


class Wall(tp.Padder):
    height = 7

    def get_padding_tensor(self, t, dim, size, is_low):
        padder = tp.ValuePadder(self.height) if is_low else tp.ReflectPadder()
        return padder.get_padding_tensor(t, dim, size, is_low)


class PoleAndRamp(tp.Padder):
    """Mirrors with the first axis reversed, and counts on the high side."""

    def get_padding_tensor(self, t, dim, size, is_low):
        if is_low:
            return tp.SymmetricPadder().get_padding_tensor(t[::-1], dim, size, is_low)
        ramp = t.graph.add_constant(np.arange(size, dtype=t.dtype))
        ramp = ramp.reshape(-1, *[1] * (t.ndim - 1 - dim))
        return ramp.broadcast_to(*t.shape[:dim], size, *t.shape[dim + 1 :])


class Scramble(tp.Padder):
    """Pads with elements picked by a seeded chain of views, whatever the lengths."""

    def __init__(self, seed):
        self.seed = seed

    def get_padding_tensor(self, t, dim, size, is_low):
        rng, u = np.random.default_rng([self.seed, is_low]), t
        for _ in range(4):
            u = self._any_view(u, rng)
        shape = (*t.shape[:dim], size, *t.shape[dim + 1 :])
        count = math.prod(shape)
        return tp.concat([u.flatten(), t.flatten()]).tile(0, size)[:count].reshape(shape)

    @staticmethod
    def _any_view(t, rng):
        axis = int(rng.integers(t.ndim))
        start, stop = rng.choice([None, *range(-4, 5)], 2)
        views = [
            lambda: t.slice(axis, start, stop, int(rng.choice([-2, -1, 1, 3]))),
            lambda: t.flip(axis),
            lambda: t.transpose(rng.permutation(t.ndim)),
            lambda: t.tile(axis, 2),
            lambda: t[None, ..., ::-2],
            lambda: t[None].squeeze(0).T,
            lambda: t.broadcast_to(2, *t.shape)[-1],
            lambda: tp.concat([t.flip(), t], axis),
            lambda: tp.concat([t, t.graph.add_constant(np.float32([5])).broadcast_to(t.shape)]),
            lambda: tp.concat([t.flatten(), t.flatten()]).reshape(-1, 2),
        ]
        return views[rng.integers(len(views))]()
