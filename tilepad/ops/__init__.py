"""Ops. Each takes `name=` and, where it makes a new result, `mapping=`."""

from tilepad.ops.convolution import conv
from tilepad.ops.copying import copy, copy_many, fill
from tilepad.ops.elementwise import cast
from tilepad.ops.functions import (
    abs,
    add,
    clip,
    divide,
    elu,
    erf,
    exp,
    gelu,
    leaky_relu,
    log,
    maximum,
    minimum,
    multiply,
    multiply_add,
    negative,
    power,
    relu,
    sigmoid,
    silu,
    softplus,
    sqrt,
    subtract,
    tanh,
)
from tilepad.ops.matrix import matmul
from tilepad.ops.pooling import avg_pool, max_pool
from tilepad.ops.reductions import max, mean, min, sum
from tilepad.ops.stencils import stencil
from tilepad.ops.streams import stream_in, stream_out
from tilepad.ops.vertices import Vertex, compute_set

__all__ = [
    "Vertex", "abs", "add", "avg_pool", "cast", "clip", "compute_set", "conv", "copy",
    "copy_many", "divide", "elu", "erf", "exp", "fill", "gelu", "leaky_relu", "log", "matmul",
    "max", "max_pool", "maximum", "mean", "min", "minimum", "multiply", "multiply_add",
    "negative", "power", "relu", "sigmoid", "silu", "softplus", "sqrt", "stencil", "stream_in",
    "stream_out", "subtract", "sum", "tanh",
]  # fmt: skip
