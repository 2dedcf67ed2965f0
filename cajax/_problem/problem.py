"""A `Problem` is what a learner knows."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import cast

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike

from cajax._base.checks import flag, one_of, positive_per_arm, positive_per_cell
from cajax._base.parts import behaves_as
from cajax._base.tracing import changed, is_traced
from cajax._compiler.host import on_host
from cajax._errors import InputError
from cajax._numerics.select import pad_axes
from cajax._problem.families import Family, Gaussian
from cajax._problem.models.base import Model
from cajax._problem.models.build import bounds_of, family_of, featured_model, independent_model, shaped_model
from cajax._problem.models.independent import Independent
from cajax._problem.models.shaped import Shaped
from cajax._problem.models.shapes import second_peak
from cajax._problem.pitfalls import Pitfalls
from cajax._problem.pool import Question, pool_of
from cajax._problem.queries import BeatsControl, BestArm, Pareto, PricedQuery, Query
from cajax._problem.ranges import Range, checked_range
from cajax._types import Answer, ArrayInput, Luck, Numbers, PerArm, Theta, Values

SHAPES = "increasing", "decreasing", "unimodal"
SCOPES = "pool", "population"


class Problem(eqx.Module):
    """What a learner knows: the arms, their prices and the question.

    It is a pytree. Costs, variances, features and items may be traced by `jit`, `vmap` or `grad`; the checks that
    need their values are then skipped.

    Args:
        family: "gaussian", "bernoulli", "poisson", "exponential", "bounded", or a `Family`. A `Model` of your own
            stands for the family and for all the arguments that describe the arms.
        arms: the number of independent arms; with `bias_bounds`, of options.
        features: in place of `arms`, a row for each arm of a linear or generalised linear model.
        variances: for Gaussian rewards, one number, or one for each arm; or for each of the `objectives` or fidelities,
            or a table of both. For bounded rewards, those of the Beta laws that a simulation draws from; the learner is
            not told them.
        costs: the price of a pull: one number, one for each arm, or a JAX function of theta. In a race it may be 0.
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
        questions: a number of questions, or a list of their ids, if all arms answer that same finite pool. See
            [Pools](../pools.md).
        scope: with `questions`, what the answer is about: "population", the default, for the endless supply of
            questions like these, and for each arm's own randomness; or "pool", for just these scores.
        weights: with `questions`, how much each counts in an arm's mean, if they do not count alike.
        reward_range: for bounded rewards, the lowest and highest score as people give and read them. Means,
            variances and the query's settings are still on the learner's scale, from 0 to 1.
        cap: with `reward_range`, count a reward past an end of it as that end, where it would be refused. The answer is
            then about the capped means.
        bias_bounds: for each fidelity at which an option can be measured, the most that its mean is off; the last is
            the truth, with 0. Each option at each fidelity is then an arm, and the query and the `names` are about the
            options. `costs` may have an entry for each fidelity, or be a table. See [Shapes](../shapes.md).
        fidelities: their names; by default, their numbers from 0.
        positions: where each arm lies, as a number or a row, for `lipschitz`.
        lipschitz: two means differ by at most this times the distance between their positions.
        shape: "increasing", "decreasing" or "unimodal", if the means are known to be so in the order of the arms.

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
    cost_variances: Numbers | None
    questions: Sequence[Question] | None = eqx.field(static=True)
    reward_range: Range | None = eqx.field(static=True)
    fidelities: tuple[int | str, ...] | None = eqx.field(static=True)
    unimodal: bool = eqx.field(static=True)
    population: bool = eqx.field(static=True)
    weights: Numbers | None
    cap: bool = eqx.field(static=True)
    _listed: Numbers | None  # the prices at the start, once `prices` follow the data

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
        bias_bounds: ArrayInput | None = None,
        fidelities: Sequence[str] | None = None,
        positions: ArrayInput | None = None,
        lipschitz: float | None = None,
        shape: str | None = None,
        scope: str | None = None,
        weights: ArrayInput | None = None,
        cap: bool = False,
    ) -> None:
        of_features = {"link": link, "ridge": ridge, "items": items}
        of_arms = {"objectives": objectives, "estimate_variances": estimate_variances or None}
        of_shapes = {"bias_bounds": bias_bounds, "positions": positions, "lipschitz": lipschitz, "shape": shape}
        shape = None if shape is None else one_of("shape", shape, SHAPES)
        if isinstance(family, Model):
            sizes = {"arms": arms, "features": features, "variances": variances}
            purpose = "the built-in models; your own model holds all that itself"
            _refuse(sizes | of_features | of_arms | of_shapes, purpose)
            self.model = family
        elif (arms is None) == (features is None):
            raise InputError("give either arms or features")
        elif features is None:
            _refuse(of_features, "linear problems, which have features and theta")
            if (bounds := bounds_of(arms, bias_bounds, positions, lipschitz, shape)) is None:
                self.model = independent_model(family_of(family), arms, objectives, variances, estimate_variances)
            else:
                _refuse(of_arms | {"item_names": item_names}, "arms with no bounds on their differences")
                self.model = shaped_model(family_of(family), arms, variances, bounds)
        else:
            _refuse(of_arms | of_shapes, "independent arms")
            self.model = featured_model(family_of(family), features, items, variances, link, ridge)
        self._name(names, item_names, fidelities, bias_bounds is not None)
        self.price_function = costs if callable(costs) else None
        self.prices = None if callable(costs) else self._for_arms("costs", costs, self._may_race(questions))
        self.cost_variances = None if cost_variances is None else self._for_arms("cost_variances", cost_variances, True)
        self._listed, self.unimodal = None, shape == "unimodal"
        self.query = self._settled(BestArm() if query is None else query, names if item_names is None else item_names)
        _check_query(self.model, self.query)
        if questions is None:
            _refuse({"scope": scope, "weights": weights}, "problems with a pool of questions")
        else:
            _refuse(of_shapes, "arms with no pool of questions")
        self.questions = None if questions is None else pool_of(self.model, questions)
        self.population = one_of("scope", scope or "population", SCOPES) == "population" and questions is not None
        size = len(self.questions or ())
        self.weights = None if weights is None else positive_per_arm("weights", weights, size, "questions")
        self.reward_range, self.cap = checked_range(reward_range, self.model.family), flag("cap", cap)
        if reward_range is None:
            _refuse({"cap": cap or None}, "rewards with a reward_range, whose ends they are capped at")

    def _name(
        self, names: Sequence[str] | None, items: Sequence[str] | None, fidelities: Sequence[str] | None, has_them: bool
    ) -> None:
        count = self.model.values_shape[0]
        if has_them:
            size, self.item_names = self.arms // count, _names("names", names, count)
            self.fidelities = tuple(range(size)) if fidelities is None else _names("fidelities", fidelities, size)
            self.names = tuple(f"{option} @ {fidelity}" for option in self.item_names for fidelity in self.fidelities)
            return
        _refuse({"fidelities": fidelities}, "problems with bias_bounds")
        _refuse({} if self.model.has_items else {"item_names": items}, "problems with items")
        self.fidelities, self.names = None, _names("names", names, self.arms)
        self.item_names = _names("item_names", items, count) if self.model.has_items else self.names

    def _for_arms(self, field: str, given: object, or_zero: bool = False) -> Numbers:
        if self.fidelities is None:
            return positive_per_arm(field, given, self.arms, or_zero=or_zero)
        shape = len(self.item_names), len(self.fidelities)
        return positive_per_cell(field, given, shape, "fidelities", or_zero).ravel()

    def _may_race(self, questions: object) -> bool:
        """Only a race can do with free arms."""
        return questions is not None or (isinstance(self.model, Independent) and not self.model.reward_shape)

    def _settled(self, query: Query, names: Sequence[str] | None) -> Query:
        """The query, with what it takes from the problem."""
        if self.unimodal and not (behaves_as(query, BestArm) and cast(BestArm, query).epsilon is None):
            raise InputError("shape unimodal is for the best-arm query, with no epsilon")
        if isinstance(query, BeatsControl):
            return query.among(names)
        if isinstance(query, PricedQuery):
            return query.at(item_costs(self))
        return query.unpruned(_has_uneven_noise(self.model, query)) if isinstance(query, Pareto) else query

    @property
    def arms(self) -> int:
        """The number of arms."""
        return self.model.arms

    @property
    def scope(self) -> str | None:
        """Either "pool" or "population"; None if there are no `questions`."""
        return None if self.questions is None else SCOPES[self.population]

    @property
    def has_shape(self) -> bool:
        """Whether something is known in advance about how independent arms' means lie."""
        return self.unimodal or isinstance(self.model, Shaped)

    def costs(self, theta: Theta) -> PerArm:
        """The price of a pull of each arm, were the parameter `theta`."""
        return jnp.asarray(self.prices if self.price_function is None else self.price_function(theta))

    def answer(self, theta: Theta, luck: Luck | None = None) -> Answer:
        """The query's answer, were the parameter `theta`. `luck` breaks ties; without it the first wins."""
        return self.query.answer(self.model.values(theta), luck)

    def pitfalls(self, answer: Answer, theta: Theta) -> Pitfalls:
        """The ways in which `answer` could be wrong, as they look from the estimate `theta`."""
        pitfalls = self.query.pitfalls(answer, self.model.standardised(self.model.values(theta)))
        if not self.unimodal:
            return pitfalls
        return changed(pitfalls, valid=abs(np.arange(self.arms, dtype=np.int32) - answer) == 1)

    def contradiction(self, lows: Numbers, highs: Numbers) -> str | None:
        """In words, how means that lie between these ends would break the stated shape; None if they need not."""
        lows, highs = np.asarray(lows), np.asarray(highs)
        if self.unimodal:
            return second_peak(*((lows, highs) if self.query.sign > 0 else (-highs, -lows)), self.names)
        return self.model.bounds.broken(lows, highs, self.names) if isinstance(self.model, Shaped) else None

    def some_pitfalls(self) -> Pitfalls:
        """An example on the host, which has the kinds and shapes of them all. It is for `Rule.check`."""
        return _some_pitfalls(self.query, np.zeros(self.model.values_shape))


def unnamed(problem: Problem) -> Problem:
    """The problem without its names and its range, which are static and would each be compiled for."""
    questions = problem.questions and range(len(problem.questions))
    return changed(problem, names=(), item_names=(), fidelities=None, reward_range=None, cap=False, questions=questions)


def priced(problem: Problem, prices: Numbers) -> Problem:
    """The problem at other prices, which are not checked."""
    return changed(problem, prices=prices, price_function=None)


def require_prices(problem: Problem) -> None:
    """Rules and optimal allocations would spend all their pulls on a free arm."""
    if problem.prices is not None and not is_traced(problem.prices) and not np.all(problem.prices):
        free = int(np.argmin(np.asarray(problem.prices)))
        advice = "only the race takes free arms, so price it, or for a table give --unpriced"
        raise InputError(f"costs[{free}] must be positive, got 0 for the arm {problem.names[free]!r:.60}; {advice}")


def as_observed(problem: Problem, prices: Numbers) -> Problem:
    """The problem at the prices that its pulls have had so far."""
    return changed(priced(problem, prices), _listed=listed_prices(problem))


def listed_prices(problem: Problem) -> Numbers:
    """Those that were known before any pull, and so may shape a prior; all 1 if there are none."""
    return next((prices for prices in (problem._listed, problem.prices) if prices is not None), np.ones(problem.arms))


def item_costs(problem: Problem) -> Numbers | None:
    """Those of what the query is about, if it has any: with fidelities, of each option's true one."""
    if problem.prices is None or (problem.model.has_items and problem.fidelities is None):
        return None
    return problem.prices.reshape(len(problem.item_names), -1)[:, -1]


def _refuse(arguments: Mapping[str, object], purpose: str) -> None:
    for key, value in arguments.items():
        if value is not None:
            raise InputError(f"{key} is for {purpose}")


@on_host
def _some_pitfalls(query: Query, means: Values) -> Pitfalls:
    return query.pitfalls(query.answer(means, None), means)


def _has_uneven_noise(model: Model, query: Pareto) -> bool:
    """Whether it may differ from arm to arm which objective is the cheapest to give way in, at the same gaps."""
    if not isinstance(model, Independent) or not model.reward_shape:
        return False
    if not isinstance(model.family, Gaussian):  # along a front of two objectives, the gaps alone still decide
        return model.reward_shape[0] > 2 or query.epsilon is not None
    if is_traced(model.variances):
        return True
    ratios = model.variances / model.variances[:, :1]
    return not np.allclose(ratios, ratios[0], rtol=1e-12, atol=0)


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
