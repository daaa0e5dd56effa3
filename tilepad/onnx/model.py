"""An imported model."""

import functools
from collections.abc import Mapping

import attrs

from tilepad import ops
from tilepad.dtypes import is_float
from tilepad.errors import ModelError
from tilepad.explore.costed import Costed, costed
from tilepad.explore.layers import Layers, layers_of
from tilepad.explore.splits import split_of
from tilepad.explore.summary import Summary, summary_of
from tilepad.explore.training import STAND_IN_LOSS, UPDATE, TrainingStep, training_step
from tilepad.graph import Graph, Tensor, recorder_of
from tilepad.mapping.forms import MappingLike
from tilepad.onnx.modules import modules_of
from tilepad.ops.composing import widened
from tilepad.report.explorer.page import Explorable, Page


@attrs.frozen(eq=False)
class Model(Explorable):
    """A model's graph, with its inputs and outputs by name, in the model's order."""

    graph: Graph
    """The graph, which can be mapped, simulated, run and added to like any other."""
    inputs: dict[str, Tensor]
    """The variables that `tp.run` needs values for."""
    outputs: dict[str, Tensor]
    """The tensors that the model gives."""
    op_types: dict[str, str] = attrs.field(repr=False)
    """Of each layer, by its name, in order. Nodes that were folded into constants are not layers."""
    node_modules: dict[str, str] = attrs.field(factory=dict, repr=False)
    """By the name of a node: the module that its exporter recorded for it, if any."""
    parameters: dict[str, Tensor] = attrs.field(factory=dict, repr=False)
    """With `trainable`, the weights by name. They are variables that start with the model's values."""
    statistics: dict[str, Tensor] = attrs.field(factory=dict, repr=False)
    """With `batch_statistics`, the same for the running means and variances, which a run updates."""
    step: TrainingStep | None = None
    """The training step, in the model that `with_training_step` gives."""

    def with_training_step(
        self, loss: Tensor | None = None, optimizer: str = "sgd", learning_rate: float = 1e-3
    ) -> "Model":
        """Add a backward pass and an update of the `parameters` to the graph.

        Parameters
        ----------
        loss
            A tensor of one float, made from the outputs. By default the outputs' mean squares are
            summed. That stands in for a real loss, which costs about as little.
        optimizer, learning_rate
            As for `tp.training_step`.

        Returns
        -------
        Model
            It has the same graph, and a `step`. Its summary has the figures of `training`.

        Examples
        --------
        >>> import onnx, tilepad.onnx
        >>> net = onnx.parser.parse_model(
        ...     '<opset_import: ["": 18]> net (float[2] x) => (float[2] y) '
        ...     "<float[2] w = {3, 4}> { y = Mul(x, w) }"
        ... )
        >>> model = tilepad.onnx.load(net, tp.Target.mk2(tiles_per_ipu=4), trainable=True)
        >>> model = model.with_training_step(learning_rate=0.5)
        >>> tp.run(model.graph, {model.inputs["x"]: [1, 0]})[model.parameters["w"]].tolist()
        [1.5, 4.0]
        >>> model.summary().training.total_bytes["weights"]
        8
        """
        if not self.parameters:
            raise ModelError(
                "the model has no weights to train: it holds none, or was not loaded as trainable"
            )
        recorder = recorder_of(self.graph)
        if any(UPDATE in op.scope for op in recorder.tensors_of):
            raise ModelError("the model's graph has a training step already; load it again")
        with recorder.call():
            added = (
                {UPDATE: "Update"}
                if loss is not None
                else {STAND_IN_LOSS: "Loss", UPDATE: "Update"}
            )
            loss = self._stand_in_loss() if loss is None else loss
            step = training_step(loss, self.parameters, optimizer, learning_rate)
        return attrs.evolve(self, op_types=self.op_types | added, step=step)

    def _stand_in_loss(self) -> Tensor:
        floats = [y for y in self.outputs.values() if is_float(y.dtype) and y.size]
        if not floats:
            raise ModelError("none of the model's outputs holds floats, so it has no loss to lower")
        with self.graph.naming(STAND_IN_LOSS):
            return functools.reduce(ops.add, (ops.mean(widened(y) ** 2) for y in floats))

    def summary(
        self, mappings: Mapping[Tensor, MappingLike] | None = None, *, progress: bool = False
    ) -> Summary:
        """Simulate the model, and say how quick it is, why, and what to try. It need not fit.

        Parameters
        ----------
        mappings
            `{tensor: mapping}`, for this call only.
        progress
            Show a bar in a terminal or a notebook.

        Returns
        -------
        Summary
            The figures, with the `layers` and `profile` behind them. It prints on one screen.

        Examples
        --------
        >>> import onnx, tilepad.onnx
        >>> net = onnx.parser.parse_model(
        ...     '<opset_import: ["": 18]> net (float[n] x) => (float[n] y) { y = Relu(x) }'
        ... )
        >>> summary = tilepad.onnx.load(net, shapes={"n": 3}).summary()
        >>> summary.fits, summary.batch, list(summary.cycles_by_kind)
        (True, 3, ['Relu'])
        """
        whole = costed(self.graph, mappings, progress=progress)
        inputs, split = list(self.inputs.values()), split_of(self.graph, mappings)
        return summary_of(whole, self._layers(whole), inputs, self.step, split)

    def layers(
        self, mappings: Mapping[Tensor, MappingLike] | None = None, *, progress: bool = False
    ) -> Layers:
        """Simulate the model, and sum its steps by layer. It need not fit.

        Parameters
        ----------
        mappings
            `{tensor: mapping}`, for this call only.
        progress
            Show a bar in a terminal or a notebook.

        Returns
        -------
        Layers
            A row for each layer, and the profile of the whole.

        Examples
        --------
        >>> import onnx, tilepad.onnx
        >>> net = onnx.parser.parse_model(
        ...     '<opset_import: ["": 18]> net (float[n] x) => (float[n] y) { y = Relu(x) }'
        ... )
        >>> model = tilepad.onnx.load(net, tp.Target.mk2(tiles_per_ipu=4), shapes={"n": 3})
        >>> [layer.op_type for layer in model.layers().rows]
        ['Relu']
        """
        return self._layers(costed(self.graph, mappings, progress=progress))

    def _page(self) -> Page:
        return self.summary()._page()

    def _layers(self, whole: Costed) -> Layers:
        return layers_of(whole, self.op_types, modules_of(self.op_types, self.node_modules))
