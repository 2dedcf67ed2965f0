"""On large problems a simulation follows a shortlist of pitfalls. That may change its speed, and nothing else."""

import jax
import numpy as np
import pytest
from conftest import margins
from scipy import special

import cajax as cx
from cajax._learning.procedures import procedure_for
from cajax._numerics.select import least_of_each_hand
from cajax._simulation.engines.tiles import Tiles
from cajax._simulation.screening import LinkTangents

pytestmark = pytest.mark.slow
RNG = np.random.default_rng(0)
MEANS, COSTS = np.r_[1.0, np.linspace(0.4, -1, 63)], 10 ** RNG.random(64)
FEATURES = RNG.normal(size=(16, 2))
WIDER, FRONT = RNG.normal(size=(30, 4)), [[0.9, 0.2], [0.6, 0.6], [0.2, 0.9], [0.4, 0.4], [0.1, 0.1]]
CASES = {
    "best": {"family": "gaussian", "means": MEANS, "variances": 1, "costs": COSTS},
    "top": {"family": "bernoulli", "means": np.r_[0.9, 0.85, 0.45 + MEANS[2:] / 3], "query": cx.TopM(2)},
    "level": {"family": "gaussian", "means": MEANS, "variances": 1, "query": cx.Threshold(0.7)},
    "link": {"family": "poisson", "link": "log", "features": FEATURES, "theta": [0.2, 0.1], "costs": COSTS[:16]},
    "linear": {"family": "gaussian", "features": WIDER, "theta": [1, 0.5, 0, -1], "variances": 9, "costs": COSTS[:30]},
    "pareto": {"family": "bernoulli", "means": FRONT, "costs": COSTS[:5], "query": cx.Pareto()},
}


class Exact(cx.World):
    """With no noise, the counts give the sums."""

    def reward(self, means, arm, pulls, dice):
        return means[arm]


def test_each_hand_gives_its_least():
    values = RNG.random(23)
    assert least_of_each_hand(values, 5).tolist() == [hand + 5 * values[hand::5].argmin() for hand in range(5)]


@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=[pytest.mark.long] * (case in ("link", "pareto"))) for case in CASES]
)
def test_screening_leaves_the_budget_as_it_is(case):
    instance = cx.make_instance(**CASES[case])
    fast, exact = (cx.simulate(instance, replicates=300, screening=flag) for flag in (True, False))
    noise = np.sqrt((fast.budget.var() + exact.budget.var()) / 300)
    assert abs(fast.budget.mean() - exact.budget.mean()) < 0.02 * exact.budget.mean() + 3 * noise
    assert (fast.counts != exact.counts).any() and (fast.status == "stopped").all() and fast.correct.mean() > 0.98


def test_a_stretch_forces_as_many_pulls_as_single_rounds_do():
    """With many arms of no use, forcing is much of the budget."""
    features = np.r_[[[1, 0], [0, 1], [np.cos(0.5), np.sin(0.5)]], np.random.default_rng(0).normal(size=(200, 2)) / 20]
    instance = cx.make_instance("gaussian", features=features, theta=[1, 0], variances=1)
    fast, exact = (cx.simulate(instance, replicates=16, world=Exact(), screening=flag) for flag in (True, False))
    assert exact.counts[:, 3:].sum() > 0.15 * exact.counts.sum()
    assert fast.counts[:, 3:].mean() == pytest.approx(exact.counts[:, 3:].mean(), rel=0.05)


@pytest.mark.parametrize("case", ["best", "top", "linear", pytest.param("pareto", marks=pytest.mark.long)])
def test_a_run_stops_only_once_every_pitfall_is_refuted(case):
    instance = cx.make_instance(**CASES[case])
    for counts in cx.simulate(instance, replicates=4, world=Exact()).counts:
        assert 0 < margins(instance.problem, cx.Mixture(), counts, (counts * instance.truth.means.T).T).min() < 1


@pytest.mark.parametrize("query", [cx.BestArm(), cx.BestArm(0.05), cx.Threshold(0.6)], ids=["best", "epsilon", "level"])
def test_a_look_under_a_link_has_the_least_rate_exact_and_no_rate_too_high(query):
    features = np.random.default_rng(1).normal(size=(40, 4)) / 2
    problem = cx.Problem("bernoulli", link="logit", features=features, query=query)
    procedure = procedure_for(problem, cx.Recommended(), cx.GLR())

    @jax.jit
    def both(counts, sums):
        state, dice = procedure.refit(procedure.init(), cx.Tally.of(counts, sums)), cx.Dice.of(jax.random.key(0))
        dice = dice.later(counts.sum(dtype="int32"))
        view = LinkTangents(8, 128, 8).look(procedure, state, dice, np.int32(1))
        return view.rates, procedure.look(state, dice.round, dice).rates

    rng, spared = np.random.default_rng(0), 0
    for size in np.repeat([3, 30, 1000], 10):
        counts = 1 + rng.geometric(1 / size, 40).astype("int32")
        rough, exact = both(counts, 1.0 * rng.binomial(counts, special.expit(features @ rng.normal(size=4))))
        assert (rough <= exact * (1 + 1e-9)).all() and rough.min() == pytest.approx(exact.min())
        spared += (rough < 0.999 * exact).sum()
    assert spared > 30 * 20


@pytest.mark.parametrize("case", ["best", "link", pytest.param("linear", marks=pytest.mark.long)])
def test_a_stretch_ends_with_the_budget_and_at_each_checkpoint(case):
    instance, marks = cx.make_instance(**CASES[case]), [100, 333, 777]
    runs = cx.simulate(instance, cx.PAN(), cx.FixedBudget(), replicates=8, max_budget=9000.5, checkpoints=marks)
    spent = runs.counts @ instance.truth.costs
    assert ((9000.5 - COSTS.max() < spent) & (spent <= 9000.5)).all()
    counts = runs.curves.pull_shares * np.array(marks)[:, None]
    np.testing.assert_allclose(counts @ instance.truth.costs, runs.curves.budget)


@pytest.mark.long
@pytest.mark.parametrize("case", ["best", "link", "linear"])
@pytest.mark.parametrize("on_accelerator", [False, True])
def test_both_engines_screen_alike(case, on_accelerator, monkeypatch):
    instance, options = cx.make_instance(**CASES[case]), {"replicates": 16, "max_budget": 3000}
    monkeypatch.setattr(Tiles, "on_accelerator", on_accelerator)
    ours, theirs = (cx.simulate(instance, engine=engine, **options) for engine in ("compiled", "xla"))
    assert (ours.counts == theirs.counts).all(1).mean() >= 0.8  # rounding may part a few
