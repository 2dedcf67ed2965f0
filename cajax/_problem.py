"""A `Problem` is what a learner knows. An `Instance` adds the truth."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from cajax._checks import InputError, choice, integer, number, number_array, positive_per_arm
from cajax._families import FAMILIES, Family, Gaussian
from cajax._models.base import Model
from cajax._models.independent import Independent
from cajax._models.linear import Linear
from cajax._pitfalls import Cross
from cajax._queries import BestArm, Query, plain
from cajax._tracing import on_host
from cajax._types import Answer, PerArm, Theta

MAX_ARMS = 100_000
MAX_FEATURES = 1_000
TIE = 1e-13  # means this close, relative to their size, differ by rounding alone


class Problem(eqx.Module):
    """The arms, their prices and the question.

    Args:
        family: "gaussian", "bernoulli", "poisson" or "exponential".
        arms: the number of independent arms; or
        features: one row for each arm of a linear Gaussian model.
        variances: for Gaussian rewards, one number or one for each arm.
        costs: the price of a pull: one number, one for each arm, or a JAX function of theta.
        query: `BestArm()` if left out.
        names: one for each arm.
        ridge: the prior precision of a linear model. If left out, the stopping rule chooses it.
    """

    model: Model
    query: Query
    prices: Any
    price_function: Callable[[Theta], Any] | None = eqx.field(static=True)
    names: tuple[str, ...] = eqx.field(static=True)

    def __init__(
        self,
        family: str,
        *,
        arms: int | None = None,
        features: Any = None,
        variances: Any = None,
        costs: Any = 1.0,
        query: Query | None = None,
        names: Sequence[str] | None = None,
        ridge: float | None = None,
    ) -> None:
        self.model = _model(choice("family", family, FAMILIES), arms, features, variances, ridge)
        self.query = BestArm() if query is None else query
        if not isinstance(self.query, Query):
            raise InputError(f"query must be a Query such as cajax.BestArm(), got {query!r:.60}")
        self.query.check(self.model.arms)
        self.price_function = costs if callable(costs) else None
        self.prices = None if callable(costs) else positive_per_arm("costs", costs, self.model.arms)
        self.names = _names(names, self.model.arms)

    @property
    def arms(self) -> int:
        return self.model.arms

    def costs(self, theta: Theta) -> PerArm:
        """The price of a pull of each arm, were the parameter `theta`."""
        return jnp.asarray(self.prices if self.price_function is None else self.price_function(theta))


class Instance(eqx.Module):
    """A problem and its true parameter `theta`, which for independent arms is the means."""

    problem: Problem
    theta: Any

    def __init__(self, problem: Problem, theta: Any) -> None:
        self.problem, self.theta = problem, problem.model.check(theta)
        check_truth(problem, truth_of(problem, self.theta))

    @property
    def truth(self) -> "Truth":
        return truth_of(self.problem, self.theta)

    @property
    def answer(self) -> Any:
        """The right answer: an index, a sorted list of indices, or a boolean."""
        return plain(self.truth.answer)


def make_instance(family: str, *, means: Any = None, theta: Any = None, **problem: Any) -> Instance:
    """An instance from the keys of a problem file: `means`, or `features` and `theta`; see `Problem`.

    >>> make_instance("bernoulli", means=[0.4, 0.6], costs=[1, 5]).answer
    1
    """
    linear = problem.get("features") is not None
    if (means is not None, theta is not None) != (not linear, linear):
        raise InputError("give either means, or both features and theta")
    if linear:
        return Instance(Problem(family, **problem), theta)
    return Instance(Problem(family, arms=len(number_array("means", means, 1)), **problem), means)


class Truth(eqx.Module):
    """What the simulator knows and the learner does not."""

    theta: Theta
    means: PerArm
    costs: PerArm
    answer: Answer

    @classmethod
    def at(cls, problem: Problem, theta: Theta) -> "Truth":
        means = problem.model.means(theta)
        return cls(theta, means, problem.costs(theta), problem.query.answer(means, None))


def unnamed(problem: Problem) -> Problem:
    """The problem without its names, which are static and would each be compiled for."""
    copy = jax.tree.map(lambda leaf: leaf, problem)
    object.__setattr__(copy, "names", ())
    return copy


_truth = on_host(Truth.at)


def truth_of(problem: Problem, theta: np.ndarray) -> Truth:
    return _truth(unnamed(problem), theta)


def nearest_pitfall(query: Query, truth: Truth) -> tuple[Any, Any]:
    """The pitfall with the least slack, and whether the truth touches it."""
    pitfalls = query.pitfalls(truth.answer, len(truth.means))
    slack = jnp.broadcast_to(jnp.where(pitfalls.valid, pitfalls.slack(truth.means), jnp.inf), pitfalls.shape)
    return pitfalls.pick(jnp.argmin(slack)), slack.min() <= TIE * jnp.abs(truth.means).max()


_nearest_pitfall = on_host(nearest_pitfall)


def check_truth(problem: Problem, truth: Truth) -> None:
    """Refuse a truth whose costs are not positive or whose answer is not unique."""
    positive_per_arm("costs", np.atleast_1d(truth.costs), problem.arms)
    number_array("means", truth.means, 1)
    pitfall, touching = _nearest_pitfall(problem.query, truth)
    if isinstance(pitfall, Cross):
        low, high = problem.model.family.means
        number(f"level, for {problem.model.family.name} rewards,", pitfall.level, low, high)
    if touching:
        tie = (
            f"arm {problem.names[pitfall.arm]} lies on the level"
            if isinstance(pitfall, Cross)
            else f"arms {problem.names[pitfall.leader]} and {problem.names[pitfall.challenger]} tie"
        )
        raise InputError(f"the means have no unique answer: {tie}; {problem.query.tie_advice}")


def _model(family: Family, arms: int | None, features: Any, variances: Any, ridge: float | None) -> Model:
    gaussian = isinstance(family, Gaussian)
    if gaussian and variances is None:
        raise InputError("variances is missing: gaussian rewards need one number, or one for each arm")
    if not gaussian and variances is not None:
        raise InputError(f"variances is for gaussian rewards; {family.name} rewards have no free variance")
    if (arms is None) == (features is None):
        raise InputError("give either arms or features")
    if features is None:
        if ridge is not None:
            raise InputError("ridge is for linear problems, which have features and theta")
        arms = integer("the number of arms", arms, 1, MAX_ARMS)
        return Independent(family, positive_per_arm("variances", variances if gaussian else 1.0, arms))
    if not gaussian:
        raise InputError(f"features need family gaussian, got {family.name}")
    features = number_array("features", features, 2)
    integer("the number of arms", features.shape[0], 1, MAX_ARMS)
    integer("the number of feature columns", features.shape[1], 1, MAX_FEATURES)
    if ridge is not None and (ridge := number("ridge", ridge)) < 0:
        raise InputError(f"ridge must not be negative, got {ridge:g}")
    return Linear(features, positive_per_arm("variances", variances, len(features)), ridge)


def _names(names: Any, arms: int) -> tuple[str, ...]:
    if names is None:
        return tuple(map(str, range(arms)))
    if isinstance(names, str) or not np.iterable(names) or not all(isinstance(name, str) for name in names):
        raise InputError(f"names must be a list of strings, got {names!r:.60}")
    if len(names) != arms:
        raise InputError(f"names has {len(names)} entries for {arms} arms")
    name, times = Counter(names).most_common(1)[0]
    if times > 1:
        raise InputError(f"names has {name!r} {times} times; each arm needs its own")
    return tuple(map(str, names))
