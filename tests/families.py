"""A family that is not built in, and every family's KL in SciPy."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

import cajax as cx

KLS = {
    "gaussian": lambda p, q: (p - q) ** 2 / 2,
    "bernoulli": lambda p, q: special.rel_entr(p, q) + special.rel_entr(1 - p, 1 - q),
    "poisson": special.kl_div,
    "exponential": lambda p, q: p / q - 1 - np.log(p / q),
    "NegativeBinomial": lambda p, q: special.rel_entr(p, q) - special.rel_entr(p + 3, q + 3),
}


class NegativeBinomial(cx.NaturalFamily):
    """The failures before the third success."""

    means, naturals = (0, math.inf), (-math.inf, 0)

    def log_partition(self, eta):
        return -3 * jnp.log(-jnp.expm1(eta))

    def sample(self, key, eta):
        return jnp.floor(jnp.log(jax.random.uniform(key, (3,), minval=1e-12)) / eta).sum()
