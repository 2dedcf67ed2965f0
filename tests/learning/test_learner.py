"""The learner in a loop of the user's own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from parts import Contrary, Patient, Peeking
from problems import BERNOULLI, FEATURES, FIDELITIES, GAUSSIAN, RULES, WIDE

import cajax as cx

THREE = cx.make_instance(**GAUSSIAN, means=[1, 0.5, 0], costs=[1, 4, 2])


def until_stopped(learner, instance, replicates=200, most_pulls=5000):
    model, means = instance.problem.model, instance.truth.means

    def run(learner, key):
        def step(carry):
            state, pulls = carry
            ask_key, reward_key = jax.random.split(jax.random.fold_in(key, pulls))
            arm, state = learner.ask(state, ask_key)
            return learner.tell(state, arm, model.draw(means, arm, cx.Dice.of(reward_key))), pulls + 1

        return jax.lax.while_loop(lambda c: ~learner.stopped(c[0]) & (c[1] < most_pulls), step, (learner.init(), 0))[0]

    return jax.jit(jax.vmap(run, (None, 0)))(learner, jax.random.split(jax.random.key(0), replicates))


def assert_as_simulated(instance, rule, stop):
    states = until_stopped(cx.Learner(instance, rule, stop), instance)
    runs = cx.simulate(instance, rule, stop)
    ours = np.asarray(states.counts)
    assert states.stopped.all() and np.mean(jax.vmap(instance.truth.accepts)(states.answer)) > runs.correct.mean() - 0.1
    noise = np.sqrt((ours.var(0) + runs.counts.var(0)) / len(ours))
    assert (np.abs(ours.mean(0) - runs.counts.mean(0)) <= 4 * noise + 0.5).all(), (ours.mean(0), runs.counts.mean(0))


def test_it_pulls_as_the_simulator_does():
    assert_as_simulated(THREE, cx.PAN(), cx.GLR(0.1))


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_every_rule(rule):
    linear = "lin" in rule.name.removeprefix("cost-blind") or rule.name in ("recommended", "rage", "xy-adaptive")
    stop = cx.PosteriorOracle(0.05) if rule.name == "oracle" else cx.GLRHeuristic(0.1)
    plain = cx.make_instance(**FIDELITIES) if isinstance(rule, cx.MFGrad | cx.IISE) else THREE
    assert_as_simulated(cx.make_instance(**GAUSSIAN | FEATURES) if linear else plain, rule, stop)


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("name", WIDE)
def test_every_kind_of_problem_in_float32(name):
    assert_as_simulated(cx.make_instance(**WIDE[name]), cx.Recommended(0.1), cx.GLRHeuristic(0.1))


def test_it_stops_exactly_where_numpy_says_and_keeps_that_answer(x64):
    learner = cx.Learner(THREE.problem, cx.Uniform(), cx.GLRHeuristic(0.01))
    noise = np.random.default_rng(0).normal(size=3000)
    rewards = np.where(np.arange(3000) < 900, np.tile(THREE.theta, 1000), np.tile([0, 0, 9], 1000)) + noise

    def step(state, reward):
        arm, state = learner.ask(state, jax.random.PRNGKey(0))
        state = learner.tell(state, arm, reward)
        return state, (arm, learner.stopped(state))

    state, (arms, stopped) = jax.lax.scan(step, learner.init(), rewards)
    pulled = np.arange(3000)[:, None] % 3 == np.arange(3)
    counts, sums = pulled.cumsum(0)[2:], (pulled * rewards[:, None]).cumsum(0)[2:]
    means, best = sums / counts, (sums / counts).argmax(1, keepdims=True)
    rates = (means.max(1, keepdims=True) - means) ** 2 / (2 / counts + 2 / np.take_along_axis(counts, best, 1))
    first = 2 + np.argmax(np.sort(rates)[:, 1] > np.log((1 + np.log(counts.sum(1))) / 0.01))
    np.testing.assert_array_equal(arms, np.arange(3000) % 3)
    np.testing.assert_array_equal(stopped, np.arange(3000) >= first)
    assert learner.answer(state) == 0 and learner.view(state).answer == 2
    np.testing.assert_allclose(state.theta, means[-1])


def test_asks_may_run_ahead_of_tells_and_arm_minus_one_is_no_pull():
    learner = cx.Learner(cx.make_instance(**BERNOULLI).problem, cx.Uniform(), Patient())
    ask, state, arms = jax.jit(learner.ask), learner.init(), []
    for key in jax.random.split(jax.random.key(0), 10):
        arm, state = ask(state, key)
        arms.append(int(arm))
    assert arms == [0, 1, 2, 3, 0, 1, 2, 3, 0, 1] and state.pending.tolist() == [3, 3, 2, 2]
    for arm in arms[:0:-1]:
        state = learner.tell(state, arm, arm == 2)
    assert state.pending.tolist() == [1, 0, 0, 0] and learner.answer(state) == 2
    assert jax.tree.all(jax.tree.map(np.array_equal, learner.tell(state, -1, np.nan), state))


@pytest.mark.long
def test_a_long_linear_run_in_float32_keeps_to_least_squares():
    instance = cx.instances.paper_hard()
    learner, features = cx.Learner(instance.problem, cx.PAN()), instance.problem.model.features

    def step(state, key):
        arm, state = learner.ask(state, key)
        reward = jnp.asarray(instance.truth.means)[arm] + jax.random.normal(jax.random.fold_in(key, 1))
        return learner.tell(state, arm, reward), (arm, reward)

    state, (arms, rewards) = jax.lax.scan(step, learner.init(), jax.random.split(jax.random.key(0), 30_001))
    assert state.theta.dtype == np.float32
    np.testing.assert_allclose(state.theta, np.linalg.lstsq(features[arms], np.asarray(rewards, float))[0], atol=1e-5)


def test_a_rule_gives_its_own_answer_and_ends_its_own_run():
    apart = cx.make_instance("gaussian", means=[9, 5, 0], variances=1)
    states = until_stopped(cx.Learner(apart.problem, Contrary()), apart, replicates=4)
    assert (states.counts.sum(1) == 14).all() and (states.answer == 2).all()


def test_it_is_built_from_traced_costs():
    def share_of_first(price):
        learner = cx.Learner(cx.Problem("gaussian", arms=2, variances=1, costs=[1, price]), cx.PAN())

        def step(state, key):
            arm, state = learner.ask(state, key)
            return learner.tell(state, arm, arm), None

        return jax.lax.scan(step, learner.init(), jax.random.split(jax.random.key(0), 20_000))[0].counts[0] / 20_000

    np.testing.assert_allclose(jax.vmap(share_of_first)(jnp.array([1.0, 4, 9])), [1 / 2, 2 / 3, 3 / 4], atol=0.01)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda learner: learner.tell(learner.init(), 4, 1), "from -1 to 3"),
        (lambda learner: learner.tell(learner.init(), 0, 0.5), "0 or 1"),
        (lambda learner: learner.tell(learner.init(), 0, [1, 0]), "shape"),
        (lambda _: cx.Learner(THREE.problem, cx.Oracle()), "needs the truth"),
        (lambda _: cx.Learner(THREE.problem, cx.LinGapE()), "linear"),
        (lambda _: (one := cx.Learner(THREE.problem, stop=Peeking())).tell(one.init(), 0, 1), "simulations only"),
    ],
)
def test_mistakes_are_named(mistake, words):
    with pytest.raises(cx.InputError, match=words):
        mistake(cx.Learner(cx.make_instance(**BERNOULLI).problem, cx.Uniform(), Patient()))
