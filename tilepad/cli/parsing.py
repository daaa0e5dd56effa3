"""Command-line values, as people type them."""

import re
from pathlib import Path

import attrs

from tilepad.errors import AxisError, PaddingError, ShapeError
from tilepad.views.nodes import Shape
from tilepad_simulator import Target

_NUMBER = r"[+-]?[0-9]{1,30}"


def parse_shape(text: str) -> Shape:
    """1,64,224,224 or 1x64x224x224 or (1, 64, 224, 224)."""
    items = _items(re.sub(r"(?<=[0-9\s])[xX\N{MULTIPLICATION SIGN}*]", ",", text))
    for item in items:
        if not re.fullmatch(_NUMBER, item):
            raise ShapeError(
                f"{item!r} in the shape {text!r} is no length; write it as 1,64,224,224"
            )
    return tuple(map(int, items))


def parse_widths(text: str) -> list[tuple[int, int]]:
    """One width an axis, or low:high; or NumPy's ((low, high), ...)."""
    pair = rf"[(\[]\s*({_NUMBER})\s*,\s*({_NUMBER})\s*[)\]]"
    nested = len(re.findall(r"[(\[]", text)) > 1
    widths = []
    for item in _items(re.sub(r"\s*:\s*", ":", re.sub(pair, r"\1:\2", text) if nested else text)):
        match = re.fullmatch(f"({_NUMBER})(?::({_NUMBER}))?", item)
        if not match:
            raise PaddingError(
                f"{item!r} in the widths {text!r} is neither a width nor low:high; "
                "write them as 0,0,1,1 or 0,0,1:2,1:2"
            )
        widths.append((int(match[1]), int(match[2] or match[1])))
    return widths


def parse_order(text: str, rank: int) -> Shape:
    """0,2,3,1 or (0, 2, 3, 1). Negative axes count from the end."""
    axes = [int(item) if re.fullmatch(_NUMBER, item) else rank for item in _items(text)]
    order = tuple(axis + rank if axis < 0 else axis for axis in axes)
    if sorted(order) != list(range(rank)):
        raise AxisError(
            f"--order {text!r} must name each of the shape's {rank} axes once, from outermost to "
            f"innermost; row-major is {','.join(map(str, range(rank))) or '()'}"
        )
    return order


def parse_target(text: str, ipus: int | None = None) -> Target:
    """A preset's name, or the path of a TOML file."""
    target = Target.from_toml(text) if is_target_file(text) else Target.from_name(text)
    return target if ipus is None else attrs.evolve(target, ipus=ipus)


def is_target_file(text: str) -> bool:
    return text.lower().endswith(".toml") or len(Path(text).parts) > 1


def _items(text: str) -> list[str]:
    """The entries of a list, with or without brackets and a last comma."""
    text = text.strip()
    if text[:1] + text[-1:] in ("()", "[]"):
        text = text[1:-1].strip()
    return re.split(r"\s*,\s*|\s+", text.removesuffix(",").strip()) if text else []
