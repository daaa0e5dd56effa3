"""Mappings as Python, in which `graph` is the only name that must exist already."""

import re
from collections.abc import Mapping
from typing import Any

import attrs

from tilepad.errors import GraphError
from tilepad.graph import Graph, Tensor, recorder_of
from tilepad.graph.tensor import Tensors
from tilepad.mapping import Like, MappingMethod, TileMapping
from tilepad.program import Buffer
from tilepad.views.nodes import NEW, Concat, Leaf, Reshaped, Strided, View


def views(graph: Graph) -> Tensors:
    """List the views that a graph's ops read or write, such as padded ones.

    Parameters
    ----------
    graph
        Any graph.

    Returns
    -------
    tuple of Tensor
        In the order in which ops first use them.

    Examples
    --------
    >>> from tilepad.explore.controls import views
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> y = tp.ops.copy(tp.pad(graph.add_variable((4, 6), name="x"), 1))
    >>> views(graph)
    (<Tensor 'x' (6, 8) float32>,)
    """
    recorder = recorder_of(graph)
    used = dict.fromkeys(x for tensors in recorder.tensors_of.values() for x in tensors)
    return Tensors(x for x in used if x not in recorder.declared)


class Speller:
    """Tensors go by their places in the graph, since names need not differ."""

    def __init__(self, graph: Graph) -> None:
        self._known: dict[View | Buffer, str] = {
            **{x.view: f"views(graph)[{i}]" for i, x in enumerate(views(graph))},
            **{x.view: f"graph.tensors[{i}]" for i, x in enumerate(graph.tensors)},
        }
        for x, buffer in recorder_of(graph).declared.items():
            self._known[buffer] = self._known[x.view]

    def program(self, mappings: Mapping[Tensor, Any], *, fits: bool) -> str:
        entries = {x: f"{self.tensor(x)}: {self._value(how, x)}," for x, how in mappings.items()}
        spelt = " ".join(entries.values())
        lines = ["import tilepad as tp"]
        if "views(" in spelt:
            lines.append("from tilepad.explore.controls import views")
        if classes := sorted(set(re.findall(r"\b[A-Z]\w+(?=[(.])", spelt))):
            lines.append(f"from tilepad.mapping import {', '.join(classes)}")
        body = "".join(f"    # {x.label} {x.shape}\n    {entry}\n" for x, entry in entries.items())
        lines += ["", f"mappings = {{\n{body}}}" if body else "mappings = {}"]
        lines.append(
            f"profile = tp.simulate(graph, mappings{'' if fits else ', allow_overflow=True'})"
        )
        return "\n".join(lines)

    def tensor(self, x: Tensor) -> str:
        return self._view(x.view, x)

    def _view(self, view: View, x: Tensor) -> str:
        if known := self._known.get(view.source if isinstance(view, Leaf) else view):
            is_reshaped = isinstance(view, Leaf) and view.shape != view.source.shape
            return f"{known}.reshape({view.shape})" if is_reshaped else known
        if isinstance(view, Reshaped):
            return f"{self._view(view.child, x)}.reshape({view.shape})"
        if isinstance(view, Concat):
            return f"tp.concat([{', '.join(self._view(p, x) for p in view.parts)}], {view.axis})"
        if isinstance(view, Strided) and NEW not in view.axes:
            return self._view(view.child, x) + _indexing(view)
        raise GraphError(
            f"no op uses this padded or broadcast view of {x.label}, so it has no mapping to "
            "choose; give the tensor itself, or the very view that an op was given"
        )

    def _value(self, value: Any, x: Tensor) -> str:
        if isinstance(value, MappingMethod):
            return str(value)
        if isinstance(value, TileMapping):
            return f"graph.get_tile_mapping({self.tensor(x)})"
        if isinstance(value, Like):
            return f"Like({self.tensor(value.tensor)})"  # type: ignore[arg-type]
        if not attrs.has(type(value)):
            return repr(value)
        arguments = (
            (f"{field.name}=" if field.name != "mapping" else "") + self._value(given, x)
            for field in attrs.fields(type(value))
            if (given := getattr(value, field.name)) != field.default
        )
        return f"{type(value).__name__}({', '.join(arguments)})"


def _indexing(view: Strided) -> str:
    """The slices, and then the transpose, that make a view of its child."""
    index = list(map(str, view.origin))
    for length, axis, step in zip(view.shape, view.axes, view.steps, strict=True):
        stop = view.origin[axis] + length * step
        index[axis] += f":{stop if stop >= 0 else ''}" + (f":{step}" if step != 1 else "")
    order = tuple(map(sorted(view.axes).index, view.axes))
    return f"[{', '.join(index)}]" + (f".transpose{order}" if [*order] != sorted(order) else "")
