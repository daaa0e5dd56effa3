"""Five solvers, written as a user would. `solvers.py` times them, and tests/solvers checks them."""

import numpy as np

import tilepad as tp
from tilepad.mapping import Blocks, Like

VELOCITIES = [(0, 0), (0, 1), (1, 0), (0, -1), (-1, 0), (1, 1), (1, -1), (-1, -1), (-1, 1)]
WEIGHTS = [4 / 9] + [1 / 9] * 4 + [1 / 36] * 4
NEIGHBOURS = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])
POISSON = np.array([[0, -1, 0], [-1, 4, -1], [0, -1, 0]])
SOBEL = np.outer([1, 2, 1], [-1, 0, 1])


def lattice_boltzmann(fields, solid, steps, omega=1.6):
    """D2Q9 flow on a periodic grid. There is a field for each velocity, and `solid` is a mask."""
    height, width = solid.shape

    def step(_, fields):
        f = [
            tp.pad(field, 1, "wrap")[1 - y : 1 - y + height, 1 - x : 1 - x + width]
            for field, (y, x) in zip(fields, VELOCITIES, strict=True)
        ]
        density = sum(f[1:], f[0])
        ux = (f[1] + f[5] + f[8] - f[3] - f[6] - f[7]) / density
        uy = (f[2] + f[5] + f[6] - f[4] - f[7] - f[8]) / density
        at_rest = 1 - 1.5 * (ux * ux + uy * uy)
        after = []
        for own, (y, x), weight in zip(f, VELOCITIES, WEIGHTS, strict=True):
            along = x * ux + y * uy
            equilibrium = weight * density * (at_rest + along * (3 + 4.5 * along))
            bounced = f[VELOCITIES.index((-y, -x))]
            after.append(tp.ops.where(solid, bounced, own + omega * (equilibrium - own)))
        return tuple(after)

    return tp.loop(steps, step, tuple(fields))


def jacobi(u, source, rounds):
    """Relax Poisson's equation, with zeros beyond the borders."""

    def relax(_, u):
        return (tp.ops.stencil(tp.pad(u, 1), NEIGHBOURS, mapping=Like(u)) + source) / 4

    return tp.loop(rounds, relax, u)


def v_cycle(u, source):
    """Multigrid for Poisson's equation: zero at the top, no flux at the bottom, periodic sides."""

    def residual(u):
        padded = tp.pad(tp.concat([-u[:1], u]), [(0, 1), (1, 1)], ["edge", "wrap"])
        return source - tp.ops.stencil(padded, POISSON, mapping=Like(u))

    def smooth(_, u):
        return u + 0.2 * residual(u)

    if min(u.shape) <= 4:
        return tp.loop(60, smooth, u)
    u = tp.loop(2, smooth, u)
    coarse = 4 * tp.ops.avg_pool(residual(u), (2, 2), mapping=Blocks())
    error = v_cycle(0 * coarse, coarse)
    u = u + tp.ops.resize(error[None, None], scale_factor=2)[0, 0]
    return tp.loop(2, smooth, u)


def conjugate_gradients(source, tolerance, most_rounds):
    """Solve Poisson's equation, with zeros beyond the borders, to a relative residual."""

    def improve(_, carry):
        x, residual, direction, size = carry
        bent = tp.ops.stencil(tp.pad(direction, 1), POISSON, mapping=Like(direction))
        length = size / tp.ops.sum(direction * bent)
        residual = residual - length * bent
        new_size = tp.ops.sum(residual * residual)
        return x + length * direction, residual, residual + new_size / size * direction, new_size

    size = tp.ops.sum(source * source)
    goal = tolerance**2 * size
    start = 0 * source, source, source, size
    return tp.loop(most_rounds, improve, start, until=lambda carry: carry[3] <= goal)[0]


def edge_trails(frames, shown, trail):
    """Blur each uint8 frame from the host, find its edges, and send them back over a fading trail."""

    def filtered(image, weights):
        return tp.ops.stencil(tp.pad(image, 1, "edge"), weights, mapping=Like(image))

    def show(i, trail):
        image = tp.ops.cast(tp.ops.stream_in(frames[i], mapping=Like(trail)), "int32")
        image = filtered(image, np.outer([1, 2, 1], [1, 2, 1])) >> 4
        edges = abs(filtered(image, SOBEL)) + abs(filtered(image, SOBEL.T))
        trail = tp.ops.maximum(tp.ops.cast(tp.ops.minimum(edges, 255), "uint8"), trail >> 1)
        tp.ops.stream_out(trail, shown[i])
        return trail

    return tp.loop(len(frames), show, trail)
