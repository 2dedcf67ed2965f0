"""Given the same draws, `Learner`, `simulate` and `Experiment` make the same pulls and decisions."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import cajax as cx
from cajax._numerics.randomness import replicate_keys
from cajax._problem.pool import question_orders

STOP = cx.Mixture(0.1)
NOISE = np.random.default_rng(0).random(20_000)
POOL = cx.instances.made_up_pool()
FEATURES = [[1, 0], [0, 1], [0.7, 0.6], [-1, 0.5]]
CASES = {
    "coins": (cx.make_instance("bernoulli", means=[0.8, 0.6, 0.3, 0.05], costs=[2, 1, 4, 0.5]), cx.Recommended(0.1)),
    "epsilon": (
        cx.make_instance("gaussian", means=[1, 0.9, 0], variances=1, costs=[4, 1, 1], query=cx.BestArm(0.3)),
        None,
    ),
    "linear": (
        cx.make_instance("gaussian", features=FEATURES, theta=[0.6, 0.1], variances=1, costs=[1, 2, 4, 8]),
        None,
    ),
    "equal-costs": (cx.make_instance("gaussian", means=[0.7, 0.3, 0.1, -2], variances=1), None),
    "memory": (cx.make_instance("gaussian", means=[1, 0.5, 0], variances=1, costs=[1, 2, 4]), cx.CTAS()),
    "race": (cx.make_instance("bernoulli", means=[0.7, 0.55, 0.3], costs=[2, 1, 4]), cx.Race()),
    "pool": (POOL, None),
    "pool-with-a-rule": (POOL, cx.PAN()),
}
USUAL = ("coins", 7), ("epsilon", 1), ("race", 7), ("pool", 1)


class Scripted(cx.World):
    """The noise goes by the number of the pull."""

    coins: bool

    def reward(self, means, arm, pulls, dice):
        return reward_of(self.coins, means[arm], jnp.asarray(NOISE)[pulls])


def reward_of(coins, mean, noise):
    return 1.0 * (noise < mean) if coins else mean + 3 * (noise - 0.5)


def measurer(instance, seed):
    """From a list of arms to their rewards and costs."""
    counts, truth, coins = np.zeros(instance.problem.arms, int), instance.truth, _has_coins(instance)
    order = question_orders(seed, np.zeros(1), POOL.recorded.scores.shape[1])[:, 0]

    def measure(arm):
        pulls, question = counts.sum(), order[counts[arm] % len(order)]
        counts[arm] += 1
        if instance is POOL:
            return POOL.recorded.scores[arm, question], POOL.recorded.costs[arm, question]
        return reward_of(coins, truth.means[arm], NOISE[pulls]), truth.costs[arm]

    return lambda arms: np.transpose([measure(arm) for arm in arms])


def _has_coins(instance):
    return instance.problem.model.family.name == "bernoulli"


def by_experiment(instance, rule, seed, sizes):
    experiment, pulled = cx.Experiment(instance.problem, 1e9, rule=rule, stop=STOP, seed=seed), []
    measure = measurer(instance, seed)
    while trials := experiment.ask(sizes(len(pulled))):
        pulled += (arms := [trial.arm for trial in trials])
        rewards, costs = measure(arms)
        if len(trials) == 1:
            experiment.tell(trials[0], rewards[0], costs[0])
        else:
            experiment.tell_table(pd.DataFrame({"trial": [t.number for t in trials], "reward": rewards, "cost": costs}))
    assert experiment.status().proven
    return pulled, instance.problem.names.index(experiment.status().answer)


def by_learner(learner, instance, seed, sizes):
    measure, key_data = measurer(instance, seed), replicate_keys(seed, np.zeros(1))[:, 0]
    state, pulled, ask = learner.init(jax.random.key(0)), [], jax.jit(cx.Learner.ask)
    while not learner.stopped(state):
        arms = []
        for pulls in len(pulled) + np.arange(sizes(len(pulled)), dtype=np.int32):
            arm, state = ask(learner, state, cx.Dice(key_data, pulls))
            arms.append(int(arm))
        results = np.array(arms), *measure(arms)
        arm, reward, cost = results if len(arms) > 1 else (each[0] for each in results)
        state, pulled = learner.tell(state, arm, reward, cost if instance is POOL else None), pulled + arms
    return pulled, int(learner.answer(state))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "batch"),
    [
        pytest.param(case, batch, marks=() if (case, batch) in USUAL else pytest.mark.long)
        for case, batch in [*itertools.product(CASES, (1, 7)), ("race", 300)]
    ],
)
def test_the_three_drivers_agree(case, batch, x64):
    instance, rule = CASES[case]
    learner, arms = cx.Learner(instance.problem, rule, STOP), instance.problem.arms
    opening = batch if case == "race" else instance.problem.model.rank
    world = None if instance is POOL else Scripted(_has_coins(instance))

    def sizes(pulls):
        return opening if batch > 1 and not pulls else batch

    for seed in range(1 if instance is POOL else 2):
        pulled, answer = by_experiment(instance, rule, seed, sizes)
        assert len(pulled) > 64 and by_learner(learner, instance, seed, sizes) == (pulled, answer)
        marks = list(range(opening + max(batch, 7) * arms, len(pulled), max(batch, 7)))
        options = {"replicates": 1, "seed": seed, "batch": batch, "world": world}
        for checkpoints in (None, marks or None):
            runs = cx.simulate(instance, rule, STOP, checkpoints=checkpoints, **options)
            assert (runs.counts[0].tolist(), runs.answers[0]) == (np.bincount(pulled, minlength=arms).tolist(), answer)
        if not marks:
            continue
        so_far = [np.bincount(pulled[:mark], minlength=arms) / mark for mark in marks]
        np.testing.assert_allclose(runs.curves.pull_shares[0], so_far)


def test_results_name_the_race_that_ran():
    runs, status = cx.simulate(POOL, replicates=2), cx.Experiment(POOL.problem, 10).status()
    assert (runs.rule, runs.settings["stop"]["name"], status.stop) == ("race", "race", "race")
    assert cx.simulate(POOL, cx.Uniform(), replicates=2).rule == "uniform"


def test_a_batch_that_is_cut_short_counts_only_the_pulls_that_it_made():
    class AfterEighty(cx.Stop):
        def reached(self, view, truth=None, running=True):
            return view.pulls >= 80

    pair = cx.make_instance("gaussian", means=[1, 0], variances=1, costs=0.1)
    runs = cx.simulate(pair, cx.Uniform(), AfterEighty(), replicates=1, max_budget=3, batch=100)
    assert (runs.status[0], runs.pulls[0]) == ("censored", 30)
    assert cx.simulate(pair, cx.Uniform(), AfterEighty(), replicates=1, max_budget=5000, batch=10**5).pulls == 50_000


def test_a_long_batch_keeps_its_sums_in_float32():
    learner, arms = cx.Learner(cx.Problem("bounded", arms=2)), np.repeat([0, 1], [10**6, 10**5])
    state = learner.tell(learner.init(), arms, np.where(arms == 0, 0.7, 0.699))
    np.testing.assert_allclose(state.theta, [0.7, 0.699], rtol=1e-6)


@pytest.mark.parametrize("retired", [0, 1])
def test_an_arm_that_has_cost_nothing_does_not_take_every_trial(retired):
    problem = cx.Problem("gaussian", arms=3 + retired, variances=1, costs=1, cost_variances=1)
    experiment, rng = cx.Experiment(problem, 2000), np.random.default_rng(0)
    if retired:
        experiment.retire("3")
    for _ in range(60):
        for trial in experiment.ask():
            experiment.tell(trial, [0.2, 0.1, 0][trial.arm] + rng.normal(), cost=[1, 1, 0][trial.arm])
    assert experiment.status().arms["done"].iloc[:2].sum() >= 10
