"""What happened when a machine ran a program."""

import attrs

from tilepad_simulator.steps import Ints


@attrs.frozen
class Span:
    """When an IPU first began a step, and how long each phase then lasted."""

    start_cycle: int
    """When the sync began."""
    sync_cycles: int
    """How long the sync lasted."""
    exchange_cycles: int
    """How long the exchange lasted."""
    compute_cycles: int
    """How long the compute lasted."""
    link_cycles: int = 0
    """How much of the exchange it took for transfers between chips, or with the host, to end."""
    ipu: int = 0
    """The number of the IPU."""

    @property
    def end_cycle(self) -> int:
        """When the compute ended."""
        return self.start_cycle + self.sync_cycles + self.exchange_cycles + self.compute_cycles


@attrs.frozen
class LinkSpan:
    """When a link carried the transfers of a step's first run."""

    link: str
    """Its name, such as "the link from IPU 0 to 2"."""
    start_cycle: int
    """When the first of them took it."""
    end_cycle: int
    """When the last of them left it."""
    busy_cycles: int
    """How much of that time it was in use."""


@attrs.frozen(eq=False)
class Timeline:
    """The clock at the end, when each step ran, and how the time was spent."""

    cycles: int
    """How long the whole program took."""
    ipu_spans: tuple[tuple[Span, ...], ...]
    """For each step, a span for each IPU that took part; or one empty span, if none did."""
    phase_cycles: dict[str, int]
    """`cycles`, split by the phase that the IPU which ended last was in. Waiting counts as sync, but for
    a stream as exchange."""
    exchange_cycles: Ints
    """Each tile's time in exchange."""
    compute_cycles: Ints
    """Each tile's time in compute."""
    link_spans: tuple[tuple[LinkSpan, ...], ...] = ()
    """For each step, a span for each link that it used, the host's included."""

    @property
    def spans(self) -> tuple[Span, ...]:
        """For each step, the span that ended last."""
        return tuple(max(spans, key=lambda span: span.end_cycle) for spans in self.ipu_spans)

    @property
    def sync_cycles(self) -> Ints:
        """Each tile's time in syncs and in waiting for other tiles."""
        return self.cycles - self.exchange_cycles - self.compute_cycles
