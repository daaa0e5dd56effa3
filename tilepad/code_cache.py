"""Compiled kernels on disk. The worst that can happen to the cache is that it costs time.

Numba's own cache is keyed to a kernel's file, so it misses a change to a helper or a constant in
another, which is compiled in all the same. It also trusts its files. This one keeps Numba's choice
of folder and its way of serialising code, and replaces the files: one for each kernel and
signature, named after all that went into it, and starting with a checksum.
"""

import contextlib
import hashlib
import pickle
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, serialize

_VERSIONS = sys.version, np.__version__, numba.__version__, llvmlite.__version__
_COVERED_BY_VERSIONS = {*sys.stdlib_module_names, "numpy", "numba", "llvmlite"}
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class CodeCache(caching.FunctionCache):  # type: ignore[misc]
    """The cache of one kernel. It is stale once any of `inputs` has another fingerprint."""

    def __init__(self, function: Any, *inputs: object) -> None:
        super().__init__(function)
        self._cache_file = _Files(Path(self.cache_path), self._impl.filename_base, inputs)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with contextlib.suppress(Exception):  # Unpickling may raise anything. Then it is compiled.
            return super().load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(sig, data)


class _Files:
    """Stands in for Numba's `IndexDataCacheFile`."""

    def __init__(self, folder: Path, numba_name: str, inputs: object) -> None:
        self._folder, self._inputs = folder, inputs
        # Numba's name is as `table.make_table-45.py311`. Without the line, moved code leaves no file.
        self._kernel, _, rest = numba_name.rpartition("-")
        self._python = rest.partition(".")[2]

    def load(self, key: Any) -> Any:
        path = self._path(self._prefix(), key)
        content = path.read_bytes()
        checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        return pickle.loads(payload) if checksum == _checksum(path, payload) else None

    def save(self, key: Any, data: Any) -> None:
        prefix = self._prefix()
        for old in self._folder.glob(f"{self._kernel}-*.{self._python}.*"):
            if not old.name.startswith(prefix):
                old.unlink(missing_ok=True)
        # A reader that comes upon half a file sees that by the checksum.
        path, payload = self._path(prefix, key), serialize.dumps(data)
        path.unlink(missing_ok=True)  # It may be there, damaged and read-only.
        path.write_bytes(_checksum(path, payload) + payload)

    def _prefix(self) -> str:
        return f"{self._kernel}-{fingerprint((_VERSIONS, self._inputs))}.{self._python}."

    def _path(self, prefix: str, key: Any) -> Path:
        signature, machine, _ = key
        return self._folder / f"{prefix}{fingerprint((signature, machine))}.nbc"


def _checksum(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).digest()


def fingerprint(value: object) -> str:
    """A digest of a value; for a function, of its code and of all that this refers to.

    It is taken from the objects that Numba would compile, so it holds even if their files have been
    edited since they were imported.
    """
    return hashlib.sha256(ascii(list(_facts(value, (), {}))).encode()).hexdigest()[:16]


def _facts(value: Any, names: tuple[str, ...], seen: dict[object, int]) -> Iterator[object]:
    """`names` are those that the function which refers to `value` mentions."""
    parts: Any = ()
    if isinstance(value, types.FunctionType | types.ModuleType | type) and _is_foreign(value):
        yield getattr(value, "__module__", None), value.__name__
    elif hasattr(value, "__wrapped__") and not isinstance(value, types.FunctionType):
        parts = (
            value.__wrapped__,
            getattr(value, "targetoptions", None),
        )  # A kernel or an intrinsic.
    elif isinstance(value, types.FunctionType | types.ModuleType) and (value, names) in seen:
        yield seen[value, names]
    elif isinstance(value, types.FunctionType):
        seen[value, names], names = len(seen), tuple(_names(value.__code__))
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        used = {name: value.__globals__[name] for name in names if name in value.__globals__}
        parts = value.__code__, value.__defaults__, value.__kwdefaults__, cells, used
    elif isinstance(value, types.ModuleType):
        seen[value, names] = len(seen)
        parts = [(name, vars(value)[name]) for name in names if name in vars(value)]
    elif isinstance(value, types.CodeType):
        parts = value.co_code, value.co_names, value.co_varnames, value.co_consts
    elif isinstance(value, type):  # A kernel can use a named tuple or an enum.
        parts = (
            value.__name__,
            getattr(value, "_fields", 0),
            dict(getattr(value, "__members__", {})),
        )
    elif isinstance(value, numba.types.BaseTuple):
        parts = str(value), getattr(value, "fields", ()), value.types
    elif isinstance(value, np.ndarray):
        parts = value.dtype, value.shape, value.tobytes()
    elif isinstance(value, tuple | list | dict):
        yield type(value).__name__, getattr(value, "_fields", ())
        parts = value.items() if isinstance(value, dict) else value
    else:
        yield repr(value)
    yield len(parts)
    for part in parts:
        yield from _facts(part, names, seen)


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def _is_foreign(value: Any) -> bool:
    module = value.__name__ if isinstance(value, types.ModuleType) else value.__module__
    return str(module).partition(".")[0] in _COVERED_BY_VERSIONS
