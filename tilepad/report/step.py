"""One step of a profile."""

import functools
import itertools
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from tilepad.compiler.bottleneck import Bottleneck
from tilepad.compiler.memory import CATEGORIES
from tilepad.compiler.traits import Trait
from tilepad.dtypes import Array
from tilepad.errors import InputError, LabelError
from tilepad.limits import MAX_MESSAGES
from tilepad.report.diagnosis import diagnose
from tilepad.report.timeline import USES, Activity, timelines
from tilepad.views.boxes import Ints, ints
from tilepad_simulator import LinkSpan, Span
from tilepad_simulator.target import MAX_IPUS, MAX_TILES

__all__ = ["Activity", "Part", "StepProfile"]

PHASES = ("sync", "exchange", "compute")

_MOST_NAMES = 4


def dict_field(keys: Sequence[str], **options: Any) -> Any:
    """A field for a dict that has just these keys, and keeps them in this order."""

    def convert(given: Mapping[str, Any]) -> dict[str, Any]:
        if given.keys() != set(keys):
            raise LabelError(f"expected figures for {', '.join(keys)}, not for {list(given)}")
        return {key: given[key] for key in keys}

    return attrs.field(converter=convert, hash=False, **options)


def pack(figures: Array) -> bytes:
    """Tiles are much alike, so their figures compress well; best with like bytes side by side."""
    planes = figures.astype("<i8").view(np.uint8).reshape(-1, 8).T
    width = max(1, -(-int(figures.max(initial=0)).bit_length() // 8))
    return bytes([width]) + zlib.compress(planes[:width].tobytes(), 1)


def unpack(data: bytes, most: int = MAX_TILES) -> Ints:
    planes = np.frombuffer(zlib.decompressobj().decompress(data[1:], 8 * most), np.uint8)
    return ints(256 ** np.arange(data[0]) @ planes.reshape(data[0], -1))


@attrs.frozen
class PackedMessages:
    tiles_per_ipu: int
    uses: dict[str, bytes] = dict_field(USES)
    replicas: int = attrs.field(default=1, validator=attrs.validators.le(MAX_IPUS))
    """On how many IPUs the same messages pass, if those of the first stand for all."""

    def unpacked(self) -> dict[str, Ints]:
        own = {name: unpack(data, 2 * MAX_MESSAGES) for name, data in self.uses.items()}
        uses = {name: np.tile(column, self.replicas) for name, column in own.items()}
        replica = np.repeat(np.arange(self.replicas), len(own["tile"]))
        uses["tile"] += replica * self.tiles_per_ipu
        uses["message"] += replica * len(own["message"])
        return uses


@attrs.frozen
class Part:
    """One of the ops that a step holds."""

    name: str
    """The op's name."""
    origin: tuple[str, ...]
    """The calls that it came from, outermost first."""
    scope: tuple[str, ...]
    """The names of the `graph.naming` blocks that it was in, outermost first."""
    share: float
    """How much of the step is put down to it, from 0 to 1. The ops of one kernel share equally."""


@attrs.frozen(kw_only=True)
class StepProfile:
    """The first run of a step: sync, exchange, compute. Each phase lasts as its slowest tile does.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_variable((4, 6), name="x")
    >>> y = tp.ops.copy(tp.pad(x, 1, "edge"), name="y")
    >>> step = tp.simulate(graph).steps[0]
    >>> step.name, step.op, step.runs
    ('y', 'copy', 1)
    """

    name: str
    """The name of its op. In a step of several, this and the next three are the dearest's."""
    op: str
    """The function in `tp.ops` that recorded it, such as "conv"."""
    origin: tuple[str, ...]
    """All the calls that it came from, outermost first, as in `("Softmax", "softmax", "exp")`."""
    scope: tuple[str, ...]
    """The names of the `graph.naming` blocks that its op was in, outermost first."""
    merged: tuple[Part, ...] = ()
    """Its ops, if fusing gave it several."""
    plan: str
    """How the op shares its work among the tiles, if it had a choice."""
    traits: tuple[Trait, ...] = ()
    """The facts that decide what is worth trying, such as that it has ghost cells already."""
    runs: int
    """How often loops run the step."""
    kernel_cycles: int
    """The op's own arithmetic, on the tile with most of it."""
    copy_cycles: int
    """Rearranging and filling, on the tile with most of that."""
    bytes_sent: int
    """The payload that all tiles send."""
    bytes_received: int
    """The payload that all tiles receive."""
    link_bytes: int
    """Those of the bytes received that came from another IPU."""
    host_bytes: int
    """Those of the bytes sent or received that passed to or from the host."""
    bottleneck: Bottleneck
    """What takes longest: its `activity`, `tile` and `cycles`, and `what` is moved."""
    spans: tuple[Span, ...] = attrs.field(validator=attrs.validators.min_len(1))
    """One for each IPU that takes part. The properties below are of the one that ends last."""
    link_spans: tuple[LinkSpan, ...] = ()
    """When each link that it uses, the host's included, is busy with it."""
    memory_bytes: dict[str, int] = dict_field(CATEGORIES)
    """On the fullest tile, by category."""
    packed: dict[str, bytes] = attrs.field(hash=False, repr=False)
    """`by_tile`, compressed."""
    packed_messages: PackedMessages | None = attrs.field(default=None, repr=False)
    """What `timelines` is made from, or None if the messages were not scheduled."""

    @property
    def parts(self) -> tuple[Part, ...]:
        """Each op that it holds, with its `name`, `origin`, `scope` and `share`."""
        return self.merged or (Part(self.name, self.origin, self.scope, 1.0),)

    @property
    def ops(self) -> tuple[str, ...]:
        """The names of the ops that it holds, in the order in which it runs them."""
        return tuple(part.name for part in self.parts)

    @property
    def title(self) -> str:
        """What reports call it: its ops' names together, as in "conv_0 + relu_0"."""
        names = list(dict.fromkeys(self.ops))
        if len(names) > _MOST_NAMES:
            names[1:-1] = [f"{len(names) - 2:,} more"]
        return " + ".join(names)

    def shared_out(self, amount: int) -> list[tuple[Part, int]]:
        """Divide a figure among its ops.

        Parameters
        ----------
        amount
            A figure of the step, such as its `total_cycles`.

        Returns
        -------
        list
            Each of its `parts`, with a whole number. Those add up to `amount`.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4), fuse=True)
        >>> y = graph.add_variable(100) * 2 + 1
        >>> [(part.name, n) for part, n in tp.simulate(graph).steps[0].shared_out(10)]
        [('multiply_0', 5), ('add_0', 5)]
        """
        shares = itertools.accumulate(part.share for part in self.parts[:-1])
        ends = [0, *(round(amount * share) for share in shares), amount]
        return [(p, b - a) for p, (a, b) in zip(self.parts, itertools.pairwise(ends), strict=True)]

    @property
    def by_tile(self) -> dict[str, Ints]:
        """Figures with an entry for each tile. A profile that was saved as version 1 has none.

        They are `compute_cycles`, `port_cycles` (the busier of a tile's two ports), `bytes_sent`,
        `bytes_received`, `link_bytes`, `host_bytes` and `peak_bytes`.
        """
        return {name: unpack(data) for name, data in self.packed.items()}

    @functools.cached_property
    def timelines(self) -> dict[int, tuple[Activity, ...]]:
        """For each tile that does anything: each message that it sends or receives, and its compute.

        They are in order of their starts. It takes `tp.simulate(graph, detail="messages")`.
        """
        if not (found := self.packed_messages):
            raise InputError('tiles have timelines only from simulate(graph, detail="messages")')
        return timelines(
            found.unpacked(), self.spans, self.by_tile["compute_cycles"], found.tiles_per_ipu
        )

    @functools.cached_property
    def _last(self) -> Span:
        return max(self.spans, key=lambda span: span.end_cycle)

    @property
    def start_cycle(self) -> int:
        """When it first begins."""
        return self._last.start_cycle

    @property
    def sync_cycles(self) -> int:
        """How long its sync lasts."""
        return self._last.sync_cycles

    @property
    def exchange_cycles(self) -> int:
        """How long its exchange lasts."""
        return self._last.exchange_cycles

    @property
    def compute_cycles(self) -> int:
        """How long its compute lasts."""
        return self._last.compute_cycles

    @property
    def link_cycles(self) -> int:
        """How much of the exchange it takes for transfers between chips, or with the host, to
        end.
        """
        return self._last.link_cycles

    @property
    def peak_bytes(self) -> int:
        """The memory in use on the fullest tile."""
        return sum(self.memory_bytes.values())

    @property
    def cycles(self) -> int:
        """How long one run lasts: its three phases together."""
        return self.sync_cycles + self.exchange_cycles + self.compute_cycles

    @property
    def total_cycles(self) -> int:
        """`cycles`, times the number of `runs`."""
        return self.runs * self.cycles

    def record(self) -> dict[str, Any]:
        """Give the step as one row of plain values.

        Returns
        -------
        dict
            Its names, plan, cycles and bytes, under the names that they have here.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> x = graph.add_variable((4, 6), name="x")
        >>> y = tp.ops.copy(tp.pad(x, 1, "edge"), name="y")
        >>> tp.simulate(graph).steps[0].record()["op"]
        'copy'
        """
        kinds = ("", "total_", "sync_", "exchange_", "compute_", "kernel_", "copy_")
        names = [
            "name",
            "op",
            "ops",
            "scope",
            "runs",
            "start_cycle",
            *(f"{kind}cycles" for kind in kinds),
        ]
        names += ["bytes_sent", "bytes_received", "link_bytes", "host_bytes", "peak_bytes", "plan"]
        return {name: getattr(self, name) for name in names}

    def explain(self) -> str:
        """Say what bounds this step, and what might help.

        Returns
        -------
        str
            One line, in plain words.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> y = tp.ops.copy(graph.add_variable(10_000, name="x", mapping=0), mapping=tp.mapping.Blocks())
        >>> tp.simulate(graph).steps[0].explain().split(":")[0]
        "tile 0 sends 30 KB of 'x'"
        """
        return diagnose(self).words
