"""The values of a graph's buffers while it runs."""

import numpy as np

from tilepad.dtypes import Array
from tilepad.errors import InputError
from tilepad.graph import Tensor
from tilepad.graph.buffer import Buffer, Kind
from tilepad.graph.program import buffers_of
from tilepad.host.transfer import gather, scatter
from tilepad.limits import MAX_DENSE_ELEMENTS, check_limit
from tilepad.views.nodes import Leaf

_YES, _NO = np.ones((), bool), np.zeros((), bool)


class Store:
    """Values, and which elements have one: reading any other is an error, never garbage."""

    def __init__(self) -> None:
        self._values: dict[Buffer, Array] = {}
        self._partly_set: dict[Buffer, Array] = {}

    def read(self, tensor: Tensor, reader: str) -> Array:
        """The tensor's values, which will not change. `reader` names who wants them, for errors."""
        check_limit(tensor.size, MAX_DENSE_ELEMENTS, f"values of {tensor.label}")
        for buffer in buffers_of(tensor):
            if self._is_set(buffer) is not _YES and not self._are_set(tensor, buffer):
                if buffer.kind is Kind.RESULT:
                    raise InputError(
                        f"{buffer.label} was never computed: "
                        "its op came after this run, or in a loop of no rounds"
                    )
                raise InputError(
                    f"{reader} needs elements of {buffer.label} that have no value. "
                    f"Give tp.run an array of shape {buffer.shape} for it, or write them first"
                )
        if isinstance(tensor.view, Leaf) and tensor.size:
            whole = self._array(tensor.view.source)
            if whole.size == tensor.size:
                whole.flags.writeable = False  # It is shared now, so a write must copy it first.
                return whole.reshape(tensor.shape)
        return gather(tensor.view, self._array, tensor.dtype)

    def write(self, tensor: Tensor, values: Array) -> None:
        """Store `values`, which must have the tensor's shape and type, and keep hold of them."""
        if isinstance(tensor.view, Leaf):
            self._values[tensor.view.source] = np.asarray(values, order="C")
            self._partly_set.pop(tensor.view.source, None)
            return
        buffers = buffers_of(tensor)
        for buffer in buffers:
            if buffer not in self._values:
                check_limit(buffer.size, MAX_DENSE_ELEMENTS, f"values of {buffer.label}")
                self._values[buffer] = np.zeros(buffer.shape, buffer.dtype)
                self._partly_set[buffer] = np.zeros(buffer.shape, bool)
            elif not self._values[buffer].flags.writeable:
                self._values[buffer] = self._values[buffer].copy()
        scatter(tensor.view, self._values.__getitem__, values)
        if not self._partly_set.keys().isdisjoint(buffers):
            marks = {b: self._partly_set.get(b, _YES.copy()) for b in buffers}
            scatter(tensor.view, marks.__getitem__, np.ones(tensor.shape, bool))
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

    def _are_set(self, tensor: Tensor, buffer: Buffer) -> bool:
        marks = gather(tensor.view, lambda b: self._is_set(b) if b is buffer else _YES, _YES.dtype)
        return bool(marks.all())
