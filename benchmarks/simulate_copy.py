"""Build and simulate pad + copy on a whole Mk2, against the barest per-element count."""

import itertools
import statistics
from functools import partial

import numpy as np
from timing import forget_everything, peak_megabytes, show, side_by_side

import tilepad as tp

LAYOUTS = {
    "channels-first": ((8, 64, 224, 224), ((0, 0), (0, 0), (1, 1), (1, 1))),
    "channels-last": ((8, 224, 224, 64), ((0, 0), (1, 1), (1, 1), (0, 0))),
    "2-D": ((5000, 5000), ((2, 2), (2, 2))),
}
HARD = {
    "transposed": ((5000, 5000), ((2, 2), (2, 2))),
    "3 channels to 4": ((2500, 2500, 3), ((0, 0), (0, 0), (0, 1))),
}
MODES = ("constant", "edge", "reflect", "symmetric", "wrap")
MAPPINGS = {"Linear": tp.mapping.Linear(), "Blocks": tp.mapping.Blocks()}


def build(layout, mode, mapping):
    shape, widths = (LAYOUTS | HARD)[layout]
    graph = tp.Graph(tp.Target.mk2())
    x = graph.add_variable(shape, "float16", mapping=MAPPINGS[mapping])
    x = x.T if layout == "transposed" else x
    return x, tp.ops.copy(tp.pad(x, widths, mode), mapping=MAPPINGS[mapping])


def simulate(*case):
    # Forget the layouts of earlier rounds, so that each pays for its own.
    forget_everything()
    return tp.simulate(build(*case)[0].graph)


def count(owners, readers, widths, mode):
    """Bytes that each tile sends and receives, with repeats left in. The owners are given."""
    padded = np.pad(owners, widths, "edge" if mode == "constant" else mode)
    remote = padded != readers
    return 2 * np.bincount(padded[remote]), 2 * np.bincount(readers[remote])


def measure(*case):
    x, y = build(*case)
    owners, readers = (x.graph.get_tile_mapping(t).to_array() for t in (x, y))
    if case[0] == "transposed":
        owners = np.ascontiguousarray(owners.T).T
    widths = (LAYOUTS | HARD)[case[0]][1]
    ours, theirs = side_by_side(
        partial(simulate, *case), partial(count, owners, readers, widths, case[1]), rounds=3
    )
    return ours, theirs, theirs / ours


def main():
    rows = []
    for layout, mapping in itertools.product(LAYOUTS | HARD, MAPPINGS):
        ours, theirs, ratios = zip(*(measure(layout, mode, mapping) for mode in MODES), strict=True)
        rows.append(
            [
                layout,
                mapping,
                f"{1e3 * statistics.median(ours):.1f}",
                f"{1e3 * statistics.median(theirs):.0f}",
                f"{min(ratios):.1f}x to {max(ratios):.1f}x",
                f"{peak_megabytes(simulate, layout, 'constant', mapping):.0f}",
            ]
        )
    show(["layout", "mapping", "tilepad ms", "count ms", "ratio, by mode", "peak MB"], rows, 2)

    graph = tp.Graph(tp.Target.mk2())
    huge, small = graph.add_variable((1 << 20, 1 << 20)), graph.add_variable(3)
    views = {
        "pad a slice of 2^40 elements": lambda: tp.pad(huge.T[::3, 5:], 1, "reflect"),
        "reflect pad of width 10^11": lambda: tp.pad(small, 10**11, "reflect"),
    }
    seconds = side_by_side(*views.values(), least_seconds=0.01)
    show(["view", "us"], [[name, f"{1e6 * s:.0f}"] for name, s in zip(views, seconds, strict=True)])


if __name__ == "__main__":
    main()
