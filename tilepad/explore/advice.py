"""What to try on a model. Each piece of advice needs its evidence in the profile, and quotes it."""

import math
from collections.abc import Iterator, Sequence

from tilepad.dtypes import FLOAT32
from tilepad.explore.costed import Costed
from tilepad.explore.training import TrainingStep
from tilepad.graph import Tensor
from tilepad.primitives.contraction import Contraction
from tilepad.program import Buffer, buffers_of
from tilepad.report.tables import format_bytes, format_share
from tilepad_simulator.kernels import Number, macs_per_cycle
from tilepad_simulator.target import MAX_IPUS

_NOTABLE_SHARE = 0.1
"""Of the cycles, or of the bytes that a tile lacks: less is not worth a line."""
_SHORT_STEP = 30
"""Assumed: in a step of fewer start-ups than this, much of the time does not grow with the batch."""

_Advice = Iterator[tuple[str, str]]
"""What to try, and why."""


def advice_for(
    whole: Costed, inputs: Sequence[Tensor], batch: int, step: TrainingStep | None
) -> dict[str, str]:
    state = buffers_of(*step.optimizer_state.values()) if step else ()  # No dtype narrows it.
    resident = {b for b in whole.compiled.program.buffers if b.is_resident}.difference(state)
    resident_bytes, advice = sum(b.size_bytes for b in resident), {}
    wide_bytes = sum(b.size_bytes for b in resident if b.dtype == FLOAT32)
    if 2 * wide_bytes > resident_bytes and whole.profile.cycles:
        wide = f"{format_bytes(wide_bytes)} of weights and inputs"
        advice["dtype=float16"] = f"it halves what tiles hold and exchange, such as {wide}"
    if whole.profile.fits:
        return advice | dict(_for_speed(whole))
    samples = -(-batch // whole.compiled.program.copies)  # Those of one replica.
    input_bytes = sum(b.size_bytes for b in buffers_of(*inputs)) * samples // max(1, batch)
    weight_bytes = resident_bytes - input_bytes
    state_bytes = sum(b.size_bytes for b in state)
    if step:  # No batch is so small that these shrink.
        weight_bytes += state_bytes + sum(
            g.size * g.dtype.itemsize for g in step.gradients.values()
        )
    advice |= dict(_without_state(whole, state))
    return advice | dict(_to_fit(whole, weight_bytes, samples, is_training=bool(step)))


def _without_state(whole: Costed, state: Sequence[Buffer]) -> _Advice:
    """If that would free a good part of what the fullest tile lacks."""
    layouts, peak_bytes = whole.compiled.memory.layouts, whole.profile.peak_bytes
    tile = int(peak_bytes.argmax()) % layouts.target.num_tiles  # Replicas are all alike.
    freed_bytes = sum(int(layouts.bytes_per_tile(buffer)[tile]) for buffer in state)
    if freed_bytes > _NOTABLE_SHARE * (peak_bytes.max() - layouts.target.bytes_per_tile):
        size = format_bytes(sum(buffer.size_bytes for buffer in state))
        yield "optimizer=sgd", f"Adam's state takes {size}, and SGD has none"


def _for_speed(whole: Costed) -> _Advice:
    program, profile, target = whole.compiled.program, whole.profile, whole.compiled.program.target
    narrow, wide = (
        macs_per_cycle(target, Number.FLOAT16, sums) for sums in (Number.FLOAT16, Number.FLOAT32)
    )
    arithmetic_cycles = sum(
        runs * op.primitive.least_cycles(op, target, target.num_tiles)
        for op, runs in program.runs.items()
        if isinstance(op.primitive, Contraction)
        and (op.inputs[0].dtype.name, op.primitive.partials) == ("float16", Number.FLOAT32)
    )
    if narrow > wide and arithmetic_cycles > _NOTABLE_SHARE * profile.cycles:
        share, rate = format_share(arithmetic_cycles, profile.cycles), f"{narrow / wide:.2g}x"
        why = f"multiply-adds take at least {share} of the cycles, and would be {rate} as quick"
        yield "partials=float16", why

    steps, peak_bytes = sum(step.runs for step in profile.steps), int(profile.peak_bytes.max())
    startup = target.sync_cycles + target.exchange_latency_cycles + target.kernel_startup_cycles
    if (
        0 < profile.cycles < _SHORT_STEP * startup * steps
        and 2 * peak_bytes < target.bytes_per_tile
    ):
        why = f"the mean step lasts only {profile.cycles // steps:,} cycles"
        yield "a larger batch", f"{why}, and every tile is under half full"
    if not program.fuses and steps > 1:
        yield "fuse=True", f"each of the {steps:,} steps has its own sync and start-up"


def _to_fit(whole: Costed, weight_bytes: int, batch: int, *, is_training: bool) -> _Advice:
    program, profile, target = whole.compiled.program, whole.profile, whole.compiled.program.target
    capacity, ipu_bytes = target.bytes_per_tile, target.bytes_per_tile * target.tiles_per_ipu
    held_bytes = max(program.held_bytes)
    weights = "the weights and what trains them" if is_training else "the weights"
    if batch > 1 and weight_bytes + (held_bytes - weight_bytes) / batch < ipu_bytes * target.ipus:
        yield "a smaller batch", f"{weights} take only {format_bytes(weight_bytes)} in all"

    if profile.target.ipus > target.ipus and weight_bytes > ipu_bytes / 2:
        yield (
            "split=pipeline",
            f"each replica holds all {format_bytes(weight_bytes)} of {weights}",
        )
        return
    if (ipus := math.ceil(held_bytes / ipu_bytes) * program.copies) > profile.target.ipus:
        held, room = format_bytes(held_bytes * program.copies), format_bytes(ipu_bytes)
        what = f"{ipus:,} or more IPUs" if ipus <= MAX_IPUS else "a smaller model"
        yield what, f"tensors alone take {held}, and an IPU has {room}"
        return
    tile = profile.peak_bytes.argmax()
    buffer_bytes, share = profile.memory_bytes["buffers"][tile], program.memory_share / 4
    has_products = any(isinstance(op.primitive, Contraction) for op in program.runs)
    if has_products and buffer_bytes > max(share * capacity, profile.peak_bytes[tile] - capacity):
        why = f"buffers take {format_bytes(buffer_bytes)} of the fullest tile"
        yield f"memory_share={share:.2g}", f"{why}, and less in more rounds"
    mean = f"the mean tile needs {format_bytes(profile.peak_bytes.mean())}"
    if profile.peak_bytes.mean() <= capacity:
        yield "optimize", f"{mean}, so a more even mapping may fit"
    yield "more IPUs", f"{mean}, which more tiles would share"
