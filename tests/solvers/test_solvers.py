"""Whole solvers: their values against NumPy and SciPy, and what fusion makes of them."""

import numpy as np
import pytest
from scipy import ndimage, sparse
from scipy.sparse.linalg import cg, spsolve

import tilepad as tp
from benchmarks import programs
from tilepad.mapping import Blocks


@pytest.fixture(params=[False, True], ids=["unfused", "fused"])
def graph(request):
    return tp.Graph(tp.Target.mk2(tiles_per_ipu=6), fuse=request.param)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def placed(graph, array):
    return graph.add_constant(array, mapping=Blocks())


def second_difference(length):
    return sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(length, length)).tolil()


def poisson_matrix(height, width):
    return sparse.kronsum(second_difference(width), second_difference(height), "csr")


def mixed_matrix(height, width):
    down, across = second_difference(height), second_difference(width)
    down[0, 0], down[-1, -1] = 3, 1
    across[0, -1] = across[-1, 0] = -1
    return sparse.kronsum(across, down, "csr")


def test_lattice_boltzmann(graph, rng):
    c = np.array(programs.VELOCITIES)
    w = 4 / 9 / 4.0 ** (c**2).sum(axis=1)[:, None, None]
    opposite = (c[:, None] == -c).all(axis=2).argmax(axis=1)
    f = np.float32(w * rng.uniform(0.8, 1.2, (9, 10, 14)))
    solid = np.zeros((10, 14), bool)
    solid[3:6, 4:8] = True
    fields = programs.lattice_boltzmann([placed(graph, x) for x in f], placed(graph, solid), 5, 1.6)

    f = f.astype(float)
    for _ in range(5):
        f = np.array([np.roll(x, shift, (0, 1)) for x, shift in zip(f, c, strict=True)])
        u = np.einsum("qa,qyx->ayx", c, f) / f.sum(axis=0)
        cu = np.einsum("qa,ayx->qyx", c, u)
        equilibrium = w * f.sum(axis=0) * (1 + 3 * cu + 4.5 * cu**2 - 1.5 * (u**2).sum(axis=0))
        f = np.where(solid, f[opposite], f - 1.6 * (f - equilibrium))
    result = tp.run(graph)
    np.testing.assert_allclose([result[x] for x in fields], f, rtol=1e-5)


def test_jacobi(graph, rng):
    start, source = rng.random((2, 9, 12), "float32")
    u = programs.jacobi(placed(graph, start), placed(graph, source), 7)
    matrix, expected = poisson_matrix(9, 12), start.ravel()
    for _ in range(7):
        expected = expected + (source.ravel() - matrix @ expected) / matrix.diagonal()
    np.testing.assert_allclose(tp.run(graph)[u].ravel(), expected, rtol=1e-5)


def v_cycle(u, source, height, width):
    matrix = mixed_matrix(height, width)

    def smoothed(u, rounds):
        return smoothed(u + 0.2 * (source - matrix @ u), rounds - 1) if rounds else u

    if height == 4:
        return smoothed(u, 60)
    spread = sparse.kron(*(np.eye(n // 2).repeat(2, axis=0) for n in (height, width)))
    u = smoothed(u, 2)
    coarse = spread.T @ (source - matrix @ u)
    return smoothed(u + spread @ v_cycle(0 * coarse, coarse, height // 2, width // 2), 2)


def test_multigrid(graph, rng):
    start, source = rng.random((2, 16, 24), "float32")
    b, right = placed(graph, source), source.ravel()
    first = programs.v_cycle(placed(graph, start), b)
    last = tp.loop(7, lambda _, u: programs.v_cycle(u, b), first)
    result = tp.run(graph)
    expected = v_cycle(start.ravel(), right, 16, 24)
    np.testing.assert_allclose(result[first].ravel(), expected, rtol=1e-4)
    solution = spsolve(mixed_matrix(16, 24), right)
    np.testing.assert_allclose(result[last].ravel(), solution, rtol=1e-4)


@pytest.mark.parametrize("tolerance", [1e-2, 1e-4])
def test_conjugate_gradients_stop_when_scipys_do(graph, rng, tolerance):
    source = rng.random((12, 18), "float32")
    x = programs.conjugate_gradients(placed(graph, source), tolerance, 500)
    rounds = []
    right = source.ravel().astype(float)
    expected, _ = cg(poisson_matrix(12, 18), right, rtol=tolerance, callback=rounds.append)
    result = tp.run(graph)
    np.testing.assert_allclose(result[x].ravel(), expected, rtol=1e-4)
    assert max(step.runs for step in result.profile.steps) == len(rounds) < 500


def test_edges_of_streamed_frames(graph, rng):
    video = rng.integers(0, 256, (4, 11, 16), "uint8")
    frames, shown = (graph.add_host_tensor(video.shape, "uint8") for _ in range(2))
    trail = np.zeros(video.shape[1:], "uint8")
    programs.edge_trails(frames, shown, placed(graph, trail))
    result = tp.run(graph, {frames: video})
    for frame, found in zip(video.astype(int), result[shown], strict=True):
        for axis in (0, 1):
            frame = ndimage.correlate1d(frame, [1, 2, 1], axis, mode="nearest")
        edges = sum(abs(ndimage.sobel(frame // 16, axis, mode="nearest")) for axis in (0, 1))
        trail = np.maximum(edges.clip(max=255).astype("uint8"), trail // 2)
        np.testing.assert_array_equal(found, trail, strict=True)
    assert result.profile.traffic_bytes["host"] == 2 * video.size


def on_a_whole_chip(fuse, *dtypes):
    graph = tp.Graph(tp.Target.mk2(), fuse=fuse)
    return graph, *(graph.add_variable((1024, 1024), dtype, mapping=Blocks()) for dtype in dtypes)


def steps_of_a_round(graph, rounds):
    profile = tp.simulate(graph)
    assert all(step.runs in (1, rounds) for step in profile.steps)
    return [step for step in profile.steps if step.runs == rounds]


def test_fusion_takes_two_thirds_off_a_lattice_boltzmann_step():
    def steps(fuse):
        graph, solid, *fields = on_a_whole_chip(fuse, "bool", *["float32"] * 9)
        programs.lattice_boltzmann(fields, solid, 100)
        return steps_of_a_round(graph, 100)

    unfused, fused = steps(False), steps(True)
    assert 1 <= len(fused) <= 4
    assert 3 * sum(step.cycles for step in fused) <= sum(step.cycles for step in unfused)


def test_a_fused_jacobi_round_is_one_step():
    graph, u, source = on_a_whole_chip(True, "float32", "float32")
    programs.jacobi(u, source, 100)
    assert len(steps_of_a_round(graph, 100)) == 1
