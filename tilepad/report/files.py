"""Writing files whole or not at all, and JSON that says what it is."""

import contextlib
import json
import os
import secrets
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

from tilepad.errors import FileError, FormatError, LimitError, TilepadError
from tilepad.limits import MAX_FILE_BYTES, check_limit

PathLike: TypeAlias = str | os.PathLike[str]


def write_text(path: PathLike, text: str) -> None:
    """An interrupted write leaves whatever was there before."""
    try:
        data = text.encode(errors="backslashreplace")
        if Path(path).exists() and not Path(path).is_file():  # Such as a pipe, or /dev/null.
            Path(path).write_bytes(data)
        else:
            _replace(Path(path).resolve(), data)
    except (OSError, TypeError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise FileError(f"cannot write {str(path)!r}: {reason}") from error


def _replace(path: Path, data: bytes) -> None:
    temporary = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        temporary.write_bytes(data)
        if path.exists():
            temporary.chmod(path.stat().st_mode)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def read_bytes(path: PathLike, limit: int) -> bytes:
    """A file's content, if it has at most `limit` bytes."""
    name = repr(str(path))
    try:
        check_limit(Path(path).stat().st_size, limit, f"bytes in {name}")
        return Path(path).read_bytes()
    except LimitError:
        raise
    except (OSError, TypeError, ValueError) as error:
        raise FileError(f"cannot read {name}: {getattr(error, 'strerror', error)}") from error


def write_json(path: PathLike, kind: str, version: int, content: Any) -> None:
    write_text(path, json.dumps({"format": f"tilepad {kind}", "version": version, kind: content}))


@contextlib.contextmanager
def reading_json(path: PathLike, kind: str, newest: int) -> Iterator[tuple[int, Any]]:
    """Give a file's version and content. Whatever goes wrong in the block is put down to damage."""
    name, data = repr(str(path)), read_bytes(path, MAX_FILE_BYTES)
    try:
        document = json.loads(data)
        if not isinstance(document, dict) or document.get("format") != f"tilepad {kind}":
            raise FormatError(f"{name} is not a file of tilepad's {kind} format")
        if (version := document["version"]) not in range(1, newest + 1):
            raise FormatError(
                f"{name} has format version {version!r}, and this tilepad reads up to "
                f"version {newest}; if the file is newer, upgrade tilepad"
            )
        yield version, document[kind]
    except FormatError:
        raise
    except (
        AttributeError, ExceptionGroup, LookupError, OverflowError, RecursionError, TypeError,
        ValueError, TilepadError, zlib.error,
    ) as error:  # fmt: skip
        cause: BaseException = error
        while isinstance(cause, ExceptionGroup):
            cause = cause.exceptions[0]
        raise FormatError(f"{name} is damaged: {type(cause).__name__}: {cause}") from error
