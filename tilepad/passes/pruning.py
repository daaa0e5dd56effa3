"""Dropping what no output depends on."""

from collections.abc import Iterable, Sequence

import attrs

from tilepad.program import Buffer, Item, Loop, Program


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
            known = None
            while item.count and known != len(needed):  # A round may need what the last wrote.
                known, inner = len(needed), _needed_part(item.body, needed)
            kept += [Loop(item.count, inner)] if item.count and inner else []
        elif needed.intersection(item.writes):
            needed.update(item.reads, item.writes)
            kept.append(item)
    return tuple(reversed(kept))
