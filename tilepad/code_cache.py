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
        self._inputs = inputs
        # Numba's name is as `table.make_table-45.py311`. Without the line, moved code leaves no file.
        self._kernel, _, rest = self._impl.filename_base.rpartition("-")
        self._python = rest.partition(".")[2]

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        with contextlib.suppress(Exception):  # Unpickling may raise anything. Then it is compiled.
            path = self._path(sig, target_context.codegen())
            content = path.read_bytes()
            checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
            if checksum == _checksum(path, payload):  # Not so for half a file.
                return self._impl.rebuild(target_context, pickle.loads(payload))
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        if not self._impl.check_cachable(data):
            return
        path, payload = self._path(sig, data.codegen), serialize.dumps(self._impl.reduce(data))
        current = path.name.rsplit(".", 2)[0] + "."  # The start of its name for any signature.
        with contextlib.suppress(OSError):
            self._impl.locator.ensure_cache_path()
            for old in path.parent.glob(f"{self._kernel}-*.{self._python}.*"):
                if old == path or not old.name.startswith(current):  # Damaged, or stale.
                    old.unlink(missing_ok=True)
            path.write_bytes(_checksum(path, payload) + payload)

    def _path(self, signature: Any, codegen: Any) -> Path:
        source = fingerprint((_VERSIONS, self._inputs))
        variant = fingerprint((signature, codegen.magic_tuple()))
        return Path(self.cache_path, f"{self._kernel}-{source}.{self._python}.{variant}.nbc")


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
        parts = value.__wrapped__, getattr(value, "targetoptions", None)  # A kernel or intrinsic.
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
        members = dict(getattr(value, "__members__", {}))
        parts = value.__name__, getattr(value, "_fields", 0), members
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
