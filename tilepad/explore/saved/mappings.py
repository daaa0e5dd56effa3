"""Mappings as JSON: a list of entries, each a tensor and its mapping."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tilepad.errors import FormatError, SavedMappingWarning
from tilepad.explore.saved import values, version_1
from tilepad.explore.saved.catalogue import Catalogue, Match
from tilepad.explore.saved.identity import BufferId, Identities, ViewId
from tilepad.graph import Graph, Tensor, recorder_of
from tilepad.graph.checks import check_tensors
from tilepad.graph.rules import check_mappings
from tilepad.mapping.forms import MappingLike
from tilepad.planning.io_tiles import with_io_tiles
from tilepad.program import buffers_of
from tilepad.report import serial
from tilepad.report.files import PathLike, reading_json, write_json

VERSION = 2


def save_mappings(path: PathLike, mappings: Mapping[Tensor, MappingLike]) -> None:
    """Write mappings as JSON, for `load_mappings`.

    A stock strategy is kept by value, as is `Stored` round one. Any other mapping is kept as a
    snapshot, with its storage. A view that no op uses is kept as snapshots of the tensors and sides
    of padding beneath it.

    Parameters
    ----------
    path
        The file to write, whole or not at all.
    mappings
        `{tensor: mapping}`, for tensors of one graph.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_variable((4, 6), name="x")
    >>> tp.save_mappings("mappings.json", {x: tp.mapping.Blocks((2, 2))})
    """
    check_mappings(mappings)
    write_json(path, "mappings", VERSION, list(_entries(mappings)) if mappings else [])


def nameable(mappings: Mapping[Tensor, MappingLike], graph: Graph) -> dict[Tensor, MappingLike]:
    """The same mappings, given to only those tensors that a file can name."""
    catalogue, placement = Catalogue(graph), recorder_of(graph).placement(mappings)
    listed = set(catalogue.tensors)
    kept = {x: m for x, m in mappings.items() if x in listed and values.can_hold(m, x, placement)}
    beneath = set(buffers_of(*(tensor for tensor in mappings if tensor not in kept)))
    for tensor, buffer in catalogue.buffers.items():
        if buffer in beneath and not placement.program.is_planned(buffer):
            kept.pop(tensor, None)
            kept[tensor] = with_io_tiles(placement).snapshot(tensor.view)
    return kept


def _entries(given: Mapping[Tensor, MappingLike]) -> Iterator[dict[str, Any]]:
    check_tensors(*given)
    graph = next(iter(given)).graph
    placement, catalogue = with_io_tiles(recorder_of(graph).placement(given)), Catalogue(graph)
    identities = Identities(catalogue)
    for tensor, mapping in nameable(given, graph).items():
        data = values.to_data(values.without_like(mapping, tensor, placement), tensor, placement)
        identity = identities.describe(tensor)
        key = "view" if isinstance(identity, ViewId) else "buffer"
        is_inner = tensor not in catalogue.declared or catalogue.is_shared(tensor.name)
        yield {key: serial.to_data(identity), "is_inner": is_inner, **data}


def load_mappings(path: PathLike, graph: Graph) -> dict[Tensor, MappingLike]:
    """Read mappings that `save_mappings` wrote.

    A `SavedMappingWarning` lists entries that are left out, since the view or inner tensor of a
    layer that they were for is gone, and entries of a version 1 file that could be for another
    tensor or view than the one that they are given to.

    Parameters
    ----------
    path
        The file to read.
    graph
        The graph that they are for. It may have more ops than when they were saved, in any order.

    Returns
    -------
    dict
        `{tensor: mapping}`, to give to `simulate` or `run`.

    Raises
    ------
    FormatError
        If the file is damaged, from a newer release, or for another graph.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_variable((4, 6), name="x")
    >>> tp.save_mappings("mappings.json", {x: tp.mapping.Blocks((2, 2))})
    >>> tp.load_mappings("mappings.json", graph)
    {<Tensor 'x' (4, 6) float32>: Blocks(grid=(2, 2))}
    """
    catalogue, name = Catalogue(graph), repr(str(path))
    mappings: dict[Tensor, MappingLike] = {}
    with reading_json(path, "mappings", VERSION) as (version, entries):
        matches = (version_1.match if version == 1 else _match)(entries, catalogue)
        lost = [m for m in matches if m.tensor is None and m.name not in catalogue.merged]
        lost = [match for match in lost if not catalogue.absorber(match.name)]
        foreign = [m for m in lost if not (m.may_be_inner and catalogue.has_layer(m.name))]
        if foreign or (lost and len(lost) == len(matches)):
            raise FormatError(
                f"{name} is for another graph: it maps {(foreign or lost)[0].label}, and this "
                "graph has no such tensor, or several that only a name of its own would tell apart"
            )
        for entry, match in zip(entries, matches, strict=True):
            if match.tensor is not None:
                mappings.pop(match.tensor, None)  # Where entries overlap, the later one wins.
                mappings[match.tensor] = values.from_data(entry, match.tensor)
    recorder_of(graph).placement(mappings)  # Refuses what does not suit the target.
    _warn(lost, f"these entries of {name} are left out, as this graph has no sure match for them")
    _warn(
        [match for match in matches if match.is_guess],
        f"{name} is of version 1, which names tensors by position. These entries are right only if "
        "the graph has the same views, and the same order, as it had then; if so, save the "
        "mappings again",
    )
    return mappings


def _match(entries: Sequence[Any], catalogue: Catalogue) -> list[Match]:
    identities, matches = Identities(catalogue), []
    for entry in entries:
        key, kind = ("view", ViewId) if "view" in entry else ("buffer", BufferId)
        wanted: Any = serial.from_data(entry[key], kind)
        matches.append(Match(wanted.name, wanted.shape, identities.find(wanted), entry["is_inner"]))
    return matches


def _warn(matches: Sequence[Match], message: str) -> None:
    if matches:
        listed = "".join(f"\n  {match.label}" for match in matches)
        warnings.warn(f"{message}:{listed}", SavedMappingWarning, stacklevel=3)
