"""Where a module stops gradients: `detach`, `no_grad` and an embedding's `padding_idx`.

ONNX cannot say these, so each is marked in the captured program by an op of tilepad's own.
"""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.fx import Node, Proxy
from torch.fx.proxy import GraphAppendingTracer

import tilepad.onnx
from tilepad import ops
from tilepad.errors import ModelError
from tilepad.graph import Tensor

_aten = torch.ops.aten
_DETACHES = (_aten.detach.default, _aten.detach_.default)


def with_stops(module: Any, tensors: tuple[Any, ...]) -> Any:
    """The captured program with its marks."""
    with torch.inference_mode(False), torch.enable_grad():
        program = torch.export.export(module, tensors, strict=False)
    signature, inputs = program.graph_signature, program.graph.find_nodes(op="placeholder")
    weights = {x for x in inputs if x.name in signature.inputs_to_parameters}
    given = {x for x in inputs if x.name in signature.user_inputs}
    _mark(program.graph_module, weights, weights | given)
    for spec, result in zip(
        signature.output_specs, program.graph.output_node().args[0], strict=True
    ):
        spec.arg.name = result.name
    tilepad.onnx.register("StopGradient", domain="tilepad")(_build)
    return program


def _stopped(x: Any) -> Any:
    like = x.node.meta["val"]
    return torch.onnx.ops.symbolic(
        "tilepad::StopGradient", [x], dtype=like.dtype, shape=like.shape, version=1
    )


def _build(node: tilepad.onnx.Node) -> Any:
    x = node.values[0]
    return ops.stop_gradient(x) if isinstance(x, Tensor) else x


def _mark(module: Any, trained: set[Node], varying: set[Node]) -> None:
    """The sets grow to all that depends on a parameter; and on a parameter or an input."""
    nodes = list(module.graph.nodes)
    for place, node in enumerate(nodes):
        for found in (trained, varying):
            if not found.isdisjoint([*node.all_input_nodes, *map(_base, node.all_input_nodes)]):
                found.update([node, *_written([node])])
        if node not in varying:
            continue
        if isinstance(value := node.meta.get("val"), torch.Tensor) and value.is_inference():
            if node in trained:
                raise _refusal(node, "uses inference_mode", "use torch.no_grad instead")
        elif node.target in _DETACHES:
            if _base(node) not in _written(nodes[place:]):
                _follow(node, _stopped)
            elif node in trained:
                raise _refusal(node, "writes in place to a detached tensor, or to its source")
        elif node.target is _aten.embedding.default:
            _mark_embedding(node, *node.args[1:])
        elif isinstance(node.target, torch._ops.HigherOrderOperator):
            _mark_block(module, node, trained, varying)
    module.recompile()


def _mark_embedding(
    node: Node, indices: Node, padding_idx: int = -1, by_frequency: bool = False, *_: Any
) -> None:
    def held(rows: Any) -> Any:
        is_padding = _aten.eq.Scalar(Proxy(indices, rows.tracer), padding_idx)
        return _aten.where.self(_aten.unsqueeze.default(is_padding, -1), _stopped(rows), rows)

    if by_frequency:
        raise _refusal(node, "has scale_grad_by_freq", "turn that off")
    if padding_idx >= 0:
        _follow(node, held)


def _mark_block(module: Any, node: Node, trained: set[Node], varying: set[Node]) -> None:
    """The body of a `with`, such as `no_grad` or `autocast`, is a graph of its own."""
    if not node.target.__name__.startswith("wrap_with"):
        return
    getter, *given = node.all_input_nodes
    body = module.get_submodule(getter.target)
    outer = dict(zip(body.graph.find_nodes(op="placeholder"), given, strict=True))
    inner = [{x for x in outer if outer[x] in found} for found in (trained, varying)]
    if node.target is not torch.ops.higher_order.wrap_with_set_grad_enabled or node.args[0]:
        _mark(body, *inner)
        return
    for write in body.graph.nodes:
        if not inner[0].isdisjoint(_written([write])):
            raise _refusal(write, "writes in place, under no_grad, to a tensor with a gradient")
    for result in list(node.users):
        _follow(result, _stopped)


def _follow(node: Node, function: Callable[[Any], Any]) -> None:
    """Give those that read a node, if it is of floats, a function of it instead."""
    value, readers = node.meta.get("val"), list(node.users)
    if isinstance(value, torch.Tensor) and value.is_floating_point():
        with node.graph.inserting_before(node.next):
            new = function(Proxy(node, GraphAppendingTracer(node.graph))).node
        new.meta.update(node.meta)
        for reader in readers:
            reader.replace_input_with(node, new)


def _base(node: Node) -> Node:
    """The tensor that it is a view of, or that it changed in place; or else itself."""
    if node.target is operator.getitem and (whole := _base(node.args[0])) is not node.args[0]:
        return whole
    returns = node.target._schema.returns if hasattr(node.target, "_schema") else []
    return _base(node.args[0]) if returns and returns[0].alias_info else node


def _written(nodes: list[Node]) -> Iterator[Node]:
    for node in nodes:
        schema = getattr(node.target, "_schema", None)
        if schema and schema.is_mutable and node.target not in _DETACHES:
            yield _base(node)


def _refusal(node: Node, what: str, remedy: str = "make a new tensor instead") -> ModelError:
    path, kind = [("", "the module"), *node.meta.get("nn_module_stack", {}).values()][-1]
    place = f"{kind} {path.removeprefix('module').removeprefix('.')}".strip()
    return ModelError(f"{place} {what} (at {node.name!r}), so it cannot be trained; {remedy}")
