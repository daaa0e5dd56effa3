"""Which function builds each ONNX op."""

from collections.abc import Callable
from typing import Any, TypeVar

from tilepad.onnx.node import Node

Builder = Callable[[Node], Any]
F = TypeVar("F", bound=Builder)

BUILDERS: dict[tuple[str, str], Builder] = {}
"""By domain and op type."""


def register(*op_types: str, domain: str = "") -> Callable[[F], F]:
    """Decorate a function that takes a `Node` and returns its output Tensor, or a list of them.

    It replaces any function that the op had.
    """

    def add(builder: F) -> F:
        BUILDERS.update({(as_domain(domain), op_type): builder for op_type in op_types})
        return builder

    return add


def supported() -> list[str]:
    """The ops that can run on the tiles. Other standard ops work only on constants."""
    return sorted(f"{domain}.{op_type}".lstrip(".") for domain, op_type in BUILDERS)


def as_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain
