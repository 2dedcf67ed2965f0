"""From an experiment's accounts to its status."""

from collections.abc import Iterator

import numpy as np

from cajax._base.types import Record
from cajax._experiment import advice, backoff
from cajax._experiment.design import Accounts, Design
from cajax._experiment.ledger import Totals
from cajax._experiment.status import Status
from cajax._problem.problem import Problem
from cajax._problem.queries import BestArm, TopM, named
from cajax._problem.ranges import scores_from_unit

MANY_FAILURES, MANY_OF_TRIALS = 5, 0.1


def verdict_of(design: Design, accounts: Accounts) -> str:
    if accounts.memory["decision"]:
        return "decided"
    can_go_on = any(accounts.totals[arm].pending for arm in design.active(accounts).arms) or next(
        design.choose(accounts, 1), None
    )
    return "running" if can_go_on else "inconclusive"


def status_of(design: Design, accounts: Accounts) -> Status:
    situation, active = design.situation(accounts), design.active(accounts)
    procedure = active.procedure
    (answer, evidence), decision, names = (
        advice.weigh(situation),
        accounts.memory["decision"],
        active.problem.item_names,
    )
    so_far = named(answer, names) if accounts.results else None
    by_rule, bounds = bool(decision and decision.get("by_rule")), np.asarray(evidence.intervals)
    in_doubt = evidence.in_doubt & ~_outclassed(active.problem, *bounds)
    contenders = [] if decision else [names[item] for item in np.flatnonzero(in_doubt)]

    rows = [_row(design, name, arm) for name, arm in zip(design.problem.names, accounts.totals, strict=True)]
    ends = {
        arm: _columns(design, "low", low) | _columns(design, "high", high)
        for arm, low, high in zip(active.arms.tolist(), *bounds, strict=True)
    }
    for arm, row in enumerate(rows):
        state = "in contention" if row["name"] in contenders else "decided"
        state = "in use" if active.problem.model.has_items else state  # the items contend, and not the arms
        row |= dict.fromkeys(next(iter(ends.values()))) | ends.get(arm, {})
        row["state"] = state if arm in ends else "retired"
    return Status(
        verdict=verdict_of(design, accounts),
        answer=decision["answer"] if decision else so_far,
        stop=procedure.stop_name,
        delta=design.stop.error_level,
        decided_by=None if not decision else procedure.rule_name if by_rule else procedure.stop_name,
        proven=bool(decision) and procedure.proven and not by_rule,
        contenders=contenders,
        evidence=float(np.nan_to_num(evidence.statistic)),
        threshold=float(evidence.threshold) if np.isfinite(evidence.threshold) else None,
        budget=float(design.budget(accounts)),
        spent=float(sum(arm.spent for arm in accounts.totals)),
        reserved=float(sum(arm.reserved for arm in accounts.totals)),
        _arms=rows,
        warnings=[
            *_against_the_shape(active.problem, *bounds),
            *(text for arm in range(len(rows)) for text in _warnings(design, accounts, arm)),
        ],
    )


def _row(design: Design, name: str, arm: Totals) -> Record:
    objectives = design.problem.model.variances[0].size
    means = [float(total / arm.done) if arm.done else np.nan for total in arm.sums[:objectives]]
    row = {"name": name, "done": arm.done, "pending": arm.pending, "cancelled": arm.cancelled}
    return row | _columns(design, "mean", np.array(means)) | {"spent": float(arm.spent)}


def _outclassed(problem: Problem, lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
    """The arms that the intervals rule out of the top. The stop cannot, while the leader is one with few results."""
    query = problem.query
    if not isinstance(query, BestArm | TopM) or problem.model.has_items:
        return np.zeros((), bool)
    worst, best = (lows, highs) if query.sign > 0 else (-highs, -lows)
    places = query.m if isinstance(query, TopM) else 1
    return best < np.sort(np.nan_to_num(worst, nan=-np.inf))[-places]


def _columns(design: Design, heading: str, values: np.ndarray) -> Record:
    """One for each objective, on the user's scale; None for a number that is unknown or unbounded."""
    scaled = scores_from_unit(np.ravel(values), design.problem.reward_range).tolist()
    headings = [f"{heading}_{i}" for i in range(len(scaled))] if len(scaled) > 1 else [heading]
    return {name: value if np.isfinite(value) else None for name, value in zip(headings, scaled, strict=True)}


def _against_the_shape(problem: Problem, lows: np.ndarray, highs: np.ndarray) -> Iterator[str]:
    if fault := problem.contradiction(lows, highs):
        yield f"the results contradict the stated shape, which the guarantee rests on: beyond their noise, {fault}"


def _warnings(design: Design, accounts: Accounts, index: int) -> Iterator[str]:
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
