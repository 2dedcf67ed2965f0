"""What every model provides."""

import abc
import functools
import math
from typing import TYPE_CHECKING, ClassVar, Generic, Self, TypeVar, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from cajax._base.checks import as_numbers, number_array
from cajax._base.parts import overridden
from cajax._base.tracing import is_traced
from cajax._errors import InputError
from cajax._numerics.randomness import Dice
from cajax._numerics.select import pad_axes, positions, take
from cajax._problem.families import Family
from cajax._problem.pitfalls import Pitfalls
from cajax._problem.tally import Tally
from cajax._types import Counts, Flag, Index, Numbers, PerArm, PerPitfall, Real, Record, Scalar, Shape, Theta, Values

if TYPE_CHECKING:
    from cajax._problem.view import Snapshot, View

Geometry = TypeVar("Geometry")
Support = tuple[Int[Numbers, " some"], Float[Array, " some"]]  # some arms in order, and a number for each
Union = tuple[int, Real]  # of a union bound: the means in one event, and log(events / delta)
Intervals = Float[Array, "2 arms *objectives"]  # the low ends, and the high ones
LOG_REACH, HALVINGS = 250.0, 36  # of the search for the log of an interval's half-width
MOST_ROUNDING = 0.05  # of a standard error
TOO_COARSE = "the means are so far from zero, beside the noise, that float32's rounding could pass for evidence"


class Belief(eqx.Module, Generic[Geometry]):
    """An estimate, and what its model keeps to measure distances from it.

    Args:
        theta: the estimate.
        geometry: any arrays that the model finds useful, such as an inverse design matrix; or None.
    """

    theta: Theta
    geometry: Geometry = cast(Geometry, None)


class Projection(eqx.Module):
    """A pitfall's hardest instance: the parameter in it that is nearest to the estimate in weighted KL.

    Attributes:
        theta: that parameter.
        divergences: each arm's KL from the estimate to it. By Lemma 1, this is the rate's gradient in the weights.
        portions: proportional to the weights times the divergences, which are the arms' shares of the evidence.
            They keep their limiting shape where all those products are zero.
    """

    theta: Theta
    divergences: PerArm
    portions: PerArm


def never_quite_zero(weights: PerArm) -> PerArm:
    """The weights in `portions`: an unpulled arm has a trace, which keeps its divergence in sight."""
    return jnp.where(weights > 0, weights, jnp.finfo(weights.dtype).eps ** 0.75)


class Model(eqx.Module, Generic[Geometry]):
    """How the arms' rewards depend on a parameter theta. A model never sees the query, only its pitfalls.

    `Problem` builds the usual ones from its arguments. For your own, define `fit` and `project`, and give an instance
    to `Problem` in place of the family. Theta is the means unless you also define `means` and `theta_shape`.
    The class is generic in the `geometry` of its `Belief`. [A model](../extending.md#a-model) has an example.

    Args:
        family: the law of a reward, given its mean.
        variances: an array with an entry for each arm: Gaussian arms' variances, and 1 in the other families.

    Attributes:
        structured: whether one arm's rewards say anything about another's mean.
        theta_key: what a problem file calls the parameter: "theta", or "means" if it is each arm's mean.
        needs_float64: whether simulations must ignore a request for float32.
    """

    structured: ClassVar[bool] = True
    needs_float64: ClassVar[bool] = False
    theta_key: ClassVar[str] = "theta"

    family: Family
    variances: Numbers = eqx.field(converter=as_numbers)

    # Shapes

    @property
    def arms(self) -> int:
        """The number of arms."""
        return self.variances.shape[0]

    @property
    def rank(self) -> int:
        """How many arms it takes to identify theta."""
        return self.arms

    @property
    def reward_shape(self) -> Shape:
        """`()`, or for vector rewards `(objectives,)`."""
        return self.variances.shape[1:]

    @property
    def theta_shape(self) -> Shape:
        """The shape of the parameter."""
        return self.variances.shape

    @property
    def values_shape(self) -> Shape:
        """The shape of the means that the query is about."""
        if "values" not in overridden(self):
            return self.variances.shape
        return jax.eval_shape(lambda: self.values(jnp.zeros(self.theta_shape))).shape

    @property
    def has_items(self) -> bool:
        """Whether the query is about other things than the arms."""
        return self.values_shape[0] != self.arms

    # From theta to rewards

    def means(self, theta: Theta) -> PerArm:
        """Each arm's mean reward."""
        return theta

    def values(self, theta: Theta) -> Values:
        """The means that the query is about: by default, the arms'."""
        return self.means(theta)

    def magnitudes(self, theta: Theta) -> PerArm:
        """For each mean, the size of the numbers that it is computed from, which sets its rounding error."""
        return jnp.abs(self.means(theta))

    def standardised(self, values: Values) -> Values:
        """The values with every objective in units of its noise."""
        return values

    def draw(self, means: PerArm, arm: Index, dice: Dice) -> Array:
        """One reward of an arm, given all the arms' `means`."""
        return self.family.draw(take(means, arm), take(self.variances, arm), dice)

    def draw_sums(self, means: PerArm, counts: Counts, dice: Dice) -> Array:
        """For each arm, the summed statistics of `counts` rewards."""
        return self.family.draw_sums(pad_axes(counts, means.ndim - 1), means, jnp.asarray(self.variances), dice)

    # From rewards to a belief

    def statistics(self, reward: Numbers) -> Numbers:
        """What a `Tally` sums of a reward: by default, the reward. A live experiment passes it in NumPy."""
        return reward

    def no_data(self) -> Tally:
        """The tally before any pull."""
        statistics = self.statistics(jnp.zeros(self.reward_shape))
        return Tally.of(jnp.zeros(self.arms, jnp.int32), jnp.zeros((self.arms, *statistics.shape)))

    @abc.abstractmethod
    def fit(self, tally: Tally) -> Belief[Geometry]:
        """The belief that the data give. It must be finite even where an arm has no pull."""

    def observe(self, belief: Belief[Geometry], tally: Tally, arm: Index, reward: Scalar) -> Belief[Geometry]:
        """The belief after one more pull, which `tally` already holds; arm -1 is no pull. It is a quicker `fit`."""
        return self.fit(tally)

    def belief(self, theta: Theta, weights: PerArm) -> Belief[Geometry]:
        """The belief at a given estimate and weights, with no prior."""
        return Belief(theta)

    def posterior(self, theta: Theta, counts: PerArm) -> Belief[Geometry]:
        """As `belief`, with the model's prior if it has one."""
        return self.belief(theta, counts)

    def reweigh(self, belief: Belief[Geometry], weights: PerArm, arm: Index | None = None) -> Belief[Geometry]:
        """The same estimate under other weights; `arm`, if they differ by one pull of it."""
        return self.belief(belief.theta, weights)

    def expect(self, belief: Belief[Geometry], counts: PerArm) -> Belief[Geometry]:
        """A fitted belief, as it will be at larger counts if the estimate does not move."""
        return self.posterior(belief.theta, counts)

    def sample(self, belief: Belief[Geometry], weights: PerArm, dice: Dice) -> Theta:
        """A draw from the posterior, or an approximation of it. Only Thompson sampling needs it."""
        raise InputError(f"this rule draws from the posterior, so model {type(self).__name__} must define sample")

    def estimated(self, counts: Counts) -> Bool[Array, " items"]:
        """Which values the data say anything about."""
        pulled = counts > 0
        return jnp.ones(self.values_shape[:1], bool) if self.has_items else pulled | (pulled.sum() >= self.rank)

    def cheap_span(self, costs: PerArm) -> Int[Array, " rank"]:
        """Arms that identify theta for little money."""
        return positions(self.arms)

    # From a belief to the pitfalls

    @abc.abstractmethod
    def project(self, belief: Belief[Geometry], weights: PerArm, pitfall: Pitfalls) -> Projection:
        """The hardest instance of a single pitfall. `projection_to` makes the result from the minimiser of

            sum over k of weights[k] * KL(arm k under belief.theta, arm k under theta),   theta in the pitfall

        If the estimate is inside the pitfall, give the nearest point of its boundary, or the estimate.
        """

    def projection_to(self, belief: Belief[Geometry], weights: PerArm, theta: Theta) -> Projection:
        """The projection whose hardest instance is `theta`."""
        kls = self.family.kl(self.means(belief.theta), self.means(theta)) / self.variances
        divergences = kls.reshape(self.arms, -1).sum(1)
        portions = never_quite_zero(weights) * divergences
        return Projection(theta, divergences, jnp.where(portions.any(), portions, 1))

    def distances(self, belief: Belief[Geometry], weights: PerArm, pitfalls: Pitfalls) -> PerPitfall:
        """The weighted KL to each hardest instance, for an array of one kind. Override it with a closed form."""

        def distance(position: Index) -> Scalar:
            return (weights * self.project(belief, weights, pitfalls.pick(position)).divergences).sum()

        return jax.vmap(distance)(positions(math.prod(pitfalls.shape))).reshape(pitfalls.shape)

    def portions(self, belief: Belief[Geometry], weights: PerArm, pitfall: Pitfalls) -> Support:
        """Some arms in order, and their `portions` of the projection. No other arm has any."""
        portions = pitfall.apply(lambda kind: self.project(belief, weights, kind).portions)
        return np.arange(self.arms, dtype=np.int32), portions

    def _true_fidelities(self, pitfall: Pitfalls) -> PerArm | None:
        """If other arms may stand in for those that a pitfall compares: 1 for each of those, and 0 for the rest."""
        return None

    # For the stopping rule

    def for_stop(self, ridge: float, union: Union | None) -> Self:
        """The model with what a stopping rule decides: a default ridge, and the union bound if it is to be proven."""
        return self

    def deviation_bound(self, arms: int, pulls: Scalar, log_odds: Scalar) -> Scalar:
        """As `Family.deviation_bound`, for the distance to a pitfall that holds the truth and involves `arms` arms.

        The default covers every arm at once. It is right if distances are log-likelihood ratios from the
        maximum-likelihood fit, as those are at most the ratios of the model in which each mean is free.
        """
        means = self.variances.size
        return self.family.deviation_bound(means, pulls * (means // self.arms), log_odds)

    def inflation(self, belief: Belief[Geometry], counts: PerArm, log_odds: Scalar) -> Real:
        """What that bound has to be multiplied by while some arms have no pull."""
        return 1.0

    def mixture_margins(self, view: "Snapshot", delta: Real, costs: PerArm) -> PerPitfall:
        """The model's own proven test, which `Mixture` makes. By default it is `GLR`'s.

        Args:
            view: the data so far.
            delta: the error level.
            costs: the listed costs, which are known in advance, and so may shape a prior.

        Returns:
            For each pitfall, flat, a number that is positive once it is refuted. The chance that this ever happens to
                all the pitfalls of a wrong answer must be at most `delta`.
        """
        return view.rates - glr_threshold(view, jnp.maximum(view.pulls, 1).astype(view.weights.dtype), delta)

    def mean_intervals(self, tally: Tally, log_odds: Scalar) -> Intervals:
        """The low and the high ends for each arm's mean. Each pair ever fails with a chance of at most exp(-log_odds).

        The default uses each arm's own rewards alone, which is sound in any model that sums them. Otherwise it is NaN.
        """
        if "statistics" in overridden(self):
            return jnp.full((2, *self.variances.shape), jnp.nan)
        weights = pad_axes(tally.weights, len(self.reward_shape))
        bound = self.family.deviation_bound(1, jnp.maximum(weights.sum(), self.arms), log_odds)
        return within(bound, self.family, tally.sums / jnp.maximum(weights, 1), weights / self.variances)

    # Checks and storage, on the host

    def check(self, theta: object) -> Numbers:
        """A true parameter as an array, or an `InputError`."""
        theta = number_array(self.theta_key, theta, len(self.theta_shape))
        if theta.shape != self.theta_shape:
            raise InputError(f"{self.theta_key} has the shape {theta.shape}, and the problem {self.theta_shape}")
        if self.theta_key == "means" and not is_traced(theta):
            self.family.check("means", np.asarray(theta))
        return theta

    def check_pitfalls(self, pitfalls: Pitfalls) -> None:
        """Raise `InputError` if the model cannot settle pitfalls like these. By default, `project` is tried on each."""

        def project(kind: Pitfalls) -> Projection:
            return self.project(self.fit(self.no_data()), jnp.ones(self.arms), kind.pick(jnp.int32(0)))

        for kind in pitfalls.kinds:
            try:
                jax.eval_shape(functools.partial(project, kind))
            except AttributeError as error:
                if not isinstance(error.obj, Pitfalls):
                    raise
                model = type(self).__name__
                raise InputError(f"model {model} cannot project onto this query's pitfalls: {error}") from None

    def check_negative_margins(self, query: str) -> None:
        """Raise `InputError` if the model might miss the cheapest way to bring two means within a margin."""

    def check_precision(self, precision: str) -> None:
        """Raise `InputError` if "float32" or "float64" is too coarse for this model."""

    def arguments(self) -> Record:
        """The arguments of `Problem` that build this model, but for the family and the number of arms."""
        raise InputError(f"model {type(self).__name__} cannot be stored; run it live with cajax.Learner")


def glr_threshold(view: "View", pulls: Scalar, delta: Real) -> Scalar:
    """The model's deviation bound, for each event of the query's union bound."""
    model = view.problem.model
    events, arms = view.problem.query.union(model.values_shape[0])
    log_odds = jnp.log(float(events)) - jnp.log(delta)
    bound = model.deviation_bound(arms, jnp.maximum(pulls, model.arms), log_odds)
    return bound * model.inflation(view.belief, view.weights, log_odds)


def within(bound: Real, family: Family, means: Array, precisions: Array) -> Intervals:
    """The means whose KL from these, times the precision, is at most the bound."""
    sides = jnp.array([-1.0, 1.0]).reshape(2, *[1] * means.ndim)

    def ends(log_widths: Array) -> Array:
        return jnp.clip(means + sides * jnp.exp(log_widths), *family.means)

    def halve(step: Index, too_wide: Array) -> Array:
        middle = too_wide - LOG_REACH * 0.5**step
        return jnp.where(precisions * family.kl(means, ends(middle)) > bound, middle, too_wide)

    log_widths = lax.fori_loop(0, HALVINGS, halve, jnp.full((2, *means.shape), LOG_REACH))
    return ends(jnp.where(log_widths < LOG_REACH, log_widths, jnp.inf))


def too_coarse(model: Model, theta: Theta, pulls: Real) -> Flag:
    """Whether float32 rounds any arm's mean by a noticeable part of its standard error after so many pulls.

    The proofs allow for the noise, and not for rounding.
    """
    means = model.means(theta)
    variances = model.variances * model.family.variance(means)
    rounding = float(np.finfo(np.float32).eps) * model.magnitudes(theta)
    squared_errors = variances / pad_axes(jnp.maximum(pulls, 1), means.ndim - 1)
    return jnp.any((variances > 0) & (rounding**2 > MOST_ROUNDING**2 * squared_errors))
