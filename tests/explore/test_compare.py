import attrs
import numpy as np
import pytest

import tilepad as tp


@pytest.fixture
def copy():
    """A copy of 4,000 bytes, on tiles that hold 7,000."""
    graph = tp.Graph(attrs.evolve(tp.Target.mk2(tiles_per_ipu=4), bytes_per_tile=7_000))
    x = graph.add_variable(1000, "float32", name="x")
    y = tp.ops.copy(x, name="y")
    # The one that overflows is faster than the one that crosses the exchange.
    return graph, {"crowded": {x: 0, y: 0}, "apart": {x: 0, y: 1}, "spread": {}}


def test_each_profile_is_what_simulate_gives_and_the_graph_is_unchanged(copy):
    graph, candidates = copy
    before = tp.simulate(graph)
    comparison = tp.compare(graph, candidates)
    assert dict(comparison) == {
        label: tp.simulate(graph, mappings, allow_overflow=True)
        for label, mappings in candidates.items()
    }
    assert tp.simulate(graph) == before


def test_a_candidate_that_does_not_fit_is_flagged_last_and_never_best(copy):
    graph, candidates = copy
    assert list(tp.compare(graph, candidates)) == ["spread", "apart", "crowded"]
    del candidates["spread"]
    comparison = tp.compare(graph, candidates)
    assert comparison["crowded"].cycles < comparison["apart"].cycles
    assert comparison.best == "apart"
    flagged = [line.split()[0] for line in str(comparison).splitlines() if "does not fit" in line]
    assert flagged == ["crowded"]
    assert comparison._repr_html_().count("does not fit") == 1


def test_there_is_no_best_if_nothing_fits(copy):
    graph, candidates = copy
    comparison = tp.compare(graph, {"crowded": candidates["crowded"]})
    assert (comparison.best, len(comparison)) == (None, 1)


def test_ties_keep_their_order_and_labels_may_be_any_hashable(copy):
    labels = [("z", 1), 7, tp.MappingMethod.EDGE, "a"]
    comparison = tp.compare(copy[0], dict.fromkeys(labels))
    assert (list(comparison), comparison.best) == (labels, ("z", 1))
    assert list(comparison.to_pandas().index) == labels
    assert "('z', 1)" in str(comparison)


def test_the_frame_has_figures_that_can_be_worked_by_hand(copy):
    comparison = tp.compare(*copy)
    frame = comparison.to_pandas()
    cycles = np.array([profile.cycles for profile in comparison.values()])
    assert list(frame.index) == ["spread", "apart", "crowded"]
    assert frame["cycles"].tolist() == cycles.tolist()
    assert frame["ratio"].tolist() == pytest.approx(cycles / cycles[0])
    assert frame["bytes_received"].tolist() == [0, 4_000, 0]
    assert frame["peak_bytes"].tolist() == [2_030, 4_010, 8_030]
    assert frame["fits"].tolist() == [True, True, False]
    assert frame["balance"][["spread", "crowded"]].tolist() == [1, 1 / 4]
    phases = frame[["sync_cycles", "exchange_cycles", "compute_cycles"]]
    assert phases.sum(axis=1).tolist() == cycles.tolist()


def test_the_table_has_a_ranked_row_for_each_candidate(copy):
    comparison = tp.compare(*copy)
    header, *rows = (" ".join(line.split()) for line in str(comparison).splitlines())
    assert header == "cycles ratio sync exchange compute moved peak tile balance"
    spread, apart = comparison["spread"].cycles, comparison["apart"].cycles
    assert rows[-3].startswith(f"spread {spread:,} 1.00x ")
    assert rows[-3].endswith(" 0 B 2.03 KB 100%")
    assert rows[-2].startswith(f"apart {apart:,} {apart / spread:.2f}x ")


def test_outputs_leave_out_abandoned_ops_for_every_candidate(graph):
    x = graph.add_variable(1000)
    kept = tp.ops.copy(x, name="kept")
    tp.ops.copy(x, name="abandoned")
    comparison = tp.compare(graph, {"a": {}, "b": {x: 1}}, outputs=iter([kept]))
    assert [[step.name for step in p.steps] for p in comparison.values()] == [["kept"]] * 2


def test_profiles_of_different_targets_can_be_ranked():
    def profile(tiles):
        graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=tiles))
        tp.ops.copy(graph.add_variable(10_000))
        return tp.simulate(graph)

    assert list(tp.Comparison.ranked({tiles: profile(tiles) for tiles in (4, 16, 8)})) == [16, 8, 4]


def test_programs_of_no_steps_tie(graph):
    assert tp.compare(graph, {"a": {}, "b": {}}).to_pandas()["ratio"].tolist() == [1, 1]


def test_an_unknown_label_lists_the_known_ones(copy):
    comparison = tp.compare(*copy)
    with pytest.raises(KeyError, match=r"'sprad'.*'spread'") as caught:
        comparison["sprad"]
    assert isinstance(caught.value, tp.TilepadError)
    assert "sprad" not in comparison


@pytest.mark.parametrize("candidates", [{}, None, [{}], {"a": 3}, {"a": {"x": 0}}], ids=str)
def test_bad_candidates_are_refused(graph, candidates):
    with pytest.raises(tp.TilepadError):
        tp.compare(graph, candidates)


def test_ranking_no_profiles_is_refused_or_gives_an_empty_table():
    try:
        comparison = tp.Comparison.ranked({})
    except tp.TilepadError:
        return
    assert comparison.best is None
    assert "cycles" in str(comparison)
