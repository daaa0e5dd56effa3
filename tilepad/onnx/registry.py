"""Which function builds each ONNX op."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tilepad.errors import ArgumentTypeError, ModelError
from tilepad.onnx.node import Node
from tilepad.onnx.weights import VALUE_TYPES, Value

Builder = Callable[[Node], Any]
F = TypeVar("F", bound=Builder)

BUILDERS: dict[tuple[str, str], Builder] = {}
"""By domain and op type."""


def register(*op_types: str, domain: str = "") -> Callable[[F], F]:
    """Say which function builds an op, in place of any that it had.

    Parameters
    ----------
    *op_types
        The names of the ops.
    domain
        Their domain; by default, ONNX's own.

    Returns
    -------
    decorator
        For a function that takes a `Node` and returns its output Tensor, or a list of them.

    Examples
    --------
    >>> import tilepad.onnx
    >>> @tilepad.onnx.register("Double", domain="com.example")
    ... def double(node):
    ...     return 2 * node.tensor(0)
    >>> "com.example.Double" in tilepad.onnx.supported()
    True
    """
    if not op_types or not all(isinstance(op_type, str) for op_type in op_types):
        raise ArgumentTypeError('register takes the names of ops, as in @register("Softsign")')

    def add(builder: F) -> F:
        BUILDERS.update({(as_domain(domain), op_type): builder for op_type in op_types})
        return builder

    return add


def supported() -> list[str]:
    """List the ops that can run on the tiles. Other standard ops work only on constants.

    Returns
    -------
    list of str
        Their names in order, each after its domain if that is not ONNX's own.

    Examples
    --------
    >>> import tilepad.onnx
    >>> "Conv" in tilepad.onnx.supported()
    True
    """
    return sorted(full_name(*key) for key in BUILDERS)


def build_node(builder: Builder, node: Node) -> Sequence[Value]:
    made = builder(node)
    outputs = made if isinstance(made, list | tuple) else [made]
    if not all(isinstance(output, VALUE_TYPES) for output in outputs):
        raise ModelError(f"its function must return a Tensor or a list of them, not {made!r}")
    return outputs


def full_name(domain: str, op_type: str) -> str:
    return f"{domain}.{op_type}" if domain else op_type


def as_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain
