"""Pipelines, streams and loops, on the machine of test_links.py, where the times are given."""

import attrs
import numpy as np
import pytest

from tests.simulator.test_links import FOUR
from tilepad_simulator import HOST, LinkSpan, ProgramError, Repeat, Step, Transfer, period, run


def computing(ipu, cycles):
    return Step(compute_cycles=cycles * (np.arange(4) == ipu))


def moving(source, to, size_bytes=400, **options):
    return Step(transfers=[Transfer(source, to, size_bytes)], **options)


def test_two_transfers_take_turns_on_one_link():
    step = Step(transfers=[Transfer(0, 2, 400), Transfer(0, 2, 100)])
    timeline = run(FOUR, [step])
    # Both reach the link at 15 + 100. The first holds it for 200 and the second for 50.
    assert timeline.link_spans == ((LinkSpan("the link from IPU 0 to 2", 115, 365, 250),),)
    assert timeline.cycles == 365 + 30


PIPELINE = [computing(0, 990), moving(0, 1), computing(1, 1990), moving(1, 3), computing(3, 490)]


def test_a_three_stage_pipeline_runs_at_the_pace_of_its_slowest_stage():
    # With their syncs the stages take 1000, 2000 and 500, and the transfers 245 and 345.
    latency = 1000 + 245 + 2000 + 345 + 500
    pace = 245 + 2000 + 345  # IPU 1 takes part in both transfers.
    assert run(FOUR, PIPELINE).cycles == latency
    for rounds in (2, 3, 10**9):
        assert run(FOUR, [Repeat(rounds, PIPELINE)]).cycles == latency + (rounds - 1) * pace
    assert period(FOUR, iter(PIPELINE)) == pace


def test_an_empty_program_has_no_period():
    assert period(FOUR, []) == period(FOUR, [Step()]) == 0


def streamed(compute_cycles, **options):
    """Each transfer takes 1000 + 400, and each step 10 to sync."""
    return [
        moving(HOST, 0, buffers="in", **options),
        computing(0, compute_cycles - 10),
        moving(0, HOST, buffers="out", **options),
    ]


def test_a_stream_hides_behind_compute():
    timeline = run(FOUR, [Repeat(100, streamed(5000))])
    # Only the first transfer in and the last one out are not hidden.
    assert timeline.cycles == 1400 + 100 * (10 + 5000 + 10) + 1400
    assert timeline.phase_cycles == {"sync": 3000, "exchange": 2800, "compute": 499_000}
    assert [span.start_cycle for span in timeline.spans] == [1400, 1410, 6410]
    assert timeline.link_spans[2] == (LinkSpan("the link to the host", 7420, 7820, 400),)


def test_compute_hides_behind_a_stream():
    assert run(FOUR, [Repeat(100, streamed(500))]).cycles == 100 * 1400 + 520 + 1400


def test_a_stream_runs_only_two_frames_ahead():
    program = [computing(0, 99_990), Repeat(3, [moving(HOST, 0, buffers="in")])]
    # Two frames are waiting. The third sets out when the first has left its buffer.
    assert run(FOUR, program).cycles == 100_000 + 10 + 1400 + 10


def test_a_stream_waits_for_the_host_data_that_it_names():
    assert period(FOUR, streamed(5000, host_data=["state"])) == 1400 + 5020 + 1400
    on_two_ipus = [moving(0, HOST, host_data=["x"]), moving(HOST, 3, host_data=["x"])]
    assert run(FOUR, on_two_ipus).cycles == 10 + 1400 + 1400


def random_step(rng, ipus, grain):
    """With a coarse grain, many events fall in the same cycle."""
    ends = [
        rng.choice(range(HOST, ipus), 2, replace=False).tolist() for _ in range(rng.integers(4))
    ]
    busy = grain * rng.integers(1, 900 // grain, ipus) * (rng.random(ipus) < 0.3)
    return Step(
        compute_cycles=busy,
        transfers=[Transfer(*pair, grain * int(rng.integers(1, 900 // grain))) for pair in ends],
        off_chip=1,
        buffers=rng.choice([None, "a", "b"]),
        host_data=["x"] * (rng.random() < 0.2),
    )


def random_program(rng, ipus, grain, depth):
    """A program with loops, and the same unrolled."""
    looped, unrolled = [], []
    for _ in range(rng.integers(1, 4)):
        if depth and rng.random() < 0.6:
            count = int(rng.integers(0, 11))
            body, flat = random_program(rng, ipus, grain, depth - 1)
            looped, unrolled = [*looped, Repeat(count, body)], unrolled + flat * count
        else:
            step = random_step(rng, ipus, grain)
            looped, unrolled = [*looped, step], [*unrolled, step]
    return looped, unrolled


@pytest.mark.parametrize("seed", range(48))
def test_loops_take_exactly_as_long_as_unrolling(seed):
    target = attrs.evolve(FOUR, ipus=[2, 8][seed % 2])
    programs = random_program(np.random.default_rng(seed), target.ipus, [1, 20, 200][seed % 3], 2)
    a, b = (run(target, program) for program in programs)
    assert (a.cycles, a.phase_cycles) == (b.cycles, b.phase_cycles)
    np.testing.assert_array_equal(
        [a.exchange_cycles, a.compute_cycles], [b.exchange_cycles, b.compute_cycles]
    )


@pytest.mark.parametrize("lead", [-1, 1])
def test_a_stream_that_nearly_matches_the_compute_is_extrapolated_through_its_drift(lead):
    size_bytes, rounds = 10**8, 10**9
    transfer = 1000 + size_bytes
    body = [moving(HOST, 0, size_bytes, buffers="in"), computing(0, transfer + lead - 20)]
    # The quicker of the two gains a cycle a round. The slower sets the pace from the start.
    paces = transfer, transfer + lead
    assert run(FOUR, [Repeat(rounds, body)]).cycles == min(paces) + rounds * max(paces)
    assert period(FOUR, body) == max(paces)


@pytest.mark.parametrize("seed", range(12))
def test_loops_that_drift_take_exactly_as_long_as_unrolling(seed):
    rng = np.random.default_rng(seed)
    start, body = [computing(int(rng.integers(4)), 2000)], []
    for ipus in ([0, 1], [2]) if seed % 2 else ([0], [1], [2]):
        transfers = [Transfer(HOST, ipu, 100) for ipu in ipus]
        body += [Step(transfers=transfers, buffers=rng.choice([None, ipus[0]]), off_chip=1)]
        pace = 2500 if body[-1].buffers is not None else 1400  # Either way, about 2,500 a round.
        body += [computing(ipu, pace + int(rng.integers(60))) for ipu in ipus]
    a, b = run(FOUR, [*start, Repeat(100, body)]), run(FOUR, start + 100 * body)
    assert (a.cycles, a.phase_cycles) == (b.cycles, b.phase_cycles)
    np.testing.assert_array_equal(a.exchange_cycles, b.exchange_cycles)


def test_ipus_that_keep_different_paces_are_each_extrapolated():
    timeline = run(FOUR, [Repeat(10**12, [Step(compute_cycles=[7, 90, 0, 0])])])
    assert (timeline.cycles, timeline.compute_cycles[0]) == (100 * 10**12, 7 * 10**12)


def test_deep_loops_whose_units_never_begin_in_step_are_extrapolated():
    program = [computing(0, 4990)]
    for depth in range(32):
        program = [Repeat(2, [moving(HOST, 0, buffers=depth), computing(0, 4990), *program])]
    # Every transfer but the first is hidden. Level k, from 1, runs 2 ** k times.
    assert run(FOUR, program).cycles == 1400 + (2**33 - 2) * 5010 + 2**32 * 5000


def test_loops_that_take_too_long_to_count_are_refused():
    with pytest.raises(ProgramError, match="the limit is"):
        run(FOUR, [Repeat(10**15, [Repeat(10**15, [computing(0, 5)])])])
