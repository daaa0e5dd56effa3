"""Choosing the layouts of a family of tensors together.

A `Scheme` says in a few settings how the whole family lies. The search starts from the scheme that
estimates favour, and changes one setting at a time.
"""

import contextlib
import enum
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import attrs
import numpy as np

from tilepad.errors import MappingError
from tilepad.explore import candidates, grids, storages
from tilepad.explore.dealing import Dealt
from tilepad.explore.grids import Estimate, Grid
from tilepad.explore.scoring import Mappings, Scorer
from tilepad.explore.uses import Flow, Use
from tilepad.graph import Tensor
from tilepad.mapping import Blocks, BlocksByIpu, Linear, MappingMethod, Planned, Strategy
from tilepad.mapping.forms import MappingLike
from tilepad.mapping.storage import Storage, storage_of
from tilepad.primitives.elementwise import Pointwise
from tilepad.program import Buffer, Kind, buffers_of
from tilepad.views.nodes import Leaf, Shape, replaced

_OPS_ESTIMATED, _LIKELY = 4, 24
_GRIDS_A_ROUND, _IDLE_ROUNDS, _DRAWS = 8, 6, 4
_PLANNING_HANDICAP = 1.1
"""A trial that plans takes several times as long, so the search goes on from one only if it is this
much better."""
_DOUBT, _DOUBT_CYCLES = 1.5, 1000
"""Grids are tried first if their estimates are within this factor, and so many cycles, of the least."""
_PLAINNESS = 1.005
"""Another order than row-major goes first only if its estimate is better by this factor."""
_RIVALS = 3
"""How many of the best schemes have their other settings varied, once no grid helps."""


class Results(enum.Enum):
    """Where the results of the family's ops go."""

    FOLLOW = "over what their ops read"
    ALIKE = "each is cut as the others are"
    LEAD = "the last are cut, and what their ops read goes beneath them"
    PLANNED = "as their ops plan, or else over what those read"


class Ghosts(enum.Enum):
    NONE = "no tensor has any"
    READ = "those that windows slide over"
    ALL = "all alike, so that element-wise ops find them in step"
    WIDE = "all alike and one wider, for blocks that are not quite over one another"


@attrs.frozen
class Scheme:
    tiles: Strategy | None
    """None leaves the variables where they are."""
    innermost: int | None = None
    """The axis that is stored innermost. The others keep their order."""
    results: Results = Results.FOLLOW
    ghosts: Ghosts = Ghosts.NONE
    ghost_bytes: int = 1
    row_bytes: int = 1
    """Along the innermost axis, ghost cells and whole rows are rounded up to these."""
    is_grouped: bool = False
    """Whether the innermost axis is cut into groups instead, of which only the members go there."""
    method: MappingMethod = MappingMethod.LOCAL


class Chain:
    """The search for one family. Each scheme is tried on the mappings that it began with."""

    def __init__(
        self, flow: Flow, members: Sequence[Tensor], scorer: Scorer, dealt: Dealt, seed: int
    ) -> None:
        self._flow, self._scorer, self._dealt, self._base = flow, scorer, dealt, scorer.best
        self._rng = np.random.default_rng(seed)
        self._largest = max((flow.as_read.get(x, x) for x in members), key=lambda x: x.size)
        self._family = {x: None for x in members if x.ndim == self._largest.ndim}
        self._uses = flow.touching(self._family)
        self._padded = [x for use in self._uses for x in use.inputs if x in flow.padded]
        self._halos = {x: flow.halos[x] for x in self._family if x in flow.halos}
        self._shape, self._target = dealt.seen_by_strategies(self._largest, self._base)
        self._cycles: dict[Scheme, float] = {}

    def search(self) -> None:
        estimates = self._estimates()
        is_mixed = any(isinstance(use.op.primitive, Pointwise) for use in self._uses)
        ghosts = Ghosts.NONE if not self._halos else Ghosts.ALL if is_mixed else Ghosts.READ
        first = self._with(Scheme(None, ghosts=ghosts), estimates[0])
        if estimates[0].innermost in self._vector_axes():
            first = attrs.evolve(first, row_bytes=self._target.datapath_bytes)
        self._try(
            attrs.evolve(first, results=results)
            for results in reversed(self._results())
            if results in (Results.FOLLOW, Results.PLANNED)
        )
        self._try(attrs.evolve(first, results=results) for results in self._results())
        plain = [Blocks(), *([BlocksByIpu()] if self._target.ipus > 1 else [])]
        best, stretches = (
            self._best,
            [Linear(), Linear(1, 1), Linear(self._shape[-1], 1)] if self._shape else [],
        )
        self._try(attrs.evolve(best, tiles=each, innermost=None) for each in plain)
        self._try([Scheme(None)])
        self._try(attrs.evolve(best, tiles=each, ghosts=Ghosts.NONE) for each in stretches)
        kinds = {grids.kind_of(each): each for each in reversed(estimates)}
        unlike = sorted(kinds.values(), key=lambda estimate: estimate.cycles)
        runs = sum(self._scorer.runs[use.op] for use in self._uses)
        most = _DOUBT * estimates[0].cycles + _DOUBT_CYCLES * runs
        likely = (each for each in unlike if each.cycles <= most)
        untried, idle = (
            itertools.chain(
                grids.in_turn(iter(estimates[:_LIKELY]), likely),
                grids.in_turn(iter(estimates), iter(unlike)),
            ),
            0,
        )
        for count in itertools.count():
            before = self._best
            fresh = (self._with(self._best, each) for each in untried)
            self._try(itertools.islice((s for s in fresh if s not in self._cycles), _GRIDS_A_ROUND))
            self._vary(self._best)
            if count > 1:
                self._try(self._other_tiles(self._best))
            if (idle := idle + 1 if self._best is before else 0) == 2:
                for rival in self._rivals():
                    self._vary(rival)
            if idle == _IDLE_ROUNDS:
                return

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
                mappings = self._dealt.placed(self._mappings(scheme), self._base)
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
        sizes = [size for size in sizes if size == 1 or size > self._largest.dtype.itemsize]
        yield setting("ghosts", Ghosts if self._halos else ())
        yield setting("ghost_bytes", sizes if self._halos else ())
        yield self._other_cuts
        yield setting("results", self._results())
        yield setting("row_bytes", [*sizes, 2 * self._target.datapath_bytes])
        yield setting("method", candidates.METHODS[:2] if self._padded else ())
        yield self._other_numbers
        yield setting("innermost", self._innermosts())
        yield setting("is_grouped", (False, True) if self._vector_axes() else ())

    def _other_cuts(self, scheme: Scheme) -> Iterator[Scheme]:
        if self._long_axes() and (grid := self._as_grid(scheme.tiles)):
            inner, itemsize = self._innermost(scheme), self._largest.dtype.itemsize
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
        storage = self._storage(scheme, self._largest.shape, None, None, 1)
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
        dearest = sorted((use.op for use in self._uses), key=lambda op: -cycles[op])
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
        return {a for use in self._uses if (a := storages.vector_axis(use.op, 0)) is not None}

    def _results(self) -> list[Results]:
        outputs = (x for use in self._uses for x in self._flow.free_of(*use.outputs))
        can_plan = any(map(self._flow.can_be_planned, outputs))
        return [each for each in Results if can_plan or each is not Results.PLANNED]

    def _mappings(self, scheme: Scheme) -> Mappings:
        found: dict[Tensor, MappingLike] = {}
        if scheme.results is Results.LEAD:
            found = self._leading(scheme)
        else:
            followers = {} if scheme.results is Results.ALIKE else self._followers()
            known: dict[Buffer, Storage | None] = {}
            for x in (x for x in self._family if x not in followers and scheme.tiles):
                view, storage = self._as_cut(scheme, x)
                found[view] = storages.stored_like(storage, self._tiles(scheme, view))
                known[self._flow.declared[x]] = storage if view is x else None
            for x, use in followers.items():
                found |= self._following(scheme, x, use, known)
        return found | dict.fromkeys(self._padded, scheme.method)

    def _tiles(self, scheme: Scheme, x: Tensor) -> Any:
        return scheme.tiles.plainly(x.shape) if isinstance(scheme.tiles, Grid) else scheme.tiles

    def _followers(self) -> dict[Tensor, Use]:
        """What is written before it is read, by the family's ops and by those that they lead to."""
        flow, found, used = self._flow, dict[Tensor, Use](), set[Tensor]()
        own = {use.op for use in self._uses}
        for use in flow.uses:
            read = flow.free_of(*use.inputs)
            used.update(read)
            if use.inputs and (use.op in own or any(x in found for x in read)):
                made = (x for x in use.outputs[:1] if flow.declared.get(x) in flow.free)
                found |= {x: use for x in made if x not in used and x not in found}
        return found

    def _following(
        self, scheme: Scheme, x: Tensor, use: Use, known: dict[Buffer, Storage | None]
    ) -> Mappings:
        """The mapping of a result. `known` has the storage that the scheme has given to others."""
        is_result = self._flow.declared[x].kind is Kind.RESULT
        if scheme.results is Results.PLANNED and is_result and self._flow.can_be_planned(x):
            return {x: Planned()}
        if not (like := candidates.over_input(x, use)):
            if x not in self._family or not scheme.tiles:
                return {}
            view, storage = self._as_cut(scheme, x)
            return {view: storages.stored_like(storage, self._tiles(scheme, view))}
        needs_own = scheme.ghosts is Ghosts.READ and x in self._halos
        if self._flow.follows_by_default(x) and not needs_own:
            known[self._flow.declared[x]] = storage_of(like.tensor.view, known.get)
            return {}
        leaders = [b for b in buffers_of(like.tensor) if b.kind is not Kind.PADDING]
        is_known = all(known.get(b) for b in leaders)
        if x not in self._family or not (is_known or scheme.ghosts is not Ghosts.NONE):
            return {x: like}
        order = storage_of(like.tensor.view, known.get).inner_order if is_known else None
        storage = self._storage(scheme, x.shape, order, self._halo(scheme, x), x.dtype.itemsize)
        known[self._flow.declared[x]] = storage
        return {x: storages.stored_like(storage, like)}

    def _leading(self, scheme: Scheme) -> dict[Tensor, MappingLike]:
        flow, found, placed = self._flow, dict[Tensor, MappingLike](), set[Tensor]()

        def cut(tensors: Iterable[Tensor]) -> None:
            for x in (x for x in tensors if x in self._family and x not in placed):
                view, storage = self._as_cut(scheme, x)
                found[view] = storages.stored_like(storage, self._tiles(scheme, view))
                placed.add(x)

        for use in reversed(self._uses):
            cut(flow.free_of(*use.outputs))
            for view, like in candidates.beneath_result(use):
                own = flow.free_of(view)
                if len(own) == len(buffers_of(view)) and placed.isdisjoint(own):
                    if view.size < sum(x.size for x in own):
                        cut(own)  # The view then moves only its own part.
                    if isinstance(view.view, Leaf) and view.shape == own[0].shape:
                        storage = self._storage(
                            scheme,
                            view.shape,
                            None,
                            self._halo(scheme, own[0]),
                            view.dtype.itemsize,
                        )
                        found[own[0]] = storages.stored_like(storage, like)
                    else:
                        found[view] = like
                    placed.update(own)
        cut(self._family)
        return found

    def _as_cut(self, scheme: Scheme, x: Tensor) -> tuple[Tensor, Storage]:
        """`x` with its axes in the order in which its ops read them, and the storage for that."""
        view, halo = self._flow.as_read.get(x, x), self._halo(scheme, x)
        axes = storages.axes_beneath(view.operand, x)
        if axes is None or isinstance(scheme.tiles, Linear):
            view, axes = x, tuple(range(x.ndim))
        halo = halo and tuple(halo[axis] for axis in axes)
        return view, self._storage(scheme, view.shape, None, halo, x.dtype.itemsize)

    def _halo(self, scheme: Scheme, x: Tensor) -> Shape | None:
        if scheme.ghosts in (Ghosts.ALL, Ghosts.WIDE):
            widths = map(max, zip(*self._halos.values(), strict=True))
            return tuple(width + (width and scheme.ghosts is Ghosts.WIDE) for width in widths)
        return self._halos.get(x) if scheme.ghosts is Ghosts.READ else None

    def _storage(
        self, scheme: Scheme, shape: Shape, order: Shape | None, halo: Shape | None, itemsize: int
    ) -> Storage:
        if order is None:
            order = tuple(sorted(range(len(shape)), key=lambda axis: axis == scheme.innermost))
        storage = attrs.evolve(Storage.in_order(shape, order), halo=halo or (0,) * len(shape))
        if (inner := Storage.in_order(shape, order).innermost) is None:
            return storage
        if scheme.is_grouped and not storage.halo[inner]:
            return storages.in_groups(storage, inner, itemsize)
        unit, ghost_unit = (max(1, n // itemsize) for n in (scheme.row_bytes, scheme.ghost_bytes))
        is_ragged = shape[inner] % unit and shape[inner] < np.prod(shape)
        return attrs.evolve(
            storage,
            multiples=replaced(storage.multiples, inner, unit if is_ragged else 1),
            halo=replaced(storage.halo, inner, -(-storage.halo[inner] // ghost_unit) * ghost_unit),
        )
