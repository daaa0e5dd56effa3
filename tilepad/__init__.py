"""Padded tensor graphs on a simulated Graphcore IPU: exact values, and predicted cycle counts."""

import importlib
import threading
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tilepad import errors, mapping, ops
    from tilepad.api.execution import Result, run
    from tilepad.api.loops import loop
    from tilepad.api.padding import pad, pad_backward, pad_to_multiple
    from tilepad.api.simulation import simulate
    from tilepad.arrays.operator import PadOperator
    from tilepad.errors import TileMemoryError, TilepadError
    from tilepad.explore.comparison import Comparison, compare
    from tilepad.explore.controls import controls
    from tilepad.explore.optimized import Optimized
    from tilepad.explore.padding_cost import PaddingCost, padding_cost
    from tilepad.explore.saved import load_mappings, save_mappings
    from tilepad.explore.search import optimize
    from tilepad.explore.sweeps import Sweep, sweep
    from tilepad.explore.training import TrainingCost, TrainingStep, training_step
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
    from tilepad.report.profile import Profile
    from tilepad_simulator import Target

    __version__: str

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

# Each name loads when it is first used, so that a program waits only for the parts that it needs.
_SUBMODULES = "errors", "mapping", "onnx", "ops", "torch"
_NAMES = {
    "tilepad.api.execution": ("Result", "run"),
    "tilepad.api.loops": ("loop",),
    "tilepad.api.padding": ("pad", "pad_backward", "pad_to_multiple"),
    "tilepad.api.simulation": ("simulate",),
    "tilepad.arrays.operator": ("PadOperator",),
    "tilepad.errors": ("TileMemoryError", "TilepadError"),
    "tilepad.explore.comparison": ("Comparison", "compare"),
    "tilepad.explore.controls": ("controls",),
    "tilepad.explore.padding_cost": ("PaddingCost", "padding_cost"),
    "tilepad.explore.saved": ("load_mappings", "save_mappings"),
    "tilepad.explore.optimized": ("Optimized",),
    "tilepad.explore.search": ("optimize",),
    "tilepad.explore.sweeps": ("Sweep", "sweep"),
    "tilepad.explore.training": ("TrainingCost", "TrainingStep", "training_step"),
    "tilepad.gradients": ("grad",),
    "tilepad.graph": ("Graph", "Tensor", "concat"),
    "tilepad.host.moves": ("set_num_threads",),
    "tilepad.mapping": ("MappingMethod", "TileMapping"),
    "tilepad.padding": (
        "EdgePadder", "Padder", "ReflectPadder", "SymmetricPadder", "ValuePadder", "WrapPadder",
    ),
    "tilepad.report.profile": ("Profile",),
    "tilepad_simulator": ("Target",),
}  # fmt: skip
_loading = threading.RLock()


def _load(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"tilepad.{name}")
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("tilepad")
    for module, names in _NAMES.items():
        if name in names:
            with _loading:  # Two threads that enter one package by different modules may deadlock.
                globals()[name] = getattr(importlib.import_module(module), name)
            return globals()[name]
    raise AttributeError(f"module 'tilepad' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:  # Type checkers would let any misspelt name pass.
    __getattr__ = _load
