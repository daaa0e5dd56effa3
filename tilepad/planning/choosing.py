"""Choosing an op's plan, and with it the layouts of the buffers that are left to the op."""

from collections.abc import Hashable, Sequence
from typing import Any

import attrs

from tilepad.mapping.layout import Layout
from tilepad.memo import memoised
from tilepad.planning import products, reductions
from tilepad.primitives.contraction import Contraction
from tilepad.primitives.reduction import Reduction
from tilepad.program import Buffer, Layouts, Op
from tilepad.program.layouts import from_parts


@attrs.frozen(eq=False)
class Choice:
    plan: Any
    layouts: tuple[Layout, ...]
    """Of each of the op's buffers."""
    tried: tuple[tuple[Hashable, float], ...] = ()
    """The `key` and `effort` of each lowering that choosing took."""

    @property
    def size_bytes(self) -> int:
        return sum(layout.size_bytes for layout in self.layouts)


def can_lay_out(op: Op) -> Sequence[Buffer | None]:
    """The buffers that an op has a preference for, if they are `Planned`."""
    if not all(x.size for x in op.inputs + op.outputs):
        return ()
    if isinstance(op.primitive, Contraction):
        return op.whole_buffers
    return op.whole_buffers[-1:] if isinstance(op.primitive, Reduction) else ()


def _key(op: Op, layouts: Layouts, free: Sequence[Buffer], *more: Any) -> Hashable:
    return op.key, layouts.key, tuple(buffer in free for buffer in op.buffers), *more


@memoised(_key)
def choose(
    op: Op, layouts: Layouts, free: Sequence[Buffer], held_bytes: int, follows_plan: bool
) -> Choice:
    planner = products if isinstance(op.primitive, Contraction) else reductions
    plan, parts = planner.choose(op, layouts, free, held_bytes)
    wishes = dict(reversed(list(zip(op.whole_buffers, parts, strict=True))))
    chosen = (from_parts(b, [wishes[b]]) if b in free else layouts[b] for b in op.buffers)
    return Choice(plan, tuple(chosen))
