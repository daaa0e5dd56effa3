"""Functions to sweep. They have a module of their own so that a worker imports little else."""

import os

import numpy as np

import tilepad as tp


def blur(size=16, mode="constant", mapping=None, target=None):
    graph = tp.Graph(target or tp.Target.mk2(tiles_per_ipu=4))
    x = graph.add_variable((size, size), "float32", name="x", mapping=mapping)
    tp.ops.stencil(tp.pad(x, 1, mode), np.ones((3, 3)), name="y", mapping=mapping)
    return graph


def blur_or_die(size):
    """For a worker only: at size 0 its process ends, as if the kernel had killed it."""
    if not size:
        os._exit(1)
    return blur(size)
