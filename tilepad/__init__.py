"""Padded tensor graphs on a simulated Graphcore IPU: exact values, and predicted cycle counts."""

from simulator import Target
from tilepad import errors, mapping, ops
from tilepad.api.execution import Result, run
from tilepad.api.padding import pad, pad_backward, pad_to_multiple
from tilepad.api.simulation import simulate
from tilepad.errors import TileMemoryError, TilepadError
from tilepad.explore.comparison import Comparison, compare
from tilepad.explore.saved import load_mappings, save_mappings
from tilepad.explore.search import Optimized, optimize
from tilepad.explore.sweeps import Sweep, sweep
from tilepad.graph import Graph, Tensor, concat
from tilepad.host.moves import set_num_threads
from tilepad.host.operator import PadOperator
from tilepad.mapping import MappingMethod, TileMapping
from tilepad.padding import (
    EdgePadder,
    Padder,
    ReflectPadder,
    SymmetricPadder,
    ValuePadder,
    WrapPadder,
)
from tilepad.report.profile import Profile

__all__ = [
    "Comparison",
    "EdgePadder",
    "Graph",
    "MappingMethod",
    "Optimized",
    "PadOperator",
    "Padder",
    "Profile",
    "ReflectPadder",
    "Result",
    "Sweep",
    "SymmetricPadder",
    "Target",
    "Tensor",
    "TileMapping",
    "TileMemoryError",
    "TilepadError",
    "ValuePadder",
    "WrapPadder",
    "compare",
    "concat",
    "errors",
    "load_mappings",
    "mapping",
    "ops",
    "optimize",
    "pad",
    "pad_backward",
    "pad_to_multiple",
    "run",
    "save_mappings",
    "set_num_threads",
    "simulate",
    "sweep",
]
