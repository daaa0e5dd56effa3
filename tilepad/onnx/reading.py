"""Model files, and the tensors in them."""

import copy
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message
from onnx import external_data_helper, helper, numpy_helper

from tilepad.dtypes import Array, DType
from tilepad.errors import ArgumentTypeError, ModelError
from tilepad.limits import MAX_DENSE_ELEMENTS, MAX_MODEL_BYTES, check_limit
from tilepad.onnx.weights import Absent
from tilepad.report.files import read_bytes


@attrs.frozen(eq=False)
class Source:
    model: onnx.ModelProto
    path: Path | None
    """Its file, beside which its external data may be."""

    @classmethod
    def open(cls, model: Any) -> "Source":
        """From a path, a model's bytes, or a ModelProto."""
        path, label = None, "this"
        if isinstance(model, str | os.PathLike):
            label, data = repr(str(model)), read_bytes(model, MAX_MODEL_BYTES)
            path, model = Path(model).absolute(), data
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
        return cls(model, path)

    def files(self) -> set[Path]:
        """The model's own, and those that it names for its external data."""
        if self.path is None:
            return set()
        external = filter(external_data_helper.uses_external_data, tensors_in(self.model))
        return {self.path, *(self.path.parent / _location(tensor) for tensor in external)}

    def initializers(self) -> dict[str, Array | Absent]:
        graph = self.model.graph
        dense = {tensor.name: self._array(tensor) for tensor in graph.initializer}
        return dense | {t.values.name: self._dense(t) for t in graph.sparse_initializer}

    def attributes(self, node: onnx.NodeProto) -> dict[str, Any]:
        """As Python values: strings decoded, and tensors as arrays."""
        return {a.name: self._plain(helper.get_attribute_value(a)) for a in node.attribute}

    def _plain(self, value: Any) -> Any:
        match value:
            case bytes():
                return value.decode(errors="replace")
            case list():
                return [self._plain(item) for item in value]
            case onnx.TensorProto():
                return self._array(value)
            case onnx.SparseTensorProto():
                return self._dense(value)
        return value

    def _array(self, tensor: onnx.TensorProto) -> Array | Absent:
        try:
            if not external_data_helper.uses_external_data(tensor):
                return numpy_helper.to_array(tensor)
            if self.path is None or not (file := _data_file(self.path, tensor)).exists():
                return Absent(tuple(tensor.dims), dtype_of(tensor.data_type))
            tensor = copy.deepcopy(tensor)  # Or else the model would keep a copy of the data.
            for entry in tensor.external_data:
                if entry.key == "location":
                    entry.value = file.name  # ONNX follows no links.
            return numpy_helper.to_array(tensor, str(file.parent))
        except Exception as error:  # ONNX's reader raises many kinds for a damaged tensor.
            raise ModelError(f"cannot read the tensor {tensor.name!r}: {error}") from error

    def _dense(self, tensor: onnx.SparseTensorProto) -> Array | Absent:
        values, places = self._array(tensor.values), self._array(tensor.indices)
        shape, name = tuple(tensor.dims), tensor.values.name
        if isinstance(values, Absent) or isinstance(places, Absent):
            return Absent(shape, values.dtype)
        check_limit(math.prod(shape), MAX_DENSE_ELEMENTS, f"values of {name!r}")
        try:
            dense = np.zeros(shape, values.dtype)
            dense[np.unravel_index(places, shape) if places.ndim == 1 else tuple(places.T)] = values
        except (IndexError, TypeError, ValueError) as error:
            raise ModelError(f"cannot read the sparse tensor {name!r}: {error}") from error
        return dense


def _location(tensor: onnx.TensorProto) -> str:
    return str({entry.key: entry.value for entry in tensor.external_data}.get("location", ""))


def _data_file(model: Path, tensor: onnx.TensorProto) -> Path:
    """A file in the model's folder, or a link there to the folder that the model's own link leads to.

    snapshots/1f0c/net.onnx  ->  blobs/9a41
    snapshots/1f0c/net.data  ->  blobs/77be
    """
    folder, location = model.parent.resolve(), _location(tensor)
    named = folder / location
    file = named.resolve()
    is_named_inside = named.parent.resolve().is_relative_to(folder)
    if not (
        file.is_relative_to(folder) or (is_named_inside and file.parent == model.resolve().parent)
    ):
        raise ValueError(f"its data is at {location!r}, outside the model's own folder")
    return file


def tensors_in(message: Any) -> Iterator[onnx.TensorProto]:
    """All those in a model or any part of one, at any depth."""
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for part in [value] if isinstance(value, Message) else value:
                yield from tensors_in(part)


def dtype_of(code: int) -> DType:
    try:
        return np.dtype(helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise ModelError(f"element type {code} is not one of ONNX's") from None
