import dataclasses
import json
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from scipy import stats

import cajax as cx
from cajax._results.summary import median_interval

NAMES = ("=1+1", "$x_$")


def made(budgets, status, **fields):
    size = len(budgets)
    runs = cx.Runs(
        rule="$^$",
        names=NAMES,
        replicate=np.arange(size),
        status=np.array(status),
        counts=np.c_[budgets, np.zeros(size)].astype(np.int32),
        costs=np.ones((size, 2)),
        answers=np.zeros(size, np.int32),
        correct=np.ones(size, bool),
        settings={"max_budget": 100, "compile_seconds": 0, "run_seconds": 0},
    )
    return dataclasses.replace(runs, **fields)


def with_curves():
    curve = np.array([[1.0, 2, np.nan], [3, 4, 5]])
    curves = cx.Curves(np.array([2, 4, 8]), curve, curve / 2, -curve, np.stack([curve, curve], -1))
    return made([10, 100], ["stopped", "censored"], curves=curves, answers=np.array([[True, False], [True, True]]))


def test_summaries_respect_censoring():
    summary = made([10, 20, 30, 100, 100], 3 * ["stopped"] + 2 * ["censored"]).summary()
    assert (summary.median_budget, summary.censored_share, summary.p90_budget, summary.mean_budget) == (
        30,
        0.4,
        None,
        52,
    )
    assert "> 100" in str(summary) and "at least 52" in str(summary)
    assert made([10, 100], ["stopped", "censored"]).summary().median_budget is None


def test_no_errors_seen_is_not_zero_percent():
    assert "0 (95% bound 0.3%)" in str(made([1] * 1000, ["stopped"] * 1000).summary())


def test_errors_are_wrong_stops_and_failures_have_no_budget():
    summary = made([10, 100, 1, 10], ["stopped", "censored", "failed", "stopped"], correct=np.arange(4) == 3).summary()
    assert (summary.error_share, summary.failed_share, summary.mean_budget) == (0.25, 0.25, 40)
    assert json.loads(json.dumps(made([1], ["failed"]).summary().to_dict(), allow_nan=False))["mean_budget"] is None


@pytest.mark.parametrize("size", [3, 6, 20, 1000])
def test_the_median_interval_is_the_binomial_one(size):
    expected = stats.quantile_test(np.arange(1.0, size + 1)).confidence_interval(0.95)
    assert median_interval(np.arange(1.0, size + 1)) == ((0, None) if size < 6 else tuple(expected))


def test_the_frame_has_a_row_for_each_replicate():
    frame = with_curves().to_frame()
    assert frame["answer"].tolist() == [[0], [0, 1]] and frame["pulls[=1+1]"].tolist() == [10, 100]


def test_saved_runs_load_whole_and_are_plain_parquet(tmp_path):
    runs = cx.simulate(
        cx.make_instance("bernoulli", means=[0.9, 0.1, 0.5], query=cx.TopM(2)), replicates=3, checkpoints=4
    )
    runs.save(tmp_path / "runs.parquet")
    np.testing.assert_equal(dataclasses.asdict(cx.load_runs(tmp_path / "runs.parquet")), dataclasses.asdict(runs))
    table = pq.read_table(tmp_path / "runs.parquet")
    assert json.loads(table.schema.metadata[b"cajax"])["definition"]["means"] == [0.9, 0.1, 0.5]
    assert table["budget"].to_pylist() == runs.counts.sum(1).tolist() and table["answer"].to_pylist() == [[1, 0, 1]] * 3
    assert table["curve_answers"][0].as_py() == runs.curves.answers[0].ravel().tolist()


def test_format_1_still_opens():
    stored = cx.load_runs(Path(__file__).parents[1] / "data" / "runs-format-1.parquet")
    np.testing.assert_equal(dataclasses.asdict(stored), dataclasses.asdict(with_curves()))


def test_other_files_are_refused_by_cause(tmp_path):
    path = tmp_path / "runs.parquet"
    with_curves().save(path)
    pq.write_table(pq.read_table(path).replace_schema_metadata({"cajax": '{"format": 99}'}), path)
    with pytest.raises(cx.InputError, match="upgrade"):
        cx.load_runs(path)
    pd.DataFrame({"a": [1]}).to_parquet(path)
    with pytest.raises(cx.InputError, match="not one of cajax"):
        cx.load_runs(path)


def test_plots_draw_the_data_and_keep_names_as_text():
    runs, best = with_curves(), cx.Allocation(0.5, 0.5, np.array([0.5, 0.5]), np.array([0.5, 0.5]), 0)
    figure, (first, second, third) = plt.subplots(3)
    assert cx.plot.budgets(runs, ax=first).lines[0].get_xydata().tolist() == [[10, 0], [10, 0.5], [100, 0.5]]
    assert [bar.get_width() for bar in cx.plot.allocation(runs, best, ax=second).patches] == [1, 0]
    curve, slope = cx.plot.posterior_error([runs], best, ax=third).lines
    assert curve.get_xydata().tolist() == [[2, -2], [3, -3]] and slope.get_xydata()[-1].tolist() == [3, -1.5]
    figure.canvas.draw()  # raises if a name is read as mathematics
    plt.close(figure)
