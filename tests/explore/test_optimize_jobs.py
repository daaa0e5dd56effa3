"""`tp.optimize` on long programs, where it solves like ops once, and with an executor."""

import pickle
from concurrent.futures import Executor, Future, ThreadPoolExecutor

import numpy as np
import pytest

import tilepad as tp
from tilepad import memo
from tilepad.compiler import lowering

BRIEF = 0.05


def stencils(count):
    x = tp.Graph(tp.Target.mk2(tiles_per_ipu=8)).add_variable((48, 48), name="x")
    for _ in range(count):
        x = tp.ops.stencil(tp.pad(x, 1), np.ones((3, 3)))
    return x.graph


def unlike_ops():
    """Enough for several jobs, with a transpose, padding and a plan among them."""
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    x = graph.add_variable((24, 30), mapping=0)
    for size in 2, 3, 4:
        x = tp.ops.stencil(tp.pad(x, 1), np.ones((size, size)), mapping=1)
        x = tp.ops.relu(tp.ops.copy(x.T))
    x @ graph.add_variable((x.shape[1], 8))
    return graph


def test_ten_times_as_many_like_ops_take_no_more_lowering(monkeypatch):
    def lowerings(count):
        memo.forget()
        calls.clear()
        found = tp.optimize(graph := stencils(count), effort=BRIEF)
        assert tp.simulate(graph, found.mappings) == found.profile
        assert found.profile.cycles < 0.9 * found.baseline.cycles
        assert found.savings[0].startswith("store 'x' and ")
        return len(calls)

    calls, analyse = [], lowering.analyse
    monkeypatch.setattr(lowering, "analyse", lambda *args: calls.append(0) or analyse(*args))
    assert 0 < lowerings(120) <= lowerings(12)


def test_a_fixed_tensor_among_its_like_stays_put():
    graph = stencils(12)
    fixed = graph.tensors[6]
    before = graph.get_tile_mapping(fixed)
    found = tp.optimize(graph, fixed=fixed, effort=BRIEF)
    assert found.profile.cycles < found.baseline.cycles
    for tensor, mapping in found.mappings.items():
        graph.set_tile_mapping(tensor, mapping)
    assert graph.get_tile_mapping(fixed) == before


class Elsewhere(Executor):
    """As a pool of processes: calls and results are pickled, and it remembers nothing."""

    calls = 0

    def submit(self, function, *arguments):
        self.calls += 1
        memo.forget()
        function, arguments = pickle.loads(pickle.dumps((function, arguments)))
        future = Future()
        future.set_result(pickle.loads(pickle.dumps(function(*arguments))))
        return future


def test_an_executor_changes_nothing_in_the_result():
    graph, elsewhere = unlike_ops(), Elsewhere()
    alone = tp.optimize(graph, effort=BRIEF)
    assert alone.profile.cycles < alone.baseline.cycles
    with ThreadPoolExecutor(2) as threads:
        for executor in threads, elsewhere:
            found = tp.optimize(graph, effort=BRIEF, executor=executor)
            assert (found.profile, found.stopped) == (alone.profile, alone.stopped)
            assert found.mappings == alone.mappings
    assert elsewhere.calls > 2


def test_what_a_worker_raises_is_raised():
    pool = ThreadPoolExecutor(1)
    pool.shutdown()
    with pytest.raises(RuntimeError, match="shutdown"):
        tp.optimize(stencils(1), effort=BRIEF, executor=pool)


@pytest.mark.parametrize("executor", [4, "threads", ThreadPoolExecutor], ids=str)
def test_what_is_no_executor_is_refused(executor):
    with pytest.raises(tp.TilepadError, match="executor must be"):
        tp.optimize(stencils(1), executor=executor)
    with pytest.raises(tp.TilepadError, match="executor must be"):
        tp.sweep(stencils, {"count": [1]}, executor=executor)
