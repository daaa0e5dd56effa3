"""Seeded random programs, rich in what fusing must get right: chains, shifts, writes and loops."""

import numpy as np

import tilepad as tp
from tests.oracle import MODES

ops, mapping = tp.ops, tp.mapping


def random_program(seed, fuse, carries=True):
    """The graph, its inputs, and every tensor that it made. The same seed gives the same ops."""
    rng = np.random.default_rng(seed)

    def pick(options):
        return options[rng.integers(len(options))]

    target = tp.Target.mk2(ipus=pick([1, 1, 1, 2, 3]), tiles_per_ipu=pick([2, 4, 6, 16]))
    graph, n, dtype = tp.Graph(target, fuse=fuse), pick([4, 12, 32, 50]), pick(["f4", "f4", "f2"])
    mappings = [
        *(None, mapping.Blocks(), mapping.Linear(offset=1), 0),
        *(mapping.Stored(mapping.Blocks(), halo=1), mapping.Stored(order=(1, 0))),
    ]
    usual = pick(mappings)
    variables = [
        graph.add_variable((n, n), dtype, mapping=usual if rng.random() < 0.8 else pick(mappings))
        for _ in range(3)
    ]
    made = list(variables)

    def operand():
        x = made[-1] if rng.random() < 0.4 else pick(made)
        down, right = rng.integers(3, size=2)
        views = [
            lambda: tp.pad(x, 1, pick(MODES))[down : down + n, right : right + n],
            lambda: tp.concat([x[1:], x[:1]]),
            lambda: x.T,
            lambda: x[::-1],
        ]
        return pick(views)() if rng.random() < 0.25 else x

    def placed():
        return pick([*mappings, mapping.Like(made[0])]) if rng.random() < 0.1 else None

    def in_halves(x):
        top, bottom = x[: n // 2], x[n // 2 :]
        return ops.copy(tp.concat([ops.relu(bottom) + top, top - bottom]), mapping=placed())

    def write():
        x, y = pick(variables), operand()
        pick(
            [
                lambda: ops.copy(y, x),
                lambda: ops.add(y, 1, out=x),
                lambda: ops.multiply(x, 0.5, out=x),
                lambda: ops.tanh(y[1:], out=x[:-1]),
                lambda: ops.fill(x[0], 1),
                lambda: ops.copy_many([(y, variables[0]), (operand(), variables[1])]),
            ]
        )()
        return pick(made)

    cheap = [
        lambda: ops.add(operand(), operand(), mapping=placed()),
        lambda: ops.multiply(operand(), 0.5, mapping=placed()),
        lambda: ops.tanh(operand()),
        lambda: operand() - operand()[0],
        lambda: ops.where(operand() > 0, operand(), operand()),
        lambda: ops.copy(operand(), mapping=placed()),
        write,
    ]
    dear = [
        lambda: ops.stencil(tp.pad(operand(), 1, pick(MODES)), np.eye(3) / 3, mapping=placed()),
        lambda: ops.tanh(operand()) @ operand() / n,
        lambda: operand() - ops.mean(ops.abs(operand()), pick([0, 1, None]), keepdims=True),
        lambda: ops.softmax(operand(), pick([0, 1])),
        lambda: ops.max_pool(operand(), (3, 3), stride=1, padding=1),
        lambda: ops.stream_in(ops.stream_out(pick(made))),
        lambda: in_halves(operand()),
    ]

    def some(count):
        for _ in range(count):
            made.append(pick(cheap if rng.random() < 0.75 else dear)())

    some(rng.integers(1, 12))
    if rng.random() < 0.3:
        with graph.repeat(3):
            some(rng.integers(1, 6))
            ops.add(made[-1], ops.tanh(variables[2]), out=variables[2])

    def body(i, carry):
        outer = made.copy()
        made.extend(carry)
        some(rng.integers(1, 8))
        result = (made[-1] + pick(made)[i], pick([carry[0], ops.relu(operand()).T]))
        made[:] = outer
        return result

    if carries and rng.random() < 0.4:
        until = pick([None, None, lambda carry: ops.max(carry[0]) > 2])
        made += tp.loop(4, body, (pick(made), operand()), until=until)
    some(rng.integers(5))
    return graph, {x: rng.normal(size=(n, n)) for x in variables}, made
