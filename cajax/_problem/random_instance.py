"""Instances that differ from one replicate to the next."""

import dataclasses
import math
from collections.abc import Callable
from typing import Protocol, TypeAlias, runtime_checkable

import jax
import numpy as np

from cajax._compiler.host import each_on_host
from cajax._errors import InputError, blaming
from cajax._numerics.randomness import replicate_keys, threefry
from cajax._problem.instance import Instance, Truth, nearest_pitfall
from cajax._problem.models.generalised import EDGE
from cajax._problem.problem import Problem, item_costs, priced, unnamed
from cajax._problem.queries import PricedQuery
from cajax._types import ArrayInput, Flag, Numbers, PerArm, Shape, Theta

_THETA, _COSTS = 2**32 - 1, 2**32 - 2  # in place of a round number, which never gets this high


@runtime_checkable
class Law(Protocol):
    """A distribution with a quantile function, as SciPy's frozen ones are."""

    def ppf(self, probabilities: np.ndarray, /) -> np.ndarray: ...


@runtime_checkable
class JointLaw(Protocol):
    """A distribution of whole arrays, as SciPy's frozen multivariate ones are."""

    def rvs(self, *, random_state: np.random.Generator) -> np.ndarray: ...


Sampler: TypeAlias = Callable[[np.random.Generator], ArrayInput]
Prior: TypeAlias = Law | JointLaw | Sampler | ArrayInput


@dataclasses.dataclass(frozen=True)
class RandomInstance:
    """A problem for which each replicate draws its own truth, from the seed and its number alone.

    Args:
        problem: the `Problem`.
        theta: the law of theta, which for independent arms is the means. It may be a frozen `scipy.stats`
            distribution, of each entry or of them all; a function that draws them from a NumPy `Generator`; or
            fixed values.
        costs: likewise for the costs; if left out, the problem's own.

    Examples:
        >>> import scipy.stats
        >>> random = RandomInstance(Problem("bernoulli", arms=3), theta=scipy.stats.uniform(0.1, 0.8))
        >>> random.instance(seed=0, replicate=7).theta.shape
        (3,)
        >>> ordered = RandomInstance(random.problem, theta=lambda rng: np.sort(rng.random(3)))
        >>> ordered.instance(seed=0, replicate=7).answer
        2
    """

    problem: Problem
    theta: Prior
    costs: Prior | None = None

    def __post_init__(self) -> None:
        if self.costs is not None and self.problem.price_function is not None:
            raise InputError("costs cannot be both random and a function of theta")
        query, own_costs = self.problem.query, item_costs(self.problem)
        if self.costs is not None and isinstance(query, PricedQuery) and np.all(query.prices == own_costs):
            raise InputError(f"with random costs, query {query.name} needs other prices of its own")
        if self.problem.questions is not None:
            raise InputError("a pool of questions is simulated from its recorded scores, so it cannot be random")
        self.instance(0, 0)

    @property
    def has_samplers(self) -> bool:
        """Whether theta or the costs are drawn as a whole, and not entry by entry."""
        return any(map(_sampler, (self.theta, self.costs)))

    def instance(self, seed: int, replicate: int) -> Instance:
        """The instance that one replicate faces."""
        theta, prices = self._draw(seed, np.array([replicate]))
        return Instance(_priced(self.problem, None if prices is None else prices[0]), theta[0])

    def truths(self, seed: int, replicates: np.ndarray) -> Truth:
        """The truths of many replicates, along the last axis."""
        drawn = jax.tree.map(lambda x: np.moveaxis(x, 0, -1), self._draw(seed, replicates))
        truths, tied = _truths(unnamed(self.problem), drawn)
        low, high = self.problem.model.family.means
        inside = (truths.means > low + EDGE) & (truths.means < min(high - EDGE, 1 / EDGE))
        may_be_free = self.costs is None and self.problem.prices is not None
        priced_well = ((truths.costs > 0) | may_be_free) & (truths.costs < np.inf)
        doubtful = tied | ~(inside.reshape(-1, len(tied)).all(0) & priced_well.all(0))
        if self.problem.has_shape:
            doubtful |= np.array([bool(self.problem.contradiction(theta, theta)) for theta in drawn[0].T])
        for replicate in replicates[doubtful]:
            with blaming(f"the random instance of replicate {replicate}"):
                self.instance(seed, replicate)
        return truths

    def _draw(self, seed: int, replicates: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        model, keys = self.problem.model, replicate_keys(seed, replicates)[..., None]

        def entries(field: str, law: Prior, shape: Shape, purpose: int) -> np.ndarray:
            size = math.prod(shape)
            if sampler := _sampler(law):
                draws = [np.asarray(sampler(np.random.default_rng([*key, purpose]))) for key in keys[..., 0].T.tolist()]
                if wrong := [draw.size for draw in draws if draw.size != size]:
                    raise InputError(f"a draw of {field} has {wrong[0]} entries, and needs {size}")
                return np.array(draws, float).reshape(-1, *shape)
            bits, _ = threefry(keys[0], keys[1], np.uint32(purpose), np.arange(size, dtype=np.uint32))
            try:
                uniforms = ((bits + 0.5) / 2**32).reshape(-1, *shape)
                values = law.ppf(uniforms) if isinstance(law, Law) else _fixed(law, shape)
                return np.broadcast_to(values, uniforms.shape)
            except (TypeError, ValueError):
                raise InputError(f"{field} must be a scipy.stats distribution for {size} entries") from None

        prices = None if self.costs is None else entries("costs", self.costs, (model.arms,), _COSTS)
        return entries("theta", self.theta, model.theta_shape, _THETA), prices


def _fixed(values: object, shape: Shape) -> np.ndarray:
    """A table of options by fidelities is read flat."""
    array = np.asarray(values, float)
    return array.reshape(shape) if array.size == math.prod(shape) else array


def _sampler(prior: Prior | None) -> Sampler | None:
    if isinstance(prior, Law):
        return None
    if isinstance(prior, JointLaw):
        return lambda rng: prior.rvs(random_state=rng)
    return prior if callable(prior) else None


def _priced(problem: Problem, prices: Numbers | None) -> Problem:
    return problem if prices is None else priced(problem, prices)


@each_on_host
def _truths(problem: Problem, drawn: tuple[Theta, PerArm | None]) -> tuple[Truth, Flag]:
    """A truth, and whether it has a tie."""
    theta, prices = drawn
    truth = Truth.at(_priced(problem, prices), theta)
    return truth, nearest_pitfall(problem, truth)[1]
