"""What an executor's worker runs. It imports nothing else of cajax, so a worker does not wait for JAX."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def call_once(token: str, measure: Callable[..., T], *arguments: object) -> T:
    """Some executors, such as Dask's, merge equal calls. A token for each makes them all different."""
    return measure(*arguments)
