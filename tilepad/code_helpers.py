"""Functions that only kernels call, compiled no further than their callers need.

Numba would optimise each helper and turn it into machine code that never runs, since a caller links
in the helper's LLVM code and optimises that again. It would also compile a helper anew for each
constant that it is given. Together those are a third of the wait in a first run.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from numba import types
from numba.core import codegen, compiler
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate


class _OnlyLinked(codegen.JITCodeLibrary):  # type: ignore[misc]
    """If Numba were to rename these methods, helpers would just be slower to compile."""

    def _optimize_final_module(self) -> None:
        """The caller does."""

    def _finalize_final_module(self) -> None:
        self._finalized = True


def helper_type(function: Callable[..., Any], options: Mapping[str, Any]) -> Any:
    """The type by which Numba knows how to call `function`. `options` are as for `numba.njit`."""
    typing, target = cpu_target.typing_context, cpu_target.target_context

    @functools.cache
    def signature_for(*arguments: Any) -> Any:
        flags = compiler.Flags()
        cpu_target.options.parse_as_flags(flags, {**options, "nopython": True})
        flags.no_compile = True
        library = _OnlyLinked(target.codegen(), function.__qualname__)
        made = compiler.compile_extra(typing, target, function, arguments, None, flags, {}, library)
        target.insert_user_function(function, made.fndesc, [library])
        return made.signature

    class Calls(AbstractTemplate):  # type: ignore[misc]
        key = staticmethod(function)

        def generic(self, arguments: tuple[Any, ...], _keywords: object) -> Any:
            return signature_for(*map(types.unliteral, arguments))

    return types.Function(Calls)
