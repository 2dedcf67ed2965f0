"""Costs that are random, and only observed."""

import jax
import numpy as np
import pytest

import cajax as cx

KANARIOS = {"family": "gaussian", "means": [1.5, 1, 0.5], "variances": 1, "costs": [1, 0.1, 0.01]}
NOISY = cx.make_instance(**KANARIOS, cost_variances=[0.5, 0.02, 0])


@pytest.mark.parametrize("options", [{}, {"block_size": 10}], ids=["pulls", "blocks"])
def test_what_is_paid_has_the_stated_mean_and_variance(options):
    runs = cx.simulate(NOISY, cx.Uniform(), cx.GLR(), replicates=800, **options)
    errors = (runs.costs - [1, 0.1, 0.01]) * np.sqrt(runs.counts)
    np.testing.assert_allclose(errors.mean(0), 0, atol=0.08)
    np.testing.assert_allclose(errors.var(0), [0.5, 0.02, 0], rtol=0.15, atol=1e-20)


def test_a_run_ends_before_the_pull_that_would_pass_the_cap():
    def runs(cap):
        return cx.simulate(NOISY, cx.Uniform(), cx.GLR(1e-30), replicates=800, max_budget=cap, checkpoints=range(3, 90))

    capped, longer = runs(10.0), runs(40.0)
    spent = (capped.counts * capped.costs).sum(1)
    assert spent.max() <= 10 and (capped.status == "censored").all()
    now, following = (longer.curves.budget[np.arange(800), capped.pulls - 3 + ahead] for ahead in (0, 1))
    np.testing.assert_allclose(now[capped.pulls >= 3], spent[capped.pulls >= 3])
    assert (following[capped.pulls >= 3] > 10).all()


@pytest.mark.slow
def test_a_learner_that_only_observes_costs_finds_the_cost_aware_shares():
    runs = cx.simulate(NOISY, cx.PAN(), cx.FixedBudget(), replicates=16, max_budget=3000)
    np.testing.assert_allclose(runs.summary().pull_shares, cx.optimal_allocation(NOISY).pull_shares, atol=0.02)


@pytest.mark.parametrize("rule", [cx.Recommended(), cx.SequentialHalving()], ids=lambda rule: rule.name)
def test_the_learner_sees_the_mean_of_what_it_paid_and_not_the_prices(rule):
    learner = cx.Learner(NOISY.problem, rule)
    state = learner.init()
    assert learner.view(state).costs.tolist() == [1, 1, 1]
    for arm, cost in ((0, 2.0), (0, 4.0), (1, 9.0)):
        state = learner.tell(state, arm, 0.0, cost)
    assert learner.view(state).costs.tolist() == [3, 9, 5] and learner.ask(state, jax.random.key(0))[0] == 2


def test_costs_are_told_if_and_only_if_they_are_observed():
    for problem, cost in ((NOISY.problem, None), (cx.instances.kanarios().problem, 1.0)):
        with pytest.raises(cx.InputError, match="cost_variances"):
            cx.Learner(problem).tell(None, 0, 0.0, cost)
    with pytest.raises(cx.InputError, match=r"cost_variances\[1\] must be positive or 0"):
        cx.make_instance(**KANARIOS, cost_variances=[1, -1, 1])


@pytest.mark.slow
@pytest.mark.long
def test_both_engines_pay_the_same():
    one, other = (cx.simulate(NOISY, replicates=16, max_budget=60, engine=engine) for engine in ("compiled", "xla"))
    assert (one.counts == other.counts).all(1).mean() > 0.8 and np.median(abs(one.budget - other.budget)) < 1e-9
