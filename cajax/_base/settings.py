"""JAX's settings. They change what a function traces to, so whatever is traced and kept is kept under them."""

import contextlib
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import jax

# Those that change results, and that a `with` block can set for one thread alone.
_SCOPED: list[Any] = [jax.enable_x64, jax.threefry_partitionable, jax.default_prng_impl, jax.default_matmul_precision]


class Settings(NamedTuple):
    scoped: tuple[Hashable, ...]
    every: tuple[Hashable, ...]

    @classmethod
    def now(cls) -> "Settings":
        return cls(tuple(setting.value for setting in _SCOPED), tuple(jax.config.values.values()))

    @contextlib.contextmanager
    def in_force(self) -> Iterator[None]:
        """For another thread, which sees only what was set for the whole process."""
        with contextlib.ExitStack() as stack:
            for setting, value in zip(_SCOPED, self.scoped, strict=True):
                stack.enter_context(setting(value))
            yield
