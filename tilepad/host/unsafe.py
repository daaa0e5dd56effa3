"""All that knows how an array lies in memory, makes a pointer, or is atomic; `vectors` builds on it.

A kernel that takes typed arrays is compiled again for each dtype, rank and order, and Numba has no
type for `bfloat16` or a swapped byte order. So the kernels work on addresses. Asking NumPy for one
(`array.ctypes.data`) takes as long as half a small pad, so a kernel is given the array as a plain
Python object, and reads the address out of it. That assumes:

- An address is 64 bits.
- The first field of NumPy's `PyArrayObject`, after Python's header, is the address of the array's
  first element. `PyArray_DATA` is compiled into every NumPy extension, so this cannot easily change.

`_check_assumptions` tries them when this file is loaded. Nothing checks bounds: a kernel must be
given NumPy arrays, of the shapes and strides that its table was made for.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, intrinsic, models, register_model, unbox

from tilepad.dtypes import Array
from tilepad.errors import TilepadError
from tilepad.jit import direct, inline, kernel

_DATA_OFFSET = object.__basicsize__
BYTE, WORD = ir.IntType(8), ir.IntType(64)

BOARD_WORDS = 32
"""A *board* is the memory through which threads share the parts of one job."""
_UNCLAIMED, _FINISHED, JOB = 0, 64, 128  # Byte offsets in a board, a cache line apart.


class _Object(types.Opaque):  # type: ignore[misc]
    """Numba's type for a Python object that a kernel is handed as a bare pointer."""


register_model(_Object)(models.OpaqueModel)
unbox(_Object)(lambda _, pointer, context: NativeValue(pointer))
_OBJECT = _Object("python_object")


@functools.cache
def taking_arrays(function: Any) -> Callable[..., Any]:
    """Compile a kernel whose parameters are each an `int`, or an array to give to `data_of`."""
    parameters = inspect.signature(function).parameters.values()
    kinds = tuple(types.int64 if p.annotation is int else _OBJECT for p in parameters)
    return direct(function).compile(kinds)  # type: ignore[no-any-return]


@functools.cache
def code_of(function: Any) -> int:
    """Compile a helper that takes `int`s and returns nothing, and give its address, for `call`."""
    kinds = (types.int64,) * len(inspect.signature(function).parameters)
    direct(function).compile(kinds)
    compiled = direct(function).overloads[kinds]
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


@intrinsic  # type: ignore[untyped-decorator]
def call(_: Any, code: Any, arguments: Any) -> Any:
    """Call the helper at an address with a tuple. Called by name, it would be compiled in again."""
    kinds = types.UniTuple(types.int64, len(arguments))

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        helper = pointer(builder, args[0], context.call_conv.get_function_type(types.none, kinds))
        given = cgutils.unpack_tuple(builder, args[1])
        context.call_conv.call_function(builder, helper, types.none, kinds, given)

    return types.void(types.int64, kinds), codegen


def address_of(array: Array) -> int:
    """`data_of`, for Python. It holds for as long as the array lives."""
    return int(taking_arrays(_address_of)(array))


@kernel
def _address_of(array: Array) -> int:
    return int(data_of(array))


@intrinsic  # type: ignore[untyped-decorator]
def data_of(_: Any, array: Any) -> Any:
    """The address of an array's first element."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        field = builder.add(builder.ptrtoint(args[0], WORD), WORD(_DATA_OFFSET))
        return builder.load(pointer(builder, field))

    return types.int64(_OBJECT), codegen


def pointer(builder: Any, address: Any, item: Any = WORD) -> Any:
    return builder.inttoptr(address, item.as_pointer())


def _pointer_to(name: str) -> Any:
    """An intrinsic that turns an address into a pointer to the type `name`, to be indexed."""
    kind = types.CPointer(getattr(types, name))

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(kind))

    return intrinsic(lambda _, address: (kind(types.int64), codegen))


words_at, float32s_at, float64s_at = map(_pointer_to, ["int64", "float32", "float64"])


@intrinsic  # type: ignore[untyped-decorator]
def move(_: Any, target: Any, to: Any, source: Any, at: Any, size: Any) -> Any:
    """Copy `size` bytes from `source + at` to `target + to`. A constant size is one instruction."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        ends = [builder.gep(pointer(builder, args[i], BYTE), [args[i + 1]]) for i in (0, 2)]
        cgutils.raw_memcpy(builder, *ends, args[4], 1)

    return types.void(*[types.int64] * 5), codegen


def _atomic(operation: str) -> Any:
    """An intrinsic that changes the word at an address in one step, and returns what it was."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw(operation, pointer(builder, args[0]), args[1], "seq_cst")

    return intrinsic(lambda _, address, value: (types.int64(types.int64, types.int64), codegen))


_add, _exchange = _atomic("add"), _atomic("xchg")


@intrinsic  # type: ignore[untyped-decorator]
def _observe(_: Any, address: Any) -> Any:
    """Load a word that another thread may be changing."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(pointer(builder, args[0]), "acquire", 8)

    return types.int64(types.int64), codegen


@inline
def offer(board: int, parts: int) -> None:
    """Offer parts of a job. A thread that claims one sees all that this thread has written."""
    _exchange(board + _UNCLAIMED, parts)


@inline
def claim(board: int) -> int:
    """Take a part, if the result is above 0: it is how many were on offer."""
    return int(_add(board + _UNCLAIMED, -1)) if _observe(board + _UNCLAIMED) > 0 else 0


@inline
def finish(board: int) -> None:
    _add(board + _FINISHED, 1)


@inline
def wait_for(board: int, parts: int) -> None:
    """Spin until so many parts are finished, and clear the count for the next job."""
    while _observe(board + _FINISHED) < parts:
        pass
    _exchange(board + _FINISHED, 0)


def _check_assumptions() -> None:
    probe = np.arange(4)[::-1]  # A view, so that its first element is not the start of its memory.
    if np.dtype(np.intp).itemsize != 8 or address_of(probe) != probe.ctypes.data:
        raise TilepadError(
            f"tilepad's kernels cannot find the data of an array of NumPy {np.__version__}; "
            "they need a 64-bit CPython, and arrays that are laid out as in NumPy 2"
        )


_check_assumptions()
