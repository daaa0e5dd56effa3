"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from tilepad.errors import MissingExtraError


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import in this block into the command that installs what is missing."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"this needs {error.name}, which is not installed. "
            f'In this environment, run: pip install "tilepad[{extra}]"'
        ) from error
