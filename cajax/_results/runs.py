"""The replicates of one simulation."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from cajax._problem.queries import plain
from cajax._results.summary import Summary, mean_interval, median_interval, quantile, share_at_most


@dataclasses.dataclass(frozen=True)
class Curves:
    """Each replicate at each checkpoint; NaN once it has ended.

    `rate` is the true information for each unit spent so far, which the optimal rate bounds.
    """

    checkpoints: np.ndarray
    budget: np.ndarray
    rate: np.ndarray
    log_posterior_error: np.ndarray
    pull_shares: np.ndarray


@dataclasses.dataclass(frozen=True, repr=False)
class Runs:
    """One entry for each replicate, along the first axis.

    Attributes:
        status: "stopped", "censored" at the budget cap, or "failed" with a number that is not finite.
        counts, costs: each arm's pulls and price.
        answers: the estimate's answer at the end; `correct` says whether it is the true one.
        settings: what was run, with what versions, on what engine and device, and for how long.
    """

    rule: str
    names: tuple[str, ...]
    replicate: np.ndarray
    status: np.ndarray
    counts: np.ndarray
    costs: np.ndarray
    answers: np.ndarray
    correct: np.ndarray
    settings: dict[str, Any]
    curves: Curves | None = None

    @property
    def pulls(self) -> np.ndarray:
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

    def save(self, path: Any) -> None:
        """Write a Parquet file, which `cajax.load_runs` and any Parquet reader can open."""
        from cajax._results.storage import runs_table, write_table  # which imports this module

        write_table(runs_table(self), path)

    def __repr__(self) -> str:
        return f"<Runs: {len(self.status):,} replicates of {self.rule} on {len(self.names):,} arms>"


def _mean_shares(amounts: np.ndarray) -> list[float]:
    totals = amounts.sum(1)
    weights = np.divide(1, totals, out=np.zeros(len(totals)), where=totals > 0)
    return (np.einsum("r,ra->a", weights, amounts) / max(np.count_nonzero(totals), 1)).tolist()
