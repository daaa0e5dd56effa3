"""A `Scheme` says in a few settings how a whole `Family` of tensors lies."""

import enum
from collections.abc import Iterable, Sequence
from typing import Any

import attrs
import numpy as np

from tilepad.explore import candidates, storages
from tilepad.explore.grids import Grid
from tilepad.explore.scoring import Mappings
from tilepad.explore.uses import Flow, Use
from tilepad.graph import Tensor
from tilepad.mapping import Linear, MappingMethod, Planned, Strategy
from tilepad.mapping.forms import MappingLike
from tilepad.mapping.storage import Storage, storage_of
from tilepad.program import Buffer, Kind, buffers_of
from tilepad.views.nodes import Leaf, Shape, replaced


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


class Family:
    """Tensors of one rank that data flows through, and the mappings that a scheme gives them."""

    def __init__(self, flow: Flow, members: Sequence[Tensor]) -> None:
        self._flow = flow
        self.largest = max((flow.as_read.get(x, x) for x in members), key=lambda x: x.size)
        self.members = {x: None for x in members if x.ndim == self.largest.ndim}
        self.uses = flow.touching(self.members)
        self.padded = [x for use in self.uses for x in use.inputs if x in flow.padded]
        self.halos = {x: flow.halos[x] for x in self.members if x in flow.halos}

    def plain_storage(self, scheme: Scheme) -> Storage:
        """That of the largest member, with no ghost cells."""
        return _storage(scheme, self.largest.shape, None, None, 1)

    def mappings(self, scheme: Scheme) -> Mappings:
        found: dict[Tensor, MappingLike] = {}
        if scheme.results is Results.LEAD:
            found = self._leading(scheme)
        else:
            followers = {} if scheme.results is Results.ALIKE else self._followers()
            known: dict[Buffer, Storage | None] = {}
            for x in (x for x in self.members if x not in followers and scheme.tiles):
                view, storage = self._as_cut(scheme, x)
                found[view] = storages.stored_like(storage, self._tiles(scheme, view))
                known[self._flow.declared[x]] = storage if view is x else None
            for x, use in followers.items():
                found |= self._following(scheme, x, use, known)
        return found | dict.fromkeys(self.padded, scheme.method)

    def _tiles(self, scheme: Scheme, x: Tensor) -> Any:
        return scheme.tiles.plainly(x.shape) if isinstance(scheme.tiles, Grid) else scheme.tiles

    def _followers(self) -> dict[Tensor, Use]:
        """What is written before it is read, by the family's ops and by those that they lead to."""
        flow, found, used = self._flow, dict[Tensor, Use](), set[Tensor]()
        own = {use.op for use in self.uses}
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
            if x not in self.members or not scheme.tiles:
                return {}
            view, storage = self._as_cut(scheme, x)
            return {view: storages.stored_like(storage, self._tiles(scheme, view))}
        needs_own = scheme.ghosts is Ghosts.READ and x in self.halos
        if self._flow.follows_by_default(x) and not needs_own:
            known[self._flow.declared[x]] = storage_of(like.tensor.view, known.get)
            return {}
        leaders = [b for b in buffers_of(like.tensor) if b.kind is not Kind.PADDING]
        is_known = all(known.get(b) for b in leaders)
        if x not in self.members or not (is_known or scheme.ghosts is not Ghosts.NONE):
            return {x: like}
        order = storage_of(like.tensor.view, known.get).inner_order if is_known else None
        storage = _storage(scheme, x.shape, order, self._halo(scheme, x), x.dtype.itemsize)
        known[self._flow.declared[x]] = storage
        return {x: storages.stored_like(storage, like)}

    def _leading(self, scheme: Scheme) -> dict[Tensor, MappingLike]:
        flow, found, placed = self._flow, dict[Tensor, MappingLike](), set[Tensor]()

        def cut(tensors: Iterable[Tensor]) -> None:
            for x in (x for x in tensors if x in self.members and x not in placed):
                view, storage = self._as_cut(scheme, x)
                found[view] = storages.stored_like(storage, self._tiles(scheme, view))
                placed.add(x)

        for use in reversed(self.uses):
            cut(flow.free_of(*use.outputs))
            for view, like in candidates.beneath_result(use):
                own = flow.free_of(view)
                if len(own) == len(buffers_of(view)) and placed.isdisjoint(own):
                    if view.size < sum(x.size for x in own):
                        cut(own)  # The view then moves only its own part.
                    if isinstance(view.view, Leaf) and view.shape == own[0].shape:
                        storage = _storage(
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
        cut(self.members)
        return found

    def _as_cut(self, scheme: Scheme, x: Tensor) -> tuple[Tensor, Storage]:
        """`x` with its axes in the order in which its ops read them, and the storage for that."""
        view, halo = self._flow.as_read.get(x, x), self._halo(scheme, x)
        axes = storages.axes_beneath(view.operand, x)
        if axes is None or isinstance(scheme.tiles, Linear):
            view, axes = x, tuple(range(x.ndim))
        halo = halo and tuple(halo[axis] for axis in axes)
        return view, _storage(scheme, view.shape, None, halo, x.dtype.itemsize)

    def _halo(self, scheme: Scheme, x: Tensor) -> Shape | None:
        if scheme.ghosts in (Ghosts.ALL, Ghosts.WIDE):
            widths = map(max, zip(*self.halos.values(), strict=True))
            return tuple(width + (width and scheme.ghosts is Ghosts.WIDE) for width in widths)
        return self.halos.get(x) if scheme.ghosts is Ghosts.READ else None


def _storage(
    scheme: Scheme, shape: Shape, order: Shape | None, halo: Shape | None, itemsize: int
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
