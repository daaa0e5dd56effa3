"""A profile's details, against the profile's own figures and against plain NumPy."""

import copy
import gc
import json
import pickle
import weakref

import attrs
import numpy as np
import pytest

import tilepad as tp
from tests.fusing.programs import random_program
from tests.internals import program_of
from tests.machines.test_on_ipus import LAYERS, chain
from tests.report.samples import KINDS, SMALL, layers, sample
from tests.report.test_version_1 import SAVED
from tilepad.errors import FormatError, InputError, LabelError
from tilepad.explore.costed import costed
from tilepad.mapping import Blocks, Like, Stored
from tilepad.report import detailing, owed


def assert_adds_up(profile):
    details, tiles = profile.details, range(profile.target.num_tiles)
    traffic = np.zeros_like(profile.traffic_between_tiles)
    for i, (step, own) in enumerate(zip(profile.steps, details.steps, strict=True)):
        peaks, traffic = step.by_tile["peak_bytes"], traffic + step.runs * own.traffic
        held, parts = own.buffer_bytes + sum(details.overhead_bytes.values()), own.fullest_parts
        for each in details.variables:
            if each.first_step <= i <= each.last_step:
                held += each.bytes_per_tile * [each.is_live(i, parts[tile]) for tile in tiles]
        np.testing.assert_array_equal(held, peaks)
        by_category = dict.fromkeys(step.memory_bytes, 0)
        for each in details.live(i, peaks.argmax()):
            by_category[each.category] += each.size_bytes
        assert by_category == step.memory_bytes
    np.testing.assert_array_equal(traffic, profile.traffic_between_tiles)
    details.check(len(tiles), len(profile.steps))


@pytest.mark.parametrize("seed", range(8))
def test_details_add_up_in_fused_programs_with_loops_and_streams(seed):
    assert_adds_up(tp.simulate(random_program(seed, fuse=seed % 4 > 0)[0]))


@pytest.mark.parametrize("seed", range(3))
def test_details_add_up_on_some_of_the_ipus(seed):
    rng = np.random.default_rng(seed)
    sites = [[None, 0, 2, (1, 2)][i] for i in rng.integers(4, size=4)]
    graph, _ = chain(tp.Target.mk2(3, 4), rng.choice([*LAYERS], 3), sites, fuse=seed > 0)
    assert_adds_up(tp.simulate(graph))


def streaming(io_tiles):
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=8), io_tiles=io_tiles)
    frames = graph.add_host_tensor((16, 16))
    with graph.repeat(0):
        tp.ops.stream_in(frames)
    with graph.repeat(5):
        tp.ops.stream_out(tp.ops.stencil(tp.pad(tp.ops.stream_in(frames), 1), np.ones((3, 3))))
    return graph


def test_details_add_up_with_streams_in_the_background():
    assert_adds_up(tp.simulate(streaming(2)))


@pytest.mark.parametrize("kind", KINDS)
def test_details_add_up_and_load_back_equal(kind, tmp_path):
    assert_adds_up(profile := sample(kind))
    profile.save(tmp_path / "saved")
    assert tp.Profile.load(tmp_path / "saved").details == profile.details


def stencil(size, mapping, target=SMALL, **padding):
    graph = tp.Graph(target)
    x = graph.add_variable((size, size), "float32", name="x", mapping=mapping)
    with graph.naming("smooth"):
        y = tp.ops.stencil(tp.pad(x, 1, **padding), np.ones((3, 3)), name="y", mapping=Like(x))
        tp.ops.relu(tp.ops.relu(y, name="a"), name="b")
    return graph, x, y


def test_variables_are_as_worked_by_hand():
    profile = tp.simulate(stencil(8, Blocks((2, 2)), mapping_method="ZERO")[0])
    frame = profile.to_pandas("variable")
    padding = frame[frame.category == "padding"]
    assert (set(padding.name), padding.bytes.sum()) == ({"padding for x"}, 4 * (100 - 64))
    own = frame.drop(padding.index)[["name", "category", "scope", "first_step", "last_step"]]
    assert own.values.tolist() == [
        ["x", "variables", ("smooth",), 0, 2],
        ["y", "results", ("smooth",), 0, 1],
        ["a", "results", ("smooth",), 1, 2],
        ["b", "results", ("smooth",), 2, 2],
    ]
    x = frame.iloc[0]
    assert (x["shape"], x["dtype"], x.tiles, x.most_bytes_on_a_tile) == ((8, 8), "float32", 4, 64)
    assert x.mapping.startswith("on 4 of 4 tiles")
    live = profile.details.live(step=2, tile=3)
    assert {each.name for each in live if each.variable is not None} == {"x", "a", "b"}


@pytest.mark.parametrize(
    ("storage", "slack", "ghosts"),
    [
        ({}, [0, 0], [0, 0]),
        ({"multiples": {1: 4}}, [3 * 3, 3 * 3], [0, 0]),
        ({"group": (1, 2)}, [3, 3], [0, 0]),
        ({"halo": 1}, [0, 0], [5 * 7 - 15] * 2),
        ({"halo": (1, 0), "multiples": {1: 4}}, [5 * 3, 5 * 3], [2 * 5, 2 * 5]),
        ({"halo": (1, 0), "multiples": {0: 4}}, [0, 2 * 5], [2 * 5, 2 * 5]),
    ],
    ids=str,
)
def test_slack_and_ghost_cells_are_told_apart(storage, slack, ghosts):
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=2))
    tp.ops.sum(graph.add_variable((6, 5), "float32", mapping=Stored(Blocks((2, 1)), **storage)))
    details = tp.simulate(graph).details
    x = details.variables[0]
    assert (x.slack_bytes_per_tile // 4).tolist() == slack
    assert (x.ghost_bytes_per_tile // 4).tolist() == ghosts
    assert (x.bytes_per_tile // 4 - slack - ghosts).tolist() == [15, 15]
    picture = details.steps[0].tensors[0].placed.storage_picture
    assert (picture is None) == (not storage)
    for mark, counts in (("slack", slack), ("ghost cells", ghosts)) if picture else ():
        if "group" not in storage:  # A plane has only the last group.
            marked = picture.tiles[picture.marks.get(mark, False)].ravel()
            assert np.bincount(marked, minlength=2).tolist() == counts


@pytest.mark.parametrize(("size", "side"), [(8, 2), (100, 2), (600, 12), (1200, 3)])
def test_a_picture_has_the_tiles_the_padding_and_the_halos(size, side):
    graph, source, _ = stencil(size, Blocks((side, side)), tp.Target.mk2(tiles_per_ipu=side**2))
    x, y = tp.simulate(graph, allow_overflow=True).details.steps[0].tensors
    assert (x.name, x.role, y.name, y.role) == ("x", "operand", "y", "result")
    picture, blocks = x.placed.picture, graph.get_tile_mapping(source).to_array()
    tiles, readers = (np.pad(blocks, width, constant_values=-1) for width in (1, 2))
    shown = np.ix_(picture.rows, picture.columns)
    around = np.array([readers[i:, j:][shown] for i in range(3) for j in range(3)])
    is_fetched = ((around != tiles[shown]) & (around >= 0)).any(axis=0) & (tiles[shown] >= 0)
    assert max(picture.tiles.shape) <= 48
    np.testing.assert_array_equal(picture.tiles, tiles[shown])
    np.testing.assert_array_equal(picture.marks["padding"], tiles[shown] < 0)
    np.testing.assert_array_equal(picture.marks["halo"], is_fetched)
    assert {0, size + 1} <= {*picture.rows}
    assert 0 < is_fetched.mean() < 0.6
    assert y.placed.picture.marks == {}


def test_what_a_tile_would_fetch_anyway_is_no_halo():
    graph = tp.Graph(SMALL)
    x = graph.add_variable((1, 1, 12, 12), mapping=3)
    tp.ops.max_pool(x, (3, 1), stride=1, mapping=Blocks((1, 1, 2, 1)))
    halo = tp.simulate(graph).details.steps[0].tensors[0].placed.picture.marks["halo"]
    # Tile 0 makes rows 0 to 4 from rows 0 to 6, whose middles are 1 to 5. Tile 1 has 5 more.
    assert np.flatnonzero(halo.all(axis=1)).tolist() == [0, 5, 6, 11]
    assert halo.sum() == 4 * 12


def test_a_picture_is_of_the_axes_that_a_window_slides_along():
    graph = tp.Graph(SMALL)
    x = graph.add_variable((1, 64, 8, 8), mapping=Blocks((1, 1, 2, 2)))
    tp.ops.max_pool(x, 3, stride=1, mapping=Blocks((1, 1, 2, 2)))
    picture = tp.simulate(graph).details.steps[0].tensors[0].placed.picture
    assert picture.row_label == "index on axis 2"
    assert picture.column_label == "index on axis 3 (axis 1 at 32)"
    assert np.flatnonzero(picture.marks["halo"][0]).tolist() == [3, 4]


def test_tensors_with_no_tiles_have_words_and_no_picture():
    host = sample("loops").details.steps[0].tensors[0].placed
    empty = sample("idle step").details.steps[0].tensors[0].placed
    assert (host.mapping, host.picture, empty.picture) == ("on the host", None, None)


def test_like_steps_share_their_pictures_and_traffic(tmp_path):
    def saved(layers):
        graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=16))
        x = graph.add_variable((40, 40), mapping=Blocks())
        for _ in range(layers):
            x = tp.ops.stencil(tp.pad(x, 1), np.ones((3, 3)), mapping=Blocks())
        tp.simulate(graph).save(tmp_path / "saved")
        details = json.loads((tmp_path / "saved").read_text())["profile"]["details"]
        return len(details["bytes"]), details["shared"]

    assert saved(3) == saved(30)


def test_past_the_limits_cheap_steps_lose_their_pictures_and_bands_merge(monkeypatch):
    graph = layers(tp.Target.mk2(tiles_per_ipu=7))
    whole = tp.simulate(graph).details
    monkeypatch.setattr(detailing, "MOST_PICTURED", 1)
    most = sum(len(step.packed_traffic) for step in whole.steps) - 1
    monkeypatch.setattr(detailing, "MOST_TRAFFIC_BYTES", most)
    profile = tp.simulate(graph)
    dearest = max(profile.steps, key=lambda step: step.cycles)
    for step, fine, coarse in zip(profile.steps, whole.steps, profile.details.steps, strict=True):
        pairs = np.pad(fine.traffic, (0, 1)).reshape(4, 2, 4, 2).sum(axis=(1, 3))
        np.testing.assert_array_equal(coarse.traffic, pairs)
        assert (coarse.tensors[0].placed.picture is not None) == (step is dearest)


@pytest.mark.parametrize("detail", ["ports", "messages"])
def test_padding_is_that_of_padding_cost(detail):
    graph, *_ = stencil(8, Stored(Blocks(), halo=1), mode="wrap")
    padding = tp.simulate(graph, detail=detail).details.padding
    assert padding == dict(tp.padding_cost(graph))
    assert all(padding[kind].bytes for kind in ("borders", "halos", "storage"))


@pytest.mark.parametrize("seed", range(6))
def test_steps_that_are_added_up_take_as_long_as_the_simulator_says(seed):
    graph = streaming(2 * seed) if seed < 2 else random_program(seed, fuse=seed % 4 > 0)[0]
    compiled, profile = costed(graph, None)
    assert owed._Recosting(compiled, None)._cycles == profile.cycles


def test_later_changes_to_the_graph_change_no_details():
    graph, x, y = stencil(8, Blocks((2, 2)))
    before, expected = tp.simulate(graph), tp.simulate(stencil(8, Blocks((2, 2)))[0]).details
    graph.set_tile_mapping(x, 0)
    tp.ops.relu(y)
    assert tp.simulate(graph).details != expected == before.details


def test_details_wait_until_they_are_needed_and_then_let_the_program_go():
    graph = layers()
    profile, program = tp.simulate(graph), weakref.ref(program_of(graph))
    del graph
    str(profile), profile.explain(), profile == profile, gc.collect()
    assert program() is not None
    assert profile.details is profile.details
    gc.collect()
    assert program() is None


def test_pickles_and_copies_keep_the_details_and_a_sweep_does_not():
    graph = tp.Graph(SMALL)
    tp.ops.map_blocks(lambda block: block, graph.add_variable(8), cycles_per_element=1)
    profile = tp.simulate(graph)
    assert pickle.loads(pickle.dumps(profile)).details == copy.copy(profile).details is not None
    for point in tp.sweep(lambda built: built, {"built": [graph, profile]}):
        assert (point.profile, point.profile.details) == (profile, None)
        with pytest.raises(InputError, match="simulate the graph again"):
            point.profile.to_pandas("variable")
    assert profile.details is not None
    assert attrs.evolve(profile).details is None


@pytest.mark.parametrize("place", [(2, 0), (-1, 0), (0, 4), (0, -1)])
def test_a_step_or_tile_that_there_is_not_is_refused(place):
    with pytest.raises(LabelError, match="out of range"):
        sample("4 tiles").details.live(*place)


@pytest.mark.parametrize(
    "edit",
    [
        lambda data: data["value"]["steps"].pop(),
        lambda data: data["value"]["steps"][0].update(packed_traffic=-1),
        lambda data: data["value"]["steps"][0].update(packed_buffers=len(data["bytes"])),
        lambda data: data["value"]["variables"][0].update(last_step=2),
        lambda data: data["value"]["variables"][0].update(category="others"),
        lambda data: data["value"]["padding"].pop("halos"),
        lambda data: data["shared"][0]["picture"]["rows"].pop(),
        lambda data: data["shared"][0]["picture"].update(packed_marks=data["bytes"][0]),
        lambda data: data["bytes"].insert(0, data["bytes"][0][:8]),
        lambda data: data.clear(),
    ],
)
def test_damaged_details_are_refused(tmp_path, edit):
    sample("4 tiles").save(path := tmp_path / "saved")
    document = json.loads(path.read_text())
    edit(document["profile"]["details"])
    path.write_text(json.dumps(document))
    with pytest.raises(FormatError, match="damaged"):
        tp.Profile.load(path)


def test_scopes_share_fused_steps_and_count_each_round():
    graph = tp.Graph(SMALL, fuse=True)
    x = graph.add_variable(400, mapping=0)
    with graph.repeat(5):
        with graph.naming("first"):
            y = x * 2
        with graph.naming("second"):
            z = y + 1
    with graph.naming("second"):
        tp.ops.copy(z, mapping=1)
    profile = tp.simulate(graph)
    (fused, moving), frame = profile.steps, profile.to_pandas("scope")
    assert frame.scope.tolist() == [("first",), ("second",)]
    assert (frame.steps.tolist(), frame.bytes_received.tolist()) == ([1, 2], [0, 1600])
    assert frame.cycles[0] == pytest.approx(5 * fused.cycles / 2, abs=1)
    assert (frame.cycles.sum(), frame.share.sum()) == (profile.cycles, pytest.approx(1))
    assert {p: frame[f"{p}_cycles"].sum() for p in profile.phase_cycles} == profile.phase_cycles
    assert frame.peak_bytes.tolist() == [fused.peak_bytes, max(fused.peak_bytes, moving.peak_bytes)]


def test_a_graph_with_nothing_has_frames_with_columns():
    assert sample("no steps").to_pandas("scope").cycles.sum() == 0
    assert sample("no steps").to_pandas("variable").bytes.sum() == 0


@pytest.mark.parametrize("name", ["profile-1.json", "profile-2.json", "profile-2-fused.json"])
def test_old_files_have_scopes_and_no_details_and_can_be_saved_again(name, tmp_path):
    profile = tp.Profile.load(SAVED / name)
    assert profile.details is None
    assert profile.to_pandas("scope").cycles.sum() == sum(s.total_cycles for s in profile.steps)
    profile.save(tmp_path / "saved")
    again = tp.Profile.load(tmp_path / "saved")
    assert (again, again.details) == (profile, None)
