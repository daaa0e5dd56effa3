"""Choosing an op's plan, and with it the layouts of the buffers that are left to the op.

A planner offers candidates in order of their estimates. Each is then really lowered and run, until
the next estimate is no better than the best so far, or the effort is spent.
"""

import contextlib
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import attrs
import numpy as np

from tilepad.compiler.lowering import Lowered, lower
from tilepad.errors import MappingError
from tilepad.mapping import Planned
from tilepad.mapping.following import with_storage
from tilepad.mapping.layout import Layout
from tilepad.memo import memoised
from tilepad.planning import indexing, pools, products, reductions
from tilepad.planning.screening import Candidate, Request
from tilepad.primitives.convolution import Convolution
from tilepad.primitives.indexing import ScatterAdd, Take
from tilepad.primitives.matmul import Matmul
from tilepad.primitives.phased_convolution import PhasedConvolution
from tilepad.primitives.plannable import Detour
from tilepad.primitives.pool import Pool
from tilepad.primitives.pool_gradient import PoolGradient
from tilepad.primitives.problem import Plan
from tilepad.primitives.reduction import Reduction, ReductionPlan
from tilepad.primitives.scatter import Scatter
from tilepad.primitives.weight_gradient import WeightGradient
from tilepad.program import Buffer, Kind, Layouts, Op, Operand, Primitive
from tilepad.program.layouts import from_parts

_PLANNERS: dict[type[Primitive], Callable[[Request], Iterable[Candidate]]] = {
    Convolution: products.candidates,
    Matmul: products.candidates,
    PhasedConvolution: products.candidates,
    Pool: pools.candidates,
    PoolGradient: pools.gradient_candidates,
    Reduction: reductions.candidates,
    Scatter: indexing.scatter_candidates,
    ScatterAdd: indexing.scatter_candidates,
    Take: indexing.take_candidates,
    WeightGradient: products.candidates,
}
_LEAST_TRIES, _EFFORT = 2, 0.04
"""Past this many candidates, an op takes no more than this effort: see `Lowered.effort`."""
_EFFORT_TO_FIT = 0.2
"""The same, while no candidate has fitted."""
_LITTLE_EFFORT, _DOUBT = 0.01, 1.3
"""Up to this effort, a candidate is tried in case its estimate is this many times too high."""
_SURPRISE, _SURPRISE_CYCLES = 1.4, 1000
"""In a hurry, an op tries a second candidate only if the first takes this many times its estimate, and
so many cycles more."""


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
    return op.whole_buffers if not isinstance(op.primitive, Reduction) else op.whole_buffers[-1:]


def _key(request: Request) -> Hashable:
    op, free = request.op, tuple(request.free.get(buffer, False) for buffer in request.op.buffers)
    return op.key, request.layouts.key, free, request.room, request.follows_plan


@memoised(_key)
def choose(request: Request) -> Choice:
    """Of the candidates tried, the quickest of those whose buffers come nearest to fitting."""
    op = request.op
    best, best_rank = None, (math.inf, 0.0)
    tried: dict[Hashable, float] = {}
    for estimate, plan, wishes in _PLANNERS[type(op.primitive)](request):
        if best and _is_enough(request, best, best_rank, estimate, tried):
            break
        stored = {**request.layouts.stored}
        for buffer, storage in request.free.items():
            if buffer in wishes:
                layout = from_parts(buffer, [wishes[buffer]])
                with contextlib.suppress(MappingError):  # Ghost cells need a grid: keep Blocks().
                    stored[buffer] = with_storage(layout, storage) if storage else layout
        layouts = attrs.evolve(request.layouts, stored=stored)
        lowered = lower(op, layouts, plan if request.follows_plan else None)
        tried[lowered.key] = lowered.effort
        rank = rank_of(request, layouts, lowered)
        if rank < best_rank:
            best, best_rank = Choice(plan, tuple(stored.values()), estimate, lowered.cycles), rank
    assert best is not None
    return attrs.evolve(best, tried=tuple(tried.items()))


def _is_enough(
    request: Request,
    best: Choice,
    rank: tuple[float, float],
    estimate: float,
    tried: dict[Hashable, float],
) -> bool:
    """Whether to stop before a candidate with this `estimate`. `rank` is that of the `best` so far."""
    (excess_bytes, cycles), effort = rank, sum(tried.values())
    if not request.follows_plan:
        return True  # Then plans differ in little.
    if excess_bytes:
        most_effort = _EFFORT_TO_FIT if _room_bytes(request) else _EFFORT
        return len(tried) >= _LEAST_TRIES and effort > most_effort
    if request.room.is_hurried:
        is_surprise = cycles > _SURPRISE * best.estimate + _SURPRISE_CYCLES
        return len(tried) >= _LEAST_TRIES or not is_surprise or estimate >= cycles
    is_spent = len(tried) >= _LEAST_TRIES and effort > _EFFORT
    return is_spent or estimate / (_DOUBT if effort < _LITTLE_EFFORT else 1) >= cycles


@memoised(_key)
def choose_route(request: Request) -> Choice:
    """For an op with a destination, the best of three ways, each really costed.

    The owners compute. Or the op follows the plan that it would have for a new result, which it
    then copies. Or, if that plan ends by combining partial results, the owners do the combining.
    """
    op, given = request.op, request.layouts
    (out,) = op.outputs
    result = Buffer(Kind.RESULT, op.name, out.shape, out.dtype, Planned())
    apart = attrs.evolve(op, outputs=(Operand(result.view, out.dtype),))
    stored = {buffer: given[buffer] for buffer in op.reads} | {result: given.of_view(out.view)}
    alone = attrs.evolve(request, op=apart, layouts=attrs.evolve(given, stored=stored))
    planned = choose(attrs.evolve(alone, free={**request.free, result: None}))
    owned = choose(attrs.evolve(alone, follows_plan=False)) if request.free else planned

    plan, tried = planned.plan, dict(planned.tried + owned.tried)
    routes: list[tuple[Any, Choice]] = [(None, owned), (Detour(plan, planned.layouts[-1]), planned)]
    if isinstance(plan, ReductionPlan) or (isinstance(plan, Plan) and plan.parts > 1):
        routes.insert(1, (plan, planned))
    ranked = []
    for route, choice in routes:
        laid_out = {buffer: choice.layouts[op.reads.index(buffer)] for buffer in request.free}
        layouts = attrs.evolve(given, stored={**given.stored, **laid_out})
        lowered = lower(op, layouts, route)
        tried[lowered.key] = lowered.effort
        found = Choice(route, tuple(layouts.stored.values()), choice.estimate, lowered.cycles)
        ranked.append((rank_of(request, layouts, lowered), found))
    return attrs.evolve(min(ranked, key=lambda pair: pair[0])[1], tried=tuple(tried.items()))


def rank_of(request: Request, layouts: Layouts, lowered: Lowered) -> tuple[float, float]:
    """The bytes by which a plan does not fit, and then its cycles."""
    excess = max(0, _most_bytes(request, layouts, lowered) - _room_bytes(request))
    code = {step.memory.code_key: int(step.memory.code_bytes.max()) for step in lowered.steps}
    return excess, request.room.weighed(lowered.cycles, sum(code.values()), layouts.target)


def _room_bytes(request: Request) -> float:
    target = request.layouts.target
    return (
        max(0, 1 - request.room.held_share / target.ipus - request.room.code_share)
        * target.bytes_per_tile
    )


def _most_bytes(request: Request, layouts: Layouts, lowered: Lowered) -> float:
    """What a plan takes of its fullest tile, beyond an even share of the tensors."""
    own = sum(map(layouts.bytes_per_tile, request.free))
    memories = (step.memory for step in lowered.steps)
    uneven = own - np.mean(own)
    return float(
        max((uneven + m.buffer_bytes + m.code_bytes + m.state_bytes).max() for m in memories)
    )
