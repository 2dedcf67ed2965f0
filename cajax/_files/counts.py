"""Counts of trials and successes, which stand for a column of means."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from cajax._files.sheets import Sheet

ROLES = "successes", "trials"


class CountColumns(NamedTuple):
    successes: str
    trials: str

    @classmethod
    def find(cls, sheet: Sheet, needs_means: bool, instead: Sequence[str]) -> "CountColumns | None":
        """Those that are asked for; or else, where no role gives the means `instead`, those that are or look so."""
        if not any(map(sheet.asked, ROLES)):
            if any(sheet.asked(role) or sheet.find(role) for role in instead):
                return None
            alike = needs_means and not sheet.lookalike(instead[0]) and all(map(sheet.lookalike, ROLES))
            if not alike and not all(map(sheet.find, ROLES)):
                return None
        return cls(*map(sheet.required, ROLES))

    def read(self, sheet: Sheet, needed: bool) -> tuple[pd.Series, pd.Series]:
        """The successes and the trials, with NaN where a row is at fault. Unless they are `needed`, it may be blank.

        A count has no decimals, and no more successes than trials. That mostly tells how to read 10,000 or 10.000.
        """
        (many, few), (large, small) = sheet.counts(self.successes), sheet.counts(self.trials)
        given = ~(sheet.is_blank(self.successes) & sheet.is_blank(self.trials)) | needed
        possible = [(s, t) for s, t in ((many, large), (few, small)) if _are_counts(s, t)[given].all()]
        successes, trials = possible[0] if possible else (many, large)
        if len(possible) == 2:
            doubt = "the counts can be read two ways; say which mark is decimal with --decimal point or comma"
            sheet.complain(given & ~np.isclose(many / large, few / small, atol=0), doubt, self.trials)
        sheet.complain(given & ~_is_whole(trials, 1), f"{self.trials} must be a whole number, at least 1", self.trials)
        unfit = given & ~(_is_whole(successes, 0) & ~(successes > trials))
        sheet.complain(unfit, f"{self.successes} must be a whole number from 0 to {self.trials}", self.successes)
        sound = _are_counts(successes, trials)
        return successes.where(sound), trials.where(sound)


def _is_whole(counts: pd.Series, least: int) -> pd.Series:
    return (counts % 1 == 0) & (counts >= least)


def _are_counts(successes: pd.Series, trials: pd.Series) -> pd.Series:
    return _is_whole(successes, 0) & _is_whole(trials, 1) & (successes <= trials)
