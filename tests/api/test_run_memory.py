"""`tp.run` keeps only what is live, and still answers for any tensor."""

import itertools
import tracemalloc

import numpy as np
import pytest

import tilepad as tp
from tilepad.api import evaluation


@pytest.mark.parametrize("rounds", [None, 2])
def test_200_ops_on_16_mb_take_little_memory(rounds):
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=256))
    x = graph.add_variable(4 << 20)
    with graph.repeat(rounds or 1):
        chain = list(
            itertools.accumulate(range(200 // (rounds or 1)), lambda u, _: u + 1, initial=x)
        )
        tp.ops.copy(chain[-1], x)
    data = np.zeros(x.shape, "float32")
    tracemalloc.start()
    try:
        result = tp.run(graph, {x: data})
        found = [result[u[:1]].item() for u in (x, chain[9], chain[20], chain[-1])]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    before = 100 if rounds else 0
    assert found == [200, before + 9, before + 20, 200]
    assert peak < 250e6


def random_program(graph, rng, tensors, depth, calls):
    def pick():
        return tensors[rng.integers(len(tensors))]

    for _ in range(rng.integers(2, 6)):
        a, b, kind = pick(), pick(), rng.integers(6)
        if kind == 0 and depth:
            with graph.repeat(int(rng.integers(1, 4))):
                tensors[0] += 1
                random_program(graph, rng, tensors, depth - 1, calls)
        elif kind == 1:
            tp.ops.copy(a[:2] - 1, b[2:])
        elif kind == 2:
            a += b
        elif kind == 3 and rng.random() < 0.5:  # A function that never gives the same twice.
            vertex = tp.ops.Vertex(
                tile=0, function=lambda a: a + next(calls), inputs=a, outputs=b, cycles=1
            )
            tp.ops.compute_set([vertex])
        else:
            tensors.append(a + b[::-1])


@pytest.mark.parametrize("seed", range(60))
def test_dropping_every_result_changes_no_answer(seed, monkeypatch):
    def answers(kept_bytes):
        monkeypatch.setattr(evaluation, "_KEPT_BYTES", kept_bytes)
        graph, rng = tp.Graph(tp.Target.mk2(tiles_per_ipu=1)), np.random.default_rng(seed)
        inputs = {graph.add_variable(4, "int32"): rng.integers(9, size=4) for _ in range(2)}
        tensors, calls = [*inputs], itertools.count()
        for _ in range(3):
            random_program(graph, rng, tensors, 2, calls)
        values = tp.run(graph, inputs)
        asked = [graph.tensors[i] for i in rng.permutation(len(graph.tensors))]
        return [values[x].tolist() for x in (*asked, tp.concat(asked))], next(calls)

    assert answers(0) == answers(1 << 40)
