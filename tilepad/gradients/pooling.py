"""The gradients of a pool, and of its gradient. Once the winners are known, each is linear."""

from tilepad.gradients.forward import Forward, Later, Within
from tilepad.graph import Tensor
from tilepad.mapping import Planned
from tilepad.ops.recording import apply, one_call
from tilepad.ops.windows import padded_for
from tilepad.primitives.pool import Pool
from tilepad.primitives.pool_gradient import PoolGradient
from tilepad.program import Primitive


def pool_rule(forward: Forward, g: Tensor) -> list[Later | None]:
    pool: Pool = forward.primitive
    *others, x, _ = forward.operands

    def of_input() -> Within:
        core = x.with_view(pool.core(x.view))
        compared = [] if pool.counted else [forward.result(), forward.value(0)]
        return Within(core, pooling(PoolGradient(pool=pool, shape=core.shape), g, *compared))

    return [*[None] * len(others), of_input]


def pool_gradient_rule(forward: Forward, g: Tensor) -> list[Later | None]:
    pool: Pool = forward.primitive.pool

    def of_gradient() -> Tensor:
        compared = [] if pool.counted else [forward.value(2)]
        return pooling(pool, *compared, padded_for(g, list(pool.margins), "constant", 0))

    return [of_gradient, *[None] * (len(forward.op.inputs) - 1)]


@one_call
def pooling(primitive: Primitive, *inputs: Tensor) -> Tensor:
    return apply(primitive, inputs, None, Planned())
