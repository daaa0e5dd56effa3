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
    """A machine of one or more IPUs. Start from a preset, and change it with `attrs.evolve`:

    >>> attrs.evolve(Target.mk2(), exchange_bytes_per_cycle=8).num_tiles
    1472
    """

    name: str = attrs.field(converter=str)
    ipus: int = _number(1, MAX_IPUS, default=1)
    tiles_per_ipu: int = _number(1, MAX_TILES)
    bytes_per_tile: int = _number(1, 1 << 50)
    clock_hz: float = _number(1, 10**15, whole=False)

    workers: int = _number(1, 1024, default=6)
    """Threads that take turns on a tile: a worker's cycle is this many of the tile's."""
    datapath_bytes: int = _number(1, 1024, default=8)
    """What a tile loads or stores in one cycle."""
    copy_startup_cycles: int = _cycles(288)
    stretch_startup_cycles: int = _cycles(48)
    """The loop that copies one long stretch of many."""
    short_move_cycles: float = _real(3.5)
    sub_word_move_cycles: float = _real(10.3)
    kernel_startup_cycles: int = _cycles(82)
    """What hardware takes for an element-wise kernel, or a reduction, beyond PopLibs' estimate."""

    float32_macs: int = _number(1, 10**6, default=16)
    """Multiply-adds a cycle on one tile, as are the next three."""
    float16_macs: int = _number(1, 10**6, default=64)
    float16_macs_with_float32_partials: int = _number(1, 10**6, default=32)
    float8_macs: int = _number(0, 10**6, default=0)

    sync_cycles: int = _cycles(90)
    exchange_latency_cycles: int = _cycles(59)
    """Within a column of tiles."""
    exchange_column_cycles: float = _real(12.25)
    """More latency for each column crossed. The columns form a ring."""
    tiles_per_column: int = _number(1, MAX_TILES, default=92)
    exchange_bytes_per_cycle: float = _number(0.001, 10**9, whole=False, default=4)
    """What a tile sends in a cycle, and what it receives in the same cycle."""
    exchange_word_bytes: int = _number(1, 1024, default=4)
    """The exchange moves whole words, so a fragment is rounded up to them."""
    exchange_fragment_cycles: int = _cycles(1)
    """The control instruction that each change of source or address takes."""
    exchange_code_bytes: int = _number(0, 1024, default=0)
    """The memory for that instruction. No measurement fixes it, so presets leave it out."""

    sync_hop_seconds: float = _real(60e-9)
    link_latency_seconds: float = _real(300e-9)
    link_hop_seconds: float = _real(160e-9)
    card_link_bytes_per_second: float = _rate(64e9)
    """Each way, between the two IPUs of a card."""
    link_bytes_per_second: float = _rate(32e9)
    """Each way, to an IPU on the next card."""
    host_latency_seconds: float = _real(8.81e-6)
    host_bytes_per_second: float = _rate(8e9)

    def __attrs_post_init__(self) -> None:
        if self.num_tiles > MAX_TILES:
            raise TargetError(
                f"{self.ipus} IPUs of {self.tiles_per_ipu:,} tiles make {self.num_tiles:,} tiles; "
                f"the limit is {MAX_TILES:,}"
            )

    @property
    def num_tiles(self) -> int:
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
        """The first-generation GC2."""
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
        """The second-generation GC200."""
        chip = cls(name="Mk2", tiles_per_ipu=1472, bytes_per_tile=638_976, clock_hz=1.33e9)
        return chip._sized(ipus, tiles_per_ipu)

    @classmethod
    def bow(cls, ipus: int = 1, tiles_per_ipu: int | None = None) -> Self:
        """A Mk2 with a faster clock."""
        return attrs.evolve(cls.mk2(ipus, tiles_per_ipu), name="Bow", clock_hz=1.85e9)

    @classmethod
    def c600(cls, ipus: int = 1, tiles_per_ipu: int | None = None) -> Self:
        """A Mk2 on a PCIe card, with float8 arithmetic."""
        return attrs.evolve(
            cls.mk2(ipus, tiles_per_ipu), name="C600", clock_hz=1.5e9, float8_macs=128
        )

    @classmethod
    def from_name(cls, name: str) -> Self:
        """The preset of this name, in any letter case."""
        key = str(name).strip().lower()
        key = _ALIASES.get(key, key)
        if key not in PRESETS:
            raise TargetError(f"unknown target {name!r}. {suggest(name, PRESETS)}")
        preset: Self = getattr(cls, key)()
        return preset

    @classmethod
    def from_toml(cls, path: str | os.PathLike[str]) -> Self:
        """Read a target whose keys are the fields of this class.

        Those left out come from the preset that the key `base` names, by default "mk2".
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
