"""A `Problem` is what a learner knows."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike

from cajax._base.checks import positive_per_arm
from cajax._base.describing import ADDED
from cajax._base.errors import InputError
from cajax._base.tracing import changed, is_traced
from cajax._base.types import Answer, ArrayInput, Luck, Numbers, PerArm, Theta, Values
from cajax._compiler.host import on_host
from cajax._numerics.select import pad_axes
from cajax._problem.families import Family
from cajax._problem.models.base import Model
from cajax._problem.models.build import family_of, featured_model, independent_model
from cajax._problem.pitfalls import Pitfalls
from cajax._problem.pool import Question, pool_of
from cajax._problem.queries import BeatsControl, BestArm, Query
from cajax._problem.ranges import Range, checked_range


class Problem(eqx.Module):
    """What a learner knows: the arms, their prices and the question.

    It is a pytree. Costs, variances, features and items may be traced by `jit`, `vmap` or `grad`; the checks that
    need their values are then skipped.

    Args:
        family: "gaussian", "bernoulli", "poisson", "exponential", "bounded", or a `Family`. A `Model` of your own
            stands for the family and for all the arguments that describe the arms.
        arms: the number of independent arms.
        features: in place of `arms`, a row for each arm of a linear or generalised linear model.
        variances: for Gaussian rewards, one number, or one for each arm; or for each of the `objectives`. For
            bounded rewards, those of the Beta laws that a simulation draws from; the learner is not told them.
        costs: the price of a pull: one number, one for each arm, or a JAX function of theta.
        cost_variances: one number, or one for each arm, which may be 0. With them `costs` are only means, and the
            learner is told no more than what each pull turned out to cost. A simulation draws that from a gamma law.
        query: `BestArm()` if left out.
        names: one for each arm.
        objectives: the length of a reward, if it is a vector.
        estimate_variances: the learner is not told the variances of independent Gaussian arms.
        link: with features, "logit" for Bernoulli rewards and "log" for Poisson or exponential ones.
        ridge: with features, the precision of a prior on theta. If left out, the stopping rule chooses it.
        items: with features, the rows that the query is about, if they are not the arms.
        item_names: one for each item.
        questions: a number of questions, or a list of their ids, if all arms answer that same finite pool. The answer
            is then about the mean scores over the whole pool; see [Pools](../pools.md).
        reward_range: for bounded rewards, the lowest and highest score as people give and read them. Means,
            variances and the query's settings are still on the learner's scale, from 0 to 1.

    Attributes:
        model: the `Model` that those arguments describe.
        prices: the costs, or None if they are a function.

    Raises:
        InputError: if the arguments do not fit together, or the arms cannot identify the answer.

    Examples:
        >>> Problem("bernoulli", arms=3, costs=[1, 2, 5]).prices
        array([1., 2., 5.])
    """

    model: Model
    query: Query
    prices: Numbers | None
    price_function: Callable[[Theta], ArrayLike] | None = eqx.field(static=True)
    names: tuple[str, ...] = eqx.field(static=True)
    item_names: tuple[str, ...] = eqx.field(static=True)
    cost_variances: Numbers | None = eqx.field(metadata=ADDED)
    questions: Sequence[Question] | None = eqx.field(static=True, metadata=ADDED)
    reward_range: Range | None = eqx.field(static=True, metadata=ADDED)
    _listed: Numbers | None = eqx.field(metadata=ADDED)  # the prices at the start, once `prices` follow the data

    def __init__(
        self,
        family: str | Family | Model,
        *,
        arms: int | None = None,
        features: ArrayInput | None = None,
        variances: ArrayInput | None = None,
        costs: ArrayInput | Callable[[Theta], ArrayLike] = 1.0,
        cost_variances: ArrayInput | None = None,
        query: Query | None = None,
        names: Sequence[str] | None = None,
        objectives: int | None = None,
        estimate_variances: bool = False,
        link: str | None = None,
        ridge: float | None = None,
        items: ArrayInput | None = None,
        item_names: Sequence[str] | None = None,
        questions: int | Sequence[Question] | None = None,
        reward_range: Sequence[float] | None = None,
    ) -> None:
        of_features = {"link": link, "ridge": ridge, "items": items}
        of_arms = {"objectives": objectives, "estimate_variances": estimate_variances or None}
        if isinstance(family, Model):
            sizes = {"arms": arms, "features": features, "variances": variances}
            _refuse(sizes | of_features | of_arms, "the built-in models; your own model holds all that itself")
            self.model = family
        elif (arms is None) == (features is None):
            raise InputError("give either arms or features")
        elif features is None:
            _refuse(of_features, "linear problems, which have features and theta")
            self.model = independent_model(family_of(family), arms, objectives, variances, estimate_variances)
        else:
            _refuse(of_arms, "independent arms")
            self.model = featured_model(family_of(family), features, items, variances, link, ridge)
        if isinstance(query, BeatsControl):
            query = query.among(item_names if self.model.has_items else names)
        self.query = BestArm() if query is None else query
        _check_query(self.model, self.query)
        self.price_function = costs if callable(costs) else None
        self.prices = None if callable(costs) else positive_per_arm("costs", costs, self.model.arms)
        if cost_variances is not None:
            cost_variances = positive_per_arm("cost_variances", cost_variances, self.model.arms, or_zero=True)
        self.cost_variances, self._listed = cost_variances, None
        self.questions = None if questions is None else pool_of(self.model, questions)
        self.reward_range = checked_range(reward_range, self.model.family)
        self.names = _names("names", names, self.model.arms)
        if self.model.has_items:
            self.item_names = _names("item_names", item_names, self.model.values_shape[0])
        else:
            _refuse({"item_names": item_names}, "problems with items")
            self.item_names = self.names

    @property
    def arms(self) -> int:
        """The number of arms."""
        return self.model.arms

    def costs(self, theta: Theta) -> PerArm:
        """The price of a pull of each arm, were the parameter `theta`."""
        return jnp.asarray(self.prices if self.price_function is None else self.price_function(theta))

    def answer(self, theta: Theta, luck: Luck | None = None) -> Answer:
        """The query's answer, were the parameter `theta`. `luck` breaks ties; without it the first wins."""
        return self.query.answer(self.model.values(theta), luck)

    def pitfalls(self, answer: Answer, theta: Theta) -> Pitfalls:
        """The ways in which `answer` could be wrong, as they look from the estimate `theta`."""
        return self.query.pitfalls(answer, self.model.standardised(self.model.values(theta)))

    def some_pitfalls(self) -> Pitfalls:
        """An example on the host, which has the kinds and shapes of them all. It is for `Rule.check`."""
        return _some_pitfalls(self.query, np.zeros(self.model.values_shape))


def unnamed(problem: Problem) -> Problem:
    """The problem without its names and its range, which are static and would each be compiled for."""
    questions = problem.questions and range(len(problem.questions))
    return changed(problem, names=(), item_names=(), reward_range=None, questions=questions)


def priced(problem: Problem, prices: Numbers) -> Problem:
    """The problem at other prices, which are not checked."""
    return changed(problem, prices=prices, price_function=None)


def as_observed(problem: Problem, prices: Numbers) -> Problem:
    """The problem at the prices that its pulls have had so far."""
    return changed(priced(problem, prices), _listed=listed_prices(problem))


def listed_prices(problem: Problem) -> Numbers:
    """Those that were known before any pull, and so may shape a prior; all 1 if there are none."""
    return next((prices for prices in (problem._listed, problem.prices) if prices is not None), np.ones(problem.arms))


def _refuse(arguments: Mapping[str, object], purpose: str) -> None:
    for key, value in arguments.items():
        if value is not None:
            raise InputError(f"{key} is for {purpose}")


@on_host
def _some_pitfalls(query: Query, means: Values) -> Pitfalls:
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
    pitfalls = _some_pitfalls(query, np.zeros(model.values_shape))
    if not is_traced(pitfalls):
        for comparison in pitfalls.comparisons:
            comparison.check(model.family.name, *model.family.means)
        for kind in pitfalls.kinds:
            _check_indices(query, kind, math.prod(model.values_shape))
    model.check_pitfalls(pitfalls)
    if query.has_negative_margins:
        model.check_negative_margins(query.name)


def _check_indices(query: Query, pitfalls: Pitfalls, size: int) -> None:
    """JAX would take the nearest mean in place of one that does not exist."""
    real = pad_axes(pitfalls.valid, 2 if pitfalls.half_space is None else 0)
    for part in pitfalls.comparisons:
        for named in part.compared:
            indices, valid = np.broadcast_arrays(named, np.logical_and(part.valid, real))
            if len(outside := indices[valid & ((indices < 0) | (indices >= size))]):
                raise InputError(f"query {query.name} compares mean {outside[0]}, and there are only 0 to {size - 1}")


def _names(field: str, names: Sequence[str] | None, size: int) -> tuple[str, ...]:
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
