"""Profiles of each kind that a report has to cope with."""

import functools

import attrs
import numpy as np

import tilepad as tp

SMALL = tp.Target.mk2(tiles_per_ipu=4)
HOSTILE_NAMES = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "</td></table><!--",
    "a &amp; b",
    r"$\nope{$",
    "{{ 7 * 7 }} {0} %s",
]


def layers(target=SMALL, name="blur", size=32):
    graph = tp.Graph(target)
    x = graph.add_variable((size, size), "float32", name="x")
    y = tp.ops.stencil(tp.pad(x, 1, mapping_method="ZERO"), np.ones((3, 3)), name=name)
    tp.ops.copy(y.transpose(1, 0), name="turn", mapping=tp.mapping.Blocks())
    return graph


def loops(target=SMALL):
    graph = tp.Graph(target)
    u = tp.ops.stream_in(graph.add_host_tensor((32, 32), "float32"), name="in")
    v = graph.add_variable(u.shape, "float32", name="v", mapping=tp.mapping.Blocks())
    with graph.repeat(3):
        tp.ops.copy(u, v, name="outer")
        with graph.repeat(50):
            tp.ops.copy(tp.ops.stencil(tp.pad(v, 1, "wrap"), np.ones((3, 3))), v, name="inner")
    tp.ops.stream_out(v, name="out")
    return graph


def streamed(rounds=100, name="blur"):
    """The streams run in the background, and the IPU waits for them."""
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=16), io_tiles=2)
    frames = graph.add_host_tensor((rounds, 128, 128))

    def body(i, _):
        frame = tp.pad(tp.ops.stream_in(frames[i]), 1)
        tp.ops.stream_out(tp.ops.stencil(frame, np.ones((3, 3)), name=name), frames[i])

    tp.loop(rounds, body, None)
    return graph


def overlapping():
    """Each of two IPUs works alone, and then one needs the other's result."""
    graph = tp.Graph(tp.Target.mk2(2, 4))
    a = tp.ops.copy(graph.add_variable(4000, mapping=0), mapping=1, name="long")
    tp.ops.copy(graph.add_variable(500, mapping=4), mapping=5, name="short")
    tp.ops.copy(a, mapping=6, name="across")
    return graph


def planned():
    graph = tp.Graph(tp.Target.c600(tiles_per_ipu=16))
    a, b = (graph.add_variable(shape, "float16") for shape in ((4, 2048), (2048, 4)))
    tp.ops.sum(a @ b)
    return graph


def idle():
    graph = tp.Graph(SMALL)
    tp.ops.copy(graph.add_variable((0, 3)), name="nothing")
    return graph


_BUILDS = {
    "4 tiles": layers,
    "16 IPUs": lambda: layers(tp.Target.mk2(16, 16), size=96),
    "overlapping IPUs": overlapping,
    "loops": loops,
    "loops on 2 IPUs": lambda: loops(tp.Target.mk2(2, 4)),
    "plans": planned,
    "what-if": lambda: layers(
        attrs.evolve(SMALL, name="what if?", clock_hz=3.3e9 + 0.5, exchange_bytes_per_cycle=0.7)
    ),
    "overflow": lambda: layers(attrs.evolve(SMALL, bytes_per_tile=1000)),
    "idle step": idle,
    "no steps": lambda: tp.Graph(SMALL),
}
KINDS = list(_BUILDS)


@functools.cache
def sample(kind):
    return tp.simulate(_BUILDS[kind](), allow_overflow=True)
