"""Refusing a program that does not fit, and saying what would help."""

from tilepad.compiler.memory import CATEGORIES, Memory
from tilepad.errors import TileMemoryError
from tilepad.program import Kind, Program, buffers_of
from tilepad.program.program import loops_in
from tilepad.views.boxes import Ints
from tilepad_simulator import Target

_OCCUPANTS_LISTED = 4
_WAYS_OUT = {
    "buffers": "The step brings too much to this tile. Give its result compact blocks, as Blocks() "
    "does, or let a conv, matmul, pool or reduction plan itself, by giving it no mapping",
    "padding": "Give the padded view MappingMethod.LOCAL, which stores no padding",
    "exchange code": "Choose mappings with longer rows, which are sent in fewer fragments",
    "vertex state": "Use fewer ops or vertices: a loop holds the state of its ops only once",
}
_SPREAD = (
    "Spread the tensors over other tiles, with a mapping such as Blocks() or Linear(offset=...)"
)


def overflow_error(program: Program, memory: Memory) -> TileMemoryError:
    """For a program that does not fit."""
    capacity = program.target.bytes_per_tile
    step, held = max(enumerate(memory.by_step()), key=lambda pair: pair[1].sum(axis=0).max())
    tile, peak = int(held.sum(axis=0).argmax()), int(held.sum(axis=0).max())
    if memory.steps:
        when = f"in step {step}, {memory.steps[step][0].name!r}"
    elif program.runs:
        when = f"before step 0, {next(iter(program.runs)).name!r}"
    else:
        when = "before any step"
    occupants = (+memory.occupants(tile, step)).most_common()  # The + drops those of no bytes.
    listed = [f"{label} ({size:,} bytes)" for label, size in occupants[:_OCCUPANTS_LISTED]]
    if rest := occupants[_OCCUPANTS_LISTED:]:
        listed.append(f"and {len(rest):,} more ({sum(size for _, size in rest):,} bytes)")
    return TileMemoryError(
        f"tile {tile} needs {peak:,} bytes {when}: {peak - capacity:,} more "
        f"than the {capacity:,} that it has. The largest occupants are {', '.join(listed)}. "
        f"{_about_carries(program, memory, tile, peak - capacity)}"
        f"{_way_out(program, tile, held[:, tile])}. "
        "tp.simulate(..., allow_overflow=True) gives a profile regardless"
    )


def too_large(size_bytes: int, target: Target) -> str | None:
    """What to say, if the tensors alone are more than the target holds."""
    ipus = -(-size_bytes // (target.tiles_per_ipu * target.bytes_per_tile))
    if ipus <= target.ipus:
        return None
    return (
        f"no mapping can fit, since the tensors alone take {size_bytes:,} bytes: use at least "
        f"{ipus:,} IPUs, a narrower dtype or smaller tensors"
    )


def _about_carries(program: Program, memory: Memory, tile: int, excess_bytes: int) -> str:
    """If the variables that begin loops take as much of the tile as it lacks."""
    firsts = (buffers_of(*loop.carry.first) for loop in loops_in(program.body))
    kept = {buffer for buffers in firsts for buffer in buffers if buffer.kind is Kind.VARIABLE}
    size_bytes = sum(int(memory.layouts.bytes_per_tile(buffer)[tile]) for buffer in kept)
    if size_bytes < excess_bytes or not memory.steps:
        return ""
    return (
        f"The variables that are a loop's first carry take {size_bytes:,} of those bytes, beside the "
        "carry itself: to hold them only once, update them in place, as with out=. "
    )


def _way_out(program: Program, tile: int, by_category: Ints) -> str:
    target, needed = program.target, max(program.held_bytes)
    if reason := too_large(needed, target):
        return f"But {reason}"
    if program.beside_io_tiles and tile not in program.beside_io_tiles.tiles:
        return (
            "It is set aside for streams. Give the Graph more io_tiles, or leave that argument out"
        )
    # Blame what this tile has most of beyond an even share of the tensors.
    held = dict(zip(CATEGORIES, by_category.tolist(), strict=True))
    surplus = {category: held.pop(category) for category in _WAYS_OUT}
    surplus["tensors"] = sum(held.values()) - needed // target.num_tiles
    advice = _WAYS_OUT.get(max(surplus, key=surplus.__getitem__), _SPREAD)
    return f"{advice}. Or let tp.optimize search for mappings that fit"
