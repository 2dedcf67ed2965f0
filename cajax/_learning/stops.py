"""Stopping rules."""

import math
from typing import ClassVar, Generic, NamedTuple, NoReturn, TypeVar, cast

import equinox as eqx
import jax.numpy as jnp
from jax import lax

from cajax._base.checks import number
from cajax._base.parts import Named, behaves_as
from cajax._base.tracing import changed, is_traced
from cajax._errors import InputError
from cajax._numerics.select import seldom
from cajax._problem.instance import Truth
from cajax._problem.models.base import Union, glr_threshold
from cajax._problem.models.shaped import Shaped
from cajax._problem.models.variances import with_squares
from cajax._problem.problem import Problem, listed_prices
from cajax._problem.view import Snapshot, View
from cajax._types import Flag, Index, PerArm, PerPitfall, Real, Scalar

State = TypeVar("State")
DEFAULT_DELTA = 0.01


class _Unknown:
    """It stands for the truth where there is none to see."""

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        raise InputError(f"the stopping rule reads truth.{name}, so it works in simulations only")


NO_TRUTH = cast(Truth, _Unknown())


class Stop(Named, Generic[State]):
    """A stopping rule, written for one replicate. It is asked after each result, once the opening has all of its own.

    Define one of three things, from the simplest to the most general:

    - `threshold`, the level that the GLR statistic has to pass;
    - `reached`, any test of the data so far;
    - `init` and `decide`, for a test with memory. The class is generic in that state.

    Float fields are traced, so changing them compiles nothing. One called `delta` gets the command line's `--delta`.
    [A stop](../extending.md#a-stop) has an example.

    Attributes:
        ridge: the prior precision that a problem with features gets, if it names none.
        needs_truth: whether it works in simulations only.
        ends_at_cap: whether reaching the cap on the budget is the planned end, so that no run is censored.
    """

    ridge: ClassVar[float] = 0.0
    needs_truth: ClassVar[bool] = False
    ends_at_cap: ClassVar[bool] = False

    def threshold(self, view: View, pulls: Scalar) -> Scalar:
        """What the GLR statistic, `view.rates.min()`, has to pass after this many pulls; infinite if there is none."""
        return jnp.full_like(pulls, jnp.inf)

    def reached(self, view: Snapshot, truth: Truth = NO_TRUTH, running: Flag | bool = True) -> Flag:
        """Whether to stop now, with the answer `view.answer`.

        Args:
            view: the data so far.
            truth: for an oracle; reading it outside a simulation is an error.
            running: False if the result will be ignored, so that a costly test may be skipped.
        """
        return view.rates.min() > self.threshold(view, view.pulls.astype(view.weights.dtype))

    def init(self, problem: Problem) -> State:
        """The first state, a pytree of arrays; by default, None."""
        return cast(State, None)

    def decide(self, view: Snapshot, state: State) -> tuple[Flag, State]:
        """As `reached`, with memory. In blocks, or when results are told in a table, it is asked once for each.

        Returns:
            Whether to stop now, and the next state, with the shapes of the first.
        """
        return self.reached(view, NO_TRUTH, True), state

    def margins(self, view: Snapshot, state: State) -> PerPitfall:
        """How far each pitfall's evidence is past what it needs; by default, its rate less the `threshold`.

        An experiment's status shows from this which arms are still in contention.
        """
        return view.rates - self.threshold(view, jnp.maximum(view.pulls, 1).astype(view.weights.dtype))

    def thresholds(self, state: State) -> PerPitfall | None:
        """About what each pitfall's rate has to reach, if the state says. Rules see it as `Snapshot.thresholds`."""
        return None

    @property
    def error_level(self) -> float | None:
        """The field `delta`, if there is one."""
        return vars(self).get("delta")

    @property
    def proven(self) -> bool:
        """Whether wrong stops are proven no likelier than `delta`. A subclass that changes a method is not."""
        return False

    def prepare(self, problem: Problem) -> Problem:
        """The problem as the learner is to fit it. Override it to refuse a problem with an `InputError`."""
        return changed(problem, model=problem.model.for_stop(self.ridge, self._union(problem)))

    def _verdict(self, view: Snapshot, state: State, truth: Truth, running: Flag | bool) -> tuple[Flag, State]:
        """Whichever of `decide` and `reached` it defines."""
        return self.decide(view, state) if self.defines("decide") else (self.reached(view, truth, running), state)

    def _union(self, problem: Problem) -> Union | None:
        return None


def delta_field() -> float:
    """An error level. The lower bound keeps it a normal float32."""
    return eqx.field(default=DEFAULT_DELTA, converter=lambda delta: number("delta", delta, 1e-37, 1))


def heuristic_threshold(pulls: Scalar, delta: Real) -> Scalar:
    return jnp.log1p(jnp.log(pulls)) - jnp.log(delta)


class GLR(Stop[None]):
    """Stop when the generalised likelihood ratio passes a proven threshold.

        least over pitfalls x of D_x(counts) > Model.deviation_bound at log(events / delta)

    Under any sampling rule, the chance of ever stopping on a wrong answer is at most delta. See
    [the proofs](../proofs.md) for each model's bound.

    Args:
        delta: the error level.
    """

    name = "glr"

    delta: float = delta_field()

    def threshold(self, view: View, pulls: Scalar) -> Scalar:
        return glr_threshold(view, pulls, self.delta)

    @property
    def proven(self) -> bool:
        return behaves_as(self, GLR)

    def _union(self, problem: Problem) -> Union:
        events, arms = problem.query.union(problem.model.values_shape[0])
        return arms, (jnp if is_traced(self) else math).log(events / self.delta)


class GLRHeuristic(Stop[None]):
    """Stop when the generalised likelihood ratio passes the threshold that is usual in papers, and unproven.

        least over pitfalls x of D_x(counts) > log((1 + log n) / delta)

    Args:
        delta: the nominal error level.
    """

    name = "glr-heuristic"

    delta: float = delta_field()

    def threshold(self, view: View, pulls: Scalar) -> Scalar:
        return heuristic_threshold(pulls, self.delta)


class MFHeuristic(Stop[None]):
    """Stop at the unproven threshold of Poiani et al. (2024), for K options at M fidelities.

        least over pitfalls x of D_x(counts) > log(K / delta) + M log(1 + log n)

    Any other problem counts as having one fidelity.

    Args:
        delta: the nominal error level.
    """

    name = "mf-heuristic"

    delta: float = delta_field()

    def threshold(self, view: View, pulls: Scalar) -> Scalar:
        model = view.problem.model
        fidelities = model.arms // model.rank if isinstance(model, Shaped) else 1
        return jnp.log(len(view.values) / self.delta) + fidelities * jnp.log1p(jnp.log(pulls))


class PosteriorOracle(Stop[None]):
    """Stop when the answer is right and the posterior is sure of it: the paper's measure, for simulations only.

        sum over pitfalls x of the posterior mass of x <= delta

    A problem with features gets the prior N(0, I), unless it names a ridge.

    Args:
        delta: the target posterior error.
    """

    name = "posterior-oracle"
    ridge = 1.0
    needs_truth = True

    delta: float = delta_field()

    def reached(self, view: Snapshot, truth: Truth = NO_TRUTH, running: Flag | bool = True) -> Flag:
        from jax.scipy.special import ndtri  # slow, and a live experiment has no use for it

        def exact() -> Flag:
            return truth.accepts(view.answer) & (view.log_posterior_error() <= jnp.log(self.delta))

        # No pitfall may hold more than delta on its own. The rule needs the rates anyway, so this is free.
        least = jnp.minimum(ndtri(self.delta), 0) ** 2 / 2
        return lax.cond(running & (view.rates.min() >= 0.999 * least), exact, lambda: jnp.bool_(False))


class FixedBudget(Stop[None]):
    """Test nothing: a run ends when its budget is spent, or when its sampling rule has finished."""

    name = "none"
    ends_at_cap = True

    def reached(self, view: Snapshot, truth: Truth = NO_TRUTH, running: Flag | bool = True) -> Flag:
        return jnp.bool_(False)


class MixtureState(NamedTuple):
    """What spares most tests; and the first costs, which shape the priors, since later ones may follow the data."""

    thresholds: PerPitfall  # the rate that each pitfall had to pass, when the test was last made
    pulls: Index  # at the last call
    costs: PerArm


class Mixture(Stop[MixtureState]):
    """Stop when a mixture of likelihood ratios refutes every pitfall: `GLR`'s guarantee, at about half its cost.

    Under any sampling rule, the chance of ever stopping on a wrong answer is at most delta. Each pitfall's rate has to
    pass log(events / delta), plus the price of not knowing in advance which bets would refute it. See
    [the proofs](../proofs.md#the-mixture-stop).

    | Problem | The mixture is over |
    |---|---|
    | independent arms, with pitfalls that are pairs or levels | a one-sided bet on each arm |
    | `bounded` scores | those, and bets that gain from a small variance |
    | linear Gaussian arms | the scale of a prior on theta |
    | arms under a link | theta, so the price grows with the features and not the arms |
    | a [pool of questions](../pools.md) | stakes on paired differences, drawn without replacement |
    | any other | what its `Model.mixture_margins` says: by default, `GLR`'s own |

    Args:
        delta: the error level.
    """

    name = "mixture"

    delta: float = delta_field()

    def init(self, problem: Problem) -> MixtureState:
        theta = jnp.zeros(problem.model.theta_shape)
        slacks = problem.pitfalls(problem.answer(theta), theta).slacks(problem.model.values(theta))
        costs = jnp.asarray(listed_prices(problem))
        return MixtureState(jnp.full(slacks.shape, self._least_threshold, jnp.float32), jnp.int32(0), costs)

    def margins(self, view: Snapshot, state: MixtureState) -> PerPitfall:
        return view.problem.model.mixture_margins(view, self.delta, state.costs)

    def reached(self, view: Snapshot, truth: Truth = NO_TRUTH, running: Flag | bool = True) -> Flag:
        return (self.margins(view, self.init(view.problem)) > 0).all()

    def decide(self, view: Snapshot, state: MixtureState) -> tuple[Flag, MixtureState]:
        """The test costs several rounds, but the thresholds move slowly. Testing less often never adds to the errors.

        So after a single pull it is made if every rate is past its last threshold. It is also made twice for each
        doubling of the pulls, when replicates in lockstep can share it, and after any batch of over 1 in 16 results.
        """
        if type(self).reached is not Mixture.reached:
            return self.reached(view, NO_TRUTH, True), state
        return self._test_if_due(view, state, True)

    def thresholds(self, state: MixtureState) -> PerPitfall:
        return state.thresholds

    @property
    def proven(self) -> bool:
        return behaves_as(self, Mixture)

    def prepare(self, problem: Problem) -> Problem:
        problem = GLR(self.delta).prepare(problem)
        return changed(problem, model=with_squares(problem.model, self.delta))

    def _verdict(
        self, view: Snapshot, state: MixtureState, truth: Truth, running: Flag | bool
    ) -> tuple[Flag, MixtureState]:
        return self._test_if_due(view, state, running) if behaves_as(self, Mixture) else self.decide(view, state)

    def _test_if_due(self, view: Snapshot, state: MixtureState, running: Flag | bool) -> tuple[Flag, MixtureState]:
        def test(_: object) -> tuple[Flag, PerPitfall]:
            rates, margins = view.rates, self.margins(view, state)
            thresholds = jnp.where(jnp.isfinite(rates - margins) & (rates > 0), rates - margins, self._least_threshold)
            return (margins > 0).all(), thresholds.astype(state.thresholds.dtype)

        due, untested = running & self._is_due(view, state), (jnp.bool_(False), state.thresholds)
        reached, thresholds = untested if running is False else seldom(due, test, untested)
        return reached, MixtureState(thresholds, view.pulls, state.costs)

    def _is_due(self, view: Snapshot, state: MixtureState) -> Flag:
        due = (view.rates.astype(state.thresholds.dtype) > state.thresholds).all()
        due |= _half_doublings(view.pulls) != _half_doublings(state.pulls)
        return due | (view.pulls > state.pulls + 1 + (state.pulls >> 4))

    @property
    def _least_threshold(self) -> Scalar:
        return -jnp.log(self.delta)


def _half_doublings(pulls: Index) -> Index:
    return lax.bitcast_convert_type(pulls.astype(jnp.float32), jnp.int32) >> 22  # the exponent, and one bit


_ALL: tuple[type[Stop], ...] = Mixture, GLR, GLRHeuristic, MFHeuristic, PosteriorOracle, FixedBudget
STOPS = {stop.name: stop for stop in _ALL}
