"""Rival rules choose as plain NumPy versions of their authors' definitions do."""

import itertools
import math

import jax
import numpy as np
import pytest
from scipy import optimize

import cajax as cx

pytestmark = pytest.mark.slow

_rng = np.random.default_rng(4)
FEATURES, ITEMS = _rng.normal(size=(6, 3)), _rng.normal(size=(5, 3))
THETA, VARIANCES = np.array([0.3, -0.1, 0.2]), _rng.uniform(0.5, 2, 6)
COSTS = np.array([4.1, 1, 8.7, 0.55])
MEANS = np.array([0.9, 0.5, 0.2, -0.3])
INDEPENDENT = cx.make_instance("gaussian", means=MEANS, variances=1, costs=COSTS)
SLOW_TO_AGREE = cx.GLR(1e-36)


def linear(**options):
    return cx.make_instance("gaussian", features=FEATURES, theta=THETA, variances=VARIANCES, **options)


class Transcript:
    """One run in float64: each round's arm and reward, whether it has ended, and the rule's state after it."""

    def __init__(self, instance, rule, rounds):
        means, deviations = np.asarray(instance.truth.means), np.sqrt(instance.problem.model.variances)
        table = np.random.default_rng(0).normal(means, deviations, (rounds, len(means)))
        with jax.enable_x64(True):
            learner = cx.Learner(instance.problem, rule, cx.FixedBudget())

            def step(state, given):
                arm, state = learner.ask(state, given[0])
                state = learner.tell(state, arm, given[1][arm])
                return state, (arm, learner.stopped(state), learner.answer(state), state.known.rule)

            steps = jax.lax.scan(step, learner.init(), (jax.random.split(jax.random.key(0), rounds), table))[1]
        self.arms, self.ended, self.answers, self.states = jax.tree.map(np.asarray, steps)
        self.pulled = self.arms[:, None] == np.arange(len(means))
        self.rewards = np.where(self.pulled, table, 0)

    def totals(self, start, end):
        """Each arm's count and sum over those rounds."""
        return self.pulled[start:end].sum(0), self.rewards[start:end].sum(0)


def fit(counts, sums, ridge=0.0):
    covariance = np.linalg.inv(FEATURES.T * (counts / VARIANCES) @ FEATURES + ridge * np.eye(3))
    return covariance @ FEATURES.T @ (sums / VARIANCES), covariance


def pair_rates(means, counts, leader):
    """For unit Gaussians."""
    rates = np.maximum(means[leader] - means, 0) ** 2 / (2 / counts + 2 / counts[leader])
    return np.where(np.arange(len(means)) == leader, np.inf, rates)


def optimal_pulls(means):
    """For unit Gaussians: with the leader's count 1, equal rates fix the others'. The best such rate is sought."""
    leader = means.argmax()
    squares = np.delete(means[leader] - means, leader) ** 2

    def counts(rate):
        return np.insert(1 / (squares / (2 * rate) - 1), leader, 1)

    bounds = np.array([1e-6, 1 - 1e-6]) * squares.min() / 2
    found = optimize.minimize_scalar(lambda rate: counts(rate) @ COSTS / rate, bounds=bounds, options={"xatol": 1e-12})
    return counts(found.x)


def test_ctas_forces_below_the_root_and_otherwise_repays_the_spend():
    run, forced = Transcript(INDEPENDENT, cx.CTAS(), 1500), 0
    for t in range(4, 1500):
        counts, _ = run.totals(0, t)
        if counts.min() < math.sqrt(t):
            forced += 1
            assert counts[run.arms[t]] == counts.min()
        else:
            assert run.arms[t] == np.argmax(run.states.best[t] * (counts @ COSTS) - counts * COSTS)
    counts, sums = run.totals(0, t)
    spend = optimal_pulls(sums / counts) * COSTS
    np.testing.assert_allclose(run.states.best[-1], spend / spend.sum(), atol=0.02)
    assert 50 < forced < 500


@pytest.mark.long
def test_best_challenger_pulls_whichever_of_the_pair_lags_the_optimal_allocation():
    run, errors = Transcript(INDEPENDENT, cx.BestChallenger(), 1500), []
    for t in range(100, 1500):
        counts, sums = run.totals(0, t)
        if counts.min() <= math.sqrt(t) - 2:
            assert counts[run.arms[t]] == counts.min()
            continue
        leader = np.argmax(sums / counts)
        pair = [leader, pair_rates(sums / counts, counts, leader).argmin()]
        shares, exact = (run.states.best[t] / COSTS)[pair], optimal_pulls(sums / counts)[pair]
        lags = counts[leader] / counts[pair].sum() < shares[0] / shares.sum()
        assert run.arms[t] == pair[0 if lags else 1]
        errors.append(abs(shares[0] / shares.sum() - exact[0] / exact.sum()))
    assert len(errors) > 1000 and np.quantile(errors, 0.9) < 0.03


def test_chernoff_overlap_follows_the_square_root_rule_until_one_arm_is_left():
    run = Transcript(INDEPENDENT, cx.ChernoffOverlap(0.01, ends_run=True), 3000)
    alive = np.ones(4, bool)
    for t in itertools.count(4):
        counts, sums = run.totals(0, t)
        leader = np.argmax(np.where(alive, sums / counts, -np.inf))
        alive &= pair_rates(sums / counts, counts, leader) <= math.log((1 + math.log(t)) / 0.01)
        alive[leader] = True
        if alive.sum() == 1:
            break
        assert run.arms[t] == np.argmin(np.where(alive, np.sqrt(COSTS) * counts, np.inf))
    assert run.ended.argmax() == t - 1 > 100 and run.answers[-1] == leader


def differences(items, alive):
    return np.array([items[i] - items[j] for i, j in itertools.combinations(alive, 2)])


def surviving(items, alive, theta, covariance, level):
    def beats(gap):
        return gap @ theta >= math.sqrt(2 * level * gap @ covariance @ gap)

    return [i for i in alive if not any(beats(items[j] - items[i]) for j in alive if j != i)]


def xy_design(gaps):
    design = np.full(6, 1 / 6)
    for step in itertools.count(1):
        covariance = fit(design, 0)[1]
        variances = np.einsum("id,de,ie->i", gaps, covariance, gaps)
        arm = np.argmax((FEATURES @ covariance @ gaps[variances.argmax()]) ** 2 / VARIANCES)
        last, design = design, design + 2 / (step + 2) * (np.eye(6)[arm] - design)
        if np.linalg.norm(design - last) < 0.01 * np.linalg.norm(last):
            return np.where(design < 1e-5, 0, design), variances.max()


def efficient_rounding(design, total):
    used = design[design > 0]
    counts = np.ceil((total - len(used) / 2) * used)
    while counts.sum() < total:
        counts[np.argmin(counts / used)] += 1
    while counts.sum() > total:
        counts[np.argmax((counts - 1) / used)] -= 1
    return counts


@pytest.mark.parametrize(("items", "direction"), [(None, "min"), (ITEMS / 4, "max")], ids=["arms", "items"])
@pytest.mark.long
def test_rage_has_its_authors_phases(items, direction):
    instance = linear(items=items, query=cx.BestArm(direction=direction))
    run = Transcript(instance, cx.RAGE(0.05, ends_run=True), 40_000)
    items = (FEATURES if items is None else items) * (1 if direction == "max" else -1)
    alive, start, phase = list(range(len(items))), 6, 0
    while len(alive) > 1:
        phase += 1
        design, rho = xy_design(differences(items, alive))
        level = math.log(2 * len(items) ** 2 / (0.05 / phase**2))
        length = max(math.ceil(8 * 4 ** (phase - 1) * rho * 1.1 * level), 20 * np.count_nonzero(design))
        counts, sums = run.totals(start, start + length)
        np.testing.assert_array_equal(counts[design > 0], efficient_rounding(design, length))
        alive, start = surviving(items, alive, *fit(counts, sums), level), start + length
    assert phase > 1 and run.ended.argmax() == start - 1 and [run.answers[-1]] == alive


@pytest.mark.long
def test_xy_adaptive_has_its_authors_pulls_and_phases():
    run = Transcript(linear(items=ITEMS), cx.XYAdaptive(0.05, ends_run=True), 20_000)
    alive, t, phase, last = list(range(5)), 6, 0, 1 / 13
    while len(alive) > 1:
        phase, start, gaps = phase + 1, t, differences(ITEMS, alive)
        counts, ratio = np.zeros(6), np.inf
        while ratio >= 0.1 * last:
            after = [np.diag(gaps @ fit(counts + one, 0, ridge=1)[1] @ gaps.T).max() for one in np.eye(6)]
            assert run.arms[t] == np.argmin(after)
            counts[run.arms[t]] += 1
            t, ratio = t + 1, min(after) / (3 + counts.sum())
        level = math.log(2 * math.pi**2 * 5**2 * phase**2 / (6 * 0.05))
        alive, last = surviving(ITEMS, alive, *fit(*run.totals(start, t), ridge=1), level), ratio
    assert phase > 1 and run.ended.argmax() == t - 1 and [run.answers[-1]] == alive


@pytest.mark.parametrize("m", [2, 4])
@pytest.mark.long
def test_lingape_for_the_top_m_narrows_the_most_doubtful_gap(m):
    run = Transcript(linear(query=cx.TopM(m)), cx.LinGapE(0.05), 400)
    for t in range(6, 400):
        counts, sums = run.totals(0, t)
        theta, covariance = fit(counts, sums)
        order, level = np.argsort(-FEATURES @ theta), math.log((1 + math.log(t)) / 0.05)
        gaps = [FEATURES[outside] - FEATURES[inside] for inside in order[:m] for outside in order[m:]]
        gap = max(gaps, key=lambda gap: gap @ theta + math.sqrt(2 * level * gap @ covariance @ gap))
        assert run.arms[t] == np.argmin([gap @ fit(counts + one, 0)[1] @ gap for one in np.eye(6)])


@pytest.mark.long
def test_game_on_linear_arms_has_lingames_optimistic_gains():
    run = Transcript(linear(), cx.Game(), 200)
    for t in range(10, 200):
        totals, scale = run.states.totals[t - 1], run.states.scale[t - 1]
        shares = np.exp(totals * math.log(6) / scale)
        shares = np.maximum(shares / shares.sum(), 1e-6 / 6)
        theta, covariance = fit(*run.totals(0, t))
        leader, spread = np.argmax(FEATURES @ theta), fit(shares, 0)[1]
        gaps = np.delete(FEATURES[leader] - FEATURES, leader, 0)
        gap = min(gaps, key=lambda gap: (gap @ theta) ** 2 / (gap @ spread @ gap))
        to_hardest = spread @ gap * (gap @ theta) / (gap @ spread @ gap)
        bonus = np.sqrt(2 * math.log(t) * np.diag(FEATURES @ covariance @ FEATURES.T))
        after = totals + (np.abs(FEATURES @ to_hardest) + bonus) ** 2 / (2 * VARIANCES)
        np.testing.assert_allclose(run.states.totals[t], after - after.max(), atol=1e-6)


ORTHOGONAL = cx.make_instance("gaussian", features=np.eye(4), theta=2 * MEANS, variances=1)


@pytest.mark.parametrize(
    ("instance", "rule"), [(INDEPENDENT, cx.ChernoffOverlap), (ORTHOGONAL, cx.RAGE), (ORTHOGONAL, cx.XYAdaptive)]
)
def test_elimination_goes_on_until_a_stricter_stop_agrees(instance, rule):
    """No pull of these arms says anything of another, so the rule has to come back to those that it dropped."""
    runs = cx.simulate(instance, rule(0.2), SLOW_TO_AGREE, replicates=16, max_budget=1e5)
    assert (runs.status == "stopped").all() and runs.correct.all()
    # The threshold is above 82. To pass it from a true rate of 45, a gap would be out by three standard deviations.
    assert min(pair_rates(instance.theta, counts, 0).min() for counts in runs.counts) > 45


def test_a_phased_rule_starts_again_where_it_would_have_ended():
    run = Transcript(cx.make_instance("gaussian", features=np.eye(2), theta=[5, 0], variances=1), cx.RAGE(0.1), 600)
    # Two orthogonal arms have rho = 4, and so wide a gap is settled by each first phase.
    starts = np.flatnonzero(np.diff(run.states.before.counts.sum(1)))
    np.testing.assert_allclose(np.diff(starts), 8 * 4 * 1.1 * math.log(2 * 2**2 / 0.1), rtol=0.01)
    assert len(starts) == 4 and run.states.survivors.all() and not run.ended.any()


@pytest.mark.parametrize("ends_run", [False, True])
def test_an_experiment_calls_no_answer_proven_that_only_elimination_gave(ends_run):
    rule = cx.ChernoffOverlap(0.2, ends_run)
    with cx.Experiment(cx.Problem("gaussian", arms=2, variances=1), 1e3, rule=rule, stop=SLOW_TO_AGREE) as experiment:
        while trials := experiment.ask():
            experiment.tell(trials[0], 3.0 * trials[0].arm)
        status = experiment.status()
    assert (status.answer, status.proven) == ("1", not ends_run)
    assert status.decided_by == (rule if ends_run else SLOW_TO_AGREE).name


def test_twin_best_items_do_not_keep_a_phased_rule_going():
    twins = cx.Problem("gaussian", features=[[1, 0], [1, 0], [0, 1]], variances=1)
    with cx.Experiment(twins, 2e3, rule=cx.XYAdaptive(ends_run=True), stop=cx.FixedBudget()) as experiment:
        while trials := experiment.ask(10):
            for trial in trials:
                experiment.tell(trial, 3.0 * (trial.arm < 2))
        assert (experiment.status().decided_by, experiment.status().answer) == ("xy-adaptive", "0")


@pytest.mark.parametrize(
    ("instance", "rule", "words"),
    [
        (INDEPENDENT, cx.RAGE(), "linear"),
        (linear(), cx.ChernoffOverlap(), "independent"),
        (linear(query=cx.BestArm(0.1)), cx.RAGE(), "no epsilon"),
        (linear(query=cx.TopM(2)), cx.XYAdaptive(), "best-arm"),
        (linear(items=_rng.normal(size=(501, 3))), cx.RAGE(), "at most 500"),
        (linear(items=_rng.normal(size=(450, 3))), cx.XYAdaptive(), "at most 1,000,000"),
        (linear(query=cx.Ranking()), cx.LinGapE(), "best-arm or top-m"),
    ],
)
def test_unsupported_pairings_are_refused_by_name(instance, rule, words):
    with pytest.raises(cx.InputError, match=f"rule {rule.name} .*{words}"):
        cx.simulate(instance, rule, cx.GLRHeuristic())


@pytest.mark.parametrize(
    ("problem", "rule"),
    [
        ({"means": [1, 0.7, -1, -2]}, cx.KLLUCB(0.05)),
        ({"features": np.eye(4), "theta": [1, 0.7, -1, -2]}, cx.LinGapE(0.05)),
    ],
    ids=["kl-lucb", "lingape"],
)
def test_a_rule_of_confidence_bounds_takes_easy_arms_over_the_mixtures_thresholds(problem, rule):
    runs = cx.simulate(cx.make_instance("gaussian", variances=1, **problem), rule, cx.Mixture(0.05), max_budget=10_000)
    assert (runs.status == "stopped").all()
