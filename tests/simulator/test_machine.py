"""The machine alone. On WHAT_IF a sync is 10, a word 2, a fragment 3 and the latency 20."""

import attrs
import numpy as np
import pytest

from tests.what_if import WHAT_IF
from tilepad_simulator import Port, ProgramError, Span, Step, run

UNEVEN = Step(
    send=Port(words=[10, 0, 0, 0], fragments=[2, 0, 0, 0]),
    receive=Port(words=[0, 6, 4, 0], fragments=[0, 1, 1, 0]),
    compute_cycles=[0, 7, 50, 7],
)


@pytest.mark.parametrize(
    ("step", "phases"),
    [
        (Step(), (0, 0, 0)),  # Nothing to do, so no sync.
        (Step(compute_cycles=5), (10, 0, 5)),  # No traffic, so no latency.
        (Step(send=Port(words=8, fragments=1)), (10, 39, 0)),  # 16 + 3 + 20
        (Step(send=Port(words=8), receive=Port(words=9)), (10, 38, 0)),  # max(16, 18) + 20
        (UNEVEN, (10, 46, 50)),  # Tile 0 sends for 20 + 6 + 20; tile 2 computes.
    ],
)
def test_each_phase_lasts_as_long_as_its_slowest_tile(step, phases):
    timeline = run(WHAT_IF, [step])
    assert timeline.spans == (Span(0, *phases),)
    assert timeline.cycles == sum(phases)


def test_waiting_counts_as_sync():
    timeline = run(WHAT_IF, [UNEVEN])
    assert timeline.exchange_cycles.tolist() == [46, 35, 31, 0]  # 12 + 3 + 20; 8 + 3 + 20
    assert timeline.compute_cycles.tolist() == [0, 7, 50, 7]
    assert timeline.sync_cycles.tolist() == [60, 64, 25, 99]  # What is left of 106.


def test_a_step_starts_when_the_last_tile_ends_the_one_before():
    timeline = run(WHAT_IF, (Step(compute_cycles=np.roll([90, 0, 0, 0], i)) for i in range(3)))
    assert [span.start_cycle for span in timeline.spans] == [0, 100, 200]  # 10 + 90 each
    assert timeline.compute_cycles.tolist() == [90, 90, 90, 0]
    assert timeline.cycles == 300


@pytest.mark.parametrize(("rate", "cycles"), [(3, 27), (0.5, 60), (1000, 21)])
def test_a_port_takes_whole_cycles(rate, cycles):
    target = attrs.evolve(WHAT_IF, exchange_bytes_per_cycle=rate)
    (span,) = run(target, [Step(send=Port(words=5))]).spans
    assert span.exchange_cycles == cycles  # ceil(20 bytes / rate) + 20


def test_the_clock_is_exact_where_a_float_would_round():
    assert run(WHAT_IF, [Step(compute_cycles=2**53 + 1)]).cycles == 2**53 + 11


def test_an_empty_program_takes_no_time():
    timeline = run(WHAT_IF, [])
    assert (timeline.cycles, timeline.spans) == (0, ())


@pytest.mark.parametrize("counts", [-1, 1.5, [[1, 2, 3, 4]], [1, -2, 3, 4], "1"])
def test_impossible_counts_are_refused(counts):
    with pytest.raises(ProgramError, match="whole number"):
        Step(compute_cycles=counts)


def test_counts_for_another_number_of_tiles_are_refused():
    with pytest.raises(ProgramError, match=r"3 tiles.* 4"):
        run(WHAT_IF, [Step(compute_cycles=[1, 2, 3])])
