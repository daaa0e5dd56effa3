"""`numpy.matmul`."""

from collections.abc import Iterator, Sequence

import attrs

from tilepad.dtypes import Array, DType
from tilepad.primitives.arithmetic import number_of, rounded, widened
from tilepad.primitives.contraction import Contraction, Factor, product_dtype
from tilepad.primitives.problem import Plan, Problem, Role
from tilepad.primitives.windows import Window
from tilepad.program import Layouts, Op, Operand, Stage
from tilepad.program.primitive import OWNERS_COMPUTE, AxisNames
from tilepad.views import nodes
from tilepad.views.nodes import Shape


@attrs.frozen(kw_only=True)
class Matmul(Contraction):
    """`alpha * a @ b + beta * bias`, rounded once. Any bias broadcasts to the result."""

    alpha: float = 1
    beta: float = 1

    def result_type(self, *inputs: Operand) -> tuple[Shape, DType]:
        a, b = inputs[:2]
        batch = nodes.broadcast_shape([a.shape[:-2], b.shape[:-2]])
        return (*batch, *a.shape[-2:-1], *b.shape[1:][-1:]), product_dtype(a.dtype)

    def axis_names(self, op: Op) -> AxisNames:
        a, b, *biases = op.inputs
        left, right = ["rows", "sum"][-a.ndim :], ["sum", "columns"][: b.ndim]
        result = [*range(2 - max(a.ndim, b.ndim), 0), *left[:-1], *right[1:]]
        factors = [[*range(2 - a.ndim, 0), *left], [*range(2 - b.ndim, 0), *right]]
        return [*factors, *(result[len(result) - c.ndim :] for c in biases), result]

    def evaluate(self, op: Op, *inputs: Array) -> Sequence[Array]:
        a, b, *biases = map(widened, inputs)
        out = a @ b if self.alpha == 1 else a @ b * self.alpha
        for bias in biases:
            out += bias * self.beta
        return rounded(out, op.outputs[0].dtype)

    def problem(self, op: Op) -> Problem:
        left, right, *biases = self.factors(op)
        batch = nodes.broadcast_shape([left.view.shape[:-2], right.view.shape[:-2]])
        roles = [
            Role.POSITION if i not in right.axes else Role.GROUP if i in left.axes else Role.CHANNEL
            for i in range(len(batch))
        ]
        rows, summed = left.view.shape[-2:]
        return Problem(
            shape=(*batch, rows, right.view.shape[-1], summed),
            roles=(*roles, Role.POSITION, Role.CHANNEL, Role.SUMMED),
            names=(*["batch"] * len(batch), "rows", "columns", "sum"),
            window=Window((), (), ()),
            number=number_of(op.inputs[0].dtype),
            partials=self.partials,
            itemsize=op.inputs[0].dtype.itemsize,
            result_itemsize=op.outputs[0].dtype.itemsize,
            has_bias=bool(biases),
        )

    def own_stages(self, op: Op, layouts: Layouts, plan: Plan | None) -> Iterator[Stage]:
        """PopLibs runs it as a 1x1 convolution, so a copy puts each matrix in groups of channels."""
        for stage in super().own_stages(op, layouts, plan):
            multiplies = stage.is_round or stage.plan == OWNERS_COMPUTE
            yield attrs.evolve(stage, packs=stage.packs + 2) if multiplies else stage

    def vector_axes(self, op: Op) -> tuple[int, int]:
        return op.inputs[0].ndim - 1, max(0, op.inputs[1].ndim - 2)

    def factors(self, op: Op) -> list[Factor]:
        a, b, *biases = op.inputs
        left = a.view if a.ndim > 1 else nodes.rearrange(a.view, (1, a.size), (nodes.NEW, 0))
        right = b.view if b.ndim > 1 else nodes.rearrange(b.view, (b.size, 1), (0, nodes.NEW))
        rank = max(a.ndim, b.ndim, 2) - 2
        rows, columns, summed = range(rank, rank + 3)
        return [
            Factor(left, [*_batch_axes(left.shape, rank), rows, summed], [len(left.shape) - 1]),
            Factor(
                right, [*_batch_axes(right.shape, rank), summed, columns], [len(right.shape) - 2]
            ),
            *(Factor(c.view, _batch_axes((*c.shape, 1, 1), rank + 2)) for c in biases),
        ]


def _batch_axes(shape: Shape, rank: int) -> list[int | None]:
    return [None if n == 1 else axis for axis, n in enumerate(shape[:-2], rank + 2 - len(shape))]
