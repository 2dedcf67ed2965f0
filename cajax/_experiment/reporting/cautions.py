"""Warnings for any experiment: what holds up a decision, and the signs that a guarantee may not apply."""

from collections.abc import Iterator, Sequence

import numpy as np

from cajax._experiment.log.trials import CANCELLED, DONE, PENDING, WITHDRAWN
from cajax._experiment.state.design import UNKNOWN
from cajax._experiment.state.ordering import frontier
from cajax._experiment.state.state import State
from cajax._problem.families import Gaussian
from cajax._problem.queries import PricedQuery

FEWEST_RESULTS = 10
WILDEST = 6  # standard deviations, which normal rewards all but never reach


def warnings_for(state: State) -> list[str]:
    return [*_of_failures(state), *_of_prices(state), *_of_tails(state)]


def rewards_by_arm(state: State) -> dict[str, np.ndarray]:
    """In order, with a row for each objective; for the arms that have enough to judge by."""
    problem, rows = state.design.problem, state.trials.rows[state.trials.rows["status"] == DONE]
    rows = rows[np.argsort(rows["arm"], kind="stable")]
    own = np.split(rows["reward"], np.searchsorted(rows["arm"], np.arange(1, problem.arms)))
    arms = [arm for arm in state.design.arms if len(own[arm]) >= FEWEST_RESULTS]
    return {problem.names[arm]: own[arm].reshape(len(own[arm]), -1).T for arm in arms}


def _of_failures(state: State) -> Iterator[str]:
    design, counts, names = state.design, state.accounts.counts, state.design.problem.names
    for arm in design.retired:
        if pending := counts[PENDING, arm]:
            yield f"{names[arm]} is retired, and {pending:,} of its trials still hold their cost; tell or cancel them"
    if state.decision:
        return
    for arm in design.arms[state.accounts.are_failing()[design.arms]]:
        failures = len(state.accounts.failing[arm])
        yield f"{names[arm]} has failed {failures} times running, so it is backed off from; mend it, or retire it"
    if design.failures == UNKNOWN and (whose := _whose(state, counts[CANCELLED])):
        yield (
            f"trials of {whose} have failed. Their results are unknown, so they count at their worst, which holds back "
            "a decision. If a failure is the arm's own fault, give failures the worst score with set-failures, or "
            "amend each; if failing has nothing to do with the result, say so with set-failures random"
        )
    pending = state.trials.rows["status"] == PENDING
    overdue = state.trials.rows["arm"][np.flatnonzero(pending[: frontier(pending)])]
    if whose := _whose(state, np.bincount(overdue, minlength=design.problem.arms)):
        yield f"trials of {whose} are overdue, so they count at their worst; tell, cancel or withdraw them"


def _whose(state: State, some: np.ndarray) -> str:
    """The arms that have any of some trials, with their share, the worst first."""
    arms, tried = state.design.arms[some[state.design.arms] > 0], state.accounts.counts[:WITHDRAWN].sum(0)
    arms = arms[np.argsort(-some[arms] / tried[arms], kind="stable")]
    return _some([f"{state.design.problem.names[arm]} ({some[arm]:,} of {tried[arm]:,})" for arm in arms])


def _of_prices(state: State) -> Iterator[str]:
    problem = state.design.active_problem
    if not isinstance(query := problem.query, PricedQuery):
        return
    listed, names = np.asarray(query.prices), problem.item_names
    if not np.ptp(listed):
        yield f"all the arms have one price, so the answer to {query.name} says nothing about cost"
    elif np.array_equal(listed, np.asarray(problem.prices)):
        actual = state.accounts.usual_costs()[state.design.arms]
        for lower, higher in np.argwhere((listed[:, None] < listed) & (actual[:, None] > actual))[:1]:
            yield f"the answer goes by the listed prices, but {names[lower]} has cost more a trial than {names[higher]}"


def _of_tails(state: State) -> Iterator[str]:
    series = rewards_by_arm(state) if isinstance(state.design.problem.model.family, Gaussian) else {}
    if odd := [name for name, columns in series.items() if any(map(_is_far_from_normal, columns))]:
        advice = "heavy tails void the guarantee, so start again with their bounds as --reward-range LOW,HIGH"
        yield f"the rewards of {_some(odd)} are far from normal, as where a rare one is very large; {advice}"


def _is_far_from_normal(rewards: np.ndarray) -> bool:
    """Whether one is wild; or most are one number, as they are before a rare large one has come."""
    middle = np.median(rewards)
    return bool((rewards == middle).mean() > 0.6 or abs(rewards - middle).max() > WILDEST * rewards.std())


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + f" and {len(names) - 3:,} more" * (len(names) > 3)
