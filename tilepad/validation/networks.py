"""The published networks, as ordinary graphs, and as a vendor's compiler would have them.

Batch norms are folded into their convolutions, and element-wise ops are fused.
"""

import math
from typing import Any

from tilepad import ops
from tilepad.api.simulation import simulate
from tilepad.graph import Graph, Tensor, recorder_of
from tilepad.mapping import Linear, Planned
from tilepad.ops.matrix import gemm
from tilepad.ops.recording import one_call
from tilepad.passes.weights import place_weights
from tilepad.program import buffers_of
from tilepad.report.profile import Profile
from tilepad_simulator import Target


class _Network:
    """A graph whose weights are placed as those of an imported model are."""

    def __init__(self, target: Target, dtype: str, **options: Any) -> None:
        self.graph = Graph(target, fuse=True, partials=dtype, **options)
        self._dtype = dtype
        self._weights: list[Tensor] = []

    def weights(self, *shape: int) -> Tensor:
        self._weights.append(self.graph.add_variable(shape, self._dtype))
        return self._weights[-1]

    def profile(self) -> Profile:
        recorder = recorder_of(self.graph)
        program = recorder.placement().program
        recorder.adopt_mappings(place_weights(program, buffers_of(*self._weights)))
        return simulate(self.graph, allow_overflow=True)


@one_call
def _dense(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    return gemm(x, w, bias)


def resnet50(target: Target, batch: int, dtype: str) -> Profile:
    """Version 1.5, in which a block's 3x3 convolution has the stride."""
    net = _Network(target, dtype)
    graph, weights = net.graph, net.weights

    def conv(x: Tensor, outputs: int, size: int, stride: int = 1) -> Tensor:
        w, bias = weights(outputs, x.shape[1], size, size), weights(outputs)
        return ops.conv(x, w, bias, stride=stride, padding=size // 2)

    images = graph.add_variable((batch, 224, 224, 3), "uint8", mapping=Linear(grain=12))
    x = ops.cast(images.transpose(0, 3, 1, 2), dtype) * (1 / 58) - 2
    x = ops.max_pool(ops.relu(conv(x, 64, 7, 2)), 3, stride=2, padding=1)
    for width, blocks, stride in (64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2):
        for step in stride, *[1] * (blocks - 1):
            shortcut = x if x.shape[1] == 4 * width else conv(x, 4 * width, 1, step)
            y = ops.relu(conv(ops.relu(conv(x, width, 1)), width, 3, step))
            x = ops.relu(conv(y, 4 * width, 1) + shortcut)
    _dense(ops.mean(x, (2, 3)), weights(2048, 1000), weights(1000))
    return net.profile()


def bert_base(target: Target, batch: int, tokens: int = 128) -> Profile:
    """With two logits for each token, as for answering questions."""
    net = _Network(target, "float16", memory_share=0.4)
    graph, weights, width, heads = net.graph, net.weights, 768, 12

    def dense(x: Tensor, outputs: int) -> Tensor:
        return _dense(x, weights(x.shape[-1], outputs), weights(outputs))

    def norm(x: Tensor) -> Tensor:
        return ops.layer_norm(x, width, weights(width), weights(width))

    def by_head(x: Tensor) -> Tensor:
        return x.reshape(batch, tokens, heads, -1).transpose(0, 2, 1, 3)

    def embedded(rows: int) -> Tensor:
        indices = graph.add_variable((batch, tokens), "int32", mapping=Planned())
        return ops.take(weights(rows, width), indices, 0)

    mask = graph.add_variable((batch, 1, 1, tokens), "float16")
    x = norm(embedded(30_522) + embedded(2) + weights(tokens, width))
    for _ in range(12):
        queries, keys, values = (by_head(dense(x, width)) for _ in range(3))
        scores = queries @ keys.transpose(0, 1, 3, 2) / math.sqrt(width // heads) + mask
        attended = (ops.softmax(scores, -1) @ values).transpose(0, 2, 1, 3).reshape(x.shape)
        x = norm(dense(attended, width) + x)
        x = norm(dense(ops.gelu(dense(x, 4 * width)), width) + x)
    dense(x, 2)
    return net.profile()
