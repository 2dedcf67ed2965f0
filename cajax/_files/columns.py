"""Which column of a table plays which role. No column is used on a guess: one that looks right is only suggested."""

import re
import shlex
from collections.abc import Mapping

from cajax._files.sheets import Sheet, key

SEARCHED = 200  # columns, for one that looks right; a matrix has thousands
# For each role, patterns of headings, the likeliest first.
_LOOKALIKES = {
    "cost": ["cost", "price", "usd", "eur", "spend", "fee"],
    "mean": ["mean", "rate", "score", "acc", "avg", "average", "pct", "percent", "reward", "value", "rating"],
    "name": ["name", "model", "arm", "variant", "option", "offer", "label", ""],
    "question": ["question", "instance", "task", "problem", "item", "example", "prompt", "(^|_)id$"],
    "reward": ["reward", "score", "resolved", "correct", "pass", "result", "acc"],
    "count": ["(^|_)(n|cases|count|trials|samples|runs|pulls|users|tasks)($|_)"],
    "successes": ["success|conver|click|purchase|order|sign_?up|sales|wins|hits|pass|correct|solved"],
    "trials": [
        "trial|visit|impression|session|view|attempt|sent",
        "(^|_)(n|cases|count|samples|runs|users|tasks)($|_)",
    ],
}


class Columns:
    """Finds a sheet's columns, given the headings asked for by role, and keeps the options that would mend it."""

    def __init__(self, sheet: Sheet, asked: Mapping[str, str | None]) -> None:
        self.sheet, self.asked = sheet, asked
        self.fixes: dict[str, str | bool] = {}
        self.taken: set[str | None] = set()

    def required(self, role: str) -> str:
        return str(self.find(role, True))

    def find(self, role: str, required: bool = False) -> str | None:
        asked, sheet = self.asked.get(role), self.sheet
        found = sheet.require(asked) if asked else sheet.find(role)
        if found is None and required:
            advice = f"; add one, or give {_flag(f'{role}_column', 'HEADING')}"
            found = self.lookalike(role) or sheet.require(role, advice)
            self.suggest(f"there is no column {role!r}; {found!r} looks like it", f"{role}_column", found)
        if found is not None and role not in ("mean", "reward"):  # which a live experiment does not need
            sheet.require_saved(found)
        self.taken.add(found)
        return found

    def lookalike(self, role: str) -> str | None:
        free = [column for column in self.sheet.cells.columns[:SEARCHED] if column and column not in self.taken]
        for column in (c for pattern in _LOOKALIKES[role] for c in free if re.search(pattern, key(c))):
            if self.sheet.find(column) and (
                role in ("question", "reward") or self.sheet.holds_numbers(column) != (role == "name")
            ):
                return column
        return None

    def suggest(self, complaint: str, option: str, value: str | bool) -> None:
        self.sheet.complaints.setdefault(complaint, [])
        self.fixes[option] = value

    def raise_complaints(self) -> None:
        options = " ".join(_flag(option, value) for option, value in self.fixes.items())
        self.sheet.raise_complaints(*[f"If that is what you mean, add: {options}"] * bool(options))


def _flag(option: str, value: str | bool) -> str:
    return f"--{option.replace('_', '-')}" + ("" if value is True else f" {shlex.quote(str(value))}")
