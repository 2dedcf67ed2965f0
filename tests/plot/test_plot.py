"""The figures draw the right numbers, from results in any form."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import cajax as cx

PAIR = cx.make_instance("gaussian", means=[1, 0], variances=1, costs=[1, 4], names=["$x_$", "_b"])
DELTAS = [0.1, 1e-2, 1e-3, 1e-4, 1e-5]


@pytest.fixture(autouse=True)
def drawn():
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()  # raises if a name is read as mathematics
    plt.close("all")


@pytest.fixture(scope="module")
def forms(tmp_path_factory):
    folder, stops = tmp_path_factory.mktemp("sweep"), [cx.GLRHeuristic(delta) for delta in DELTAS]
    table = cx.Sweep({"pair": PAIR}, [cx.PAN()], stops, replicates=90, shard=40, checkpoints=12).run(folder)
    runs = [cx.simulate(PAIR, cx.PAN(), stop, replicates=90, checkpoints=12) for stop in stops]
    return {"runs": runs, "table": table, "folder": folder}


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize("form", ["runs", "table", "folder"])
def test_the_four_figures(forms, form):
    results, runs = forms[form], forms["runs"]
    labels = [f"pan, delta {delta:g}" for delta in DELTAS]
    assert [text.split(":")[0] for text in legend(cx.plot.budgets(results))] == labels
    assert legend(cx.plot.error_against_budget(results)) == labels

    means, bound = cx.plot.budget_against_delta(results).lines
    np.testing.assert_allclose(means.get_xydata(), np.c_[-np.log(DELTAS), [each.budget.mean() for each in runs]])
    assert bound.get_ydata()[0] == pytest.approx(18 * 0.8 * np.log(9), rel=1e-3)  # kl(0.1, 0.9) / rate

    panels = cx.plot.shares_over_time(results)
    first, optimum, _, _ = panels[-1].lines
    assert [panel.get_title() for panel in panels] == labels and len(legend(panels[0])) == 2
    assert optimum.get_ydata()[0] == pytest.approx(1 / 3, abs=1e-3)
    assert first.get_ydata()[0] == pytest.approx(1 / 5) and first.get_ydata()[-1] == pytest.approx(1 / 3, abs=0.05)


def test_rows_of_a_table_and_a_table_read_without_cajax(forms):
    table = forms["table"]
    assert len(cx.plot.shares_over_time(table[table["delta"] == 0.1], spend=False).lines) == 4
    bare = pd.read_parquet(forms["folder"])
    with pytest.warns(cx.Note, match="optimum="):
        assert len(cx.plot.budget_against_delta(bare).lines) == 1
    assert len(cx.plot.budget_against_delta(bare, cx.optimal_allocation(PAIR)).lines) == 2
    with pytest.raises(cx.InputError, match="checkpoints="):
        cx.plot.shares_over_time(table.drop(columns="curve_budget"))
    with pytest.raises(cx.InputError, match="'problem'"):
        cx.plot.budgets(cx.compare(table).drop(columns="problem"))


def test_the_error_of_equal_pulls_is_the_normal_tail():
    options, counts = {"replicates": 20_000, "stop": cx.FixedBudget()}, np.array([1, 2, 4, 8])
    anytime = cx.simulate(PAIR, cx.Uniform(), max_budget=40, checkpoints=2 * counts, **options)
    separate = [cx.simulate(PAIR, cx.Uniform(), max_budget=5 * n, **options) for n in counts]
    for results in (anytime, separate):
        (line,) = cx.plot.error_against_budget(results).lines
        np.testing.assert_allclose(line.get_xydata(), np.c_[5 * counts, stats.norm.sf(np.sqrt(counts / 2))], rtol=0.12)


def test_a_rule_whose_delta_follows_the_stops_is_one_line():
    runs = [cx.simulate(PAIR, stop=cx.GLRHeuristic(delta), replicates=8) for delta in (0.01, 1e-5)]
    assert legend(cx.plot.budget_against_delta(runs)) == ["recommended", "lower bound"]


def test_a_count_of_checkpoints_covers_the_runs_as_they_turn_out():
    runs = cx.simulate(cx.instances.kanarios(), cx.PAN(), cx.GLRHeuristic(), checkpoints=30, threads=2)
    marks, curves = runs.curves.checkpoints, runs.curves
    assert len(marks) == 30 and marks[0] == 3 and 0.9 * runs.pulls.max() < marks[-1] <= runs.pulls.max()
    np.testing.assert_array_equal(np.isfinite(curves.budget), marks <= runs.pulls[:, None])
    np.testing.assert_array_equal(curves.correct, curves.answers == 0)
    assert 0.3 < curves.correct[:, 0].mean() < 0.8 and (curves.answers[:, -1] == runs.answers).mean() > 0.99


def test_colours_follow_the_rules_and_triangles_are_explained():
    instance, rules, stops = cx.instances.kanarios(), (cx.PAN(), cx.Uniform()), (cx.GLR(), cx.GLRHeuristic())
    runs = [cx.simulate(instance, rule, stop, replicates=8, max_budget=60) for stop in stops for rule in rules]
    ax = cx.plot.budget_against_delta(runs)
    looks = [(line.get_color(), line.get_linestyle()) for line in ax.lines[:4]]
    assert looks == [("C0", "-"), ("C1", "-"), ("C0", "--"), ("C1", "--")]
    assert "too low: some runs hit the cap" in [text.get_text() for text in ax.get_legend().get_texts()]
