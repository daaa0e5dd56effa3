"""The copies that planned ops start on tiles that exchange."""

import pytest

import tilepad as tp
from tilepad import ops


@pytest.mark.parametrize(
    ("build", "starts"),
    [
        (lambda x, w, b: ops.conv(x, w, mapping=1), 1),
        (lambda x, w, b: ops.conv(x, w, b, mapping=1), 3),
        (lambda x, w, b: ops.matmul(x[0].T, w[:, :, 0].T, mapping=1), 3),
        (lambda x, w, b: ops.max_pool(x, 2, mapping=1), 2),
    ],
)
def test_a_tile_that_only_sends_starts_the_packing_copies(build, starts):
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=2))
    shapes = (1, 8, 16), (8, 8, 1), (8,)
    build(*(graph.add_variable(shape, mapping=0) for shape in shapes))
    assert tp.simulate(graph).compute_cycles[0] == starts * graph.target.copy_startup_cycles
