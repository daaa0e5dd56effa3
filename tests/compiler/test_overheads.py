"""Exchange code, at 10 bytes a fragment at each end, and vertex state, at 30 bytes a call."""

import attrs
import numpy as np
import pytest

import tilepad as tp
from tilepad import memo


def overheads(graph):
    memory = tp.simulate(graph).memory_bytes
    return memory["exchange code"].tolist(), memory["vertex state"].tolist()


def test_each_fragment_takes_code_at_both_ends(graph):
    tp.ops.copy(graph.add_variable(20, mapping=0)[::2], mapping=1)
    assert overheads(graph) == ([100, 100, 0, 0], [0, 0, 0, 0])


def test_a_kernel_a_copy_and_a_fill_each_take_state(graph):
    x = graph.add_variable((4, 4), mapping=2)
    tp.ops.stencil(tp.pad(x, 1), np.ones((3, 3)), mapping=2)
    assert overheads(graph) == ([0, 0, 0, 0], [0, 0, 90, 0])


def test_each_block_on_a_tile_is_a_kernel_call(graph):
    x = graph.add_variable(12, mapping=0)
    tp.ops.stencil(x, np.ones(1), mapping=np.repeat([0, 1, 2, 1, 2, 1], 2))
    assert overheads(graph)[1] == [30, 90, 60, 0]


def test_like_ops_share_their_code_but_not_their_state(graph):
    for _ in range(3):
        tp.ops.exp(graph.add_variable(8, mapping=0), mapping=1)
    assert overheads(graph) == ([10, 10, 0, 0], [0, 90, 0, 0])
    tp.ops.exp(graph.add_variable(8, mapping=0), mapping=2)
    assert overheads(graph) == ([20, 10, 10, 0], [0, 90, 30, 0])


def test_sharing_does_not_depend_on_what_is_remembered(graph, monkeypatch):
    for _ in range(2):
        tp.ops.copy(graph.add_variable(8, mapping=0), mapping=1)
    memo.forget()
    monkeypatch.setattr(memo, "_ENTRY_BYTES", 1 << 40)  # So that nothing is kept.
    assert overheads(graph)[0] == [10, 10, 0, 0]


def test_a_loop_holds_them_once_and_all_steps_bear_them(graph):
    x = graph.add_variable(8, mapping=0)
    tp.ops.fill(x, 1)
    with graph.repeat(1000):
        tp.ops.exp(x[:1], mapping=1)
    assert overheads(graph) == ([10, 10, 0, 0], [30, 30, 0, 0])
    assert tp.simulate(graph).steps[0].by_tile["peak_bytes"].tolist() == [32 + 40, 40, 0, 0]


def test_a_product_in_many_rounds_holds_the_code_of_one():
    graph = tp.Graph(attrs.evolve(tp.Target.mk2(1, 16), bytes_per_tile=9200))
    graph.add_variable((64, 150)) @ graph.add_variable((150, 64))
    profile = tp.simulate(graph, allow_overflow=True)
    assert len(profile.steps) > 10
    assert profile.memory_bytes["vertex state"].max() <= 3 * 30


def tight(bytes_per_tile):
    return tp.Graph(attrs.evolve(tp.Target.mk2(1, 2), bytes_per_tile=bytes_per_tile))


def test_too_much_code_is_named_and_optimize_finds_a_mapping_with_less():
    graph = tight(1000)
    tp.ops.copy(graph.add_variable(200, mapping=0)[::2], mapping=1)
    words = r"needs 1,800 .* occupants are exchange code \(1,000 bytes\).* fewer fragments"
    with pytest.raises(tp.TileMemoryError, match=words):
        tp.simulate(graph)
    assert tp.optimize(graph, effort=0.1).profile.fits


def test_too_much_state_is_named_and_its_advice_works():
    unrolled, looped = tight(1000), tight(1000)
    x, y = unrolled.add_variable(1, mapping=0), looped.add_variable(1, mapping=0)
    for _ in range(40):
        tp.ops.fill(x, 1)
    with looped.repeat(40):
        tp.ops.fill(y, 1)
    with pytest.raises(tp.TileMemoryError, match=r"vertex state \(1,200 bytes\).* a loop"):
        tp.simulate(unrolled)
    assert tp.simulate(looped).fits


@pytest.mark.parametrize(("channels", "fragments"), [(16, 1), (8, 20)])
def test_a_slab_of_whole_passes_arrives_in_one_fragment(channels, fragments):
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    x = graph.add_variable((20, 2 * channels), "float16", mapping=tp.mapping.Blocks((1, 2)))
    tp.ops.matmul(x, graph.add_variable((2 * channels,), "float16", mapping=0), mapping=0)
    assert tp.simulate(graph).memory_bytes["exchange code"][0] == 10 * fragments


def test_convs_leave_their_results_in_slabs_that_the_next_can_fetch_whole():
    """Slabs of half a pass are fetched a position at a time, whose code would fill the tiles."""
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=184))
    x = graph.add_variable((1, 16, 96, 96), "float16", mapping=tp.mapping.Planned())
    for channels in range(32, 176, 16):
        w = graph.add_variable((channels, x.shape[1], 3, 3), x.dtype, mapping=tp.mapping.Planned())
        x = tp.ops.relu(tp.ops.conv(tp.pad(x, {2: 1, 3: 1}), w))
    code_bytes = tp.simulate(graph).memory_bytes["exchange code"]
    assert code_bytes.max() < 0.06 * graph.target.bytes_per_tile
