"""Small inputs on which padding implementations have gone wrong or disagree, as plain data.

Nothing here imports tilepad: every door that can express a case is tested with it.
"""

from typing import NamedTuple

import numpy as np

MODES = ("constant", "edge", "reflect", "symmetric", "wrap")
ERROR = "error"
A = [1, 2, 3, 4]


class Geometry(NamedTuple):
    values: object
    mode: str
    pads: list
    """Applied one after another. Each has a (low, high) for every axis."""
    answer: object
    constant_values: object = None

    @property
    def keywords(self):
        return {} if self.constant_values is None else {"constant_values": self.constant_values}

    def __str__(self):
        return f"{self.values} {self.mode} {self.pads}"


GEOMETRY = [
    Geometry([0, 1, 2, 3], "wrap", [[(5, 2)]], [3, 0, 1, 2, 3, 0, 1, 2, 3, 0, 1]),
    Geometry([1, 2, 3], "reflect", [[(1, 9)]], [2, 1, 2, 3, 2, 1, 2, 3, 2, 1, 2, 3, 2]),
    Geometry([1, 2, 3], "wrap", [[(1, 0)]], [3, 1, 2, 3]),
    Geometry([1], "reflect", [[(1, 1)]], [1, 1, 1]),
    Geometry(A, "symmetric", [[(2, 2)]], [2, 1, 1, 2, 3, 4, 4, 3]),
    Geometry(A, "constant", [[(-1, 2)]], [2, 3, 4, 0, 0]),
    Geometry(A, "constant", [[(-5, 3)]], [0, 0]),
    Geometry(A, "edge", [[(-4, 2)]], [4, 4]),
    Geometry(A, "reflect", [[(-2, 3)]], [3, 4, 3, 2, 1]),
    Geometry(A, "reflect", [[(3, -2)]], [4, 3, 2, 1, 2]),
    Geometry(A, "wrap", [[(-1, 2)]], [2, 3, 4, 2, 3]),
    Geometry(A, "wrap", [[(-4, 2)]], ERROR),
    *(Geometry(A, mode, [[(-2, -2)]], []) for mode in MODES),
    *(Geometry(A, mode, [[(-3, -2)]], ERROR) for mode in MODES),
    Geometry([1, 2, 3], "constant", [[(0, -1)], [(0, 1)]], [1, 2, 0]),
    *(Geometry([], mode, [[(1, 1)]], [0, 0] if mode == "constant" else ERROR) for mode in MODES),
    *(Geometry(5, mode, [[]], 5) for mode in MODES),
    Geometry(
        [[5]], "constant", [[(1, 1), (1, 1)]], [[3, 1, 4], [3, 5, 4], [3, 2, 4]], ((1, 2), (3, 4))
    ),
    # A door that gives arrays must also give a copy here, never an alias of its input.
    *(Geometry(A, mode, [[(0, 0)]], A) for mode in MODES),
]

# Sizes at 2^16 and 2^31 are no special case: a shape, and widths for constant mode.
ROUND_SIZE = ((1, 1, 4, 64, 1024), [(0, 0), (0, 0), (2, 0), (0, 0), (0, 0)])
ROUND_LENGTHS = [2**16 - 1, 2**16, 2**31 - 1, 2**31, 2**32]

# Each gives the values of numpy.pad in any mode, and an array keeps its order and byte order.
_BLOCK = np.arange(1, 121, dtype="int32").reshape(2, 3, 4, 5)
LAYOUTS = {
    "Fortran order": np.asfortranarray(_BLOCK),
    "channels-last": _BLOCK.transpose(0, 3, 1, 2),
    "negative strides": _BLOCK[::-1, :, ::-2, ::-1],
    "big-endian": _BLOCK.astype(">i4"),
}

# A dtype, a value, and the element that it must become, bit for bit.
FILLS = [
    ("int64", 2**53 + 1, 9007199254740993),
    ("uint8", -1, ERROR),
    ("uint8", 256, ERROR),
    ("int32", 2.7, 2),
    ("int32", float("nan"), ERROR),
    ("float32", -0.0, -0.0),
    ("float32", float("-inf"), float("-inf")),
    ("float32", 7.0, 7.0),
    ("float16", -1e9, ERROR),
    ("float16", 65519, 65504),
    ("bool", 1, True),
]

# For an input of length 4 and an upstream gradient of 1, 2, 3, ...: widths, mode, answer.
GRADIENTS = [
    ((2, 2), "constant", [3, 4, 5, 6]),
    ((2, 2), "edge", [6, 4, 5, 21]),
    ((2, 2), "reflect", [3, 14, 13, 6]),
    ((2, 2), "wrap", [10, 12, 6, 8]),
    ((2, 2), "symmetric", [5, 5, 13, 13]),
    ((-1, 2), "constant", [0, 1, 2, 3]),
    ((-1, 2), "edge", [0, 1, 2, 12]),
    ((-1, 2), "reflect", [0, 6, 6, 3]),
    ((-1, 2), "wrap", [0, 5, 7, 3]),
    ((-1, 2), "symmetric", [0, 1, 7, 7]),
]
