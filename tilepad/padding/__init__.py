"""The Padder hierarchy, widths and fill values."""

from tilepad.padding.padders import (
    EdgePadder,
    Padder,
    ReflectPadder,
    SymmetricPadder,
    ValuePadder,
    WrapPadder,
)

__all__ = ["EdgePadder", "Padder", "ReflectPadder", "SymmetricPadder", "ValuePadder", "WrapPadder"]
