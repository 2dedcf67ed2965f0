"""Plans that advise."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import cajax as cx
from cajax._plan.forecast import with_gaps_scaled

pytestmark = pytest.mark.filterwarnings("ignore::cajax.Note")

GAP, BUDGET = 0.05, 400


def two_arms(**arguments):
    return cx.make_instance("gaussian", means=[GAP, 0], variances=1, **arguments)


@pytest.fixture(scope="module")
def steps():
    return []


@pytest.fixture(scope="module")
def short(steps):
    return cx.plan(two_arms(), budget=BUDGET, rule=cx.Uniform(), replicates=400, progress=steps.append)


def test_a_budget_that_will_not_decide_is_told_so_first_and_no_saving_is_claimed(short, steps):
    text = str(short)
    assert text.startswith("A budget of 400 will probably not decide") and "this plan" not in text
    assert f"--query best-arm:epsilon={short.to_dict()['smallest_epsilon']}" in " ".join(text.split())
    assert {f"simulating {name}" for name in short.scenarios} < set(steps)


def test_the_leader_is_right_as_often_as_the_normal_law_says(short):
    expected = stats.norm.cdf(GAP / np.sqrt(4 / BUDGET))
    assert short.to_dict()["chance_leader_right"] == pytest.approx(expected, abs=3 * 0.5 / np.sqrt(400))


def test_the_advised_epsilon_decides_on_fresh_draws_and_a_smaller_one_does_not(short):
    def chance(epsilon):
        instance = two_arms(query=cx.BestArm(epsilon))
        return (
            cx.simulate(instance, cx.Uniform(), max_budget=BUDGET, seed=1, replicates=400).status == "stopped"
        ).mean()

    epsilon = short.shortfall.epsilon
    assert chance(0.75 * epsilon) < 0.75 and chance(epsilon) > 0.82


def test_a_budget_that_decides_gets_no_advice_and_one_that_buys_nothing_gets_no_epsilon():
    easy = cx.make_instance("gaussian", means=[2, 0], variances=1)
    enough, nothing = (cx.plan(easy, budget=budget, rule=cx.Uniform(), replicates=400) for budget in (400, 0.5))
    assert enough.shortfall is None and str(enough).startswith("If the guessed means are right")
    assert nothing.to_dict()["smallest_epsilon"] is None and "too few pulls" in str(nothing)


@pytest.mark.slow
@pytest.mark.long
def test_too_few_questions_for_a_population_are_not_blamed_on_the_budget():
    flips = np.random.default_rng(0).integers(0, 2, (2, 50))
    scores = pd.DataFrame(flips, ["a", "b"]).rename_axis("name")
    texts = {
        scope: " ".join(str(cx.plan(cx.load_instance(scores, pool=True, scope=scope), budget=30)).split())
        for scope in ("pool", "population")
    }
    assert texts["population"].startswith("There are probably too few questions for any budget")
    assert "right on these questions" in texts["population"] and "typically costs" not in texts["population"]
    assert texts["pool"].startswith("A budget of 30") and "typically costs" in texts["pool"]


@pytest.mark.long
def test_a_plan_speaks_on_the_range_of_the_scores():
    table = pd.DataFrame({"name": ["a", "b"], "mean": [0.5, 0.625], "cost": 1})
    unit = cx.plan(table, budget=200, error=0.025, replicates=50)
    ranged = cx.load_instance(table.assign(mean=[50, 62.5]), reward_range=(0, 100))
    ranged = cx.plan(ranged, budget=200, error=2.5, replicates=50)
    assert ranged.shortfall.epsilon == pytest.approx(100 * unit.shortfall.epsilon)
    off = ranged.scenarios["each mean off by about 2.5"], unit.scenarios["each mean off by about 0.025"]
    np.testing.assert_array_equal(off[0].counts, off[1].counts)


@pytest.mark.slow
@pytest.mark.long
def test_a_scenario_that_is_no_valid_problem_is_listed_with_its_reason():
    # With half the gap, the second arm is just epsilon behind.
    instance = cx.make_instance("gaussian", means=[2, 0], variances=1, query=cx.AllGood(1))
    plan = cx.plan(instance, budget=1, replicates=10)
    assert (
        "gaps half as wide" not in plan.scenarios and "tie" in plan.to_dict()["skipped_scenarios"]["gaps half as wide"]
    )
    assert "Not simulated: gaps half as wide" in str(plan) and "has no such tolerance" in str(plan)
    assert "Not simulated" not in str(dataclasses.replace(plan, skipped={}))


LINEAR = {"family": "gaussian", "variances": 1, "theta": [1.2, 0.8]}


def test_linear_gaps_to_a_level_are_halved_even_where_theta_alone_cannot_do_that():
    square = with_gaps_scaled(cx.make_instance(**LINEAR, features=np.eye(2), query=cx.Threshold(1)), 0.5)
    np.testing.assert_allclose([*square.theta, square.problem.query.level], [1.1, 0.9, 1])
    features = np.array([[1, 0], [0, 1], [1, 1]])
    tall = with_gaps_scaled(cx.make_instance(**LINEAR, features=features, query=cx.Threshold(1)), 0.5)
    np.testing.assert_allclose(features @ tall.theta - tall.problem.query.level, [0.1, -0.1, 0.5])


@pytest.mark.slow
@pytest.mark.long
def test_gaps_are_halved_under_a_link_and_about_a_controls_margin():
    logistic = cx.make_instance("bernoulli", features=np.eye(2), theta=special.logit([0.04, 0.06]), link="logit")
    np.testing.assert_allclose(special.expit(with_gaps_scaled(logistic, 0.5).theta), [0.05, 0.06], rtol=1e-5)
    offers = cx.make_instance("bernoulli", means=[0.04, 0.04, 0.07], query=cx.BeatsControl(0, 0.01))
    np.testing.assert_allclose(with_gaps_scaled(offers, 0.5).theta, [0.04, 0.045, 0.06])
