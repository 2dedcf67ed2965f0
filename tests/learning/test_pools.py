"""Pools of questions: the race against plain NumPy, its guarantee, and replays."""

import itertools
import unicodedata

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import cajax as cx
from cajax._learning.procedures.races import pool_bets as betting
from cajax._problem.pool import question_orders

POOL = cx.instances.made_up_pool()
SCORES, COSTS = POOL.recorded


@pytest.mark.parametrize("numbers", [(1, 1, 0, 0, 0.5, 0.5), (0.9, 0.9, 0.9, 0.3, 0, 0), (1.0, 0, 0, 0, 0, 0)])
def test_at_the_true_mean_a_bet_is_fair_at_best_over_all_orders(numbers, x64):
    orders, wealth, means = (
        np.array(list(itertools.permutations(numbers))),
        np.tile(betting.STAKE_WEIGHTS, (720, 1)),
        [],
    )
    for drawn in range(6):
        wealth, certain = betting.bet(
            wealth, jnp.asarray(orders[:, drawn]), orders[:, :drawn].sum(1), np.mean(numbers), drawn, 6
        )
        means.append(float(wealth.sum(1).mean()))
        assert not certain.any() and wealth.min() > 0
    assert means[0] == pytest.approx(1) and (np.diff(means) < 1e-7).all()


def race_in_numpy(order, delta):
    """Each arm's pulls."""
    (arms, size), alive, pulls = SCORES.shape, np.ones(8, bool), np.zeros(8, int)
    totals, wealth = np.zeros(arms), np.tile(betting.STAKE_WEIGHTS, (arms, 1))
    for drawn, scores in enumerate(SCORES.T[order]):
        lead = totals[alive].max()
        differences, fair = scores[alive & (totals == lead)].mean() - scores, (totals - lead) / (size - drawn)
        stakes = np.minimum(betting.STAKES * size / (size - drawn), 0.95)
        wealth *= 1 + stakes * (alive * ((1 + differences) / np.maximum(1 + fair, 1e-9) - 1))[:, None]
        totals, pulls = totals + alive * scores, pulls + alive
        alive &= wealth.sum(1) < 1 / delta
        if alive.sum() == 1:
            break
    return pulls


def test_a_replay_is_the_race_and_each_cell_is_charged_its_own_cost():
    runs, orders = (
        cx.simulate(POOL, stop=cx.Mixture(0.05), replicates=20, seed=3),
        question_orders(3, np.arange(20), 400),
    )
    for order, counts, budget in zip(orders.T, runs.counts, runs.budget, strict=True):
        np.testing.assert_array_equal(counts, race_in_numpy(order, 0.05))
        assert budget == pytest.approx(sum(COSTS[arm, order[:count]].sum() for arm, count in enumerate(counts)))
    assert runs.budget.mean() < 0.35 * COSTS.sum()


@pytest.mark.parametrize(
    ("query", "scores", "payoff", "bar", "events"),
    [
        (cx.BestArm(), [0.55, 0.45, 0.45, 0.45, 0.45], 0.55, 0.5, 1),
        (cx.BestArm(1e-6), [0.55, 0.45, 0.45, 0.45, 0.45], 0.55, 0.5, 2),
        (cx.BestArm(0.1), [0.5] * 5, 0.5, 0.45, 2 * 4),
        (cx.TopM(2), [0.55, 0.55, 0.45, 0.45, 0.45], 0.55, 0.5, 2 * 3),
        (cx.Threshold(0.5), [0.55, 0.55, 0.45, 0.45, 0.45], 0.55, 0.5, 5),
        (cx.BeatsControl(0), [0.5, 0.6, 0.6, 0.4, 0.4], 0.55, 0.5, 4),
        (cx.CheapestGood(0.1, prices=range(5)), [0.5] * 5, 0.5, 0.45, 3 * 4),
        (cx.PriceFront(prices=range(5)), [0.55, 0.45, 0.45, 0.45, 0.45], 0.55, 0.5, 10),
    ],
    ids=[
        "best",
        "best-with-epsilon",
        "within-epsilon",
        "top-m",
        "threshold",
        "control",
        "cheapest-good",
        "price-front",
    ],
)
def test_a_claim_is_proven_just_when_its_wealth_reaches_its_events_over_delta(query, scores, payoff, bar, events):
    """Each arm's score is the same on every question, so every order gives the same wealth."""
    size = 2000
    left = size - np.arange(300)[:, None]
    fair, stakes = (size * bar - (size - left) * payoff) / left, np.minimum(betting.STAKES * size / left, 0.95)
    payoffs = np.full(left.shape, payoff)
    if isinstance(query, cx.BestArm):  # at first all arms tie for the lead, and are averaged
        payoffs[0] = (1 + np.mean(scores) - min(scores)) / 2
    wealth = np.cumprod(1 + stakes * (payoffs / fair - 1), 0) @ betting.STAKE_WEIGHTS
    instance = cx.make_instance("bounded", scope="pool", scores=np.outer(scores, np.ones(size)), query=query)
    counts = cx.simulate(instance, stop=cx.Mixture(0.05), replicates=2).counts
    assert (counts == 1 + np.argmax(wealth >= events / 0.05)).all()


@pytest.mark.slow
def test_in_float32_a_long_pool_is_decided_by_its_exact_totals():
    """Added up plainly in float32, the constant scores would come to 17,994."""
    scores = jnp.array([np.full(30_000, 0.6), np.arange(30_000) < 17_997], jnp.float32)
    learner = cx.Learner(cx.Problem("bounded", arms=2, questions=30_000, scope="pool"))

    def step(state, key):
        arm, asked = learner.ask(state, key)
        return learner.tell(asked, arm, scores[arm, learner.question(asked, arm)]), None

    state, _ = jax.lax.scan(step, learner.init(jax.random.key(0)), jax.random.split(jax.random.key(0), 60_000))
    assert learner.stopped(state) and learner.answer(state) == 0


def test_a_leader_need_not_prove_that_it_is_within_epsilon_of_itself():
    instance = cx.make_instance(
        "bounded", scope="pool", scores=np.outer([0.55, 0.45], np.ones(2000)), query=cx.BestArm(0.1)
    )
    alike = cx.make_instance("bounded", scope="pool", scores=np.full((2, 2000), 0.5), query=cx.BestArm(0.1))
    ahead, level = (cx.simulate(each, replicates=2).pulls[0] for each in (instance, alike))
    assert ahead < 0.6 * level


@pytest.mark.slow
@pytest.mark.parametrize("direction", ["max", "min"])
@pytest.mark.parametrize("kind", ["cheapest-good", "price-front"])
def test_the_races_about_prices_agree_with_the_whole_table(kind, direction):
    rng, sign, wrong, shares = np.random.default_rng(0), 1 if direction == "max" else -1, [], []
    for _ in range(12):
        scores, prices = 1.0 * (rng.random((5, 300)) < rng.uniform(0.3, 0.7, (5, 1))), rng.integers(0, 5, 5)
        means = sign * scores.sum(1)
        query = (
            cx.CheapestGood(0.055, direction=direction)
            if kind == "cheapest-good"
            else cx.PriceFront(direction=direction)
        )
        runs = cx.simulate(
            cx.make_instance("bounded", scope="pool", scores=scores, costs=prices, query=query),
            stop=cx.Mixture(0.1),
            replicates=40,
        )
        if kind == "cheapest-good":
            good = means >= means.max() - 0.055 * 300
            right = (good & (prices == prices[good].min()))[runs.answers]
        else:
            right = (
                runs.answers
                == [(mean > means[prices < price]).all() for mean, price in zip(means, prices, strict=True)]
            ).all(1)
        assert (runs.status == "stopped").all()
        wrong, shares = [*wrong, *~right], [*shares, runs.pulls.mean() / scores.size]
    assert np.mean(wrong) < 0.05 and np.mean(shares) < 0.8


def test_a_weighted_pool_is_decided_by_its_weighted_means_under_every_driver(x64):
    scores, weights = np.repeat([[0.8, 0.2], [0.6, 0.9]], [180, 20], 1), np.repeat([1 / 180, 1 / 20], [180, 20])
    instance = cx.make_instance("bounded", scope="pool", scores=scores, weights=weights)
    runs, learner = cx.simulate(instance, stop=cx.Mixture(0.1), replicates=200), cx.Learner(instance.problem)
    assert (
        instance.theta == pytest.approx([0.5, 0.75]) and (runs.answers == 1).mean() >= 0.9 and runs.pulls.mean() < 390
    )

    def step(state, key):
        arm, asked = learner.ask(state, key)
        return learner.tell(asked, arm, jnp.asarray(scores)[arm, learner.question(asked, arm)]), None

    state, _ = jax.lax.scan(step, learner.init(jax.random.key(0)), jax.random.split(jax.random.key(0), 400))
    assert learner.stopped(state) and learner.answer(state) == 1


def test_orders_are_uniform_and_the_same_in_any_company():
    orders = question_orders(0, np.arange(6000), 3)
    assert abs(np.unique(orders, axis=1, return_counts=True)[1] - 1000).max() < 100
    np.testing.assert_array_equal(question_orders(0, np.arange(7, 9), 3), orders[:, 7:9])


@pytest.mark.parametrize("cap", [None, 30.0])
def test_a_question_at_a_time_is_the_same_as_a_pull_at_a_time(cap):
    quick, slow = (cx.simulate(POOL, replicates=16, max_budget=cap, checkpoints=marks) for marks in (None, 3))
    np.testing.assert_array_equal(quick.counts, slow.counts)
    assert quick.budget.max() <= (cap or COSTS.sum()) and (quick.status == slow.status).all()


def misleading(kind):
    """Arm 0 is the best of three, and only just."""
    rng = np.random.default_rng(0)
    if kind == "won by one question":
        first = (np.arange(200) < 101).astype(float)
        return np.array([first, *(rng.permutation(np.arange(200) < 100) for _ in range(2))])
    if kind == "rare large differences":
        return np.array([np.where(np.arange(200) < 4, 1, 0.05), np.full(200, 0.068), np.full(200, 0.06)])
    ramp = np.linspace(0, 1, 200)  # sorted by difficulty, with the best arm worst at first
    return np.array([ramp, 0.99 * (1 - ramp), 0.98 * ramp])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["won by one question", "rare large differences", "sorted"])
@pytest.mark.parametrize(
    "query",
    [
        cx.BestArm(),
        cx.BeatsControl(0),
        *(pytest.param(query, marks=pytest.mark.long) for query in (cx.BestArm(4e-4), cx.TopM(1), cx.TopM(2, 4e-4))),
        pytest.param(cx.Threshold(0.5), marks=pytest.mark.long),
    ],
    ids=lambda query: query.name,
)
def test_errors_stay_under_delta_on_pools_built_to_mislead(kind, query):
    instance = cx.make_instance("bounded", scope="pool", scores=misleading(kind), query=query)
    for delta in (0.2, 0.05):
        runs = cx.simulate(instance, stop=cx.Mixture(delta), replicates=4000)
        assert (runs.status == "stopped").all() and runs.summary().error_share < delta


@pytest.mark.parametrize(
    ("query", "answer"),
    [
        (cx.BestArm(direction="min"), 0),
        (cx.TopM(2), [5, 7]),
        (cx.Threshold(0.68), [5, 7]),
        (cx.BeatsControl(2, margin=0.15), [5, 7]),
    ],
    ids=lambda part: getattr(part, "name", ""),
)
def test_each_query_is_answered_for_less_than_the_whole(query, answer):
    instance = cx.make_instance("bounded", scope="pool", scores=SCORES, costs=COSTS, query=query)
    runs = cx.simulate(instance, replicates=64)
    assert instance.answer == answer and runs.correct.mean() > 0.95 and runs.budget.mean() < 0.8 * COSTS.sum()


@pytest.mark.parametrize(
    "rule", [cx.Recommended(), pytest.param(cx.PAN(), marks=pytest.mark.slow)], ids=lambda rule: rule.name
)
def test_an_exact_tie_ends_with_the_pool(rule):
    runs = cx.simulate(
        cx.make_instance("bounded", scope="pool", scores=[SCORES[5], SCORES[5], SCORES[0]]), rule, replicates=8
    )
    assert (runs.counts[:, :2] == 400).all() and (runs.status == "stopped").all() and runs.correct.all()


def test_an_epsilon_ends_a_tie_early():
    runs = cx.simulate(
        cx.make_instance("bounded", scope="pool", scores=SCORES[[5, 5, 0]], query=cx.BestArm(0.1)), replicates=8
    )
    assert runs.counts.max() < 120 and runs.correct.all()


@pytest.mark.slow
def test_a_learner_runs_the_same_race(x64):
    learner, scores = cx.Learner(POOL.problem, stop=cx.Mixture(0.05)), jnp.asarray(SCORES)

    def step(state, key):
        arm, asked = learner.ask(state, key)
        told = learner.tell(asked, arm, scores[arm, learner.question(asked, arm)])
        return told, None

    state, _ = jax.lax.scan(step, learner.init(jax.random.key(1)), jax.random.split(jax.random.key(0), 1500))
    np.testing.assert_array_equal(state.counts, race_in_numpy(np.asarray(state.order), 0.05))
    assert learner.stopped(state) and learner.answer(state) == POOL.answer


@pytest.mark.slow
@pytest.mark.long
def test_both_engines_run_the_same_race():
    np.testing.assert_array_equal(
        *(cx.simulate(POOL, replicates=8, engine=name).counts for name in ("compiled", "xla"))
    )


@pytest.mark.parametrize(
    ("act", "words"),
    [
        (lambda: cx.simulate(POOL, stop=cx.GLR()), "mixture or none"),
        (lambda: cx.simulate(POOL, block_size=5), "blocks"),
        (
            lambda: cx.simulate(cx.make_instance("bounded", scope="pool", scores=SCORES, query=cx.Ranking())),
            "takes the queries",
        ),
        (lambda: cx.Problem("poisson", arms=2, questions=5), "bounded or bernoulli"),
        (lambda: cx.Problem("bounded", arms=2, questions=["a", "a"]), "2 times"),
        (lambda: cx.make_instance("bounded", scope="pool", scores=[[0, 2], [1, 1]]), r"scores\[0\]\[1\]"),
        (lambda: cx.make_instance("bounded", means=[0.1, 0.2], questions=5), "give the scores"),
        (lambda: cx.Learner(POOL.problem).init(), "needs a key"),
    ],
)
def test_what_does_not_fit_a_pool_is_refused(act, words):
    with pytest.raises(cx.InputError, match=words):
        act()


MATRIX = pd.DataFrame(
    [[1, 0, 0.5], [0, 0, 1]], pd.Index(["small", "large"], name="name"), pd.Index(["q1", "q2", "q3"], name="question")
)
PRICES = pd.DataFrame({"name": ["large", "small"], "cost": [2, 0.5]})
ROWS = MATRIX.stack().rename("reward").reset_index().merge(PRICES)
FORMS = {
    "rows.csv": lambda path: ROWS.to_csv(path, index=False),
    "german.csv": lambda path: (
        ROWS.iloc[[2, 5, 0, 1, 4, 3]].rename(columns=str.upper).to_csv(path, sep=";", decimal=",")
    ),
    "rows.jsonl": lambda path: ROWS.to_json(path, orient="records", lines=True),
    "rows.xlsx": lambda path: ROWS.to_excel(path, index=False),
    "with-costs.csv": lambda path: MATRIX.assign(cost=[0.5, 2]).to_csv(path),
    "matrix.csv": MATRIX.to_csv,
    "matrix-across.csv": MATRIX.T.to_csv,
    "matrix-no-corner.csv": MATRIX.rename_axis(None).to_csv,
    "matrix-across-no-corner.csv": MATRIX.T.rename_axis(None).to_csv,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_table_gives_the_same_pool(form, tmp_path):
    FORMS[form](tmp_path / form)
    instance = cx.load_instance(tmp_path / form, pool=True, **{"prices": PRICES} if "matrix" in form else {})
    assert (instance.problem.names, instance.problem.questions) == (("small", "large"), ("q1", "q2", "q3"))
    np.testing.assert_array_equal(instance.recorded, [MATRIX, [[0.5] * 3, [2] * 3]])


@pytest.mark.parametrize(
    ("table", "options", "words"),
    [
        (ROWS.assign(name=["SMALL", *ROWS["name"][1:]]), {}, "'SMALL' and 'small' differ only in letter case"),
        (ROWS.assign(question=["Q1", *ROWS["question"][1:]]), {}, "'Q1' and 'q1' differ only"),
        (MATRIX, {"prices": {"Small": 1, "large": 2}}, "'small' and 'Small' differ only"),
        (MATRIX.assign(q2=["0.5", "timeout"]), {"prices": PRICES}, "not clearly a number"),
        (MATRIX.assign(q2=["slow", "odd"]), {"prices": PRICES}, "not clearly a number"),
        (MATRIX.assign(algebra=["1/2", "#DIV/0!"]), {"prices": PRICES}, "not clearly a number"),
        (MATRIX.assign(algebra=["timeout", "Correct."]), {"prices": PRICES}, "not clearly a number"),
        (MATRIX.T.assign(small="error"), {"prices": PRICES}, "not clearly a number"),
        (ROWS[2:], {}, "lacks 2 scores, such as"),
        (pd.concat([ROWS, ROWS[:1]], ignore_index=True), {}, "this question twice"),
        (ROWS.assign(reward=ROWS["reward"] * 5), {}, "--reward-range"),
        (ROWS.rename(columns={"question": "instance_id"}), {}, "--question-column instance_id"),
        (MATRIX.rename_axis(None), {}, "a row for each score"),
        (MATRIX.assign(Average=0.5), {"prices": {"small": 1, "large": 2}}, "'Average' among its questions"),
        (PRICES.assign(mean=0.5), {}, "'mean' among its questions"),
        (PRICES, {}, "no scores"),
        (ROWS.set_axis(["model", "task", "score", "cost"], axis=1), {"prices": PRICES}, "--name-column model"),
        (MATRIX.T, {"prices": PRICES[:1]}, "the prices lack 'small'"),
        (MATRIX.T.reset_index(drop=True), {"prices": PRICES[:1]}, "the prices lack 'small'"),
    ],
)
def test_a_faulty_table_is_refused_with_the_cause(table, options, words):
    with pytest.raises(cx.InputError, match=words):
        cx.load_instance(table, pool=True, **options)


def test_the_commands_set_the_spend_beside_the_full_cost(cli, tmp_path):
    scope = "--scope", "pool"
    cells = {"name": np.repeat(POOL.problem.names, 400), "question": np.tile(range(400), 8)}
    pd.DataFrame(cells | {"reward": SCORES.ravel(), "cost": COSTS.ravel()}).to_csv(tmp_path / "scores.csv", index=False)
    report = cli("simulate", tmp_path / "scores.csv", "--pool", *scope, "--json", "--out", tmp_path).json
    share = cx.simulate(POOL).budget.mean() / COSTS.sum()
    assert (report["full_cost"], report["results"][0]["share_of_full_cost"]) == pytest.approx((COSTS.sum(), share))
    plan = cli("plan", tmp_path / "scores.csv", "--pool", *scope, "--json", "--out", tmp_path).json
    assert plan["saving"] == pytest.approx(1 - report["results"][0]["median_budget"] / COSTS.sum())


@pytest.mark.parametrize("matrix", [MATRIX, MATRIX.T], ids=["arms-down", "arms-across"])
@pytest.mark.parametrize(
    ("heading", "remarks"), [("Why", ["slow", None]), ("Notes", [None]), ("comment", ["yes", "see below"])]
)
def test_a_matrixs_remarks_are_left_out_with_a_note(matrix, heading, remarks):
    table = matrix.assign(**{heading: (remarks * 3)[: len(matrix)]})
    with pytest.warns(cx.Note, match=f"'{heading}' has remarks"):
        np.testing.assert_array_equal(cx.load_instance(table, pool=True, prices=PRICES).recorded.scores, MATRIX)


def test_an_accent_is_one_letter_however_it_is_spelled():
    whole, apart = (unicodedata.normalize(form, "Café") for form in ("NFC", "NFD"))
    rows = ROWS.assign(name=[apart, whole, apart, *ROWS["name"][3:]])
    assert cx.load_instance(rows, pool=True).problem.names == (whole, "large")
    matrix = cx.load_instance(MATRIX.rename({"small": whole}), pool=True, prices={"large": 2, apart: 0.5})
    assert matrix.problem.prices.tolist() == [0.5, 2]
    experiment = cx.Experiment(cx.Problem("bounded", arms=3, names=[apart, "b", "c"]), 10, rule=cx.PAN())
    assert experiment.tell_table(pd.DataFrame({"trial": [experiment.ask()[0].number], "name": whole, "reward": 1})) == 1
    assert experiment.record(pd.DataFrame({"name": [whole], "reward": 0})) == 1
    experiment.retire(whole)
    assert experiment.status().arms.iloc[0][["done", "state"]].tolist() == [2, "retired"]


def test_a_summary_is_known_by_its_values():
    matrix = pd.DataFrame(np.random.default_rng(0).integers(0, 2, (4, 30)), list("abcd")).add_prefix("q")
    options = {"pool": True, "prices": dict.fromkeys("abcd", 1)}
    assert len(cx.load_instance(matrix, **options).problem.questions) == 30
    summarised = matrix.assign(**{"pass@1": matrix.mean(axis=1).round(2)})
    for table in (summarised, summarised.T):
        with pytest.raises(cx.InputError, match="'pass@1' among its questions"):
            cx.load_instance(table, **options)


def test_a_pass_is_full_marks_among_percentages():
    table = pd.DataFrame({"name": ["a", "b"], "q1": ["PASS", "40"], "q2": ["FAIL", "PASS"], "cost": 1})
    assert cx.load_instance(table, pool=True, percent=True).recorded.scores.tolist() == [[1, 0], [0.4, 1]]


def test_a_matrix_may_have_thousands_of_columns_and_a_fault_is_placed(tmp_path):
    matrix = pd.DataFrame(np.random.default_rng(0).integers(0, 5, (3, 5000)) / 4, list("abc"))
    options = {"pool": True, "prices": dict.fromkeys("abc", 1)}
    matrix.to_csv(tmp_path / "wide.csv", sep=";", decimal=",")
    np.testing.assert_array_equal(cx.load_instance(tmp_path / "wide.csv", **options).recorded.scores, matrix)
    matrix.iloc[1, 4321] = 7
    with pytest.raises(cx.InputError, match="row 2, column 4321"):
        cx.load_instance(matrix, **options)
