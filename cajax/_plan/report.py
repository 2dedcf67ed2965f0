"""A plan, in money and in plain words."""

import dataclasses
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cajax import plot
from cajax._base.parts import table_of
from cajax._base.writing import amount
from cajax._optimum.allocation import Allocation
from cajax._plan.shortfall import Shortfall, chance_within
from cajax._plan.simulator import growth_of
from cajax._problem.instance import Instance
from cajax._problem.queries import QUERIES, in_words, named
from cajax._results.runs import Runs
from cajax._types import Record

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_ROWS = 12
WIDTH = 100
CHEAPER = 0.9  # a smaller saving may be the simulations' noise


@dataclasses.dataclass(frozen=True, repr=False)
class Plan:
    """What `plan` gives. Print it, or use `to_dict` and `plot`.

    Attributes:
        instance: the guess.
        optimum: its optimal allocation. Like `equal_split`, it is None for a pool of questions.
        delta: the error level.
        batch: the trials asked for at a time.
        budget: the sum for which the chance of a decision is given, if any.
        guessed: the simulated experiments, if the guess is right.
        equal_split: the same with equal numbers of pulls.
        scenarios: those in which the guess is off, by name.
        skipped: the scenarios that could not be simulated, each with the reason.
        shortfall: what the budget can do, if it decides less than nine times in ten; otherwise None.
        race: as `guessed`, under `Race`; None if that does not apply, or the rule is not `Recommended`.
    """

    instance: Instance
    optimum: Allocation | None
    delta: float
    batch: int
    budget: float | None
    guessed: Runs
    equal_split: Runs | None
    scenarios: dict[str, Runs]
    skipped: dict[str, str] = dataclasses.field(default_factory=dict)
    shortfall: Shortfall | None = None
    race: Runs | None = None

    def to_dict(self) -> Record:
        """The figures as JSON data. A cost is None where it lies past the simulation's `max_budget`."""
        problem, summary = self.instance.problem, self.guessed.summary()
        ours, best, recorded = self._costs(self.guessed), self.optimum, self.instance.recorded
        equal = self._costs(self.equal_split) if self.equal_split else None
        full = None if recorded is None else float(recorded.costs.sum())
        plainly = equal["median_cost"] if equal else full
        return {
            "answer": named(best.answer if best else self.instance.truth.answer, problem.item_names),
            "names": list(problem.names),
            "rule": self.guessed.rule,
            "delta": self.delta,
            "batch": self.batch,
            "budget": self.budget,
            "pull_shares": summary.pull_shares,
            "spend_shares": summary.spend_shares,
            "optimal_pull_shares": best and best.pull_shares.tolist(),
            "optimal_spend_shares": best and best.spend_shares.tolist(),
            **ours,
            "equal_split": equal,
            "race": self.race and self._costs(self.race),
            "saving": 1 - ours["median_cost"] / plainly if ours["median_cost"] and plainly else None,
            "full_cost": full,
            "scenarios": {name: self._costs(runs) for name, runs in self.scenarios.items()},
            "skipped_scenarios": self.skipped,
            "smallest_epsilon": self.shortfall.epsilon if self.shortfall else None,
            "chance_leader_right": self.shortfall.leader_right if self.shortfall else None,
        }

    def plot(self, axes: "Sequence[Axes] | None" = None) -> "Sequence[Axes]":
        """The chance of a decision against the budget, and the split of the spend, on a pair of axes."""
        import matplotlib.pyplot as plt  # slow, and most programs never plot

        left, right = axes = plt.subplots(1, 2, figsize=(13, 5), layout="constrained")[1] if axes is None else axes
        cases = self._cases()
        if self.shortfall and self.shortfall.tolerant:
            cases[f"{next(iter(cases))}, with an epsilon of {self.shortfall.epsilon:g}"] = self.shortfall.tolerant
        plot.budgets(cases, left)
        if self.budget is not None:
            left.axvline(self.budget, color="black", linestyle=":")
        left.set(ylabel="chance of a decision", title="What a decision costs")
        left.legend(loc="upper center", bbox_to_anchor=(0.5, -0.12), fontsize="small")
        plot.allocation(self.guessed, self.optimum, right).set_title("Where the money for a decision goes")
        return axes

    def __repr__(self) -> str:
        facts = self.to_dict()
        premise = "On the recorded scores" if facts["full_cost"] else "If the guessed means are right"
        story = [f"{premise}, the answer is: {in_words(facts['answer'])}."]
        if self._short_of_questions < 0.5:
            pace = f" in batches of {self.batch:,}" * (self.batch > 1)
            story.append(
                f"Showing that{pace}, with at most a {100 * self.delta:g}% chance of a wrong answer, typically costs "
                f"{_cost(facts, 'median_cost')}; one time in ten it costs more than "
                f"{_cost(facts, 'p90_cost').removeprefix('over ')}."
            )
        if short := self._short_of_questions:
            story.append(f"In {short:.0%} of the orders, the questions run out first, and no budget would help.")
        if self.budget is not None and not self.shortfall:
            story.append(f"The chance of a decision within {amount(self.budget)} is {_chance(facts)}.")
        # A saving on what will never be spent is no advice, and nor is the split of such a sum.
        out_of_reach = self.shortfall if self.shortfall and facts["chance_within_budget"] < 0.5 else None
        if facts["full_cost"] or not out_of_reach:
            story.append(_against_the_plain_way(facts))
        story += _for_the_race(facts)
        parts = [self._advice(self.shortfall, facts)] if self.shortfall else []
        parts += [textwrap.fill(" ".join(story), WIDTH), _split(out_of_reach.spent if out_of_reach else self.guessed)]
        return "\n\n".join(parts if facts["full_cost"] else [*parts, self._table()])

    @property
    def _short_of_questions(self) -> float:
        """The share of the replays that use every question, and still prove nothing about their population."""
        return float(np.mean(self.guessed.status == "censored")) if self.instance.problem.population else 0.0

    def _advice(self, short: Shortfall, facts: Record) -> str:
        verdict = "will probably not decide" if facts["chance_within_budget"] < 0.5 else "may not decide"
        if short.epsilon is None:
            tolerance = f"No epsilon is advised: {short.why_none}."
        else:
            settings = {**table_of(self.instance.problem.query, QUERIES), "epsilon": f"{short.epsilon:g}"}
            kind = settings.pop("kind")
            query = ",".join(f"{key}={value}" for key, value in settings.items() if value != "max")
            tolerance = (
                f"The smallest epsilon that it would decide, nine times in ten, is about {short.epsilon:g}: any answer "
                f"within that of the best is then right. For a table, add --query {kind}:{query}"
            )
        leader = _share(short.leader_right, len(short.spent.status))
        right = "right on these questions" if self.instance.problem.population else "right"
        spending = f"If you simply spend it, the chance that the leading answer is {right} is {leader}, unproven."
        heading = f"A budget of {amount(facts['budget'])} {verdict}: the chance of a decision is {_chance(facts)}."
        if self._short_of_questions >= 0.5:
            heading = f"There are probably too few questions for any budget to decide. {heading}"
        return "\n".join([textwrap.fill(heading, WIDTH), _bullet(tolerance), _bullet(spending)])

    def _cases(self) -> dict[str, Runs]:
        if self.equal_split is None:
            return {"as recorded": self.guessed}
        others = {"as guessed, with an equal split": self.equal_split}
        others |= {"as guessed, with the race": self.race} if self.race else {}
        return {"as guessed": self.guessed, **self.scenarios, **others}

    def _costs(self, runs: Runs) -> Record:
        summary = runs.summary()
        return {
            "median_cost": summary.median_budget,
            "median_interval": summary.median_interval,
            "p90_cost": summary.p90_budget,
            "median_pulls": float(np.median(runs.pulls)),
            "chance_within_budget": None if self.budget is None else chance_within(runs, self.budget),
            "max_budget": summary.max_budget,
            "replicates": summary.replicates,
            "failed_share": summary.failed_share,
            "approximate": growth_of(runs) > 0,
        }

    def _table(self) -> str:
        rows = {}
        for name, runs in self._cases().items():
            costs = self._costs(runs)
            row = {"typical cost": _cost(costs, "median_cost"), "9 in 10 within": _cost(costs, "p90_cost")}
            row |= {} if self.budget is None else {f"decided within {amount(self.budget)}": _chance(costs)}
            rows[name + " *" * costs["approximate"]] = row
        lines = [f"If the guess is off ({len(self.guessed.status):,} simulated experiments each):"]
        lines.append(pd.DataFrame.from_dict(rows, orient="index").to_string(col_space=16))
        if growth := max(map(growth_of, self._cases().values())):
            batches = f"batches that grow by up to {growth:.0%}"
            lines.append(f"* simulated in {batches}, to save time; that adds to the cost.")
        lines += [textwrap.fill(f"Not simulated: {name}, as {why}.", WIDTH) for name, why in self.skipped.items()]
        return "\n".join(lines)


def _against_the_plain_way(facts: Record) -> str:
    saving = facts["saving"]
    ending = "" if saving is None else f", so this plan {'saves' if saving >= 0 else 'adds'} {abs(saving):.0%}"
    if facts["full_cost"]:
        return f"Every arm on every question costs {amount(facts['full_cost'])}{ending}."
    return f"An equal split of the pulls typically costs {_cost(facts['equal_split'], 'median_cost')}{ending}."


def _for_the_race(facts: Record) -> list[str]:
    theirs, ours = (facts["race"] or {}).get("median_cost"), facts["median_cost"]
    if theirs is None or (ours is not None and theirs > CHEAPER * ours):
        return []
    return [f"With --rule race it typically costs only {amount(theirs, 3)}, and the arms may drift together."]


def _split(runs: Runs) -> str:
    summary = runs.summary()
    table = pd.DataFrame({"pulls": summary.pull_shares, "spend": summary.spend_shares}, list(runs.names))
    table = table.sort_values("spend", ascending=False, kind="stable")
    if len(table) > MOST_ROWS + 1:
        rest = table[MOST_ROWS:].sum().to_frame(f"the other {len(table) - MOST_ROWS:,}").T
        table = pd.concat([table[:MOST_ROWS], rest])
    shares = table.to_string(float_format="{:.1%}".format, col_space=8)
    return f"The experiment adapts as results come in. On average it splits so:\n{shares}"


def _bullet(text: str) -> str:
    return textwrap.fill(text, WIDTH, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False)


def _cost(costs: Record, key: str) -> str:
    return f"over {amount(costs['max_budget'], 2)}" if costs[key] is None else amount(costs[key], 3)


def _chance(costs: Record) -> str:
    return _share(costs["chance_within_budget"], costs["replicates"])


def _share(chance: float, replicates: int) -> str:
    """No simulation shows a chance of 0 or 1; the rule of three says how near it is."""
    margin, digits = min(3 / replicates, 1), 0 if 0.01 <= chance <= 0.99 else 1
    return {0.0: f"under {margin:.1%}", 1.0: f"over {1 - margin:.1%}"}.get(chance, f"{chance:.{digits}%}")
