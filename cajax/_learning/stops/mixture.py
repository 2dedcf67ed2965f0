"""The default stopping rule."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from cajax._base.named import behaves_as
from cajax._base.tracing import changed
from cajax._base.types import Flag, Index, PerArm, PerPitfall, Scalar
from cajax._learning.stops.base import NO_TRUTH, Stop, delta_field
from cajax._learning.stops.builtin import GLR
from cajax._numerics.select import seldom
from cajax._problem.instance import Truth
from cajax._problem.models.scores import with_squares
from cajax._problem.problem import Problem, listed_prices
from cajax._problem.view import Snapshot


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
