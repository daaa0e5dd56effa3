"""In `dtype=`, squares that are to be summed stay in float32: in float16, 256 squared overflows.

x -> square -> sum -> add epsilon -> root -> ...
     |------------ float32 ------------|
"""

import attrs

from tilepad.dtypes import FLOAT32, is_float
from tilepad.onnx.rewriting.matching import scalar
from tilepad.onnx.rewriting.netlist import VIEWS, Call, Netlist

_SUMS = ("AveragePool", "CumSum", "GlobalAveragePool", "ReduceMean", "ReduceSum")
_CARRIERS = (*_SUMS, *VIEWS, "Add", "Cast", "Clip", "Div", "Identity", "Max", "Mul", "Sub", "Sum")
"""Ops whose results may be as large as the squares that they read."""


def widen(net: Netlist) -> None:
    calls = [call for call in net if call.is_stock and call.weights.dtype(FLOAT32).itemsize < 4]
    summed = _summed(calls)
    wide: set[str] = set()
    for call in calls:
        reads_wide = not wide.isdisjoint(call.input_names)
        if net.op_types[call.name] == "ReduceSumSquare" or (
            _is_square(call) and call.output in summed
        ):
            net.replace(call, attrs.evolve(call, rounded_at=()))
            wide.add(call.output)
        elif reads_wide and call.op_type in _CARRIERS:
            wide.add(call.output)
        elif reads_wide and _is_root(call) and call.rounded_at is None:
            net.replace(call, attrs.evolve(call, rounded_at=[call.output]))


def _summed(calls: list[Call]) -> set[str]:
    """The values that are on their way to a sum or a root."""
    found: set[str] = set()
    for call in reversed(calls):
        is_on_the_way = call.op_type in _CARRIERS and call.output in found
        if is_on_the_way or call.op_type in _SUMS or _is_root(call):
            found.update(call.input_names)
    return found


def _is_square(call: Call) -> bool:
    """Or a higher power."""
    is_doubled = call.op_type == "Mul" and call.input_names[0] == call.input_names[1]
    return (is_doubled or _exponent(call) > 1) and is_float(call.given_dtype(0))


def _is_root(call: Call) -> bool:
    return call.op_type == "Sqrt" or abs(_exponent(call)) < 1


def _exponent(call: Call) -> float:
    """That of a Pow by one number, or else 1."""
    return (scalar(call.values[1]) or 1) if call.op_type == "Pow" else 1
