"""Scheduling every message of a program's exchanges, for `detail="messages"`."""

import collections
import functools
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from tilepad.compiler.analysis import list_messages
from tilepad.compiler.lowering import lowering_key
from tilepad.compiler.messages import SizedMessage
from tilepad.compiler.sites import stages_of
from tilepad.errors import LimitError
from tilepad.limits import MAX_MESSAGES
from tilepad.planning.compiled import Compiled, SharedStep
from tilepad.program import Item, Loop, Op
from tilepad.views.boxes import Ints, ints
from tilepad_simulator import Exchange, Target, exchange

_StepKey: TypeAlias = tuple[tuple[Hashable, int], ...]
"""For each part of a step: the key of its op's lowering, and its place among that op's steps."""


class Scheduled(NamedTuple):
    """The exchange of one step."""

    tile_cycles: Ints
    """When each tile's ports have finished."""
    uses: dict[str, Ints]
    """The columns of an `Exchange`, and the `size_bytes` of the message in each row."""


def scheduled_exchanges(compiled: Compiled) -> list[Scheduled]:
    """One for each step, in the order of the program. Steps that are alike are scheduled once."""
    ops: dict[Hashable, Op] = {}
    counts: dict[_StepKey, int] = {}
    keys: list[_StepKey] = []
    places = collections.Counter[Op]()
    for step in _steps(compiled, compiled.program.body):
        parts = []
        for op, _ in step.parts:
            key = lowering_key(op, *compiled.layouts_and_plan(op))
            parts.append((key, places[op]))
            ops[key], places[op] = op, places[op] + 1
        keys.append(tuple(parts))
        counts[keys[-1]] = sum(part.messages for _, part in step.parts)
    _check(sum(counts.values()))

    @functools.cache
    def by_stage(key: Hashable) -> list[list[SizedMessage]]:
        stages, layouts = stages_of(ops[key], *compiled.layouts_and_plan(ops[key]))
        return [list_messages(stage, layouts, ops[key]) for stage in stages]

    # Where reads overlap, a multicast cuts the messages that were counted into more.
    listed, total = {}, 0
    for parts_key in counts:
        listed[parts_key] = [each for key, place in parts_key for each in by_stage(key)[place]]
        total += sum(len(each.message.receivers) or 1 for each in listed[parts_key])
        _check(total)
    found = {key: _scheduled(compiled.program.target, listed[key]) for key in listed}
    return [found[key] for key in keys]


def _steps(compiled: Compiled, body: Iterable[Item]) -> Iterator[SharedStep]:
    for item in compiled.steps(body):
        if not isinstance(item, Loop):
            yield item
        elif item.count:
            yield from _steps(compiled, item.body)


def _check(messages: int) -> None:
    if messages > MAX_MESSAGES:
        raise LimitError(
            f"the program has at least {messages:,} messages, which is past the limit of "
            f'{MAX_MESSAGES:,} for detail="messages". Simulate part of it, with outputs=, or '
            'all of it with detail="ports"'
        )


def _scheduled(target: Target, messages: list[SizedMessage]) -> Scheduled:
    found: Exchange = exchange(target, [each.message for each in messages])
    tile_cycles = np.zeros(target.num_tiles, np.int64)
    np.maximum.at(tile_cycles, found.tile, found.end_cycle)
    size_bytes = ints([each.size_bytes for each in messages])[found.message]
    return Scheduled(tile_cycles, found._asdict() | {"size_bytes": size_bytes})
