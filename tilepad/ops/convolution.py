"""Convolutions."""

import math
from collections.abc import Sequence
from typing import Any, Self

import attrs
import numpy as np
from numpy.typing import DTypeLike

from tilepad.dtypes import Array
from tilepad.errors import ShapeError
from tilepad.graph import Tensor
from tilepad.graph.tensor import check_tensors
from tilepad.mapping import Planned
from tilepad.mapping.forms import MappingLike
from tilepad.ops.arithmetic import as_partials, number_of, product_dtype, rounded, widened
from tilepad.ops.blocks import WorkBlocks
from tilepad.ops.contraction import Contraction, Operand
from tilepad.ops.operands import as_tensor
from tilepad.ops.problem import Problem, Role
from tilepad.ops.windows import Window
from tilepad.views.nodes import storage_order
from tilepad.views.resolve import Query
from tilepad.views.spelling import as_int

_BATCH, _GROUP, _CHANNEL, _SPACE = range(4)  # The axes of the problem; the summed one is last.
_SPACE_NAMES = ("depth", "height", "width")
_COLUMN_ELEMENTS = 1 << 21  # How much of the unfolded input is made at a time.


def conv(
    x: Tensor,
    w: Any,
    bias: Any = None,
    *,
    stride: int | Sequence[int] = 1,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    padding: Any = 0,
    padding_mode: Any = "constant",
    partials: DTypeLike | None = None,
    name: str | None = None,
    mapping: MappingLike | None = None,
) -> Tensor:
    """PyTorch's convolution in 1 to 3 dimensions. It is planned unless given a mapping.

    `x` is (batch, channels, *space), and `w` is (outputs, channels / groups, *kernel). `padding`
    is a width, a width or (low, high) for each axis, "valid", "same" or "same_lower".
    """
    check_tensors(x)
    w, dtype, groups = as_tensor(w, x), product_dtype(x), as_int(groups, "groups")
    biases = [] if bias is None else [as_tensor(bias, x, dtype)]
    number = number_of(x, w, *(given for given in biases if given.dtype != dtype))
    _check_shapes(x, w, biases, groups)
    window = Window.of(x.ndim - 2, w.shape[2:], stride, dilation)
    widths = window.widths(padding, x)
    padded = window.pad(x, widths, padding_mode, 0)
    batch, _, *space = window.output_shape(padded)
    channels, summed = w.shape[0] // groups, w.shape[1]
    problem = Problem(
        shape=(batch, groups, channels, *space, summed),
        roles=(Role.POSITION, Role.GROUP, Role.CHANNEL, *[Role.POSITION] * len(space), Role.SUMMED),
        names=("batch", "groups", "outputs", *_SPACE_NAMES[-len(space) :], "inputs"),
        window=window,
        number=number,
        partials=as_partials(partials, number),
        itemsize=x.dtype.itemsize,
        result_itemsize=dtype.itemsize,
        has_bias=bias is not None,
        is_channels_last=storage_order(x.view)[-1] == 1,
    )
    sum_axis = _SPACE + len(space)
    centres = [span // 2 - low for span, (low, _) in zip(window.spans, widths, strict=True)]
    return Convolution.record(
        "conv",
        [padded, w, *biases],
        (batch, w.shape[0], *space),
        dtype,
        name,
        Planned() if mapping is None else mapping,
        problem=problem,
        left=Operand(
            x.reshape(batch, groups, summed, *x.shape[2:]).view,
            [_BATCH, _GROUP, sum_axis, *range(_SPACE, sum_axis)],
            (1, 1, 1, *window.stride),
            (0, 0, 0, *centres),
        ),
        right=Operand(
            w.reshape(groups, channels, *w.shape[1:]).view,
            [_GROUP, _CHANNEL, sum_axis, *[None] * len(space)],
        ),
        bias=Operand(biases[0].reshape(groups, channels).view, [_GROUP, _CHANNEL])
        if biases
        else None,
    )


def _check_shapes(x: Tensor, w: Tensor, biases: Sequence[Tensor], groups: int) -> None:
    if not 3 <= x.ndim <= 5 or w.ndim != x.ndim:
        problem = "they need the same 3, 4 or 5 axes: two, and then 1 to 3 of space"
    elif groups < 1 or w.shape[0] % groups:
        problem = f"{w.shape[0]} output channels do not divide into {groups} groups"
    elif x.shape[1] != w.shape[1] * groups:
        problem = f"{groups} group(s) of {w.shape[1]} input channels are not {x.shape[1]}"
    elif any(bias.shape != w.shape[:1] for bias in biases):
        problem = f"the bias {biases[0].label} has shape {biases[0].shape}, not {w.shape[:1]}"
    else:
        return
    raise ShapeError(
        f"cannot convolve {x.label}, of shape {x.shape}, with {w.label}, of shape {w.shape}: {problem}"
    )


@attrs.frozen(eq=False, repr=False, kw_only=True)
class Convolution(Contraction):
    has_halos: bool = True

    def without_halos(self) -> Self:
        return attrs.evolve(self, has_halos=False) if self.problem.window.overlaps else self

    def read_left(self, blocks: WorkBlocks) -> list[Query]:
        padded, summed = self.inputs[0], self.problem.shape[-1]
        axes = [_BATCH, _GROUP, *range(_SPACE, _SPACE + self.problem.window.rank)]
        outputs = blocks.along(axes, padded.shape)
        # A block has one group or all of the sum, so its input channels are consecutive.
        outputs.starts[:, 1] = blocks.starts[:, _GROUP] * summed + blocks.starts[:, -1]
        outputs.counts[:, 1] = blocks.counts[:, _GROUP] * blocks.counts[:, -1]
        window = self.problem.window
        return (window.reads if self.has_halos else window.core_reads)(outputs, padded.view)

    def evaluate(self, *inputs: Array) -> Sequence[Array]:
        """Unfold the input's windows into columns, a slab at a time, and hand them to BLAS."""
        x, w, *biases = map(widened, inputs)
        batch, groups, channels, first, *rest, _ = self.problem.shape
        rank, depth, row = self.problem.window.rank, math.prod(w.shape[1:]), math.prod(rest)
        windows = np.moveaxis(self.problem.window.slide(x), range(-rank, 0), range(2, 2 + rank))
        out = np.empty((batch, groups, channels, first * row), x.dtype)
        rows = max(1, _COLUMN_ELEMENTS // max(1, groups * depth * row))
        items = max(1, rows // first)
        for n in range(0, batch, items):
            for i in range(0, first, rows):
                slab = windows[n : n + items, *[slice(None)] * (1 + rank), i : i + rows]
                into = out[n : n + items, :, :, i * row : (i + rows) * row]
                columns = slab.reshape(len(slab), groups, depth, into.shape[-1])
                np.matmul(w.reshape(groups, channels, depth), columns, out=into)
        for bias in biases:
            out += bias.reshape(groups, channels, 1)
        return rounded(out.reshape(self.outputs[0].shape), self.outputs[0].dtype)
