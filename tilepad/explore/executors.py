"""Sharing calls among the workers of an executor, or of a Dask client."""

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future, as_completed
from typing import Any, Protocol, TypeAlias, TypeVar

from tilepad.errors import ArgumentTypeError

_Result = TypeVar("_Result")


class DaskClient(Protocol):
    def get_executor(self, **options: Any) -> Executor: ...


ExecutorLike: TypeAlias = Executor | DaskClient


def as_executor(executor: Any) -> Executor | None:
    if hasattr(executor, "get_executor"):
        # Or Dask would hash the arguments, and take calls that hash alike for one.
        executor = executor.get_executor(pure=False)
    if isinstance(executor, type) or not (executor is None or hasattr(executor, "submit")):
        raise ArgumentTypeError(
            "executor must be a concurrent.futures executor, such as ProcessPoolExecutor(), "
            f"or a Dask client, not {executor!r}"
        )
    return executor  # type: ignore[no-any-return]


def outcomes(
    executor: Executor, function: Callable[..., _Result], calls: Iterable[tuple[Any, ...]]
) -> Generator[tuple[int, _Result | Exception], None, None]:
    """Each call's place, and what it gave or raised, as they end. Closing this cancels the rest."""
    futures: dict[Future[_Result], int] = {}
    try:
        for place, arguments in enumerate(calls):
            try:
                futures[executor.submit(function, *arguments)] = place
            except Exception as error:  # Such as a pool that a crashed worker has broken.
                yield place, error
        for future in as_completed(futures):
            outcome: _Result | Exception
            try:
                outcome = future.result()
            except Exception as error:
                outcome = error
            yield futures[future], outcome
    finally:
        for future in futures:
            future.cancel()
