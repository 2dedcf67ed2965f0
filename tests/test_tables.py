"""Tables as problems, and plans."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest

import cajax as cx
from cajax._plan.scenarios import with_gaps_scaled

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
        ("name,mean\na,0.1\nb,0.2", "no column 'cost'"),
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


@pytest.mark.slow
def test_a_scenario_scales_the_gaps_from_the_best_mean_or_from_the_level():
    for query, expected in [(cx.BestArm(), [0.8, 0.7, 0.5]), (cx.Threshold(0.4), [0.6, 0.5, 0.3])]:
        instance = cx.make_instance("bernoulli", means=[0.8, 0.6, 0.2], query=query)
        np.testing.assert_allclose(with_gaps_scaled(instance, 0.5).theta, expected)


def test_a_plan_is_the_simulation_in_plain_words(cli, tmp_path):
    (tmp_path / "arms.csv").write_text("name,mean,cost\n$x_$,0.7,1\n=1+1,0.5,9\nc,0.1,30\n")
    arguments = "plan", tmp_path / "arms.csv", "--budget", 4000, "--replicates", 60, "--out", tmp_path / "plan.svg"
    plan = cli(*arguments, "--json").json
    runs = cx.simulate(cx.load_instance(tmp_path / "arms.csv"), replicates=60)
    assert (plan["median_cost"], plan["answer"]) == (runs.summary().median_budget, "$x_$")
    assert 0 < plan["chance_within_budget"] == (runs.budget <= 4000).mean() < 1 and 0.5 < plan["saving"] < 1
    assert 3 < plan["scenarios"]["gaps half as wide"]["median_cost"] / plan["median_cost"] < 6
    assert "one time in ten" in " ".join(cli(*arguments).out.split())
    assert "<!-- $x_$ -->" in (tmp_path / "plan.svg").read_text()
    nearly_free = cx.make_instance("bounded", means=[0.1, 0.7, 0.5], costs=[1e-8, 1, 9])
    assert cx.plan(nearly_free, budget=1e5, replicates=60).to_dict()["chance_within_budget"] == 1
