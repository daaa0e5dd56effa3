"""Primitives that may choose a plan, and how their results reach a view that they were given."""

import abc
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

import attrs

from tilepad.mapping.layout import Layout
from tilepad.primitives.blocks import with_result_in
from tilepad.primitives.copy import Copy
from tilepad.program import Layouts, Op, Primitive, Stage
from tilepad.views.overlap import overlap


@attrs.frozen
class Detour:
    """`plan` makes the result in `layout`, and one more step copies it to where it belongs."""

    plan: Any
    layout: Layout = attrs.field(eq=lambda layout: layout.digest)


@attrs.frozen(kw_only=True)
class Plannable(Primitive):
    """It has one output, which may overlap its inputs."""

    packs: ClassVar[int] = 1
    """For stages that set no `Stage.packs`. PopLibs wraps the exchanges of its planned ops in copies."""

    @property
    def chooses_tiles(self) -> bool:
        return True

    @abc.abstractmethod
    def own_stages(self, op: Op, layouts: Layouts, plan: Any) -> Iterable[Stage]:
        """As `stages`, for an output that is a whole buffer, and is not read."""

    def stages(self, op: Op, layouts: Layouts, plan: Any) -> Iterator[Stage]:
        (out,) = op.outputs
        home = layouts.of_view(out.view)
        plan, layout = (plan.plan, plan.layout) if isinstance(plan, Detour) else (plan, home)
        apart = with_result_in(layout, op)
        own = self.own_stages(apart, layouts, plan)
        stages = (attrs.evolve(stage, packs=stage.packs or self.packs) for stage in own)
        if layout.digest == home.digest and not overlap([x.view for x in op.inputs], [out.view]):
            yield from stages
            return
        for stage in stages:
            scratch = [*stage.scratch, *(apart.writes if stage.writes_outputs else ())]
            yield attrs.evolve(stage, scratch=scratch, writes_outputs=False)
        for stage in Copy().stages(attrs.evolve(op, inputs=apart.outputs), layouts, None):
            yield attrs.evolve(stage, plan="copying the result to its destination")
