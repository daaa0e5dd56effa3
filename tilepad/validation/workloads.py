"""Each published workload as a graph. A function gives our figure, in the row's own unit."""

import re
from collections.abc import Callable
from functools import cache, partial

import attrs
import numpy as np

from tilepad import ops
from tilepad.api.loops import loop
from tilepad.api.padding import pad, pad_to_multiple
from tilepad.api.simulation import simulate
from tilepad.graph import Graph, Tensor
from tilepad.mapping import Blocks, BlocksByIpu, Like, Linear, MappingMethod, Planned, Stored
from tilepad.report.profile import Profile
from tilepad.validation import networks
from tilepad.validation.indexing import round_cycles
from tilepad.views.nodes import Shape
from tilepad_simulator import Target

NOT_REBUILT = {"timer": "the model has no cycle counter to read"}

_TIMER_CYCLES = 45  # Two rows include the row "timer".
_LARGE = 25_000  # Words in a message that is to show bandwidth.
_BLUR_CYCLES = 40.6
"""For each vector, in the source's own C++ vertex and the copy after it: set by blur_weak_f16_1ipu."""
_MK1_TILES, _MK1_COLUMN = Target.mk1().tiles_per_ipu, Target.mk1().tiles_per_column


@cache
def predict(row_id: str, target: Target) -> float:
    if match := re.fullmatch(r"mk\d_gemm_(\d+)x(\d+)x(\d+)", row_id):
        return _gemm(target, *map(int, match.groups()))
    if match := re.fullmatch(r"(gather|scatter_add)_(\d+)x(\d+)_(\d+)", row_id):
        return round_cycles(target, match[1], *map(int, match.groups()[1:]))
    if match := re.fullmatch(r"amp_(\d+)", row_id):

        def matmul(x: Tensor, w: Tensor) -> Tensor:  # The row times the kernel, weights ready.
            return ops.matmul(x, w.T, partials="float16", mapping=0)

        return _on_a_tile(target, matmul, "float16", (int(match[1]), 16), (16, 16))
    if match := re.fullmatch(r"add_(\d+)", row_id):
        return _on_a_tile(target, ops.add, "float32", int(match[1]), int(match[1])) + _TIMER_CYCLES
    if match := re.fullmatch(r"resnet50_f(\d+)_b(\d+)(_fits)?", row_id):
        profile = networks.resnet50(target, int(match[2]), f"float{match[1]}")
        return profile.fits if match[3] else int(match[2]) / profile.seconds
    if match := re.fullmatch(r"blur_weak_f(\d+)_(\d+)ipu", row_id):
        return _weak_blur(attrs.evolve(target, ipus=int(match[2])), f"float{match[1]}")
    return _OTHERS[row_id](target)


def _messages(target: Target, words: int, senders: list[int], receivers: list[int]) -> Profile:
    """Each receiver gets a message from its sender; or from the one sender, by multicast."""
    graph = Graph(attrs.evolve(target, ipus=1 + max(senders + receivers) // target.tiles_per_ipu))
    x = graph.add_variable((len(senders), words), mapping=np.outer(senders, np.ones(words, int)))
    ops.copy(
        x.broadcast_to(len(receivers), words), mapping=np.outer(receivers, np.ones(words, int))
    )
    return simulate(graph)


def _ns(target: Target, receivers: list[int]) -> float:
    return 1e9 * _messages(target, 1, [0], receivers).seconds


def _wire_cycles(target: Target, sender: int, receiver: int) -> int:
    return _messages(target, 1, [sender], [receiver]).phase_cycles["exchange"]


def _bytes_per_second(profile: Profile) -> float:
    return int(profile.bytes_received.sum()) / profile.seconds


def _pair_rate(target: Target, receiver: int) -> float:
    return _bytes_per_second(_messages(target, _LARGE, [0], [receiver]))


def _shuffle(target: Target, words: int) -> Profile:
    order = np.random.default_rng(0).permutation(target.tiles_per_ipu).tolist()
    return _messages(target, words, order, order[1:] + order[:1])


def _chip_rate(target: Target, *ipus: int, both_ways: bool) -> float:
    tiles = target.tiles_per_ipu
    here, there = (list(range(i * tiles, (i + 1) * tiles)) for i in ipus)
    ends = (here + there, there + here) if both_ways else (here, there)
    return _bytes_per_second(_messages(target, 1000, *ends))


def _from_host(target: Target, words: int, tiles: int | None = None) -> Profile:
    graph = Graph(attrs.evolve(target, tiles_per_ipu=tiles or target.tiles_per_ipu))
    ops.stream_in(graph.add_host_tensor(words))
    return simulate(graph)


def _partial_halos(target: Target) -> float:
    graph = Graph(target)
    grid = (608, 2, 1, 1)
    x = graph.add_variable((608, 2, 100, 100), mapping=Blocks(grid))
    halo = graph.add_variable((608, 2, 1, 201), mapping=Blocks(grid))[:, :, 0]
    beside = x.flip(1)
    with graph.repeat(20):
        ops.copy_many(
            [
                (x[:-1, :, -1, :99], halo[1:, :, :99]),
                (x[1:, :, 0, 0], halo[:-1, :, 99]),
                (beside[:, :, :99, 0], halo[:, :, 100:199]),
                (beside[:-1, :, -1, 0], halo[1:, :, 199]),
                (beside[1:, :, 0, 0], halo[:-1, :, 200]),
            ]
        )
    return float(simulate(graph).exchange_cycles.mean())


@cache
def _blur(target: Target, dtype: str, ipus: int = 1) -> Profile:
    graph = Graph(attrs.evolve(target, ipus=ipus))
    x = graph.add_variable((2200, 1122, 4), dtype, mapping=BlocksByIpu())
    padded = pad(x, [(1, 1), (1, 1), (0, 0)], mapping_method=MappingMethod.LOCAL)
    ops.stencil(padded, np.ones((3, 3, 1)), mapping=Like(x))
    return simulate(graph)


def _weak_blur(target: Target, dtype: str) -> float:
    """Each IPU adds 500 rows to the image."""
    graph = Graph(target)
    x = graph.add_variable((500 * target.ipus, 1000, 4), dtype, mapping=Blocks())
    cycles = _BLUR_CYCLES * x.dtype.itemsize / target.datapath_bytes
    ops.map_blocks(lambda block: block[1:-1, 1:-1], x, cycles_per_element=cycles, halo=(1, 1, 0))
    return 200 * simulate(graph).seconds


def _on_chip_exchange(profile: Profile) -> float:
    """The longest exchange of a tile that is not held up by a link."""
    cycles = profile.exchange_cycles
    return int(cycles[cycles < profile.steps[0].link_cycles // 2].max())


def _blur_copied_back(target: Target) -> float:
    """Each tile's output goes from one stretch into the rows of a block with halos round it."""
    graph = Graph(target)
    y = graph.add_variable((2200, 1122, 4), mapping=Blocks())
    ops.copy(y, mapping=Stored(Blocks(), halo=(1, 1, 0)))
    return simulate(graph).steps[0].copy_cycles


def _gather(target: Target) -> float:
    """Tile 0 has its own word already."""
    graph = Graph(target)
    ops.copy(graph.add_variable(_MK1_TILES - 1, mapping=np.arange(1, _MK1_TILES)), mapping=0)
    return simulate(graph).cycles


def _convolutions(target: Target, height: int, width: int, dtype: str, ipus: int = 1) -> float:
    graph = Graph(attrs.evolve(target, ipus=ipus))
    channels_last = Stored(Blocks(), order=(0, 2, 3, 1))
    x = graph.add_variable((1, 4, height, width), dtype, mapping=channels_last)
    w = graph.add_variable((4, 4, 3, 3), dtype, mapping=Planned())
    with graph.repeat(200):
        y = ops.conv(x, w, padding=1, partials=dtype)
        ops.copy(y, x)
    return simulate(graph).seconds


def _on_a_tile(target: Target, op: Callable[..., object], dtype: str, *shapes: int | Shape) -> int:
    """The compute cycles of an op whose operands, of these shapes, are all on tile 0."""
    graph = Graph(target)
    op(*(graph.add_variable(shape, dtype, mapping=0) for shape in shapes))
    return simulate(graph).phase_cycles["compute"]


def _attention_scores(target: Target) -> float:
    graph = Graph(target)
    q, k = (graph.add_variable((16, 729, 72), "float16", mapping=Planned()) for _ in "qk")
    ops.matmul(q, k.transpose(0, 2, 1), partials="float16")
    return simulate(graph).steps[0].kernel_cycles


@cache
def _relayout(target: Target) -> Profile:
    """From the blocks that the row sdk_qk_f16 infers, to 8 padded rows a tile."""
    graph = Graph(target)
    x = graph.add_variable((16, 729, 729), "float16", mapping=Blocks((16, 2, 46)))
    padded = pad_to_multiple(x, (1, 1, 16), mapping_method=MappingMethod.LOCAL)
    ops.copy(padded, mapping=Linear(grain=8 * 736))
    return simulate(graph)


def _gemm(target: Target, rows: int, summed: int, columns: int) -> float:
    graph = Graph(target)
    a = graph.add_variable((rows, summed), "float16", mapping=Planned())
    b = graph.add_variable((summed, columns), "float16", mapping=Planned())
    product = ops.matmul(a, b)
    ops.add(product, graph.add_variable(product.shape, "float16", mapping=Like(product)))
    return simulate(graph, allow_overflow=True).cycles


def _products(target: Target, dtype: str, *shapes: Shape) -> float:
    """The kernel alone, in the step that multiplies."""
    graph = Graph(target)
    a, b = (graph.add_variable(shape, dtype, mapping=Planned()) for shape in shapes)
    ops.matmul(a, b, partials="float16")
    return simulate(graph).steps[0].kernel_cycles


def _padded_rows(target: Target, op: Callable[[Tensor], object], multiple: int) -> float:
    """The compute cycles of an op on 8 rows of attention scores a tile."""
    graph = Graph(target)
    rows = Stored(Blocks((1458, 1)), multiples={1: multiple})
    op(graph.add_variable((16 * 729, 729), "float16", mapping=rows))
    return simulate(graph).phase_cycles["compute"]


def _to_float8(x: Tensor) -> Tensor:
    return ops.cast(x, "float8_e4m3fnuz")


def _powers(target: Target, dtype: str, columns: int) -> float:
    """Microseconds for each round of a loop whose product is its next operand."""
    graph = Graph(target, partials=dtype)
    w, x = (graph.add_variable((4096, n), dtype, mapping=Planned()) for n in (4096, columns))
    loop(2000, lambda _, x: w @ x, x)
    return 1e6 * simulate(graph).seconds / 2000


def _sum(target: Target, shape: tuple[int, ...], axes: tuple[int, ...], tiles: int) -> float:
    graph = Graph(attrs.evolve(target, tiles_per_ipu=tiles))
    ops.sum(graph.add_variable(shape, "float16"), axes)
    return simulate(graph).cycles


_OTHERS: dict[str, Callable[[Target], float]] = {
    "jia_p2p_idle": lambda t: _ns(t, [4 * _MK1_COLUMN]),  # The mean distance.
    "jia_p2p_loaded": lambda t: 1e9 * _shuffle(t, 1).seconds,
    "jia_wire_min": lambda t: _wire_cycles(t, 0, 2),
    "jia_wire_max": lambda t: 1e9 * _wire_cycles(t, 8 * _MK1_COLUMN, 0) / t.clock_hz,
    "jia_p2p_bw": lambda t: _pair_rate(t, 4 * _MK1_COLUMN) / 1e9,
    "jia_agg_bw": lambda t: _bytes_per_second(_shuffle(t, _LARGE // 4)) / 1e12,
    "jia_bcast_16": lambda t: _ns(t, [*range(1, 17)]),
    "jia_bcast_1216": lambda t: _ns(t, [*range(1, _MK1_TILES)]),
    "jia_gather_1216": _gather,
    "jia_link_board": lambda t: _ns(t, [_MK1_TILES]),
    "jia_link_direct": lambda t: _ns(t, [2 * _MK1_TILES]),
    "jia_link_indirect": lambda t: _ns(t, [3 * _MK1_TILES]),
    "jia_link_hop": lambda t: (_ns(t, [15 * _MK1_TILES]) - _ns(t, [2 * _MK1_TILES])) / 7,
    "jia_link_pair_bw": lambda t: _pair_rate(t, _MK1_TILES) / 1e9,
    "jia_link_bw": lambda t: _chip_rate(t, 0, 1, both_ways=True) / 1e9,
    "jia_link_off_bw": lambda t: _chip_rate(t, 0, 2, both_ways=False) / 1e9,
    "jia_host_lat": lambda t: 1e9 * _from_host(t, 1).seconds,
    "jia_host_bw": lambda t: _bytes_per_second(_from_host(t, _LARGE * _MK1_TILES)) / 1e9,
    "m2000_link_bw": lambda t: 8 * _chip_rate(t, 2, 3, both_ways=True) / 1e9,
    "m2000_host_in": lambda t: 8 * _bytes_per_second(_from_host(t, 32 * _LARGE, tiles=32)) / 1e9,
    "halo_impl_exch": _partial_halos,
    "blur_f32_sync": lambda t: _blur(t, "float32").steps[0].sync_cycles,
    "blur_f32_exch": lambda t: _blur(t, "float32").steps[0].exchange_cycles,
    "blur_f32_pre": lambda t: _blur(t, "float32").steps[0].copy_cycles,
    "blur_f32_post": _blur_copied_back,
    "blur_f16_sync": lambda t: _blur(t, "float16").steps[0].sync_cycles,
    "blur_f16_exch": lambda t: _blur(t, "float16").steps[0].exchange_cycles,
    "blur_f16_pre": lambda t: _blur(t, "float16").steps[0].copy_cycles,
    "blur_16ipu_sync": lambda t: _blur(t, "float32", 16).steps[0].sync_cycles,
    "blur_16ipu_exch": lambda t: _on_chip_exchange(_blur(t, "float32", 16)),
    "blur_16ipu_global": lambda t: _blur(t, "float32", 16).steps[0].link_cycles,
    "conv_pad1_s_f16": partial(_convolutions, height=302, width=499, dtype="float16"),
    "conv_pad1_m_f32": partial(_convolutions, height=1024, width=768, dtype="float32"),
    "conv_pad1_l_f16": partial(_convolutions, height=2200, width=1122, dtype="float16"),
    "conv_pad1_m_f32_2ipu": partial(_convolutions, height=1024, width=768, dtype="float32", ipus=2),
    "c600_copy_call": lambda t: _on_a_tile(t, partial(ops.copy, mapping=0), "float32", 2),
    "c600_fill_38k": lambda t: _on_a_tile(t, partial(ops.fill, value=0), "float16", 38 * 512),
    "sdk_qk_f16": _attention_scores,
    "sdk_qkv_f16": lambda t: _products(t, "float16", (729, 1152), (1152, 3456)),
    "sdk_pv_f16": lambda t: _products(t, "float16", (16, 729, 729), (16, 729, 72)),
    "sdk_mlp_up_f16": lambda t: _products(t, "float16", (729, 1152), (1152, 4304)),
    "sdk_qkv_f8": lambda t: _products(t, "float8_e4m3fnuz", (729, 1152), (1152, 3456)),
    "sdk_softmax_f16": lambda t: _padded_rows(t, lambda x: ops.softmax(x, 1), 16),
    "sdk_cast_592": lambda t: _on_a_tile(t, _to_float8, "float16", 592),
    "sdk_cast_5832": lambda t: _padded_rows(t, _to_float8, 1),
    "gemm_4096_f32_n512": lambda t: _powers(t, "float32", 512),
    "gemm_4096_f16_n2048": lambda t: _powers(t, "float16", 2048),
    "bert_base_b16": lambda t: 16 / networks.bert_base(t, 16).seconds,
    "sdk_relayout_exch": lambda t: _relayout(t).steps[0].exchange_cycles,
    "sdk_relayout_copy": lambda t: _relayout(t).steps[0].copy_cycles,
    "mk2_sum_16x4x16x32x8": partial(_sum, shape=(16, 4, 16, 32, 8), axes=(1, 3), tiles=1024),
    "mk2_sum_128x16x8x16": partial(_sum, shape=(128, 16, 8, 16), axes=(0, 2), tiles=1472),
    "mk2_sum_4x12544x8": partial(_sum, shape=(4, 12544, 8), axes=(1,), tiles=1472),
}
