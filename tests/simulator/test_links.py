"""Several IPUs, worked by hand.

On FOUR a cycle is a nanosecond. A sync is 10, and 5 more for each hop. A transfer starts in 100,
takes 30 a hop, and moves 4 bytes a cycle inside a card and 2 between cards. The host link starts
in 1000 and moves 1 byte a cycle.

    0 - 2
    |   |
    1 - 3
"""

import itertools

import attrs
import pytest

from tests.what_if import WHAT_IF
from tilepad_simulator import HOST, Port, ProgramError, Step, Transfer, links, run

FOUR = attrs.evolve(
    WHAT_IF,
    ipus=4,
    tiles_per_ipu=1,
    sync_hop_seconds=5e-9,
    link_latency_seconds=100e-9,
    link_hop_seconds=30e-9,
    link_message_trips=2,
    card_link_bytes_per_second=4e9,
    link_bytes_per_second=2e9,
    host_latency_seconds=1e-6,
    host_bytes_per_second=1e9,
)


def sending(*pairs):
    return Step(transfers=[Transfer(source, to, 400) for source, to in pairs])


@pytest.mark.parametrize(
    ("pairs", "cycles"),
    [
        ([(0, 1)], 245),  # 15 + 100 + 30 + 400 / 4
        ([(0, 2)], 345),  # 15 + 100 + 30 + 400 / 2
        ([(0, 3)], 380),  # 20 + 100 + 2 * 30 + 200: the slower link sets the pace.
        ([(0, 2), (2, 0)], 345),  # Each direction is a link of its own.
        ([(0, 2), (1, 3)], 345),  # Nothing is shared.
        ([(0, 2), (0, 3)], 380),  # The second crosses to 1 first.
        ([(0, 1), (0, 3)], 380),  # It does that on links of its own.
        ([(1, 3), (0, 3)], 550),  # They share 1 -> 3, so the second waits until 320.
        ([(HOST, 0)], 1410),  # 10 + 1000 + 400
        ([(HOST, 0), (HOST, 3)], 1810),  # They share the host link.
        ([(HOST, 0), (3, HOST)], 1410),
    ],
)
def test_transfers(pairs, cycles):
    assert run(FOUR, [sending(*pairs)]).cycles == cycles


@pytest.mark.parametrize(
    ("transfer", "cycles"),
    [
        (Transfer(0, 1, 400, most_messages=3), 665),  # 15 + 130 + 2 * 260
        (Transfer(0, 1, 800, most_messages=3), 665),  # The bytes pass while tiles wait.
        (Transfer(0, 1, 4000, most_messages=3), 1145),  # 15 + 130 + 4000 / 4
        (Transfer(0, 1, 400, most_messages=99), 925),  # It waits three times at most.
        (Transfer(0, 3, 400, most_messages=3), 820),  # 20 + 160 + 2 * 320
    ],
)
def test_a_tile_waits_for_each_further_message(transfer, cycles):
    assert run(FOUR, [Step(transfers=[transfer])]).cycles == cycles


def test_independent_ipus_overlap_until_data_joins_them():
    first, second = Step(compute_cycles=[500, 0, 0, 0]), Step(compute_cycles=[0, 300, 0, 0])
    assert run(FOUR, [first, second]).cycles == 510
    timeline = run(FOUR, [first, second, sending((1, 0)), Step(compute_cycles=[0, 0, 600, 0])])
    assert [span.start_cycle for span in timeline.spans] == [0, 0, 510, 0]
    assert timeline.cycles == 755  # 510 + 245
    assert timeline.phase_cycles == {"sync": 25, "exchange": 230, "compute": 500}


def test_a_link_is_still_busy_with_an_earlier_step_of_other_ipus():
    timeline = run(attrs.evolve(FOUR, ipus=8), [sending((0, 6)), sending((2, 4))])
    assert timeline.spans[1].start_cycle == 0
    assert timeline.spans[1].end_cycle == 580  # 2 -> 4 is held from 150 to 350; + 200 + 30


@pytest.mark.parametrize("ipus", [2, 3, 7, 16])
def test_routes_are_shortest_ways_along_the_ladder(ipus):
    target = attrs.evolve(FOUR, ipus=ipus)
    for source, to in itertools.permutations(range(ipus), 2):
        hops = [link[:2] for link in links.route(target, Transfer(source, to, 1)).busy_cycles]
        assert [source, *(b for _, b in hops)] == [*(a for a, _ in hops), to]
        assert all(b < ipus and (abs(a - b) == 2 or a // 2 == b // 2) for a, b in hops)
        assert len(hops) == abs(source // 2 - to // 2) + (source + to) % 2
        if (source + to) % 2 and source ^ 1 < ipus:
            assert hops[0] == (source, source ^ 1)


def test_latency_grows_with_distance_and_pairs_share_words():
    target = attrs.evolve(WHAT_IF, exchange_column_cycles=2.5)
    port = Port(words=[10, 10, 10, 0], paired_words=[10, 4, 0, 0], columns=[0, 0, 3, 0])
    assert run(target, [Step(receive=port)]).exchange_cycles.tolist() == [30, 36, 48, 0]


@pytest.mark.parametrize("pair", [(0, 0), (0, 4), (HOST, HOST), (-2, 0)])
def test_a_transfer_needs_two_real_ends(pair):
    with pytest.raises(ProgramError, match="does not join"):
        run(FOUR, [sending(pair)])
