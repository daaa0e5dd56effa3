"""What the planners share: a candidate, and the estimate by which candidates are put in order.

An estimate takes rough counts for the busiest tile, and prices them with the simulator's formulas.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import attrs
import numpy as np

from tilepad.dtypes import Array
from tilepad.mapping.storage import Storage
from tilepad.program import Buffer, Layouts, Op
from tilepad.program.layouts import Part
from tilepad.views.boxes import Ints, ints
from tilepad.views.nodes import View, unpadded
from tilepad.views.resolve import sources
from tilepad_simulator import Port, Target, costs

_CODE_WEIGHT = 8
"""Assumed: a plan may be this many percent slower for each percent of a tile that it saves in code."""


@attrs.frozen
class Room:
    """What the rest of a program leaves to one op's plan."""

    held_share: float
    """The size of the program's tensors, over the memory of one IPU."""
    memory_share: float
    """The most of a tile's memory that the plan's buffers may take."""
    code_share: float
    """What is kept free of each tile for the exchange code of other ops."""
    code_bytes: float
    """This op's fair part of a tile for its own code, which stays there for the whole program."""
    feeds_product: bool
    """Whether a later conv or matmul reads what comes of this op's result."""
    is_hurried: bool
    """Whether the program has so many ops to plan that each trusts its estimates."""

    def weighed(self, cycles: Any, code_bytes: Any, target: Target) -> Any:
        """A plan's cycles, and more for code beyond its fair part."""
        beyond = np.maximum(code_bytes - self.code_bytes, 0) / target.bytes_per_tile
        return cycles * (1 + _CODE_WEIGHT * beyond)


@attrs.frozen(eq=False)
class Request:
    """An op to plan, and all that its plan may depend on."""

    op: Op
    layouts: Layouts
    """Where its buffers are. For those that are `free`, this is only a guess."""
    free: Mapping[Buffer, Storage | None]
    """The buffers that it is to lay out, each with its storage if that is not left to it."""
    room: Room
    follows_plan: bool
    """If not, the result has a mapping of its own, and the plan only lays out inputs."""


class Candidate(NamedTuple):
    estimate: float
    plan: Any
    wishes: Mapping[Buffer | None, Part]
    """Where the plan would have buffers."""


def step_estimate(
    target: Target, compute_cycles: Ints, words: Any = 0, fragments: Any = 0, paired_words: Any = 0
) -> Array:
    """The cycles of a step, for each candidate, from what its busiest tile receives and computes.

    Its fragments are taken to be of one length, so that it has no wait.
    """
    counts = (ints(np.ceil(each)) for each in (words, fragments, paired_words))
    port = Port(**dict(zip(("words", "fragments", "paired_words"), counts, strict=True)))
    packing = target.copy_startup_cycles * (port.words > 0)
    return np.asarray(
        target.sync_cycles + costs.exchange_cycles(target, port) + packing + compute_cycles
    )


def words_in(target: Target, size_bytes: Any) -> Array:
    return np.asarray(np.ceil(size_bytes / target.exchange_word_bytes))


def shifting_estimate(view: View, itemsize: int, layouts: Layouts) -> float:
    """The cycles for each element that gathering a view spends on stretches that start inside words.

    About half of them are shifted. Where the cause is the cuts between blocks, neighbours share
    words, so one worker writes the start of each.
    """
    target, storage = layouts.target, layouts.storage_of(view)
    word = target.exchange_word_bytes
    if itemsize >= word or storage.innermost is None:
        return 0
    per_word = target.short_move_cycles * (storage.lengths[storage.innermost] * itemsize % word > 0)
    for layout in (layouts[buffer] for buffer in sources(unpadded(view))[:1]):
        if layout.is_blocks and (layout.cuts[-1][:-1] * itemsize % word).any():
            words = np.diff(layout.cuts[-1]).mean() * itemsize / word
            serial = min(1, costs.SERIAL_WORDS * target.workers / words)
            per_word = (
                target.short_move_cycles + serial * target.workers * target.sub_word_move_cycles
            )
    return float(per_word / 2 * itemsize / word)
