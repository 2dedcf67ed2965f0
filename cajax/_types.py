"""Array shapes, for one replicate, and other types that all layers name."""

import os
from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Shaped, UInt32

T = TypeVar("T")
Scalar = Float[Array, ""]
Flag = Bool[Array, ""]
Index = Int[Array, ""]
Luck = UInt32[Array, ""]  # a random word, for breaking ties
Theta = Float[Array, " d"]
PerArm = Float[Array, " arms"]
Values = Float[Array, " items *objectives"]  # the means that a query is about
Sums = Float[Array, " arms *statistics"]
Counts = Int[Array, " arms"]
PerPitfall = Float[Array, " *pitfalls"]
Answer = Shaped[Array, " *answer"]

Numbers: TypeAlias = np.ndarray | Array  # a configuration's array: NumPy's on the host, and JAX's in a round
Real: TypeAlias = float | Array  # likewise, a single number
ArrayInput: TypeAlias = ArrayLike | Sequence["ArrayInput"]  # numbers as users give them
Shape: TypeAlias = tuple[int, ...]
FilePath: TypeAlias = str | os.PathLike[str]
Record: TypeAlias = dict[str, Any]  # named values of mixed types, as in a TOML table or a JSON object
PlainAnswer: TypeAlias = int | bool | list[int]
NamedAnswer: TypeAlias = str | bool | list[str]
