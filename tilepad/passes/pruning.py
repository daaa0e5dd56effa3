"""Dropping what no output depends on."""

from collections.abc import Iterable, Sequence

import attrs

from tilepad.program import Buffer, Carry, Item, Loop, Program, buffers_of


def prune(program: Program, outputs: Iterable[Buffer]) -> Program:
    """Only the ops and buffers that `outputs` depend on. Those then last to the end."""
    wanted = frozenset(outputs)
    needed = set(wanted)
    body = _needed_part(program.body, needed)
    buffers = tuple(buffer for buffer in program.buffers if buffer in needed)
    return attrs.evolve(program, buffers=buffers, body=body, outputs=wanted)


def _needed_part(body: Sequence[Item], needed: set[Buffer]) -> tuple[Item, ...]:
    """The items that write what is `needed`, which grows by what they read."""
    kept: list[Item] = []
    for item in reversed(body):
        if isinstance(item, Loop):
            kept += _needed_loop(item, needed) if item.count else []
        elif needed.intersection(item.writes):
            needed.update(item.reads, item.writes)
            kept.append(item)
    return tuple(reversed(kept))


def _needed_loop(loop: Loop, needed: set[Buffer]) -> list[Loop]:
    """The loop, with only the ops and carries that are needed, if there are any."""
    known, carry = None, loop.carry
    while known != len(needed):  # A round may need what the last wrote.
        known, body = len(needed), _needed_part(loop.body, needed)
        slots = zip(carry.first, carry.current, carry.next, strict=True)
        kept = [slot for slot in slots if slot[1] in needed]
        needed.update(buffers_of(*(following for _, _, following in kept)))
        if loop.until and (body or kept):
            needed.update(buffers_of(loop.until))
    carry = Carry(*zip(*kept, strict=True))
    needed.update(buffers_of(*carry.first))
    return [attrs.evolve(loop, body=body, carry=carry)] if body or kept else []
