"""`x[mask] = number`, which PyTorch exports with a NonZero, and which is just a Where.

NonZero's shape depends on data, so it cannot be traced. This rewrite alone comes before tracing.
"""

import collections
from collections.abc import Collection, Mapping, Sequence

import attrs
from onnx import helper

from tilepad.onnx.inlining import FlatNode, reads
from tilepad.onnx.rewriting.matching import scalar
from tilepad.onnx.weights import Value


def with_wheres(
    nodes: Sequence[FlatNode], constants: Mapping[str, Value], results: Collection[str]
) -> list[FlatNode]:
    """It finds `ScatterND(x, Transpose(NonZero(mask)), Reshape(Expand(number, count), [-1]))`."""
    makers = {name: node for node in nodes if node.proto.input for name in node.proto.output}
    readers = collections.Counter([*results, *(name for n in nodes for name in reads(n.proto))])

    def chain(name: str, *op_types: str) -> list[FlatNode]:
        """Nodes of these ops, each giving the first input of the last and nothing else; or none."""
        found = []
        for op_type in op_types:
            if name not in makers or makers[name].key != ("", op_type) or readers[name] > 1:
                return []
            found.append(makers[name])
            name = makers[name].proto.input[0]
        return found

    changes: dict[FlatNode, FlatNode | None] = {}
    for node in (n for n in nodes if n.key == ("", "ScatterND") and len(n.proto.input) == 3):
        x, indices, updates = node.proto.input
        finding, filling = (
            chain(indices, "Transpose", "NonZero"),
            chain(updates, "Reshape", "Expand"),
        )
        if not (finding and filling) or any(a.s != b"none" for a in node.proto.attribute):
            continue
        mask, number = finding[-1].proto.input[0], filling[-1].proto.input[0]
        # With a list of updates, the mask has all the axes of x.
        is_list = scalar(constants.get(filling[0].proto.input[-1])) == -1
        if is_list and scalar(constants.get(number)) is not None:
            counting = chain(filling[-1].proto.input[-1], "ReduceSum", "Cast", "Reshape")
            changes |= dict.fromkeys([*finding, *filling, *counting])
            where = helper.make_node("Where", [mask, number, x], node.proto.output, node.proto.name)
            changes[node] = attrs.evolve(node, proto=where)
    return [kept for node in nodes if (kept := changes.get(node, node))]
