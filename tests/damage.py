"""Seeded damage to a JSON file, as a bad disk, a bad merge or a careless edit might do."""

import json

import numpy as np

ODD_VALUES = (
    None,
    True,
    -1,
    0,
    1,
    3,
    0.5,
    10**6,
    2**63,
    1e400,
    "",
    "x",
    [],
    [[]],
    [1],
    [-2, 0],
    {},
)


def places(data):
    """Each (container, key) within JSON data. Of a long list, only the first two items."""
    keys = data if isinstance(data, dict) else range(len(data))[:2]
    for key in keys:
        yield data, key
        if isinstance(data[key], dict | list):
            yield from places(data[key])


def damaged(original, seed):
    """The bytes of a file, with one byte changed, a stretch cut, or one value replaced or lost."""
    rng = np.random.default_rng(seed)
    kind, at = rng.integers(8), rng.integers(len(original))
    if kind == 0:
        return original[:at] + rng.bytes(1) + original[at + 1 :]
    if kind == 1:
        return original[:at] + original[at + rng.integers(1, 30) :]
    document = json.loads(original)
    everywhere = list(places(document))
    container, key = everywhere[rng.integers(len(everywhere))]
    if kind == 2:
        del container[key]
    else:
        container[key] = ODD_VALUES[rng.integers(len(ODD_VALUES))]
    return json.dumps(document).encode()
