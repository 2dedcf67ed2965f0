"""The mixture's guarantee where it is most at risk: means that tie, and a sampler that sets out to fool the test.

At a tie every stop counts as false, which asks more than the guarantee does, since one of the two answers is right.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from families import NegativeBinomial

import cajax as cx

pytestmark = pytest.mark.slow

TIE = 1e-9  # an instance needs a unique answer
GAUSSIAN = {"family": "gaussian", "variances": 1}
FEATURES = {"features": [[1, 0], [0, 1], [-0.5, -0.5]], "theta": [0.3 + TIE, 0.3]}
TIES = {
    "gaussian": GAUSSIAN | {"means": [TIE, 0]},
    "bernoulli": {"family": "bernoulli", "means": [0.5 + TIE, 0.5]},
    "rare-hits": {"family": "bernoulli", "means": [0.02 + TIE, 0.02]},
    "linear": GAUSSIAN | FEATURES,
    "scores": {"family": "bounded", "means": [0.7 + TIE, 0.7], "variances": [0.001, 0.01]},
}
MORE_TIES = {
    "unequal-variances": {"family": "gaussian", "means": [TIE, 0, 0], "variances": [1, 4, 0.1]},
    "poisson": {"family": "poisson", "means": [0.5 + TIE, 0.5]},
    "exponential": {"family": "exponential", "means": [1 + TIE, 1]},
    "skewed-scores": {"family": "bounded", "means": [0.97 + TIE, 0.97], "variances": [1e-5, 0.025]},
    "unknown-variance": GAUSSIAN | {"means": [TIE, 0], "estimate_variances": True},
    "top-2": {"family": "poisson", "means": [9, 3 + TIE, 3], "query": cx.TopM(2)},
    "ranking": GAUSSIAN | {"means": [3, TIE, 0], "query": cx.Ranking(direction="min")},
    "any-below": GAUSSIAN | {"means": [TIE, 2], "query": cx.AnyBelow(0)},
    "all-good": {"family": "bounded", "means": [0.6, 0.4 + TIE], "variances": 0.02, "query": cx.AllGood(0.2)},
    "pareto": GAUSSIAN | {"means": [[1, 0], [0, TIE]], "query": cx.Pareto()},
    "logistic": FEATURES | {"family": "bernoulli", "link": "logit"},
    "log-link": FEATURES | {"family": "poisson", "link": "log"},
    "waiting-times": FEATURES | {"family": "exponential", "link": "log"},
    "own-family": {"family": NegativeBinomial(), "means": [2 + TIE, 2]},
}
CASES = [*TIES, *(pytest.param(name, marks=pytest.mark.long) for name in MORE_TIES)]


class Fooling(cx.Rule):
    """It knows the true means. It leaves alone an arm that has strayed far, and waits for the others to stray too."""

    name = "fooling"

    means: np.ndarray

    def propensities(self, view, dice):
        errors = ((view.means - self.means) ** 2).reshape(len(self.means), -1).sum(1)
        strayed = view.weights * errors / view.problem.model.variances.reshape(len(self.means), -1)[:, 0]
        return jnp.where(strayed == strayed.min(), 1, 0.02)


def runs_at(problem, stop, **options):
    instance = cx.make_instance(**problem)
    runs = cx.simulate(instance, Fooling(instance.truth.means), stop, **{"replicates": 1600} | options)
    assert (runs.status != "failed").all()
    return runs


def share_stopped(problem, stop, **options):
    return (runs_at(problem, stop, **options).status == "stopped").mean()


@pytest.mark.parametrize("name", CASES)
def test_false_stops_at_a_tie_stay_under_delta(name):
    for delta in (0.2, 0.05):
        assert share_stopped((TIES | MORE_TIES)[name], cx.Mixture(delta), max_budget=2000) < delta


@pytest.mark.parametrize("name", [name for name in TIES | MORE_TIES if name != "own-family"])
@pytest.mark.long
def test_false_stops_stay_under_delta_in_blocks_that_grow_to_a_billion_pulls(name):
    for delta in (0.2, 0.05):
        assert share_stopped((TIES | MORE_TIES)[name], cx.Mixture(delta), max_budget=1e9, block_growth=0.1) < delta


def test_the_heuristic_does_not_pass():
    assert share_stopped(TIES["gaussian"], cx.GLRHeuristic(0.05), max_budget=2000, replicates=6400) > 0.06


@pytest.mark.parametrize(
    "problem",
    [
        GAUSSIAN | {"means": [0.05, 0]},
        {"family": "bernoulli", "means": [0.9 + TIE], "query": cx.Threshold(0.9)},
        {"family": "bernoulli", "means": [0.6 + TIE, 0.5], "query": cx.BestArm(0.1)},
        pytest.param(
            {"family": "bernoulli", "means": [1, 0.95 - TIE], "query": cx.BestArm(0.05)}, marks=pytest.mark.long
        ),
        pytest.param({"family": "poisson", "means": [0.1 + TIE, 0], "query": cx.BestArm(0.1)}, marks=pytest.mark.long),
    ],
    ids=["near-tie", "level", "margin", "margin-at-one", "margin-at-zero"],
)
def test_wrong_answers_stay_under_delta_near_a_tie_a_level_or_a_margin(problem):
    for delta in (0.2, 0.05):
        assert runs_at(problem, cx.Mixture(delta), max_budget=3000).summary().error_share_upper < delta


@pytest.mark.long
@pytest.mark.parametrize("name", ["gaussian", pytest.param("bernoulli", marks=pytest.mark.long)])
def test_false_stops_stay_under_delta_at_an_exact_tie_with_results_told_late(name):
    """Each result comes back five asks later."""
    problem = cx.make_instance(**TIES[name]).problem
    means, lag = jnp.full(2, TIES[name]["means"][1], float), 5

    def stops(learner, key):
        def step(carry, key):
            (state, waiting), (ask_key, reward_key) = carry, jax.random.split(key)
            arm, state = learner.ask(state, ask_key)
            state = learner.tell(state, waiting[0], problem.model.draw(means, waiting[0], cx.Dice.of(reward_key)))
            return (state, jnp.append(waiting[1:], arm)), None

        state, _ = jax.lax.scan(step, (learner.init(), jnp.full(lag, -1)), jax.random.split(key, 1000))[0]
        return learner.stopped(state)

    each_stops = jax.jit(jax.vmap(stops, (None, 0)))
    for delta in (0.2, 0.05):
        learner = cx.Learner(problem, Fooling(np.asarray(means)), cx.Mixture(delta))
        assert 0 < each_stops(learner, jax.random.split(jax.random.key(0), 1000)).mean() < delta
