"""Each arm's trials and money, summed; and what may still be handed out."""

import decimal
import functools
from collections import Counter, defaultdict

import numpy as np

from cajax._experiment.log.trials import CANCELLED, DONE, PENDING, STATUSES, Rows

DIGITS = 60
UNIT = 10**DIGITS
PATIENCE = 3  # failures in a row, after which an arm is backed off from
LONGEST_REST = 16  # trials of other arms
UNLIMITED = 2**30


@functools.lru_cache(maxsize=4096)  # most trials cost their arm's price
def money(amount: float) -> int:
    """The decimal that was written, in whole units, so that three pulls at 0.1 fit a cap of 0.3."""
    return int(decimal.Decimal(repr(float(amount))).scaleb(DIGITS, decimal.DefaultContext))


class Accounts:
    """The sums are exact, so the order of the results cannot matter. Rows are statuses, and columns are arms.

    Attributes:
        counts: of the trials.
        bought: of those that were neither recorded nor cancelled free of charge.
        amounts: what they cost, or hold in reserve.
        failing: for an arm whose latest trials were cancelled, their numbers.
    """

    def __init__(self, prices: np.ndarray) -> None:
        self.prices, self._last_results = prices, np.zeros(len(prices), int)
        self.counts, self.bought = np.zeros((2, len(STATUSES), len(prices)), np.int32)
        self.amounts = np.zeros(self.counts.shape, object)
        self.failing: dict[int, set[int]] = defaultdict(set)

    def enter(self, rows: Rows, replaced: Rows) -> None:
        for sign, some in ((-1, replaced), (1, rows)):
            fields = (some[name].tolist() for name in ("status", "arm", "cost", "recorded"))
            for (status, arm, cost, recorded), times in Counter(zip(*fields, strict=True)).items():
                self.counts[status, arm] += sign * times
                self.bought[status, arm] += sign * times * (not recorded and (status != CANCELLED or cost > 0))
                self.amounts[status, arm] += sign * times * money(cost)
        done = rows[(rows["status"] == DONE) & ~rows["recorded"]]
        np.maximum.at(self._last_results, done["arm"], done["trial"])
        for trial, arm in rows[["trial", "arm"]][rows["status"] == CANCELLED].tolist():
            self.failing[arm].add(trial)
        for arm in set(rows["arm"].tolist()) & set(self.failing):
            self.failing[arm] = {trial for trial in self.failing[arm] if trial > self._last_results[arm]}

    @property
    def spent(self) -> int:
        return self.amounts[DONE:].sum()

    @property
    def reserved(self) -> int:
        return self.amounts[PENDING].sum()

    @property
    def expected(self) -> int:
        """What is spent, and what the pending trials are now expected to cost, if that is more than they hold."""
        reserves, pending = self.reserves(), self.counts[PENDING]
        dues = (
            max(int(pending[arm]) * money(reserves[arm]), self.amounts[PENDING, arm]) for arm in np.flatnonzero(pending)
        )
        return self.spent + sum(dues)

    def usual_costs(self, status: int = DONE) -> np.ndarray:
        """The mean cost of each arm's trials, or with none its price."""
        means = self.amounts[status] / (np.maximum(self.bought[status], 1).astype(object) * UNIT)
        return np.where(self.bought[status] > 0, means.astype(float), self.prices)

    def reserves(self) -> np.ndarray:
        """What a trial is to hold. An untried arm is taken to pass its price by as much as the others have."""
        usual, tried = self.usual_costs(), self.bought[DONE] > 0
        overrun = usual[tried].sum() / self.prices[tried].sum() if self.prices[tried].any() else 1
        return np.max([self.prices, np.where(tried, usual, overrun * self.prices), self.usual_costs(CANCELLED)], 0)

    def are_failing(self) -> np.ndarray:
        failing = np.zeros(len(self.prices), bool)
        failing[[arm for arm, trials in self.failing.items() if len(trials) >= PATIENCE]] = True
        return failing

    def room(self, wanted: np.ndarray) -> np.ndarray:
        """How many more trials each arm may have now. A failing one gets one at a time, after a rest that doubles."""
        room, failing = wanted * UNLIMITED, self.are_failing()
        for arm in np.flatnonzero(failing & wanted).tolist():
            rest = min(2 ** min(len(self.failing[arm]) - PATIENCE + 1, LONGEST_REST), LONGEST_REST)
            has_rested = self.counts.sum() >= max(self.failing[arm]) + rest or not (wanted & ~failing).any()
            room[arm] = has_rested and not self.counts[PENDING, arm]
        return room


class Purse:
    """The money for one batch."""

    def __init__(self, accounts: Accounts, budget: float) -> None:
        self.budget, self.prices, self.left = budget, accounts.reserves(), money(budget) - accounts.expected

    def covers(self, price: float) -> bool:
        return money(price) <= self.left

    def buy(self, arm: int) -> bool:
        if covered := self.covers(self.prices[arm]):
            self.left -= money(self.prices[arm])
        return covered
