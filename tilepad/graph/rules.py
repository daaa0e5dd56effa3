"""What users give as mappings, checked and brought to the rules that a program holds."""

from collections.abc import Mapping, Set
from typing import Any

import attrs

from tilepad.errors import ArgumentTypeError, GraphError, MappingError
from tilepad.graph.checks import check_tensors
from tilepad.graph.tensor import Tensor
from tilepad.mapping import Like, MappingMethod, Planned, Stored, Strategy, TileMapping
from tilepad.mapping.following import bringing_storage
from tilepad.mapping.forms import MappingLike, as_layout
from tilepad.mapping.site import Site
from tilepad.program import Assignment, Follow, Rule
from tilepad.program.buffer import Kind, PlannedTiles
from tilepad.views.nodes import Leaf, Strided
from tilepad.views.resolve import sources
from tilepad.views.spelling import as_ints
from tilepad_simulator import Target


def check_mappings(mappings: object) -> None:
    if not isinstance(mappings, Mapping):
        raise ArgumentTypeError(f"mappings are given as {{tensor: mapping}}, not {mappings!r}")


def as_site(ipus: Any, target: Target) -> Site:
    chosen = as_ints(list(ipus) if isinstance(ipus, Set) else ipus, "the IPUs")
    if not chosen:
        raise GraphError("on_ipus needs at least one IPU")
    for ipu in chosen:
        if not 0 <= ipu < target.ipus:
            raise GraphError(
                f"there is no IPU {ipu}: the target has {target.ipus}, numbered from 0"
            )
    return Site.of(target, chosen)


def as_assignment(
    tensor: Tensor, mapping: MappingLike | Follow, site: Site | None, *, is_declared: bool = True
) -> Assignment:
    """A strategy keeps to `site`."""
    if isinstance(mapping, MappingMethod) and not is_declared:
        return Assignment(tensor.view, mapping, site)
    if not (isinstance(mapping, Strategy) and isinstance(_innermost(mapping), Strategy)):
        return Assignment(tensor.view, as_rule(mapping, tensor), site)
    if isinstance(mapping, Stored):
        _check_whole(mapping, tensor)
    where = site or Site.of(tensor.graph.target)
    layout = where.place(mapping, tensor.view, tensor.dtype, tensor.label)
    return Assignment(tensor.view, layout, site, mapping)


def as_rule(mapping: MappingLike | Follow, tensor: Tensor) -> Rule:
    """Check a mapping for `tensor`, or for a new buffer of its shape and type."""
    if isinstance(mapping, MappingMethod):
        raise MappingError(
            f"{mapping} places constant padding, and {tensor.label} is no padded view; "
            "give it a strategy such as tp.mapping.Linear()"
        )
    if isinstance(mapping, Stored):
        _check_whole(mapping, tensor)
        if isinstance(tiles := _innermost(mapping), Like | Planned):
            rule, storage = as_rule(tiles, tensor), mapping.storage_for(tensor.shape)
            if isinstance(rule, Follow):
                return attrs.evolve(rule, storage=storage)
            return PlannedTiles(storage)
    if isinstance(mapping, Planned):
        if not isinstance(tensor.view, Leaf):
            raise MappingError(f"Planned() is for a whole tensor, not for a view of {tensor.label}")
        return mapping
    if isinstance(mapping, Follow):
        return mapping
    if not isinstance(mapping, Like):
        layout = as_layout(mapping, tensor.shape, tensor.dtype, tensor.graph.target, tensor.label)
        brings = isinstance(mapping, Stored | TileMapping)
        return bringing_storage(layout, tensor.view) if brings else layout
    check_tensors(tensor, mapping.tensor)
    if mapping.tensor.view.shape != tensor.shape:
        raise MappingError(
            f"cannot map {tensor.label}, of shape {tensor.shape}, like {mapping.tensor}: "
            "the shapes must be equal, so slice, reshape or broadcast one of them"
        )
    return Follow(mapping.tensor.view)


def _check_whole(stored: Stored, tensor: Tensor) -> None:
    view = tensor.view
    beneath = view.child if isinstance(view, Strided) else view
    buffers = [] if isinstance(view, Leaf) else sources(view)
    if any(view.may_alias or b.size != view.size or b.kind is Kind.PADDING for b in buffers):
        problem = "storage belongs to a whole variable, and this is part of one or a padded view"
    elif buffers and not isinstance(beneath, Leaf):
        problem = "this view reshapes a transposed or flipped one, so its axes are not in memory"
    else:
        return
    raise MappingError(f"cannot map {tensor.label} by {stored}: {problem}; map the variable itself")


def _innermost(mapping: MappingLike) -> MappingLike:
    return _innermost(mapping.mapping) if isinstance(mapping, Stored) else mapping
