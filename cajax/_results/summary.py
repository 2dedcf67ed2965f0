"""Summaries that respect censoring."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy.special

from cajax._base.writing import amount
from cajax._types import Record

LEVEL = 0.95


def quantile(budgets: np.ndarray, q: float) -> float | None:
    """A sample quantile of sorted budgets, in which a censored run is infinite; None if it is one of those."""
    place = round(q * len(budgets), 9)
    return _finite((_order(budgets, math.ceil(place) - 1) + _order(budgets, math.floor(place))) / 2)


def median_interval(budgets: np.ndarray) -> tuple[float | None, float | None]:
    """The order statistics that hold the true median with probability at least `LEVEL`."""
    size = len(budgets)
    below = int(np.ceil(scipy.special.bdtrik((1 - LEVEL) / 2, size, 0.5))) if size else 0
    return (0.0, None) if below < 1 else (_finite(budgets[below - 1]), _finite(budgets[size - below]))


def mean_interval(values: np.ndarray) -> tuple[float | None, float | None]:
    """Student's interval for the mean."""
    if len(values) < 2:
        return None, None
    half = scipy.special.stdtrit(len(values) - 1, (1 + LEVEL) / 2) * values.std(ddof=1) / math.sqrt(len(values))
    return float(values.mean() - half), float(values.mean() + half)


def share_at_most(events: int, trials: int) -> float:
    """The one-sided Clopper-Pearson bound."""
    return float(scipy.special.betaincinv(events + 1, trials - events, LEVEL)) if events < trials else 1.0


def _order(budgets: np.ndarray, index: int) -> float:
    return budgets[min(max(index, 0), len(budgets) - 1)] if len(budgets) else math.inf


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


@dataclasses.dataclass(frozen=True, repr=False)
class Summary:
    """What `Runs.summary` gives. Intervals are at 95%, and budgets and shares leave out failed runs.

    Attributes:
        rule: the sampling rule's name.
        replicates: their number.
        max_budget: the cap.
        median_budget: None if it falls among the censored runs, as are the next two.
        median_interval: from order statistics.
        p90_budget: the 90th percentile.
        mean_budget: it counts censored runs at what they spent, so it is a lower bound if there are any.
        mean_interval: Student's.
        censored_share: the share of runs that reached the cap.
        failed_share: the share that met a number that is not finite.
        error_share: wrong stops over all replicates.
        error_share_upper: its one-sided Clopper-Pearson bound.
        pull_shares: each arm's mean final share of the pulls.
        spend_shares: and of the spend.
        total_pulls: over all replicates.
        compile_seconds: the time to compile.
        run_seconds: the time to run.
        engine: the one that ran.
    """

    rule: str
    replicates: int
    max_budget: float
    median_budget: float | None
    median_interval: tuple[float | None, float | None]
    p90_budget: float | None
    mean_budget: float | None
    mean_interval: tuple[float | None, float | None]
    censored_share: float
    failed_share: float
    error_share: float
    error_share_upper: float
    pull_shares: list[float]
    spend_shares: list[float]
    total_pulls: int
    compile_seconds: float
    run_seconds: float
    engine: str = "xla"

    def to_dict(self) -> Record:
        """The fields as JSON data."""
        return dataclasses.asdict(self)

    def _cells(self) -> dict[str, str]:
        def budget(value: float | None) -> str:
            return f"> {amount(self.max_budget)}" if value is None else amount(value)

        mean = "-" if self.mean_budget is None else amount(self.mean_budget)
        if self.mean_interval[1] is not None and self.mean_budget is not None and not self.censored_share:
            mean += f" +/- {amount(self.mean_interval[1] - self.mean_budget, 2)}"
        errors = f"{round(self.error_share * self.replicates):,} (95% bound {_percent(self.error_share_upper)})"
        return {
            "replicates": f"{self.replicates:,}",
            "median budget": budget(self.median_budget),
            "  95% interval": " to ".join(map(budget, self.median_interval)),
            "90th percentile": budget(self.p90_budget),
            "mean budget": f"at least {mean}" if self.censored_share else mean,
            "wrong answers": errors,
            "censored": _percent(self.censored_share),
            "failed": _percent(self.failed_share),
            "engine": self.engine,
            "compile + run": f"{self.compile_seconds:.1f} + {self.run_seconds:.1f} s",
        }

    def __repr__(self) -> str:
        return side_by_side([self])


def side_by_side(summaries: Sequence[Summary]) -> str:
    table = pd.DataFrame([summary._cells() for summary in summaries], [summary.rule for summary in summaries])
    return table.T.to_string(col_space=24)


def _percent(share: float) -> str:
    return f"{float(f'{100 * share:.2g}' if share < 0.1 else f'{100 * share:.3g}'):g}%"
