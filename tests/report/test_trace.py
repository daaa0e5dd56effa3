"""`save_trace`, against Chrome's trace event format and against the profile."""

import json
from collections import Counter

import pytest

import tilepad as tp
from tests.report.samples import HOSTILE_NAMES, KINDS, layers, sample

PHASES = ("sync", "exchange", "compute")
REQUIRED = {
    "X": {"name": str, "pid": int, "tid": int, "ts": int | float, "dur": int | float},
    "C": {"name": str, "pid": int, "ts": int | float, "args": dict},
    "M": {"name": str, "pid": int, "args": dict},
}
every_kind = pytest.mark.parametrize("kind", KINDS)


@pytest.fixture
def events_of(tmp_path):
    def read(profile):
        profile.save_trace(tmp_path / "trace.json")
        text = (tmp_path / "trace.json").read_text("utf-8")
        document = json.loads(text, parse_constant=pytest.fail)  # JSON has no NaN.
        assert document["displayTimeUnit"] in ("ms", "ns")
        return document["traceEvents"]

    return read


def tracks(events):
    """By the name of each track, its slices as (start, stop, name) in nanoseconds, outer ones first."""
    names = {(e["pid"], e["tid"]): e["args"]["name"] for e in events if e["name"] == "thread_name"}
    found = {name: [] for name in names.values()}
    for event in (e for e in events if e["ph"] == "X"):
        start = round(1000 * event["ts"])
        piece = start, start + round(1000 * event["dur"]), event["name"]
        found[names[event["pid"], event["tid"]]].append(piece)
    return {name: sorted(pieces, key=lambda p: (p[0], -p[1])) for name, pieces in found.items()}


def nanoseconds(profile, cycles):
    return pytest.approx(cycles * 1e9 / profile.target.clock_hz, abs=1)


@every_kind
def test_every_event_has_the_keys_of_its_type(events_of, kind):
    events = events_of(sample(kind))
    for event in events:
        for key, kind_of_value in REQUIRED[event["ph"]].items():
            assert isinstance(event[key], kind_of_value), event
        assert min(event.get("ts", 0), event.get("dur", 0)) >= 0
    ipus = [name for name in tracks(events) if not name.startswith("the link ")]
    assert ipus == [f"IPU {i}" for i in range(sample(kind).target.ipus)]
    (process,) = (e["args"]["name"] for e in events if e["name"] == "process_name")
    assert "simulated" in process


@every_kind
def test_slices_nest_on_each_track_and_the_last_ends_with_the_program(events_of, kind):
    profile, end = sample(kind), 0
    for pieces in tracks(events_of(profile)).values():
        stops = []
        for start, stop, name in pieces:
            stops = [open_until for open_until in stops if open_until > start]
            assert stop <= min(stops, default=stop)
            assert len(stops) == (name in PHASES)
            stops.append(stop)
            end = max(end, stop)
    assert end == nanoseconds(profile, profile.cycles)


@pytest.mark.parametrize("kind", ["4 tiles", "what-if", "plans"])
def test_on_one_ipu_the_slices_are_the_steps_and_their_phases_in_turn(events_of, kind):
    profile, expected, now = sample(kind), [], 0
    for step in profile.steps:
        expected.append((now, now + step.cycles, step.name))
        for phase in PHASES:
            if cycles := getattr(step, f"{phase}_cycles"):
                expected.append((now, now + cycles, phase))
                now += cycles
    assert tracks(events_of(profile))["IPU 0"] == [
        (nanoseconds(profile, start), nanoseconds(profile, stop), name)
        for start, stop, name in expected
    ]


def test_each_ipu_shows_only_its_own_steps_and_they_may_overlap(events_of):
    found = tracks(events_of(sample("overlapping IPUs")))
    first, second = (
        [p for p in pieces if p[2] not in PHASES] for pieces in (found["IPU 0"], found["IPU 1"])
    )
    assert [p[2] for p in first + second] == ["long", "across", "short", "across"]
    assert first[0][0] == second[0][0] == 0


def test_a_link_shows_the_steps_that_use_it_within_their_exchange(events_of):
    found = tracks(events_of(sample("overlapping IPUs")))
    (link,) = (name for name in found if name.startswith("the link "))
    ((start, stop, name),) = found[link]
    exchange = [piece for piece in found["IPU 0"] if piece[2] == "exchange"][-1]
    assert name == "across"
    assert exchange[0] < start < stop < exchange[1]


def test_a_loop_is_drawn_once_with_its_count_and_no_time_goes_missing(events_of):
    profile = sample("loops")
    slices = [e for e in events_of(profile) if e["ph"] == "X" and e["name"] not in PHASES]
    slices = [e for e in slices if e["tid"] == 1]  # The IPU's track.
    names = Counter(e["name"] for e in slices)
    runs = {e["name"]: e["args"].get("runs") for e in slices}
    expected = {"in": 1, "outer": 3, "inner": 150, "out": 1}
    assert {name: (names[name], runs[name]) for name in expected} == {
        name: (1, count) for name, count in expected.items()
    }
    assert sum(e["args"]["cycles"] for e in slices) == profile.cycles


def test_a_counter_follows_the_fullest_tile(events_of):
    profile = sample("4 tiles")
    counts = [(1000 * e["ts"], e["args"]["bytes"]) for e in events_of(profile) if e["ph"] == "C"]
    assert counts == [(nanoseconds(profile, s.start_cycle), s.peak_bytes) for s in profile.steps]
    assert max(size for _, size in counts) == profile.peak_bytes.max()


@pytest.mark.parametrize("name", [HOSTILE_NAMES[1], "back\\slash\n\0", "名前"], ids=ascii)
def test_names_come_through_unchanged(events_of, name):
    assert tracks(events_of(tp.simulate(layers(name=name))))["IPU 0"][0][2] == name
