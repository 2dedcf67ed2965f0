"""Tables as problems: a row for each arm, or pilot data with a row for each observation."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cajax._base.checks import choice, known_keys, not_negative, number
from cajax._base.parts import configure
from cajax._errors import InputError, blaming, note
from cajax._files.cells import UNSAVED, Source, key
from cajax._files.counts import CountColumns
from cajax._files.shape_columns import by_option, for_each_arm
from cajax._files.sheets import Sheet
from cajax._problem.families import Bernoulli, Bounded, Family, Gaussian
from cajax._problem.models.build import family_of
from cajax._problem.queries import QUERIES, BeatsControl, Query
from cajax._problem.ranges import checked_range, query_to_unit, scores_to_unit, width
from cajax._types import Record

_USUAL_RANGES = (1, 5), (0, 5), (1, 10), (0, 10)
_NO_GUESS = (
    "a rare large reward can carry a mean, and no sample shows that there is none. Give the lowest and highest that "
    "there can be with --reward-range LOW,HIGH, and for revenue or latency add --cap, to count any beyond those as the "
    "end. Or give --family bounded for scores from 0 to 1, or --family gaussian and any --variance for normal rewards"
)


@dataclasses.dataclass(frozen=True)
class TableOptions:
    """How to read a table. docs/tables.md explains each."""

    family: str | Family | None = None
    query: str | Record | Query = "best-arm"
    name_column: str | None = None
    mean_column: str | None = None
    reward_column: str | None = None
    cost_column: str | None = None
    variance_column: str | None = None
    variance: float | None = None
    estimate_variances: bool = False
    percent: bool = False
    decimal: str | None = None
    cost_per: str | float | None = None
    unpriced: str | float | None = None
    repeats: str | None = None
    successes_column: str | None = None
    trials_column: str | None = None
    reward_range: str | Sequence[float] | None = None
    cap: bool = False
    shape: str | None = None
    lipschitz: float | None = None


def read_table(source: Source, needs_means: bool, live: bool, given: Record, pooled: bool = False) -> Record:
    """The keys of the problem file that says the same. One error lists all that is wrong, and what to do.

    For a `live` experiment or its plan, no family is guessed where that could be wrong, and an arm may be free.
    """
    known_keys("table option", given, [field.name for field in dataclasses.fields(TableOptions)])
    return _Reader(Sheet.read(source, ["name", "cost"], given), needs_means, live, pooled).problem()


def table_query(given: str | Record | Query, names: list[str]) -> Query:
    """The query about a table's arms. In text, `control=2` may be an index or a name, and is refused if it is both."""
    query = configure("query", QUERIES, given)
    if isinstance(given, str) and isinstance(query, BeatsControl) and "control" in given.partition(":")[2]:
        index, name = query.control, str(query.control)
        if isinstance(index, int) and name in names:
            if 0 <= index < len(names) and names[index] != name:
                advice = f"put the name in quotes: control='{name}' or control='{names[index]}'"
                raise InputError(f"control={name} is one arm's name and another's index; {advice}")
            return dataclasses.replace(query, control=name)
    return query


class _Reader:
    def __init__(self, sheet: Sheet, needs_means: bool, live: bool, pooled: bool) -> None:
        self.sheet, self.needs_means, self.live, self.pooled = sheet, needs_means, live, pooled
        self.options = options = TableOptions(**sheet.options)
        self.notes: list[str] = []
        self.range = checked_range(options.reward_range, family_of(options.family or "bounded"))
        self.name, self.cost = sheet.required("name"), sheet.column("cost", bool(sheet.lookalike("cost")))
        self.counts = CountColumns.find(sheet, needs_means, ["mean", "reward"])
        self._refuse_conflicts()
        self.reward = self.value = None
        if not self.counts:
            self.reward = None if options.mean_column else sheet.column("reward")
            value = self.reward if options.reward_column else sheet.column("mean", needs_means and not self.reward)
            self.reward = None if value not in (None, self.reward) else self.reward
            self.value = value or self.reward
        self.variance = sheet.column("variance")
        self.fidelity = sheet.find("fidelity") if sheet.find("bias_bound") else None

    def problem(self) -> Record:
        costs = self._costs()  # first, since it may leave rows out
        rows = self._without_repeats(pd.DataFrame({"name": self._names(), "cost": costs, "value": self._values()}))
        family = self._family(rows["value"].dropna())
        noise = self._noise(rows, family)
        known = self._known(rows["name"])
        self.sheet.raise_complaints()
        if self.reward and self.sheet.find("question") and not self.pooled:
            self.notes.append("the column of questions is not used; if all arms answer the same ones, add --pool")
        if self.reward and (extra := self.sheet.find("epoch", "weight")) and not self.pooled:
            self.notes.append(f"the column {extra!r} is not used, so each row counts as a fresh result; see --pool")
        for text in self.notes:
            note(f"{self.sheet.title}: {text}")
        arms = rows.groupby("name", sort=False).mean()
        table = {"names": list(arms.index), "costs": arms["cost"].values} | noise | known
        table |= {"means": arms["value"].to_numpy()} if self.needs_means else {}
        with blaming(self.sheet.title):
            table = by_option(table, self.sheet, self.name, rows["name"]) if self.fidelity else table
            query = query_to_unit(table_query(self.options.query, table["names"]), self.range)
        return table | {"family": family, "query": query} | {"reward_range": self.range, "cap": self.options.cap}

    def _known(self, names: pd.Series) -> Record:
        """The keys for a shape. Bounds are on the scale of the means."""
        options, scale = self.options, 100.0 if self.options.percent else width(self.range)
        known: Record = {} if options.shape is None else {"shape": options.shape}
        if self.fidelity:
            known["bias_bounds"] = for_each_arm(self.sheet, "bias_bound", names, scale)
        if options.lipschitz is not None:
            known["lipschitz"] = number("lipschitz", options.lipschitz) / scale
            known["positions"] = for_each_arm(self.sheet, "position", names, 1)
        return known

    def _refuse_conflicts(self) -> None:
        options = self.options
        if options.percent and self.range:
            raise InputError("give either --percent or --reward-range, not both")
        if self.counts and (options.percent or self.range or options.mean_column or options.reward_column):
            others = "--mean-column, --reward-column, --percent and --reward-range"
            raise InputError(f"{self.sheet.title}: the counts of successes give the means, so leave out {others}")

    def _names(self) -> pd.Series:
        names = self.sheet.names(self.name)
        advice = "name the arm or delete the row"
        self.sheet.complain(names == "", f"{self.name} is blank; {advice}", self.cost or self.name)
        self.sheet.complain(names.str.contains("\n"), f"{self.name} spans lines; look for a stray quote", self.name)
        last = pd.Series(names.index == names.index[-1], names.index)
        summary = last & self.sheet.is_summary(self.name)
        self.sheet.complain(summary, "the last row looks like a summary; delete it, or rename the arm", self.name)
        if (alike := names.groupby(names.str.casefold()).transform("nunique") > 1).any():
            rows = ", ".join(self.sheet.listed(alike & ~names.duplicated(), self.name))
            self.notes.append(f"names that differ only in letter case are different arms: {rows}")
        if self.fidelity is None:
            return names
        self.sheet.complain(self.sheet.cells[self.fidelity] == "", f"{self.fidelity} is blank", self.name)
        return names + " @ " + self.sheet.names(self.fidelity)

    def _costs(self) -> pd.Series:
        sheet, unpriced = self.sheet, self.options.unpriced
        if self.cost is None:
            unused = f", and {', '.join(sheet.unused):.200} is not used" * bool(sheet.unused)
            self.notes.append(
                f"there is no column of costs, so each pull is taken to cost 1{unused}; see --cost-column"
            )
            return pd.Series(1.0, sheet.cells.index)
        costs = sheet.numbers(self.cost).mask(sheet.is_blank(self.cost), 0)
        sheet.complain(costs < 0, f"{self.cost} is negative; correct it", self.name)
        blank = sheet.is_blank(self.cost)
        free = blank if self.live and unpriced is None else costs == 0
        if unpriced is None and free.any():
            advice = "price it, leave it out with --unpriced skip, or give all such one price with --unpriced PRICE"
            harm = "most rules would pull a free arm without end"
            sheet.complain(free & ~blank, f"{self.cost} is zero, and {harm}", self.name)
            sheet.complain(blank, f"{self.cost} is blank", self.name)
            sheet.complaints.setdefault(f"for each row with no price: {advice}", [])
            if not self.reward:  # leaving out observations is no mere repair
                self.sheet.fixes["unpriced"] = "skip"
        elif free.any():
            done = "left out" if unpriced == "skip" else f"gave the price {unpriced} to"
            self.notes.append(f"{done} the rows with no price: {', '.join(sheet.listed(free, self.name))}")
        if unpriced == "skip":
            if free.all():
                raise InputError(f"{sheet.title} has no priced rows")
            sheet.cells = sheet.cells[~free].copy()
        costs = costs[sheet.cells.index] / self._pulls_paid_for()
        return costs if unpriced in (None, "skip") else costs.mask(free, not_negative('unpriced, or "skip",', unpriced))

    def _pulls_paid_for(self) -> pd.Series | float:
        per = self.options.cost_per
        if per is None and self.sheet.fixes and "total" in key(self.cost):
            count = self.counts.trials if self.counts else self.sheet.lookalike("count")
            if count:
                self.sheet.suggest(f"{self.cost} looks like the price of {count} pulls, not of one", "cost_per", count)
        if not isinstance(per, str):
            return 1 if per is None else number("cost_per", per, 0)
        if (column := self.sheet.find(per)) is None:
            raise InputError(f"{self.sheet.title} has no column {per!r} for --cost-per")
        if self.counts and column == self.counts.trials:
            return self.counts.read(self.sheet, True)[1]
        pulls = self.sheet.parse(column)
        self.sheet.complain(~(pulls > 0), f"{column} must be a positive number", self.name)
        return pulls.where(pulls > 0)

    def _values(self) -> pd.Series | float:
        sheet = self.sheet
        if self.counts:
            successes, trials = self.counts.read(sheet, self.needs_means)
            return successes / trials
        if self.value is None:
            return np.nan
        if not self.needs_means:
            sheet.cells[self.value] = sheet.cells[self.value].mask(sheet.cells[self.value] == UNSAVED, "")
        values = sheet.rewards(self.value, self.range, self.options.cap and bool(self.reward))
        if self.needs_means:
            sheet.complain(sheet.is_blank(self.value), f"{self.value} is blank; fill it or delete the row", self.name)
        if self.range:
            return scores_to_unit(values.clip(*self.range), self.range)
        marked = sheet.is_percentage(self.value)
        if self.options.percent and (values <= 0.01).all() and not marked.any():
            self.notes.append(f"--percent divides {self.value} by 100, though it is never above 1")
        if marked.any() and not self.options.percent and self.needs_means:
            bare = f"{self.value} has % in other rows; add it, or use --percent"
            sheet.complain(~marked & values.notna() & (values != 0), bare, self.value)
            if self.variance or self.options.variance is not None:
                sheet.suggest("the variances may be of percentages or of fractions", "percent", True)
        return values

    def _without_repeats(self, rows: pd.DataFrame) -> pd.DataFrame:
        repeated = rows["name"].duplicated(keep=False) & (rows["name"] != "")
        if self.reward or not repeated.any():
            return rows
        if self.options.repeats is None:
            advice = "rename it, or use --repeats number; for a row per observation, use --reward-column"
            if self.sheet.find("fidelity") and not self.fidelity:
                advice = "for fidelities, add a column bias_bound, with 0 for the true one"
            self.sheet.complain(repeated, f"{self.name} is repeated; {advice}", self.name)
            self.sheet.fixes["repeats"] = "number"
        else:
            choice("repeats", self.options.repeats, {"number": None})
        return rows.assign(name=rows["name"].mask(repeated, rows["name"] + [f" (row {row})" for row in rows.index]))

    def _family(self, values: pd.Series) -> Family:
        options, percent_like = self.options, len(values) and values.between(0, 100).all() and not self.options.percent
        if options.family is not None:
            family = family_of(options.family)
        elif self.range or self.counts:
            family = Bounded() if self.range else Bernoulli()
        elif (
            options.variance is not None
            or options.estimate_variances
            or (self.variance and not (self.live and self.reward))
        ):
            family = Gaussian()
        elif len(values) and (values.between(0, 1).all() or (percent_like and not self.reward)):
            family = Bounded()
            self.notes.append("rewards are taken to lie from 0 to 1; if they may not, give --family")
        elif self.reward and not self.live:
            family = Gaussian()
            advice = "give the lowest and highest that there can be with --reward-range LOW,HIGH"
            self.notes.append(f"heavy tails, as where a rare reward is very large, void a gaussian guarantee; {advice}")
            if _usual_range(values):
                self.notes.append("if the rewards are scores on a fixed scale, give it with --reward-range LOW,HIGH")
        else:
            self.sheet.complaints.setdefault(f"the kind of reward is not known; {_NO_GUESS}", [])
            return Bounded()
        if len(values) and self.value:
            self._check_values(self.value, values, family, bool(percent_like))
        return family

    def _check_values(self, column: str, values: pd.Series, family: Family, percent_like: bool) -> None:
        sound = family.admits(values) if self.reward else values.between(*family.means)
        suits = family.rewards if self.reward else "from {:g} to {:g}".format(*family.means)
        complaint = f"{column} must be {suits} for {family.name} rewards; correct it, or choose another --family"
        fix: tuple[str, str | bool] | None = None
        if percent_like and family.means[1] == 1 and values.max() > 1:
            scale = None if re.search("%|pct|percent|(^|_)rate", key(column)) else _usual_range(values)
            fix = ("reward_range", scale) if scale else ("percent", True)
            complaint += "; for percentages, use --percent" * (not scale)
        if family.means[1] == 1:
            complaint += "; for scores on another scale, use --reward-range LOW,HIGH"
            complaint += ", and for revenue or latency add --cap, since a rare large one can carry a mean" * self.live
        if fix and (values > 1).mean() > 0.5:
            self.sheet.suggest(f"{complaint} (it goes up to {values.max():g}, in row {values.idxmax()})", *fix)
        else:
            self.sheet.complain(~pd.Series(sound, values.index), complaint, column)

    def _noise(self, rows: pd.DataFrame, family: Family) -> Record:
        options, scale = self.options, 100.0**2 if self.options.percent else width(self.range) ** 2
        if self.variance and options.variance is not None:
            raise InputError(f"{self.sheet.title} has a column of variances, so leave --variance out")
        if options.percent and not self.needs_means and isinstance(family, Gaussian):
            raise InputError("--percent would not scale the gaussian rewards that are told later; leave it out")
        noise: Record = {"estimate_variances": options.estimate_variances}
        if self.variance:
            variances = self.sheet.parse(self.variance)[rows.index]
            self.sheet.complain(~(variances > 0), f"{self.variance} must be a positive number", self.name)
            return noise | {"variances": variances.groupby(rows["name"], sort=False).mean().to_numpy() / scale}
        if options.variance is not None:
            return noise | {"variances": number("variance", options.variance, 0) / scale}
        has_bounds = self.fidelity or options.lipschitz is not None or options.shape not in (None, "unimodal")
        if isinstance(family, Bounded) and self.reward and self.needs_means and not has_bounds:
            return noise | _score_variances(rows)
        if not isinstance(family, Gaussian):
            return noise
        if has_bounds:
            lack = "gaussian rewards need a column 'variance', or --variance"
            raise InputError(f"{self.sheet.title}: with a shape, {lack}")
        self.notes.append("rewards are taken to be gaussian, with variances that the experiment has to estimate")
        if not self.needs_means:
            return {"estimate_variances": True}
        if not self.reward:
            raise InputError(f"{self.sheet.title}: gaussian rewards need a column 'variance', or --variance")
        by_arm = rows.groupby("name", sort=False)["value"]
        complaint = "an arm needs two different rewards to show its variance; add some, or give --variance"
        self.sheet.complain(~(by_arm.transform("var") > 0), complaint, self.name)
        return {"estimate_variances": True, "variances": by_arm.var().to_numpy()}


def _score_variances(rows: pd.DataFrame) -> Record:
    """Each arm's sample variance, but no more than a coin's; and a coin's if it has just one score."""
    if rows["value"].isin([0, 1]).all():
        return {}
    by_arm = rows.groupby("name", sort=False)["value"]
    return {"variances": np.fmin(by_arm.var(), by_arm.mean() * (1 - by_arm.mean())).to_numpy()}


def _usual_range(values: pd.Series) -> str | None:
    """The narrowest of the usual rating scales that holds these values, to suggest."""
    fitting = (f"{low},{high}" for low, high in _USUAL_RANGES if values.between(low, high).all())
    return next(fitting, None) if len(values) else None
