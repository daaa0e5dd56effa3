"""Build and simulate whole solvers on a Mk2, with fusion and without."""

from functools import partial

import numpy as np
import programs
from timing import forget_everything, show, side_by_side

import tilepad as tp

SHAPE, BLOCKS = (1024, 1024), tp.mapping.Blocks()


def grid(graph, dtype="float32", shape=SHAPE):
    return graph.add_variable(shape, dtype, mapping=BLOCKS)


def lattice_boltzmann(graph):
    programs.lattice_boltzmann([grid(graph) for _ in range(9)], grid(graph, "bool"), 1000)


def jacobi(graph):
    programs.jacobi(grid(graph), grid(graph), 1000)


def multigrid(graph):
    programs.v_cycle(grid(graph), grid(graph))


def conjugate_gradients(graph):
    programs.conjugate_gradients(grid(graph), 1e-4, 1000)


def video(graph):
    frames, shown = (graph.add_host_tensor((30, 1080, 1920), "uint8") for _ in range(2))
    programs.edge_trails(frames, shown, grid(graph, "uint8", (1080, 1920)))


def map_blocks(graph):
    tp.ops.map_blocks(np.sort, grid(graph), halo=1, padding_mode="wrap", cycles_per_element=10)


def vertices(graph):
    blocks = tp.mapping.Blocks((32, 46))
    x, y = (graph.add_variable((32 * 32, 46 * 24), mapping=blocks) for _ in range(2))
    padded, members = tp.pad(x, 1, "wrap"), []
    for tile, (i, j) in enumerate(np.ndindex(32, 46)):
        block = y[32 * i : 32 * i + 32, 24 * j : 24 * j + 24]
        wide = padded[32 * i : 32 * i + 34, 24 * j : 24 * j + 26]
        members.append(
            tp.ops.Vertex(tile=tile, function=np.sort, inputs=wide, outputs=block, cycles=7680)
        )
    tp.ops.compute_set(members)


CASES = {
    "lattice Boltzmann 1024^2, 1,000 steps": lattice_boltzmann,
    "Jacobi 1024^2, 1,000 rounds": jacobi,
    "multigrid V-cycle 1024^2": multigrid,
    "conjugate gradients 1024^2, 1,000 rounds": conjugate_gradients,
    "edges of 30 frames of 1080x1920": video,
    "map_blocks 1024^2, halo 1": map_blocks,
    "1,472 vertices, halo 1": vertices,
}


def simulate(build, fuse):
    # Forget the plans and layouts of earlier rounds, so that each pays for its own.
    forget_everything()
    graph = tp.Graph(tp.Target.mk2(), fuse=fuse)
    build(graph)
    return tp.simulate(graph)


if __name__ == "__main__":
    rows = []
    for name, build in CASES.items():
        calls = [partial(simulate, build, fuse) for fuse in (False, True)]
        rows.append([name])
        for call, seconds in zip(calls, side_by_side(*calls), strict=True):
            profile = call()
            rows[-1] += [len(profile.steps), f"{profile.cycles:,}", f"{1e3 * seconds:.0f}"]
    show(["", "steps", "cycles", "ms", "fused: steps", "cycles", "ms"], rows)
