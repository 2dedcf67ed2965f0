"""A `Problem` is what a learner knows."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from cajax._base.checks import InputError, number, positive_per_arm
from cajax._base.types import Answer, Luck, PerArm, Theta
from cajax._compiler.host import on_host
from cajax._problem.families import Family
from cajax._problem.models.base import Model
from cajax._problem.models.build import family_of, featured_model, independent_model
from cajax._problem.pitfalls import Cross, Overtake, Pitfalls, parts_of
from cajax._problem.queries import BestArm, Query


class Problem(eqx.Module):
    """The arms, their prices and the question.

    Args:
        family: "gaussian", "bernoulli", "poisson", "exponential", "bounded", or a `NaturalFamily`.
        arms: the number of independent arms; or
        features: one row for each arm of a linear or generalised linear model.
        variances: for Gaussian rewards, one number, or one for each arm; or for each of the `objectives`.
        costs: the price of a pull: one number, one for each arm, or a JAX function of theta.
        query: `BestArm()` if left out.
        names: one for each arm.
        objectives: the length of a reward, if it is a vector.
        estimate_variances: the learner is not told the variances of independent Gaussian arms.
        link: with features, "logit" for Bernoulli rewards and "log" for Poisson or exponential ones.
        ridge: with features, the precision of a prior on theta. If left out, the stopping rule chooses it.
        items, item_names: with features, the rows that the query is about, if they are not the arms.
    """

    model: Model
    query: Query
    prices: Any
    price_function: Callable[[Theta], Any] | None = eqx.field(static=True)
    names: tuple[str, ...] = eqx.field(static=True)
    item_names: tuple[str, ...] = eqx.field(static=True)

    def __init__(
        self,
        family: str | Family,
        *,
        arms: int | None = None,
        features: Any = None,
        variances: Any = None,
        costs: Any = 1.0,
        query: Query | None = None,
        names: Sequence[str] | None = None,
        objectives: int | None = None,
        estimate_variances: bool = False,
        link: str | None = None,
        ridge: float | None = None,
        items: Any = None,
        item_names: Sequence[str] | None = None,
    ) -> None:
        if (arms is None) == (features is None):
            raise InputError("give either arms or features")
        if features is None:
            _refuse({"link": link, "ridge": ridge, "items": items}, "linear problems, which have features and theta")
            self.model = independent_model(family_of(family), arms, objectives, variances, estimate_variances)
        else:
            _refuse({"objectives": objectives, "estimate_variances": estimate_variances or None}, "independent arms")
            self.model = featured_model(family_of(family), features, items, variances, link, ridge)
        if items is None:
            _refuse({"item_names": item_names}, "problems with items")
        self.query = BestArm() if query is None else query
        _check_query(self.model, self.query)
        self.price_function = costs if callable(costs) else None
        self.prices = None if callable(costs) else positive_per_arm("costs", costs, self.model.arms)
        self.names = _names("names", names, self.model.arms)
        self.item_names = self.names if items is None else _names("item_names", item_names, len(items))

    @property
    def arms(self) -> int:
        return self.model.arms

    def costs(self, theta: Theta) -> PerArm:
        """The price of a pull of each arm, were the parameter `theta`."""
        return jnp.asarray(self.prices if self.price_function is None else self.price_function(theta))

    def answer(self, theta: Theta, luck: Luck | None = None) -> Answer:
        return self.query.answer(self.model.values(theta), luck)

    def pitfalls(self, answer: Answer, theta: Theta) -> Pitfalls:
        return self.query.pitfalls(answer, self.model.standardised(self.model.values(theta)))

    def some_pitfalls(self) -> Pitfalls:
        """An example on the host, which has the kinds and shapes of them all."""
        return _some_pitfalls(self.query, np.zeros(self.model.values_shape))


def unnamed(problem: Problem) -> Problem:
    """The problem without its names, which are static and would each be compiled for."""
    return _changed(problem, names=(), item_names=())


def priced(problem: Problem, prices: Any) -> Problem:
    """The problem at other prices, which may be traced."""
    return _changed(problem, prices=prices, price_function=None)


def _changed(problem: Problem, **fields: Any) -> Problem:
    copy = jax.tree.map(lambda leaf: leaf, problem)
    for name, value in fields.items():
        object.__setattr__(copy, name, value)
    return copy


def _refuse(arguments: dict[str, Any], purpose: str) -> None:
    for key, value in arguments.items():
        if value is not None:
            raise InputError(f"{key} is for {purpose}")


@on_host
def _some_pitfalls(query: Query, means: Any) -> Pitfalls:
    return query.pitfalls(query.answer(means, None), means)


def _check_query(model: Model, query: Query) -> None:
    if not isinstance(query, Query):
        raise InputError(f"query must be a Query such as cajax.BestArm(), got {query!r:.60}")
    if query.vector != (len(model.values_shape) == 2):
        wanted = "a row of means for each independent arm" if query.vector else "one mean for each arm; try pareto"
        raise InputError(f"query {query.name} needs {wanted}")
    if not query.vector and isinstance(query.direction, tuple):
        raise InputError(f'query {query.name} takes one direction, "max" or "min"')
    query.check(model.values_shape)
    pitfalls, (low, high) = _some_pitfalls(query, np.zeros(model.values_shape)), model.family.means
    for parts in map(parts_of, pitfalls.kinds):
        if isinstance(parts, Cross):
            for level in (np.min(parts.level), np.max(parts.level)):
                number(f"level, for {model.family.name} rewards,", level, low, high)
        elif isinstance(parts, Overtake) and parts.margin is not None:
            number(f"epsilon, for {model.family.name} rewards,", np.abs(parts.margin).max(), -np.inf, high - low)
    model.check_pitfalls(pitfalls)


def _names(field: str, names: Any, size: int) -> tuple[str, ...]:
    if names is None:
        return tuple(map(str, range(size)))
    if isinstance(names, str) or not np.iterable(names) or not all(isinstance(name, str) for name in names):
        raise InputError(f"{field} must be a list of strings, got {names!r:.60}")
    if len(names := list(names)) != size:
        raise InputError(f"{field} has {len(names)} entries, and needs {size}")
    name, times = Counter(names).most_common(1)[0]
    if times > 1:
        raise InputError(f"{field} has {name!r} {times} times; each must be different")
    return tuple(map(str, names))
