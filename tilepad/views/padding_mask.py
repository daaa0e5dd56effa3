"""Which elements of a view a Padder added."""

import attrs

from tilepad.views import nodes
from tilepad.views.boxes import sizes
from tilepad.views.nodes import Concat, Reshaped, Strided, View
from tilepad.views.resolve import resolve_whole


@attrs.frozen(eq=False)
class _Flag:
    shape: nodes.Shape = ()


IS_PADDING, IS_SOURCE = _Flag(), _Flag()


def padding_mask(view: View) -> View:
    """A view of the same shape, each of whose elements is `IS_PADDING` or `IS_SOURCE`."""
    reached, pending = {view: None}, [view]
    while pending:
        fresh = [child for child in _children(pending.pop()) if child not in reached]
        reached.update(dict.fromkeys(fresh))
        pending += fresh
    masks: dict[View, View] = {}
    for node in sorted(reached, key=lambda node: node.depth):
        if isinstance(node, Concat):
            parts = [
                masks[part] if node.source_part in (None, i) else _all(IS_PADDING, part)
                for i, part in enumerate(node.parts)
            ]
            masks[node] = nodes.concat(parts, node.axis)
        elif isinstance(node, Strided):
            masks[node] = nodes.strided(
                masks[node.child], node.shape, node.origin, node.axes, node.steps
            )
        elif isinstance(node, Reshaped):
            masks[node] = nodes.reshape(masks[node.child], node.shape)
        else:
            masks[node] = _all(IS_SOURCE, node)
    return masks[view]


def _children(view: View) -> tuple[View, ...]:
    if isinstance(view, Concat):
        return view.parts if view.source_part is None else (view.parts[view.source_part],)
    return (view.child,) if isinstance(view, Strided | Reshaped) else ()


def _all(flag: _Flag, like: View) -> View:
    return nodes.broadcast(nodes.leaf(flag, ()), like.shape)


def count_padding(view: View) -> int:
    found = resolve_whole(padding_mask(view)) if view.may_alias else ()
    return sum(int(sizes(boxes).sum()) for flag, boxes in found if flag is IS_PADDING)
