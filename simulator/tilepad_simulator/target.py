"""What a machine is made of. docs/cost-model.md gives the source of every figure."""

import numbers
import os
import tomllib
from pathlib import Path
from typing import Any, Self

import attrs

from tilepad_simulator.errors import TargetError
from tilepad_simulator.names import suggest

MAX_IPUS = 64
MAX_TILES = 1 << 20
MAX_FILE_BYTES = 1 << 20
PRESETS = ("mk1", "mk2", "bow", "c600")
_ALIASES = {"gc2": "mk1", "gc200": "mk2"}
_LINK_BYTES_PER_SECOND = round(0.85 * 128 * 2**30 / 8)  # PopLibs' poplibs_test/Util.cpp.


def _number(low: float, high: float, *, whole: bool = True, default: Any = attrs.NOTHING) -> Any:
    """A field that holds a plain Python number from `low` to `high`."""

    def convert(value: Any, field: "attrs.Attribute[Any]") -> float:
        real = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if not (real and low <= value <= high) or (whole and value != int(value)):
            kind = "a whole number" if whole else "a number"
            raise TargetError(
                f"{field.name} must be {kind} from {low:,} to {high:,}, not {value!r}"
            )
        return int(value) if value == int(value) else float(value)

    return attrs.field(default=default, converter=attrs.Converter(convert, takes_field=True))


def _cycles(default: Any = attrs.NOTHING) -> Any:
    return _number(0, 10**9, default=default)


def _real(default: float) -> Any:
    return _number(0, 10**6, whole=False, default=default)


def _rate(default: float) -> Any:
    return _number(1, 10**18, whole=False, default=default)


@attrs.frozen(kw_only=True, cache_hash=True)
class Target:
    """A machine of one or more IPUs. Start from a preset, and change it with `attrs.evolve`.

    Examples
    --------
    >>> import attrs
    >>> attrs.evolve(tp.Target.mk2(), exchange_bytes_per_cycle=8).num_tiles
    1472
    """

    name: str = attrs.field(converter=str)
    """What reports call it."""
    ipus: int = _number(1, MAX_IPUS, default=1)
    """How many chips it has, from 1 to 64. Tiles are numbered chip by chip."""
    tiles_per_ipu: int = _number(1, MAX_TILES)
    """How many tiles each chip has."""
    bytes_per_tile: int = _number(1, 1 << 50)
    """The memory of each tile."""
    clock_hz: float = _number(1, 10**15, whole=False)
    """Cycles a second."""

    workers: int = _number(1, 1024, default=6)
    """Threads that take turns on a tile: a worker's cycle is this many of the tile's."""
    datapath_bytes: int = _number(1, 1024, default=8)
    """What a tile loads or stores in one cycle."""
    copy_startup_cycles: int = _cycles(288)
    """What it takes to start copying within a tile."""
    stretch_startup_cycles: int = _cycles(48)
    """The loop that copies one long stretch of many."""
    short_move_cycles: float = _real(3.5)
    """Each trip down the data path, in a copy of many short stretches."""
    sub_word_move_cycles: float = _real(10.3)
    """The same, for stretches that are narrower than a word."""
    kernel_startup_cycles: int = _cycles(82)
    """What hardware takes for an element-wise kernel, or a reduction, beyond PopLibs' estimate."""

    float32_macs: int = _number(1, 10**6, default=16)
    """Multiply-adds a cycle on one tile, as are the next three."""
    float16_macs: int = _number(1, 10**6, default=64)
    """Of float16, with float16 partial sums."""
    float16_macs_with_float32_partials: int = _number(1, 10**6, default=32)
    """Of float16, with float32 partial sums."""
    float8_macs: int = _number(0, 10**6, default=0)
    """Of float8; 0 for a chip that cannot compute in it."""

    sync_cycles: int = _cycles(90)
    """What a sync of the tiles of one chip takes."""
    exchange_latency_cycles: int = _cycles(59)
    """Within a column of tiles."""
    exchange_column_cycles: float = _real(12.25)
    """More latency for each column crossed. The columns form a ring."""
    tiles_per_column: int = _number(1, MAX_TILES, default=92)
    """How many tiles make a column of the chip."""
    exchange_bytes_per_cycle: float = _number(0.001, 10**9, whole=False, default=4)
    """What a tile sends in a cycle, and what it receives in the same cycle."""
    exchange_word_bytes: int = _number(1, 1024, default=4)
    """The exchange moves whole words, so a fragment is rounded up to them."""
    exchange_fragment_cycles: int = _cycles(1)
    """The control instruction that each change of source or address takes."""
    exchange_code_bytes: int = _number(0, 1024, default=10)
    """The memory for a fragment's instructions, at each end."""
    vertex_state_bytes: int = _number(0, 1024, default=30)
    """The memory for the arguments of one kernel call, copy or fill."""

    sync_hop_seconds: float = _real(60e-9)
    """What a sync of several chips takes more, for each hop between them."""
    link_latency_seconds: float = _real(300e-9)
    """What any transfer between chips takes to start."""
    link_hop_seconds: float = _real(160e-9)
    """More latency for each link that it crosses."""
    link_message_trips: float = _real(2.5)
    """How many times that whole latency a tile waits for each further message from another chip."""
    link_most_waits: int = _cycles(3)
    """How often it waits at most. With more messages than that, it asks for several at a time."""
    card_link_bytes_per_second: float = _rate(4 * _LINK_BYTES_PER_SECOND)
    """Each way, between the two IPUs of a card."""
    link_bytes_per_second: float = _rate(2 * _LINK_BYTES_PER_SECOND)
    """Each way, to an IPU on the next card; and across a card, for traffic between cards."""
    host_latency_seconds: float = _real(8.81e-6)
    """What any transfer to or from the host takes to start."""
    host_bytes_per_second: float = _rate(8e9)
    """The rate of the host link."""

    def __attrs_post_init__(self) -> None:
        if self.num_tiles > MAX_TILES:
            raise TargetError(
                f"{self.ipus} IPUs of {self.tiles_per_ipu:,} tiles make {self.num_tiles:,} tiles; "
                f"the limit is {MAX_TILES:,}"
            )

    @property
    def num_tiles(self) -> int:
        """How many tiles all its chips have."""
        return self.ipus * self.tiles_per_ipu

    def __str__(self) -> str:
        chips = self.name if self.ipus == 1 else f"{self.ipus} x {self.name}"
        facts = [f"{self.num_tiles:,} tiles", f"{self.clock_hz / 1e9:g} GHz"]
        if self.name.lower() in PRESETS:  # A what-if chip must not pass for the real one.
            preset = self.from_name(self.name)._sized(self.ipus, self.tiles_per_ipu)
            usual = attrs.asdict(attrs.evolve(preset, name=self.name, clock_hz=self.clock_hz))
            facts += [f"{k}={v:,}" for k, v in attrs.asdict(self).items() if v != usual[k]]
        return f"{chips} ({', '.join(facts)})"

    @classmethod
    def mk1(cls, ipus: int = 1, tiles_per_ipu: int | None = None) -> Self:
        """The first-generation GC2.

        Parameters
        ----------
        ipus, tiles_per_ipu
            As for `mk2`.

        Returns
        -------
        Target
            With 1,216 tiles of 256 KiB a chip, at 1.6 GHz.

        Examples
        --------
        >>> tp.Target.mk1().num_tiles
        1216
        """
        chip = cls(
            name="Mk1",
            tiles_per_ipu=1216,
            bytes_per_tile=262_144,
            clock_hz=1.6e9,
            tiles_per_column=76,
            float32_macs=8,
            float16_macs=32,
            card_link_bytes_per_second=54e9,
            link_bytes_per_second=28e9,
            host_bytes_per_second=6e9,
        )
        return chip._sized(ipus, tiles_per_ipu)

    @classmethod
    def mk2(cls, ipus: int = 1, tiles_per_ipu: int | None = None) -> Self:
        """The second-generation GC200.

        Parameters
        ----------
        ipus
            How many chips the machine has.
        tiles_per_ipu
            How many tiles each has, in place of the real number.

        Returns
        -------
        Target
            With 1,472 tiles of 624 KiB a chip, at 1.33 GHz.

        Examples
        --------
        >>> tp.Target.mk2(ipus=2, tiles_per_ipu=4).num_tiles
        8
        """
        chip = cls(name="Mk2", tiles_per_ipu=1472, bytes_per_tile=638_976, clock_hz=1.33e9)
        return chip._sized(ipus, tiles_per_ipu)

    @classmethod
    def bow(cls, ipus: int = 1, tiles_per_ipu: int | None = None) -> Self:
        """A Mk2 with a faster clock.

        Parameters
        ----------
        ipus, tiles_per_ipu
            As for `mk2`.

        Returns
        -------
        Target
            At 1.85 GHz.

        Examples
        --------
        >>> print(tp.Target.bow())
        Bow (1,472 tiles, 1.85 GHz)
        """
        return attrs.evolve(cls.mk2(ipus, tiles_per_ipu), name="Bow", clock_hz=1.85e9)

    @classmethod
    def c600(cls, ipus: int = 1, tiles_per_ipu: int | None = None) -> Self:
        """A Mk2 on a PCIe card, with float8 arithmetic.

        Parameters
        ----------
        ipus, tiles_per_ipu
            As for `mk2`.

        Returns
        -------
        Target
            At 1.5 GHz.

        Examples
        --------
        >>> print(tp.Target.c600())
        C600 (1,472 tiles, 1.5 GHz)
        """
        return attrs.evolve(
            cls.mk2(ipus, tiles_per_ipu), name="C600", clock_hz=1.5e9, float8_macs=128
        )

    @classmethod
    def from_name(cls, name: str) -> Self:
        """Find a preset by its name.

        Parameters
        ----------
        name
            "mk1" (or "gc2"), "mk2" (or "gc200"), "bow" or "c600", in any letter case.

        Returns
        -------
        Target
            The preset, with one chip.

        Examples
        --------
        >>> tp.Target.from_name("GC200") == tp.Target.mk2()
        True
        """
        key = str(name).strip().lower()
        key = _ALIASES.get(key, key)
        if key not in PRESETS:
            raise TargetError(f"unknown target {name!r}. {suggest(name, PRESETS)}")
        preset: Self = getattr(cls, key)()
        return preset

    @classmethod
    def from_toml(cls, path: str | os.PathLike[str]) -> Self:
        """Read a target from a file.

        Parameters
        ----------
        path
            A TOML file whose keys are the fields of this class. Those left out come from the preset
            that the key `base` names, by default "mk2".

        Returns
        -------
        Target
            Named after the file, unless that sets `name`.

        Raises
        ------
        TargetError
            If the file cannot be read, sets nothing, or has an unknown key or an impossible value.

        Examples
        --------
        >>> with open("small.toml", "w") as file:
        ...     print("tiles_per_ipu = 64", file=file)
        >>> print(tp.Target.from_toml("small.toml"))
        small (64 tiles, 1.33 GHz)
        """
        try:
            path = Path(path)
            if path.stat().st_size > MAX_FILE_BYTES:
                raise TargetError(f"it is larger than the limit of {MAX_FILE_BYTES:,} bytes")
            fields = tomllib.loads(path.read_text(encoding="utf-8-sig"))
            if not fields:
                raise TargetError("it sets nothing")
            known = ["base", *attrs.fields_dict(cls)]
            for key in fields:
                if key not in known:
                    raise TargetError(f"unknown key {key!r}. {suggest(key, known)}")
            base = cls.from_name(fields.pop("base", "mk2"))
            return attrs.evolve(base, **{"name": path.stem, **fields})
        except (OSError, TypeError, ValueError, RecursionError) as error:
            raise TargetError(f"cannot read the target in {str(path)!r}: {error}") from error

    def _sized(self, ipus: int, tiles_per_ipu: int | None) -> Self:
        tiles = self.tiles_per_ipu if tiles_per_ipu is None else tiles_per_ipu
        return attrs.evolve(self, ipus=ipus, tiles_per_ipu=tiles)
