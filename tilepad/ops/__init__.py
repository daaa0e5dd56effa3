"""Ops. Each takes `name=` and, where it makes a new result, `mapping=`."""

from tilepad.ops.blocks import map_blocks
from tilepad.ops.convolution import conv
from tilepad.ops.copying import copy, copy_many, fill
from tilepad.ops.elementwise import cast
from tilepad.ops.functions import *
from tilepad.ops.indexing import scatter_add, take
from tilepad.ops.matrix import matmul
from tilepad.ops.normalization import (
    batch_norm,
    group_norm,
    layer_norm,
    local_response_norm,
    log_softmax,
    rms_norm,
    softmax,
)
from tilepad.ops.pooling import avg_pool, max_pool
from tilepad.ops.reductions import argmax, max, mean, min, sum
from tilepad.ops.resizing import resize
from tilepad.ops.scans import cumsum
from tilepad.ops.stencils import stencil
from tilepad.ops.streams import stream_in, stream_out
from tilepad.ops.transposed_convolution import conv_transpose
from tilepad.ops.vertices import Vertex, compute_set

globals()["__all__"] = sorted(name for name, value in globals().items() if callable(value))
