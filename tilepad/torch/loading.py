"""PyTorch modules as tilepad graphs, by way of PyTorch's ONNX exporter."""

import inspect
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
    if any(map(torch.nn.parameter.is_lazy, [*module.parameters(), *module.buffers()])):
        raise ModelError("the module is lazy, and has no weights yet; call it once first")
    inspect.signature(tilepad.onnx.load).bind(module, target, **options)  # Before the slow part.
    proto, names = exported(module, example_inputs)
    if options.get("trainable") is True:
        trained = {name for name, weight in module.named_parameters() if weight.requires_grad}
        options["trainable"] = trained & {weight.name for weight in proto.graph.initializer}
    model = tilepad.onnx.load(proto, target, **options)
    outputs = (model.outputs[output.name] for output in proto.graph.output)
    return attrs.evolve(model, outputs=dict(zip(names, outputs, strict=True)))
