"""A program as immutable data: ops, each a primitive applied to views of buffers."""

from tilepad.program.buffer import Assignment, Buffer, Follow, Kind, Rule
from tilepad.program.layouts import Layouts
from tilepad.program.operand import Operand, buffers_of
from tilepad.program.primitive import Delivery, Op, Primitive, Stage, Work
from tilepad.program.program import Carry, Item, Loop, Program

__all__ = [
    "Assignment", "Buffer", "Carry", "Delivery", "Follow", "Item", "Kind", "Layouts", "Loop",
    "Op", "Operand", "Primitive", "Program", "Rule", "Stage", "Work", "buffers_of",
]  # fmt: skip
