"""Choosing the layouts of a family of tensors together.

The search starts from the `Scheme` that estimates favour, and changes one setting at a time.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import attrs
import numpy as np

from tilepad.errors import MappingError
from tilepad.explore import candidates, grids, storages
from tilepad.explore.dealing import Dealt
from tilepad.explore.grids import Estimate, Grid
from tilepad.explore.schemes import Family, Ghosts, Results, Scheme
from tilepad.explore.scoring import Scorer
from tilepad.explore.uses import Flow
from tilepad.graph import Tensor
from tilepad.mapping import Blocks, BlocksByIpu, Linear, Strategy
from tilepad.primitives.elementwise import Pointwise

_OPS_ESTIMATED, _LIKELY = 4, 24
_GRIDS_A_ROUND, _DRAWS = 8, 4
_ESTIMATED_ROUNDS = 2
"""After these, grids are also drawn at random."""
_IDLE_BEFORE_RIVALS, _IDLE_ROUNDS = 2, 6
"""Rounds that find nothing: before the runners-up are varied too, and before the search ends."""
_PLANNING_HANDICAP = 1.1
"""A trial that plans takes several times as long, so the search goes on from one only if it is this
much better."""
_DOUBT, _DOUBT_CYCLES = 1.5, 1000
"""Grids are tried first if their estimates are within this factor, and so many cycles, of the least."""
_PLAINNESS = 1.005
"""Another order than row-major goes first only if its estimate is better by this factor."""
_RIVALS = 3
"""How many of the best schemes have their other settings varied, once no grid helps."""


class FamilySearch:
    """Each scheme is tried on the mappings that it began with."""

    def __init__(
        self, flow: Flow, members: Sequence[Tensor], scorer: Scorer, dealt: Dealt, seed: int
    ) -> None:
        self._flow, self._scorer, self._dealt, self._base = flow, scorer, dealt, scorer.best
        self._rng = np.random.default_rng(seed)
        self._family = Family(flow, members)
        self._shape, self._target = dealt.seen_by_strategies(self._family.largest, self._base)
        self._cycles: dict[Scheme, float] = {}

    def search(self) -> None:
        estimates = self._estimates()
        self._try_the_favourite(estimates[0])
        self._try_plain_tiles()
        untried, rounds, idle_rounds = self._in_order_of_trial(estimates), 0, 0
        while idle_rounds < _IDLE_ROUNDS:
            before = self._best
            fresh = (self._with(self._best, each) for each in untried)
            self._try(itertools.islice((s for s in fresh if s not in self._cycles), _GRIDS_A_ROUND))
            self._vary(self._best)
            if rounds >= _ESTIMATED_ROUNDS:
                self._try(self._other_tiles(self._best))
            rounds += 1
            idle_rounds = idle_rounds + 1 if self._best is before else 0
            if idle_rounds == _IDLE_BEFORE_RIVALS:
                for rival in self._rivals():
                    self._vary(rival)

    def _try_the_favourite(self, estimate: Estimate) -> None:
        """With the ghost cells that suit the ops, and each way to place their results."""
        is_mixed = any(isinstance(use.op.primitive, Pointwise) for use in self._family.uses)
        ghosts = Ghosts.NONE if not self._family.halos else Ghosts.ALL if is_mixed else Ghosts.READ
        first = self._with(Scheme(None, ghosts=ghosts), estimate)
        if estimate.innermost in self._vector_axes():
            first = attrs.evolve(first, row_bytes=self._target.datapath_bytes)
        possible = self._results()
        likeliest = [each for each in (Results.PLANNED, Results.FOLLOW) if each in possible]
        self._try(attrs.evolve(first, results=results) for results in (*likeliest, *possible))

    def _try_plain_tiles(self) -> None:
        """What a user would try by hand, whatever the estimates say."""
        best = self._best
        blocks = [Blocks(), *([BlocksByIpu()] if self._target.ipus > 1 else [])]
        if not self._family.halos and not self._vector_axes():  # Else slabs have much to fetch.
            uncut = (1,) * len(self._shape)
            blocks += [Blocks((*uncut[:a], None, *uncut[a + 1 :])) for a in self._long_axes()]
        stretches = [Linear(), Linear(1, 1), Linear(self._shape[-1], 1)] if self._shape else []
        self._try(attrs.evolve(best, tiles=each, innermost=None) for each in blocks)
        self._try([Scheme(None)])
        self._try(attrs.evolve(best, tiles=each, ghosts=Ghosts.NONE) for each in stretches)

    def _in_order_of_trial(self, estimates: list[Estimate]) -> Iterator[Estimate]:
        """The least estimates take turns with the least of each kind of grid."""
        kinds = {grids.kind_of(each): each for each in reversed(estimates)}
        unlike = sorted(kinds.values(), key=lambda estimate: estimate.cycles)
        runs = sum(self._scorer.runs[use.op] for use in self._family.uses)
        most = _DOUBT * estimates[0].cycles + _DOUBT_CYCLES * runs
        likely = (each for each in unlike if each.cycles <= most)
        yield from grids.in_turn(iter(estimates[:_LIKELY]), likely)
        yield from grids.in_turn(iter(estimates), iter(unlike))

    @property
    def _best(self) -> Scheme:
        """Of those that place the variables."""
        return min((s for s in self._cycles if s.tiles), key=self._rank)

    def _rank(self, scheme: Scheme) -> float:
        return self._cycles[scheme] * (
            _PLANNING_HANDICAP if scheme.results is Results.PLANNED else 1
        )

    def _rivals(self) -> list[Scheme]:
        """The best with other tiles."""
        ranked = sorted((s for s in self._cycles if s.tiles), key=self._rank)
        firsts: dict[object, Scheme] = {}
        for scheme in ranked:
            firsts.setdefault(getattr(scheme.tiles, "parts", scheme.tiles), scheme)
        return list(firsts.values())[1 : 1 + _RIVALS]

    def _try(self, schemes: Iterable[Scheme]) -> None:
        for scheme in (each for each in schemes if each not in self._cycles):
            self._cycles[scheme] = np.inf
            if isinstance(scheme.tiles, Linear) and scheme.ghosts is not Ghosts.NONE:
                continue
            with contextlib.suppress(MappingError):  # Such as a grid for more tiles than there are.
                mappings = self._dealt.placed(self._family.mappings(scheme), self._base)
                self._cycles[scheme] = self._scorer.offer(mappings, self._base)

    def _vary(self, scheme: Scheme) -> None:
        """Give each setting its best value in turn, but for the grid's parts."""
        for options in self._settings():
            others = [scheme, *options(scheme)]
            self._try(others)
            scheme = min(others, key=self._rank)

    def _settings(self) -> Iterator[Callable[[Scheme], Iterable[Scheme]]]:
        def setting(name: str, values: Iterable[Any]) -> Callable[[Scheme], Iterable[Scheme]]:
            return lambda scheme: (attrs.evolve(scheme, **{name: value}) for value in values)

        sizes = [1, self._target.exchange_word_bytes, self._target.datapath_bytes]
        sizes = [size for size in sizes if size == 1 or size > self._family.largest.dtype.itemsize]
        yield setting("ghosts", Ghosts if self._family.halos else ())
        yield setting("ghost_bytes", sizes if self._family.halos else ())
        yield self._other_cuts
        yield setting("results", self._results())
        yield setting("row_bytes", [*sizes, 2 * self._target.datapath_bytes])
        yield setting("method", candidates.METHODS[:2] if self._family.padded else ())
        yield self._other_numbers
        yield setting("innermost", self._innermosts())
        yield setting("is_grouped", (False, True) if self._vector_axes() else ())

    def _other_cuts(self, scheme: Scheme) -> Iterator[Scheme]:
        if self._long_axes() and (grid := self._as_grid(scheme.tiles)):
            inner, itemsize = self._innermost(scheme), self._family.largest.dtype.itemsize
            for size in self._target.exchange_word_bytes, self._target.datapath_bytes:
                cells = list(grid.cells or self._shape)
                cells[inner] = min(cells[inner], self._shape[inner] * itemsize / size)
                if size > itemsize and grid.parts[inner] > 1:
                    yield attrs.evolve(scheme, tiles=attrs.evolve(grid, cells=tuple(cells)))

    def _other_numbers(self, scheme: Scheme) -> Iterator[Scheme]:
        if grid := self._as_grid(scheme.tiles):
            cut = [axis for axis, parts in enumerate(grid.parts) if parts > 1]
            others = [attrs.evolve(grid, fastest=axis) for axis in (*cut[:-1], None)]
            others.append(attrs.evolve(grid, has_light_ends=not grid.has_light_ends))
            yield from (attrs.evolve(scheme, tiles=other) for other in others)

    def _as_grid(self, tiles: Strategy | None) -> Grid | None:
        """A replica's share is placed anew from a strategy, so there it must be a stock one."""
        if self._base.given.is_split:
            return None
        return tiles if isinstance(tiles, Grid) else None

    def _other_tiles(self, scheme: Scheme) -> Iterator[Scheme]:
        """Grids near the best, grids drawn at random, and stretches."""
        seen = self._shape, self._target.num_tiles
        storage = self._family.plain_storage(scheme)
        found = candidates.strategies(*seen, storage, self._rng, _DRAWS)
        if isinstance(scheme.tiles, Grid) and not scheme.tiles.ipus:
            found[:0] = candidates.neighbours(*seen, Blocks(scheme.tiles.parts))
        for tiles in found:
            if isinstance(tiles, Blocks):
                was = scheme.tiles if isinstance(scheme.tiles, Grid) else Grid(())
                grid = attrs.evolve(was, parts=tiles.grid_for(*seen), ipus=None)
                yield attrs.evolve(scheme, tiles=grid if tiles.grid else tiles)
            else:
                yield attrs.evolve(scheme, tiles=tiles, ghosts=Ghosts.NONE, ghost_bytes=1)

    def _with(self, scheme: Scheme, estimate: Estimate) -> Scheme:
        """`scheme` with another grid, which is cut and numbered as its own was."""
        grid, was = estimate.grid, scheme.tiles
        if isinstance(was, Grid) and self._innermost(scheme) == estimate.innermost:
            grid = attrs.evolve(grid, fastest=was.fastest, has_light_ends=was.has_light_ends)
        is_plain = estimate.innermost == self._innermost(Scheme(None))
        return attrs.evolve(scheme, tiles=grid, innermost=None if is_plain else estimate.innermost)

    def _estimates(self) -> list[Estimate]:
        """From the least. Of a grid and its mirror image, only the first."""
        cycles, runs = self._base.cycles_by_op, self._scorer.runs
        dearest = sorted((use.op for use in self._family.uses), key=lambda op: -cycles[op])
        ops = {op: runs[op] for op in dearest[:_OPS_ESTIMATED]}
        if not self._long_axes():
            return [Estimate(0, Grid((1,) * len(self._shape)), self._innermost(Scheme(None)))]
        axes = [self._innermost(Scheme(None, axis)) for axis in self._innermosts()]
        by_ipu, found = not self._base.given.is_split, dict[object, Estimate]()
        for some in grids.by_estimate(ops, self._shape, axes, self._target, by_ipu=by_ipu):
            self._scorer.effort += grids.EFFORT_AN_ESTIMATE * len(ops)
            for each in some:
                axes_of = zip(
                    self._shape, each.grid.parts, each.grid.ipus or self._shape, strict=True
                )
                found.setdefault((round(each.cycles), *sorted(axes_of)), each)
        return sorted(
            found.values(), key=lambda e: e.cycles * (1 if e.innermost == axes[0] else _PLAINNESS)
        )

    def _long_axes(self) -> list[int]:
        return [axis for axis, length in enumerate(self._shape) if length > 1]

    def _innermosts(self) -> list[int | None]:
        return [None, *reversed(self._long_axes()[:-1])]

    def _innermost(self, scheme: Scheme) -> int:
        return max(self._long_axes(), default=0) if scheme.innermost is None else scheme.innermost

    def _vector_axes(self) -> set[int]:
        return {
            a for use in self._family.uses if (a := storages.vector_axis(use.op, 0)) is not None
        }

    def _results(self) -> list[Results]:
        outputs = (x for use in self._family.uses for x in self._flow.free_of(*use.outputs))
        can_plan = any(map(self._flow.can_be_planned, outputs))
        return [each for each in Results if can_plan or each is not Results.PLANNED]
