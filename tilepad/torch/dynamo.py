"""The way in for Dynamo, the tracer of Python behind `torch.compile` and strict `torch.export`.

Dynamo is kept out of the Padders, which may be any Python. It records one call, and the tracer
that follows it sees the PyTorch operations which that call makes. The call's arguments must be
plain data, so a Padder is taken apart and put together again. Dynamo watches the taking apart, and
so compiles again when an attribute changes.
"""

import types
from typing import Any

import numpy as np
import torch

from tilepad.padding import Padder
from tilepad.torch.native import pad_by_torch

_PLAIN = (bool, int, float, complex, str, type(None))
_NUMBERS = {torch.SymInt: int, torch.SymFloat: float}
_held: dict[int, Any] = {}
"""By id, the classes and other objects that compiled graphs refer to."""


def pad(x: Any, widths: Any, mode: Any, value: Any) -> Any:
    widths = [w.item() if isinstance(w, (torch.Tensor, np.ndarray)) else w for w in widths]
    return _recorded_pad(x, widths, _taken_apart(mode), value)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _recorded_pad(x: Any, widths: Any, mode: Any, value: Any) -> Any:
    if isinstance(value, torch.SymFloat) and value.node.expr.is_Symbol:  # A float of the user's.
        value = float(value)  # As a guarded constant, one that overflows is refused in plain words.
    return pad_by_torch(x, widths, _put_together(mode), value)


def _taken_apart(item: Any) -> Any:
    if isinstance(item, (*_PLAIN, torch.Tensor)):
        return "plain", item
    if isinstance(item, np.ndarray):
        held = _hold_array(values := torch.as_tensor(item))
        same = torch.isclose(values, _held_array(held), rtol=0, atol=0, equal_nan=True)
        torch._assert_async(same.all(), "a Padder's array has changed since it was compiled")
        return "held", held
    if type(item) in (tuple, list):
        return type(item).__name__, [_taken_apart(part) for part in item]
    if type(item) is dict:
        return "dict", [_taken_apart(pair) for pair in item.items()]
    if isinstance(item, Padder):
        names = [*_class_attributes(type(item)), *getattr(item, "__dict__", ())]
        state = {name: getattr(item, name) for name in names if hasattr(item, name)}
        if any(isinstance(part, np.ndarray) for part in state.values()):
            _hold(item)  # Dynamo cannot watch an array's values, but now it tells Padders apart.
        return "padder", (_hold(type(item)), _taken_apart(state))
    return "held", _hold(item)


def _put_together(parts: Any) -> Any:
    kind, content = parts
    if kind == "plain":
        return _NUMBERS[type(content)](content) if type(content) in _NUMBERS else content
    if kind == "held":
        return _held[content]
    if kind == "padder":
        padder = object.__new__(_held[content[0]])
        for name, item in _put_together(content[1]).items():
            if getattr(padder, name, padder) is not item:
                object.__setattr__(padder, name, item)
        return padder
    return {"tuple": tuple, "list": list, "dict": dict}[kind](map(_put_together, content))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _hold(item: Any) -> int:
    _held[id(item)] = item
    return id(item)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _hold_array(values: Any) -> Any:
    return _hold(values.numpy().copy())


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _held_array(key: int) -> Any:
    return torch.from_numpy(_held[key])


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _class_attributes(kind: type) -> tuple[str, ...]:
    """The names of a class's slots and of its own data."""
    found = {name: item for base in kind.__mro__[::-1] for name, item in vars(base).items()}
    return tuple(
        name
        for name, item in found.items()
        if not name.startswith(("__", "_abc"))
        and (isinstance(item, types.MemberDescriptorType) or not hasattr(item, "__get__"))
    )
