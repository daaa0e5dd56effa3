"""What `tp.optimize` promises, on seeded random graphs and on cases whose answer is known."""

import functools
import itertools
import math

import attrs
import numpy as np
import pytest

import tilepad as tp
import tilepad_simulator as simulator
from tests.explore.random_graphs import OPS, RandomGraph
from tilepad import memo
from tilepad.mapping import Blocks, Like, Linear

BRIEF = 0.03
METHODS = [tp.MappingMethod[name] for name in ("EDGE", "LOCAL", "ZERO")]
every_kind = pytest.mark.parametrize("seed", range(len(OPS)))


@functools.cache
def searched(seed):
    """A random graph, its profile before the search, and what the search found."""
    case = RandomGraph(seed)
    before = tp.simulate(case.graph)
    return case, before, tp.optimize(case.graph, seed=seed, effort=BRIEF)


def homes_under(graph, mappings, tensor):
    """Where `mappings` put the elements of `tensor`. This re-maps the graph."""
    for key, mapping in mappings.items():
        graph.set_tile_mapping(key, mapping)
    return graph.get_tile_mapping(tensor).to_array()


def blur(shape=(48, 48), target=None, mapping=0):
    graph = tp.Graph(target or tp.Target.mk2(tiles_per_ipu=4))
    x = graph.add_variable(shape, "float32", name="x", mapping=mapping)
    padded = tp.pad(x, 1)
    return graph, x, padded, tp.ops.stencil(padded, np.ones((3, 3)), name="y", mapping=mapping)


@every_kind
def test_the_mappings_give_the_profile_and_the_graph_is_unchanged(seed):
    case, before, found = searched(seed)
    assert tp.simulate(case.graph, found.mappings) == found.profile
    assert found.baseline == before == tp.simulate(case.graph)
    for tensor, twin in zip(case.tensors, RandomGraph(seed).tensors, strict=True):
        assert case.graph.get_tile_mapping(tensor) == twin.graph.get_tile_mapping(twin)


@every_kind
def test_it_is_never_worse_than_the_baseline_or_a_stock_strategy(seed):
    case, before, found = searched(seed)
    assert found.profile.cycles <= before.cycles
    for strategy, method in itertools.product(
        [Linear(), Blocks()], METHODS[: 3 if case.padded else 1]
    ):
        stock = dict.fromkeys(case.tensors, strategy) | dict.fromkeys(case.padded, method)
        assert found.profile.cycles <= tp.simulate(case.graph, stock).cycles, (strategy, method)


@every_kind
def test_no_mapping_beats_the_lower_bound(seed):
    case, _, found = searched(seed)
    others = [tp.simulate(case.graph, case.random_mappings()).cycles for _ in range(8)]
    assert 0 < found.lower_bound <= min(found.profile.cycles, *others)


@every_kind
def test_the_values_do_not_change(seed):
    case, _, found = searched(seed)
    before, after = tp.run(case.graph, case.inputs), tp.run(case.graph, case.inputs, found.mappings)
    for tensor in case.tensors:
        np.testing.assert_array_equal(after[tensor], before[tensor], strict=True)


@every_kind
def test_what_it_finds_can_be_saved_for_a_graph_built_the_same_way(seed, tmp_path):
    found, twin = searched(seed)[2], RandomGraph(seed).graph
    found.save(tmp_path / "found.json")
    assert tp.simulate(twin, tp.load_mappings(tmp_path / "found.json", twin)) == found.profile


@pytest.mark.parametrize("seed", range(0, len(OPS), 3))
def test_a_seed_gives_the_same_result_on_a_graph_built_again(seed):
    found = searched(seed)[2]
    again = tp.optimize(RandomGraph(seed).graph, seed=seed, effort=BRIEF)
    assert (again.profile, again.stopped) == (found.profile, found.stopped)
    assert list(again.mappings.values()) == list(found.mappings.values())


@every_kind
def test_the_elements_of_a_fixed_view_stay_put(seed):
    case = RandomGraph(seed)
    tensor = case.pick([*case.tensors, *case.padded])
    fixed = case.pick([tensor, tensor[::2], tensor[1:3].flatten()])
    before = case.graph.get_tile_mapping(fixed).to_array()
    found = tp.optimize(case.graph, fixed=[fixed], effort=BRIEF / 2)
    assert found.profile.cycles <= found.baseline.cycles
    np.testing.assert_array_equal(homes_under(case.graph, found.mappings, fixed), before)


@pytest.mark.parametrize("follow", [lambda x: x + 1, lambda x: tp.ops.copy(x, mapping=Like(x))])
def test_a_fixed_result_is_not_carried_along_by_what_it_is_like(follow):
    graph, x, _, _ = blur(mapping=2)
    follower = follow(x)
    found = tp.optimize(graph, fixed=follower, effort=BRIEF)
    assert found.profile.cycles < found.baseline.cycles
    assert (homes_under(graph, found.mappings, follower) == 2).all()


@pytest.mark.parametrize("part", [np.s_[0], np.s_[1:-1, -1], np.s_[-1, 3:9]])
def test_fixed_padding_is_not_carried_along_by_the_edge_that_it_follows(part):
    graph, _, padded, _ = blur(mapping=2)
    graph.set_tile_mapping(padded, tp.MappingMethod.EDGE)
    found = tp.optimize(graph, fixed=[padded[part]], effort=BRIEF)
    assert found.profile.cycles < found.baseline.cycles
    assert (homes_under(graph, found.mappings, padded[part]) == 2).all()


def test_fixed_planned_weights_stay_where_their_plan_put_them(graph):
    x = graph.add_variable((1, 8, 12, 12), "float16", mapping=0)
    w = graph.add_variable((8, 8, 3, 3), "float16", mapping=tp.mapping.Planned())
    tp.ops.conv(x, w, padding="same")
    before = graph.get_tile_mapping(w).to_array()
    found = tp.optimize(graph, fixed=[w], effort=BRIEF)
    np.testing.assert_array_equal(homes_under(graph, found.mappings, w), before)


def test_the_rest_of_a_partly_fixed_variable_may_move():
    graph, x, _, y = blur((96, 96))
    spread = {x[1:]: Blocks(), y: Blocks()}
    found = tp.optimize(graph, fixed=[x[0]], effort=BRIEF)
    assert found.profile.cycles <= 1.02 * tp.simulate(graph, spread).cycles


def test_with_everything_fixed_the_result_is_the_baseline():
    graph, _, padded, y = blur()
    found = tp.optimize(graph, fixed=[padded, y])
    assert (found.profile, found.stopped) == (found.baseline, "converged")


def test_a_program_of_no_steps_costs_nothing(graph):
    graph.add_variable((4, 4))
    found = tp.optimize(graph, effort=BRIEF)
    assert (found.lower_bound, found.profile.cycles) == (0, 0)


def test_the_lower_bound_counts_every_round_of_a_loop():
    def bound(rounds):
        graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        x = graph.add_variable(4096, "float32")
        with graph.repeat(rounds):
            tp.ops.copy(x)
        return tp.optimize(graph, effort=0.001).lower_bound

    # A sync, and a quarter of the bytes at 8 a cycle.
    assert bound(1) >= 90 + 4096 // 8
    assert (bound(0), bound(1000)) == (0, 1000 * bound(1))


def plain_mappings(shape, tiles):
    grids = itertools.product(*(range(1, min(n, tiles) + 1) for n in shape))
    blocks = [Blocks(grid) for grid in grids if math.prod(grid) <= tiles]
    return [*blocks, Linear(), Linear(grain=1, min_elements=1), Linear(offset=1)]


@pytest.mark.parametrize(
    ("shape", "op"),
    [
        ((12, 40), lambda x: tp.ops.stencil(x, np.ones((3, 3)))),
        ((60, 6), tp.ops.copy),
        ((10, 22), lambda x: tp.ops.copy(x.transpose(1, 0))),
    ],
    ids=["stencil", "copy", "transpose"],
)
def test_it_is_within_2_percent_of_trying_every_plain_mapping(graph, shape, op):
    x = graph.add_variable(shape, "float16", mapping=3)
    padded = tp.pad(x, [(1, 1), (2, 1)])
    y = op(padded)
    options = plain_mappings(x.shape, 4), plain_mappings(y.shape, 4), METHODS[:2]
    least = min(
        tp.simulate(graph, dict(zip((x, y, padded), choice, strict=True))).cycles
        for choice in itertools.product(*options)
    )
    found = tp.optimize(graph, effort=0.5)
    assert found.lower_bound <= least
    assert found.profile.cycles <= 1.02 * least


def test_it_lays_a_result_over_a_fixed_source_as_no_stock_strategy_would(graph):
    x = graph.add_variable((4, 500), "float32", mapping=np.repeat([[2], [0], [3], [1]], 500, 1))
    tp.ops.copy(x)
    found = tp.optimize(graph, fixed=[x], effort=BRIEF)
    assert found.baseline.bytes_received.any()
    assert not found.profile.bytes_received.any()


def test_it_says_whether_it_converged_or_ran_out_of_budget():
    graph = blur((2, 2), tp.Target.mk2(tiles_per_ipu=2))[0]
    assert tp.optimize(graph, effort=1e-6).stopped == "out of budget"
    assert tp.optimize(graph, effort=100).stopped == "converged"


def count_runs(monkeypatch, interrupt_at=None):
    """Count the machine's runs, and press Ctrl-C during one."""
    memo.forget()
    run, calls = simulator.run, []

    def counted(*args, **kwargs):
        calls.append(None)
        if len(calls) == interrupt_at:
            raise KeyboardInterrupt
        return run(*args, **kwargs)

    monkeypatch.setattr(simulator, "run", counted)
    return calls


def interrupted(graph, nth, effort=1):
    with pytest.MonkeyPatch.context() as monkeypatch:
        count_runs(monkeypatch, nth)
        try:
            return tp.optimize(graph, effort=effort)
        except KeyboardInterrupt:  # Or it would stop pytest.
            pytest.fail(f"Ctrl-C during run {nth} of the machine lost the result", pytrace=False)


@pytest.mark.parametrize("ipus", [1, 2])
def test_ctrl_c_keeps_the_best_so_far(ipus):
    graph = blur(target=tp.Target.mk2(ipus, 4))[0]
    results = [interrupted(graph, nth) for nth in (2, 3, 5, 12, 25)]
    for found in results:
        assert found.stopped == "interrupted"
        assert tp.simulate(graph, found.mappings) == found.profile
    cycles = [found.profile.cycles for found in results]
    assert cycles == sorted(cycles, reverse=True)
    assert cycles[-1] < cycles[0] <= tp.simulate(graph).cycles


@pytest.mark.parametrize("ipus", [1, 2])
def test_ctrl_c_during_the_last_simulation_keeps_what_was_found(ipus):
    graph = blur(target=tp.Target.mk2(ipus, 4))[0]
    with pytest.MonkeyPatch.context() as monkeypatch:
        calls = count_runs(monkeypatch)
        tp.optimize(graph, effort=BRIEF)
    found = interrupted(graph, len(calls), BRIEF)
    assert found.profile.cycles < found.baseline.cycles
    assert tp.simulate(graph, found.mappings) == found.profile


def with_memory(size_bytes):
    return attrs.evolve(tp.Target.mk2(tiles_per_ipu=4), bytes_per_tile=size_bytes)


def test_it_makes_an_overflowing_graph_fit():
    graph = blur(target=with_memory(8_000))[0]  # x and y are 9,216 bytes each, on tile 0.
    found = tp.optimize(graph, effort=BRIEF)
    assert not found.baseline.fits
    assert tp.simulate(graph, found.mappings).peak_bytes.max() <= 8_000


@pytest.mark.parametrize("full_tile", [3, 0])
def test_fitting_comes_before_speed_so_a_result_leaves_a_full_tile(full_tile):
    graph = tp.Graph(with_memory(4_100))
    x = graph.add_variable(1000, "float32", mapping=full_tile)
    y = tp.ops.copy(x, mapping=full_tile)
    assert tp.simulate(graph, {y: 1}).fits
    found = tp.optimize(graph, fixed=[x], effort=0.1)
    assert (found.baseline.fits, found.profile.fits) == (False, True)
    assert found.profile.cycles > found.baseline.cycles


def test_a_variable_that_no_op_reads_is_moved_to_make_room():
    graph = tp.Graph(with_memory(1_000))
    graph.add_variable(900, "float32", mapping=0)
    assert tp.optimize(graph, effort=BRIEF).profile.fits


def test_a_small_fixed_part_of_an_overflowing_variable_does_not_rule_out_fitting():
    graph, x, _, y = blur(target=with_memory(8_000))
    assert tp.simulate(graph, {x[1:]: Blocks(), y: Blocks()}).fits
    assert tp.optimize(graph, fixed=[x[0]], effort=BRIEF).profile.fits


@pytest.mark.parametrize(("size_bytes", "fix"), [(4_000, False), (9_000, True)])
def test_it_says_when_no_mapping_can_fit(size_bytes, fix):
    graph, x, _, _ = blur(target=with_memory(size_bytes))
    with pytest.raises(tp.TileMemoryError, match="no mapping can fit") as caught:
        tp.optimize(graph, fixed=[x] if fix else [])
    assert "budget" not in str(caught.value)
    assert f"{9_216 if fix else 2 * 9_216:,} bytes" in str(caught.value)


def test_running_out_of_budget_is_told_apart_from_being_unable_to_fit():
    graph = tp.Graph(with_memory(100))
    full = graph.add_variable(25, "float32", mapping=0)
    graph.add_variable(25, "float32", mapping=0)  # Every stock strategy leaves some on tile 0.
    with pytest.raises(tp.TileMemoryError, match="out of budget") as caught:
        tp.optimize(graph, fixed=[full], effort=1e-6)
    assert "no mapping can fit" not in str(caught.value)
    assert tp.optimize(graph, fixed=[full], effort=0.1).profile.fits


def test_the_summary_has_both_profiles_the_bound_and_what_moved():
    found = tp.optimize(blur()[0], effort=BRIEF)
    for text in (str(found), found._repr_html_()):
        for cycles in (found.profile.cycles, found.baseline.cycles, found.lower_bound):
            assert f"{cycles:,}" in text
        assert found.stopped in text


@pytest.mark.parametrize("progress", [True, False])
def test_a_terminal_shows_progress_unless_it_is_turned_off(progress, monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    tp.optimize(blur()[0], effort=0.001, progress=progress)
    out, err = capsys.readouterr()
    assert (out, "Optimizing" in err) == ("", progress)


@pytest.mark.parametrize(
    "options",
    [
        *({"effort": effort} for effort in (0, -1, math.nan, math.inf, "high")),
        *({"seed": seed} for seed in (-1, 0.5, None)),
        *({"fixed": fixed} for fixed in ("x", 3, [None])),
    ],
    ids=str,
)
def test_bad_options_are_refused(options):
    with pytest.raises(tp.TilepadError):
        tp.optimize(blur()[0], **options)


def test_a_fixed_tensor_of_another_graph_is_refused():
    with pytest.raises(tp.TilepadError, match="graph"):
        tp.optimize(blur()[0], fixed=[blur()[1]])


def test_many_tensors_with_one_mapping_are_counted():
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    *alike, odd = (graph.add_variable(8, name=f"x{i}") for i in range(46))
    tp.ops.relu(odd)
    mappings = dict.fromkeys(alike, Blocks()) | {odd: Blocks((2,))}
    found = attrs.evolve(tp.optimize(graph, effort=0.01), mappings=mappings, savings=())
    assert found.tables()[-1].rows == [["45 tensors", "Blocks()"], ["x45", "Blocks(grid=(2,))"]]


def test_effort_may_be_a_numpy_number(graph):
    tp.ops.copy(graph.add_variable((8, 8)).T)
    found = tp.optimize(graph, effort=np.float32(1 / 64))
    assert found.profile == tp.optimize(graph, effort=1 / 64).profile


def test_mappings_given_as_fixed_are_not_passed_over(graph):
    x = graph.add_variable((8, 8))
    with pytest.raises(tp.errors.ArgumentTypeError, match="set_tile_mapping"):
        tp.optimize(graph, fixed={x: tp.mapping.Blocks()})
