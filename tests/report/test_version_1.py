"""Files that earlier releases wrote, which every later release must still read.

Never write the files in saved/ again: a new version gets new files beside them.
"""

import json
import warnings
from pathlib import Path

import pytest

import tilepad as tp
from tests.damage import damaged
from tests.internals import program_of
from tests.report import networks
from tilepad.errors import FormatError, SavedMappingWarning
from tilepad.mapping import Linear
from tilepad.onnx.registry import BUILDERS

SAVED = Path(__file__).parent / "saved"


def build():
    """The graph that profile-1.json and mappings-1.json came from."""
    graph = tp.Graph(tp.Target.mk2(ipus=2, tiles_per_ipu=2))
    x = graph.add_variable((4, 6), "float32", name="x")
    padded = tp.pad(x, 1)
    with graph.repeat(3):
        y = tp.ops.copy(padded, name="y")
    z = tp.ops.copy(y[:2, :3], name="z")
    return graph, x, padded, y, z


def test_a_version_1_profile_loads():
    profile = tp.Profile.load(SAVED / "profile-1.json")
    assert (profile.target.name, profile.target.ipus, profile.target.num_tiles) == ("Mk2", 2, 4)
    assert (profile.cycles, profile.fits) == (4306, True)
    assert profile.phase_cycles == {"sync": 680, "exchange": 2455, "compute": 1171}
    assert [(s.name, s.runs, s.cycles) for s in profile.steps] == [("y", 3, 1078), ("z", 1, 1072)]
    assert profile.bytes_sent.tolist() == [252, 92, 72, 36]
    assert profile.bytes_received.tolist() == [40, 144, 152, 116]
    assert profile.peak_bytes.tolist() == [172, 76, 80, 80]
    assert profile.traffic_bytes == {"on-chip": 220, "link": 232, "host": 0}
    assert "the link from IPU 0 to 1 carries 60 B" in profile.explain()
    assert (profile.target.exchange_code_bytes, profile.target.vertex_state_bytes) == (0, 0)
    assert [step.memory_bytes["vertex state"] for step in profile.steps] == [0, 0]


def test_a_version_2_profile_loads():
    profile = tp.Profile.load(SAVED / "profile-2.json")
    assert (profile.cycles, profile.target.vertex_state_bytes) == (4306, 30)
    assert [(s.name, s.op, s.runs) for s in profile.steps] == [("y", "copy", 3), ("z", "copy", 1)]
    assert profile.steps[1].by_tile["bytes_received"].tolist() == [4, 0, 8, 8]
    assert profile.memory_bytes["vertex state"].tolist() == [30, 30, 0, 30]


def test_a_fused_version_2_profile_keeps_its_parts():
    profile = tp.Profile.load(SAVED / "profile-2-fused.json")
    assert (profile.cycles, profile.steps[0].ops) == (443, ("scale", "shift"))
    assert profile.to_pandas("scope").scope.tolist() == [("scale",), ("shift",)]


def test_version_1_mappings_load():
    graph, x, padded, y, z = build()
    mappings = tp.load_mappings(SAVED / "mappings-1.json", graph)
    assert list(mappings) == [x, padded, y, z]
    assert mappings[x] == tp.mapping.Blocks((2, 2))
    assert mappings[padded] is tp.MappingMethod.ZERO
    assert mappings[y] == tp.mapping.Linear(grain=2, min_elements=4, offset=1)
    assert mappings[z].to_array().tolist() == [[3, 3, 0], [1, 2, 2]]


def test_arrays_keep_the_names_that_version_1_files_have(graph):
    x = graph.add_variable(4)
    graph.add_constant([1])
    tp.ops.multiply_add(x, [1, 2, 3, 4], [1, 2, 3, 4])
    graph.add_constant([1])
    x + [1, 2, 3, 4]  # noqa: RUF005
    numbers = [t.name.removeprefix("constant_") for t in graph.tensors[1:]]
    assert numbers == ["0", "1", "1", "multiply_add_0", "3", "4", "add_0"]


FILES = {
    "1-small-by-hand": networks.small,
    "1-small-optimized": networks.small,
    "1-squeezenet": networks.squeezenet,
    "1-alexnet": networks.alexnet,
}


def load(path, graph):
    """The mappings in a file, and the lines of the warnings that it gives."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", SavedMappingWarning)
        mappings = tp.load_mappings(path, graph)
    return mappings, [line.strip() for w in caught for line in str(w.message).splitlines()]


def check_none_is_lost_in_silence(name, model):
    """Whatever inner tensors layers now have, each entry loads or is named to the user.

    Only a layer that is now one op passes over entries, and its result then has a mapping. So does
    the batch norm "bn", which is folded into its conv. The conv takes over its padding.
    """
    path = SAVED / f"mappings-{name}.json"
    mappings, lines = load(path, model.graph)
    loaded = [(t.name, t.shape, type(m).__name__) for t, m in mappings.items()]
    ops = program_of(model.graph).runs
    merged = {op.name for op in ops if op.origin[-1] in ("softmax", "layer_norm", "Gemm")}
    for entry in json.loads(path.read_text())["mappings"]:
        key = entry["name"], tuple(entry["shape"]), entry["kind"]
        if key[0].partition(":")[0] == "bn" and key not in loaded:
            if key[2] != "MappingMethod":
                continue
            key = "conv", *key[1:]
        if key == ("up.w", (8, 4, 2, 2), "MappingMethod"):  # The kernel is no longer padded.
            key = "up.w", (2, 4, 3, 3), "MappingMethod"
        if key in loaded:
            loaded.remove(key)
        elif key[0] in merged:
            assert key[0] in {t.name for t in mappings}
        else:
            assert model.op_types.get(key[0]) not in ("Conv", "Relu", "Gemm")
            lines.remove(f"{key[0]!r}, of shape {key[1]}")
    assert not loaded
    tp.simulate(model.graph, mappings, allow_overflow=True)
    return mappings


def check_by_hand(model):
    """In this file, the tensor at place p has a grain of p + 1."""
    mappings = check_none_is_lost_in_silence("1-small-by-hand", model)
    grains = {t.name: m.grain for t, m in mappings.items() if t in model.graph.tensors}
    outer = {"image": 1, "w": 2, "b": 3, "conv": 4, "relu": 9, "up.w": 10, "norm.gain": 20}
    assert outer.items() <= grains.items()
    by_name = {(t.name, t.shape): t for t in mappings}
    assert mappings[by_name["image", (1, 3, 10, 10)]] is tp.MappingMethod.ZERO
    for tensor, mapping in mappings.items():
        model.graph.set_tile_mapping(tensor, mapping)
    tiles = model.graph.get_tile_mapping(by_name["pool", (1, 4, 6, 6)]).to_array()[0, 0]
    assert (tiles[0].tolist(), tiles[-1].tolist()) == ([0, 5, 5, 5, 5, 0], [0, 6, 6, 6, 6, 0])
    return mappings


@pytest.mark.parametrize("name", FILES)
def test_version_1_mappings_of_imported_networks_load(name):
    check_none_is_lost_in_silence(name, FILES[name]())


def test_version_1_mappings_land_on_inputs_weights_outputs_and_padding():
    check_by_hand(networks.small())


@pytest.mark.parametrize("op_type", ["BatchNormalization", "LayerNormalization", "Softmax"])
@pytest.mark.parametrize("inner", [0, 1, 12])
def test_they_still_do_when_a_layer_has_other_inner_tensors(monkeypatch, op_type, inner):
    original = BUILDERS["", op_type]

    def build_otherwise(node):
        for _ in range(inner):
            tp.ops.sum(node.tensor(0))
        return tp.ops.exp(node.tensor(0)) if op_type == "Softmax" else original(node)

    monkeypatch.setitem(BUILDERS, ("", op_type), build_otherwise)
    check_by_hand(networks.small())


def test_version_1_mappings_of_another_network_are_refused():
    with pytest.raises(FormatError, match="another graph"):
        tp.load_mappings(SAVED / "mappings-1-alexnet.json", networks.squeezenet().graph)


@pytest.fixture
def write(tmp_path):
    """Writes a version 1 file with a `Linear(offset=place)` for each (place, name, shape)."""

    def write(*tensors):
        entries = [
            {"place": p, "name": name, "shape": shape, "kind": "Linear", "value": {"offset": p}}
            for p, name, shape in tensors
        ]
        path = tmp_path / "mappings.json"
        path.write_text(
            json.dumps({"format": "tilepad mappings", "version": 1, "mappings": entries})
        )
        return path

    return write


def test_a_view_that_position_alone_singles_out_loads_with_a_warning(graph, write):
    x = graph.add_variable((8, 8), name="x")
    top, bottom = x[:4], x[4:]
    tp.ops.add(top, bottom, name="y")
    with pytest.warns(SavedMappingWarning, match=r"by position.*\n  'x', of shape \(4, 8\)$"):
        mappings = tp.load_mappings(write((0, "x", (8, 8)), (3, "x", (4, 8))), graph)
    assert mappings == {x: Linear(), bottom: Linear(offset=3)}


@pytest.mark.parametrize(
    ("make", "entry"),
    [
        (lambda x: -x[4:], (2, "x", (4, 8))),
        (lambda x: -x.T, (2, "x", (8, 8))),
        (lambda x: -tp.pad(x, ((0, 1), (0, 0))), (3, "x", (1, 8))),
        (lambda x: (x[4:] + 1, x[:4] + 1), (1, "add_0", (4, 8))),
        (lambda x: [tp.ops.sum(x, axis, name="layer") for axis in (1, 0)], (1, "layer", (8,))),
        (lambda x: [x.graph.add_variable(8) for _ in "ab"], (1, "variable_1", (8,))),
    ],
    ids=["slice", "turned", "side", "automatic name", "shared name", "unnamed variable"],
)
def test_what_the_file_cannot_confirm_is_named_though_no_place_has_moved(graph, write, make, entry):
    make(graph.add_variable((8, 8), name="x"))
    mappings, lines = load(write(entry), graph)
    assert len(mappings) == 1
    assert lines[1:] == [f"{entry[1]!r}, of shape {entry[2]}"]


def test_results_that_have_only_one_possible_order_load_with_no_warning(graph, write):
    a = graph.add_variable(8) + 1
    b = -a + 1
    mappings, lines = load(write((1, "add_0", (8,)), (3, "add_1", (8,))), graph)
    assert (mappings, lines) == ({a: Linear(offset=1), b: Linear(offset=3)}, [])


@pytest.mark.parametrize("name", ["1-small-optimized", "1-squeezenet", "1-alexnet"])
def test_what_optimize_found_for_a_network_loads_with_no_warning(name):
    assert load(SAVED / f"mappings-{name}.json", FILES[name]().graph)[1] == []


@pytest.mark.parametrize("added", [0, 1, 2])
def test_namesakes_move_with_the_tensors_around_them(graph, write, added):
    for _ in range(added):
        graph.add_variable(2, name="new")
    a = graph.add_variable(8, name="a")
    b = tp.ops.copy(tp.ops.copy(a, name="same"), name="same")
    c = graph.add_variable(8, name="c")
    mappings = tp.load_mappings(write((0, "a", (8,)), (2, "same", (8,)), (3, "c", (8,))), graph)
    assert mappings == {a: Linear(), b: Linear(offset=2), c: Linear(offset=3)}


@pytest.mark.parametrize(
    "doubtful",
    [(2, "same", (8,)), (2, "add_0", (8,)), (5, "a", (4,)), (9, "c", (8,))],
    ids=["namesake", "automatic name", "slice", "view that is gone"],
)
def test_what_a_changed_graph_leaves_in_doubt_is_named(graph, write, doubtful):
    a, *_, z = (
        graph.add_variable(8, name=name) for name in ("a", "same", "same", "same", "c", "z")
    )
    a + z
    tp.ops.copy(a[4:])
    mappings, lines = load(write((0, "a", (8,)), doubtful, (3, "z", (8,))), graph)
    assert lines[1:] == [f"{doubtful[1]!r}, of shape {doubtful[2]}"]
    assert (mappings[a], mappings[z]) == (Linear(), Linear(offset=3))


@pytest.mark.parametrize("other", [(1, "y", (9,)), (1, "z", (8,))], ids=["shape", "name"])
def test_a_version_1_file_for_other_variables_is_refused(graph, write, other):
    graph.add_variable(8, name="x"), graph.add_variable(8, name="y")
    with pytest.raises(FormatError, match=f"another graph: it maps '{other[1]}'"):
        tp.load_mappings(write((0, "x", (8,)), other), graph)


def test_damage_to_a_version_1_file_gives_a_tilepad_error_or_mappings_that_simulate(tmp_path):
    whole, graph, refused = (SAVED / "mappings-1.json").read_bytes(), build()[0], 0
    for seed in range(200):
        (tmp_path / "damaged.json").write_bytes(damaged(whole, seed))
        try:
            tp.simulate(graph, load(tmp_path / "damaged.json", graph)[0])
        except tp.TilepadError:
            refused += 1
    assert refused > 100


def version_2_mappings():
    """What is in mappings-2.json: an entry of each kind, and the result of each primitive."""
    graph, x, padded, y, _ = build()
    a, b = graph.add_variable((4, 6)), graph.add_variable((4, 6))
    half, image, ops = a[2:], x[None, None], tp.ops
    with graph.naming("layer"):
        twins = [half + 1, half + 1]
    tensors = [x, padded, y, a, b, half, *twins, a - b, x * 2, x * 3, ops.cast(x, "float16")]
    tensors += [ops.sum(x, 0), ops.stencil(x, [[1, 2]]), ops.avg_pool(image, 2), x @ x.T]
    tensors += [ops.conv(image, image), tp.pad_backward(x, 1, "edge"), ops.copy(x)]
    tensors += [ops.stream_in(graph.add_host_tensor(4)), *map(graph.add_constant, ([1.0], [2.0]))]
    ops.compute_set([ops.Vertex(tile=0, function=sorted, inputs=[x[0]], outputs=[b[0]], cycles=1)])
    return graph, {tensor: Linear(offset=i) for i, tensor in enumerate(tensors)}


def test_version_2_mappings_load(tmp_path):
    """This fails if clues or checksums come to be worked out in another way."""
    graph, mappings = version_2_mappings()
    assert tp.load_mappings(SAVED / "mappings-2.json", graph) == mappings
    tp.save_mappings(tmp_path / "again.json", mappings)
    assert (tmp_path / "again.json").read_text() == (SAVED / "mappings-2.json").read_text()


def test_a_softmax_that_was_several_ops_takes_the_last_mapping_of_its_shape(graph, write):
    x = graph.add_variable((4, 8), name="x")
    y = tp.ops.softmax(x, 1, name="soft")
    inner = [(1, "soft", (4, 1)), (3, "soft", (4, 8)), (2, "soft", (4, 8)), (4, "soft", (4, 1))]
    assert load(write(*inner), graph) == ({y: Linear(offset=3)}, [])


def test_a_transposed_convolutions_phases_are_placed_where_they_were():
    onnx, door = pytest.importorskip("onnx"), pytest.importorskip("tilepad.onnx")
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 18]>
        net (float[1, 1, 2, 3] x, float[1, 2, 3, 4] w) => (float[1, 2, 4, 7] y) {
            y = ConvTranspose<strides = [2, 3], pads = [1, 2, 0, 1]>(x, w)
        }""")
    model.graph.node[0].name = "up"
    model = door.load(model, tp.Target.mk2(tiles_per_ipu=4))
    ((view, tiles),) = tp.load_mappings(SAVED / "mappings-1-transposed.json", model.graph).items()
    model.graph.set_tile_mapping(view, tiles)
    found = model.graph.get_tile_mapping(model.outputs["y"]).to_array()
    assert found[0, 1].tolist() == [
        [3, 1, 3, 1, 1, 1, 3],
        [3, 3, 2, 0, 2, 3, 3],
        [1, 2, 2, 0, 2, 2, 3],
        [2, 2, 1, 1, 2, 1, 2],
    ]
    assert tp.simulate(model.graph).fits
