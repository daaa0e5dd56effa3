"""Finding the nodes that spell a formula. A pattern is one of:

"x"                  any value, which is the same one wherever that word stands
0.5                  a constant of one element, equal to this but for rounding
("Add", a, b)        the result of that op, whose first inputs match the patterns a and b
("Mul", a, b, c)     the same for a product. Add and Mul match in any order and grouping
[a, b]               either a or b
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from tilepad.dtypes import is_float, range_of
from tilepad.onnx.rewriting.netlist import Call, Netlist
from tilepad.onnx.weights import Value

Pattern: TypeAlias = str | float | tuple[Any, ...] | list[Any]
_LEAST_TOLERANCE = 1e-5  # Some models give the root of 2 as 1.41421.


@attrs.frozen
class Match:
    names: dict[str, str]
    """Of the value that each word stands for."""
    calls: tuple[Call, ...]

    def of_type(self, *op_types: str) -> list[Call]:
        return [call for call in self.calls if call.op_type in op_types]


def find(net: Netlist, pattern: Pattern, last: Call) -> Match | None:
    """A match that ends in `last`, and none of whose other results is needed outside it."""
    for match in _matches(net, pattern, last.output, Match({}, ())):
        inner = [call.output for call in match.calls if call is not last]
        readers = {reader for name in inner for reader in net.readers[name]}
        if readers <= set(match.calls) and not any(name in net.results for name in inner):
            return match
    return None


def scalar(value: Value | None) -> float | None:
    """The number that a constant of one element holds."""
    return float(value.item()) if isinstance(value, np.ndarray) and value.size == 1 else None


def _matches(net: Netlist, pattern: Pattern, name: str, so_far: Match) -> Iterator[Match]:
    if isinstance(pattern, list):
        for choice in pattern:
            yield from _matches(net, choice, name, so_far)
    elif isinstance(pattern, str):
        if so_far.names.get(pattern, name) == name:
            yield Match({**so_far.names, pattern: name}, so_far.calls)
    elif isinstance(pattern, tuple):
        call = net.maker(name)
        if call and call.op_type == pattern[0] and "broadcast" not in call.attributes:
            so_far = Match(so_far.names, tuple(dict.fromkeys([*so_far.calls, call])))
            for operands in _arrangements(*pattern):
                yield from _all_match(net, operands, call.input_names, so_far)
    elif (number := scalar(value := net.values[name])) is not None:
        rounding = float(range_of(value.dtype).eps) if is_float(value.dtype) else 0
        if math.isclose(number, pattern, rel_tol=max(rounding, _LEAST_TOLERANCE)):
            yield so_far


def _all_match(
    net: Netlist, patterns: Sequence[Pattern], names: Sequence[str], so_far: Match
) -> Iterator[Match]:
    if not patterns:
        yield so_far
        return
    for match in _matches(net, patterns[0], names[0], so_far):
        yield from _all_match(net, patterns[1:], names[1:], match)


def _arrangements(op_type: str, *operands: Pattern) -> Iterator[Sequence[Pattern]]:
    """What the inputs of one node may be: for a sum or a product, one operand and all the rest."""
    if op_type not in ("Add", "Mul"):
        yield operands
        return
    for i, one in enumerate(operands):
        others = operands[:i] + operands[i + 1 :]
        if len(others) == 1:
            yield one, others[0]
        else:
            yield from [(one, (op_type, *others)), ((op_type, *others), one)]
