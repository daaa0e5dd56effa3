"""The values of a graph's buffers while it runs."""

import weakref

import numpy as np

from tilepad.dtypes import Array
from tilepad.errors import InputError
from tilepad.host.transfer import gather, locate, scatter
from tilepad.limits import MAX_DENSE_ELEMENTS, check_limit
from tilepad.program import Buffer, Kind, Operand, buffers_of
from tilepad.views.boxes import Boxes
from tilepad.views.nodes import Leaf, View

_YES, _NO = np.ones((), bool), np.zeros((), bool)
_SMALL_ELEMENTS = 1 << 16
"""To find the elements of a view up to this size takes about as long as to move them."""


class Store:
    """Values, and which elements have one: reading any other is an error, never garbage."""

    def __init__(self) -> None:
        self._values: dict[Buffer, Array] = {}
        self._partly_set: dict[Buffer, Array] = {}
        self._found = weakref.WeakKeyDictionary[View, list[tuple[Buffer, Boxes]]]()
        """For the small views that have been read, since a loop reads them in every round."""

    def read(self, operand: Operand, reader: str) -> Array:
        """The operand's values, which will not change. `reader` names who wants them, for errors."""
        check_limit(operand.size, MAX_DENSE_ELEMENTS, f"values that {reader} reads")
        found = self._found.get(operand.view)
        for buffer in buffers_of(operand) if found is None else dict(found):
            if self._is_set(buffer) is not _YES and not self._are_set(operand, buffer):
                if buffer.kind is Kind.RESULT:
                    raise InputError(
                        f"{buffer.label} was never computed: "
                        "its op came after this run, or in a loop of no rounds"
                    )
                raise InputError(
                    f"{reader} needs elements of {buffer.label} that have no value. "
                    f"Give tp.run an array of shape {buffer.shape} for it, or write them first"
                )
        if isinstance(operand.view, Leaf) and operand.size:
            whole = self._array(operand.view.source)
            if whole.size == operand.size:
                whole.flags.writeable = False  # It is shared now, so a write must copy it first.
                return whole.reshape(operand.shape)
        if found is None and operand.size <= _SMALL_ELEMENTS:
            found = self._found[operand.view] = [*locate(operand.view, self._array, operand.dtype)]
        return gather(operand.view, self._array, operand.dtype, found)

    def write(self, operand: Operand, values: Array) -> None:
        """Store `values`, which must have the operand's shape and type, and keep hold of them."""
        if isinstance(operand.view, Leaf):
            self._values[operand.view.source] = np.asarray(values, order="C")
            self._partly_set.pop(operand.view.source, None)
            return
        buffers = buffers_of(operand)
        for buffer in buffers:
            if buffer not in self._values:
                check_limit(buffer.size, MAX_DENSE_ELEMENTS, f"values of {buffer.label}")
                self._values[buffer] = np.zeros(buffer.shape, buffer.dtype)
                self._partly_set[buffer] = np.zeros(buffer.shape, bool)
            elif not self._values[buffer].flags.writeable:
                self._values[buffer] = self._values[buffer].copy()
        scatter(operand.view, self._values.__getitem__, values)
        if not self._partly_set.keys().isdisjoint(buffers):
            marks = {b: self._partly_set.get(b, _YES.copy()) for b in buffers}
            scatter(operand.view, marks.__getitem__, np.ones(operand.shape, bool))
            for buffer in buffers:
                if marks[buffer].all():
                    self._partly_set.pop(buffer, None)

    def holds(self, buffer: Buffer) -> bool:
        return buffer in self._values

    def drop(self, buffer: Buffer) -> None:
        self._values.pop(buffer, None)

    def take(self, buffer: Buffer, other: "Store") -> None:
        """Share a buffer's values with another store, until either writes to them."""
        self._values[buffer] = other._values[buffer]
        self._values[buffer].flags.writeable = False
        if buffer in other._partly_set:
            self._partly_set[buffer] = other._partly_set[buffer].copy()

    def copy(self) -> "Store":
        twin = Store()
        for buffer in self._values:
            twin.take(buffer, self)
        return twin

    def _array(self, buffer: Buffer) -> Array:
        return self._values[buffer] if buffer.data is None else buffer.data

    def _is_set(self, buffer: Buffer) -> Array:
        known = buffer in self._values or buffer.data is not None
        return self._partly_set.get(buffer, _YES if known else _NO)

    def _are_set(self, operand: Operand, buffer: Buffer) -> bool:
        marks = gather(operand.view, lambda b: self._is_set(b) if b is buffer else _YES, _YES.dtype)
        return bool(marks.all())
