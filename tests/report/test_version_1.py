"""Files that version 1 of each format wrote, which every later release must still read.

Never write the files in saved/ again: a new version gets new files beside them.
"""

from pathlib import Path

import tilepad as tp

SAVED = Path(__file__).parent / "saved"


def build():
    """The graph that both files came from."""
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


def test_version_1_mappings_load():
    graph, x, padded, y, z = build()
    mappings = tp.load_mappings(SAVED / "mappings-1.json", graph)
    assert list(mappings) == [x, padded, y, z]
    assert mappings[x] == tp.mapping.Blocks((2, 2))
    assert mappings[padded] is tp.MappingMethod.ZERO
    assert mappings[y] == tp.mapping.Linear(grain=2, min_elements=4, offset=1)
    assert mappings[z].to_array().tolist() == [[3, 3, 0], [1, 2, 2]]
