"""Connected components."""

from collections.abc import Hashable, Iterable
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def partition(groups: Iterable[Iterable[T]]) -> list[list[T]]:
    """Merge groups that share a member, until none do."""
    part_of: dict[T, list[T]] = {}
    for group in groups:
        met = {id(part): part for part in (part_of.setdefault(m, [m]) for m in group)}
        largest, *others = sorted(met.values(), key=len, reverse=True)
        for part in others:
            largest += part
            part_of.update(dict.fromkeys(part, largest))
    return list({id(part): part for part in part_of.values()}.values())
