"""Padded tensor graphs on a simulated Graphcore IPU: exact values, and predicted cycle counts."""

import importlib
from typing import TYPE_CHECKING, Any

from tilepad import errors, mapping, ops
from tilepad.api.loops import loop
from tilepad.api.padding import pad, pad_backward, pad_to_multiple
from tilepad.arrays.operator import PadOperator
from tilepad.errors import TileMemoryError, TilepadError
from tilepad.gradients import grad
from tilepad.graph import Graph, Tensor, concat
from tilepad.host.moves import set_num_threads
from tilepad.mapping import MappingMethod, TileMapping
from tilepad.padding import (
    EdgePadder,
    Padder,
    ReflectPadder,
    SymmetricPadder,
    ValuePadder,
    WrapPadder,
)
from tilepad_simulator import Target

if TYPE_CHECKING:
    from tilepad.api.execution import Result, run
    from tilepad.api.simulation import simulate
    from tilepad.explore.comparison import Comparison, compare
    from tilepad.explore.controls import controls
    from tilepad.explore.padding_cost import PaddingCost, padding_cost
    from tilepad.explore.saved import load_mappings, save_mappings
    from tilepad.explore.search import Optimized, optimize
    from tilepad.explore.sweeps import Sweep, sweep
    from tilepad.explore.training import TrainingCost, TrainingStep, training_step
    from tilepad.report.profile import Profile

__all__ = [
    "Comparison",
    "EdgePadder",
    "Graph",
    "MappingMethod",
    "Optimized",
    "PadOperator",
    "Padder",
    "PaddingCost",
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
    "TrainingCost",
    "TrainingStep",
    "ValuePadder",
    "WrapPadder",
    "compare",
    "concat",
    "controls",
    "errors",
    "grad",
    "load_mappings",
    "loop",
    "mapping",
    "ops",
    "optimize",
    "pad",
    "pad_backward",
    "pad_to_multiple",
    "padding_cost",
    "run",
    "save_mappings",
    "set_num_threads",
    "simulate",
    "sweep",
    "training_step",
]

# These load when they are first used, so that importing tilepad is quick.
_LATER = {
    "api.execution": ("Result", "run"),
    "api.simulation": ("simulate",),
    "explore.comparison": ("Comparison", "compare"),
    "explore.controls": ("controls",),
    "explore.padding_cost": ("PaddingCost", "padding_cost"),
    "explore.saved": ("load_mappings", "save_mappings"),
    "explore.search": ("Optimized", "optimize"),
    "explore.sweeps": ("Sweep", "sweep"),
    "explore.training": ("TrainingCost", "TrainingStep", "training_step"),
    "report.profile": ("Profile",),
}


def _load(name: str) -> Any:
    for module, names in _LATER.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(f"tilepad.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'tilepad' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:  # Type checkers would let any misspelt name pass.
    __getattr__ = _load
