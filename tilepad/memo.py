"""Remembering what pure functions gave, so that a repeated layer is worked out once."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

import cachetools

F = TypeVar("F", bound=Callable[..., Any])

_ENTRY_BYTES = 2000  # Assumed: a key, and the Python objects round a result's arrays.
_results: cachetools.LRUCache[Hashable, Any] = cachetools.LRUCache(
    192 << 20, getsizeof=lambda result: _ENTRY_BYTES + result.size_bytes
)
_lock = threading.Lock()


def memoised(key: Callable[..., Hashable]) -> Callable[[F], F]:
    """`key` takes the function's arguments, and keeps no graph alive. Results have `size_bytes`."""

    def decorate(function: F) -> F:
        remember = cachetools.cached(_results, lambda *args: (function, key(*args)), _lock)
        return cast(F, remember(function))

    return decorate


def forget() -> None:
    """Start afresh, as a benchmark must."""
    with _lock:
        _results.clear()
