"""The race on independent arms: its bets against exact expectations, its errors, and what it saves."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import cajax as cx
from cajax._compiler.host import each_on_host
from cajax._learning.procedures import procedure_for
from cajax._learning.procedures.races import randomised
from cajax._learning.procedures.races.randomised import Estimates
from cajax._learning.procedures.races.trial_bets import SHARES, Side, block_returns

PRICES = [3, 1, 2]
QUERIES = {
    "best": lambda way: cx.BestArm(direction=way),
    "epsilon": lambda way: cx.BestArm(0.1, direction=way),
    "top": lambda way: cx.TopM(2, 0.1, direction=way),
    "level": lambda way: cx.Threshold(0.4, direction=way),
    "control": lambda way: cx.BeatsControl(1, -0.1, direction=way),
    "cheapest": lambda way: cx.CheapestGood(0.1, direction=way),
    "front": lambda way: cx.PriceFront(direction=way),
}


@each_on_host
def wealth_after(shared, trial):
    race, plan = shared
    return race.settled(race.init().bets, plan, *trial).standings.wealth


def leads(query, merits, leader):
    """By how much each claim is true, worked out apart from the race. `leader` is the one that each arm meets."""
    pairs, lead = merits[:, None] - merits, merits[leader] - merits
    lift, level = merits - merits[1] + 0.1, merits - 0.4 * query.sign
    return {
        cx.BestArm: lambda: np.vstack([lead, pairs + 0.1] if query.epsilon else [lead]),
        cx.TopM: lambda: np.stack([pairs, pairs + 0.1]),
        cx.Threshold: lambda: np.stack([level, -level]),
        cx.BeatsControl: lambda: np.stack([lift, -lift]) * [1, 0, 1],
        cx.CheapestGood: lambda: np.vstack([lead - 0.1, lead, pairs + 0.1]),
        cx.PriceFront: lambda: pairs,
    }[type(query)]()


@pytest.mark.parametrize(
    ("kind", "family", "way"),
    [
        *((kind, "bounded", way) for kind, way in zip(QUERIES, itertools.cycle(["max", "min"]))),
        *(("level", "gaussian", "max"), ("epsilon", "gaussian", "min")),
    ],
)
def test_over_every_arm_and_reward_a_bet_on_a_false_claim_has_a_mean_of_at_most_one(kind, family, way):
    rng, variances, query = np.random.default_rng(0), np.array([0.5, 2, 1]), QUERIES[kind](way)
    problem = cx.Problem(
        family, arms=3, costs=PRICES, query=query, variances=variances if family == "gaussian" else None
    )
    race, gains = procedure_for(problem, cx.Race(), cx.Mixture()), []
    for _ in range(30):
        means, odds, lifts = rng.choice([0.3, 0.4, 0.5], 3), rng.dirichlet([1, 1, 1]), rng.uniform(-0.1, 1.1, 3)
        basis = Estimates(np.full(3, 1e4), lifts, rng.uniform(1, 2500, 3), np.float64(0))
        if family == "gaussian":
            nodes, masses = np.polynomial.hermite_e.hermegauss(80)
            rewards, chances = (
                means[:, None] + np.outer(np.sqrt(variances), nodes),
                np.tile(masses / masses.sum(), (3, 1)),
            )
        else:
            rewards, chances = np.tile([0, 0.5, 1], (3, 1)), np.c_[0.9 - means, np.full(3, 0.2), means - 0.1]
        plan, arms = (
            randomised.Plan(np.int32(0), odds, np.ones(3), basis),
            np.repeat(np.arange(3, dtype=np.int32), rewards.shape[1]),
        )
        returns = wealth_after((race, plan), (arms, rewards.ravel())) / SHARES[:, None]
        expected, order = returns @ (odds[:, None] * chances).ravel(), np.argsort(-lifts)
        truth = leads(query, query.sign * means, np.where(np.arange(3) == order[0], order[1], order[0]))
        assert returns.min() > 0.09 and (expected[truth < 1e-9] <= 1 + 1e-9).all()
        gains.append(expected[truth > 1e-9].max(-1, initial=0) > 1)

        unknown = wealth_after((race, plan), (arms, np.full(len(arms), np.nan))) / SHARES[:, None]
        assert (unknown <= returns + 1e-12).all()
    assert np.concatenate(gains).mean() > 0.6  # all but an arm's claims about itself


@pytest.mark.parametrize("margin", [0.0, -0.15])
def test_a_blocks_bet_is_fair_at_best(margin, x64):
    for level, guess in itertools.product((0.16, 0.88), (0.02, 0.5)):
        sides = [Side(*map(jnp.asarray, (count, 5.0, guess, 0.1))) for count in (7.0, 2.0)]
        means = np.arange(8)[:, None] / 7, np.arange(3)[None] / 2
        returns = block_returns(*sides, jnp.asarray(margin), [(jnp.asarray(x),) * 2 for x in means], False)
        chances = stats.binom.pmf(range(8), 7, level + margin), stats.binom.pmf(range(3), 2, level)
        assert 0.999 < np.einsum("a,b,abs->s", *chances, returns).max() <= 1 + 1e-9


def test_a_large_batch_learns_from_itself_at_a_price_that_adds_up_to_one(x64):
    race = procedure_for(cx.Problem("bounded", arms=2), cx.Race(), cx.Mixture())
    plan = race.init().rule._replace(odds=jnp.array([0.5, 0.5]))

    @jax.jit
    def after(first):
        """Scores of a half win and lose nothing, and nor does a trial of no arm."""
        arms, rewards = (jnp.arange(300) % 2).astype(jnp.int32), jnp.full(300, 0.5).at[0].set(first)
        return jax.lax.scan(
            lambda bets, trial: (race.settled(bets, plan, *trial), bets.standings.wealth),
            race.init().bets,
            (arms, rewards),
        )

    (learnt, whole), (frozen, holed) = after(0.5), after(np.nan)
    assert (learnt.plan.basis.counts.sum(), frozen.plan.basis.counts.sum()) == (randomised.FIRST_RENEWAL, 0)
    np.testing.assert_allclose(whole[-1] / whole[1] + holed[-1] / holed[1], 1)


def wrong_stops(instance, delta, budget, world=None, rule=None):
    runs = cx.simulate(instance, rule or cx.Race(), cx.Mixture(delta), replicates=600, max_budget=budget, world=world)
    assert (runs.status != "failed").all()
    return np.mean((runs.status == "stopped") & ~runs.correct)


NEAR_TIES = {
    "best": (cx.make_instance("gaussian", means=[0, 1e-6], variances=[1, 3], costs=[1, 9]), 0.2),
    "epsilon": (
        cx.make_instance("bernoulli", means=[0.3, 0.3, 0.2, 0.2 - 1e-6], query=cx.BestArm(0.1 - 2e-6, direction="min")),
        0.2,
    ),
    "control": (cx.make_instance("bernoulli", means=[0.4] + [0.449999] * 5, query=cx.BeatsControl(0, 0.05)), 0.5),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", ["best", *(pytest.param(case, marks=pytest.mark.long) for case in ("epsilon", "control"))]
)
def test_it_errs_under_delta_at_near_ties(case):
    assert wrong_stops(*NEAR_TIES[case], 6000) <= NEAR_TIES[case][1]


class Tides(cx.World):
    """All the means rise and fall together, by far more than they differ."""

    def reward(self, means, arm, pulls, dice):
        return means[arm] + 3 * jnp.sin(pulls / 300) + dice.normal()


@pytest.mark.long
def test_it_stays_right_under_common_drift_which_fools_a_stopping_rule():
    instance = cx.make_instance("gaussian", means=[0.15, 0, -0.05], variances=1, costs=[9, 1, 1])
    assert wrong_stops(instance, 0.05, 1e5, Tides()) <= 0.05
    assert wrong_stops(instance, 0.05, 1e5, Tides(), cx.Recommended(0.05)) > 0.07
    assert (cx.simulate(instance, cx.Race(), replicates=50, world=Tides()).status == "stopped").all()


@pytest.mark.long
@pytest.mark.parametrize(
    ("given", "most"),
    [
        ({"family": "bernoulli"}, 0.85),
        ({"family": "bounded", "variances": 0.004}, 0.3),
        ({"family": "gaussian", "variances": 0.25}, 0.9),
    ],
    ids=["coins", "steady-scores", "gaussian"],
)
def test_it_spends_less_than_a_stopping_rule_and_not_far_more_in_blocks(given, most):
    instance = cx.make_instance(**given, means=[0.5, 0.48, 0.45, 0.4, 0.1], costs=[5, 1, 20, 2, 8])
    default, race, blocks = (
        cx.simulate(instance, *rule, replicates=200, **options)
        for rule, options in (((), {}), ([cx.Race()], {}), ([cx.Race()], {"block_growth": 0.01}))
    )
    assert min(race.correct.mean(), blocks.correct.mean()) >= 0.98 and race.budget.mean() < most * default.budget.mean()
    # A block's bet has to allow for the worst scores that have its moments, which costs most if they vary little.
    assert 0.75 < np.median(blocks.budget) / np.median(race.budget) < (1.8 if given["family"] == "bounded" else 1.25)
    assert (race.rule, race.settings["stop"]["name"]) == ("race", "race")


@pytest.mark.long
@pytest.mark.parametrize("way", ["max", "min"])
@pytest.mark.parametrize("kind", QUERIES)
def test_it_decides_each_query_rightly_with_a_free_arm(kind, way):
    instance = cx.make_instance(
        "bounded", means=[0.8, 0.52, 0.2, 0.66], variances=0.05, costs=[*PRICES, 0], query=QUERIES[kind](way)
    )
    runs = cx.simulate(
        instance, cx.Race(), cx.GLR(0.01), replicates=100, precision="float32" if way == "min" else "float64"
    )
    assert (runs.status == "stopped").all() and runs.correct.mean() >= 0.98


@pytest.mark.parametrize(
    ("problem", "rule", "stop", "words"),
    [
        ({"family": "poisson"}, cx.Race(), None, "gaussian, bernoulli or bounded"),
        ({"family": "gaussian", "estimate_variances": True}, cx.Race(), None, "known variances"),
        ({"family": "bernoulli", "query": cx.Ranking()}, cx.Race(), None, "best-arm"),
        ({"family": "bernoulli", "shape": "increasing"}, cx.Race(), None, "independent arms"),
        ({"family": "bernoulli", "arms": 200, "query": cx.TopM(2)}, cx.Race(), None, "all pairs"),
        ({"family": "bernoulli"}, cx.Race(), cx.PosteriorOracle(0.1), "a test of its own"),
        ({"family": "bernoulli"}, cx.CostBlind(cx.Race()), None, "cannot be wrapped"),
        ({"family": "bernoulli", "costs": [1, 0, 1]}, cx.PAN(), None, "only the race takes free arms"),
    ],
)
def test_what_it_cannot_do_is_refused(problem, rule, stop, words):
    with pytest.raises(cx.InputError, match=words):
        cx.Experiment(cx.Problem(**{"arms": 3} | problem), 10, rule=rule, stop=stop).ask(5)


@pytest.mark.long
def test_a_plan_is_for_the_race_where_an_experiment_would_be_and_otherwise_tries_it():
    given = {"means": [0.5, 0.4, 0.35, 0.3, 0.1], "costs": [5, 1, 20, 2, 8]}
    coins = cx.plan(cx.make_instance("bernoulli", **given | {"costs": [5, 0, 20, 2, 8]}), replicates=100).to_dict()
    assert (coins["rule"], coins["race"], coins["spend_shares"][1]) == ("race", None, 0) and coins["saving"] > 0
    normal = cx.plan(cx.make_instance("gaussian", variances=0.25, **given), replicates=100, delta=0.1)
    assert "--rule race" in " ".join(str(normal).split())


def test_an_underrated_leader_is_still_drawn_while_a_cheap_arm_is_hard_to_rule_out():
    """Arm 0 is just over epsilon behind arm 1. Arm 2, which few trials have measured, may be far better than both."""
    problem = cx.Problem("bernoulli", arms=3, costs=[1, 2, 3], query=cx.CheapestGood(0.1))
    race, counts, means = (
        procedure_for(problem, cx.Race(), cx.Mixture(0.05)),
        np.array([5e4, 5e4, 200]),
        [0.64, 0.745, 0.72],
    )
    bets = race.init().bets
    proven = bets.standings.proven.at[3].set(True)  # arm 1 is good
    estimates = Estimates(counts, jnp.array(means), counts * 0.2, jnp.zeros(()))
    bets = bets._replace(estimates=estimates, standings=bets.standings._replace(proven=proven))
    assert race.planned(bets, 0, jnp.array([1.0, 2, 3]), jnp.ones(3)).odds[2] > 0.01
