"""A bounded cache of plans, and keys that tell apart arguments which only look equal."""

import collections
import marshal
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from tilepad.padding import EdgePadder, ReflectPadder, SymmetricPadder, ValuePadder, WrapPadder

Plan = TypeVar("Plan")

MOST_PLANS = 512
STATELESS = (EdgePadder, ReflectPadder, SymmetricPadder, WrapPadder)
_PLAIN = (int, float, complex, bool, str, type(None))


class PlanCache(collections.OrderedDict[Hashable, Any]):
    """Forgets the oldest plan first. Its operations are atomic, so it needs no lock."""

    def plan(self, make: Callable[..., Plan], forms: Hashable, arguments: tuple[Any, ...]) -> Plan:
        """`make(forms, *arguments)`, or what that gave before.

        Plans are kept under a spelling of the arguments, which differs whenever they do, be it only
        as 1 and True or 0.0 and -0.0. There is none for what may have changed since the last call,
        such as a user's own Padder.
        """
        plan: Plan | None
        try:  # Plain Python values are their own spelling, and this finds it soonest.
            return self[forms, marshal.dumps(arguments, 2)]  # type: ignore[no-any-return]
        except (KeyError, ValueError):
            pass
        try:
            key = forms, marshal.dumps(_plain(arguments), 2)
        except TypeError:
            key = None
        if (plan := self.get(key)) is None:
            plan = make(forms, *arguments)
            if plan is not None and key is not None:
                self[key] = plan
                if len(self) > MOST_PLANS:
                    self.popitem(last=False)
        return plan


def _plain(value: Any) -> Any:
    # Marshal would write an array as bare bytes, with no type or shape. What stands in for other
    # objects here holds a frozenset, which is no plain argument.
    kind = type(value)
    if kind in _PLAIN:
        return value
    if kind is tuple or kind is list:
        return kind(map(_plain, value))
    if kind is dict:
        return {_plain(key): _plain(item) for key, item in value.items()}
    if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biufc":
        return frozenset(), value.dtype.str, value.dtype.char, value.shape, value.tobytes()
    if kind is ValuePadder:
        return frozenset(), kind.__name__, _plain(value.value)
    if kind in STATELESS:
        return frozenset(), kind.__name__
    raise TypeError(kind)
