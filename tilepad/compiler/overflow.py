"""Refusing a program that does not fit, and saying what would help."""

import numpy as np

from tilepad.compiler.memory import CATEGORIES, Memory
from tilepad.compiler.selection import Selection
from tilepad.errors import TileMemoryError
from tilepad.graph.program import live_result_bytes, with_runs
from tilepad_simulator import Target

_OCCUPANTS_LISTED = 4
_WAYS_OUT = {
    "buffers": "The step brings too much to this tile. Give its result compact blocks, as Blocks() "
    "does; let a conv, matmul or reduction plan itself, by giving it no mapping; and write a pool "
    "over a large window as a mean or a max",
    "padding": "Give the padded view MappingMethod.LOCAL, which stores no padding",
    "exchange code": "Choose mappings with longer rows, which are sent in fewer fragments",
}
_SPREAD = (
    "Spread the tensors over other tiles, with a mapping such as Blocks() or Linear(offset=...)"
)


def tensor_bytes(selection: Selection) -> int:
    """The most that variables, constants and live results take at once, however they are mapped."""
    live = live_result_bytes([op for op, _ in with_runs(selection.program)])
    return max(live, default=0) + selection.resident_bytes


def check_fits(selection: Selection, memory: Memory) -> None:
    target = memory.placement.target
    tile, capacity = int(np.argmax(memory.peak_bytes)), target.bytes_per_tile
    peak, step = int(memory.peak_bytes[tile]), int(memory.peak_steps[tile])
    if peak <= capacity:
        return
    if memory.records:
        when = f"in step {step}, {memory.records[step].facts.name!r}"
    elif ops := with_runs(selection.program):
        when = f"before step 0, {ops[0][0].name!r}"
    else:
        when = "before any step"
    occupants = (+memory.occupants(tile, step)).most_common()  # The + drops those of no bytes.
    listed = [f"{label} ({size:,} bytes)" for label, size in occupants[:_OCCUPANTS_LISTED]]
    if rest := occupants[_OCCUPANTS_LISTED:]:
        listed.append(f"and {len(rest):,} more ({sum(size for _, size in rest):,} bytes)")
    raise TileMemoryError(
        f"tile {tile} needs {peak:,} bytes {when}: {peak - capacity:,} more "
        f"than the {capacity:,} that it has. The largest occupants are {', '.join(listed)}. "
        f"{_way_out(selection, memory, tile)}. "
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


def _way_out(selection: Selection, memory: Memory, tile: int) -> str:
    target, needed = memory.placement.target, tensor_bytes(selection)
    if reason := too_large(needed, target):
        return f"But {reason}"
    # Blame what this tile has most of beyond an even share of the tensors.
    held = dict(zip(CATEGORIES, memory.by_category[:, tile].tolist(), strict=True))
    surplus = {category: held.pop(category) for category in _WAYS_OUT}
    surplus["tensors"] = sum(held.values()) - needed // target.num_tiles
    advice = _WAYS_OUT.get(max(surplus, key=surplus.__getitem__), _SPREAD)
    return f"{advice}. Or let tp.optimize search for mappings that fit"
