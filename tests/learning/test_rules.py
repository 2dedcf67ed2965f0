"""Every sampling rule keeps the contract, and does what its authors found."""

import math

import jax.numpy as jnp
import numpy as np
import pytest
from conftest import attained
from problems import RULES

import cajax as cx
from cajax import instances
from cajax.testing import PROBLEMS, check_rule

pytestmark = pytest.mark.slow

PAIRS = {"bernoulli", "linear"}
SUPPORTED = dict.fromkeys(("top-two", "ttts", "t3c", "eb-tci", "ts-kkt"), PAIRS)
SUPPORTED |= {
    "race": {"bernoulli"},
    "kl-lucb": {"bernoulli"},
    "sequential-halving": {"bernoulli"},
    "chernoff-overlap": {"bernoulli"},
    "rage": {"linear"},
    "xy-adaptive": {"linear"},
    "lingape": {"linear"},
    "od-linbai": {"linear"},
}
DEAR = cx.make_instance("gaussian", means=[0.7, 0.4, 0.3, 0], variances=[0.5, 1, 0.2, 1], costs=[4, 1, 9, 0.5])


SUPPORTED |= {
    "sequential-halving-fixed": {"bernoulli"},
    "successive-rejects": {"bernoulli"},
    "sh-rr": {"bernoulli"},
    "mf-grad": set(),  # see test_fidelities.py
    "iise": set(),
    "od-linbai-fixed": {"linear"},
}


QUICK = {"pan-bernoulli", "recommended-linear", "game-all-good", "t3c-bernoulli", "successive-rejects-bernoulli"}


def contract_cases():
    """Each rule on each problem that it takes. Each case compiles on both engines, so most are long tests."""
    for rule in [*RULES, cx.KLLUCB(cost_aware=True), cx.LinGapE(cost_aware=True)]:
        supported = sorted(SUPPORTED.get(rule.name, PROBLEMS))
        for name in supported:
            case = f"{rule.name}-{name}"
            yield pytest.param(rule, name, supported, marks=[pytest.mark.long] * (case not in QUICK), id=case)


@pytest.mark.parametrize(("rule", "chosen", "supported"), list(contract_cases()))
def test_contract(rule, chosen, supported):
    """A rule must also refuse all that it cannot do."""
    assert check_rule(rule, {k: v for k, v in PROBLEMS.items() if k == chosen or k not in supported}) == [chosen]


class Biased(cx.Rule):
    def propensities(self, view, dice):
        return jnp.arange(1.0, view.problem.arms + 1)


class Overflowing(cx.Rule):
    def init(self, problem):
        return jnp.ones(())

    def select(self, view, state, dice):
        return view.pulls % view.problem.arms, state * 1e10


class Mute(cx.Uniform):
    def check(self, problem):
        raise cx.InputError("no")


@pytest.mark.parametrize(("rule", "words"), [(Biased(), "order"), (Overflowing(), "finite"), (Mute(), "name the rule")])
def test_the_contract_catches_a_broken_rule(rule, words):
    with pytest.raises(AssertionError, match=words):
        check_rule(rule)


@pytest.mark.parametrize(
    "rule",
    [
        *(cx.Recommended(), cx.TrackAndStop("c"), cx.TrackAndStop(period=20), cx.FrankWolfe(), cx.Game()),
        *(cx.MirrorAscent(), cx.TSKKT(), cx.TTTS(beta="ids"), cx.EBTCI(beta="ids"), cx.Oracle(), cx.CTAS()),
    ],
    ids=lambda rule: rule.name,
)
@pytest.mark.long
def test_optimal_rules_approach_the_optimal_rate_with_unequal_costs(rule):
    assert attained(DEAR, rule, 4e5) > 0.93


def test_hiding_the_prices_gives_the_allocation_for_equal_costs():
    equal = cx.optimal_allocation(cx.make_instance("gaussian", means=DEAR.theta, variances=[0.5, 1, 0.2, 1]))
    runs = cx.simulate(DEAR, cx.CostBlind(cx.PAN()), cx.FixedBudget(), replicates=16, max_budget=4e5, threads=1)
    np.testing.assert_allclose(runs.summary().pull_shares, equal.pull_shares, atol=0.02)
    assert runs.budget.min() > 4e5 - 9


def test_beta_is_the_leaders_share():
    runs = cx.simulate(DEAR, cx.EBTCI(beta=0.8), cx.FixedBudget(), replicates=4, max_budget=1e5)
    assert runs.summary().pull_shares[0] == pytest.approx(0.8, abs=0.03)


def test_recommended_forces_a_hopeless_arm_by_its_spend():
    instance = cx.make_instance("gaussian", means=[1, 0, -99], variances=1, costs=[1, 1, 2])
    runs = cx.simulate(instance, cx.Recommended(), cx.FixedBudget(), replicates=4, max_budget=3e4)
    np.testing.assert_allclose(2 * runs.counts[:, 2], np.sqrt(3e4 / 3), atol=2)


def test_fixed_shares_of_the_spend():
    runs = cx.simulate(DEAR, cx.FixedShares(spend=[1, 0, 2, 1]), cx.FixedBudget(), replicates=4, max_budget=4e4)
    np.testing.assert_allclose(runs.summary().spend_shares, [0.25, 0, 0.5, 0.25], atol=1e-3)


def test_sequential_halving_gives_each_phase_to_the_better_half():
    instance = cx.make_instance("gaussian", means=[0, 30, 10, 40], variances=1)
    runs = cx.simulate(instance, cx.SequentialHalving(horizon=800), cx.FixedBudget(), replicates=4, max_budget=804)
    np.testing.assert_array_equal(runs.counts - 1, [[100, 300, 100, 300]] * 4)


@pytest.mark.parametrize(
    ("rule", "arms"), [(cx.KLLUCB, {"means": [1, 0]}), (cx.LinGapE, {"features": np.eye(2), "theta": [1, 0]})]
)
def test_cost_aware_forms_reach_the_square_root_law(rule, arms):
    """For two unit Gaussians the optimal counts are as 1 / sqrt(cost). KL-LUCB's radius gives 1 / cost^(2/3)."""
    instance = cx.make_instance("gaussian", **arms, variances=1, costs=[1, 8])
    blind, aware = (
        cx.simulate(instance, rule(cost_aware=flag), cx.FixedBudget(), replicates=4, max_budget=1e4).counts
        for flag in (False, True)
    )
    np.testing.assert_allclose(blind[:, 0] / blind[:, 1], 1, rtol=0.01)
    np.testing.assert_allclose(aware[:, 0] / aware[:, 1], 8 ** (2 / 3 if rule is cx.KLLUCB else 1 / 2), rtol=0.01)


def textbook_halving(means, horizon, rng):
    survivors, counts, phases = np.arange(len(means)), np.zeros(len(means), int), math.ceil(math.log2(len(means)))
    for _ in range(phases):
        each = horizon // (len(survivors) * phases)
        counts[survivors] += each
        averages = rng.normal(means[survivors], each**-0.5)
        survivors = survivors[np.argsort(-averages)[: math.ceil(len(survivors) / 2)]]
    return survivors[0], counts


def textbook_rejects(means, horizon, rng):
    arms = len(means)
    survivors, counts, rewards = list(range(arms)), np.zeros(arms, int), rng.normal(means, size=(horizon, arms))
    for phase in range(1, arms):
        each = math.ceil((horizon - arms) / ((0.5 + sum(1 / np.arange(2, arms + 1))) * (arms + 1 - phase)))
        counts[survivors] = each
        survivors.pop(rewards[:each, survivors].mean(0).argmin())
    return survivors[0], counts


@pytest.mark.parametrize(
    ("rule", "textbook"), [(cx.SequentialHalvingFixed, textbook_halving), (cx.SuccessiveRejects, textbook_rejects)]
)
@pytest.mark.parametrize("horizon", [18, 100])
def test_fixed_horizon_rules_are_the_textbook_ones(rule, textbook, horizon):
    means, rng = np.array([0, 0.5, 0.1, 0.3, 0, -0.2]), np.random.default_rng(0)
    answers, counts = map(np.array, zip(*(textbook(means, horizon, rng) for _ in range(10_000)), strict=True))
    runs = cx.simulate(
        cx.make_instance("gaussian", means=means, variances=1), rule(horizon), cx.FixedBudget(), replicates=10_000
    )
    assert (np.sort(runs.counts) == np.sort(counts)).all() and runs.pulls.max() <= horizon
    np.testing.assert_allclose(np.bincount(runs.answers) / 1e4, np.bincount(answers) / 1e4, atol=0.02)


def test_od_linbai_as_published_follows_g_optimal_designs_and_ends():
    features = np.vstack([np.eye(4), np.full(4, 0.1)])
    instance = cx.make_instance("gaussian", features=features, theta=[0, 3, 1, 4], variances=1)
    runs = cx.simulate(instance, cx.ODLinBAIFixed(807), cx.FixedBudget(), replicates=8)
    assert (runs.counts == [100, 300, 100, 300, 0]).all() and runs.correct.all()


TOP_TWO = cx.make_instance("bernoulli", means=[0.5, 0.4, 0.3, 0.2, 0.1], query=cx.TopM(2))


@pytest.mark.parametrize(
    ("instance", "rule", "mean", "error"),
    [
        (instances.gk_mu2(), cx.BestChallenger(), 1357, 25),  # Kaufmann's code
        (instances.gk_mu2(), cx.GreedyChallenger(), 1357, 25),
        (instances.gk_mu2(), cx.T3C(), 1303, 39),
        (instances.gk_mu2(), cx.Uniform(), 2377, 45),  # the code of Wang et al.
        (TOP_TWO, cx.TSKKT(), 806, 17),  # the code of You et al.
    ],
    ids=["best-challenger", "greedy-challenger", "t3c", "uniform", "ts-kkt"],
)
@pytest.mark.long
def test_means_agree_with_the_authors_code(instance, rule, mean, error):
    pulls = cx.simulate(instance, rule, cx.GLRHeuristic(0.1), replicates=1200).pulls
    assert abs(pulls.mean() - mean) < 3 * np.sqrt(error**2 + pulls.var() / len(pulls))


def test_recommended_beats_pan_on_the_cost_trap():
    ours, pan = (
        cx.simulate(instances.paper_cost_trap(), rule, cx.GLRHeuristic(0.01), replicates=480).summary()
        for rule in (cx.Recommended(), cx.PAN())
    )
    assert ours.mean_budget < 0.8 * pan.mean_budget and ours.error_share < 0.01


def test_recommended_opens_without_a_dear_arm_and_explores_it_in_the_end():
    instance = cx.make_instance(
        "gaussian", features=[[1, 0], [0, 1], [1, 1]], theta=[1, -2], variances=1, costs=[1, 1, 1e3]
    )
    options = {"stop": cx.FixedBudget(), "replicates": 8, "block_growth": 0.05}
    early, late = (cx.simulate(instance, max_budget=budget, **options) for budget in (500, 2e9))
    assert (early.counts[:, 2] == 0).all() and early.correct.all()
    assert (late.counts[:, 2] >= 0.9 * np.sqrt(2e9 / 3) / 1e3).all()
