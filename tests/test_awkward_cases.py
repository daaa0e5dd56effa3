"""Faults that were once there, each standing for its kind."""

import numpy as np
import pytest

import tilepad as tp

METHOD = tp.MappingMethod


@pytest.fixture
def graph():
    return tp.Graph(tp.Target.mk2(tiles_per_ipu=4))


def test_a_whole_fill_depends_only_on_the_elements_per_tile(graph):
    x = graph.add_variable((512, 8), "float16")
    tp.ops.fill(x, 7)
    mappings = [tp.mapping.Linear(), tp.mapping.Blocks((2, 2)), np.tile(np.arange(4), (512, 2))]
    assert len({tp.simulate(graph, {x: mapping}).cycles for mapping in mappings}) == 1


def test_slices_joined_again_cost_what_the_whole_does(graph):
    x = graph.add_variable((512, 8), "float16", mapping=0)
    views = [
        x,
        tp.concat([x[:, :3], x[:, 3:]], 1),
        tp.concat([x[:, i : i + 1] for i in range(8)], 1),
    ]
    copies = [tp.ops.copy(view, mapping=1) for view in views]
    assert len({tp.simulate(graph, outputs=y).cycles for y in copies}) == 1


def test_a_variable_cannot_be_mapped_to_no_tile(graph):
    padded = tp.pad(graph.add_variable((4, 6)), 1, mapping_method=METHOD.LOCAL)
    snapshot, other = graph.get_tile_mapping(padded), graph.add_variable(padded.shape)
    with pytest.raises(tp.TilepadError, match="no tile"):
        graph.add_variable(padded.shape, mapping=snapshot)
    with pytest.raises(tp.TilepadError, match="no tile"):
        graph.set_tile_mapping(other, snapshot)
    graph.set_tile_mapping(padded, snapshot)
    assert graph.get_tile_mapping(padded) == snapshot


def test_a_method_re_places_only_the_padding_in_its_view(graph):
    padded = tp.pad(graph.add_variable(2, mapping=2), (4, 0), mapping_method=METHOD.ZERO)
    graph.set_tile_mapping(padded[0], 3)
    graph.set_tile_mapping(padded[1], METHOD.LOCAL)
    graph.set_tile_mapping(padded[3:], METHOD.EDGE)
    assert graph.get_tile_mapping(padded).to_array().tolist() == [3, -1, 0, 2, 2, 2]


def test_unstored_padding_has_no_size_limit(graph):
    padded = tp.pad(graph.add_constant([5, 6]), 10**11, mapping_method=METHOD.LOCAL)
    y = tp.ops.copy(padded[10**11 - 1 : 10**11 + 3])
    assert tp.run(graph)[y].tolist() == [0, 5, 6, 0]


def test_outputs_stay_in_memory(graph):
    first = tp.ops.copy(graph.add_variable(1000))
    last = tp.ops.copy(tp.ops.copy(tp.ops.copy(first)))
    assert tp.simulate(graph, outputs=[first, last]).peak_bytes.max() == 4000 + 4 * 30
    assert tp.simulate(graph, outputs=[last]).peak_bytes.max() == 3000 + 4 * 30


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("float8", 300.0),
        ("float16", 70000),
        ("float32", None),
        ("float32", 1j),
        ("int4", 100),
        ("uint64", -1),
        ("int32", np.nan),
        ("bool", 2),
        ("U2", "hello"),
        ("M8[D]", np.datetime64("2020-01-01T05")),
    ],
)
def test_an_input_never_changes_silently(graph, dtype, value):
    x = graph.add_variable(1, dtype, name="x")
    with pytest.raises(tp.TilepadError, match="'x'"):
        tp.run(graph, {x: [value]})


@pytest.mark.parametrize(("dtype", "value"), [("float8", -np.inf), ("int4", 100)])
def test_a_fill_never_changes_silently(graph, dtype, value):
    with pytest.raises(tp.TilepadError, match="does not fit"):
        tp.pad(graph.add_variable(1, dtype), 1, constant_values=value)


def test_advice_follows_where_the_padding_is():
    graph = tp.Graph(tp.Target.mk2())
    padded = tp.pad(graph.add_variable((1, 1024), "float16"), {0: (0, 1023)}, mapping_method="EDGE")
    tp.ops.copy(padded)
    assert "try MappingMethod.LOCAL" in tp.simulate(graph).explain()


class Evasive(tp.mapping.Strategy):
    def place(self, shape, dtype, target):
        return self


@pytest.mark.parametrize(
    "call",
    [
        lambda graph, x: graph.add_constant([[1, 2], [3]]),
        lambda graph, x: graph.set_tile_mapping([x], 0),
        lambda graph, x: graph.set_tile_mapping(x, Evasive()),
        lambda graph, x: tp.simulate(graph, outputs=3),
        lambda graph, x: tp.run(graph, {"x": 1}),
        lambda graph, x: tp.concat(5),
        lambda graph, x: tp.ops.fill(x, x),
        lambda graph, x: tp.Target.from_toml(None),
        lambda graph, x: tp.compare(graph, {"a": {}})["b"],
    ],
)
def test_the_wrong_kind_of_argument_is_our_error(graph, call):
    with pytest.raises(tp.TilepadError):
        call(graph, graph.add_variable(3))


def test_a_broadcast_does_not_lend_its_mapping_to_a_result(graph):
    row = graph.add_variable(256, mapping=0).broadcast_to(256, 256)
    for result in (tp.ops.relu(row), row + graph.add_variable((256, 256))):
        assert graph.get_tile_mapping(result).imbalance == 1


def test_a_plan_leaves_room_for_live_results():
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=16))
    a = graph.add_variable((448, 448), "float16")
    kept = [a + i for i in range(18)]
    product = a @ a
    for result in kept:
        product += result
    assert tp.simulate(graph).fits


def test_a_grouped_conv_can_take_its_sum_in_parts():
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    x, w = (
        graph.add_variable((1, 4096, 12, 12), "float16", mapping=tp.mapping.Planned()),
        graph.add_variable((16, 2048, 3, 3), "float16", mapping=tp.mapping.Planned()),
    )
    tp.ops.conv(x, w, groups=2, padding=1)
    assert "inputs / 2" in tp.simulate(graph).steps[0].plan


def test_zeros_are_zeros_even_in_a_max_pool(graph):
    y = tp.ops.max_pool(
        graph.add_constant(np.float32([-1, -2])), 2, padding=1, padding_mode="zeros"
    )
    assert tp.run(graph)[y].tolist() == [0, 0]


@pytest.mark.parametrize("op", [tp.ops.copy, tp.ops.relu, lambda x: tp.ops.cast(x, "int32")])
@pytest.mark.parametrize("mode", ["constant", "edge"])
def test_wide_padding_does_not_pile_up_on_a_tile(op, mode):
    graph = tp.Graph(tp.Target.mk2())
    op(tp.pad(graph.add_variable(100_000), (0, 162_144), mode))
    profile = tp.simulate(graph)
    assert profile.peak_bytes.max() < 3000
    assert profile.cycles < 2000


def test_narrow_padding_leaves_a_result_beside_its_source():
    graph = tp.Graph(tp.Target.mk2())
    padded = tp.pad(graph.add_variable((512, 512), mapping=tp.mapping.Blocks()), 1)
    tp.ops.relu(padded)
    assert not tp.simulate(graph).bytes_received.any()


HIDDEN = np.ma.masked_array([1.0, 2, 3], [False, True, False])


@pytest.mark.parametrize(
    "call",
    [
        lambda graph, x: tp.run(graph, {x[0]: HIDDEN, x[1]: np.ones(3)}),
        lambda graph, x: tp.run(graph, {x: [HIDDEN, HIDDEN]}),
        lambda graph, x: tp.run(graph, {x: [[1, np.ma.masked, 3]] * 2}),
        lambda graph, x: graph.add_constant(HIDDEN),
        lambda graph, x: tp.PadOperator(1)(HIDDEN),
        lambda graph, x: x + HIDDEN,
        lambda graph, x: x @ HIDDEN,
        lambda graph, x: tp.ops.stencil(x, HIDDEN),
    ],
)
def test_masked_elements_are_refused(graph, call):
    with pytest.raises(tp.errors.InputError, match="masked"):
        call(graph, graph.add_variable((2, 3)))


def test_a_mask_that_hides_nothing_is_no_trouble(graph):
    x = graph.add_variable(2)
    assert tp.run(graph, {x: np.ma.masked_array([1, 2], False)})[x].tolist() == [1, 2]


@pytest.mark.parametrize("given", [{1: 2}, {0: 2, 1: 2}, {2, 3}])
@pytest.mark.parametrize(
    "call",
    [
        lambda x, given: tp.pad(x, 0, interior=given),
        lambda _, given: tp.pad(np.ones((8, 8)), 0, interior=given),
        lambda _, given: tp.pad_backward(np.ones((8, 8)), 0, interior=given),
        lambda _, given: tp.PadOperator(0, interior=given),
        lambda x, given: tp.pad_to_multiple(x, given),
        lambda x, given: tp.ops.max_pool(x[None, None], given),
        lambda x, given: x.graph.add_variable(given),
        lambda _, given: tp.mapping.Stored(tp.mapping.Blocks(), halo=given),
        lambda _, given: tp.mapping.Blocks(given),
    ],
)
def test_a_dict_or_a_set_is_not_taken_for_its_keys(call, given):
    x = tp.Graph(tp.Target.mk2(tiles_per_ipu=4)).add_variable((8, 8))
    with pytest.raises(tp.errors.ArgumentTypeError, match="as a tuple of whole numbers, not as a"):
        call(x, given)
