"""Figures 1 and 2: the budget that each rule needs."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

import pandas as pd

from cajax import plot
from cajax._files.loading import load_instance
from cajax._files.named_parts import configure
from cajax._learning.rules import RULES
from cajax._learning.stops import PosteriorOracle
from cajax._simulation.simulate import simulate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TARGETS = 1e-2, 1e-3  # the paper states the second, but its medians are those of the first
CAP = 1e6


@dataclasses.dataclass(frozen=True)
class Panel:
    """An instance, and the median budget that the paper reports for each rule."""

    problem: str
    medians: dict[str, float]


HARD = Panel(
    "paper-hard",
    {"pan": 27_700, "track-and-stop-paper": 33_200, "lingape": 88_500, "od-linbai": 108_000, "uniform": 144_000},
)
EQUAL = Panel("paper-equal-costs", {"pan": 460, "track-and-stop-paper": 450, "lingape": 595})
TRAP = Panel("paper-cost-trap", {"pan": 12_500, "track-and-stop-paper": 11_000, "lingape": 34_200})


def medians(
    panels: Sequence[Panel], figure: "Figure", targets: Sequence[float] = TARGETS, replicates: int = 1000, seed: int = 0
) -> pd.DataFrame:
    """A row of panels for each target, and our medians beside the paper's."""
    stops = [PosteriorOracle(target) for target in targets]
    figure.set_size_inches(6.4 * len(panels), 4 * len(stops))
    rows: dict[tuple[str, str], dict[str, float | None]] = {}
    for stop, axes in zip(stops, figure.subplots(len(stops), len(panels), squeeze=False), strict=True):
        for panel, ax in zip(panels, axes, strict=True):
            instance, results = load_instance(panel.problem), []
            for rule_name, published in panel.medians.items():
                rule = configure("rule", RULES, rule_name, delta=stop.delta)
                runs = simulate(instance, rule, stop, replicates=replicates, max_budget=CAP, seed=seed)
                results.append(dataclasses.replace(runs, rule=rule_name))
                summary = runs.summary()
                row = rows.setdefault((panel.problem, rule_name), {"paper": published})
                values = summary.median_budget, *summary.median_interval
                row |= {f"{key} {stop.delta:g}": x for key, x in zip(("median", "low", "high"), values, strict=True)}
            plot.budgets(results, ax).set_title(f"{panel.problem}: posterior error at most {stop.delta:g}")
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["problem", "rule"])
