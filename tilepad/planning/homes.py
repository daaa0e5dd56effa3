"""Keeping an op on the IPUs that hold its operands, unless it is quicker on the whole machine."""

from collections.abc import Callable

import attrs
import numpy as np

from tilepad.compiler.lowering import lower
from tilepad.compiler.sites import OnIpus, seen_from
from tilepad.mapping.site import Site
from tilepad.planning.choosing import Choice, rank_of
from tilepad.planning.screening import Request
from tilepad.program import buffers_of

_LEAST_SHARE = 1 / 8
"""An IPU that holds less than this share of what the fullest does is left out."""


def near_operands(choose: Callable[[Request], Choice], request: Request) -> Choice:
    """The better of what `choose` finds for the whole machine, and for those IPUs alone."""
    anywhere, homes = choose(request), _homes(request)
    op, given = request.op, request.layouts
    if not request.follows_plan or len(homes) in (0, given.target.ipus):
        return anywhere
    site = Site.of(given.target, homes)
    near = choose(attrs.evolve(request, layouts=seen_from(site, op, given)[1]))
    stored = (
        site.outward(layout) if buffer in request.free else given[buffer]
        for buffer, layout in zip(given.stored, near.layouts, strict=True)
    )
    near = attrs.evolve(near, plan=OnIpus(homes, near.plan), layouts=tuple(stored))

    def costed(choice: Choice) -> tuple[tuple[float, float], Choice]:
        layouts = attrs.evolve(given, stored=dict(zip(given.stored, choice.layouts, strict=True)))
        lowered = lower(op, layouts, choice.plan)
        tried = anywhere.tried + near.tried
        return rank_of(request, layouts, lowered), attrs.evolve(
            choice, cycles=lowered.cycles, tried=tried
        )

    return min(map(costed, (near, anywhere)), key=lambda pair: pair[0])[1]


def _homes(request: Request) -> tuple[int, ...]:
    """The IPUs with much of what the op reads, or with any of what it must write to.

    What is left to the op to lay out counts as spread over all.
    """
    op, layouts, ipus = request.op, request.layouts, request.layouts.target.ipus
    if ipus == 1:
        return ()
    read, written = np.zeros((2, ipus))
    for sizes, operands in (read, op.inputs), (written, op.outputs):
        for x in (x for x in operands if request.free.keys().isdisjoint(buffers_of(x))):
            held = layouts.of_view(x.view).elements_per_tile(layouts.target.num_tiles)
            sizes += held.reshape(ipus, -1).sum(axis=1) * x.dtype.itemsize
    read += sum(b.size * b.dtype.itemsize for b in op.reads if b in request.free) / ipus
    return tuple(np.flatnonzero((read > _LEAST_SHARE * read.max()) | (written > 0)).tolist())
