"""Frozen values to plain JSON data and back, with no lenient conversions."""

import base64
from typing import Any, TypeVar

import cattrs
import numpy as np

from tilepad.views.boxes import Ints

T = TypeVar("T")


def _exactly(*kinds: type) -> Any:
    def check(value: Any, _: object) -> Any:
        if type(value) not in kinds:
            raise TypeError(f"{value!r} is no {kinds[0].__name__}")
        return value

    return check


def as_ints(values: Any, _: object = None) -> Ints:
    array = np.array(values)
    return array.astype(np.int64, casting="safe" if array.size else "unsafe")


_converter = cattrs.Converter(forbid_extra_keys=True)
_converter.register_structure_hook(bool, _exactly(bool))
_converter.register_structure_hook(int, _exactly(int))
_converter.register_structure_hook(float, _exactly(float, int))
_converter.register_structure_hook(str, _exactly(str))
_converter.register_structure_hook(bytes, lambda text, _: base64.b64decode(text, validate=True))
_converter.register_unstructure_hook(bytes, lambda data: base64.b64encode(data).decode())
_converter.register_structure_hook_func(lambda kind: kind == Ints, as_ints)
_converter.register_unstructure_hook_func(lambda kind: kind == Ints, np.ndarray.tolist)


def to_data(value: object) -> Any:
    return _converter.unstructure(value)


def from_data(data: Any, kind: type[T]) -> T:
    return _converter.structure(data, kind)


def to_shared_data(value: object, shared: type) -> dict[str, Any]:
    """Equal bytes, and equal values of the type `shared`, are listed once and given by place."""
    converter, blobs, others = _converter.copy(), dict[bytes, int](), dict[object, int]()
    converter.register_unstructure_hook(bytes, lambda x: blobs.setdefault(x, len(blobs)))
    converter.register_unstructure_hook(shared, lambda x: others.setdefault(x, len(others)))
    data = converter.unstructure(value)
    return {"value": data, "bytes": [*map(to_data, blobs)], "shared": [*map(to_data, others)]}


def from_shared_data(data: dict[str, Any], kind: type[T], shared: type[object]) -> T:
    converter = _converter.copy()
    blobs = {place: from_data(each, bytes) for place, each in enumerate(data["bytes"])}
    others = {place: from_data(each, shared) for place, each in enumerate(data["shared"])}
    converter.register_structure_hook(bytes, lambda place, _: blobs[place])
    converter.register_structure_hook(shared, lambda place, _: others[place])
    return converter.structure(data["value"], kind)
