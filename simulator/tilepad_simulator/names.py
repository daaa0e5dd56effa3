"""Help with names that people type."""

import difflib
from collections.abc import Iterable


def suggest(name: object, choices: Iterable[str], also: Iterable[str] = ()) -> str:
    """The end of a message about an unknown name: the nearest choice or alias, then the choices."""
    choices = list(choices)
    near = difflib.get_close_matches(str(name).lower(), [*choices, *also], n=1)
    hint = f"Did you mean {near[0]!r}? " if near else ""
    return f"{hint}The choices are {', '.join(choices)}."
