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
from tilepad_simulator import Port, Target, costs


@attrs.frozen(eq=False)
class Request:
    """An op to plan, and all that its plan may depend on."""

    op: Op
    layouts: Layouts
    """Where its buffers are. For those that are `free`, this is only a guess."""
    free: Mapping[Buffer, Storage | None]
    """The buffers that it is to lay out, each with its storage if that is not left to it."""
    held_share: float
    """The size of the program's tensors, over the memory of one IPU."""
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
    """The cycles of a step, for each candidate, from what its busiest tile receives and computes."""
    counts = (ints(np.ceil(each)) for each in (words, fragments, paired_words))
    port = Port(**dict(zip(("words", "fragments", "paired_words"), counts, strict=True)))
    return target.sync_cycles + costs.exchange_cycles(target, port) + compute_cycles


def words_in(target: Target, size_bytes: Any) -> Array:
    return np.asarray(np.ceil(size_bytes / target.exchange_word_bytes))
