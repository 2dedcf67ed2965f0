"""A/B/n tests: which arms beat a control."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import cajax as cx
from cajax._files.problems import parse_problem, problem_table

KLS = {
    "gaussian": lambda p, q: (p - q) ** 2 / 2,
    "bernoulli": lambda p, q: special.rel_entr(p, q) + special.rel_entr(1 - p, 1 - q),
    "poisson": special.kl_div,
}
RANGES = {"gaussian": (-2, 3), "bernoulli": (0, 1), "poisson": (0, 3)}
RATES = pd.DataFrame({"name": list("ABCD"), "mean": [0.04, 0.04, 0.06, 0.07], "cost": 1})


@jax.jit
def judged(problem, theta, weights):
    view = cx.View.at(problem, theta, weights)
    return view.answer, view.rates


def least_kl(family, means, weights, lift):
    """Over the control's mean, where the arm's is `lift` above it."""
    low, high = RANGES[family]
    bounds = max(low, low - lift), min(high, high - lift)

    def total(control):
        return weights @ KLS[family](means, np.clip([control, control + lift], low, high))

    inside = optimize.minimize_scalar(total, bounds=bounds, options={"xatol": 1e-12}).fun
    return min(inside, *map(total, bounds))


@pytest.mark.parametrize(("family", "direction"), [("gaussian", "min"), ("bernoulli", "max"), ("poisson", "min")])
def test_each_rate_is_the_least_kl_to_a_lift_of_just_the_margin(x64, family, direction):
    rng, sign = np.random.default_rng(0), 1 if direction == "max" else -1
    for margin in (0.15, -0.3):
        query = cx.BeatsControl(1, margin, direction=direction)
        problem = cx.Problem(family, arms=5, query=query, variances=1 if family == "gaussian" else None)
        for _ in range(25):
            means, weights = np.clip(rng.uniform(-0.2, 1.2, 5), 0, 1), 10 ** rng.uniform(0, 2, 5)  # some on an edge
            answer, rates = judged(problem, means, weights)
            assert answer.tolist() == [k != 1 and sign * (means[k] - means[1]) > margin for k in range(5)]
            expected = [least_kl(family, means[[1, k]], weights[[1, k]], sign * margin) for k in range(5)]
            np.testing.assert_allclose(rates, np.where(np.arange(5) == 1, np.inf, expected), rtol=1e-5, atol=1e-9)


def test_linear_rates_are_the_squared_distance_of_each_lift_from_the_margin(x64):
    rng = np.random.default_rng(0)
    features, theta, weights = rng.normal(size=(6, 3)), rng.normal(size=3), rng.uniform(1, 9, 6)
    problem = cx.Problem("gaussian", features=features, variances=1, query=cx.BeatsControl(0, 0.2))
    answer, rates = judged(problem, theta, weights)
    lifts = features[1:] - features[0]
    spreads = np.diag(lifts @ np.linalg.inv(features.T * weights @ features) @ lifts.T)
    assert 0 < answer.sum() < 5
    np.testing.assert_allclose(rates[1:], (lifts @ theta - 0.2) ** 2 / (2 * spreads))


def test_an_arm_with_no_effect_does_not_keep_the_lifts_from_being_certified():
    instance = cx.load_instance(RATES, family="bernoulli", query="beats-control:control=A,margin=0.005")
    runs = cx.simulate(instance, replicates=8, max_budget=1e6, progress=False)
    assert (runs.status == "stopped").all() and (runs.answers == [False, False, True, True]).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "arms",
    [
        {"family": "bernoulli"},
        pytest.param({"family": "bounded", "variances": 0.02}, marks=pytest.mark.long),
        pytest.param({"family": "poisson"}, marks=pytest.mark.long),
        pytest.param({"family": "gaussian", "variances": 1, "features": np.eye(2)}, marks=pytest.mark.long),
    ],
)
def test_wrong_answers_stay_under_delta_at_either_side_of_the_margin(arms):
    delta, replicates = 0.2, 500
    for lift in (0.3 - 1e-9, 0.3 + 1e-9):
        truth = {"theta" if "features" in arms else "means": [0.1, 0.1 + lift]}
        instance = cx.make_instance(**arms, **truth, query=cx.BeatsControl(0, 0.3))
        runs = cx.simulate(instance, stop=cx.Mixture(delta), replicates=replicates, max_budget=3000, progress=False)
        wrong = (runs.status == "stopped") & (runs.answers[:, 1] != (lift > 0.3))
        assert "failed" not in runs.status and wrong.sum() <= stats.binom.ppf(0.999, replicates, delta)


def test_the_control_is_a_name_or_an_index_and_is_stored_as_an_index():
    def control(given, names):
        query = f"beats-control:control={given}"
        problem = cx.load_problem(RATES.assign(name=names), family="bernoulli", query=query)
        assert parse_problem(problem_table(problem)).query == problem.query
        return problem.query.control

    assert [control(given, list("ABCD")) for given in ("C", 3)] == [2, 3]
    assert [control(given, ["1", "2", "3", "40"]) for given in ("'1'", 40, 0)] == [0, 3, 0]
    with pytest.raises(cx.InputError, match="one arm's name and another's index"):
        control(1, ["1", "2", "3", "40"])
    with pytest.raises(cx.InputError, match="unknown control 'E'"):
        control("E", list("ABCD"))


def test_a_margin_is_given_on_the_range_of_the_scores():
    options = {"reward_range": (1, 5), "query": "beats-control:margin=0.5"}
    instance = cx.load_instance(RATES.assign(mean=[3, 3.4, 3.6, 2]), **options)
    assert (instance.answer, instance.problem.query.margin) == ([2], 0.125)


def test_no_arm_beats_a_control_that_has_no_pulls():
    query = cx.BeatsControl()
    assert not query.answer(jax.numpy.array([query.unpulled, 0.5]), None).any()


@pytest.mark.parametrize(
    ("arguments", "settings", "words"),
    [
        ({"family": "bernoulli", "means": [0.1, 0.1]}, {}, "arms 0 and 1 tie.*margin"),
        ({"family": "bernoulli", "means": [0.1, 0.2]}, {"control": 2}, "from 0 to 1, got 2"),
        ({"family": "bernoulli", "means": [0.1, 0.2]}, {"control": "A"}, "have no names"),
        ({"family": "bernoulli", "means": [0.1, 0.2]}, {"margin": 5}, "margin.*under 1"),
        ({"family": "exponential", "means": [1, 2]}, {"margin": 0.1}, "got exponential"),
        ({"family": "poisson", "features": np.eye(2), "theta": [0, 1], "link": "log"}, {"margin": 0.1}, "under a link"),
    ],
)
def test_what_cannot_be_answered_is_refused(arguments, settings, words):
    with pytest.raises(cx.InputError, match=words):
        cx.make_instance(**arguments, query=cx.BeatsControl(**settings))
