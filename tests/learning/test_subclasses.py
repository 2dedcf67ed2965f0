"""A subclass that changes nothing behaves as its parent, and one that changes the test is not proven."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from conftest import margins
from parts import ZeroSum
from problems import FEATURES

import cajax as cx
from cajax._base.parts import label
from cajax.testing import PROBLEMS, check_rule

POOL = cx.instances.made_up_pool()


def renamed(kind):
    return type(kind)(f"My{kind.__name__}", (kind,), {"__module__": __name__, "helper": lambda self: 1})


def test_a_pool_is_raced_alike():
    own = cx.make_instance(
        "bounded", scope="pool", scores=POOL.recorded.scores, costs=POOL.recorded.costs, query=renamed(cx.BestArm)()
    )
    runs = cx.simulate(own, renamed(cx.Recommended)(), renamed(cx.Mixture)(), replicates=8)
    np.testing.assert_array_equal(runs.counts, cx.simulate(POOL, replicates=8).counts)


@pytest.mark.parametrize(
    ("family", "given", "sums"),
    [
        (cx.Gaussian, {"arms": 4, "variances": 1}, [70, 60, 30, 10]),
        (cx.Bounded, {"arms": 4}, [[70, 50], [60, 40], [30, 10], [10, 2]]),
        (cx.Bernoulli, {"features": FEATURES["features"], "link": "logit"}, [70, 40, 60, 20]),
    ],
)
def test_a_family_has_its_parents_test(family, given, sums):
    ours, own = (
        margins(cx.Problem(kind(), **given), cx.Mixture(), [100] * 4, sums) for kind in (family, renamed(family))
    )
    np.testing.assert_array_equal(ours, own)


class Hasty(cx.GLR):
    def threshold(self, view, pulls):
        return super().threshold(view, pulls) / 2


class Stricter(cx.GLR):
    delta: float = 0.001


class Skewed(cx.Bernoulli):
    def kl(self, p, q):
        return 3 * super().kl(p, q)


class Drawn(cx.Bernoulli):
    def draw(self, mean, variance, dice):
        return jax.random.bernoulli(dice.key(), mean) * 1.0


@pytest.mark.parametrize(
    ("family", "stop", "proven"),
    [(Drawn(), Stricter(), True), (cx.Bernoulli(), Hasty(), False), (Skewed(), cx.GLR(), False)],
)
def test_only_a_subclass_that_leaves_the_test_alone_is_proven(family, stop, proven):
    status = cx.Experiment(cx.Problem(family, arms=2), 100, rule=cx.Uniform(), stop=stop).run(float)
    assert (status.answer, status.proven) == ("1", proven)


class Own(ZeroSum):
    def mixture_margins(self, view, delta, costs):
        return jnp.full_like(view.rates, view.pulls - 11.5)


def test_a_model_supplies_its_test_and_has_intervals_by_default():
    def status(model):
        experiment = cx.Experiment(cx.Problem(model(cx.Gaussian(), np.ones(2))), 100, rule=cx.Uniform())
        return experiment.run(lambda name: 0.1 - 0.2 * int(name))

    own, plain = status(Own), cx.Experiment(cx.Problem("gaussian", arms=2, variances=1), 1)
    plain.record(pd.DataFrame({"name": ["0", "1"] * 6, "reward": [0.1, -0.1] * 6}))
    assert (own.verdict, own.spent) == ("decided", 12)
    np.testing.assert_allclose(own.arms[["low", "high"]], plain.status().arms[["low", "high"]])


def test_a_linear_models_intervals_are_those_of_least_squares():
    features, delta = np.array([[1.0, 0], [0, 1], [1, 1]]), 0.05
    experiment = cx.Experiment(cx.Problem("gaussian", features=features, variances=1), 1, delta=delta)
    experiment.record(pd.DataFrame({"name": ["0", "1", "2"] * 10, "reward": [1, 2, 3] * 10}))
    bound = float(cx.Gaussian().deviation_bound(2, 30.0, np.log(3 / delta)))
    radii = np.sqrt(2 * bound * np.diag(features @ np.linalg.inv(10 * features.T @ features) @ features.T))
    np.testing.assert_allclose(experiment.status().arms[["low", "high"]].T, np.add([1, 2, 3], [-radii, radii]), 1e-5)


class Teams(cx.Model):
    """Three players are measured, and the query is about two teams of them."""

    def values(self, theta):
        return jnp.array([[1.0, 1, 0], [0, 1, 1]]) @ theta

    def fit(self, tally):
        return cx.Belief(tally.sums / jnp.maximum(tally.weights, 1))

    def project(self, belief, weights, pitfall):
        contrast = pitfall.contrast(jax.jacobian(self.values)(belief.theta))
        direction = contrast * self.variances / jnp.maximum(weights, 1e-9)
        length = pitfall.slack(self.values(belief.theta)) / jnp.maximum(contrast @ direction, 1e-30)
        return self.projection_to(belief, weights, belief.theta - length * direction)

    def sample(self, belief, weights, dice):
        return belief.theta + dice.normal(weights.shape) * jnp.sqrt(self.variances / weights)


@pytest.mark.parametrize("rule", [cx.Recommended(), cx.T3C()], ids=lambda rule: rule.name)
def test_a_model_whose_values_are_not_its_arms_needs_only_to_define_them(rule):
    instance = cx.make_instance(Teams(cx.Gaussian(), np.ones(3)), theta=[0.5, 9, 0])
    summary = cx.simulate(instance, rule, replicates=32).summary()
    assert summary.error_share == summary.censored_share == summary.failed_share == 0
    np.testing.assert_allclose(summary.pull_shares, [0.5, 0, 0.5], atol=0.06)  # the shared player says nothing


class Learned(cx.Rule):
    network: eqx.nn.MLP

    def propensities(self, view, dice):
        return jnp.exp(jax.vmap(self.network)(jnp.stack([view.means, 1 / view.weights], 1)))


@pytest.mark.long
def test_a_network_keeps_the_contract_and_has_a_short_name():
    first, second = (Learned(eqx.nn.MLP(2, "scalar", 8, 1, key=jax.random.key(seed))) for seed in (0, 1))
    assert check_rule(first, {"bernoulli": PROBLEMS["bernoulli"]}) == ["bernoulli"]
    assert label(first) != label(second) and label(first).startswith("Learned(network=MLP#") and len(label(first)) < 30
