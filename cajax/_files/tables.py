"""Tables as problems: a row for each arm, or pilot data with a row for each observation."""

import dataclasses
import re
import shlex

import numpy as np
import pandas as pd

from cajax._base.checks import choice, known_keys, number
from cajax._base.errors import InputError, note
from cajax._base.types import Record
from cajax._files.sheets import Sheet, Source, key, read_sheet
from cajax._problem.families import Bounded, Family, Gaussian
from cajax._problem.models.build import family_of
from cajax._problem.queries import Query

# Only for suggesting options: no column is used on a guess.
_LOOKALIKES = {
    "cost": "cost|price|usd|eur|spend|fee",
    "mean": "mean|rate|score|acc|avg|average|pct|percent|reward|value",
    "name": "name|model|arm|variant|option|offer|label|",
    "count": "(^|_)(n|cases|count|trials|samples|runs|pulls|users|tasks)($|_)",
}
_SUMMARIES = ["total", "totals", "grand_total", "subtotal", "sum", "average", "mean"]


@dataclasses.dataclass(frozen=True)
class TableOptions:
    """How to read a table. docs/problems.md explains each."""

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
    cost_per: str | float | None = None
    unpriced: str | float | None = None
    repeats: str | None = None


def read_table(source: Source, needs_means: bool, given: Record) -> Record:
    """The keys of the problem file that says the same. One error lists all that is wrong, and what to do."""
    known_keys("table option", given, [field.name for field in dataclasses.fields(TableOptions)])
    options = TableOptions(**given)
    sheet = read_sheet(source, [options.name_column or "name", options.cost_column or "cost"])
    return _Reader(sheet, options, needs_means).problem()


class _Reader:
    def __init__(self, sheet: Sheet, options: TableOptions, needs_means: bool) -> None:
        self.sheet, self.options, self.needs_means = sheet, options, needs_means
        self.fixes: dict[str, str | bool] = {}
        self.notes: list[str] = []
        self.taken: set[str | None] = set()
        self.name = self._required("name")
        self.reward = None if options.mean_column else self._column("reward", False)
        self.cost = self._required("cost")
        value = self.reward if options.reward_column else self._column("mean", needs_means and not self.reward)
        self.reward = None if value not in (None, self.reward) else self.reward
        self.value = value or self.reward
        self.variance = self._column("variance", False)

    def problem(self) -> Record:
        costs = self._costs()  # first, since it may leave rows out
        rows = self._without_repeats(pd.DataFrame({"name": self._names(), "cost": costs, "value": self._values()}))
        family = self._family(rows["value"].dropna())
        noise = self._noise(rows, family)
        options = " ".join(_flag(option, value) for option, value in self.fixes.items())
        self.sheet.raise_complaints(*[f"If that is what you mean, add: {options}"] * bool(options))
        for text in self.notes:
            note(f"{self.sheet.title}: {text}")
        arms = rows.groupby("name", sort=False).mean()
        table = {"family": family, "query": self.options.query, "names": list(arms.index), "costs": arms["cost"].values}
        return table | noise | ({"means": arms["value"].to_numpy()} if self.needs_means else {})

    def _required(self, role: str) -> str:
        return str(self._column(role, True))

    def _column(self, role: str, required: bool) -> str | None:
        asked, sheet = getattr(self.options, f"{role}_column"), self.sheet
        found, headings = sheet.find(asked or role), ", ".join(sheet.cells)
        if found is None and (asked or required):
            found = None if asked else self._lookalike(role)
            if found is None:
                advice = "" if asked else f"; add one, or give {_flag(f'{role}_column', 'HEADING')}"
                raise InputError(f"{sheet.title} has no column {asked or role!r}, only: {headings:.400}{advice}")
            self._suggest(f"there is no column {role!r}; {found!r} looks like it", f"{role}_column", found)
        self.taken.add(found)
        return found

    def _lookalike(self, role: str) -> str | None:
        free = [c for c in self.sheet.cells if c not in self.taken and self.sheet.find(c)]
        fitting = [c for c in free if (self.sheet.parse(c).notna().mean() > 0.5) != (role == "name")]
        patterns = _LOOKALIKES[role].split("|") if role != "count" else [_LOOKALIKES[role]]
        return next((c for pattern in patterns for c in fitting if re.search(pattern, key(c))), None)

    def _suggest(self, complaint: str, option: str, value: str | bool) -> None:
        self.sheet.complaints.setdefault(complaint, [])
        self.fixes[option] = value

    def _names(self) -> pd.Series:
        names = self.sheet.names(self.name)
        self.sheet.complain(names == "", f"{self.name} is blank; name the arm or delete the row", self.cost)
        self.sheet.complain(names.str.contains("\n"), f"{self.name} spans lines; look for a stray quote", self.name)
        last = pd.Series(names.index == names.index[-1], names.index)
        summary = last & names.map(key).str.rstrip(":").isin(_SUMMARIES)
        self.sheet.complain(summary, "the last row looks like a summary; delete it, or rename the arm", self.name)
        if (alike := names.groupby(names.str.casefold()).transform("nunique") > 1).any():
            rows = ", ".join(self.sheet.listed(alike & ~names.duplicated(), self.name))
            self.notes.append(f"names that differ only in letter case are different arms: {rows}")
        return names

    def _costs(self) -> pd.Series:
        sheet, unpriced = self.sheet, self.options.unpriced
        costs = sheet.numbers(self.cost).mask(sheet.is_blank(self.cost), 0)
        sheet.complain(costs < 0, f"{self.cost} is negative; correct it", self.name)
        free, blank = costs == 0, sheet.is_blank(self.cost)
        if unpriced is None and free.any():
            advice = "price it, leave it out with --unpriced skip, or give all such one price with --unpriced PRICE"
            sheet.complain(free & ~blank, f"{self.cost} is zero, and a free arm would be pulled without end", self.name)
            sheet.complain(blank, f"{self.cost} is blank", self.name)
            sheet.complaints.setdefault(f"for each row with no price: {advice}", [])
            if not self.reward:  # leaving out observations is no mere repair
                self.fixes["unpriced"] = "skip"
        elif free.any():
            done = "left out" if unpriced == "skip" else f"gave the price {unpriced} to"
            self.notes.append(f"{done} the rows with no price: {', '.join(sheet.listed(free, self.name))}")
        if unpriced == "skip":
            if free.all():
                raise InputError(f"{sheet.title} has no priced rows")
            sheet.cells = sheet.cells[~free].copy()
        costs = costs[sheet.cells.index] / self._pulls_paid_for()
        return costs if unpriced in (None, "skip") else costs.mask(free, number('unpriced, or "skip",', unpriced, 0))

    def _pulls_paid_for(self) -> pd.Series | float:
        per = self.options.cost_per
        if per is None and self.fixes and "total" in key(self.cost) and (count := self._lookalike("count")):
            self._suggest(f"{self.cost} looks like the price of {count} pulls, not of one", "cost_per", count)
        if not isinstance(per, str):
            return 1 if per is None else number("cost_per", per, 0)
        if (column := self.sheet.find(per)) is None:
            raise InputError(f"{self.sheet.title} has no column {per!r} for --cost-per")
        pulls = self.sheet.parse(column)
        self.sheet.complain(~(pulls > 0), f"{column} must be a positive number", self.name)
        return pulls.where(pulls > 0)

    def _values(self) -> pd.Series | float:
        if self.value is None:
            return np.nan
        sheet, values = self.sheet, self.sheet.rewards(self.value)
        if self.needs_means:
            sheet.complain(sheet.is_blank(self.value), f"{self.value} is blank; fill it or delete the row", self.name)
        marked = sheet.cells[self.value].str.endswith("%")
        if self.options.percent and (values <= 1).all() and not marked.any():
            self.notes.append(f"--percent divides {self.value} by 100, though it is never above 1")
        if marked.any() and not self.options.percent and self.needs_means:
            bare = f"{self.value} has % in other rows; add it, or use --percent"
            sheet.complain(~marked & values.notna() & (values != 0), bare, self.value)
            if self.variance or self.options.variance is not None:
                self._suggest("the variances may be of percentages or of fractions", "percent", True)
        return values / np.where(self.options.percent & ~marked, 100, 1)

    def _without_repeats(self, rows: pd.DataFrame) -> pd.DataFrame:
        repeated = rows["name"].duplicated(keep=False) & (rows["name"] != "")
        if self.reward or not repeated.any():
            return rows
        if self.options.repeats is None:
            advice = "rename it, or use --repeats number; for a row per observation, use --reward-column"
            self.sheet.complain(repeated, f"{self.name} is repeated; {advice}", self.name)
            self.fixes["repeats"] = "number"
        else:
            choice("repeats", self.options.repeats, {"number": None})
        return rows.assign(name=rows["name"].mask(repeated, rows["name"] + [f" (row {row})" for row in rows.index]))

    def _family(self, values: pd.Series) -> Family:
        options, percent_like = self.options, len(values) and values.between(0, 100).all() and not self.options.percent
        if options.family is not None:
            family = family_of(options.family)
        elif self.variance or options.variance is not None or options.estimate_variances:
            family = Gaussian()
        elif len(values) and (values.between(0, 1).all() or (percent_like and not self.reward)):
            family = Bounded()
            self.notes.append("rewards are taken to lie from 0 to 1; if they may not, give --family")
        elif self.reward:
            family = Gaussian()
        else:
            advice = "give --family bounded for rewards from 0 to 1, or --family gaussian and a --variance"
            self.sheet.complaints.setdefault(f"the kind of reward is not known; {advice}", [])
            return Bounded()
        sound = family.admits(values) if self.reward else values.between(*family.means)
        suits = family.rewards if self.reward else "from {:g} to {:g}".format(*family.means)
        scalable = percent_like and family.means[1] == 1 and values.max() > 1
        advice = "correct it, or choose another --family" + "; for percentages, use --percent" * bool(scalable)
        complaint = f"{self.value} must be {suits} for {family.name} rewards; {advice}"
        if scalable and (values > 1).mean() > 0.5:
            self._suggest(f"{complaint} (it goes up to {values.max():g}, in row {values.idxmax()})", "percent", True)
        elif len(values) and self.value:
            self.sheet.complain(~pd.Series(sound, values.index), complaint, self.value)
        return family

    def _noise(self, rows: pd.DataFrame, family: Family) -> Record:
        options, scale = self.options, 100.0**2 if self.options.percent else 1.0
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
        if isinstance(family, Bounded) and self.reward and self.needs_means:
            return noise | _score_variances(rows)
        if not isinstance(family, Gaussian):
            return noise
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


def _flag(option: str, value: str | bool) -> str:
    return f"--{option.replace('_', '-')}" + ("" if value is True else f" {shlex.quote(str(value))}")
