"""What an op does, as plain data that clues are digests of.

Each fact is picked by hand, and primitives go by words that stand only here. So a primitive can be
renamed or gain a field, and users' files still load. To change a fact is a new format.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tilepad.explore.saved.checksums import checksums
from tilepad.primitives.compute_set import ComputeSet
from tilepad.primitives.convolution import Convolution
from tilepad.primitives.copy import Copy, Streaming
from tilepad.primitives.elementwise import Elementwise, Slot
from tilepad.primitives.indexing import ScatterAdd, Take
from tilepad.primitives.map_blocks import MapBlocks
from tilepad.primitives.matmul import Matmul
from tilepad.primitives.normalization import Norm, Normalization
from tilepad.primitives.pad_backward import PadBackward
from tilepad.primitives.phased_convolution import PhasedConvolution
from tilepad.primitives.pool import Pool
from tilepad.primitives.pool_gradient import PoolGradient
from tilepad.primitives.reduction import Reduction
from tilepad.primitives.resampling import Resampling
from tilepad.primitives.scan import Scan
from tilepad.primitives.scatter import Scatter
from tilepad.primitives.stencil import Stencil
from tilepad.primitives.weight_gradient import WeightGradient
from tilepad.primitives.windows import Window
from tilepad.program import Op, Operand, Primitive

_NORMS = {
    Norm.SOFTMAX: "softmax",
    Norm.LOG_SOFTMAX: "log",
    Norm.STANDARD: "standard",
    Norm.ROOT_MEAN_SQUARE: "rms",
}


class Step(NamedTuple):
    """An op, or one of the copies or vertices that it is a set of."""

    inputs: Sequence[Operand]
    outputs: Sequence[Operand]
    action: object
    """With other facts here, it would make another tensor."""
    settings: object = None
    """With others here, it would make the same tensor with other numbers in it."""


def steps_of(op: Op) -> Iterator[Step]:
    if isinstance(op.primitive, Copy):
        yield from (Step([a], [b], "copy") for a, b in zip(op.inputs, op.outputs, strict=True))
    elif isinstance(op.primitive, ComputeSet):
        inputs, outputs = iter(op.inputs), iter(op.outputs)
        for call in op.primitive.calls:
            yield Step(
                list(itertools.islice(inputs, call.inputs)),
                list(itertools.islice(outputs, call.outputs)),
                ["vertex", getattr(call.function, "__name__", None)],
                [call.tile, call.cycles],
            )
    else:
        yield Step(op.inputs, op.outputs, *_facts(op.primitive))


def _facts(p: Primitive) -> tuple[object, object]:
    match p:
        case Elementwise() if p.function.name == "cast":
            return ["cast", p.result_dtype.name], None
        case Elementwise():
            roles = ["input" if x is Slot.INPUT else x is not None for x in p.arguments]
            wholes = [int(x) for x in p.arguments if isinstance(x, int | np.integer)]  # Past 2**53.
            return [p.function.name, roles], [p.scalars, wholes]
        case Reduction():
            return ["reduce", p.function, p.kept], None
        case Normalization():
            return ["normalize", _NORMS[p.norm], p.shape, p.kept, p.has_weight], p.eps
        case Scatter():
            return ["scatter", p.axis, p.how], None
        case Scan():
            return ["scan", p.axis], None
        case Resampling():
            return ["resample", [[t.axis, t.sources, t.weights] for t in p.taps]], None
        case Stencil():
            return ["stencil", p.weights.astype(float)], None
        case MapBlocks():
            function = getattr(p.function, "__name__", None)
            return ["map_blocks", function, p.halo, p.whole_axes], p.cycles_per_element
        case Pool():
            return ["pool", _window(p.window), p.counted], None
        case PoolGradient():
            return ["pool_gradient", _facts(p.pool)[0], p.pool.margins, p.shape], None
        case PhasedConvolution():
            axes = [[a.kernel, a.stride, a.dilation, a.start, a.spacing, a.outputs] for a in p.axes]
            return ["phased_conv", axes, p.groups], p.partials.name
        case Convolution():
            return ["conv", _window(p.window), p.groups], p.partials.name
        case WeightGradient():
            return ["weight_gradient", _window(p.window), p.groups], p.partials.name
        case Matmul():
            return "matmul", p.partials.name
        case Take():
            return ["take", p.axis], None
        case ScatterAdd():
            return ["scatter_add", p.axis], None
        case PadBackward():
            return ["pad_backward", checksums(p.padded).get(p.source)], None
        case Streaming():
            return ["stream", p.to_host], None
    raise NotImplementedError(f"saved mappings cannot describe a {type(p).__name__}")


def _window(window: Window) -> object:
    return window.kernel, window.stride, window.dilation
