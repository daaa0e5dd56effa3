"""Replicas: each IPU runs the same program, on its own share of the batch.

The graph keeps the whole batch, and gives the values. What is planned and costed is one replica's
program, which `report/replicas.py` then lays side by side over the IPUs.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from tilepad.planning.placement import Placement
from tilepad.planning.rounds import settled
from tilepad.program import Assignment, Buffer, Program
from tilepad.splitting.all_reduce import with_all_reduces
from tilepad.splitting.mixing import unmixed
from tilepad.splitting.shares import Share
from tilepad.views.nodes import Leaf, Shape, View


class Replicated(Placement):
    """Its layouts are those of the replicas together. What has no batch is the first replica's."""

    def __init__(self, program: Program, batched: Sequence[Buffer], samples: int) -> None:
        super().__init__(program)
        self._batched, self._samples = batched, samples

    @functools.cached_property
    def share(self) -> Share:
        return Share(*unmixed(self.program, self._batched), self._samples)

    @functools.cached_property
    def _replica(self) -> Placement:
        return self._with_all_reduces(Placement(self.share.program))

    def as_costed(self) -> Placement:
        return self._replica

    def seen_by_strategies(self, view: View) -> tuple[Shape, int]:
        whole = view.source if isinstance(view, Leaf) and view.shape == view.source.shape else view
        return self.share.shape_of(whole), self.target.tiles_per_ipu

    def pruned(self, outputs: Iterable[Buffer]) -> Placement:
        own = (self.share.buffers[buffer] for buffer in outputs if buffer in self.share.buffers)
        return self._with_all_reduces(Placement(self.share.program).pruned(own))

    def check(self, changes: Sequence[Assignment]) -> None:
        Placement(self.program).check(changes)
        self.as_costed()

    def _with_all_reduces(self, placement: Placement) -> Placement:
        share = self.share
        return placement.of(with_all_reduces(placement.program, share.partial, share.batched))

    def _needs(self, question: Any) -> list[Any]:
        return [] if question in self.share.buffers else super()._needs(question)

    def _answer(self, question: Any) -> Any:
        if (own := self.share.buffers.get(question)) is None:
            return super()._answer(question)
        return self.share.spread(question, settled(self._replica).layouts([own])[own])
