"""Ops. Each takes `name=` and, where it makes a new result, `mapping=`."""

from tilepad.ops.copying import copy, fill

__all__ = ["copy", "fill"]
