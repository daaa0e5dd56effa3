"""An imported model."""

from collections.abc import Mapping

import attrs

from tilepad.explore.costed import Costed, costed
from tilepad.explore.layers import Layers, layers_of
from tilepad.explore.summary import Summary, summary_of
from tilepad.graph import Graph, Tensor
from tilepad.mapping.forms import MappingLike
from tilepad.onnx.modules import modules_of


@attrs.frozen(eq=False)
class Model:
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
        return summary_of(whole, self._layers(whole), list(self.inputs.values()))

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

    def _layers(self, whole: Costed) -> Layers:
        return layers_of(whole, self.op_types, modules_of(self.op_types, self.node_modules))
