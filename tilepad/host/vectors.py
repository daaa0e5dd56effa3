"""Shuffles, as LLVM instructions. Numba has no way to spell a vector.

A *shuffle* loads one vector of the input, and stores a vector that holds its bytes, and those of
fill values, in any order:

    input      a b c d e f . .        Two rows of three.
    order      1 0 1 2 1 4 3 4
    result     b a b c b e d e

A *paired* shuffle has no fill values, and loads half a vector more instead. It suits a row whose padding
comes from its other end. Nothing here checks bounds.
"""

import contextlib
import itertools
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from tilepad.host.table import CACHE_LINE
from tilepad.host.unsafe import BYTE, WORD, pointer


def _best_instruction() -> tuple[str | None, int]:
    triple, _, features = cpu_target.target_context.codegen().magic_tuple()
    if "+avx512vbmi" in features.split(","):
        return "llvm.x86.avx512.permvar.qi.512", 64
    if "+ssse3" in features.split(","):
        return "llvm.x86.ssse3.pshuf.b.128", 16
    return (
        "llvm.aarch64.neon.tbl1.v16i8" if triple.startswith(("aarch64-", "arm64-")) else None
    ), 16


INSTRUCTION, VECTOR_BYTES = _best_instruction()
"""What picks bytes out of a vector on this processor, if anything does, and that vector's size."""

HALF_BYTES = VECTOR_BYTES // 2

FLAG_BITS = 1 if VECTOR_BYTES == 64 else 8
"""AVX-512 chooses between two vectors by a bit for each byte, and the others by a byte's top bit."""

SOURCE, SECOND_SOURCE, BYTES, TAKEN = range(4)
ORDER = TAKEN + VECTOR_BYTES * FLAG_BITS // 64
"""The words of a shuffle: the offsets to load from, and how many of the bytes that it stores are right.
Where `TAKEN` has a flag, `ORDER` has a place in the vector. Elsewhere it has the byte itself or, if the
shuffle is paired, a place in the half."""
SHUFFLE_WORDS = ORDER + VECTOR_BYTES // 8

_PREFETCH_BYTES = 1024
_LOOP_SIZES = (*range(7), 9, 13, 20)  # A loop for every count would take seconds to compile.
MOST_HELD = _LOOP_SIZES[-1]
"""The most shuffles that `repeat_shuffles` takes."""


class _Shuffle(NamedTuple):
    """The words of a shuffle, in registers."""

    sources: tuple[Any, Any]
    size: Any
    taken: Any
    order: Any


@intrinsic  # type: ignore[untyped-decorator]
def shuffle(_: Any, row: Any, is_paired: Any, source: Any, second: Any, target: Any) -> Any:
    """Run the shuffle whose words are at the address `row`, on the vectors at these addresses."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        row, source, second, target = (pointer(builder, args[i], BYTE) for i in (0, 2, 3, 4))
        held = _load(builder, row)
        with builder.if_else(args[1]) as (paired, single):
            with paired:
                _run(builder, held, [source, second], target)
            with single:
                _run(builder, held, [source], target)
        _prefetch(builder, source)

    return types.void(types.int64, types.boolean, *[types.int64] * 3), codegen


@intrinsic  # type: ignore[untyped-decorator]
def repeat_shuffles(
    _: Any,
    is_paired: Any,
    rows: Any,
    count: Any,
    source: Any,
    target: Any,
    times: Any,
    step: Any,
    pitch: Any,
) -> Any:
    """Run `count` shuffles so many `times`, moving the source on by `step`, the target by `pitch`.

    Loading a shuffle's words takes as long as running it, so these loops hold them in registers.
    """

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.function.attributes.add("optsize")  # To unroll the loops would only cost time.
        with builder.if_else(args[0]) as (paired, single):
            with paired:
                _write_loops(builder, 2, *args[1:])
            with single:
                _write_loops(builder, 1, *args[1:])

    return types.void(types.boolean, *[types.int64] * 7), codegen


@intrinsic  # type: ignore[untyped-decorator]
def spare_vectors(_: Any) -> Any:
    """The address of three vectors on the stack, which last until the calling kernel returns."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(cgutils.alloca_once(builder, BYTE, 3 * VECTOR_BYTES), WORD)

    return types.int64(), codegen


def _write_loops(builder: Any, loads: int, rows: Any, count: Any, *args: Any) -> None:
    """The loops of `repeat_shuffles`, for shuffles that each load so many vectors."""
    done = builder.append_basic_block()
    switch = builder.switch(count, done)
    for fewer, most in itertools.pairwise(_LOOP_SIZES):
        builder.position_at_end(builder.append_basic_block())
        for case in range(fewer + 1, most + 1):
            switch.add_case(case, builder.block)
        _write_loop(builder, loads, fewer + 1, most, rows, count, *args)
        builder.branch(done)
    builder.position_at_end(done)


def _write_loop(builder: Any, loads: int, least: int, most: int, *args: Any) -> None:
    """The loop for any count from `least` to `most`."""
    rows, count, source, target, times, step, pitch = args
    rows, source, target = (pointer(builder, at, BYTE) for at in (rows, source, target))
    is_used = [builder.icmp_signed("<", WORD(i), count) for i in range(most)]
    held, places = [], [WORD(0)]
    for i in range(most):
        offset = WORD(8 * SHUFFLE_WORDS * i)
        offset = offset if i < least else builder.select(is_used[i], offset, WORD(0))
        held.append(_load(builder, builder.gep(rows, [offset])))
        places.append(builder.add(places[i], held[i].size))
    with cgutils.for_range(builder, times) as loop, contextlib.ExitStack() as branches:
        origin = builder.gep(source, [builder.mul(loop.index, step)])
        to = builder.gep(target, [builder.mul(loop.index, pitch)])
        for i, each in enumerate(held):
            if i >= least:
                branches.enter_context(builder.if_then(is_used[i]))
            sources = [builder.gep(origin, [offset]) for offset in each.sources[:loads]]
            _run(builder, each, sources, builder.gep(to, [places[i]]))
            if i * VECTOR_BYTES % CACHE_LINE == 0:
                _prefetch(builder, sources[0])


def _load(builder: Any, row: Any) -> _Shuffle:
    def field(word: int, kind: Any) -> Any:
        at = builder.gep(row, [WORD(8 * word)])
        return builder.load(builder.bitcast(at, kind.as_pointer()), align=1)

    bits = field(TAKEN, ir.IntType(VECTOR_BYTES * FLAG_BITS))
    flags = builder.bitcast(bits, ir.VectorType(ir.IntType(FLAG_BITS), VECTOR_BYTES))
    taken = builder.icmp_signed("<", flags, flags.type(None))
    order = field(ORDER, ir.VectorType(BYTE, VECTOR_BYTES))
    return _Shuffle(
        (field(SOURCE, WORD), field(SECOND_SOURCE, WORD)), field(BYTES, WORD), taken, order
    )


def _run(builder: Any, held: _Shuffle, sources: list[Any], target: Any) -> None:
    vector = held.order.type
    kind = ir.FunctionType(vector, [vector, vector])
    pick = cgutils.get_or_insert_function(builder.module, kind, INSTRUCTION)
    whole, others = _bytes_at(builder, sources[0], VECTOR_BYTES), held.order
    if len(sources) > 1:
        half = _bytes_at(builder, sources[1], HALF_BYTES)
        lanes = ir.VectorType(ir.IntType(32), VECTOR_BYTES)([*range(VECTOR_BYTES)])
        others = builder.call(pick, [builder.shuffle_vector(half, half.type(None), lanes), others])
    result = builder.select(held.taken, builder.call(pick, [whole, held.order]), others)
    builder.store(result, builder.bitcast(target, vector.as_pointer()), align=1)


def _bytes_at(builder: Any, at: Any, count: int) -> Any:
    return builder.load(builder.bitcast(at, ir.VectorType(BYTE, count).as_pointer()), align=1)


def _prefetch(builder: Any, at: Any) -> None:
    """A hint, which loads nothing and cannot fault. Wrapped rows mislead the processor's own."""
    flags = [ir.IntType(32)(flag) for flag in (0, 3, 1)]  # For reading, into every cache, as data.
    kind = ir.FunctionType(ir.VoidType(), [at.type, *(flag.type for flag in flags)])
    hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(hint, [builder.gep(at, [WORD(_PREFETCH_BYTES)]), *flags])
