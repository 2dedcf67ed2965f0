"""The replicates of one simulation."""

import dataclasses

import numpy as np
import pandas as pd
import pyarrow as pa

from cajax._problem.queries import plain
from cajax._results.storage import make_table, read_table, unflatten, write_table
from cajax._results.summary import Summary, mean_interval, median_interval, quantile, share_at_most
from cajax._types import FilePath, Record


@dataclasses.dataclass(frozen=True)
class Curves:
    """Each replicate at each checkpoint. The arrays are replicates by checkpoints.

    Attributes:
        checkpoints: the numbers of pulls.
        budget: the spend so far. Like the next three, it is NaN once the replicate has ended.
        rate: the true information for each unit spent so far, which the optimal rate bounds.
        log_posterior_error: the log of the posterior mass on the true answer's being wrong.
        pull_shares: with a last axis for the arms.
        answers: the answer that the replicate would give; once it has ended, its final one. None in files from 0.1.
        correct: whether that answer is right. None in files from 0.1.
    """

    checkpoints: np.ndarray
    budget: np.ndarray
    rate: np.ndarray
    log_posterior_error: np.ndarray
    pull_shares: np.ndarray
    answers: np.ndarray | None = None
    correct: np.ndarray | None = None


@dataclasses.dataclass(frozen=True, repr=False)
class Runs:
    """What `simulate` gives. Each array has the replicates along its first axis.

    Attributes:
        rule: the sampling rule's name, with the settings that are not its defaults; "race" if a pool's race chose.
        names: the arms'.
        replicate: each replicate's number.
        status: "stopped", "censored" at the budget cap, or "failed" with a number that is not finite.
        counts: each arm's pulls.
        costs: each arm's price; where costs are random, the mean of what its pulls cost.
        answers: the answer at the end.
        correct: whether it is right.
        settings: what was run, with what versions, on what engine and device, and for how long.
        curves: the checkpoints, if any were asked for.
        definition: the instance, with the keys of a problem file, from which plots find the optimum. It is None for a
            random instance, a model of your own, or one of over 100,000 numbers.
    """

    rule: str
    names: tuple[str, ...]
    replicate: np.ndarray
    status: np.ndarray
    counts: np.ndarray
    costs: np.ndarray
    answers: np.ndarray
    correct: np.ndarray
    settings: Record
    curves: Curves | None = None
    definition: Record | None = None

    @property
    def pulls(self) -> np.ndarray:
        """Each replicate's total."""
        return self.counts.sum(1, dtype=np.int64)

    @property
    def budget(self) -> np.ndarray:
        """What each replicate spent. The cap only trims rounding, as in 3 * 0.1 > 0.3."""
        return np.minimum(np.einsum("ra,ra->r", self.counts, self.costs), self.settings["max_budget"])

    @property
    def budget_to_stop(self) -> np.ndarray:
        """The sorted budgets of the runs that did not fail, infinite for those that were censored."""
        return np.sort(np.where(self.status == "censored", np.inf, self.budget)[self.status != "failed"])

    def to_frame(self) -> pd.DataFrame:
        """A row for each replicate, with a column `pulls[name]` for each arm."""
        answers = self.answers if self.answers.ndim == 1 else [plain(answer) for answer in self.answers]
        columns = {"rule": self.rule, "replicate": self.replicate, "status": self.status, "budget": self.budget}
        columns |= {"pulls": self.pulls, "answer": answers, "correct": self.correct}
        counts = pd.DataFrame(self.counts, columns=[f"pulls[{name}]" for name in self.names])
        return pd.concat([pd.DataFrame(columns), counts], axis=1)

    def summary(self) -> Summary:
        """Budgets, errors and shares over all replicates, with intervals. Print it for a table."""
        sound, size = self.status != "failed", len(self.status)
        budgets, spent = self.budget_to_stop, self.budget[sound]
        errors = int(((self.status == "stopped") & ~self.correct).sum())
        return Summary(
            rule=self.rule,
            replicates=size,
            max_budget=self.settings["max_budget"],
            median_budget=quantile(budgets, 0.5),
            median_interval=median_interval(budgets),
            p90_budget=quantile(budgets, 0.9),
            mean_budget=float(spent.mean()) if len(spent) else None,
            mean_interval=mean_interval(spent),
            censored_share=float((self.status == "censored").mean()),
            failed_share=float((~sound).mean()),
            error_share=errors / size,
            error_share_upper=share_at_most(errors, size),
            pull_shares=_mean_shares(self.counts[sound]),
            spend_shares=_mean_shares(self.counts[sound] * self.costs[sound]),
            total_pulls=int(self.pulls.sum()),
            compile_seconds=self.settings["compile_seconds"],
            run_seconds=self.settings["run_seconds"],
            engine=self.settings.get("engine", "xla"),  # 0.1 had no other
        )

    def save(self, path: FilePath) -> None:
        """Write a Parquet file, which `cajax.load_runs` and any Parquet reader can open."""
        write_table(runs_table(self), path)

    def __repr__(self) -> str:
        return f"<Runs: {len(self.status):,} replicates of {self.rule} on {len(self.names):,} arms>"


def runs_table(runs: Runs) -> pa.Table:
    columns = {"replicate": runs.replicate, "status": runs.status, "budget": runs.budget, "pulls": runs.pulls}
    columns |= {"correct": runs.correct, "answer": runs.answers[..., None].astype(np.int32)}
    columns |= {"counts": runs.counts, "costs": runs.costs}
    header: Record = {"rule": runs.rule, "names": runs.names, "settings": runs.settings, "definition": runs.definition}
    header |= {"answer_type": runs.answers.dtype.name, "answer_shape": runs.answers.shape[1:]}
    if runs.curves is not None:
        arrays = vars(runs.curves).copy()
        header["checkpoints"] = arrays.pop("checkpoints").tolist()
        if arrays["answers"] is not None:
            arrays["answers"] = arrays["answers"].astype(np.int32)
        columns |= {f"curve_{name}": array for name, array in arrays.items() if array is not None}
    return make_table(columns, header)


def load_runs(path: FilePath) -> Runs:
    """Read the runs that `Runs.save` wrote, or one shard of a sweep, from this release or an earlier one."""
    table, header = read_table(path)

    def answers(column: str, *outer: int) -> np.ndarray:
        return unflatten(table, column, *outer, *header["answer_shape"]).astype(header["answer_type"])

    curves = None
    if "checkpoints" in header:
        size, has_answers = len(header["checkpoints"]), "curve_answers" in table.column_names
        curves = Curves(
            checkpoints=np.array(header["checkpoints"]),
            budget=unflatten(table, "curve_budget", size),
            rate=unflatten(table, "curve_rate", size),
            log_posterior_error=unflatten(table, "curve_log_posterior_error", size),
            pull_shares=unflatten(table, "curve_pull_shares", size, -1),
            answers=answers("curve_answers", size) if has_answers else None,
            correct=unflatten(table, "curve_correct", size) if has_answers else None,
        )
    return Runs(
        rule=header["rule"],
        names=tuple(header["names"]),
        replicate=table["replicate"].to_numpy(),
        status=table["status"].to_numpy().astype("U8"),
        counts=unflatten(table, "counts", -1),
        costs=unflatten(table, "costs", -1),
        answers=answers("answer"),
        correct=table["correct"].to_numpy(),
        settings=header["settings"],
        curves=curves,
        definition=header.get("definition"),
    )


def _mean_shares(amounts: np.ndarray) -> list[float]:
    totals = amounts.sum(1)
    weights = np.divide(1, totals, out=np.zeros(len(totals)), where=totals > 0)
    return (np.einsum("r,ra->a", weights, amounts) / max(np.count_nonzero(totals), 1)).tolist()
