"""Plans for conv, matmul and reductions."""

import attrs
import numpy as np
import pytest

import tilepad as tp
from tests.internals import buffer_of, last_stages
from tests.what_if import WHAT_IF
from tilepad.views.resolve import resolve
from tilepad.views.stretches import stretches

PLANNED = tp.mapping.Planned()
SMALL = attrs.evolve(WHAT_IF, tiles_per_ipu=16, bytes_per_tile=9200, float32_macs=1)


def product(target, *shapes, dtype="float32", operands=None, **options):
    graph = tp.Graph(target)
    a, b = (graph.add_variable(shape, dtype, mapping=operands) for shape in shapes)
    op = tp.ops.matmul if a.ndim == 2 else tp.ops.conv
    return graph, a, b, op(a, b, **options)


def plans(graph):
    return [step.plan for step in tp.simulate(graph).steps]


def reads_by_step(graph, *tensors):
    """For each step, a mask by tile of what is read of each tensor."""
    for stage in last_stages(graph):
        masks = {buffer_of(x): np.zeros((graph.target.num_tiles, x.size), int) for x in tensors}
        found = (
            (buffer.copy_of or buffer, boxes)
            for work in stage.work
            for buffer, boxes in resolve([read[:2] for read in work.reads])
            if (buffer.copy_of or buffer) in masks
        )
        for buffer, boxes in found:
            for chunk in stretches(boxes):
                for tile, start, stop in zip(*chunk, strict=True):
                    masks[buffer][tile, start:stop] = 1
        yield [masks[buffer_of(x)].reshape(-1, *x.shape) for x in tensors]


@pytest.mark.parametrize("operands", [None, PLANNED])
@pytest.mark.parametrize(
    ("target", "shapes", "words"),
    [
        (WHAT_IF, [(2, 2000), (2000, 3)], "partial sums"),
        (WHAT_IF, [(1, 500, 4), (2, 500, 3)], "partial sums"),
        (attrs.evolve(WHAT_IF, ipus=3), [(2, 9000), (9000, 3)], "partial sums"),
        (SMALL, [(64, 150), (150, 64)], "rounds"),
        (SMALL, [(1, 70, 130), (48, 70, 3)], "rounds"),
    ],
)
def test_each_product_has_both_operands_on_one_tile_in_one_step(target, shapes, words, operands):
    graph, a, b, _ = product(target, *shapes, operands=operands)
    assert any(words in plan for plan in plans(graph))

    meetings = 0
    for left, right in reads_by_step(graph, a, b):
        if a.ndim == 2:
            meetings += np.einsum("tik,tkj->ikj", left, right)
        else:
            windows = np.lib.stride_tricks.sliding_window_view(left, 3, -1).all(-1)
            meetings += np.einsum("tncp,tock->nocpk", windows, right)
    assert (meetings == 1).all()
    assert tp.simulate(graph).peak_bytes.max() <= target.bytes_per_tile


def test_rounds_are_taken_only_when_memory_is_short():
    shapes = (64, 150), (150, 64)
    roomy = product(attrs.evolve(SMALL, bytes_per_tile=10**6), *shapes)[0]
    assert not any("round" in plan for plan in plans(roomy))
    assert tp.simulate(roomy).peak_bytes.max() > SMALL.bytes_per_tile
    with pytest.raises(tp.TileMemoryError):
        tp.simulate(product(SMALL, *shapes, mapping=tp.mapping.Blocks())[0])


def test_planned_operands_of_a_split_sum_stay_put_and_only_partial_sums_move():
    graph, a, b, y = product(WHAT_IF, (2, 2048), (2048, 3), operands=PLANNED)
    tiles = np.arange(2048) // 512
    assert (graph.get_tile_mapping(a).to_array() == tiles).all()
    assert (tiles == graph.get_tile_mapping(b).to_array().T).all()
    profile = tp.simulate(graph)
    assert [step.bytes_received for step in profile.steps] == [0, 3 * y.size * 4]
    assert profile.cycles < tp.simulate(graph, {y: tp.mapping.Blocks()}).cycles


@pytest.mark.parametrize("first", [tp.ops.relu, lambda a: a[:1] @ a[:1].transpose()])
def test_planned_is_linear_unless_the_first_reader_is_a_product_of_it_all(graph, first):
    a, linear = (graph.add_variable((4, 512), mapping=m) for m in (PLANNED, tp.mapping.Linear()))
    first(a)
    tp.ops.matmul(a, np.ones((512, 2)))
    assert graph.get_tile_mapping(a) == graph.get_tile_mapping(linear)


def test_the_profile_shows_the_plan():
    graph, _, _, y = product(WHAT_IF, (2, 2048), (2048, 3))
    profile = tp.simulate(graph)
    for text in (str(profile), profile.explain(), profile._repr_html_()):
        assert "4 tiles: sum / 4" in text
        assert "adding 4 partial sums" in text
    assert [step.plan for step in tp.simulate(graph, {y: 0}).steps] == ["the owners compute"]


@pytest.mark.parametrize(
    ("inputs", "outputs", "partials", "passes"),
    [(9, 9, "float16", 1), (17, 16, "float16", 2), (17, 17, "float16", 4), (16, 16, "float32", 2)],
)
def test_channels_are_rounded_up_to_the_matrix_unit(inputs, outputs, partials, passes):
    shapes = (1, inputs, 6000), (outputs, inputs, 1)
    target = attrs.evolve(tp.Target.mk2(tiles_per_ipu=1), bytes_per_tile=10**7)
    graph = product(target, *shapes, dtype="float16", partials=partials, operands=PLANNED)[0]
    rounding = outputs / 2 * (partials == "float32")  # A cycle for each vector of partials.
    cycles = tp.simulate(graph).compute_cycles[0]
    assert cycles == pytest.approx(6000 * (4 * passes + rounding), rel=0.03)


def test_a_few_scattered_terms_are_fetched_in_one_stage():
    graph = tp.Graph(WHAT_IF)
    tp.ops.sum(graph.add_variable(4, mapping=np.arange(4)))
    assert plans(graph) == ["one stage"]
    assert tp.simulate(graph).bytes_received.sum() == 3 * 4


@pytest.mark.parametrize(
    ("tiles", "shape", "axis", "stages", "partials_moved"),
    [
        (4, (4096, 4), 1, [1], 0),
        (4, (4, 4096), None, [2], 3),
        (1024, (1024, 32), None, [3, 4], 1023),
    ],
)
def test_a_reduction_chooses_its_stages(tiles, shape, axis, stages, partials_moved):
    graph = tp.Graph(attrs.evolve(WHAT_IF, tiles_per_ipu=tiles))
    x = graph.add_variable(shape, "int32", mapping=tp.mapping.Blocks((tiles, 1)))
    y, data = tp.ops.sum(x, axis), np.arange(x.size, dtype="int32").reshape(shape)
    result = tp.run(graph, {x: data})
    np.testing.assert_array_equal(result[y], data.sum(axis))
    count = len(result.profile.steps)
    assert count in stages
    assert result.profile.bytes_received.sum() == 4 * partials_moved
    assert plans(graph)[-1] == ("one stage" if count == 1 else f"stage {count} of {count}")


@pytest.mark.parametrize("ipus", [2, 3, 4, 8])
@pytest.mark.parametrize("shapes", [[(256, 256)] * 2, [(8, 16, 20, 20), (16, 16, 3, 3)]], ids=len)
def test_more_ipus_do_not_slow_a_planned_product(shapes, ipus):
    one, many = (
        tp.simulate(product(tp.Target.mk2(n, 64), *shapes, operands=PLANNED)[0]) for n in (1, ipus)
    )
    assert many.cycles <= one.cycles


def test_a_batch_is_shared_among_ipus_so_that_only_weights_cross_links():
    graph, _, w, _ = product(
        tp.Target.mk2(4, 16), (8, 16, 40, 40), (16, 16, 3, 3), operands=PLANNED
    )
    profile = tp.simulate(graph)
    assert profile.compute_cycles.all()
    assert 0 < profile.link_bytes.max() <= w.size * 4


def test_a_product_too_large_for_one_ipu_is_spread_over_slow_links():
    target = attrs.evolve(SMALL, ipus=4, link_bytes_per_second=1e6, card_link_bytes_per_second=1e6)
    assert tp.simulate(product(target, (128, 160), (160, 128), operands=PLANNED)[0]).fits


def test_a_plan_cuts_channels_finer_than_the_matrix_unit_if_nothing_else_fits():
    target = attrs.evolve(tp.Target.mk2(2, 16), bytes_per_tile=2048)
    options = {"stride": (2, 4, 1), "dilation": (1, 1, 2), "padding": (3, 0, 0)}
    assert tp.simulate(product(target, (1, 5, 1, 4, 11), (17, 5, 1, 3, 3), **options)[0]).fits


@pytest.mark.parametrize("shapes", [[(6, 9), (9, 7)], [(2, 3, 9), (4, 3, 3)]])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("place", [0, 1])
def test_a_planned_operand_that_is_padded_has_each_element_once(shapes, axis, place):
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=8))
    operands = [graph.add_variable(shape) for shape in shapes]
    shape = [n - (a == axis) for a, n in enumerate(shapes[place])]
    x = graph.add_variable(shape, mapping=PLANNED)
    operands[place] = tp.pad(x, {axis: (1, 0)})
    (tp.ops.matmul if len(shape) == 2 else tp.ops.conv)(*operands)
    assert tp.simulate(graph).fits
    assert graph.get_tile_mapping(x).to_array().shape == x.shape
