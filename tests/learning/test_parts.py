"""Stops, rules, queries and models of a user's own work wherever the built-in ones do."""

import inspect
import itertools

import jax
import numpy as np
import pytest
from parts import AfterTwenty, BestWithin, Contrary, Patient, Peeking, ZeroSum
from problems import GAUSSIAN
from scipy import optimize

import cajax as cx

APART = cx.make_instance(**GAUSSIAN, means=[90, 50, 0])


def exact(name):
    return APART.theta[int(name)]


@pytest.mark.parametrize("engine", ["compiled", pytest.param("xla", marks=pytest.mark.slow)])
def test_a_stop_keeps_its_state_across_chunks(engine):
    runs = cx.simulate(APART, cx.Uniform(), Patient(results=300.0), replicates=3, engine=engine)
    assert (runs.pulls == 302).all() and (runs.status == "stopped").all()


def test_a_live_stop_keeps_its_state_in_the_file_and_looks_once_at_each_result(tmp_path):
    with cx.Experiment(APART, 100, tmp_path / "live.db", rule=cx.Uniform(), stop=Patient()) as experiment:
        for trial in experiment.ask(5):
            experiment.tell(trial, exact(trial.name))
            experiment.status()
        experiment.cancel(experiment.ask()[0])
    with cx.Experiment.open(tmp_path / "live.db") as experiment:
        status = experiment.run(exact)
    assert status.arms["done"].sum() == 7 and status.answer == "0" and not status.proven


def test_a_live_experiment_obeys_reached_and_refuses_a_stop_that_needs_the_truth(tmp_path):
    status = cx.Experiment(APART, 100, rule=cx.Uniform(), stop=AfterTwenty()).run(exact)
    assert status.spent == 20 and "unproven" in str(status)
    with pytest.raises(cx.InputError, match="simulations only"):
        cx.Experiment(APART, 100, tmp_path / "live.db", stop=Peeking())
    assert not (tmp_path / "live.db").exists()


def test_a_rules_own_answer_is_reported_and_is_what_the_stop_tests():
    runs = cx.simulate(APART, cx.CostBlind(Contrary()), replicates=3, checkpoints=[5, 40])
    # The estimate's answer could have been certified at once.
    assert (runs.pulls == 14).all() and (runs.answers == 2).all() and runs.summary().error_share == 1
    assert (runs.curves.answers == 2).all() and not runs.curves.correct.any()
    status = cx.Experiment(APART, 100, rule=Contrary()).run(exact)
    assert (status.spent, status.answer, status.proven) == (14, "2", False) and "no guarantee" in str(status)


def test_a_field_with_a_default_factory_is_optional(cli):
    (result,) = cli("simulate", "kanarios", "--rule", "parts.Weighted", "--stop", "none", "--json").json["results"]
    np.testing.assert_allclose(result["pull_shares"], [0.25, 0.25, 0.5], atol=0.01)


CONSTRAINED = GAUSSIAN | {"means": [[1, 0], [2, 1], [0.2, -1], [0.5, 0.9]], "costs": [1, 2, 1, 3]}


def test_best_arm_under_a_constraint_against_scipy(x64):
    instance, weights = cx.make_instance(**CONSTRAINED, query=BestWithin(0.5)), np.array([3.0, 1, 2, 5])

    def distance(*constraints):
        start = instance.theta.ravel()
        given = [{"type": "ineq", "fun": each} for each in constraints]
        return optimize.minimize(lambda t: weights.repeat(2) @ (t - start) ** 2 / 2, start, constraints=given).fun

    rivals = [distance(lambda t, j=j: t[2 * j] - t[0], lambda t, j=j: 0.5 - t[2 * j + 1]) for j in (1, 2, 3)]
    rates = jax.jit(cx.kernels.rates)(instance.problem, instance.theta, weights)
    np.testing.assert_allclose(rates, [distance(lambda t: t[1] - 0.5), np.inf, *rivals], rtol=1e-5)


@pytest.mark.slow
def test_pan_solves_best_arm_under_a_constraint():
    instance = cx.make_instance(**CONSTRAINED, query=BestWithin(0.5))
    runs = cx.simulate(instance, cx.PAN(), cx.FixedBudget(), replicates=16, max_budget=1e5)
    assert (runs.answers == 0).all()
    np.testing.assert_allclose(runs.summary().spend_shares, cx.optimal_allocation(instance).spend_shares, atol=0.02)


def test_a_model_of_ones_own_equals_the_linear_model_that_it_is():
    variances, costs, theta = np.array([1, 2, 0.5]), [1, 5, 2], [0.6, 0.1, -0.7]
    own = cx.make_instance(ZeroSum(cx.Gaussian(), variances), theta=theta, costs=costs)
    linear = cx.make_instance(
        "gaussian", features=[[1, 0], [0, 1], [-1, -1]], theta=theta[:2], variances=variances, costs=costs
    )
    assert cx.optimal_allocation(own).rate == pytest.approx(cx.optimal_allocation(linear).rate, rel=2e-4)
    ours, theirs = (cx.simulate(each, cx.PAN(), cx.GLRHeuristic(), replicates=20) for each in (own, linear))
    np.testing.assert_array_equal(ours.counts, theirs.counts)
    assert cx.Experiment(own, 1e4).run(lambda name: 9 * theta[int(name)]).answer == "0"


@pytest.mark.parametrize("seed", range(3))
def test_top_m_with_epsilon_certifies_the_cheapest_right_set(seed):
    rng = np.random.default_rng(seed)
    given = GAUSSIAN | {"means": rng.uniform(0, 0.4, 5), "costs": 30 ** rng.random(5)}
    instance = cx.make_instance(**given, query=cx.TopM(2, epsilon=0.25))

    def best_rate(inside):
        pairs = [(i, j) for i in inside for j in range(5) if j not in inside]
        gaps = np.array([given["means"][i] - given["means"][j] + 0.25 for i, j in pairs])
        if gaps.min() <= 0:
            return 0
        # With v the inverse counts, the least cost of a rate of 1 is a convex program.
        incidence = np.array([np.isin(np.arange(5), pair) for pair in pairs], float)
        limits = optimize.LinearConstraint(incidence, ub=gaps**2 / 2)
        start = np.full(5, gaps.min() ** 2 / 5)
        found = optimize.minimize(
            lambda v: np.log(given["costs"] @ (1 / v)), start, constraints=limits, bounds=[(1e-9, 1)] * 5, tol=1e-12
        )
        return np.exp(-found.fun)

    rates = {inside: best_rate(inside) for inside in itertools.combinations(range(5), 2)}
    best = cx.optimal_allocation(instance)
    assert tuple(np.flatnonzero(best.answer)) == max(rates, key=rates.get)
    assert best.rate == pytest.approx(max(rates.values()), rel=1e-3)


def test_top_m_with_epsilon_ends_a_tie_with_either_right_set():
    tied = cx.make_instance("bernoulli", means=[0.8, 0.5, 0.5, 0.1], query=cx.TopM(2, epsilon=0.1))
    runs = cx.simulate(tied, stop=cx.GLR(0.1), replicates=40)
    assert (runs.status == "stopped").all() and runs.correct.all()
    assert {tuple(np.flatnonzero(answer)) for answer in runs.answers} == {(0, 1), (0, 2)}
    assert not tied.truth.accepts(np.array([False, True, True, False]))


def test_duels_identify_the_best_item_though_not_its_mean():
    items = np.eye(3)
    duels = {"features": [items[i] - items[j] for i, j in itertools.combinations(range(3), 2)], "items": items}
    duels |= {"family": "bernoulli", "link": "logit", "theta": [1, 0.5, 0]}
    instance = cx.make_instance(**duels)
    assert instance.answer == 0 and cx.simulate(instance, stop=cx.GLRHeuristic(), replicates=20).correct.all()
    for query in (cx.Threshold(0.6), cx.BestArm(0.05)):
        with pytest.raises(cx.InputError, match="cannot identify"):
            cx.make_instance(**duels, query=query)


def test_forks_stay_distinct_at_any_depth():
    dice = [cx.Dice.of(jax.random.key(0))]
    for _ in range(40):
        dice += [dice[-1].fork(1), dice[-1].fork(0)]
    assert len({int(each.bits()) for each in dice}) == len(dice)


@pytest.mark.parametrize("make_key", [jax.random.key, jax.random.PRNGKey])
def test_argmax_takes_a_key(make_key):
    winners = jax.vmap(lambda seed: cx.kernels.argmax([2, 0, 2], make_key(seed)))(np.arange(2000))
    np.testing.assert_allclose(np.bincount(winners) / 2000, [0.5, 0, 0.5], atol=0.04)


def test_every_class_in_a_public_signature_is_public():
    public = [getattr(cx, name) for name in cx.__all__]
    public += [getattr(module, name) for module in (cx.kernels, cx.plot) for name in module.__all__]
    classes = [each for each in public if inspect.isclass(each)]
    methods = [x for kind in classes for name, x in inspect.getmembers(kind, inspect.isfunction) if name[0] != "_"]
    named = {x for function in [*public, *methods] for x in getattr(function, "__annotations__", {}).values()}
    ours = {kind for kind in named if inspect.isclass(kind) and kind.__module__.startswith("cajax")}
    assert cx.Snapshot in ours and all(issubclass(kind, tuple) for kind in ours - set(classes))  # states are opaque


def test_a_select_that_forgets_its_state_is_told_so():
    class Forgetful(cx.Rule):
        def select(self, view, state, dice):
            return view.answer

    with pytest.raises(cx.InputError, match="the arm and the next state"):
        cx.simulate(cx.instances.kanarios(), Forgetful(), replicates=2)
