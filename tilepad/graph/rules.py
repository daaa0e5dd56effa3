"""What users give as mappings, checked and brought to the rules that a program holds."""

from collections.abc import Mapping

import attrs

from tilepad.errors import ArgumentTypeError, MappingError
from tilepad.graph.tensor import Tensor, check_tensors
from tilepad.mapping import Like, MappingMethod, Planned, Stored
from tilepad.mapping.following import bringing_storage
from tilepad.mapping.forms import MappingLike, as_layout
from tilepad.program import Assignment, Follow, Rule
from tilepad.program.buffer import Kind, PlannedTiles
from tilepad.views.nodes import Leaf
from tilepad.views.resolve import sources


def check_mappings(mappings: object) -> None:
    if not isinstance(mappings, Mapping):
        raise ArgumentTypeError(f"mappings are given as {{tensor: mapping}}, not {mappings!r}")


def as_assignment(tensor: Tensor, mapping: MappingLike, *, is_declared: bool) -> Assignment:
    if isinstance(mapping, MappingMethod) and not is_declared:
        return Assignment(tensor.view, mapping)
    return Assignment(tensor.view, as_rule(mapping, tensor))


def as_rule(mapping: MappingLike | Follow, tensor: Tensor) -> Rule:
    """Check a mapping for `tensor`, or for a new buffer of its shape and type."""
    if isinstance(mapping, MappingMethod):
        raise MappingError(
            f"{mapping} places constant padding, and {tensor.label} is no padded view; "
            "give it a strategy such as tp.mapping.Linear()"
        )
    if isinstance(mapping, Stored):
        return _stored_rule(mapping, tensor)
    if isinstance(mapping, Planned):
        if not isinstance(tensor.view, Leaf):
            raise MappingError(f"Planned() is for a whole tensor, not for a view of {tensor.label}")
        return mapping
    if isinstance(mapping, Follow):
        return mapping
    if not isinstance(mapping, Like):
        return as_layout(mapping, tensor.shape, tensor.dtype, tensor.graph.target, tensor.label)
    check_tensors(tensor, mapping.tensor)
    if mapping.tensor.view.shape != tensor.shape:
        raise MappingError(
            f"cannot map {tensor.label}, of shape {tensor.shape}, like {mapping.tensor}: "
            "the shapes must be equal, so slice, reshape or broadcast one of them"
        )
    return Follow(mapping.tensor.view)


def _stored_rule(stored: Stored, tensor: Tensor) -> Rule:
    view, target = tensor.view, tensor.graph.target
    buffers = [] if isinstance(view, Leaf) else sources(view)
    if any(view.may_alias or b.size != view.size or b.kind is Kind.PADDING for b in buffers):
        raise MappingError(
            f"cannot map {tensor.label} by {stored}: storage belongs to a whole variable, and this "
            "is part of one or a padded view; map the variable itself"
        )
    tiles = stored.mapping
    while isinstance(tiles, Stored):
        tiles = tiles.mapping
    if not isinstance(tiles, Like | Planned):
        layout = as_layout(stored, tensor.shape, tensor.dtype, target, tensor.label)
        return bringing_storage(layout, tensor.shape) if buffers else layout
    rule, storage = as_rule(tiles, tensor), stored.storage_for(tensor.shape)
    return (
        attrs.evolve(rule, storage=storage) if isinstance(rule, Follow) else PlannedTiles(storage)
    )
