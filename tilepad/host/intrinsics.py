"""Raw memory for Numba kernels.

Working on addresses lets one compiled kernel serve every dtype, rank, order and byte order, so
nothing is compiled twice and a call spends no time on working out its arguments' types.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_WORD = ir.IntType(64)


def _pointer(builder: Any, address: Any, item: Any = _WORD) -> Any:
    return builder.inttoptr(address, item.as_pointer())


def pointer_to(name: str) -> Any:
    """An intrinsic that turns an address into a pointer to the type `name`, to be indexed."""
    pointer = types.CPointer(getattr(types, name))

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(pointer))

    return intrinsic(lambda _, address: (pointer(types.int64), codegen))


words_at = pointer_to("int64")


@intrinsic  # type: ignore[untyped-decorator]
def move(_: Any, target: Any, to: Any, source: Any, at: Any, size: Any) -> Any:
    """Copy `size` bytes from `source + at` to `target + to`. A constant size is one instruction."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        byte = ir.IntType(8)
        ends = [builder.gep(_pointer(builder, args[i], byte), [args[i + 1]]) for i in (0, 2)]
        cgutils.raw_memcpy(builder, *ends, args[4], 1)
        return context.get_dummy_value()

    return types.void(*[types.int64] * 5), codegen


@intrinsic  # type: ignore[untyped-decorator]
def fetch_add(_: Any, address: Any, amount: Any) -> Any:
    """Add to a word atomically, and return what it was."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw("add", _pointer(builder, args[0]), args[1], "seq_cst")

    return types.int64(types.int64, types.int64), codegen


@intrinsic  # type: ignore[untyped-decorator]
def publish(_: Any, address: Any, value: Any) -> Any:
    """Store a word so that a thread which sees it also sees all earlier stores."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store_atomic(args[1], _pointer(builder, args[0]), "release", 8)
        return context.get_dummy_value()

    return types.void(types.int64, types.int64), codegen


@intrinsic  # type: ignore[untyped-decorator]
def observe(_: Any, address: Any) -> Any:
    """Load a word that another thread may be changing."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(_pointer(builder, args[0]), "acquire", 8)

    return types.int64(types.int64), codegen
