"""Ways in which a guess of the means may be off."""

import contextlib
import dataclasses
from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np

from cajax._base.errors import InputError
from cajax._base.tracing import changed
from cajax._compiler.host import on_host
from cajax._problem.instance import Instance
from cajax._problem.models.featured import Featured
from cajax._problem.models.generalised import Generalised
from cajax._problem.models.linear import Linear
from cajax._problem.problem import Problem, unnamed
from cajax._problem.queries import AnyBelow, BeatsControl, Threshold
from cajax._problem.random_instance import RandomInstance
from cajax._problem.view import View

MOST_MISFIT = 0.2  # of the gaps that are aimed at, where the features cannot give just those

_least_slack = on_host(lambda problem, theta: View.at(problem, theta, jnp.ones(problem.arms)).slacks.min())


def deciding_gap(instance: Instance) -> float:
    """The least move of the means that changes the answer."""
    return float(_least_slack(unnamed(instance.problem), instance.theta))


def with_gaps_scaled(instance: Instance, factor: float) -> Instance:
    """The means drawn in towards what the query measures gaps from, such as its level, or pushed out from it."""
    problem, means = instance.problem, np.asarray(instance.truth.values)
    low, high = problem.model.family.means
    origin = problem.query.gap_origin(means)
    # A mean goes at most halfway to an edge of the family, so none meet there.
    aims = np.clip(origin + factor * (means - origin), (means + low) / 2, (means + high) / 2)
    if problem.fidelities is not None:
        return Instance(problem, _with_same_biases(instance, aims))
    if problem.model.theta_key == "means":
        return Instance(problem, aims)

    def misfit(candidate: Instance) -> float:
        values = np.asarray(candidate.truth.values)
        errors = values - candidate.problem.query.gap_origin(values) - (aims - origin)
        return round(float(np.linalg.norm(errors) / np.linalg.norm(aims - origin)), 4)

    valid = []
    for arguments in _candidates(instance, factor, aims):
        with contextlib.suppress(InputError):
            valid.append(Instance(*arguments))
    if not valid or misfit(nearest := min(valid, key=misfit)) > MOST_MISFIT:
        raise InputError("no theta was found that gives such gaps and a unique answer")
    return nearest


def _candidates(instance: Instance, factor: float, aims: np.ndarray) -> Iterator[tuple[Problem, np.ndarray]]:
    """Problems and thetas whose gaps may be those of the `aims`, the plainest first."""
    problem, theta = instance.problem, np.asarray(instance.theta)
    model, query = problem.model, problem.query
    yield problem, factor * theta
    if isinstance(model, Featured):
        rows = np.asarray(model.targets)
        predictors = np.asarray(model.link.eta(jnp.asarray(aims))) if isinstance(model, Generalised) else aims
        yield problem, theta + np.linalg.lstsq(rows, predictors - rows @ theta)[0]
    # With no intercept, linear means cannot move about a level. It is as hard a problem if it shrinks with them.
    if isinstance(model, Linear) and isinstance(query, Threshold | AnyBelow):
        yield changed(problem, query=dataclasses.replace(query, level=factor * query.level)), factor * theta
    if isinstance(model, Linear) and isinstance(query, BeatsControl) and query.margin is not None:
        yield changed(problem, query=dataclasses.replace(query, margin=factor * query.margin)), factor * theta


def jittered(instance: Instance, error: float) -> RandomInstance:
    """Each replicate's means are normal about the guess, within the family's range."""
    import scipy.stats  # slow, and only plans need it

    problem, means = instance.problem, np.asarray(instance.truth.values)
    if problem.fidelities is None and (problem.model.structured or problem.has_shape):
        raise InputError("only independent means with no shape can be off each on its own")
    low, high = ((edge - means) / error for edge in problem.model.family.means)
    law = scipy.stats.truncnorm(low, high, means, error)
    if problem.fidelities is None:
        return RandomInstance(problem, law)
    return RandomInstance(problem, lambda rng: _with_same_biases(instance, law.rvs(random_state=rng)))


def _with_same_biases(instance: Instance, values: np.ndarray) -> np.ndarray:
    """Each option's fidelities move with its true mean, as far as the family lets them."""
    table = np.reshape(instance.theta, (len(values), -1))
    return np.clip(table - table[:, -1:] + values[:, None], *instance.problem.model.family.means)
