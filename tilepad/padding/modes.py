"""The names of the padding modes."""

from tilepad.errors import PaddingError
from tilepad_simulator.names import suggest

VIEW_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")
COMPUTED_MODES = ("linear_ramp", "maximum", "mean", "median", "minimum", "empty")
"""NumPy's other modes, whose padding is no view of anything."""

_ALIASES = {
    "zero": "constant",
    "zeros": "constant",
    "replicate": "edge",
    "replication": "edge",
    "reflection": "reflect",
    "circular": "wrap",
    "periodic": "wrap",
}


def as_mode(name: object) -> str:
    """NumPy's name for a mode."""
    key = name.strip().lower() if isinstance(name, str) else ""
    key = _ALIASES.get(key, key)
    if key not in VIEW_MODES + COMPUTED_MODES:
        raise PaddingError(
            f"mode {name!r} is not supported. {suggest(name, VIEW_MODES, also=[*_ALIASES])}"
        )
    return key


def as_view_mode(name: object) -> str:
    mode = as_mode(name)
    if mode not in VIEW_MODES:
        raise no_view_error(f"mode {name!r}")
    return mode


def no_view_error(what: str) -> PaddingError:
    return PaddingError(
        f"{what} computes new values, so it is no view: it can only widen an array, as the one mode "
        "for all its axes. "
        f"The modes that work everywhere are {', '.join(VIEW_MODES)}, and any Padder"
    )
