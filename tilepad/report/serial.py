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
