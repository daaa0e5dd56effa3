"""Writing files whole or not at all, and JSON that says what it is."""

import contextlib
import json
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

from tilepad.errors import FileError, FormatError, TilepadError
from tilepad.limits import MAX_FILE_BYTES, check_limit

PathLike: TypeAlias = str | os.PathLike[str]


def write_text(path: PathLike, text: str) -> None:
    """An interrupted write leaves whatever was there before."""
    try:
        place = Path(path).resolve()
        draft = place.with_name(f".{secrets.token_hex(8)}.tmp")
        try:
            draft.write_text(text, encoding="utf-8", errors="backslashreplace")
            if place.exists():
                draft.chmod(place.stat().st_mode)
            draft.replace(place)
        finally:
            draft.unlink(missing_ok=True)
    except (OSError, TypeError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise FileError(f"cannot write {str(path)!r}: {reason}") from error


def write_json(path: PathLike, kind: str, version: int, content: Any) -> None:
    write_text(path, json.dumps({"format": f"tilepad {kind}", "version": version, kind: content}))


@contextlib.contextmanager
def reading_json(path: PathLike, kind: str, version: int) -> Iterator[Any]:
    """Give a file's content. Whatever goes wrong with it in the block is put down to damage."""
    name = repr(str(path))
    try:
        check_limit(Path(path).stat().st_size, MAX_FILE_BYTES, f"bytes in {name}")
        data = Path(path).read_bytes()
    except (OSError, TypeError) as error:
        raise FileError(f"cannot read {name}: {getattr(error, 'strerror', error)}") from error
    try:
        document = json.loads(data)
        if not isinstance(document, dict) or document.get("format") != f"tilepad {kind}":
            raise FormatError(f"{name} is not a file of tilepad's {kind} format")
        if document["version"] != version:
            raise FormatError(
                f"{name} has format version {document['version']!r}, and this tilepad reads "
                f"version {version}; if the file is newer, upgrade tilepad"
            )
        yield document[kind]
    except FormatError:
        raise
    except (
        AttributeError, ExceptionGroup, LookupError, OverflowError, RecursionError, TypeError,
        ValueError, TilepadError,
    ) as error:  # fmt: skip
        cause: BaseException = error
        while isinstance(cause, ExceptionGroup):
            cause = cause.exceptions[0]
        raise FormatError(f"{name} is damaged: {type(cause).__name__}: {cause}") from error
