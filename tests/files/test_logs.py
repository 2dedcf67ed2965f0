"""The logs of real tools, made by data/logs/sources/make.sh, give the means that those tools report."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cajax as cx

LOGS = Path(__file__).parents[1] / "data" / "logs"
pytestmark = pytest.mark.filterwarnings("ignore::cajax.Note")


def means(*arguments, **options):
    return cx.read_scores(*arguments, **options).groupby("name")["reward"].mean().to_dict()


@pytest.mark.slow
def test_inspect(tmp_path):
    inspect = pytest.importorskip("inspect_ai.log")
    logs = [inspect.read_eval_log(path) for path in sorted((LOGS / "inspect").iterdir())]
    for place, scorer in enumerate(("match", "includes")):
        reported = {log.eval.model: log.results.scores[place].metrics["accuracy"].value for log in logs}
        assert means(LOGS / "inspect", metric=scorer) == pytest.approx(reported)
    with pytest.raises(cx.InputError, match="--metric among: match, includes"):
        cx.read_scores(LOGS / "inspect")
    with pytest.warns(cx.Note, match="only the 5 questions that every arm has"):
        instance = cx.load_instance(LOGS / "inspect", pool=True, metric="match")
    assert instance.problem.prices.tolist() == pytest.approx([0.008, 0.016])  # for both epochs
    assert len(cx.load_problem(LOGS / "inspect", pool=True, metric="match").questions) == 6

    log = logs[0]  # with the best epoch in place of the mean, as the task may ask
    log.eval.config.epochs_reducer, log.reductions = ["max"], log.reductions[:1]
    for sample in log.reductions[0].samples:
        sample.value = float(sample.value > 0)
    inspect.write_eval_log(log, tmp_path / "max.eval")
    assert means(tmp_path / "max.eval")[log.eval.model] == np.mean([each.value for each in log.reductions[0].samples])


@pytest.mark.parametrize(
    ("task", "metric", "filter"),
    [
        ("pick", "acc", "none"),
        ("pick", "acc_norm", "none"),
        ("say", "exact_match", "strict"),
        ("say", "exact_match", "digits"),
    ],
)
def test_the_harness(task, metric, filter):
    summaries = [json.loads(path.read_text()) for path in LOGS.glob("lm-eval/*/results_*")]
    reported = {each["model_name"]: each["results"][task][f"{metric},{filter}"] for each in summaries}
    assert means(str(LOGS / f"lm-eval/*/samples_{task}_*"), metric=metric, filter=filter) == pytest.approx(reported)


def test_several_tasks_keep_their_questions_apart_and_a_choice_is_asked_for(cli, tmp_path):
    new = (
        "experiment",
        "new",
        tmp_path / "e.db",
        LOGS / "lm-eval",
        "--pool",
        "--budget",
        1,
        "--metric",
        "acc,exact_match",
    )
    assert "--filter among: strict, digits" in cli(*new).err
    assert cli(*new, "--filter", "strict", "--json").json["names"] == ["dummy-1", "dummy-2"]
    for task in ("pick", "say"):
        files = LOGS.glob(f"lm-eval/*/samples_{task}_*")
        assert cli("experiment", "record", tmp_path / "e.db", *files, "--json").json["recorded"] == 12
    with cx.Experiment.open(tmp_path / "e.db") as experiment:
        assert experiment.status().answer == "dummy-2" and experiment.problem.questions[5:7] == ("pick/5", "say/0")


@pytest.mark.parametrize("form", ["promptfoo.json", "promptfoo.jsonl", "promptfoo.json*"])
def test_promptfoo(form):
    reported = {
        each["provider"]: each["metrics"]
        for each in json.loads((LOGS / "promptfoo.json").read_text())["results"]["prompts"]
    }
    with pytest.warns(cx.Note, match="2 calls ended in an error"):
        scores = cx.read_scores(LOGS / form)
    assert list(scores) == ["name", "question", "reward", "cost"] and len(scores) == 10
    for name, own in reported.items():
        assert scores.query("name == @name")["cost"].sum() == pytest.approx(own["cost"])
        assert means(LOGS / form)[name] == own["testPassCount"] / 10
        assert means(LOGS / form, metric="score")[name] == own["score"] / 10
        assert (
            means(LOGS / form, metric="has_a")[name] == own["namedScores"]["has_a"] / own["namedScoresCount"]["has_a"]
        )


def test_two_runs_of_one_name_are_refused_unless_they_are_named(tmp_path):
    one, other = sorted(LOGS.glob("lm-eval/*/samples_pick_*"))
    copies = [shutil.copy(path, tmp_path) for path in (one, other)]
    with pytest.raises(cx.InputError, match="differ on the score"):
        cx.read_scores(copies, metric="acc")
    assert list(means({"old": copies[0], "new": copies[1]}, metric="acc")) == ["new", "old"]


@pytest.mark.parametrize(
    ("content", "words"), [("{", "damaged"), ('{"results": {}}', "--log_samples"), ("[]", "is no log")]
)
def test_other_json_is_refused(content, words, tmp_path):
    (tmp_path / "x.json").write_text(content)
    with pytest.raises(cx.InputError, match=words):
        cx.read_scores(tmp_path / "x.json")


ROWS = pd.DataFrame({"name": list("aabb"), "question": ["p", "q"] * 2, "reward": [1, 0.5, 0, 0.25]})
ACROSS = ROWS.pivot(index="question", columns="name", values="reward").reset_index()
EPOCHS = pd.concat([ROWS.assign(reward=[1, 1, 0, 0.5], Epoch=1), ROWS.assign(reward=[1, 0, 0, 0], Epoch=2)])


@pytest.mark.parametrize(
    ("tables", "options"),
    [
        (EPOCHS, {}),
        (EPOCHS.pivot(index=["question", "Epoch"], columns="name", values="reward").reset_index(), {}),
        (pd.concat([ROWS.assign(filter="strict"), ROWS.assign(filter="loose", reward=1)]), {"filter": "strict"}),
        (pd.concat([ROWS.assign(Metric="f1", reward=7), ROWS.assign(Metric="acc")]), {"metric": "acc"}),
        (pd.concat([ROWS, ROWS.assign(question="r", reward=None)[::2]]), {}),
        (ACROSS, {}),
        (ROWS.assign(f1=ROWS["reward"], reward=0), {"metric": "f1"}),
        (EPOCHS.rename(columns={"Epoch": "seed"}), {}),
        (ACROSS.assign(weight=[1, 2]), {}),
        (ROWS.pivot(index="name", columns="question", values="reward").rename_axis("Model"), {}),
        ([ROWS[:2], ROWS[2:], ROWS[:1]], {}),
        ({name: own.drop(columns="name") for name, own in ROWS.groupby("name")}, {}),
    ],
)
def test_tables_in_every_form_give_the_same_scores(tables, options):
    scores = cx.read_scores(tables, **options).sort_values(["name", "question"], ignore_index=True)
    assert scores[list(ROWS)].to_dict() == ROWS.to_dict() and scores["cost"].isna().all()


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (pd.concat([ROWS.assign(filter="strict"), ROWS.assign(filter="loose")]), "--filter among: strict, loose"),
        (pd.concat([EPOCHS, EPOCHS[:1]]), "twice in one epoch"),
        (EPOCHS.assign(run=["base"] * 4 + ["tuned"] * 4).drop(columns="Epoch"), "this question twice"),
        (ACROSS.assign(a_cost=0.1), "'a_cost' does not look like scores"),
        (ROWS.assign(weight=[1, 2, 1, 3]), "a question has one"),
        (ROWS.assign(weight=[1, 0, 1, 0]), "must be positive"),
        (ACROSS.assign(mean=0.4), "'mean' among its arms"),
        (ROWS.assign(cost=[1, 1, None, None]), "no costs of 'b'"),
    ],
)
def test_a_doubtful_table_is_refused(table, words):
    with pytest.raises(cx.InputError, match=words):
        cx.load_instance(table, pool=True)


def test_ids_that_pandas_has_made_floats_are_the_same_questions():
    whole = ROWS.assign(question=[1, 2] * 2)
    floats = whole.astype({"question": float})
    pd.testing.assert_frame_equal(cx.read_scores([whole[:2], floats[2:]]), cx.read_scores(whole))
    assert cx.Experiment(whole, 9, pool=True).record(floats) == 4
    assert cx.Experiment(floats, 9, pool=True).record(floats) == 4
    sections = ROWS.assign(question=["1.0", "1.1"] * 2)
    assert set(cx.read_scores([whole[:2], sections[2:]])["question"]) == {"1", "2", "1.0", "1.1"}


def test_nothing_is_merged_or_lost_in_silence(tmp_path):
    tasks = pd.concat([ROWS.assign(task="x"), ROWS.assign(task="y")])
    assert cx.load_problem(tasks, pool=True).questions == ("x/p", "x/q", "y/p", "y/q")
    ACROSS.to_csv(tmp_path / "indexed.csv")
    assert means(tmp_path / "indexed.csv") == means(ROWS) and means(ROWS.assign(reward=list("CICC"))) == {
        "a": 0.5,
        "b": 1,
    }
    with pytest.raises(cx.InputError, match="'b' has no scores for the metric 'acc'"):
        cx.read_scores(ROWS.assign(metric=["acc", "acc", "f1", "f1"]), metric="acc")

    experiment = cx.Experiment(
        str(LOGS / "lm-eval/*/samples_pick_*"), 9, pool=True, metric="acc,exact_match", filter="strict"
    )
    experiment.record(str(LOGS / "lm-eval/dummy-1/samples_pick_*"))
    with pytest.raises(cx.InputError, match="of the task 'say', and the earlier ones of 'pick'"):
        experiment.record(str(LOGS / "lm-eval/dummy-2/samples_say_*"))


def test_record_takes_percentages_as_new_did_and_says_when_it_does_not():
    percent = ROWS.assign(reward=100 * ROWS["reward"])
    experiment = cx.Experiment(percent, 9, pool=True, percent=True)
    experiment.record(percent[:2])
    with pytest.warns(cx.Note, match="read as they stand"):
        experiment.record(ROWS[2:])
    assert experiment.status().arms["mean"].to_dict() == means(ROWS)
