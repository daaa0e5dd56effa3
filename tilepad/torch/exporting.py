"""A PyTorch module as an ONNX model in memory, with the module's own names."""

import collections
import contextlib
import dataclasses
import inspect
import io
import logging
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import onnx
import onnx_ir as ir
import torch
from onnx_ir.passes.common import NameFixPass
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import _pytree as pytree

from tilepad.errors import ArgumentTypeError, ModelError
from tilepad.onnx.modules import recorded_modules
from tilepad.torch.stopping import with_stops

_ROOT = re.compile(r"^module(\.|$)")
"""What `_Flat` puts before the path of each submodule and weight."""


def exported(
    module: Any, example: Any, for_training: bool = False
) -> tuple[onnx.ModelProto, list[str]]:
    """The model, and a name for each of its outputs."""
    inputs, call = _flattened(module, example)
    outputs: list[str] = []

    def forward(*tensors: Any) -> tuple[Any, ...]:
        named = dict(_tensors_in(call(*tensors)))
        if not named:
            raise ModelError("it returns no tensors")
        outputs[:] = named
        return tuple(named.values())

    flat = _Flat(module, forward)
    # Copies, since the exporter would take a tensor that is given twice for one input.
    tensors = tuple(tensor.detach().clone() for tensor in inputs.values())
    try:
        # Flash attention's result has other strides than what replaces it, which breaks later views.
        with _for_inference(flat), _silenced(), sdpa_kernel(SDPBackend.MATH):
            net = with_stops(flat, tensors) if for_training else flat
            program = torch.onnx.export(net, tensors, dynamo=True, optimize=False, verbose=False)
            _simplify(program, list(inputs))
            proto = program.model_proto
    except Exception as error:  # The module's own code runs, so anything may go wrong.
        cause = error.__cause__ or error
        why = f"{type(cause).__name__}: {cause}".partition("\n")[0]
        raise ModelError(f"PyTorch cannot export this {type(module).__name__}. {why}") from error
    _name_by_module(proto)
    return proto, outputs


class _Flat(torch.nn.Module):  # type: ignore[misc]
    """Holds a module's weights for a `forward` that takes and gives only tensors."""

    def __init__(self, module: Any, forward: Callable[..., Any]) -> None:
        super().__init__()
        self.module, self.forward = module, forward


def _flattened(module: Any, example: Any) -> tuple[dict[str, Any], Callable[..., Any]]:
    """The example's tensors by name, and a call of the module with others in their places."""
    signature = inspect.signature(module.forward)
    if isinstance(example, Mapping):  # In the order of `forward`, since the first has the batch.
        known = {name: example[name] for name in signature.parameters if name in example}
        args, kwargs = (), {**known, **example}
    else:
        args, kwargs = tuple(example) if isinstance(example, tuple | list) else (example,), {}
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise ArgumentTypeError(
            f"the example inputs do not suit {type(module).__name__}.forward: {error}"
        ) from error
    inputs = {}
    for path, leaf in pytree.tree_leaves_with_path(kwargs or bound.arguments):
        name = ".".join(re.findall(r"[^][.']+", pytree.keystr(path)))  # From "['xs'][0]".
        if isinstance(leaf, torch.Tensor):
            inputs[name] = leaf
        elif not isinstance(leaf, int | float | str | None):
            raise ArgumentTypeError(
                f"the input {name!r} is a {type(leaf).__name__}; give torch tensors, numbers, "
                "strings or None, or tuples, lists and dicts of those"
            )

    def call(*tensors: Any) -> Any:
        rest = iter(tensors)
        given = pytree.tree_map_only(torch.Tensor, lambda _: next(rest), (args, kwargs))
        return module(*given[0], **given[1])

    return inputs, call


def _tensors_in(result: Any, *path: Any) -> Iterator[tuple[str, Any]]:
    """Each with its name. Other things, such as None or a cache of keys and values, are left out."""
    if isinstance(result, torch.Tensor):
        yield ".".join(map(str, path)) or "output", result
    elif isinstance(result, Mapping):
        for key, part in result.items():
            yield from _tensors_in(part, *path, key)
    elif dataclasses.is_dataclass(result) or hasattr(result, "_fields"):
        fields = getattr(result, "_fields", None) or [f.name for f in dataclasses.fields(result)]
        yield from _tensors_in({field: getattr(result, field) for field in fields}, *path)
    elif isinstance(result, tuple | list):
        yield from _tensors_in(dict(enumerate(result)), *(path or ["output"]))


def _simplify(program: Any, input_names: list[str]) -> None:
    """Run the exporter's optimizer, with the weights hidden from it as inputs.

    It would merge weights that happen to be equal, as new norms' are, and fail on meta tensors.
    """
    graph = program.model.graph
    weights = [(weight, weight.const_value) for weight in graph.initializers.values()]
    graph.initializers.clear()
    for weight, _ in weights:
        weight.const_value = None
        graph.inputs.append(weight)
    program.optimize()
    names = [*input_names, *(_ROOT.sub("", weight.name) for weight, _ in weights)]
    for value, name in zip(graph.inputs, names, strict=True):
        value.name = name
    NameFixPass()(program.model)  # Where two values share a name, an input keeps it.
    for weight, values in weights:
        if values.raw.is_meta:  # So it is as external data that is absent.
            values = ir.ExternalTensor("absent", 0, 0, values.dtype, shape=values.shape, name="")
        weight.const_value = values
        graph.register_initializer(weight)


def _name_by_module(proto: onnx.ModelProto) -> None:
    """As in "encoder.layer.0.output/Add", and then "encoder.layer.0.output/Add_1"."""
    modules, seen = recorded_modules(proto), collections.Counter[str]()
    for node in proto.graph.node:
        name = f"{_ROOT.sub('', modules.get(node.name, ''))}/{node.op_type}".removeprefix("/")
        node.name = f"{name}_{seen[name]}" if seen[name] else name
        node.ClearField("metadata_props")
        seen[name] += 1


@contextlib.contextmanager
def _for_inference(module: Any) -> Iterator[None]:
    """It sets each flag itself: `train` sets them all alike, and an override may do more."""
    was_training = {part: part.training for part in module.modules()}
    try:
        for part in was_training:
            part.training = False
        yield
    finally:
        for part, flag in was_training.items():
            part.training = flag


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """The exporter warns, logs and prints even when all is well."""
    level, sink = logging.root.manager.disable, io.StringIO()
    logging.disable()
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            contextlib.redirect_stdout(sink),
            contextlib.redirect_stderr(sink),
        ):
            yield
    finally:
        logging.disable(level)
