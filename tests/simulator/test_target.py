import attrs
import pytest

from tilepad_simulator import Target, TargetError


@pytest.mark.parametrize(
    ("name", "tiles", "kibibytes", "clock_hz"),
    [
        ("mk1", 1216, 256, 1.6e9),
        ("mk2", 1472, 624, 1.33e9),
        ("bow", 1472, 624, 1.85e9),
        ("c600", 1472, 624, 1.5e9),
    ],
)
def test_presets(name, tiles, kibibytes, clock_hz):
    preset = getattr(Target, name)
    chip = preset()
    assert (chip.num_tiles, chip.bytes_per_tile, chip.clock_hz) == (
        tiles,
        kibibytes * 1024,
        clock_hz,
    )
    assert preset(ipus=2).num_tiles == 2 * tiles
    assert preset(ipus=3, tiles_per_ipu=5).num_tiles == 15
    assert Target.from_name(f" {name.upper()} ") == chip


def test_a_target_is_a_frozen_value():
    chip = Target.mk2()
    small = attrs.evolve(chip, tiles_per_ipu=8)
    assert (small.num_tiles, chip.num_tiles) == (8, 1472)
    assert len({chip, Target.mk2(), small, Target.mk2(tiles_per_ipu=8)}) == 2
    with pytest.raises(AttributeError):
        chip.clock_hz = 1


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("ipus", 0),
        ("ipus", 65),
        ("ipus", True),
        ("tiles_per_ipu", 2.5),
        ("tiles_per_ipu", 2**20 + 1),
        ("bytes_per_tile", "1"),
        ("clock_hz", float("nan")),
        ("clock_hz", float("inf")),
        ("sync_cycles", -1),
        ("exchange_bytes_per_cycle", 0),
    ],
)
def test_an_impossible_field_is_refused(field, value):
    with pytest.raises(TargetError, match=f"{field}.*{value}"):
        attrs.evolve(Target.mk2(), **{field: value})


@pytest.mark.parametrize("bom", ["", "\ufeff"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_toml_from_any_editor(tmp_path, bom, newline):
    lines = ['base = "bow"', "# 8 × as wide", "exchange_bytes_per_cycle = 32", 'name = "größer"']  # noqa: RUF001
    path = tmp_path / "chip.toml"
    path.write_bytes((bom + newline.join(lines)).encode())
    expected = attrs.evolve(Target.bow(), name="größer", exchange_bytes_per_cycle=32)
    assert Target.from_toml(path) == Target.from_toml(str(path)) == expected


def test_a_file_with_no_base_is_a_mk2_named_after_it(tmp_path):
    (tmp_path / "mine.toml").write_text("ipus = 2")
    assert Target.from_toml(tmp_path / "mine.toml") == attrs.evolve(Target.mk2(2), name="mine")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"clock_hertz = 1", "'clock_hertz'.*Did you mean 'clock_hz'"),
        (b'base = "mk9"', "'mk9'.*mk1, mk2, bow, c600"),
        (b"tiles_per_ipu = -4", "tiles_per_ipu.*-4"),
        (b"ipus = [1]", "ipus"),
        (b"ipus 1", "line 1"),
        ("ipus = 1".encode("utf-16"), "utf-8"),
        pytest.param(b"#" * (2**20 + 1), "1,048,576", id="too large"),
        (None, "chip.toml"),
    ],
)
def test_a_bad_file_is_refused_by_name(tmp_path, content, cause):
    path = tmp_path / "chip.toml"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(TargetError, match=f"chip.toml.*{cause}" if content else cause):
        Target.from_toml(path)


def test_an_empty_file_is_not_taken_for_the_default_chip(tmp_path):
    (tmp_path / "chip.toml").write_text("# To do\n")
    with pytest.raises(TargetError, match="sets nothing"):
        Target.from_toml(tmp_path / "chip.toml")


def test_a_what_if_chip_says_how_it_differs():
    assert str(attrs.evolve(Target.bow(2), sync_cycles=1000)) == (
        "2 x Bow (2,944 tiles, 1.85 GHz, sync_cycles=1,000)"
    )
