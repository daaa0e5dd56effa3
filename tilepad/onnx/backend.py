"""ONNX's interface for running models."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from tilepad.api.execution import run
from tilepad.dtypes import Array, as_values
from tilepad.errors import InputError, ModelError
from tilepad.onnx.importer import build
from tilepad.onnx.inputs import real_inputs
from tilepad.onnx.model import Model
from tilepad.onnx.node import NotConstantError
from tilepad.onnx.reading import Source, dtype_of
from tilepad.onnx.reference import model_of
from tilepad.report.profile import Profile
from tilepad_simulator import Target


class Prepared(base.BackendRep):
    """Builds the graph when it sees the inputs, and again if their shapes or widths change."""

    def __init__(self, source: Source, target: Target | None) -> None:
        self._source, self._target = source, target
        self._types = {x.name: x.type.tensor_type.elem_type for x in real_inputs(source.model)}
        self._shaping: set[str] = set()
        """The inputs whose values shape the graph, such as a Pad's widths."""
        self._built: tuple[object, Model] | None = None
        self.profile: Profile | None = None
        """Of the last run."""

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        arrays = self._by_name(inputs)
        model = self._model_for(arrays)
        result = run(model.graph, {tensor: arrays[name] for name, tensor in model.inputs.items()})
        self.profile = result.profile
        outputs: Any = base.namedtupledict("Outputs", list(model.outputs))
        return outputs(*(result[tensor] for tensor in model.outputs.values()))  # type: ignore[no-any-return]

    def _by_name(self, inputs: Any) -> dict[str, Array]:
        inputs = [inputs] if isinstance(inputs, np.ndarray) else inputs
        names = list(self._types)
        given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=False))
        if len(inputs) != len(names) or set(given) != set(names):
            raise InputError(f"the model's inputs are {names}, and {len(inputs)} others were given")
        return {name: np.asanyarray(value) for name, value in given.items()}

    def _model_for(self, arrays: Mapping[str, Array]) -> Model:
        while True:
            dtypes = {name: dtype_of(self._types[name]) for name in self._shaping}
            known = {name: as_values(arrays[name], dtypes[name], repr(name)) for name in dtypes}
            shapes = {name: array.shape for name, array in arrays.items() if name not in known}
            key = shapes, {name: (array.shape, array.tobytes()) for name, array in known.items()}
            if self._built and self._built[0] == key:
                return self._built[1]
            try:
                self._built = key, build(self._source, self._target, shapes, None, known)
            except NotConstantError as error:
                more = set(error.names) - self._shaping
                if not more:
                    raise
                self._shaping |= more


class Backend(base.Backend):
    """Runs models on the simulated IPU, behind ONNX's own interface.

    Unlike `load`, it lets shapes and widths arrive with the inputs.
    """

    @classmethod
    def prepare(cls, model: Any, device: str = "CPU", **kwargs: Any) -> Prepared:
        """Make a model ready to run. Its graph is built when it sees the inputs.

        Parameters
        ----------
        model
            The path of a file, or an `onnx.ModelProto`.
        device
            Where the values are computed, which must be "CPU".
        **kwargs
            `target=` is the machine to simulate; by default, one Mk2.

        Returns
        -------
        Prepared
            Its `run(inputs)` takes arrays, in order or by name, and returns the outputs. Its
            `profile` is that of the last run.

        Examples
        --------
        >>> import onnx, tilepad.onnx
        >>> net = onnx.parser.parse_model(
        ...     '<opset_import: ["": 18]> net (float[n] x) => (float[n] y) { y = Relu(x) }'
        ... )
        >>> prepared = tilepad.onnx.Backend.prepare(net, target=tp.Target.mk2(tiles_per_ipu=4))
        >>> prepared.run([np.float32([-1, 2])]).y.tolist()
        [0.0, 2.0]
        """
        if not cls.supports_device(device):
            raise ModelError(f"values are computed on the CPU, not on {device!r}")
        return Prepared(Source.open(model), kwargs.get("target"))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node on its own.

        Parameters
        ----------
        node
            The node.
        inputs
            Arrays, in the order of the node's inputs or by name.
        device
            As for `prepare`.
        outputs_info
            Part of ONNX's interface. It is not needed, since the outputs' types follow from the
            inputs.
        **kwargs
            `opset_version=`, by default the newest; and `target=`, as for `prepare`.

        Returns
        -------
        tuple of numpy.ndarray
            The node's outputs.

        Examples
        --------
        >>> import onnx, tilepad.onnx
        >>> node = onnx.helper.make_node("Relu", ["x"], ["y"])
        >>> tilepad.onnx.Backend.run_node(node, [np.float32([-1, 2])])[0].tolist()
        [0.0, 2.0]
        """
        names = [name for name in node.input if name]
        arrays = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=False))
        opset = kwargs.get("opset_version", onnx.defs.onnx_opset_version())
        read = {name: np.asarray(array) for name, array in arrays.items()}
        return cls.prepare(model_of(node, read, {node.domain: opset}), device, **kwargs).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Say whether values can be computed on a device.

        Parameters
        ----------
        device
            ONNX's name for it, such as "CPU" or "CUDA:1".

        Returns
        -------
        bool
            True only for the CPU.

        Examples
        --------
        >>> import tilepad.onnx
        >>> tilepad.onnx.Backend.supports_device("CUDA")
        False
        """
        return device.split(":")[0] == "CPU"
