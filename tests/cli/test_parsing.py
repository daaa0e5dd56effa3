import contextlib
import random
import re

import pytest

import tilepad as tp
from tilepad.cli.parsing import parse_shape, parse_target, parse_widths


@pytest.mark.parametrize(
    "text",
    ["1,64,8", "1x64x8", "1 X 64 X 8", "1\u00d764\u00d78", "(1, 64, 8)", " [1,64,8,] ", "1 64 8"],
)
def test_shapes(text):
    assert parse_shape(text) == (1, 64, 8)


@pytest.mark.parametrize(
    "text",
    ["1,2:-3", "1:1, 2 : -3", "(+1, 2:-3)", "1 2:-3", "((1, 1), (2, -3))", "[[1,1],[2,-3],]"],
)
def test_widths(text):
    assert parse_widths(text) == [(1, 1), (2, -3)]


@pytest.mark.parametrize("parse", [parse_shape, parse_widths])
@pytest.mark.parametrize(
    "text",
    ["1,,2", ",1", "1.5", "1e3", "(1,2", "1:", "1_0", "--1", "9" * 5000],
    ids=lambda text: text[:9],
)
def test_malformed_lists_are_refused(parse, text):
    with pytest.raises(tp.TilepadError, match="write"):
        parse(text)


@pytest.mark.parametrize("seed", range(5))
def test_random_lists_come_back_as_written(seed):
    rng = random.Random(seed)
    for _ in range(200):
        pairs = [(rng.randint(-99, 99), rng.randint(0, 10**12)) for _ in range(rng.randrange(6))]
        shape, comma = tuple(high for _, high in pairs), rng.choice([",", ", ", " , ", " "])
        assert parse_shape(comma.join(map(str, shape))) == parse_shape(str(shape)) == shape
        assert parse_widths(comma.join(f"{low}:{high}" for low, high in pairs)) == pairs
        assert parse_widths(str(pairs)) == parse_widths(str(tuple(pairs))) == pairs


@pytest.mark.parametrize("seed", range(5))
def test_noise_is_refused_or_read_with_no_number_lost(seed):
    rng = random.Random(seed)
    for _ in range(3000):
        text = "".join(
            rng.choices("0123456789,,,::  ()[]-+x*.e\t\n\0\u0663\u00b2", k=rng.randrange(9))
        )
        numbers = [int(number) for number in re.findall("-?[0-9]+", text)]
        with contextlib.suppress(tp.TilepadError):
            assert list(parse_shape(text)) == numbers, text
        with contextlib.suppress(tp.TilepadError):
            assert {width for pair in parse_widths(text) for width in pair} == set(numbers), text


@pytest.mark.parametrize("seed", range(3))
def test_noise_names_no_target(seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = random.Random(seed)
    for _ in range(200):
        stem = "q" + "".join(rng.choices("mk12 /\0\né", k=rng.choice([0, 3, 8, 300])))
        with pytest.raises(tp.TilepadError, match="target"):
            parse_target(stem + rng.choice(["", ".toml"]))
