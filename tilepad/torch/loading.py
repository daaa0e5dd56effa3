"""PyTorch modules as tilepad graphs, by way of PyTorch's ONNX exporter."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import attrs
import torch

from tilepad.errors import ArgumentTypeError, ModelError
from tilepad.extras import needs_extra
from tilepad_simulator import Target

if TYPE_CHECKING:
    from tilepad.onnx import Model


def load(module: Any, example_inputs: Any, target: Target | None = None, **options: Any) -> "Model":
    """Import a PyTorch module as a graph, as it runs for inference. The module is left as it is.

    Parameters
    ----------
    module
        A `torch.nn.Module` that `torch.export` can capture. One on the meta device can be
        simulated, and not run.
    example_inputs
        A tensor, a tuple of `forward`'s arguments, or a dict of its keywords. Only the tensors'
        shapes and types matter. Numbers, strings and None are fixed as they are.
    target
        The machine that the graph is for; by default, one Mk2.
    **options
        As for `tilepad.onnx.load`. With `trainable=True`, the weights are the module's parameters
        that require a gradient, under the names that `named_parameters` gives them.

    Returns
    -------
    tilepad.onnx.Model
        Its inputs are named after `forward`'s parameters. Its outputs are named by their keys or
        fields, or else are "output", or "output.0" and so on.

    Raises
    ------
    ModelError
        If PyTorch cannot export the module, or it has ops that are not supported.

    Examples
    --------
    >>> import torch, tilepad.torch
    >>> model = tilepad.torch.load(torch.nn.ReLU(), torch.zeros(3), tp.Target.mk2(tiles_per_ipu=4))
    >>> result = tp.run(model.graph, {model.inputs["input"]: [-1, 0, 2]})
    >>> result[model.outputs["output"]].tolist()
    [0.0, 0.0, 2.0]
    """
    with needs_extra("torch"):  # Only now, since `pad` does without it and it is slow to import.
        import onnxscript  # noqa: F401
    import tilepad.onnx
    from tilepad.torch.exporting import exported

    if not isinstance(module, torch.nn.Module):
        raise ArgumentTypeError(f"expected a torch.nn.Module, not a {type(module).__name__}")
    if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
        raise ModelError(
            "scripted and traced modules are not supported; use those that they were made from"
        )
    if any(map(torch.nn.parameter.is_lazy, [*module.parameters(), *module.buffers()])):
        raise ModelError("the module is lazy, and has no weights yet; call it once first")
    _check_options(target, options)  # Before the slow part.
    proto, names = exported(module, example_inputs, bool(options.get("trainable")))
    own_names = _own_names(module, {weight.name for weight in proto.graph.initializer})
    if (trainable := options.get("trainable")) is True:
        options["trainable"] = [n for n in own_names if module.get_parameter(n).requires_grad]
    elif isinstance(trainable, Collection) and not isinstance(trainable, str):
        exported_names = {own: name for name, own in own_names.items()}
        options["trainable"] = [exported_names.get(name, name) for name in trainable]
    try:
        model = tilepad.onnx.load(proto, target, **options)
    except ModelError as error:
        if "'NonZero'" not in str(error):
            raise
        raise ModelError(
            f"{error}\nNonZero comes from indexing with a mask, and its shape depends on data. "
            "Use torch.where(mask, a, b) or masked_fill, which keep the shape"
        ) from error
    outputs = (model.outputs[output.name] for output in proto.graph.output)
    parameters = {own_names.get(name, name): x for name, x in model.parameters.items()}
    return attrs.evolve(
        model, outputs=dict(zip(names, outputs, strict=True)), parameters=parameters
    )


def _check_options(target: Target | None, options: Mapping[str, Any]) -> None:
    """Load a model that does nothing with them, leaving out the names that only the real one has."""
    import onnx.parser

    import tilepad.onnx

    nothing = onnx.parser.parse_model('<opset_import: ["": 18]> net (bool[1] x) => (x) {}')
    general = {key: value for key, value in options.items() if key not in ("shapes", "trainable")}
    tilepad.onnx.load(nothing, target, **general)


def _own_names(module: Any, exported_names: Collection[str]) -> dict[str, str]:
    """By each parameter's name in the export, the module's. Tied weights go by their first."""
    firsts = {weight: name for name, weight in module.named_parameters()}
    every = module.named_parameters(remove_duplicate=False)
    return {name: firsts[weight] for name, weight in every if name in exported_names}
