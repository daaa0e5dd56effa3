import contextlib
import json

import numpy as np
import pytest

import tilepad as tp
from tests.damage import damaged
from tilepad.errors import FileError, FormatError, SavedMappingWarning
from tilepad.mapping import BlockCyclic, Blocks, BlocksByIpu, Like, Linear, Planned


class Diagonals(tp.mapping.Strategy):
    def place(self, shape, dtype, target):
        return np.indices(shape).sum(axis=0) % target.num_tiles


def build(shape=(6, 8), name="x", tiles=4):
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=tiles))
    x = graph.add_variable(shape, "float32", name=name, mapping=0)
    other = graph.add_variable(shape, "float32", name="other", mapping=BlockCyclic((1, 3)))
    padded = tp.pad(x, 1)
    y = tp.ops.copy(padded, name="y")
    return graph, x, other, padded, y


@pytest.fixture
def path(tmp_path):
    return tmp_path / "mappings.json"


@pytest.fixture
def saved(path):
    """A file with an entry of each kind."""
    graph, x, other, padded, y = build()
    mappings = {
        x: Linear(grain=2, min_elements=3, offset=1),
        other: graph.get_tile_mapping(other),
        y: Blocks((2, 2)),
        padded: tp.MappingMethod.ZERO,
    }
    tp.save_mappings(path, mappings)
    return path


@pytest.mark.parametrize(
    "mapping",
    [
        Linear(),
        Linear(2, 3, 1),
        Blocks(),
        Blocks((1, 4)),
        Blocks((None, 1)),
        BlocksByIpu(),
        BlocksByIpu((1, 1)),
        BlockCyclic((2, 3)),
        Planned(),
    ],
    ids=str,
)
def test_a_stock_strategy_loads_back_equal(path, mapping):
    tp.save_mappings(path, {build()[1]: mapping})
    twin, x, *_ = build()
    assert tp.load_mappings(path, twin) == {x: mapping}


@pytest.mark.parametrize("method", tp.MappingMethod)
def test_the_placement_of_padding_loads_back_equal(path, method):
    tp.save_mappings(path, {build()[3]: method})
    twin, _, _, padded, _ = build()
    assert tp.load_mappings(path, twin) == {padded: method}


SCATTERED = np.random.default_rng(0).integers(4, size=(6, 8))
CYCLIC = (np.arange(6)[:, None] * 3 + np.arange(8) // 3) % 4


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        (lambda other: 3, np.full((6, 8), 3)),
        (lambda other: np.int8(2), np.full((6, 8), 2)),
        (lambda other: SCATTERED, SCATTERED),
        (lambda other: [[(0, 5)], [], [(5, 48)]], np.repeat([0, 2], [5, 43]).reshape(6, 8)),
        (lambda other: Diagonals(), np.add.outer(range(6), range(8)) % 4),
        (lambda other: Like(other[::-1]), CYCLIC[::-1]),
        (lambda other: other.graph.get_tile_mapping(other), CYCLIC),
    ],
    ids=["tile", "NumPy tile", "array", "intervals", "own strategy", "Like", "TileMapping"],
)
def test_any_other_form_loads_as_a_snapshot(path, form, expected):
    graph, x, other, *_ = build()
    tp.save_mappings(path, {x: form(other)})
    twin, twin_x, *_ = build()
    loaded = tp.load_mappings(path, twin)
    np.testing.assert_array_equal(loaded[twin_x].to_array(), expected)
    assert tp.simulate(twin, loaded) == tp.simulate(graph, {x: form(other)})


@pytest.mark.parametrize("method", ["EDGE", "LOCAL"])
def test_a_result_that_is_like_a_padded_view_costs_the_same_once_loaded(path, method):
    graph, x, _, padded, y = build()
    mappings = {x: Blocks(), padded: tp.MappingMethod[method], y: Like(padded)}
    tp.save_mappings(path, mappings)
    assert tp.simulate(graph, tp.load_mappings(path, graph)) == tp.simulate(graph, mappings)


@pytest.mark.parametrize("shape", [(), (1,), (0,), (3, 0), (1, 5, 1)], ids=str)
def test_scalars_and_empty_tensors_load_back_equal(graph, path, shape):
    x = graph.add_variable(shape, mapping=2)
    mappings = {x: graph.get_tile_mapping(x)}
    tp.save_mappings(path, mappings)
    assert tp.load_mappings(path, graph) == mappings


def test_overlapping_entries_keep_their_order_and_namesakes_stay_apart(graph, path):
    a, b = (graph.add_variable(8, name="same") for _ in range(2))
    half = b[:4]
    tp.ops.copy(half)
    tp.save_mappings(path, {half: 1, b: Blocks(), a: 3})
    loaded = tp.load_mappings(path, graph)
    assert list(loaded) == [half, b, a]
    assert (loaded[b], loaded[a].to_array().tolist()) == (Blocks(), [3] * 8)


def test_no_mappings_load_as_none(graph, path):
    tp.save_mappings(path, {})
    assert tp.load_mappings(path, graph) == {}


def test_what_optimize_found_loads_back_equal(path):
    graph = build((24, 24))[0]
    found = tp.optimize(graph, effort=0.02)
    found.save(path)
    assert found.mappings
    assert tp.load_mappings(path, graph) == found.mappings


@pytest.mark.parametrize(
    "mappings",
    [
        lambda x: {x: 99},
        lambda x: {x: "blocks"},
        lambda x: {"x": 1},
        lambda x: {x: 1, build()[1]: 1},
        lambda x: [x],
        lambda x: None,
    ],
    ids=["no such tile", "no mapping", "no tensor", "two graphs", "list", "None"],
)
def test_what_cannot_be_saved_is_refused_and_the_old_file_stays(saved, mappings):
    before = saved.read_bytes()
    with pytest.raises(tp.TilepadError):
        tp.save_mappings(saved, mappings(build()[1]))
    assert saved.read_bytes() == before


def test_a_view_that_no_op_uses_is_kept_through_the_tensors_beneath_it(graph, tmp_path):
    x = graph.add_variable((8, 8), mapping=tp.mapping.Blocks())
    padded = tp.pad(x, 1)
    tp.ops.copy(padded)
    mappings = {x[0]: 1, x: tp.mapping.Linear(), padded[:2]: 3}
    tp.save_mappings(tmp_path / "saved.json", mappings)
    loaded = tp.load_mappings(tmp_path / "saved.json", graph)
    assert tp.simulate(graph, loaded) == tp.simulate(graph, mappings) != tp.simulate(graph)


def test_a_mapped_strip_of_padding_leaves_its_source_planned(tmp_path):
    graph = tp.Graph(tp.Target.mk2(2, 4))
    x, w = (graph.add_variable((24, 24), mapping=tp.mapping.Planned()) for _ in "xw")
    w @ x
    padded = tp.pad(x, 1)
    tp.ops.stencil(padded, np.ones((3, 3)))
    mappings = {x: tp.mapping.Planned(), padded[0]: 0}
    tp.save_mappings(tmp_path / "saved.json", mappings)
    loaded = tp.load_mappings(tmp_path / "saved.json", graph)
    assert tp.simulate(graph, loaded) == tp.simulate(graph, mappings)


def test_what_was_found_around_a_fixed_view_loads_back_equal(graph, tmp_path):
    x = graph.add_variable((40, 40), mapping=0)
    tp.ops.copy(x.flip(0))
    found = tp.optimize(graph, fixed=[x[0]], effort=0.05)
    found.save(tmp_path / "saved.json")
    assert tp.load_mappings(tmp_path / "saved.json", graph) == found.mappings


@pytest.mark.parametrize("change", [{"shape": (8, 6)}, {"name": "z"}], ids=str)
def test_mappings_of_another_graph_are_refused(saved, change):
    with pytest.raises(FormatError, match=r"another graph.*'x'"):
        tp.load_mappings(saved, build(**change)[0])


def test_a_graph_with_too_few_tensors_or_tiles_is_refused(graph, saved):
    with pytest.raises(FormatError, match="another graph"):
        tp.load_mappings(saved, graph)
    with pytest.raises(tp.TilepadError, match="2 tiles"):
        tp.load_mappings(saved, build(tiles=2)[0])


def test_a_newer_file_says_to_upgrade(saved):
    saved.write_text(json.dumps(json.loads(saved.read_text()) | {"version": 3}))
    with pytest.raises(FormatError, match=r"version 3.*upgrade"):
        tp.load_mappings(saved, build()[0])


def test_a_missing_file_and_a_profile_are_refused_by_name(graph, path):
    with pytest.raises(FileError, match=path.name):
        tp.load_mappings(path, graph)
    tp.simulate(graph).save(path)
    with pytest.raises(FormatError, match=rf"{path.name}.*mappings format"):
        tp.load_mappings(path, graph)


def test_a_truncated_file_is_called_damaged(saved):
    whole, graph = saved.read_bytes().rstrip(), build()[0]
    for size in range(0, len(whole), 17):
        saved.write_bytes(whole[:size])
        with pytest.raises(FormatError, match="damaged"):
            tp.load_mappings(saved, graph)


def test_random_damage_gives_a_tilepad_error_or_mappings_that_simulate(saved):
    whole, graph, refused = saved.read_bytes(), build()[0], 0
    for seed in range(400):
        saved.write_bytes(damaged(whole, seed))
        try:
            tp.simulate(graph, tp.load_mappings(saved, graph))
        except tp.TilepadError:
            refused += 1
    assert refused > 300


def tiles_of(graph, mappings, *tensors):
    """Where the tensors are, once the graph has the mappings."""
    for tensor, mapping in mappings.items():
        graph.set_tile_mapping(tensor, mapping)
    return [graph.get_tile_mapping(tensor).to_array().tolist() for tensor in tensors]


def new_graph():
    return tp.Graph(tp.Target.mk2(tiles_per_ipu=4))


def read_in_order(views, order):
    graph = new_graph()
    x = graph.add_variable((8, 8), name="x", mapping=0)
    views = views(x)
    for i in order:
        tp.ops.copy(views[i])
    return graph, x, views


@pytest.mark.parametrize("order", [(1, 0), (0,), (1, 1, 0, 0)], ids=str)
@pytest.mark.parametrize(
    "views",
    [
        lambda x: (x[:4], x[4:]),
        lambda x: (x[::2], x[1::2]),
        lambda x: (x.T, x.flip(0)),
        lambda x: (tp.concat([x[:2], x[6:]]), tp.concat([x[6:], x[:2]])),
        lambda x: (tp.pad(x, ((1, 0), (0, 0))), tp.pad(x, ((0, 1), (0, 0)))),
    ],
    ids=["halves", "strides", "turned", "joined", "padded"],
)
def test_the_mapping_of_a_view_follows_its_elements_when_ops_are_reordered(path, views, order):
    _, _, (first, _) = read_in_order(views, (0, 1))
    tiles = np.random.default_rng(0).integers(4, size=first.shape)
    tp.save_mappings(path, {first: tiles})
    twin, _, (first, _) = read_in_order(views, order)
    assert tiles_of(twin, tp.load_mappings(path, twin), first) == [tiles.tolist()]


def test_a_view_is_found_however_it_is_spelled(path):
    tp.save_mappings(path, {read_in_order(lambda x: [x[:4]], [0])[2][0]: Blocks()})
    twin, _, views = read_in_order(
        lambda x: [
            tp.concat([x[:4, :3], x[:4, 3:5].T.T, x.flatten()[:32].reshape(4, 8)[:, 5:]], 1)
        ],
        [0],
    )
    assert tp.load_mappings(path, twin) == {views[0]: Blocks()}


def test_a_view_that_is_no_longer_read_is_refused_or_named(path):
    def halves(x):
        return x[:4], x[4:]

    _, x, (top, _) = read_in_order(halves, (0, 1))
    twin, twin_x, _ = read_in_order(halves, (1,))
    tp.save_mappings(path, {top: 3})
    with pytest.raises(FormatError, match=r"another graph.*'x', of shape \(4, 8\)"):
        tp.load_mappings(path, twin)
    tp.save_mappings(path, {x: Blocks(), top: 3})
    with pytest.warns(SavedMappingWarning, match=r"left out.*\n  'x', of shape \(4, 8\)$"):
        assert tp.load_mappings(path, twin) == {twin_x: Blocks()}


def test_strips_of_padding_are_told_apart_by_what_they_pad(path):
    def padded(x):
        return tp.pad(x[:4], 1, mapping_method="zero"), tp.pad(x[4:], 1, mapping_method="zero")

    graph, _, views = read_in_order(padded, (0, 1))
    mappings = {views[0][0]: 1, views[1][-1]: 2}
    tp.save_mappings(path, mappings)
    twin, _, twin_views = read_in_order(padded, (1, 0))
    loaded = tp.load_mappings(path, twin)
    assert tp.load_mappings(path, twin) == loaded
    assert tiles_of(twin, loaded, *twin_views) == tiles_of(graph, mappings, *views)


def test_automatic_names_may_shift(path):
    def chain(extra):
        graph = new_graph()
        if extra:
            graph.add_variable(8) + graph.add_variable(4)[:1]
        a, b = graph.add_variable(8), graph.add_variable(8)
        total = a + b
        again = total + a
        if extra:
            again + again
        return graph, [a, b, total, again]

    strategies = [Linear(offset=i) for i in range(4)]
    tp.save_mappings(path, dict(zip(chain(False)[1], strategies, strict=True)))
    twin, tensors = chain(True)
    assert tp.load_mappings(path, twin) == dict(zip(tensors, strategies, strict=True))


def test_an_automatic_name_that_now_means_something_else_is_refused(path):
    a, b = (new_graph().add_variable(8, name="x") for _ in range(2))
    tp.save_mappings(path, {a: Blocks(), a + a: Blocks()})
    b + b.flip(0)
    with pytest.raises(FormatError, match=r"another graph.*'add_0'"):
        tp.load_mappings(path, b.graph)


def test_a_twin_is_not_guessed_once_there_are_more_of_them(graph, path):
    x = graph.add_variable(8)
    tp.save_mappings(path, {(x + 1, x + 1)[1]: Blocks()})
    x + 1
    with pytest.raises(FormatError, match="name of its own"):
        tp.load_mappings(path, graph)


SOBEL = np.outer([1, 2, 1], [1, 0, -1])


def filled(x, value):
    return tp.ops.fill(x.graph.add_variable(8), value)


def by_vertex(x, function):
    out = x.graph.add_variable(8)
    tp.ops.compute_set([tp.ops.Vertex(tile=0, function=function, outputs=[out], cycles=1)])
    return out


def repeated(x, count):
    with x.graph.repeat(count):
        return -x


def in_layer(x, op):
    with x.graph.naming("layer"):
        return op(x)


def images(x):
    return x.reshape(1, 1, 8, 8)


# Each makes two tensors of one shape and stem, from `x` and either of two choices.
OTHER_OPS = {
    "axes": (tp.ops.sum, 0, 1),
    "stencils": (tp.ops.stencil, SOBEL, SOBEL.T),
    "casts": (tp.ops.cast, "float16", "int32"),
    "sides": (lambda x, is_left: 1 - x if is_left else x - 1, True, False),
    "pools": (lambda x, k: tp.ops.max_pool(images(x), k[0], stride=k[1]), (4, 4), (5, 3)),
    "convs": (lambda x, s: tp.ops.conv(images(x), images(x)[..., :4, :4], stride=s), 3, 4),
    "gradients": (lambda x, mode: tp.pad_backward(x, 1, mode), "edge", "wrap"),
}
OTHER_NUMBERS = {
    "scalars": (lambda x, n: x + n, 1, 2),
    "constants": (lambda x, make: x.graph.add_constant(make(8)), np.ones, np.zeros),
    "arrays": (lambda x, row: x * row, SOBEL.ravel()[:8] * 1.0, SOBEL.ravel()[1:] * 1.0),
    "types": (lambda x, dtype: x.graph.add_variable(8, dtype), "float16", "float32"),
    "padding": (lambda x, n: -tp.pad(x, 1, constant_values=n), 0, 1),
    "loops": (repeated, 2, 3),
}
PAIRS = OTHER_OPS | OTHER_NUMBERS
PAIRS |= {
    "fills": (filled, 0, 1),
    "vertices": (by_vertex, np.ones, np.zeros),
    "layers": (in_layer, tp.ops.exp, tp.ops.tanh),
}


def made(pair, *order):
    make, *choices = PAIRS[pair]
    x = new_graph().add_variable((8, 8), name="x")
    return {i: make(x, choices[i]) for i in order}


@pytest.mark.parametrize("pair", PAIRS)
def test_tensors_are_told_apart_by_all_that_goes_into_them(path, pair):
    tp.save_mappings(path, {made(pair, 0, 1)[0]: Blocks()})
    wanted = made(pair, 1, 0)[0]
    assert tp.load_mappings(path, wanted.graph) == {wanted: Blocks()}
    with pytest.raises(FormatError, match="another graph"):
        tp.load_mappings(path, made(pair, 1)[1].graph)


@pytest.mark.parametrize("pair", OTHER_OPS)
def test_the_result_of_another_op_never_takes_an_entry(path, pair):
    tp.save_mappings(path, {made(pair, 0)[0]: Blocks()})
    with pytest.raises(FormatError, match="another graph"):
        tp.load_mappings(path, made(pair, 1)[1].graph)


@pytest.mark.parametrize("pair", OTHER_NUMBERS)
def test_numbers_matter_only_where_there_is_a_choice(path, pair):
    tp.save_mappings(path, {made(pair, 0)[0]: Blocks()})
    for wanted in made(pair, 1)[1], made(pair, 1, 0)[0]:
        assert tp.load_mappings(path, wanted.graph) == {wanted: Blocks()}


def test_constants_that_their_uses_tell_apart_may_change_but_not_trade_values(path):
    def affine(*values):
        x = new_graph().add_variable(8, name="x")
        gain, bias = (x.graph.add_constant(np.full(8, value, "float32")) for value in values)
        x * gain + bias
        return x.graph, {gain: Linear(offset=1), bias: Linear(offset=2)}

    tp.save_mappings(path, affine(1, 2)[1])
    graph, mappings = affine(3, 4)
    assert tp.load_mappings(path, graph) == mappings
    with pytest.raises(FormatError, match="another graph"):
        tp.load_mappings(path, affine(2, 1)[0])


def test_a_named_tensor_is_still_found_once_it_has_a_namesake(graph, path):
    x = graph.add_variable(8, name="x")
    y = tp.ops.exp(x, name="y")
    tp.save_mappings(path, {y: Blocks()})
    tp.ops.tanh(x, name="y")
    assert tp.load_mappings(path, graph) == {y: Blocks()}


def test_twins_go_by_order_only_while_that_links_them_up_alike(path):
    def branches(order):
        x = new_graph().add_variable(8, name="x")
        sums = [x + 1, x + 1]
        ends = {i: -sums[i] for i in order}
        return x.graph, {sums[0]: Blocks(), ends[0]: Blocks()}

    tp.save_mappings(path, branches([0, 1])[1])
    graph, mappings = branches([0, 1])
    assert tp.load_mappings(path, graph) == mappings
    with pytest.raises(FormatError, match="name of its own"):
        tp.load_mappings(path, branches([1, 0])[0])


@pytest.mark.parametrize("stem", ["layer", "copy"])
def test_a_given_name_may_end_in_a_number(path, stem):
    def copies(numbers):
        x = new_graph().add_variable(8)
        return {n: tp.ops.copy(x, name=f"{stem}_{n}") for n in numbers}

    tp.save_mappings(path, {copies([1, 2])[1]: Blocks()})
    wanted = copies([2, 1])[1]
    assert tp.load_mappings(path, wanted.graph) == {wanted: Blocks()}


def shuffled(seed, order_seed):
    """One random program, recorded in a random order. All that it uses, in a fixed order."""
    rng, graph = np.random.default_rng(seed), new_graph()
    views = [lambda x: x.T, lambda x: x.flip(0), lambda x: tp.pad(x[1:], ((1, 0), (0, 0)))]
    pairs = [(a, b, view) for a in range(12) for b in range(12) for view in views]
    steps = {}
    for i in range(3, 12):  # Each differs from the others in what it reads.
        choices = [p for p in pairs if max(p[:2]) < i and p not in steps.values()]
        steps[i] = choices[rng.integers(len(choices))]
    layers = rng.choice(["", "layer", "other"], 12)
    made, operands, order = {}, {}, np.random.default_rng(order_seed)
    while ready := [i for i in range(12) if i not in made and {*steps.get(i, ())[:2]} <= {*made}]:
        i = order.choice(ready)
        with graph.naming(str(layers[i])) if layers[i] else contextlib.nullcontext():
            if i in steps:
                a, b, view = steps[i]
                operands[i] = view(made[b])
                made[i] = made[a] + operands[i]
            else:
                made[i] = graph.add_variable((4, 4))
                tp.ops.copy(made[i][i])
    return graph, [tensor for found in (made, operands) for _, tensor in sorted(found.items())]


@pytest.mark.parametrize("seed", range(30))
def test_mappings_land_on_the_same_elements_in_whatever_order_a_graph_is_recorded(path, seed):
    (graph, tensors), (twin, twins) = shuffled(seed, 0), shuffled(seed, 1)
    rng = np.random.default_rng(seed)
    mappings = {x: rng.integers(4, size=x.shape) for x in tensors if rng.random() < 0.6}
    tp.save_mappings(path, mappings)
    assert list(map(id, tp.load_mappings(path, graph))) == list(map(id, mappings))
    assert tiles_of(twin, tp.load_mappings(path, twin), *twins) == tiles_of(
        graph, mappings, *tensors
    )


def test_mappings_around_a_fixed_strip_of_padding_load_back_equal(graph, path):
    padded = tp.pad(graph.add_variable((40, 40), mapping=0), 1, mapping_method="zero")
    tp.ops.copy(padded)
    found = tp.optimize(graph, fixed=[padded[0]], effort=0.05)
    found.save(path)
    assert tp.load_mappings(path, graph) == found.mappings


def test_an_inner_tensor_that_is_gone_is_named_and_the_rest_loads(path):
    def layers(is_composed):
        graph = new_graph()
        x = graph.add_variable((4, 6), name="x")
        with graph.naming("first"):
            inner = tp.ops.sum(x, 1, keepdims=True) if is_composed else 2
            y = x / inner
        with graph.naming("second"):
            later = y * y
            return x, inner, later, later * y

    tp.save_mappings(path, dict.fromkeys(layers(True), Blocks()))
    x, _, *later = layers(False)
    with pytest.warns(SavedMappingWarning, match=r"left out.*\n  'first', of shape \(4, 1\)$"):
        assert tp.load_mappings(path, x.graph) == dict.fromkeys([x, *later], Blocks())
