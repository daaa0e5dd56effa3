"""Choosing an op's plan, and with it the layouts of the buffers that are left to the op.

A planner offers candidates in order of their estimates. Each is then really lowered and run, until
the next estimate is no better than the best so far, or the effort is spent.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import attrs

from tilepad.compiler.lowering import lower
from tilepad.mapping.following import restored
from tilepad.mapping.layout import Layout
from tilepad.memo import memoised
from tilepad.planning import pools, products, reductions
from tilepad.planning.screening import Candidate, Request
from tilepad.primitives.contraction import Contraction
from tilepad.primitives.convolution import Convolution
from tilepad.primitives.matmul import Matmul
from tilepad.primitives.pool import Pool
from tilepad.primitives.reduction import Reduction
from tilepad.program import Buffer, Op, Primitive
from tilepad.program.layouts import from_parts

_PLANNERS: dict[type[Primitive], Callable[[Request], Iterable[Candidate]]] = {
    Convolution: products.candidates,
    Matmul: products.candidates,
    Pool: pools.candidates,
    Reduction: reductions.candidates,
}
_LEAST_TRIES, _EFFORT = 2, 0.03
"""Past this many candidates, an op takes no more than this effort: see `Lowered.effort`."""


@attrs.frozen(eq=False)
class Choice:
    plan: Any
    layouts: tuple[Layout, ...]
    """Of each of the op's buffers."""
    estimate: float
    cycles: int
    """As screened, and as really costed."""
    tried: tuple[tuple[Hashable, float], ...] = ()
    """The `key` and `effort` of each lowering that choosing took."""

    @property
    def size_bytes(self) -> int:
        return sum(layout.size_bytes for layout in self.layouts)


def can_lay_out(op: Op) -> Sequence[Buffer | None]:
    """The buffers that an op has a preference for, if they are `Planned`."""
    if type(op.primitive) not in _PLANNERS or not all(x.size for x in op.inputs + op.outputs):
        return ()
    return op.whole_buffers if isinstance(op.primitive, Contraction) else op.whole_buffers[-1:]


def _key(request: Request) -> Hashable:
    op, free = request.op, tuple(request.free.get(buffer, False) for buffer in request.op.buffers)
    return op.key, request.layouts.key, free, request.held_share, request.follows_plan


@memoised(_key)
def choose(request: Request) -> Choice:
    op, best = request.op, None
    tried: dict[Hashable, float] = {}
    for estimate, plan, wishes in _PLANNERS[type(op.primitive)](request):
        is_spent = len(tried) >= _LEAST_TRIES and sum(tried.values()) > _EFFORT
        if best and (estimate >= best.cycles or is_spent):
            break
        laid_out = {b: from_parts(b, [wishes[b]]) for b in request.free if b in wishes}
        laid_out |= {
            b: restored(laid_out[b], s) for b, s in request.free.items() if s and b in wishes
        }
        layouts = attrs.evolve(request.layouts, stored={**request.layouts.stored, **laid_out})
        lowered = lower(op, layouts, plan if request.follows_plan else None)
        tried[lowered.key] = lowered.effort
        if not best or lowered.cycles < best.cycles:
            best = Choice(plan, tuple(layouts.stored.values()), estimate, lowered.cycles)
    assert best is not None
    return attrs.evolve(best, tried=tuple(tried.items()))
