"""An evaluation says what it has shown and no more, takes a new model, and ends in a report."""

import base64
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

import cajax as cx

POOL = cx.instances.made_up_pool()


def rows(scores, **columns):
    """From each name's scores, with NaN for a hole."""
    table = pd.DataFrame(scores).rename_axis("question").assign(**columns).reset_index()
    return table.melt(["question", *columns], var_name="name", value_name="reward").dropna()


def pool(names, questions, seed=0, delta=0.01, scope="pool", **problem):
    return cx.Experiment(
        cx.Problem("bounded", arms=len(names), names=list(names), questions=questions, scope=scope, **problem),
        1e6,
        seed=seed,
        delta=delta,
    )


def recorded(scores, **options):
    experiment = pool(list(scores), len(next(iter(scores.values()))), **options)
    experiment.record(rows(scores))
    return experiment


@pytest.mark.slow
def test_identical_random_models_are_seldom_decided_for_the_population():
    rng, problem, decided = (
        np.random.default_rng(0),
        cx.Problem("bounded", arms=2, questions=200, scope="population"),
        [],
    )
    for seed in range(150):
        scores = rng.random((2, 200)) < rng.random(200)
        runs = cx.simulate(cx.Instance(problem, 1.0 * scores), stop=cx.Mixture(0.05), replicates=1, seed=seed)
        decided.append(runs.status[0])
    assert set(decided) <= {"stopped", "censored"} and decided.count("stopped") <= 2 * 0.05 * 150
    for options in ({"batch": 7}, {"checkpoints": 3}):
        assert set(cx.simulate(cx.Instance(problem, np.ones((2, 200))), replicates=2, **options).status) == {"censored"}


def test_a_pools_claim_is_about_its_questions_and_says_whether_it_holds_beyond_them():
    rng = np.random.default_rng(0)
    twins = {name: 1.0 * (rng.random(200) < 0.6) for name in "ab"}
    status = recorded(twins).status()
    assert (status.proven, status.scope, status.holds_beyond) == (True, "pool", False)
    assert "on these 200 questions, in this one pass" in str(status) and "is not shown" in status.claim
    assert "this one question" in recorded({"a": [1], "b": [0]}, delta=1e-6).status().claim
    status = recorded(twins, scope="population").status()
    assert (status.verdict, status.holds_beyond) == ("inconclusive", None) and status.claim.startswith(
        "Nothing is proven"
    )

    far_apart = twins | {"b": 1.0 * (rng.random(200) < 0.2)}
    assert "also holds for questions like these" in recorded(far_apart).status().claim
    assert "on questions like these" in recorded(far_apart, scope="population").status().claim


@pytest.mark.slow
@pytest.mark.parametrize("scope", ["pool", "population"])
def test_the_paired_intervals_cover_at_their_level(scope):
    rng, chances, misses, widths = np.random.default_rng(1), np.array([0.5, 0.5, 0.48]), 0, []
    for seed in range(100):
        scores, weights = (
            1.0 * (rng.random((3, 120)) < chances[:, None] + rng.uniform(-0.4, 0.4, 120)),
            rng.uniform(1, 2, 120),
        )
        experiment = pool("abc", 120, seed, 0.2, scope=scope, weights=weights)
        trials = experiment.ask(180)
        experiment.tell_table(
            pd.DataFrame([(t.number, scores[t.arm, t.question]) for t in trials], columns=["trial", "reward"])
        )
        status, truth = (
            experiment.status(),
            pd.Series(np.average(scores, 1, weights) if scope == "pool" else chances, list("abc")),
        )
        found, arms = status.differences, status.arms
        misses += not (truth[found.index] - truth[status.leader]).between(found["low"], found["high"]).all()
        misses += not truth.between(arms["low"], arms["high"]).all()
        widths.append((found["high"] - found["low"]).mean() / (arms["high"] - arms["low"]).mean())
    assert misses <= 20 and np.mean(widths) < 1.5  # unpaired, they would be twice as wide


def test_a_tie_names_the_cheaper_arm_and_an_epsilon_is_stated():
    same = [1, 0, 1, 0.3] * 5
    status = recorded({"expensive": same, "cheap": same[::-1], "bad": [0] * 20}, costs=[10, 1, 0.1]).status()
    assert (status.answer, status.ties) == ("cheap", ["expensive"]) and "exact tie with expensive" in status.claim
    status = recorded({"a": [5, 4] * 50, "b": [5, 4] * 50}, reward_range=(1, 5), query=cx.BestArm(0.1)).status()
    assert status.epsilon == 0.4 and "within 0.4 of the highest mean" in status.claim


def test_scores_that_were_recorded_on_the_easy_questions_do_not_flatter_the_mean():
    rng, ease = np.random.default_rng(0), np.linspace(0.95, 0.05, 300)
    scores = {"old": 1.0 * (rng.random(300) < ease - 0.1), "new": 1.0 * (rng.random(300) < ease + 0.05)}
    experiment = pool(scores, 300)
    experiment.record(rows({"old": scores["old"][:100]}))
    status = experiment.run(lambda name, question: scores[name][question])
    arms = status.arms
    assert status.answer == arms["mean"].idxmax() == "new" and arms["mean"].between(arms["low"], arms["high"]).all()
    assert arms["mean"]["old"] == pytest.approx(scores["old"].mean(), abs=0.07)


def test_weights_decide_in_a_table_and_must_be_the_experiments():
    scores = {"a": [0.8] * 90 + [0.2] * 10, "b": [0.7] * 90 + [0.9] * 10}
    table = rows(scores, weight=[1 / 90] * 90 + [1 / 10] * 10).assign(cost=1)
    experiment = cx.Experiment(table, 1000, pool=True, scope="pool")
    experiment.record(table)
    status = experiment.status()
    assert status.answer == "b" and status.arms["mean"].tolist() == pytest.approx([0.5, 0.8])
    assert status.differences.loc["a"].tolist() == pytest.approx([-0.3] * 3)
    with pytest.raises(cx.InputError, match="weights are not the experiment's"):
        pool("ab", 100).record(table)
    prices = pd.DataFrame({"name": ["a", "b"], "cost": 1})
    assert cx.load_problem(prices, questions=table).weights.tolist() == experiment.problem.weights.tolist()


def test_a_hole_that_cannot_matter_does_not_hold_up_the_decision():
    first = pool("ab", 100).ask(1)[0].question
    status = recorded({"a": np.ones(100), "b": np.where(np.arange(100) == first, np.nan, 0)}).status()
    assert (status.answer, status.proven) == ("a", True) and status.arms.loc["b", ["mean", "high"]].tolist() == [
        0,
        0.01,
    ]
    close = {"a": np.arange(100) != (first + 1) % 100, "b": np.where(np.arange(100) == first, np.nan, 1)}
    assert recorded({name: 1.0 * own for name, own in close.items()}).verdict == "running"


def test_epochs_are_averaged_or_warned_of():
    rng = np.random.default_rng(0)
    skills = {name: np.repeat(rng.random(30) < 0.5, 20) * 1.0 for name in "ab"}
    table = rows(skills, epoch=np.tile(np.arange(20), 30)).assign(question=lambda table: table["question"] // 20)
    assert pool("ab", 30).record(table) == 60
    with pytest.warns(cx.Note, match="averaged into 60 results"), pytest.warns(cx.Note, match="no pool"):
        assert cx.Experiment(cx.Problem("bounded", arms=2, names=["a", "b"]), 1).record(table) == 60
    with pytest.warns(cx.Note, match="overstate the evidence"):
        cx.Experiment(cx.Problem("bernoulli", arms=2, names=["a", "b"]), 1).record(table.drop(columns="question"))


def test_heavy_tails_in_a_gaussian_family_are_warned_of_and_normal_rewards_are_not():
    rng = np.random.default_rng(0)

    def warnings(table, note="taken to be gaussian"):
        with pytest.warns(cx.Note) as notes:
            experiment = cx.Experiment(table, 10, family="gaussian")
        assert any(re.search(note, str(each.message)) for each in notes)
        experiment.record(table)
        return " ".join(experiment.status().warnings)

    revenue = {"a": 200.0 * (rng.random(150) < 0.005), "b": 5.0 * (rng.random(150) < 0.1)}
    assert re.search("heavy tails.*--reward-range", warnings(rows(revenue).drop(columns="question")))
    assert not warnings(rows({name: rng.normal(size=2000) for name in "ab"}).drop(columns="question"))


def test_counts_are_recorded_with_the_options_of_new_and_a_change_of_traffic_is_warned_of(cli, tmp_path):
    (tmp_path / "arms.csv").write_text("variant,orders,visits\nA,1,10\nB,1,10\n")
    (tmp_path / "days.csv").write_text("variant,orders,visits\nA,1800,9000\nB,220,1000\nA,50,1000\nB,540,9000\n")
    options = "--name-column", "variant", "--successes-column", "orders", "--trials-column", "visits"
    assert (
        cli(
            "experiment", "new", tmp_path / "e.db", tmp_path / "arms.csv", "--budget", 1, "--rule", "pan", *options
        ).status
        == 0
    )
    assert cli("experiment", "record", tmp_path / "e.db", tmp_path / "days.csv", "--json").json["recorded"] == 20_000
    status = cli("experiment", "status", tmp_path / "e.db", "--json").json
    assert [arm["mean"] for arm in status["arms"]] == [0.185, 0.076]
    assert "from a mean of 0.2 to 0.05" in status["warnings"][0] and "--rule race" in status["warnings"][0]


def test_free_arms_and_no_prices_are_accepted():
    scores = {"local": [1, 0, 0] * 20, "api": [1, 1, 0] * 20}
    table = rows(scores)
    free = cx.load_instance(table.assign(cost=(table["name"] == "api") / 2), pool=True, scope="pool")
    runs = cx.simulate(free, replicates=4, batch=4)
    assert runs.correct.all() and (runs.budget == runs.counts[:, 1] / 2).all()
    assert cx.Experiment(free, 100).run(lambda name, question: scores[name][question]).answer == "api"
    assert cx.simulate(cx.load_instance(table.assign(cost=0), pool=True), replicates=4).summary().mean_budget == 0
    with pytest.warns(cx.Note, match="taken to cost 1"):
        assert cx.load_problem(table, pool=True).prices.tolist() == [1, 1]
    assert cx.load_problem(pd.DataFrame({"name": ["a", "b"], "cost": [0, 2]}), questions=9).prices.tolist() == [0, 2]


def test_a_new_model_is_all_that_is_paid_for_once_the_incumbents_are_recorded(cli, tmp_path):
    scores, file = dict(zip(POOL.problem.names, POOL.recorded.scores, strict=True)), tmp_path / "e.db"
    best, asked = POOL.problem.names[POOL.answer], []
    rows({name: own for name, own in scores.items() if name != best}).to_csv(tmp_path / "old.csv", index=False)
    cli("experiment", "new", file, tmp_path / "old.csv", "--pool", "--scope", "pool", "--budget", 1000)
    with cx.Experiment.open(file) as experiment:  # it has to notice what another process adds
        assert cli("experiment", "record", file, tmp_path / "old.csv", "--json").json["verdict"] == "decided"
        assert cli("experiment", "add", file, best, "--cost", 2, "--json").json["verdict"] == "running"
        status = experiment.run(lambda name, question: asked.append(name) or scores[name][question])
        assert (status.answer, set(asked), status.spent, status.full_cost) == (best, {best}, 2 * len(asked), 800)
        assert "a 1% chance" in status.claim and experiment.changes()[-1] == {"change": "add", "name": best, "cost": 2}
    assert "has had an arm of that name" in cli("experiment", "add", file, best).err
    assert "cost is missing" in cli("experiment", "add", file, "another").err


def test_a_model_that_was_tuned_on_the_questions_so_far_gains_nothing_by_it():
    rng = np.random.default_rng(0)
    scores = {"a": 1.0 * (rng.random(600) < 0.75), "b": 1.0 * (rng.random(600) < 0.4)}
    experiment = pool("ab", 600)
    experiment.run(lambda name, question: scores[name][question])
    before = experiment.export()
    scores["mended"] = np.where(np.isin(np.arange(600), before["question"]), 1, scores["b"])
    experiment.add("mended")
    status, after = experiment.run(lambda name, question: scores[name][question]), experiment.export()[len(before) :]
    assert status.answer == "a" and "a 2% chance" in status.claim and "b" not in set(after["name"])
    assert after.query("name == 'mended'")["question"][:10].isin(before["question"]).mean() < 0.5
    assert not experiment.export().duplicated(["name", "question"]).any()


@pytest.mark.long
def test_an_arm_joins_independent_ones_with_its_variance_and_price():
    problem = cx.Problem("gaussian", arms=2, variances=[1, 2], costs=[1, 2], query=cx.CheapestGood(0.5))
    experiment, rng = cx.Experiment(problem, 1e5), np.random.default_rng(0)

    def measure(name):
        return {"0": 0, "1": 3, "new": 3.1}[name] + rng.normal()

    assert experiment.run(measure, batch=10).answer == "1"
    with pytest.raises(cx.InputError, match="variance is missing"):
        experiment.add("new", 1.5)
    experiment.add("new", 1.5, variance=1)
    assert experiment.problem.query.prices.tolist() == [1, 2, 1.5] and experiment.run(measure, batch=10).answer == "new"
    with pytest.raises(cx.InputError, match="independent arms"):
        cx.Experiment(cx.instances.paper_hard(), 1).add("new", 1)


def test_the_report_is_one_page_in_which_names_stay_text(cli, tmp_path):
    names, file = ["<script>alert(1)</script>", r"$\frac$ & 模型", "{{ 7 * 7 }}"], tmp_path / "e.db"
    with cx.Experiment(
        cx.Problem("bounded", arms=2, names=names[:2], costs=[0, 1], questions=80), 500, file, seed=0
    ) as experiment:
        experiment.report(tmp_path / "empty.html")
        experiment.add(names[2], 40)
        experiment.set_budget(5000)
        experiment.run(lambda name, question: float(question % 3 <= names.index(name) - 1 + question % 2))
        experiment.amend(1, 0.5)
        status = experiment.status()
    assert cli("experiment", "report", file, "--out", tmp_path / "r.html").status == 0
    page = BeautifulSoup((tmp_path / "r.html").read_text(encoding="utf-8"), "html.parser")
    text = " ".join(page.get_text().split())
    assert not page.find_all(["script", "link"]) and all(name in text for name in names)
    assert all(
        words in text for words in (status.claim, "full evaluation", "was added", "budget went from 500", "amended")
    )
    for picture in page.find_all("img", limit=2):
        drawing = ElementTree.fromstring(base64.b64decode(picture["src"].removeprefix("data:image/svg+xml;base64,")))
        assert names[1] in "".join(drawing.itertext())
    assert len(page.find_all("img")) == 2 and "Nothing is proven" in (tmp_path / "empty.html").read_text(
        encoding="utf-8"
    )
    assert "the experiment itself" in cli("experiment", "report", file, "--out", file).err


@pytest.mark.parametrize(
    "problem",
    [
        cx.Problem("gaussian", arms=3, objectives=2, variances=1, query=cx.Pareto()),
        cx.instances.poiani_5x2().problem,
        cx.Problem("gaussian", arms=2, estimate_variances=True),
    ],
    ids=["pareto", "fidelities", "unbounded"],
)
@pytest.mark.long
def test_any_experiment_has_a_report(problem, tmp_path):
    experiment, rng = cx.Experiment(problem, 30), np.random.default_rng(0)
    status = experiment.run(lambda *_: None if rng.random() < 0.2 else rng.normal(size=problem.model.reward_shape))
    experiment.report(tmp_path / "r.html")
    assert status.claim in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_a_query_about_prices_warns_if_those_are_not_what_was_paid():
    for costs, words in (([1, 0.1], "b has cost more a trial than a"), (1, "all the arms have one price")):
        experiment = pool("ab", 100, costs=costs, query=cx.CheapestGood(0.4))
        status = experiment.run(lambda name, question: {"reward": 0.5, "cost": {"a": 0.01, "b": 5}[name]}, 20)
        assert status.proven and words in status.warnings[0]


def test_questions_that_hold_code_come_back_as_they_were_asked(tmp_path):
    questions = [f'Mend this:\n```c\nint a = {i};\nint b;\nputs("a|b");\nreturn a;\n```\nThanks' for i in range(9)]
    experiment = cx.Experiment(cx.Problem("bounded", arms=2, questions=questions), 100)
    asked = pd.DataFrame(experiment.ask(6))
    assert set(asked["question"]) <= set(questions)
    asked.rename(columns={"number": "trial"}).assign(reward=0.5).to_csv(tmp_path / "told.csv", index=False)
    experiment.tell_table(tmp_path / "told.csv")
    assert experiment.pending() == []
