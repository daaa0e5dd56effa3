"""What an op's names say of its place in a model."""

from typing import Protocol

PASSES = ("forward", "backward", "update")
HANDOVER = "(handover)"
"""The layer that the copies between a pipeline's stages are in."""


class Named(Protocol):
    """An op, or its part in a step of a profile."""

    @property
    def name(self) -> str: ...
    @property
    def scope(self) -> tuple[str, ...]: ...
    @property
    def origin(self) -> tuple[str, ...]: ...


def layer_of(op: Named) -> str:
    return (*op.scope, op.name)[0]


def pass_of(op: Named) -> str:
    """Which of the `PASSES` of a training step it is in."""
    return "update" if "update" in op.origin else "backward" if "grad" in op.origin else "forward"
