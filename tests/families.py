"""A family that is not built in."""

import math

import jax
import jax.numpy as jnp

import cajax as cx


class NegativeBinomial(cx.NaturalFamily):
    """The failures before the third success."""

    means, naturals = (0, math.inf), (-math.inf, 0)

    def log_partition(self, eta):
        return -3 * jnp.log(-jnp.expm1(eta))

    def sample(self, key, eta):
        return jnp.floor(jnp.log(jax.random.uniform(key, (3,), minval=1e-12)) / eta).sum()
