"""Schedules worked by hand. A message holds a port for its words and 1 for its fragment, and takes
59 cycles to arrive within a column of 92 tiles."""

import itertools

import numpy as np
import pytest

from tilepad_simulator import (
    HOST,
    Message,
    ProgramError,
    Repeat,
    Step,
    Target,
    booking,
    exchange,
    run,
)

MK2 = Target.mk2()


def times(*messages, target=MK2):
    """For each message: when it passes each of its ports, the sender's first."""
    found, spans = exchange(target, messages), [[] for _ in messages]
    for message, start, end in zip(found.message, found.start_cycle, found.end_cycle, strict=True):
        spans[message].append((start, end))
    return spans


def test_many_to_one_queue_at_the_receiver():
    # Each holds tile 0 for 99 + 1 cycles, so they leave at 0, 100 and 200. The last ends at 359.
    assert times(*(Message(sender, (0,), 99) for sender in (2, 4, 6))) == [
        [(0, 100), (59, 159)],
        [(100, 200), (159, 259)],
        [(200, 300), (259, 359)],
    ]


def test_a_tile_sends_and_receives_at_once():
    assert times(Message(0, (2,), 99), Message(2, (0,), 99)) == [[(0, 100), (59, 159)]] * 2


def test_a_multicast_waits_for_all_its_receivers_and_is_sent_once():
    # Tile 2 has most to do, 100 + 50, and takes its first message. Tile 4 takes its short one.
    # Tile 4 is idle from 20 and tile 0 from the start, but the multicast leaves only at 100.
    assert times(Message(6, (2,), 99), Message(8, (4,), 19), Message(0, (2, 4), 49)) == [
        [(0, 100), (59, 159)],
        [(0, 20), (59, 79)],
        [(100, 150), (159, 209), (159, 209)],
    ]


def test_a_sender_whose_receiver_is_busy_sends_something_else_meanwhile():
    # Tile 2 takes tile 6's message first. Tile 0 fills the wait with its second: 0 to 30.
    assert times(Message(6, (2,), 99), Message(0, (2,), 9), Message(0, (4,), 29)) == [
        [(0, 100), (59, 159)],
        [(100, 110), (159, 169)],
        [(0, 30), (59, 89)],
    ]


def test_a_pair_takes_what_both_receive_over_its_shared_bus():
    # Tiles 2 and 3 take 100 words in 50 + 1 cycles, which end as the last word comes: 101 + 59.
    # So the second sender starts at 51, and 200 words have arrived by 51 + 101 + 59.
    assert times(Message(4, (2, 3), 100), Message(6, (2, 3), 100)) == [
        [(0, 101), (109, 160), (109, 160)],
        [(51, 152), (160, 211), (160, 211)],
    ]
    # Tiles 1 and 2 are of two pairs, so they take 2 x 101 + 59.
    assert times(Message(4, (1, 2), 100), Message(6, (1, 2), 100))[1][1] == (160, 261)
    # One receiver without its partner slows the whole transmission; the sender's own partner does not.
    assert times(Message(4, (2, 3, 6), 100))[0][1] == (59, 160)
    assert times(Message(4, (2, 3, 5), 100))[0][1] == (109, 160)


def test_a_nearer_sender_is_held_back_until_a_farther_ones_tail_has_passed():
    # Four columns add 49 cycles, so the first passes from 108 to 208. The second leaves at 208 - 59.
    assert times(Message(4 * 92, (0,), 99), Message(2, (0,), 99)) == [
        [(0, 100), (108, 208)],
        [(149, 249), (208, 308)],
    ]


def test_a_farther_sender_starts_early_so_that_the_switch_is_free():
    # The first passes from 59 to 159, and the second leaves at 159 - 108.
    assert times(Message(2, (0,), 99), Message(4 * 92, (0,), 99))[1] == [(51, 151), (159, 259)]


def test_near_senders_fill_the_time_that_a_far_ones_words_are_on_their_way():
    # Eight columns add 98 cycles. The near messages end at 59 + 2 x 40, before the far one comes.
    assert times(Message(8 * 92, (0,), 9), Message(2, (0,), 39), Message(4, (0,), 39)) == [
        [(0, 10), (157, 167)],
        [(0, 40), (59, 99)],
        [(40, 80), (99, 139)],
    ]


@pytest.mark.parametrize("seed", range(5))
def test_rounds_stay_whole_though_their_messages_differ_a_little(seed):
    """Eight tiles send to each other in seven rounds, none of which takes over 1,002 + 1 cycles."""
    rng = np.random.default_rng(seed)
    rounds = itertools.product(range(1, 8), range(8))
    messages = [Message(t, ((t + k) % 8,), int(rng.integers(1000, 1003))) for k, t in rounds]
    assert exchange(MK2, messages).end_cycle.max() <= 7 * 1003 + 59


@pytest.mark.parametrize("most_gaps", [2, 64])
def test_a_booking_takes_the_first_gap_that_its_port_remembers(monkeypatch, most_gaps):
    monkeypatch.setattr(booking, "_MOST_GAPS", most_gaps)
    rng, ports, busy = np.random.default_rng(0), [booking.Bookings() for _ in range(4)], set()
    for _ in range(80):
        uses = [(ports[i], *rng.integers(1, [30, 8]).tolist()) for i in rng.permutation(4)[:2]]
        taken = [(port, delay + i) for port, delay, cycles in uses for i in range(cycles)]
        clear = [t for t in range(1000) if busy.isdisjoint((p, t + i) for p, i in taken)]
        departure = booking.book(uses)
        assert departure in (clear[:1] if most_gaps == 64 else clear)
        busy |= {(port, departure + i) for port, i in taken}


def test_columns_form_a_ring_on_each_chip():
    assert times(Message(15 * 92, (0,), 9)) == [[(0, 10), (72, 82)]]  # 59 + 12.25, rounded up.
    assert times(Message(1472 + 8 * 92, (0,), 9), target=Target.mk2(2)) == [[(0, 10), (59, 69)]]


def test_the_host_has_no_port():
    found = times(Message(HOST, (0,), 9), Message(HOST, (2,), 9), Message(0, (), 9))
    assert found == [[(59, 69)], [(59, 69)], [(0, 10)]]


def test_a_step_takes_its_scheduled_time_in_every_round():
    step = Step(scheduled_cycles=[100, 159], compute_cycles=[7, 0])
    timeline = run(Target.mk2(tiles_per_ipu=2), [Repeat(1000, [step])])
    assert timeline.phase_cycles == {"sync": 90_000, "exchange": 159_000, "compute": 7000}
    assert timeline.exchange_cycles.tolist() == [100_000, 159_000]


@pytest.mark.parametrize(
    "ends", [(0, (0,)), (0, (1, 1)), (0, (1472,)), (-2, (0,)), (0, (HOST,)), (HOST, ())]
)
def test_a_message_that_joins_no_tiles_is_refused(ends):
    with pytest.raises(ProgramError, match="different tiles of 1,472"):
        exchange(MK2, [Message(*ends, 1)])


def test_a_negative_size_is_refused():
    with pytest.raises(ProgramError, match="whole number >= 0"):
        exchange(MK2, [Message(0, (1,), -1)])
