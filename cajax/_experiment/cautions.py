"""Warnings: the signs, in an experiment's results, that its guarantee may not apply."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from cajax._base.types import Answer, Flag, Values
from cajax._compiler.host import on_host
from cajax._experiment import backoff
from cajax._experiment.design import Accounts, Design
from cajax._experiment.ledger import Ledger
from cajax._experiment.questions import Awaited
from cajax._problem.families import Gaussian
from cajax._problem.pitfalls.compounds import least_slacks
from cajax._problem.problem import Problem, unnamed
from cajax._problem.queries import PricedQuery
from cajax._problem.ranges import scores_to_unit

MANY_FAILURES, MANY_OF_TRIALS = 5, 0.1
OVERRATING = 3  # a lead is overrated when it is decided, so failures that could take this part of it are too many
FEWEST_RESULTS, ROUNDING = 10, 1e-12
FALSE_ALARMS = 1e-3  # the chance of a warning of drift where there is none
WILDEST = 6  # standard deviations, which normal rewards all but never reach
FRESHNESS = 1.05  # a running experiment's results are read again when they have grown by this factor


class History:
    """Each arm's rewards, in the order asked. Reading them all at every look would take quadratic time."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._read_at = ledger, (-1, -1)
        self._rewards: dict[int, np.ndarray] = {}

    def rewards(self, accounts: Accounts, is_final: bool) -> dict[int, np.ndarray]:
        done = sum(arm.done for arm in accounts.totals)
        now = len(self._ledger.changes()), done if is_final else -int(math.log(done + 1, FRESHNESS))
        if now != self._read_at:
            lists = defaultdict(list)
            for row in self._ledger.rows("status = 'done'"):
                lists[row.arm].append(row.reward)
            self._read_at, self._rewards = now, {arm: np.array(own, float) for arm, own in lists.items()}
        return self._rewards


def of_failing(design: Design, accounts: Accounts, index: int) -> Iterator[str]:
    name, arm, undecided = design.problem.names[index], accounts.totals[index], not accounts.memory["decision"]
    if index not in design.active(accounts).arms:
        if arm.pending:
            yield f"{name} is retired, and {arm.pending:,} of its trials still hold their cost; tell or cancel them"
        return
    if backoff.is_failing(arm) and undecided:
        yield f"{name} has failed {arm.failing} times running, so it is backed off from; mend it, or retire it"
    elif undecided and (stuck := accounts.questions.stuck_on(index)) is not None:
        question = (design.problem.questions or ())[stuck]
        yield f"{name} keeps failing on question {question!r}, which the race awaits; mend it, or tell the worst score"
    if (failed := arm.cancelled - arm.unbegun) >= max(MANY_FAILURES, MANY_OF_TRIALS * (arm.done + failed)):
        proviso = "the guarantee holds only if failing has nothing to do with the result"
        yield f"{name} had {failed:,} of {arm.done + failed:,} trials cancelled; {proviso}"


def of_reversal(
    design: Design, accounts: Accounts, answer: Answer, means: np.ndarray, rewards: dict[int, np.ndarray]
) -> Iterator[str]:
    """Whether the failed trials could change the answer. Rewards with no bound are taken to stay within those seen."""
    active = design.active(accounts)
    problem, totals = active.problem, [accounts.totals[arm] for arm in active.arms]
    failed, done = np.array([(arm.cancelled - arm.unbegun, arm.done) for arm in totals]).T
    if not failed.any() or not done.any():
        return
    ends = np.array(problem.model.family.means, float)
    if rewards:
        seen = scores_to_unit(np.concatenate(list(rewards.values())), problem.reward_range)
        ends = np.where(np.isfinite(ends), ends, [seen.min(), seen.max()])
    shares = np.minimum(OVERRATING * failed / np.maximum(failed + done, 1), 1).reshape(-1, *[1] * (means.ndim - 1))
    means = np.where(np.isnan(means), problem.query.unpulled, means).clip(*ends)
    lows, highs = (means + shares * (end - means) for end in ends)
    if problem.model.has_items or _is_open(unnamed(problem), answer, means, lows, highs):
        counts = ", ".join(
            f"{problem.names[arm]} {failed[arm]:,} of {failed[arm] + done[arm]:,}" for arm in np.flatnonzero(failed)
        )
        advice = "if a failure is the arm's own fault, amend it to the worst score"
        yield f"the failed trials could reverse the verdict, as they were left out ({counts}); {advice}"


@on_host
def _is_open(problem: Problem, answer: Answer, means: Values, lows: Values, highs: Values) -> Flag:
    """Whether means between these ends could fall into a pitfall that the failures have a part in."""
    pitfalls = problem.pitfalls(answer, means)
    least = least_slacks(pitfalls, lows, highs)
    return ((least <= 0) & (least < pitfalls.slacks(means) - ROUNDING)).any()


def of_prices(design: Design, accounts: Accounts) -> Iterator[str]:
    active = design.active(accounts)
    if not isinstance(query := active.problem.query, PricedQuery):
        return
    listed, names = np.asarray(query.prices), active.problem.item_names
    if not np.ptp(listed):
        yield f"all the arms have one price, so the answer to {query.name} says nothing about cost"
    elif np.array_equal(listed, np.asarray(active.problem.prices)):
        actual = np.array([design.usual_cost(accounts, arm) for arm in active.arms])
        for cheap, dear in np.argwhere((listed[:, None] < listed) & (actual[:, None] > actual))[:1]:
            yield f"the answer goes by the listed prices, but {names[cheap]} has cost more a trial than {names[dear]}"


def of_rewards(design: Design, accounts: Accounts, rewards: dict[int, np.ndarray]) -> Iterator[str]:
    problem, arms = design.problem, design.active(accounts).arms
    series = {
        problem.names[arm]: own.reshape(len(own), -1).T
        for arm, own in sorted(rewards.items())
        if arm in arms and len(own) >= FEWEST_RESULTS
    }
    if isinstance(problem.model.family, Gaussian) and (
        odd := [name for name, own in series.items() if any(map(_is_far_from_normal, own))]
    ):
        advice = "heavy tails void the guarantee, so start again with their bounds as --reward-range LOW,HIGH"
        yield f"the rewards of {_some(odd)} are far from normal, as where a rare one is very large; {advice}"
    if not isinstance(accounts.questions, Awaited):
        for name, own in series.items():
            if shift := next(filter(None, (_shift(each, len(series) * len(own)) for each in own)), None):
                advice = "the guarantee assumes no drift, and an experiment with --rule race allows for it"
                yield f"the rewards of {name} have drifted, from a mean of {shift[0]:.3g} to {shift[1]:.3g}; {advice}"
                return


def _is_far_from_normal(rewards: np.ndarray) -> bool:
    """Whether one is wild; or most are one number, as they are before a rare large one has come."""
    middle = np.median(rewards)
    return bool((rewards == middle).mean() > 0.6 or abs(rewards - middle).max() > WILDEST * rewards.std())


def _shift(rewards: np.ndarray, tests: int) -> tuple[float, float] | None:
    """The means before and after a change. With none, the running sum is about a Brownian bridge."""
    bridge = abs(np.cumsum(rewards - rewards.mean()))[:-1]
    if not np.ptp(rewards) or 2 * bridge.max() ** 2 <= len(rewards) * rewards.var() * math.log(
        2 * tests / FALSE_ALARMS
    ):
        return None
    return rewards[: bridge.argmax() + 1].mean(), rewards[bridge.argmax() + 1 :].mean()


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + f" and {len(names) - 3:,} more" * (len(names) > 3)
