"""A view as it would have been built in one round of a loop, or from other sources."""

from collections.abc import Callable, Mapping

from tilepad.views import nodes
from tilepad.views.indices import Counter
from tilepad.views.nodes import Concat, Leaf, Reshaped, Strided, View, children


def rebuilt(
    view: View,
    rounds: Mapping[Counter, int],
    replace: Callable[[Leaf], View] | None = None,
    done: dict[View, View] | None = None,
) -> View:
    """With these counters at these rounds, and with `replace(leaf)` for each leaf.

    Calls that share `done` share the nodes that they build, as their views do.
    """
    done = {} if done is None else done
    pending = [view]
    while pending:  # Views are too deep to recurse.
        node = pending.pop()
        if node in done:
            continue
        if not (replace or node.counters):
            done[node] = node
        elif isinstance(node, Leaf):
            done[node] = replace(node) if replace else node
        elif waiting := [child for child in children(node) if child not in done]:
            pending += [node, *waiting]
        else:
            done[node] = rebuilt_over(node, [done[child] for child in children(node)], rounds)
    return done[view]


def rebuilt_over(node: View, parts: list[View], rounds: Mapping[Counter, int]) -> View:
    """One node, with `parts` for its children."""
    if parts == [*children(node)] and node.counters.isdisjoint(rounds):
        return node
    if isinstance(node, Reshaped):
        return nodes.reshape(parts[0], node.shape)
    if isinstance(node, Strided):
        origin, moves = node.origin, []
        for counter, move in node.moves:
            if counter in rounds:
                origin = tuple(a + rounds[counter] * b for a, b in zip(origin, move, strict=True))
            else:
                moves.append((counter, move))
        return nodes.strided(parts[0], node.shape, origin, node.axes, node.steps, tuple(moves))
    assert isinstance(node, Concat)
    if (at := node.source_part) is not None:
        return nodes.padded(parts[:at], parts[at], parts[at + 1 :], node.axis)
    return nodes.concat([p for part in parts for p in nodes.parts_of(part, node.axis)], node.axis)
