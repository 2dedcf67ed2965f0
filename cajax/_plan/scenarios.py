"""Ways in which a guess of the means may be off."""

import jax.numpy as jnp
import numpy as np

from cajax._base.errors import InputError
from cajax._compiler.host import on_host
from cajax._problem.instance import Instance
from cajax._problem.problem import unnamed
from cajax._problem.random_instance import RandomInstance
from cajax._problem.view import View

_least_slack = on_host(lambda problem, theta: View.at(problem, theta, jnp.ones(problem.arms)).slacks.min())


def deciding_gap(instance: Instance) -> float:
    """The least move of the means that changes the answer."""
    return float(_least_slack(unnamed(instance.problem), instance.theta))


def with_gaps_scaled(instance: Instance, factor: float) -> Instance:
    """The means drawn in towards the query's level or else the best of them, or pushed out from it."""
    problem, theta = instance.problem, instance.theta
    if problem.model.structured:
        return Instance(problem, factor * theta)
    low, high = problem.model.family.means
    centre = problem.query.gap_origin(np.asarray(theta))
    # A mean goes at most halfway to an edge of the family, so none meet there.
    return Instance(problem, np.clip(centre + factor * (theta - centre), (theta + low) / 2, (theta + high) / 2))


def jittered(instance: Instance, error: float) -> RandomInstance:
    """Each replicate's means are normal about the guess, within the family's range."""
    import scipy.stats  # slow, and only plans need it

    problem, means = instance.problem, instance.theta
    if problem.model.structured:
        raise InputError("only independent means can be off each on its own")
    low, high = ((edge - means) / error for edge in problem.model.family.means)
    return RandomInstance(problem, scipy.stats.truncnorm(low, high, means, error))
