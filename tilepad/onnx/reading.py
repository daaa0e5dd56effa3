"""Model files, and the tensors in them."""

import copy
import os
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper, helper, inliner, numpy_helper

from tilepad.dtypes import Array, DType
from tilepad.errors import ArgumentTypeError, ModelError
from tilepad.limits import MAX_MODEL_BYTES
from tilepad.onnx.weights import Absent
from tilepad.report.files import read_bytes


@attrs.frozen(eq=False)
class Source:
    model: onnx.ModelProto
    folder: Path | None
    """Where its external data may be."""

    @classmethod
    def open(cls, model: Any) -> "Source":
        """From a path, a model's bytes, or a ModelProto."""
        folder, label = None, "this"
        if isinstance(model, str | os.PathLike):
            label, data = repr(str(model)), read_bytes(model, MAX_MODEL_BYTES)
            folder, model = Path(model).parent.resolve(), data
        if isinstance(model, bytes):
            try:
                model = onnx.load_model_from_string(model)
            except DecodeError as error:
                raise ModelError(f"{label} is not an ONNX model, or is cut short") from error
        if not isinstance(model, onnx.ModelProto):
            raise ArgumentTypeError(
                f"a model is a path or an onnx.ModelProto, not a {type(model).__name__}"
            )
        if not model.graph.output:
            raise ModelError(f"{label} is not an ONNX model: it has no graph with outputs")
        try:
            return cls(inliner.inline_local_functions(model) if model.functions else model, folder)
        except (RuntimeError, onnx.checker.ValidationError) as error:
            raise ModelError(f"the functions in {label} are not valid: {error}") from error

    def array(self, tensor: onnx.TensorProto) -> Array | Absent:
        try:
            if not external_data_helper.uses_external_data(tensor):
                return numpy_helper.to_array(tensor)
            if self.folder is not None and self._data_file(self.folder, tensor).exists():
                # Loading changes the tensor, in which the model would keep a second copy.
                return numpy_helper.to_array(copy.copy(tensor), str(self.folder))
            return Absent(tuple(tensor.dims), dtype_of(tensor.data_type))
        except (LookupError, OSError, TypeError, ValueError, onnx.checker.ValidationError) as error:
            raise ModelError(f"cannot read the tensor {tensor.name!r}: {error}") from error

    def attributes(self, node: onnx.NodeProto) -> dict[str, Any]:
        """As Python values: strings decoded, and tensors as arrays."""
        found = {
            attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute
        }
        for name, value in found.items():
            if isinstance(value, bytes):
                found[name] = value.decode(errors="replace")
            elif isinstance(value, onnx.TensorProto):
                found[name] = self.array(value)
        return found

    @staticmethod
    def _data_file(folder: Path, tensor: onnx.TensorProto) -> Path:
        location = {entry.key: entry.value for entry in tensor.external_data}["location"]
        path = (folder / location).resolve()
        if not path.is_relative_to(folder):
            raise ValueError(f"its data is at {location!r}, outside the model's own folder")
        return Path(path)


def dtype_of(code: int) -> DType:
    try:
        return np.dtype(helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise ModelError(f"element type {code} is not one of ONNX's") from None
