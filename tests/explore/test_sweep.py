import itertools
import multiprocessing
import threading
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor

import attrs
import pytest
from matplotlib.figure import Figure

import tilepad as tp
from tests.explore.builds import blur, blur_or_die

SMALL = tp.Target.mk2(tiles_per_ipu=4)
GRID = {
    "size": [8, 24],
    "mode": ["constant", "no such mode", "wrap"],
    "mapping": [tp.mapping.Blocks(), 1],
    "target": [SMALL, attrs.evolve(SMALL, ipus=2, bytes_per_tile=3_000)],
}


def check_against_a_plain_loop(table):
    for point, values in zip(table, itertools.product(*GRID.values()), strict=True):
        assert point.arguments == dict(zip(GRID, values, strict=True))
        if "no such mode" in values:
            assert point.profile is None
            assert point.error.startswith("PaddingError: ")
            assert "'no such mode'" in point.error
        else:
            assert point.error is None
            assert point.profile == tp.simulate(blur(*values), allow_overflow=True)
    assert {point.profile.fits for point in table if point.profile} == {True, False}


def test_with_no_executor_it_equals_a_plain_loop():
    check_against_a_plain_loop(tp.sweep(blur, GRID))


def test_a_thread_pool_gives_the_same_and_is_left_running():
    with ThreadPoolExecutor(3) as pool:
        check_against_a_plain_loop(tp.sweep(blur, GRID, executor=pool))
        assert pool.submit(abs, -1).result() == 1


def test_a_process_pool_gives_the_same_and_a_crash_loses_only_what_was_unfinished():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        check_against_a_plain_loop(tp.sweep(blur, GRID, executor=pool))

        unpicklable = tp.sweep(blur, {"mapping": [threading.Lock(), 0]}, executor=pool)
        assert "pickle" in unpicklable[0].error
        assert unpicklable[1].profile == tp.simulate(blur(mapping=0))

        before, crash, _ = tp.sweep(blur_or_die, {"size": [8, 0, 12]}, executor=pool)
        assert before.profile == tp.simulate(blur(8))
        assert "BrokenProcessPool" in crash.error

        (afterwards,) = tp.sweep(blur, {"size": [8]}, executor=pool)
        assert "BrokenProcessPool" in afterwards.error


def test_a_dask_client_gives_the_same_for_a_sweep_and_for_a_search(tmp_path):
    distributed = pytest.importorskip("distributed")
    # Over TCP, tasks and results are serialised as they would be between machines.
    cluster = distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # Its HTTP server starts anyway.
        local_directory=tmp_path,
    )
    with cluster, distributed.Client(cluster) as client:
        check_against_a_plain_loop(tp.sweep(blur, GRID, executor=client))
        found, alone = (tp.optimize(blur(), effort=0.03, executor=e) for e in (client, None))
        assert found.profile == alone.profile


def test_rows_keep_the_order_of_the_grid_whichever_ends_first():
    last_has_begun = threading.Event()

    def build(size):
        if size == 8:
            assert last_has_begun.wait(60)
        if size == 24:
            last_has_begun.set()
        return blur(size)

    with ThreadPoolExecutor(2) as pool:
        table = tp.sweep(build, {"size": [8, 16, 24]}, executor=pool)
    assert [point.profile for point in table] == [tp.simulate(blur(n)) for n in (8, 16, 24)]


def test_ctrl_c_cancels_the_points_that_are_waiting():
    waiting = []

    class Interrupted(Executor):
        def submit(self, function, *arguments):
            if len(waiting) == 2:
                raise KeyboardInterrupt
            waiting.append(Future())
            return waiting[-1]

    with pytest.raises(KeyboardInterrupt):
        tp.sweep(blur, {"size": [8, 9, 10]}, executor=Interrupted())
    assert [future.cancelled() for future in waiting] == [True, True]


def test_build_may_return_a_graph_a_pair_or_a_profile():
    graph = blur()
    mappings = dict.fromkeys(graph.tensors, 2)
    moved = tp.simulate(graph, mappings)
    table = tp.sweep(lambda built: built, {"built": [graph, (graph, mappings), moved, None]})
    assert [point.profile for point in table] == [tp.simulate(graph), moved, moved, None]
    assert "Graph" in table[3].error


def test_an_error_of_the_users_own_is_a_row():
    table = tp.sweep(lambda parts: blur(16 // parts), {"parts": (n for n in (0, 2))})
    assert table[0].error.startswith("ZeroDivisionError: ")
    assert table[1].profile == tp.simulate(blur(8))


def test_the_frame_has_the_arguments_first_and_a_row_for_each_point():
    frame = tp.sweep(blur, {"size": [8, 24], "mode": ["wrap", "bad"]}).to_pandas()
    assert list(frame)[:2] == ["size", "mode"]
    assert frame["size"].tolist() == [8, 8, 24, 24]
    assert frame["error"].notna().tolist() == frame["cycles"].isna().tolist() == [False, True] * 2
    assert frame["cycles"][::2].tolist() == [tp.simulate(blur(n, "wrap")).cycles for n in (8, 24)]


def test_the_table_shows_cycles_errors_and_what_does_not_fit():
    table = tp.sweep(blur, {"size": [8, 1000, -1]})
    for text in (str(table), table._repr_html_()):
        assert f"{table[1].profile.cycles:,}" in text
        assert text.count("does not fit") == text.count("ShapeError") == 1


def test_a_long_table_says_how_many_rows_it_leaves_out():
    profile = tp.simulate(blur())
    table = tp.sweep(lambda i: profile, {"i": range(100)})
    assert f"and {100 - str(table).count(f'{profile.cycles:,}')} more" in str(table)
    assert len(table.to_pandas()) == 100


@pytest.mark.parametrize("y", ["cycles", "exchange_cycles"])
def test_the_plot_has_a_line_for_each_other_argument_and_skips_failures(y):
    sizes, ax = [8, 16, 32], Figure().subplots()
    table = tp.sweep(blur, {"mode": ["constant", "bad", "wrap"], "size": sizes})
    assert table.plot("size", y, ax=ax) is ax
    for line, mode in zip(ax.lines, ["constant", "wrap"], strict=True):
        profiles = [tp.simulate(blur(size, mode)) for size in sizes]
        expected = [p.cycles if y == "cycles" else p.phase_cycles["exchange"] for p in profiles]
        assert (list(line.get_xdata()), list(line.get_ydata())) == (sizes, expected)
    assert [text.get_text().strip() for text in ax.get_legend().texts] == [
        "mode=constant",
        "mode=wrap",
    ]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("size", f"simulated {y.replace('_', ' ')}")


def test_what_if_targets_that_share_a_name_get_a_line_each():
    targets = [attrs.evolve(SMALL, exchange_bytes_per_cycle=rate) for rate in (1, 8)]
    ax = tp.sweep(blur, {"size": [16, 32], "target": targets}).plot(ax=Figure().subplots())
    assert [list(line.get_xdata()) for line in ax.lines] == [[16, 32], [16, 32]]


@pytest.mark.parametrize(("x", "y"), [("sise", "cycles"), ("size", "cylces")])
def test_plotting_an_unknown_column_lists_the_known_ones(x, y):
    with pytest.raises(tp.TilepadError, match=r"'size'.*'cycles'"):
        tp.sweep(blur, {"size": [8]}).plot(x, y, ax=Figure().subplots())


@pytest.mark.parametrize("progress", [True, False])
def test_a_terminal_shows_progress_unless_it_is_turned_off(progress, monkeypatch, capsys):
    for name, value in {"TTY_COMPATIBLE": "1", "FORCE_COLOR": "1", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)
    tp.sweep(blur, {"size": [8, 9]}, progress=progress)
    out, err = capsys.readouterr()
    assert (out, "2 of 2" in err) == ("", progress)


@pytest.mark.parametrize(
    ("build", "grid", "words"),
    [
        (None, {"size": [8]}, "function"),
        (blur, [8], "function"),
        (blur, {"size": []}, "'size'"),
        (blur, {"size": 8}, "'size'"),
        (blur, {"mode": "wrap"}, "'mode'"),
        (blur, {"size": itertools.count()}, "limit"),
        (blur, {"size": range(1000), "mapping": range(1000)}, "limit"),
    ],
)
def test_a_bad_grid_is_refused(build, grid, words):
    with pytest.raises(tp.TilepadError, match=words):
        tp.sweep(build, grid)


def test_an_argument_named_as_a_figure_hides_nothing():
    def build(cycles):
        graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        tp.ops.map_blocks(abs, graph.add_variable(64), cycles_per_element=cycles)
        return graph

    table = tp.sweep(build, {"cycles": [1, 50]})
    frame, simulated = table.to_pandas(), [tp.simulate(build(n)).cycles for n in (1, 50)]
    assert frame["cycles"].tolist() == [1, 50]
    assert frame["profile_cycles"].tolist() == simulated
    (line,) = table.plot(ax=Figure().subplots()).lines
    assert list(line.get_ydata()) == simulated


def test_build_may_return_a_search_and_anything_else_is_named_in_brief(graph):
    tp.ops.copy(graph.add_variable((8, 8)).T)
    found = tp.optimize(graph, effort=0.01)
    good, bad = tp.sweep(lambda built: built, {"built": [found, found.comparison()]})
    assert good.profile.cycles == found.profile.cycles
    assert bad.error.endswith("not a Comparison")
