"""Tables as problems, and plans."""

import json
import re
import shlex

import numpy as np
import openpyxl
import pandas as pd
import pytest

import cajax as cx
from cajax._files import cells
from cajax._files.problems import parse_problem, problem_table
from cajax._plan.forecast import with_gaps_scaled

pytestmark = pytest.mark.filterwarnings("ignore::cajax.Note")

CLEAN = "name,mean,cost\nsmall,0.5,0.25\nNA,0.75,1234.5\n"
MESSY = "Model,Runs,Score %,Total price\na,10,35.5,2\nb,10,60,0\nb,20,80,8\nc,10,20,\n"


@pytest.fixture
def load(tmp_path):
    def read(text, **options):
        (tmp_path / "arms.csv").write_bytes(text.encode())
        return cx.load_instance(tmp_path / "arms.csv", **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "name,mean,cost\nsmall,\uff15\uff10\uff05,\uff10\uff0e25\nNA,75%,\uff11\uff12\uff13\uff14.\uff15\n",
        "\ufeffName , MEAN,Cost,\r\n small ,0.5,0.25,\r\n,,,\r\n\r\nNA,0.75,1234.5,\r\n",
        "Prices, December\n\nname;mean;cost\nsmall;0,5;0,25\nNA;0,75;1.234,5\n",
        "sep=\t\ncost\tnote\tname\tmean\n0.25\tx, y\tsmall\t5e-1\n1234.5\t\tNA\t.75\n",
        'name,mean,cost\nsmall,50%,$0.25\nname,mean,cost\nNA,75 %,"$1,234.50"\n',
    ],
)
def test_a_file_as_people_save_it(load, text):
    instance = load(text)
    assert instance.problem.names == ("small", "NA") and instance.problem.model.family.name == "bounded"
    assert (instance.theta.tolist(), instance.problem.prices.tolist()) == ([0.5, 0.75], [0.25, 1234.5])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CLEAN + 'x,0.1,"1,234"', "not clearly a number.*row 4"),
        ("name;mean;cost\na;0,5;0,5\nb;0,2;1.234", "not clearly a number.*row 3"),
        (CLEAN + "x,0.1,-1", "negative.*row 4"),
        (CLEAN + "x,,1", "mean is blank.*row 4"),
        (CLEAN + "x,1.5,1", r"from 0 to 1.*row 4 \('1.5'\)"),
        (CLEAN + ",0.1,1", "name is blank.*row 4"),
        (CLEAN + "x, y,0.1,1", "row 4 has more cells"),
        (CLEAN + "Total,0.6,1234.75", "summary"),
        ("name,mean,cost,Cost\na,0.1,1,2\nb,0.2,1,2", "2 columns called"),
        ("name,mean,cost\na,500,1\nb,-3,1", "--variance"),
        ("name,mean,cost\n", "no rows"),
        ("name,mean,price\na,0.1,1\nb,0.2,2", "no column 'cost'"),
        ("name,reward,cost\na,5,1\na,7,1\nb,3,1", "two different rewards.*row 4"),
        ("name;mean;cost\na;0,62;950\nb;0,71;1.200", "not clearly a number.*row 3"),
        ("name,mean,cost\na,0.5%,1\nb,0.7,1", "has % in other rows.*row 3"),
        ("name,mean,cost,variance\na,62%,1,25\nb,70%,1,25", "add: --percent"),
        ("name,mean,cost\na,0.5,$2\nb,0.7,¥300", "currency.*row 3"),
        (CLEAN + '"x,0.1,1\n"y,0.2,1', "stray quote"),
        ("", "no columns"),
    ],
)
def test_a_doubtful_file_is_refused_by_row(load, text, words):
    with pytest.raises(cx.InputError, match=words):
        load(text)


def test_one_message_names_every_fault_and_the_options_that_mend_them(cli, tmp_path):
    (tmp_path / "arms.csv").write_text(MESSY)
    refused = cli("solve", tmp_path / "arms.csv")
    assert refused.status == 2
    for fault in (r"zero.*row 3 \('b'\)", r"blank: row 5 \('c'\)", r"repeated.*row 3 \('b'\), row 4"):
        assert re.search(fault, refused.err)
    mended = cli("solve", tmp_path / "arms.csv", "--json", *shlex.split(refused.err.split("add: ")[1]))
    same = cx.make_instance("bernoulli", means=[0.355, 0.8], costs=[0.2, 0.4])
    assert mended.json["rate"] == pytest.approx(cx.optimal_allocation(same).rate)
    assert "left out the rows with no price: row 3" in mended.err


def test_pilot_data_gives_means_costs_and_variances_to_estimate():
    pilot = pd.DataFrame({"name": list("ababa"), "reward": [1, 10, 2, 14, 6], "cost": [1, 2, 1, 4, 1]})
    with pytest.warns(UserWarning, match="has to estimate"):
        instance = cx.load_instance(pilot)
    np.testing.assert_array_equal([instance.theta, instance.problem.prices], [[3, 12], [1, 3]])
    np.testing.assert_array_equal(instance.problem.model.variances, [7, 8])
    assert type(instance.problem.model).__name__ == "UnknownVariance"


def test_a_skipped_row_needs_nothing_else_and_rewards_may_be_true_or_false(load):
    instance = load("name,reward,cost\na,TRUE,1\nb,,\na,false,1\nc,True,2", unpriced="skip")
    assert (instance.problem.names, instance.theta.tolist()) == (("a", "c"), [0.5, 1])


def test_percentages_scale_variances_too(load):
    instance = load("name,mean,cost,variance\na,50,1,100\nb,70,1,400", percent=True, query="best-arm:direction=min")
    np.testing.assert_allclose([instance.theta, instance.problem.model.variances], [[0.5, 0.7], [0.01, 0.04]])
    assert instance.answer == 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(("name", "price"), [("é", "2"), ("a", "£2"), ("€", "2\xa0€"), ("Müller “ß”", "2 €")])
def test_text_is_decoded_as_excel_saves_it(tmp_path, encoding, name, price):
    (tmp_path / "arms.txt").write_bytes(f"name\tcost\r\n{name}\t{price}\r\nb\t3\r\n".encode(encoding))
    problem = cx.load_problem(tmp_path / "arms.txt", family="bounded")
    assert (problem.names, problem.prices.tolist()) == ((name, "b"), [2, 3])


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_is_read_from_the_sheet_with_the_table_and_its_numbers_are_never_doubted(tmp_path):
    rows = [["Prices"], [], [None, "name", "mean", "cost"], [None, 7, "0,5", 950], [None, "é", "0,75", 1.125]]
    instance = cx.load_instance(workbook(tmp_path / "a.xlsx", about=[["made", "today"]], arms=rows))
    assert instance.problem.names == ("7", "é")
    assert (instance.theta.tolist(), instance.problem.prices.tolist()) == ([0.5, 0.75], [950, 1.125])
    with pytest.warns(cx.Note, match="read the sheet 'new', and not 'old'"):
        cx.load_instance(workbook(tmp_path / "a.xlsx", new=rows, old=rows))
    with pytest.raises(cx.InputError, match=r"not clearly a number.*row 6"):
        cx.load_instance(workbook(tmp_path / "a.xlsx", arms=[*rows[:4], [], [None, "c", 0.1, "1.200"]]))


@pytest.mark.parametrize(
    ("limit", "words"), [("MAX_COLUMNS", "columns"), ("MAX_CELLS", "cells"), ("MAX_UNPACKED", "unp")]
)
def test_a_workbook_has_the_limits_of_a_file(tmp_path, monkeypatch, limit, words):
    path = workbook(tmp_path / "a.xlsx", arms=[["name", "mean", "cost"], ["a", 0.1, 1], ["b", 0.2, 1]])
    monkeypatch.setattr(cells, limit, 2)
    with pytest.raises(cx.InputError, match=words):
        cx.load_instance(path)


@pytest.mark.parametrize("column", range(3))
def test_a_formula_with_no_saved_value_is_refused_where_it_is_read(tmp_path, column):
    def saved(*rows):
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append([*row, "=1+1"])  # which no one reads
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    def with_formula(row):
        return [*row[:column], "=1/2", *row[column + 1 :]]

    arms, experiment = [["name", "mean", "cost"], ["a", 0.2, 1]], cx.Experiment(cx.Problem("bounded", arms=2), 10)
    assert cx.load_instance(saved(*arms, ["b", 0.5, 2], [None] * 3)).problem.arms == 2
    assert cx.load_problem(saved(*arms, ["b", "=1/2", 2])).arms == 2
    with pytest.raises(cx.InputError, match=f"{arms[0][column]} in row 3 is a formula with no saved value"):
        cx.load_instance(saved(*arms, with_formula(["b", 0.5, 2])))
    with pytest.raises(cx.InputError, match="formula with no saved value"):
        experiment.tell_table(saved(["trial", "reward", "cost"], with_formula([experiment.ask()[0].number, 1, 3])))


def test_mac_roman_is_read_without_asking_a_detector(tmp_path, monkeypatch):
    monkeypatch.setattr("bs4.dammit._chardet_dammit", lambda _: "koi8-r")
    (tmp_path / "arms.csv").write_bytes("name,mean,cost\rcrème,0.5,1\rcafé,0.2,1\r".encode("mac_roman"))
    assert cx.load_instance(tmp_path / "arms.csv").problem.names == ("crème", "café")


def test_json_lines_are_a_table(tmp_path):
    rows = [{"name": 1, "reward": True, "cost": 1.125}, {"cost": 950, "name": 2, "reward": "FAIL", "log": {"a": [1]}}]
    (tmp_path / "a.jsonl").write_text("\n\n".join(map(json.dumps, rows)))
    instance = cx.load_instance(tmp_path / "a.jsonl")
    assert instance.problem.names == ("1", "2")
    assert (instance.theta.tolist(), instance.problem.prices.tolist()) == ([1, 0], [1.125, 950])


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.xlsx", CLEAN, "not a valid workbook"),
        ("a.xls", CLEAN, "save it as .xlsx"),
        ("a.csv", "PK\3\4\0\0,", "not plain text"),
        ("a.ndjson", '{"name": "a"}\n{"name": ', "line 2 is not valid JSON"),
        ("a.jsonl", "[1, 2]", "line 1 must be one object"),
        ("a.jsonl", "", "no rows"),
        ("a.jsonl", '{"name": "a", "mean": 0.1, "cost": 1}\n\n{"name": "b", "cost": 1}', "mean is blank.*row 3"),
    ],
)
def test_a_file_that_is_not_what_its_name_says_is_refused(tmp_path, name, content, words):
    (tmp_path / name).write_text(content)
    with pytest.raises(cx.InputError, match=words):
        cx.load_instance(tmp_path / name)


@pytest.mark.parametrize(
    ("rows", "prices"),
    [
        ("a;0;950 €\nb;1;1.200 €", None),
        ("a;0.5;950 €\nb;0.6;1.200 €", None),
        ("a;0.5;950\nb;0.6;1.200", None),
        ("a;50%;2.500\nb;60%;1.200", None),
        ("a\t0\t980\nb\t1\t1.020", None),
        ("a,0,980\nb,1,1.020", None),
        ("a,0.5,950 €\nb,0.6,1.200 €", None),
        ('a,"50,5 %",2.500\nb,60%,1.200', None),
        ('"1,2",0.5,950\nb,0.6,"1,200"', None),
        ("a,0,2\nb,1,1.200", [2, 1.2]),
        ("a,0.5,950\nb,0.6,1.200", [950, 1.2]),
        ("a;0;0.036\nb;1;1.200", [0.036, 1.2]),
        ("a\t0.5\t2.500\nb\t0.6\t1.200", [2.5, 1.2]),
        ("a;0,5;2,500\nb;0,6;1,200", [2.5, 1.2]),
        ("a;0;1.000.000\nb;1;1.200", [1e6, 1200]),
        ("a;0;950\nb;1;1 200", [950, 1200]),
        ("a;0;9.500E+02\nb;1;1.200E+03", [950, 1200]),
    ],
)
def test_a_number_that_can_be_read_two_ways_is_never_guessed(load, rows, prices):
    text = max(";\t,", key=lambda mark: mark in rows).join(["name", "mean", "cost"]) + "\n" + rows
    if prices is None:
        with pytest.raises(cx.InputError, match=r"cost is not clearly a number.*row 3"):
            load(text)
    else:
        assert load(text).problem.prices.tolist() == prices


def test_the_refusal_names_the_flag_that_settles_it(load):
    text = "name;mean;cost\na;0;950\nb;1;1.200"
    with pytest.raises(cx.InputError, match="--decimal point or --decimal comma"):
        load(text)
    assert [load(text, decimal=mark).problem.prices[1] for mark in ("point", "comma")] == [1.2, 1200]


def test_the_numbers_of_a_dataframe_are_never_doubted_but_rewards_in_a_file_are(load):
    frame = pd.DataFrame({"name": ["a", "b"], "mean": ["0,5", "0,6"], "cost": np.array([980, 1.025], object)})
    assert cx.load_instance(frame).problem.prices.tolist() == [980, 1.025]
    with pytest.raises(cx.InputError, match=r"reward is not clearly a number.*row 4.*row 5"):
        load("name;reward;cost\na;980;1\na;990;1\nb;1.020;1\nb;1.030;1")


@pytest.mark.parametrize(
    "rows", ["a,10000,400,1\nb,2000,1200,1", 'a,"10,000",400,1\nb,"2,000","1,200",1', "a,10.000,400,1\nb,2.000,1.200,1"]
)
def test_counts_give_bernoulli_means_once_their_columns_are_named(load, rows):
    with pytest.raises(cx.InputError, match=r"add: --successes-column conversions --trials-column visitors$"):
        load("name,visitors,conversions,cost\n" + rows)
    columns = {"trials_column": "visitors", "successes_column": "conversions"}
    named = load("name,visitors,conversions,cost\n" + rows, **columns, cost_per="visitors")
    for instance in (named, load("name,Trials,Successes,cost\n" + rows)):
        assert (instance.theta.tolist(), instance.problem.model.family.name) == ([0.04, 0.6], "bernoulli")
    assert named.problem.prices.tolist() == [1 / 10000, 1 / 2000]


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("b,10,11,1", "from 0 to trials.*row 3"),
        ("b,10,2.5,1", "from 0 to trials.*row 3"),
        ("b,10,,1", "from 0 to trials.*row 3"),
        ("b,0,0,1", "at least 1.*row 3"),
        ("b,100.000,40,1", "two ways.*row 3"),
    ],
)
def test_impossible_or_doubtful_counts_are_refused(load, row, words):
    with pytest.raises(cx.InputError, match=words):
        load("name,trials,successes,cost\na,10,1,1\n" + row)


def test_pass_and_fail_are_rewards_and_failed_still_cancels_a_trial(load, cli, tmp_path):
    for good, bad in (("PASS", "Fail"), ("Passed", "FAILED"), ("yes", "no")):
        assert load(f"name,reward,cost\na,{good},1\na,{bad},1\nb,{good},1").theta.tolist() == [0.5, 1]
    with pytest.raises(cx.InputError, match=r"cancels a trial.*row 3"):
        load("name,reward,cost\na,0.8,1\na,failed,1\nb,0.1,1")

    def tell(*rewards):
        (tmp_path / "told.csv").write_text("trial,reward\n" + "\n".join(map("{},{}".format, numbers, rewards)))
        return cli("experiment", "tell", tmp_path / "e.db", tmp_path / "told.csv")

    with cx.Experiment(cx.Problem("bernoulli", arms=2), budget=9, path=tmp_path / "e.db") as experiment:
        numbers = [trial.number for trial in experiment.ask(3)]
    assert "write PASS or FAIL" in tell("passed", "failed", "passed").err  # or only successes would count
    assert tell("Pass", "FAIL", "failed").status == 0
    cli("experiment", "export", tmp_path / "e.db", "--out", tmp_path / "all.csv")
    told = pd.read_csv(tmp_path / "all.csv")
    assert (told["status"].tolist(), told["reward"][:2].tolist()) == (["done", "done", "cancelled"], [1, 0])


RATINGS = "name,mean,cost,variance\na,2,1,0.8\nb,4.5,1,0.4\n"


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("threshold:level=4", cx.Threshold(0.75)),
        ("top-m:m=1,epsilon=1", cx.TopM(1, 0.25)),
        (cx.BestArm(), cx.BestArm()),
    ],
)
def test_a_stated_range_rescales_means_variances_and_the_query_once(load, query, expected):
    instance = load(RATINGS, reward_range=(1, 5), query=query)
    assert instance.theta.tolist() == [0.25, 0.875]
    for problem in (instance.problem, parse_problem(json.loads(json.dumps(problem_table(instance.problem))))):
        assert (problem.reward_range, problem.model.family.name, problem.query) == ((1, 5), "bounded", expected)
        assert problem.model.spreads.tolist() == [0.05, 0.025]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"reward_range": "1,4"}, r"from 1 to 4.*row 3 \('4.5'\)"),
        ({"reward_range": "5,1"}, "from a lower score"),
        ({"reward_range": "1-5"}, "as in 1,5"),
        ({"reward_range": (1, 5), "family": "gaussian"}, "for bounded rewards"),
        ({"reward_range": (1, 5), "percent": True}, "not both"),
        ({"reward_range": (1, 5), "query": "threshold:level=0.5"}, "between 1 and 5, got 0.5"),
    ],
)
def test_a_range_that_does_not_fit_is_refused_on_its_own_scale(load, options, words):
    with pytest.raises(cx.InputError, match=words):
        load(RATINGS, **options)


def test_ratings_are_advised_to_state_their_range_and_are_shown_on_it(cli, tmp_path):
    (tmp_path / "arms.csv").write_text("name,mean,cost\na,3.2,1\nb,4.4,1\n")
    refused = cli("solve", tmp_path / "arms.csv").err
    assert refused.endswith("add: --reward-range 1,5\n") and "--percent" not in refused
    assert re.search(r"a +3.2 .*\nb +4.4 ", cli("solve", tmp_path / "arms.csv", "--reward-range", "1,5").out)


@pytest.mark.slow
def test_a_scenario_scales_the_gaps_from_the_best_mean_or_from_the_level():
    for query, expected in [(cx.BestArm(), [0.8, 0.7, 0.5]), (cx.Threshold(0.4), [0.6, 0.5, 0.3])]:
        instance = cx.make_instance("bernoulli", means=[0.8, 0.6, 0.2], query=query)
        np.testing.assert_allclose(with_gaps_scaled(instance, 0.5).theta, expected)


def test_a_plan_is_the_simulation_in_plain_words(cli, tmp_path):
    (tmp_path / "arms.csv").write_text("name,mean,cost\n$x_$,0.7,1\n=1+1,0.5,9\nc,0.1,30\n")
    arguments = "plan", tmp_path / "arms.csv", "--budget", 2300, "--replicates", 60, "--out", tmp_path / "plan.svg"
    plan = cli(*arguments, "--json").json
    runs = cx.simulate(cx.load_instance(tmp_path / "arms.csv"), cx.Race(), replicates=60)
    assert (plan["median_cost"], plan["answer"]) == (runs.summary().median_budget, "$x_$")
    assert 0 < plan["chance_within_budget"] == (runs.budget <= 2300).mean() < 1 and 0.5 < plan["saving"] < 1
    assert 3 < plan["scenarios"]["gaps half as wide"]["median_cost"] / plan["median_cost"] < 6
    assert "one time in ten" in " ".join(cli(*arguments).out.split())
    assert "<!-- $x_$ -->" in (tmp_path / "plan.svg").read_text()
    nearly_free = cx.make_instance("bounded", means=[0.1, 0.7, 0.5], costs=[1e-8, 1, 9])
    assert cx.plan(nearly_free, budget=1e5, replicates=60).to_dict()["chance_within_budget"] == 1


def test_a_matrix_with_no_names_does_not_take_its_costs_for_them(tmp_path):
    (path := tmp_path / "scores.csv").write_text("cost,q1,q2\n0.25,0.5,1\n1.5,0.75,0.25\n")
    with pytest.raises(cx.InputError, match="no column 'name'"):
        cx.load_instance(path, pool=True)


def test_the_header_shows_the_separator_though_another_mark_is_on_more_lines(tmp_path):
    (path := tmp_path / "arms.csv").write_text("Offers, March\nBy Sales, Berlin\nname;mean;cost\na;0,5;2\nb;0,25;3\n")
    assert cx.load_instance(path).theta.tolist() == [0.5, 0.25]
