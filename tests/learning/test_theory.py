"""The paper's theorems and the stopping guarantee, by simulation."""

import itertools

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import attained
from scipy import stats

import cajax as cx
from cajax import instances

pytestmark = pytest.mark.slow

MEANS, COSTS = [0.7, 0.55, 0.4, 0.2], [4, 1, 2, 0.5]
MODELS = {
    "gaussian": {"family": "gaussian", "means": MEANS, "variances": [0.5, 1, 0.2, 1]},
    "bernoulli": {"family": "bernoulli", "means": MEANS},
    "poisson": {"family": "poisson", "means": MEANS},
    "exponential": {"family": "exponential", "means": MEANS},
    "linear": {
        "family": "gaussian",
        "features": [[1, 0], [0.5, 1], [0, 2], [0, 1]],
        "theta": [0.7, 0.2],
        "variances": 1,
    },
}


@pytest.mark.parametrize("query", [cx.BestArm(), cx.TopM(2), cx.Threshold(0.47)], ids=lambda q: type(q).__name__)
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.long
def test_theorem_3_pan_approaches_the_optimal_rate(model, query):
    assert attained(cx.make_instance(**MODELS[model], costs=COSTS, query=query), cx.PAN(), 2e5) > 0.93


@pytest.mark.long
def test_track_and_stop_solves_the_hard_instance():
    assert attained(instances.paper_hard(), cx.TrackAndStop(), 5e4) > 0.95


@pytest.mark.long
def test_float32_does_not_drift_on_a_long_linear_run():
    assert attained(instances.paper_hard(), cx.PAN(), 5e5, precision="float32") > 0.98


def test_blocks_approach_the_optimal_rate():
    assert attained(cx.make_instance(**MODELS["bernoulli"], costs=COSTS), cx.PAN(), 1e8, block_growth=0.01) > 0.97


def gaussian_threshold(x, r, n):
    u = 1 / (x / r + 6)
    return (1 + u) * (x + r / 2 * jnp.log(1 + n / (u * r)))


def any_familys_threshold(x, r, n):
    eta = 1 / jnp.sqrt(x + 10)
    return (1 + eta) * (x + jnp.sqrt(2 * r * x) + r + r * jnp.log(2 * (2 + jnp.log(n) / jnp.log(1 + eta)) ** 2))


class AsProven(cx.Stop):
    """A threshold as the proofs state it, for delta 0.2."""

    formula: object = eqx.field(static=True)
    events: int
    arms: int

    def threshold(self, view, pulls):
        return self.formula(jnp.log(self.events / 0.2), self.arms, pulls)


@pytest.mark.parametrize(
    ("given", "proven"),
    [
        (
            lambda gap: {"family": "gaussian", "means": [gap, 0, 0], "variances": [1, 4, 0.1]},
            (gaussian_threshold, 2, 2),
        ),
        (
            lambda gap: {"family": "bernoulli", "means": [0.1 + gap, 0.1, 0.1]},
            (lambda x, r, n: x + r / 2 * jnp.log(4 * n / r), 2, 2),
        ),
        (
            lambda gap: {"family": "poisson", "means": [2 + 2 * gap, 2, 2], "query": cx.Threshold(2 + gap)},
            (any_familys_threshold, 3, 1),
        ),
        (
            lambda gap: {"family": "exponential", "means": [1 + gap, 1 + gap, 1], "query": cx.TopM(2)},
            (any_familys_threshold, 2, 2),
        ),
        # A large theta, which a ridge estimate would shrink into a confident mistake.
        (
            lambda gap: MODELS["linear"] | {"features": [[1, 0], [0, 1], [0.5, 0.49999]], "theta": [100 + gap, 100]},
            (gaussian_threshold, 2, 2),
        ),
    ],
    ids=["gaussian", "bernoulli", "poisson", "exponential", "linear"],
)
def test_glr_stops_just_where_its_proof_allows_and_errs_less_than_delta_on_near_ties(given, proven):
    """Errors at a tie are too rare to show a wrong threshold, but the stopping times at a wide gap do."""

    def runs(gap, stop, replicates):
        instance = cx.make_instance(**given(gap), costs=[1, 2, 1])
        return cx.simulate(instance, cx.PAN(), stop, replicates=replicates, max_budget=3000, threads=16)

    stop = cx.GLR(0.2)
    ours, reference, tied = runs(0.6, stop, 64), runs(0.6, AsProven(*proven), 64), runs(0.001, stop, 960).summary()
    assert (ours.status == "stopped").mean() > 0.8 and ours.pulls.tolist() == reference.pulls.tolist()
    assert tied.error_share_upper < 0.2 and tied.failed_share == 0


def test_the_proven_thresholds_match_their_sources():
    instance = instances.gk_mu1()
    threshold = cx.GLR(0.05).threshold(cx.View.at(instance.problem, instance.theta, np.full(4, 250.0)), 1000.0)
    assert threshold == pytest.approx(np.log(2 * 1000 * 3 / 0.05))  # Garivier and Kaufmann, Theorem 10


@pytest.mark.parametrize("query", [cx.BestArm(), cx.TopM(2), cx.Ranking(), cx.Threshold(0.47)], ids=lambda q: q.name)
def test_the_union_bound_counts_every_way_to_be_wrong(query):
    """Over all orders of the means and all sides of the level: the arms of the pitfall that the truth is deepest in."""
    truth, culprits = jnp.array(MEANS), set()
    for estimate in [*itertools.permutations(MEANS), *itertools.product([0.1, 0.9], repeat=4)]:
        pitfalls = query.pitfalls(query.answer(jnp.array(estimate), None), truth)
        if (slacks := pitfalls.slacks(truth)).min() < 0:
            deepest = np.arange(len(slacks)) == slacks.argmin()
            culprits.add(tuple(np.flatnonzero(pitfalls.involved(deepest, 4))))
    events, size = query.union(4)
    assert events >= len(culprits) >= events - isinstance(query, cx.Threshold) and {size} == set(map(len, culprits))


def test_under_a_link_the_threshold_is_that_of_free_means_and_one_for_each_arm():
    problem = cx.Problem("bernoulli", link="logit", features=[[1, 0], [0, 1], [1, 1]])
    threshold = cx.GLR(0.05).threshold(cx.View.at(problem, np.ones(2), np.full(3, 100.0)), 300.0)
    assert threshold == pytest.approx(np.log(2 / 0.05) + 3 * np.log(2 * np.sqrt(100)) + 3)


def test_an_estimated_variance_is_the_chord_of_the_sequential_t_test(x64):
    rewards, stop = np.random.default_rng(0).normal(size=(2, 60)), cx.GLR(0.05)
    model = stop.prepare(cx.Problem("gaussian", arms=2, estimate_variances=True)).model
    belief = model.fit(cx.Tally.of(jnp.full(2, 60), jnp.stack([rewards.sum(1), (rewards**2).sum(1)], 1)))
    level = model.deviation_bound(2, 120.0, np.log(1 / 0.05))
    squared_errors = 2 * level / (60 * belief.geometry)  # at which the learner's evidence reaches the level
    t_test = -30 * np.log(1 - 60 * squared_errors / (61 * (rewards.var(1) + squared_errors)))
    np.testing.assert_allclose(t_test, level, rtol=1e-9)


def test_the_linear_threshold_covers_the_mixture_bound_while_an_arm_is_unpulled(x64):
    features, counts, x = np.array([[1.0, 0], [0, 1], [30, 30]]), np.array([20.0, 10, 0]), np.log(2 / 0.05)
    problem, prior = cx.Problem("gaussian", features=features, variances=1), 1 / (x / 2 + 6)
    ratios = np.linalg.eigvals(np.linalg.solve(features.T @ features, features.T * counts @ features))
    needed = (1 + prior / ratios.min()) * (x + np.log1p(ratios / prior).sum() / 2)
    assert needed <= cx.GLR(0.05).threshold(cx.View.at(problem, np.ones(2), counts), 30.0) < 2 * needed


COUNTS = np.array([(1, 1), (1, 400), (7, 30), (200, 200), (3000, 5000)])


@pytest.mark.parametrize("log_odds", [2.0, 12.0])
def test_the_gaussian_bound_is_where_its_mixture_martingale_reaches_the_odds(log_odds, x64):
    prior_pulls, surplus = 1 / (log_odds / 2 + 6), []
    for counts in COUNTS:
        bound = float(cx.Gaussian().deviation_bound(2, counts.sum(), log_odds))
        errors = np.sqrt(2 * bound * np.array([[1, 0], [0.5, 0.5], [0, 1]]) / counts)  # their summed KL is the bound
        mixed = stats.norm.logpdf(errors, 0, np.sqrt(1 / counts + 1 / prior_pulls))
        surplus.append((mixed - stats.norm.logpdf(errors, 0, np.sqrt(1 / counts))).sum(1).min() - log_odds)
    assert -1e-9 < min(surplus) < 0.1


def test_the_bernoulli_bound_covers_all_that_its_mixture_martingale_gives_up(x64):
    surplus = []
    for counts in COUNTS:
        hits = [np.arange(n + 1) for n in counts]
        mixed = [stats.betabinom.logpmf(k, n, 0.5, 0.5) for k, n in zip(hits, counts, strict=True)]
        regret = sum((stats.binom.logpmf(k, k[-1], k / k[-1]) - m).max() for k, m in zip(hits, mixed, strict=True))
        surplus.append(float(cx.Bernoulli().deviation_bound(2, counts.sum(), 3.0)) - 3 - regret)
    assert -1e-9 < min(surplus) < 0.1


@pytest.mark.parametrize(("arms", "pulls", "log_odds"), [(1, 10, 2.0), (2, 1000, 5.0), (6, 10**7, 20.0)])
def test_the_bound_for_any_family_covers_its_slices(arms, pulls, log_odds, x64):
    growth = 1 + 1 / np.sqrt(log_odds + 10)
    last_slice = next(j for j in itertools.count(2) if growth ** (j - 1) > pulls)
    needed = growth * (stats.gamma.isf(np.exp(-log_odds), arms) + arms * np.log(2 * last_slice**2))
    assert needed <= cx.Exponential().deviation_bound(arms, float(pulls), log_odds) < 1.5 * needed


@pytest.mark.parametrize(
    ("family", "draw", "mean"),
    [
        (cx.Gaussian(), lambda rng, size: rng.normal(size=size), 0.0),
        (cx.Bernoulli(), lambda rng, size: rng.random(size) < 0.3, 0.3),
    ],
)
def test_deviation_bounds_hold_at_all_times_and_a_third_of_them_would_not(family, draw, mean):
    pulls = np.arange(1.0, 501)
    estimates = draw(np.random.default_rng(0), (2000, 2, 500)).cumsum(-1) / pulls
    deviations = (pulls * np.asarray(family.kl(estimates, mean))).sum(1)
    highest = (deviations / family.deviation_bound(2, 2 * pulls, np.log(1 / 0.1))).max(1)
    assert np.mean(highest > 1) < 0.1 < np.mean(highest > 1 / 3)


@pytest.mark.parametrize(
    ("rule", "brackets"),
    [
        (cx.PAN(), [(386, 500), (11_100, 14_400)]),
        (cx.LinGapE(), [(328, 422), (25_600, 35_200)]),
        (cx.Uniform(), [(1530, 2060), (26_500, 36_100)]),
    ],
    ids=["pan", "lingape", "uniform"],
)
def test_medians_agree_with_an_independent_simulation(rule, brackets):
    for instance, (low, high) in zip(
        [instances.paper_equal_costs(), instances.paper_cost_trap()], brackets, strict=True
    ):
        runs = cx.simulate(instance, rule, cx.PosteriorOracle(0.01), replicates=1000, max_budget=4e4, threads=17)
        assert low < runs.summary().median_budget < high


@pytest.mark.long
def test_track_and_stop_agrees_with_garivier_and_kaufmann():
    runs = cx.simulate(instances.gk_mu2(), cx.TrackAndStop(), cx.GLRHeuristic(0.1), replicates=960, threads=16)
    assert runs.summary().mean_budget == pytest.approx(1406, rel=0.07)


def test_the_papers_track_and_stop_puts_three_quarters_on_the_informative_arm():
    runs = cx.simulate(instances.paper_hard(), cx.TrackAndStopPaper(), cx.FixedBudget(), replicates=16, max_budget=3000)
    assert runs.summary().pull_shares[1] == pytest.approx(0.756, abs=0.03)


def test_od_linbai_follows_g_optimal_designs_on_the_survivors():
    # Four axes and a weak fifth arm: phase 1 is even on the axes, and phase 2 on the best two.
    features = np.vstack([np.eye(4), np.full(4, 0.1)])
    instance = cx.make_instance("gaussian", features=features, theta=[0, 3, 1, 4], variances=1)
    runs = cx.simulate(instance, cx.ODLinBAI(horizon=800), cx.FixedBudget(), replicates=8, max_budget=805)
    np.testing.assert_array_equal(runs.counts - 1, [[100, 300, 100, 300, 0]] * 8)
    doubled = cx.simulate(instance, cx.ODLinBAI(horizon=800), cx.FixedBudget(), replicates=8, max_budget=2405)
    np.testing.assert_array_equal(doubled.counts - 1, 3 * (runs.counts - 1))
