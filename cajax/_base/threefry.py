"""The random generator behind every draw."""

from typing import Any, TypeAlias

import numpy as np

Word: TypeAlias = Any  # anything that wraps around at 32 bits: NumPy's arrays, JAX's, or the compiler's values
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


def threefry(key0: Word, key1: Word, x0: Word, x1: Word) -> tuple[Word, Word]:
    """JAX's own generator, Threefry-2x32 (Salmon et al. 2011)."""
    keys = key0, key1, key0 ^ key1 ^ np.uint32(0x1BD11BDA)
    x0, x1 = x0 + key0, x1 + key1
    for block in range(1, 6):
        for bits in _ROTATIONS[1 - block % 2]:
            x0 = x0 + x1
            x1 = x0 ^ ((x1 << bits) | (x1 >> 32 - bits))
        x0, x1 = x0 + keys[block % 3], x1 + (keys[(block + 1) % 3] + np.uint32(block))
    return x0, x1
