"""The models and queries beyond the paper's experiments."""

import numpy as np
import pytest
from conftest import attained
from problems import FEATURES, GAUSSIAN, WIDE

import cajax as cx
from cajax import instances, kernels


@pytest.mark.slow
@pytest.mark.parametrize("name", WIDE)
@pytest.mark.long
def test_pan_stops_rightly_and_approaches_the_optimal_rate(name):
    instance = cx.make_instance(**WIDE[name])
    summary = cx.simulate(instance, cx.PAN(), cx.GLR(0.1), replicates=60, threads=1).summary()
    assert summary.error_share_upper < 0.1 and summary.failed_share == summary.censored_share == 0
    if name in ("epsilon", "any-below"):  # forcing by count fades slowly where an arm is expensive
        assert attained(instance, cx.PAN(), 1e6) > 0.9
    else:  # a tiny delta makes a long run of what is already compiled
        assert attained(instance, cx.PAN(), 1e7, cx.GLR(1e-36)) > 0.9


def test_with_costs_the_cheap_runner_up_is_the_answer_to_certify():
    best = cx.optimal_allocation(cx.make_instance(**WIDE["epsilon"]))
    # Beating one expensive rival bounds the rate from above, and beating each in turn from below.
    assert best.answer == 1 and 0.5 < best.rate / (0.29**2 / (2 * (20**0.5 + 1) ** 2)) < 1


def test_any_below_spends_all_on_the_cheapest_witness():
    best = cx.optimal_allocation(cx.make_instance(**WIDE["any-below"]))
    assert best.rate == pytest.approx(0.2 * np.log(0.2 / 0.35) + 0.8 * np.log(0.8 / 0.65), rel=1e-3)


def test_a_logistic_fit_is_finite_on_separable_data():
    instance = cx.make_instance(**WIDE["logistic"] | {"theta": [15, -4]})
    runs = cx.simulate(instance, cx.PAN(), cx.GLR(0.1), replicates=16, max_budget=500, threads=1)
    assert (runs.status == "stopped").all() and runs.correct.all()


def test_rounding_never_chooses_between_a_known_variance_and_an_unknown_one():
    """Scaling the rewards changes nothing but their rounding."""
    scaled = (
        cx.make_instance("gaussian", means=[unit, 0.1 * unit], variances=unit**2, estimate_variances=True)
        for unit in (1, 7)
    )
    first, second = (cx.simulate(each, cx.PAN(), cx.GLRHeuristic(), max_budget=40).counts for each in scaled)
    np.testing.assert_array_equal(first, second)


def test_an_estimated_front_past_the_limit_never_stops_wrongly():
    means = [[3, 3], *([[1, 1]] * 4 + np.linspace([-0.1, 0.1], [0.1, -0.1], 4)).tolist()]
    instance = cx.make_instance("gaussian", means=means, variances=25, query=cx.Pareto(max_front=1))
    runs = cx.simulate(instance, stop=cx.GLRHeuristic(0.01), replicates=30, threads=1)
    assert (runs.status == "stopped").all() and runs.correct.all()


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (GAUSSIAN | {"means": [[1, 2], [1, 2], [2, 1], [0, 0]], "query": cx.Pareto()}, "tie"),
        (GAUSSIAN | {"means": [[0, 2], [1, 1], [2, 0]], "query": cx.Pareto(max_front=2)}, "front has 3 arms"),
        (GAUSSIAN | {"means": [[0, 2], [1, 1]]}, "try pareto"),
        (GAUSSIAN | {"features": [[1, 0], [2, 0]], "theta": [1, 1], "items": [[1, 0], [0, 2]]}, "cannot identify"),
        (FEATURES | {"family": "bernoulli"}, "logit"),
        (WIDE["logistic"] | {"query": cx.AllGood(0.1)}, "not convex"),
    ],
)
def test_what_cannot_be_answered_is_refused(given, words):
    with pytest.raises(cx.InputError, match=words):
        cx.make_instance(**given)


@pytest.mark.parametrize("name", ["all-good", "pareto", "transductive"])
def test_theorem_4_the_value_never_falls_along_the_dynamics(name):
    instance, step = cx.make_instance(**WIDE[name]), 1e-3
    best, rng = cx.optimal_allocation(instance), np.random.default_rng(0)
    for start in [*rng.dirichlet(np.ones(instance.problem.arms), 3), np.eye(instance.problem.arms)[0]]:
        path = cx.dynamics(instance, start, time=60, step=step)
        assert (path.value >= np.maximum.accumulate(path.value) * (1 - 2 * step)).all()
        # A share that starts at zero may stay there.
        assert (0.99 * best.rate if start.all() else 0) < path.value[-1] <= best.rate_upper
    assert len(cx.plot.simplex(path, best).lines) == 3


def test_the_dynamics_of_two_arms_have_a_closed_form():
    # With unit costs the response is 1 - w, so w relaxes to a half at rate 2.
    path = cx.dynamics(cx.make_instance("gaussian", means=[1, 0], variances=1), [0.9, 0.1], time=3, step=1e-4)
    np.testing.assert_allclose(path.spend_shares[:, 0], 0.5 + 0.4 * np.exp(-2 * path.times), atol=1e-4)


@pytest.mark.parametrize("arms", [3, 20])
def test_appendix_f1(arms, x64):
    instance = instances.paper_f1(arms)
    uniform = kernels.glr(instance.problem, instance.theta, np.full(arms, 1 / arms))
    ratio = arms / 4 * (2 + (arms - 2) / 4) / (1 + (arms - 2) / 4)
    assert cx.optimal_allocation(instance).rate / uniform == pytest.approx(ratio, rel=1e-3)


@pytest.mark.slow
def test_appendix_f2():
    instance = instances.paper_f2(5)
    best = cx.optimal_allocation(instance).rate
    assert attained(instance, cx.TTTS(), 3e4) * best == pytest.approx(1 / 8, rel=0.05)
    assert attained(instance, cx.TTTS(beta="ids"), 3e4) * best > 0.98 * 5**4 / (4 * (2 * 25 + 2 * 5 + 1))
