import numpy as np

import tilepad as tp


def test_outputs_drop_abandoned_tries(graph):
    def build(graph):
        return tp.ops.copy(tp.pad(graph.add_variable(64, name="x"), 2), name="y")

    tp.ops.copy(graph.add_variable(10**7, name="too large"))
    y = build(graph)
    tp.ops.copy(y, name="later")
    clean = tp.Graph(graph.target)
    build(clean)
    for outputs in (y, [y], iter([y[1:]])):
        assert tp.simulate(graph, outputs=outputs) == tp.simulate(clean)


def test_outputs_keep_earlier_writes_and_drop_later_ones(graph):
    x = graph.add_variable(8)
    tp.ops.fill(x[:4], 1, name="low")
    tp.ops.fill(x[4:], 2, name="high")
    y = tp.ops.copy(x, name="y")
    tp.ops.fill(x, 3, name="late")
    assert [step.name for step in tp.simulate(graph, outputs=[y]).steps] == ["low", "high", "y"]


def test_outputs_keep_a_result_like_a_tensor_that_is_dropped(graph):
    guide = graph.add_variable(8, mapping=3)
    y = tp.ops.copy(graph.add_variable(8, mapping=0), mapping=tp.mapping.Like(guide))
    assert tp.simulate(graph, outputs=[y]).peak_bytes.tolist() == [42, 0, 0, 42]


def test_outputs_are_planned_without_what_is_dropped():
    def profile(has_tries):
        graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=16))
        a = graph.add_variable((256, 512), name="a")
        b = graph.add_variable((512, 256), name="b", mapping=tp.mapping.Planned())
        if has_tries:
            graph.add_variable(2_400_000)
            a[:1] @ b
        return tp.simulate(graph, outputs=tp.ops.matmul(a, b, name="y"))

    assert profile(has_tries=True) == profile(has_tries=False)


def test_outputs_keep_a_result_like_a_planned_one_that_is_dropped(graph):
    guide = graph.add_variable((2, 64)) @ graph.add_variable((64, 2048))
    x = graph.add_variable(guide.shape, mapping=graph.get_tile_mapping(guide))
    assert graph.get_tile_mapping(x) != graph.get_tile_mapping(graph.add_variable(x.shape))
    y = tp.ops.copy(x, mapping=tp.mapping.Like(guide))
    assert not tp.simulate(graph, outputs=y).bytes_sent.any()


def test_mappings_hold_for_one_call(graph):
    x = graph.add_variable(8, "float32", mapping=0)
    tp.ops.copy(x, mapping=1)
    assert tp.simulate(graph, {x: 2}).bytes_sent.tolist() == [0, 0, 32, 0]
    assert tp.simulate(graph).bytes_sent.tolist() == [32, 0, 0, 0]


def test_run_shares_no_memory_with_its_caller(graph):
    x, data = graph.add_variable(4, "int32"), np.arange(4, dtype="int32")
    tp.ops.fill(x[:2], 9)
    result = tp.run(graph, {x: data})
    result[x][:] = -1
    assert (data.tolist(), result[x].tolist()) == ([0, 1, 2, 3], [9, 9, 2, 3])


def test_compare_puts_the_best_first_and_overflow_last(graph):
    x = graph.add_variable(400_000, "uint8")
    y = tp.ops.copy(x)
    candidates = {"piled": {x: 0, y: 0}, "far": {x: 0, y: 1}, "spread": {}}
    comparison = tp.compare(graph, candidates)
    assert (list(comparison), comparison.best) == (["spread", "far", "piled"], "spread")
    assert comparison["far"] == tp.simulate(graph, candidates["far"])
