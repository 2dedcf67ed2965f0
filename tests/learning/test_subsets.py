"""The mixture over sets of means, against its martingale summed and integrated in full; and what it spends."""

import functools
import itertools
import math

import jax.numpy as jnp
import numpy as np
import pytest
from conftest import margins
from scipy import optimize, special, stats
from test_false_stops import TIE, runs_at
from test_mixture import DELTA, LOG_TILTS, STEP, log_ratios

import cajax as cx
from cajax._compiler.host import on_host
from cajax._problem.models.mixtures import subsets, tilts

PRIOR = sum(weight * stats.norm.pdf(LOG_TILTS, *size) for weight, size, _ in tilts.PRIOR) * STEP


def log_bets(family, counts, sums, truths):
    """For each mean, the log of its mixture over tilts: with no bet, upwards, and downwards."""
    sides = [[log_ratios(family, *own, side) for side in (1, -1)] for own in zip(counts, sums, truths, strict=True)]
    return np.c_[np.zeros(len(sums)), special.logsumexp(sides, -1, b=PRIOR)]


def falling(size):
    return 4 / (size * (size + 1) * (size + 2))


def over_any_set(logs, objectives=1):
    size, terms = len(logs), []
    chances = np.array([subsets.SINGLES, *((1 - subsets.SINGLES) * falling(s) for s in range(1, size))])
    for ways in list(itertools.product(range(3), repeat=size))[1:]:
        chosen = np.reshape(ways, (-1, objectives)) > 0
        stakes, count = (chosen / np.maximum(chosen.sum(1, keepdims=True), 1)).ravel(), chosen.sum()
        weight = chances[count - 1] / chances.sum() / math.comb(size, count) / 2**count
        terms.append(np.log(weight) + stakes @ logs[range(size), ways])
    return special.logsumexp(terms)


def least_of(function, start, constraints):
    """Over the truths at which no constraint is negative."""
    return optimize.minimize(function, start, constraints={"type": "ineq", "fun": constraints}, method="SLSQP").fun


@pytest.mark.parametrize(
    ("family", "counts", "sums"),
    [
        ("gaussian", (300, 200, 100), (30, 20, 48)),
        ("bernoulli", (40, 300, 50), (0, 120, 40)),
        ("poisson", (200, 150, 30), (60, 50, 13)),
    ],
)
def test_the_test_of_a_compound_pitfall_is_just_under_its_mixture(family, counts, sums):
    problem = cx.Problem(family, arms=3, variances=1 if family == "gaussian" else None, query=cx.AnyBelow(0.5))
    least = least_of(
        lambda x: over_any_set(log_bets(family, counts, sums, x)), [0.6] * 3, lambda x: [*x - 0.5, *0.99 - x]
    )
    found = margins(problem, cx.Mixture(DELTA), counts, sums).min() + np.log(2 / DELTA)  # levels have the other half
    assert 0 < least - found < 2.5


class AnyObjectiveAbove(cx.Query):
    vector = True

    def answer(self, means, luck):
        return (means > 0).any()

    def pitfalls(self, answer, means):
        return cx.Together(cx.Cross(np.arange(means.size), 0.0, True))


class SecondAhead(AnyObjectiveAbove):
    def pitfalls(self, answer, means):
        return cx.Overtake(challenger=0, leader=1)


@pytest.mark.parametrize(
    ("query", "constraints"),
    [(AnyObjectiveAbove(), lambda x: -x), (SecondAhead(), lambda x: x[0] - x[1])],
    ids=["levels", "pair"],
)
def test_the_objectives_of_one_pull_share_a_stake(query, constraints):
    counts, sums = np.array([400, 100]), np.array([[100, 300], [40, 38.0]])
    problem = cx.Problem("gaussian", arms=2, objectives=2, variances=1, query=query)

    def mixed(truths):
        return over_any_set(log_bets("gaussian", counts.repeat(2), sums.ravel(), truths), objectives=2)

    found = margins(problem, cx.Mixture(DELTA), counts, sums).min() + np.log(1 / DELTA)
    assert 0 < least_of(mixed, np.zeros(4), constraints) - found < 2.5


@pytest.mark.parametrize(
    ("family", "counts", "averages"),
    [
        ("gaussian", [900, 0, 0, 700, 0, 0], [0.9, 0, 0, 0.1, 0, 0]),
        ("gaussian", [3000, 900, 40, 20, 900, 400], [0.9, 0.8, 0.7, 0.5, 0.25, 0.3]),
        ("bernoulli", [500, 200, 3, 400, 10, 100], [0.9, 0.8, 1, 0.2, 0.3, 0.35]),
    ],
)
def test_the_test_at_several_fidelities_is_just_under_its_mixture(family, counts, averages):
    biases, sums, own = np.array([0.2, 0.1, 0]), np.multiply(counts, averages), subsets.OWN - 1 / 3
    problem = cx.Problem(family, arms=2, bias_bounds=biases, variances=1 if family == "gaussian" else None)

    def side(logs):
        sets = [chosen for size in (1, 2, 3) for chosen in itertools.combinations(range(3), size)]
        weights = np.array([falling(len(chosen)) / math.comb(3, len(chosen)) for chosen in sets])
        weights = (1 - own) * weights / weights.sum() + own * np.array([chosen == (2,) for chosen in sets])
        return special.logsumexp([logs[list(chosen)].sum() for chosen in sets], b=weights)

    def mixed(level):
        logs = log_bets(family, counts, sums, np.r_[level + biases, level - biases])
        return side(logs[:3, 1]) + side(logs[3:, 2])

    least = optimize.minimize_scalar(mixed, bounds=(0.25, 0.75)).fun
    assert 0 < least - (margins(problem, cx.Mixture(DELTA), counts, sums).min() + np.log(1 / DELTA)) < 2.5


def test_each_pair_of_options_gets_its_share_of_delta():
    def least(options, delta):
        problem = cx.Problem("gaussian", arms=options, bias_bounds=[0.1, 0], variances=1)
        sums = 500 * np.repeat([0.6, 0, -3, -3][:options], 2)
        return margins(problem, cx.Mixture(delta), [500] * len(sums), sums).min()

    assert least(4, DELTA) == pytest.approx(least(2, DELTA / 3))


@on_host
def is_inside(problem, estimate, truth):
    """Whether the truth is in a listed pitfall of the estimate's answer, and in one of their cover."""
    kinds = problem.pitfalls(problem.answer(estimate), estimate).kinds
    covers = [kind._cover(estimate, jnp.ones(estimate.size)) for kind in kinds]
    return [jnp.stack([kind.slacks(truth).min() for kind in each]).min() <= 0 for each in (kinds, covers)]


def test_the_cover_of_a_pareto_sets_pitfalls_holds_every_truth_at_which_it_is_wrong():
    problem, rng = (
        cx.Problem("gaussian", arms=4, objectives=2, variances=1, query=cx.Pareto()),
        np.random.default_rng(0),
    )
    estimate, missed = np.array([[1, 0], [0.6, 0.6], [0, 1], [0.3, 0.2]]), 0
    for truth in rng.random((400, 4, 2)):
        if (~(truth[:, None] > truth).all(-1).any(0)).tolist() != [True, True, True, False]:
            listed, covered = is_inside(problem, estimate, truth)
            assert covered
            missed += not listed
    assert missed


def test_evidence_keeps_growing_when_an_arm_is_always_right():
    instance = cx.make_instance("bernoulli", means=[1, 0.6], query=cx.AllGood(0.1))
    assert (cx.simulate(instance, replicates=32, max_budget=5000).status == "stopped").all()


GAUSSIAN = {"family": "gaussian", "variances": 1}
NEAR_TIES = {
    # The cheap fidelities are off by all that they may be, and in favour of the worse option.
    "fidelities": GAUSSIAN
    | {"means": [[-0.1, -0.05, 0], [0.1 - TIE, 0.05 - TIE, -TIE]], "bias_bounds": [0.1, 0.05, 0]},
    "coins": {"family": "bernoulli", "means": [[0.85, 0.9 + TIE], [0.95, 0.9]], "bias_bounds": [0.05 + 2 * TIE, 0]},
    "lipschitz": GAUSSIAN | {"means": [-0.1, TIE, 0, -0.1], "positions": [0, 1, 2, 3], "lipschitz": 0.1 + 2 * TIE},
    "doses": {"family": "poisson", "means": [1 + TIE] * 4, "shape": "increasing", "query": cx.Threshold(1)},
    "unimodal": GAUSSIAN | {"means": [0, 0, TIE, 0], "shape": "unimodal"},
    "cheapest": {
        "family": "bernoulli",
        "means": [0.5 + TIE, 0.6, 0.6],
        "query": cx.CheapestGood(0.1, prices=[1, 2, 3]),
    },
    "front": {"family": "exponential", "means": [1, 1 + TIE, 1], "query": cx.PriceFront(prices=[1, 2, 3])},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", [pytest.param(x, marks=[pytest.mark.long] * (x != "fidelities")) for x in NEAR_TIES])
def test_false_stops_at_a_tie_with_a_shape_or_prices_stay_under_delta(name):
    assert (runs_at(NEAR_TIES[name], cx.Mixture(0.2), max_budget=2000).status == "stopped").mean() < 0.2


class AsOne(cx.World):
    """All of a pull's objectives have the same noise."""

    def reward(self, means, arm, pulls, dice):
        return means[arm] + dice.normal()


@pytest.mark.slow
def test_false_stops_stay_under_delta_when_the_objectives_are_perfectly_correlated():
    tie = cx.make_instance(**GAUSSIAN, means=[[TIE] * 8], query=AnyObjectiveAbove())
    stopped = functools.partial(cx.simulate, tie, cx.Uniform(), replicates=1600, max_budget=2000, world=AsOne())
    assert (stopped(cx.Mixture(0.05)).status == "stopped").mean() < 0.05
    assert (stopped(cx.GLRHeuristic(0.05)).status == "stopped").mean() > 0.5  # it counts that noise eight times


@pytest.mark.slow
@pytest.mark.parametrize(
    "given",
    [
        {"means": [[1, 0], [2, 1], [0.2, -1]], "query": cx.BestFeasible(0.5)},
        pytest.param({"means": np.linspace(1, 0, 5), "query": cx.AllGood(0.4)}, marks=pytest.mark.long),
        pytest.param(
            {"means": [[1, 0.2], [0.6, 0.7], [0.1, 1.1], [0.3, 0.3]], "query": cx.Pareto()}, marks=pytest.mark.long
        ),
    ],
    ids=lambda given: given["query"].name,
)
def test_compound_pitfalls_cost_under_three_times_what_the_heuristic_does(given):
    instance = cx.make_instance(**GAUSSIAN, **given)
    ours, heuristic = (cx.simulate(instance, stop=stop, replicates=128) for stop in (cx.Mixture(), cx.GLRHeuristic()))
    assert ours.budget.mean() < 3 * heuristic.budget.mean() and ours.correct.all()
