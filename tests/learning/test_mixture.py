"""Each of the mixture's closed forms against numerical integration of its martingale, and what the stop saves.

The evidence for a pitfall, which is its margin plus log(events / delta), must never be more than the martingale's log
at any truth in the pitfall. It should not be much less than the least of them.
"""

import numpy as np
import pytest
from conftest import margins
from scipy import optimize, special, stats

import cajax as cx
from cajax._problem.models.mixtures import featured, independent, tilts

DELTA = 0.05


def evidence(problem, counts, sums):
    """The least over the pitfalls, for a problem with one event."""
    return margins(problem, cx.Mixture(DELTA), counts, sums).min() + np.log(1 / DELTA)


LOG_TILTS, STEP = np.linspace(-16, 7, 1151, retstep=True)
CUMULANTS = {
    "gaussian": lambda mean, tilt: mean * tilt + tilt**2 / 2,
    "bernoulli": lambda mean, tilt: np.logaddexp(np.log1p(-mean), np.log(mean) + tilt),
    "poisson": lambda mean, tilt: mean * np.expm1(np.minimum(tilt, 200)),
}


def log_ratios(family, count, total, truth, side):
    tilt = side * np.exp(LOG_TILTS) * (2 if family == "bernoulli" else 1)
    return tilt * total - count * CUMULANTS[family](truth, tilt)


def pair_prior(costs):
    first, second = LOG_TILTS[:, None], LOG_TILTS

    def one_way(own, other):
        excess = second - first - np.log(other / own) / 2
        return sum(w * stats.norm.pdf(first, *size) * stats.norm.pdf(excess, *ratio) for w, size, ratio in tilts.PRIOR)

    return (one_way(*costs) + one_way(*costs[::-1]).T) / 2 * STEP**2


@pytest.mark.parametrize("costs", [(1, 1), (1, 30), (30, 1)], ids=str)
@pytest.mark.parametrize(
    ("family", "counts", "sums", "epsilon"),
    [
        ("gaussian", (900, 1100), (180, 0), None),
        ("gaussian", (4000, 3), (0, -8), None),
        ("gaussian", (500, 500), (50, 0), 0.2),
        ("bernoulli", (900, 700), (540, 340), None),
        ("bernoulli", (3000, 2000), (90, 20), None),
        ("bernoulli", (200, 12), (200, 6), None),
        ("bernoulli", (12, 12), (12, 0), None),
        ("bernoulli", (400, 300), (360, 255), 0.08),
        ("poisson", (300, 200), (900, 450), None),
        ("poisson", (40, 30), (22, 0), None),
        ("poisson", (100, 100), (200, 190), 0.8),
    ],
)
def test_the_pair_test_is_just_under_its_mixture_over_tilts(family, counts, sums, epsilon, costs):
    variances = 1 if family == "gaussian" else None
    problem = cx.Problem(family, arms=2, costs=costs, variances=variances, query=cx.BestArm(epsilon))
    means, margin, prior = np.divide(sums, counts), epsilon or 0, pair_prior(costs)
    top = min(means[0], 1 - margin) if family == "bernoulli" else means[0]

    def mixed(truth):
        """At the leader's true mean, on the pitfall's boundary. A truth deeper inside gives more."""
        up = log_ratios(family, counts[0], sums[0], truth, 1)
        down = log_ratios(family, counts[1], sums[1], truth + margin, -1)
        return up.max() + down.max() + np.log(np.exp(up - up.max()) @ prior @ np.exp(down - down.max()))

    least = optimize.minimize_scalar(mixed, bounds=(means[1] - margin, top)).fun
    assert 0 < least - evidence(problem, counts, sums) < 2.5


@pytest.mark.parametrize(
    ("family", "count", "total"), [("gaussian", 400, 290), ("bernoulli", 14, 14), ("poisson", 30, 2)]
)
def test_the_level_test_is_just_under_its_mixture_over_tilts(family, count, total):
    problem = cx.Problem(family, arms=1, variances=1 if family == "gaussian" else None, query=cx.Threshold(0.5))
    prior = sum(weight * stats.norm.pdf(LOG_TILTS, *size) for weight, size, _ in tilts.PRIOR) * STEP
    mixed = special.logsumexp(log_ratios(family, count, total, 0.5, np.sign(total / count - 0.5)), b=prior)
    assert 0 < mixed - evidence(problem, [count], [total]) < 1.5


class OwnBest(cx.Query):
    """It does not say which way its events are directed."""

    def answer(self, means, luck):
        return means.argmax()

    def pitfalls(self, answer, means):
        return cx.BestArm().pitfalls(answer, means)


@pytest.mark.parametrize(
    ("family", "query", "events"),
    [
        ("gaussian", cx.BestArm(), 4),
        ("gaussian", cx.TopM(2), 2 * 3),
        ("gaussian", cx.Ranking(), 5 * 4 / 2),
        ("gaussian", cx.BeatsControl(0), 4),
        ("gaussian", OwnBest(), 5 * 4),
        ("bernoulli", cx.BestArm(), 4),
        ("bernoulli", cx.Threshold(0.5), 5),
        ("exponential", cx.BestArm(), 4),
        ("bounded", cx.BestArm(), 4),
    ],
    ids=lambda part: getattr(part, "name", None),
)
def test_each_event_gets_its_share_of_delta(family, query, events):
    """The nearest pitfall among five arms is the only one among fewer, whose test is checked above."""
    means = np.array([0.55, 0.45, 0.15, 0.02, 0.3 if isinstance(query, cx.Ranking) else 0.01])
    means = np.array([0.95, 0.55, 0.45, 0.1, 0.05]) if isinstance(query, cx.TopM) else means
    few = [0] if isinstance(query, cx.Threshold) else np.flatnonzero(np.isin(means, [0.55, 0.45]))
    counts = np.where(np.isin(range(5), few), 900, 5000)
    sums = np.c_[counts * means, counts * means] if family == "bounded" else counts * means

    def least(arms, query, delta):
        problem = cx.Problem(family, arms=len(arms), variances=0.25 if family == "gaussian" else None, query=query)
        return margins(problem, cx.Mixture(delta), counts[arms], sums[arms]).min()

    alone = least(few, query if len(few) == 1 else cx.BestArm(), DELTA / events)
    assert least(range(5), query, DELTA) == pytest.approx(alone, abs=1e-4)


class Calling(cx.Stop):
    """A stop of one's own that makes the default's test."""

    def margins(self, view, state):
        return cx.Mixture(DELTA).margins(view, cx.Mixture(DELTA).init(view.problem))

    def reached(self, view, truth, running):
        return cx.Mixture(DELTA).reached(view)


def test_the_prior_follows_the_listed_costs_and_not_the_observed_ones():
    problem, rewards = cx.Problem("gaussian", arms=2, variances=1, costs=[1, 9]), [0.5, 0.0]
    experiment = cx.Experiment(problem, 1e9, rule=cx.Uniform(), stop=Calling())
    for trial in experiment.ask(40):
        experiment.tell(trial, rewards[trial.arm], cost=[1000, 0.001][trial.arm])
    status = experiment.status()
    listed = margins(problem, cx.Mixture(DELTA), [20, 20], np.multiply(20, rewards)).min()
    assert status.evidence - status.threshold == pytest.approx(listed, abs=1e-4)

    learner = cx.Learner(cx.Problem("gaussian", arms=2, variances=1, cost_variances=1), cx.Uniform(), Calling())

    def margin(cost):
        state = learner.tell(learner.tell(learner.init(), 0, 3, cost), 1, 0, 1)
        return Calling().margins(learner.view(state), None).min()

    assert margin(1) == margin(1000)


@pytest.mark.parametrize(("counts", "sums"), [((200, 300), (330, 300)), ((5, 40), (60, 40))])
def test_the_test_for_any_family_is_under_its_mixture_over_kls(counts, sums):
    def mixed(count, total, truth, side):
        """For waiting times, over the log of the factor by which the mean is bet to differ."""
        factors = np.exp(side * np.geomspace(1e-6, 8, 4000))
        log_kls, ratios = (
            np.log(factors - 1 - np.log(factors)),
            total / truth * (1 - 1 / factors) - count * np.log(factors),
        )
        masses = np.diff(stats.cauchy.cdf(log_kls, tilts.KL_CENTRE, tilts.KL_SPREAD), prepend=0)
        return np.log(tilts.NO_BET + (1 - tilts.NO_BET) * masses @ np.exp(ratios))

    truths = np.linspace(*np.divide(sums, counts), 200)
    least = min(mixed(counts[0], sums[0], truth, 1) + mixed(counts[1], sums[1], truth, -1) for truth in truths)
    assert 0 < least - evidence(cx.Problem("exponential", arms=2), counts, sums) < 8


FEATURES, COUNTS = np.array([[1, 0], [0.8, 0.5], [-1, 1.0]]), np.array([300, 40, 200])
GRID = np.stack(np.meshgrid(*[np.linspace(-3, 3, 601)] * 2), -1).reshape(-1, 2)
CELL = 0.01**2
BOUNDARY = np.linspace(-1, 1, 201)[:, None] * np.array([0.5, 0.2])  # where the first two arms tie


def test_the_linear_test_is_just_under_its_mixture_over_scales():
    sums, costs = COUNTS * (FEATURES @ [0.3, -0.45]) + [3, -2, 1], np.array([1, 5, 2])
    problem = cx.Problem("gaussian", features=FEATURES, variances=1, costs=costs)
    reference, weights = 1 / costs / np.mean(1 / costs), featured.SCALE_WEIGHTS / featured.SCALE_WEIGHTS.sum()
    precision, errors = FEATURES.T * reference @ FEATURES, GRID @ FEATURES.T
    prior = sum(
        w * stats.multivariate_normal.pdf(GRID, cov=np.linalg.inv(u * precision)) * CELL
        for w, u in zip(weights, featured.SCALES, strict=True)
        if u < 2000
    )  # the others are finer than the grid
    logs = [
        special.logsumexp(errors @ (sums - COUNTS * (FEATURES @ truth)) - errors**2 @ COUNTS / 2, b=prior)
        for truth in BOUNDARY[::2]
    ]
    assert 0 < min(logs) - evidence(problem, COUNTS, sums) < 0.3


@pytest.mark.parametrize(
    ("family", "link", "sums", "likelihood"),
    [
        ("bernoulli", "logit", (190, 15, 20), lambda eta, sums: eta @ sums - np.logaddexp(0, eta) @ COUNTS),
        ("bernoulli", "logit", (190, 15, 0), lambda eta, sums: eta @ sums - np.logaddexp(0, eta) @ COUNTS),
        ("poisson", "log", (420, 38, 60), lambda eta, sums: eta @ sums - np.exp(eta) @ COUNTS),
        ("exponential", "log", (420, 38, 60), lambda eta, sums: -np.exp(-eta) @ sums - eta @ COUNTS),
    ],
)
def test_the_test_under_a_link_is_just_under_its_mixture_over_theta(family, link, sums, likelihood):
    grid, covariance = 3 * GRID, np.linalg.inv(FEATURES.T @ FEATURES * 2 / 3)
    densities = [stats.multivariate_normal.pdf(grid, cov=s**2 * covariance) for s in featured.PREDICTOR_SPREADS]
    mixed = special.logsumexp(likelihood(grid @ FEATURES.T, sums), b=np.mean(densities, 0) * 9 * CELL)
    least = mixed - likelihood(6 * BOUNDARY @ FEATURES.T, sums).max() + np.log(1 - featured.GLR_SHARE)
    assert (
        0 < least - evidence(cx.Problem(family, link=link, features=FEATURES), COUNTS, sums) < (2 if all(sums) else 5)
    )


@pytest.mark.parametrize(("means", "weight", "size"), [((0.7, 0.65), 20, 600), ((0.98, 0.93), 300, 600)])
def test_the_test_for_steady_scores_is_under_the_wealth_of_a_mixture_of_bets(means, weight, size):
    scores = [np.random.default_rng(0).beta(mean * weight, (1 - mean) * weight, size) for mean in means]
    stakes = np.sin(np.pi / 2 * (np.arange(500)[:, None] + 0.5) / 500) ** 2  # Beta(1/2, 1/2)'s quantiles

    def wealth(x, truth):
        return special.logsumexp(np.log(stakes * x / truth + (1 - stakes) * (1 - x) / (1 - truth)).sum(1), b=1 / 500)

    least = min(sum(wealth(x, truth) for x in scores) for truth in np.linspace(*means, 60))
    found = evidence(cx.Problem("bounded", arms=2), [size] * 2, [[x.sum(), x @ x] for x in scores])
    assert 0.2 * least < found - np.log(independent.STEADY_SHARE) < least


@pytest.mark.parametrize(
    "truth",
    [
        lambda shift, scale: {"means": shift + scale * np.array([1, 0.6, 0])},
        lambda shift, scale: {"features": [[1, 1], [1, 0.6], [1, 0]], "theta": [shift, scale]},
    ],
    ids=["independent", "linear"],
)
def test_shifting_and_rescaling_gaussian_rewards_does_not_change_when_it_stops(truth):
    instances = (
        cx.make_instance("gaussian", variances=s**2, **truth(c, s)) for c, s in ((0, 1), (-300, 1 / 64), (7, 512))
    )
    first, *others = (cx.simulate(instance, cx.Uniform(), replicates=32).pulls for instance in instances)
    assert all((pulls == first).all() for pulls in others)


def test_putting_tests_off_costs_almost_nothing():
    class EveryRound(cx.Mixture):
        def reached(self, view, truth, running):
            return super().reached(view, truth, running)

    instance = cx.instances.gk_mu2()
    usual, eager = (cx.simulate(instance, cx.PAN(), stop(DELTA)).pulls for stop in (cx.Mixture, EveryRound))
    assert (eager <= usual).all() and usual.mean() < 1.02 * eager.mean()


@pytest.mark.long
@pytest.mark.parametrize(
    ("problem", "most"),
    [
        ({"family": "bernoulli", "means": np.linspace(0.8, 0.1, 12)}, 0.62),
        (
            {
                "family": "gaussian",
                "features": np.random.default_rng(1).normal(size=(12, 5)),
                "theta": [0.2] * 5,
                "variances": 1,
            },
            0.4,
        ),
        ({"family": "bounded", "means": [0.65, 0.7], "variances": 0.01}, 0.2),
    ],
    ids=["bernoulli", "linear", "scores"],
)
def test_it_spends_far_less_than_glr(problem, most):
    instance = cx.make_instance(**problem)
    ours, glr = (cx.simulate(instance, stop=stop(DELTA), replicates=128) for stop in (cx.Mixture, cx.GLR))
    assert ours.budget.mean() < most * glr.budget.mean() and ours.correct.mean() > 1 - DELTA
