"""What bounds one step, in words; what to try; and how much that could win."""

import collections
from typing import TYPE_CHECKING, NamedTuple

from tilepad.compiler.bottleneck import Bottleneck
from tilepad.mapping import MappingMethod
from tilepad.program.primitive import OWNERS_COMPUTE
from tilepad.report.tables import format_bytes, format_share

if TYPE_CHECKING:
    from tilepad.report.step import StepProfile

_EVEN = 1.05
"""Work is even if no tile takes more than this many times the mean."""
_UNEVEN = 2
"""A tile that takes this many times the mean is worth spreading out."""
_NARROW_BYTES = 16
_REMEDIES = {
    "misalignment": (
        "it is misaligned: its stretches start or end inside words. If its rows do, try slack, as in "
        "Stored(multiples=...); if a slice, pad or block does, try another innermost axis, as in "
        "Stored(order=...). tp.optimize tries both"
    ),
    "transpose": (
        "that is a transpose, so try storing it as it is read, with Stored(order=...) and the "
        "innermost axis in whole vectors, or mapping the result Like it"
    ),
    "idle lanes": (
        "most of that is idle lanes of the matrix unit, which takes 32 bytes of input channels and "
        "8 or 16 output channels at once, so try channel counts that fill it"
    ),
}
_THROUGH_IO_TILES = (
    "the stream passes through the tiles set aside, so more of those would shorten this step"
)
_SHORT_REMEDIES = {
    "misalignment": "Align rows to words, with Stored(multiples=...) or Stored(order=...)",
    "transpose": "Store the operand as it is read, with Stored(order=...)",
    "idle lanes": "Choose channel counts that fill the matrix unit",
}
LARGER = "Give the planned ops more work to share out, as with a larger batch"
_NEARER = "Keep what a tile reads on that tile, with Like or Blocks"
_SAME_IPU = "Keep what a tile reads on its own IPU"
_GHOSTS = "Give operands ghost cells, or the layout of their result"
NARROWER = "Compute in float16"
IN_FLOATS = "Multiply in floats, if they hold the values"
MERGED = "Merge small steps, with fuse=True or more work in each"
FEWER_STREAMS = "Stream fewer bytes, in fewer streams"
_SPENT = {"no float32": NARROWER, "blocks": _NEARER, "ghost cells": _GHOSTS}
"""The remedy that each of a step's `traits` rules out."""
_NOTABLE_SHARE = 0.15


class Diagnosis(NamedTuple):
    words: str
    remedy: str = ""
    """What to try, in words that are the same for all steps that it would help; if anything would."""
    stake_cycles: int = 0
    """The most that it could save of one run."""


def diagnose(step: "StepProfile") -> Diagnosis:
    if not step.cycles:
        return Diagnosis("no tile has anything to do")
    found = step.bottleneck
    share = format_share(min(found.cycles, step.cycles), step.cycles)
    advice, remedy, stake_cycles = _advise(step)
    plan = f". Plan: {step.plan}" if step.plan else ""
    words = f"{_describe(found)}: {share} of this step; {advice}{_rest(step)}{plan}"
    return Diagnosis(words, remedy, min(stake_cycles, step.cycles))


def _rest(step: "StepProfile") -> str:
    """Arithmetic is no mapping's fault, so where it comes first, say what comes next."""
    parts = {
        "links": step.link_cycles,
        "the exchange": step.exchange_cycles - step.link_cycles,
        "gathering operands within tiles": step.copy_cycles,
    }
    notable = [
        f"{format_share(cycles, step.cycles)} on {part}"
        for part, cycles in parts.items()
        if cycles > _NOTABLE_SHARE * step.cycles and step.bottleneck.activity == "compute"
    ]
    return f". It also spends {' and '.join(notable)}" if notable else ""


def _describe(found: Bottleneck) -> str:
    what = f"{format_bytes(found.size_bytes)} of {found.what}"
    if _is_narrow(found):
        what += f" in {found.pieces:,} pieces"
    if found.activity in ("link", "host"):
        waits = f", and a tile waits for {found.pieces:,} messages" * (found.pieces > 1)
        return f"{found.what} carries {format_bytes(found.size_bytes)}{waits}"
    if found.activity == "copy" and not found.what:
        return f"tile {found.tile} gathers operands within its memory for {found.cycles:,} cycles"
    if found.activity in ("send", "receive") and not found.what:
        return f"tile {found.tile} exchanges for {found.cycles:,} cycles"
    return {
        "sync": f"sync, latency and start-up take {found.cycles:,} cycles",
        "send": f"tile {found.tile} sends {what}",
        "receive": f"tile {found.tile} receives {what}",
        "copy": f"tile {found.tile} copies {what} within its own memory",
        "fill": f"tile {found.tile} fills {what}",
        "compute": f"tile {found.tile} computes for {found.cycles:,} cycles",
    }[found.activity]


def _advise(step: "StepProfile") -> Diagnosis:
    """Its words are only the advice."""
    found = step.bottleneck
    if step.op == "all_reduce":
        return Diagnosis("a larger batch makes all-reduces count for less", LARGER, step.cycles)
    if step.host_bytes and not step.link_cycles:
        return Diagnosis(_THROUGH_IO_TILES)
    if found.activity == "sync":
        words = "the step is too small for its mapping to matter much"
        return Diagnosis(words, MERGED, found.cycles)
    if found.activity == "link" and "pipeline" in step.origin:
        words = "a stage waits while it hands a batch on"
        return Diagnosis(
            words, "Use replicas in place of a pipeline, if they fit", step.link_cycles
        )
    if found.activity == "link":
        words = "try a mapping that keeps what a tile reads on its own IPU"
        return Diagnosis(words, _SAME_IPU, step.link_cycles)
    if found.activity == "host":
        words = "each stream pays its latency, and then for its bytes"
        return Diagnosis(words, FEWER_STREAMS, step.link_cycles)
    if found.padding_method in (MappingMethod.ZERO, MappingMethod.EDGE):
        better = "EDGE or LOCAL" if found.padding_method is MappingMethod.ZERO else "LOCAL"
        remedy = f"Place the padding with MappingMethod.{better}"
        return Diagnosis(f"try MappingMethod.{better}", remedy, found.cycles)
    if found.activity == "compute" and "integer products" in step.traits:
        words = "integers multiply one at a time, so try a cast to floats, if they hold the values"
        return Diagnosis(words, IN_FLOATS, found.cycles)
    if found.cause:
        return Diagnosis(_REMEDIES[found.cause], _SHORT_REMEDIES[found.cause], found.cycles)
    return _advise_on_tiles(step, is_planned=_is_planned(step))


def _advise_on_tiles(step: "StepProfile", *, is_planned: bool) -> Diagnosis:
    found = step.bottleneck
    ratio = found.cycles / (found.mean_cycles or found.cycles)
    balance = f"that is {ratio:,.1f} times the mean tile"
    if found.idle_tiles and found.activity == "compute":
        verb = "tiles are" if found.idle_tiles > 1 else "tile is"
        balance += f", and {found.idle_tiles:,} {verb} idle"
    elif found.idle_tiles:
        balance += f", and {found.idle_tiles:,} of the tiles {found.activity} nothing"
    uneven_cycles = round(found.cycles - found.mean_cycles)
    spreading = (LARGER if is_planned else "Spread the work evenly over the tiles", uneven_cycles)
    if ratio > _UNEVEN:
        more = "" if is_planned else ", so try a mapping that spreads the load"
        return Diagnosis(balance + more, *spreading)
    if _is_narrow(found):
        words = "narrow pieces are slow to move, so try a layout with longer rows"
        return Diagnosis(words, "Choose a layout with longer rows", found.cycles)
    if found.activity in ("send", "receive") and is_planned:
        return Diagnosis("the plan spends this to spread the arithmetic", LARGER, found.cycles)
    if found.activity in ("send", "receive") and "blocks" in step.traits:
        words = "the tensors are in blocks already, so this is their halos"
        return Diagnosis(words)
    if found.activity in ("send", "receive"):
        words = "try a mapping that keeps more of what a tile reads on that tile, such as Like or Blocks"
        return Diagnosis(words, _NEARER, found.cycles)
    is_even = ratio <= _EVEN and not found.idle_tiles
    return (
        Diagnosis("the tiles share this work evenly") if is_even else Diagnosis(balance, *spreading)
    )


def stakes(step: "StepProfile") -> dict[str, int]:
    """The most that each remedy could save of one run: that for what bounds it, and for the rest."""
    found, is_planned = step.bottleneck, _is_planned(step)
    _, remedy, cycles = diagnose(step)
    at_stake = collections.Counter({remedy: cycles} if remedy else {})
    if found.activity == "compute":
        on_links = 0 if step.host_bytes else step.link_cycles
        at_stake[_SAME_IPU] += on_links
        at_stake[LARGER if is_planned else _NEARER] += step.exchange_cycles - on_links
        at_stake[_GHOSTS] += 0 if is_planned else step.copy_cycles
        at_stake[NARROWER] += round(min(found.mean_cycles, step.cycles)) // 2
    spent = {_SPENT.get(trait) for trait in step.traits}
    return {remedy: cycles for remedy, cycles in at_stake.items() if remedy not in spent}


def _is_planned(step: "StepProfile") -> bool:
    return step.plan not in ("", OWNERS_COMPUTE)


def _is_narrow(found: Bottleneck) -> bool:
    return found.pieces > 1 and found.size_bytes < _NARROW_BYTES * found.pieces
