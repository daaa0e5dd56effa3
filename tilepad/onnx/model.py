"""An imported model."""

from collections.abc import Mapping

import attrs

from tilepad.explore.layers import Layers, layers_of
from tilepad.graph import Graph, Tensor
from tilepad.mapping.forms import MappingLike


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
        return layers_of(self.graph, self.op_types, mappings, progress=progress)
