"""The index of a loop. A view that holds one *moves*: by the same step in each round."""

import numbers
from collections.abc import Mapping
from typing import Any, NoReturn

import attrs

from tilepad.errors import ArgumentTypeError


@attrs.frozen(eq=False)
class Counter:
    """The round that one loop is in, from 0 up to `count`."""

    count: int


@attrs.frozen(eq=False, repr=False)
class Index:
    """`start`, plus each counter times its step. It is what the body of `tp.loop` gets as `i`."""

    start: int
    steps: Mapping[Counter, int]

    @property
    def reach(self) -> tuple[int, int]:
        """The least and the most that the rounds add to `start`."""
        ends = [step * (counter.count - 1) for counter, step in self.steps.items()]
        return sum(min(0, end) for end in ends), sum(max(0, end) for end in ends)

    def __repr__(self) -> str:
        low, high = self.reach
        return f"<a loop's index, from {self.start + low:,} to {self.start + high:,}>"

    def __add__(self, other: Any) -> "Index | int":
        if not isinstance(other, Index):
            return _index(self.start + self._whole(other), self.steps)
        both = {**self.steps, **other.steps}
        steps = {each: self.steps.get(each, 0) + other.steps.get(each, 0) for each in both}
        return _index(self.start + other.start, steps)

    def __mul__(self, other: Any) -> "Index | int":
        factor = self._whole(other)
        return _index(self.start * factor, {c: step * factor for c, step in self.steps.items()})

    def __neg__(self) -> "Index | int":
        return self * -1

    def __sub__(self, other: Any) -> "Index | int":
        return self + -(other if isinstance(other, Index) else self._whole(other))

    def __rsub__(self, other: Any) -> "Index | int":
        return -self + self._whole(other)

    def _whole(self, other: Any) -> int:
        return int(other) if isinstance(other, numbers.Integral) else self._refuse()

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ArgumentTypeError(
            "the body of tp.loop is recorded once, so its index has no one value. It can only "
            "index a Tensor, alone or in sums and whole multiples, as in x[2 * i + 1] and "
            "x[i * k : (i + 1) * k]. To compute with it or to choose by it, index a constant, as "
            "in graph.add_constant(np.arange(count) % 2)[i], and use tp.ops.where"
        )

    __radd__, __rmul__ = __add__, __mul__
    __bool__ = __index__ = __int__ = __float__ = __abs__ = __array__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __mod__ = __floordiv__ = __truediv__ = __pow__ = __and__ = __rshift__ = _refuse
    __rmod__ = __rfloordiv__ = __rtruediv__ = __rpow__ = __rand__ = __rlshift__ = _refuse
    __array_ufunc__ = None  # So that NumPy leaves `np.int64(2) * i` to the operators here.
    __hash__ = _refuse


def _index(start: int, steps: Mapping[Counter, int]) -> Index | int:
    steps = {counter: step for counter, step in steps.items() if step}
    return Index(start, steps) if steps else start
