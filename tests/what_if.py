"""The chip that all hand-worked cycle counts use, so that refitting a preset changes none."""

import attrs

from tilepad_simulator import Target

WHAT_IF = attrs.evolve(
    Target.mk2(tiles_per_ipu=4),
    name="what-if",
    clock_hz=1e9,
    workers=2,
    datapath_bytes=8,
    copy_startup_cycles=200,
    stretch_startup_cycles=6,
    short_move_cycles=2,
    sub_word_move_cycles=5,
    sync_cycles=10,
    exchange_latency_cycles=20,
    exchange_bytes_per_cycle=2,
    exchange_word_bytes=4,
    exchange_fragment_cycles=3,
)
