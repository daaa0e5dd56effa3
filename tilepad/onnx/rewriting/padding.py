"""Padding that an exporter spelled as slices of a tensor, joined to its ends."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tilepad.api.padding import pad
from tilepad.dtypes import Array
from tilepad.graph import Tensor
from tilepad.onnx.node import Node
from tilepad.onnx.rewriting.netlist import Call, Netlist

_MODES: Sequence[Any] = ("wrap", "reflect", "edge", "symmetric")
_MOST_STEPS = 4
"""How far back a part is traced. A long chain of joins is no padding, and would be slow."""


class _Part(NamedTuple):
    """The value `name` has the elements of `source` that are at these `places` along the axis."""

    name: str
    source: str
    places: Array


def recognise(net: Netlist) -> None:
    """Last first, so that a tensor that is padded one side at a time is seen whole."""
    for call in reversed([*net.calls("Concat")]):
        axis = call.setting("axis", default=1) % len(call.shape(0))
        parts = _parts(call.output, axis, net, _MOST_STEPS)
        if len({part.source for part in parts}) > 1 or len({part.name for part in parts}) == 1:
            continue
        whole = np.concatenate([part.places for part in parts])
        # The middle has the most distinct elements. Of equals, it is the one that is no slice.
        ranks = [(len(np.unique(part.places)), part.name == part.source) for part in parts]
        middle = parts[i := ranks.index(max(ranks))]
        widths = [sum(len(part.places) for part in side) for side in (parts[:i], parts[i + 1 :])]
        for mode in _MODES if len(middle.places) else ():
            if np.array_equal(np.pad(middle.places, widths, mode), whole):
                settings = {"widths": {axis: tuple(widths)}, "mode": mode}
                given = [(middle.name, net.values[middle.name])]
                net.replace(call, call.reading(given, attributes=settings, builder=_pad))
                break


def _pad(node: Node) -> Tensor:
    return pad(node.tensor(0), node.setting("widths"), node.setting("mode"))


def _parts(name: str, axis: int, net: Netlist, steps: int) -> list[_Part]:
    """What a value is joined from along an axis. Anything else is one part, and its own source."""
    shape, call = net.values[name].shape, net.maker(name)
    itself = [_Part(name, name, np.arange(shape[axis]))]
    if not (call and steps and call.op_type in ("Concat", "Expand", "Slice", "Tile")):
        return itself
    others = [length for i, length in enumerate(shape) if i != axis]
    if others != [length for i, length in enumerate(call.shape(0)) if i != axis]:
        return itself
    if call.op_type == "Concat":
        if call.setting("axis", default=1) % len(shape) != axis:
            return itself
        return [part for each in call.input_names for part in _parts(each, axis, net, steps - 1)]
    taken = _taken(call, axis, shape[axis])
    if taken is None or len(shape) != len(call.shape(0)):
        return itself
    parts = _parts(call.input_names[0], axis, net, steps - 1)
    if len({part.source for part in parts}) > 1:
        return [_Part(name, call.input_names[0], taken)]
    return [_Part(name, parts[0].source, np.concatenate([part.places for part in parts])[taken])]


def _taken(call: Call, axis: int, length: int) -> Array | None:
    """The places along `axis` that a view has of its input; None if it also turns another axis."""
    places = np.arange(call.shape(0)[axis])
    if call.op_type != "Slice":
        return np.resize(places, length)
    starts, ends = call.setting("starts", 1), call.setting("ends", 2)
    axes, steps = call.setting("axes", 3, range(len(starts))), call.setting("steps", 4, None)
    for along, start, end, step in zip(axes, starts, ends, steps or [1] * len(axes), strict=True):
        if along % len(call.shape(0)) == axis:
            places = places[max(start, -len(places)) : end : step]
        elif step < 0:
            return None
    return places
