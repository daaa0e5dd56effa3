"""Numba kernels that cost nothing until one is called: `import tilepad` does not load Numba."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

_HELPER = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}


def _jit(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    import numba

    return numba.njit(function, **options)


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Compiling makes millions of objects, and looking for garbage among them is a tenth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _LazyKernel:
    def __init__(self, function: Callable[..., Any], **options: bool) -> None:
        # Named as on Numba's own objects, which is where the cache looks for them.
        self.__wrapped__ = function
        self.targetoptions = {
            "nogil": True,
            "error_model": "numpy",
            "no_cfunc_wrapper": True,
            **options,
        }
        self.wait_for_code: Callable[[], None] = lambda: None

    @cached_property
    def _compiled(self) -> Any:
        from tilepad.code_cache import CodeCache

        self.wait_for_code()
        compiled = _jit(self.__wrapped__, self.targetoptions)
        compiled.compile = _without_collecting()(compiled.compile)
        with suppress(RuntimeError, OSError):  # Numba found no folder that it may write to.
            compiled._cache = CodeCache(self.__wrapped__, self, _jit)
        return compiled

    @property
    def _numba_type_(self) -> Any:
        """How Numba recognises this object when another kernel calls it."""
        return self._compiled._numba_type_

    def __call__(self, *args: Any) -> Any:
        return self._compiled(*args)


class _LazyHelper(_LazyKernel):
    @cached_property
    def _numba_type_(self) -> Any:
        from tilepad.code_helpers import helper_type

        return helper_type(self.__wrapped__, self.targetoptions)


def kernel(function: F) -> F:
    """Compile `function` at its first call, and keep the code on disk."""
    return cast(F, _LazyKernel(function))


def inline(function: F) -> F:
    """Mark a helper that only kernels call, and that allocates nothing."""
    return cast(F, _LazyHelper(function, forceinline=True, **_HELPER))


def outline(function: F) -> F:
    """The same, for a helper that is too large to compile afresh into each caller."""
    return cast(F, _LazyHelper(function, **_HELPER))


def direct(lazy: F) -> F:
    """Numba's own object for a kernel, which is quicker to call. This loads Numba."""
    return cast(F, cast(_LazyKernel, lazy)._compiled)


def compile_elsewhere(lazy: Callable[..., Any], use_it: Callable[[], object]) -> None:
    """Have another process `use_it`, and so put a kernel's code in the cache. Here, the kernel's
    first call waits for that. If the process fails, the kernel is compiled here after all."""
    import multiprocessing

    if "_compiled" not in vars(lazy):
        process = multiprocessing.Process(target=_until_ctrl_c, args=[use_it], daemon=True)
        with suppress(OSError):
            process.start()
            cast(_LazyKernel, lazy).wait_for_code = process.join


def _until_ctrl_c(function: Callable[[], object]) -> None:
    with suppress(KeyboardInterrupt):
        function()


@contextmanager
def on_first_compile(callback: Callable[[], None]) -> Iterator[None]:
    """Within this block, call back when a kernel is first not in the cache and has to be compiled."""
    from numba.core import event

    pending = [callback]

    class Listener(event.Listener):  # type: ignore[misc]
        def on_start(self, _: object) -> None:
            if pending:
                pending.pop()()

        def on_end(self, _: object) -> None:
            """Numba requires this method."""

    with event.install_listener("numba:compile", Listener()):
        yield
