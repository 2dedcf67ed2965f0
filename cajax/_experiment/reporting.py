"""From an experiment's accounts to its status."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from cajax._base.types import Answer, NamedAnswer, Record
from cajax._experiment import advice, cautions
from cajax._experiment.comparison import Estimates, leader_of, level_beyond, paired_differences, pool_means, tied_with
from cajax._experiment.design import Accounts, Design
from cajax._experiment.round_log import RoundLog
from cajax._experiment.score_table import ScoreTable
from cajax._experiment.statement import epsilon_of, no_statement, statement
from cajax._experiment.status import Status
from cajax._learning.procedures import State
from cajax._problem.problem import Problem
from cajax._problem.queries import BestArm, TopM, named
from cajax._problem.ranges import scores_from_unit, width


def verdict_of(design: Design, accounts: Accounts) -> str:
    if accounts.memory["decision"]:
        return "decided"
    can_go_on = any(accounts.totals[arm].pending for arm in design.active(accounts).arms) or next(
        design.choose(accounts, 1), None
    )
    return "running" if can_go_on else "inconclusive"


def status_of(design: Design, accounts: Accounts, history: cautions.History) -> Status:
    situation, active, decision = design.situation(accounts), design.active(accounts), accounts.memory["decision"]
    procedure, problem, names = active.procedure, active.problem, active.problem.item_names
    (answer, evidence), verdict = advice.weigh(situation), verdict_of(design, accounts)
    answer = _numbered(decision["answer"], names, answer) if decision else answer
    by_rule = bool(decision and decision.get("by_rule"))
    proven = bool(decision) and procedure.proven and not by_rule

    means = _means(design, accounts, situation.unfitted, np.asarray(evidence.intervals))
    in_doubt = evidence.in_doubt & ~_outclassed(problem, means.lows, means.highs)
    contenders = [] if decision else [names[item] for item in np.flatnonzero(in_doubt)]
    rewards = history.rewards(accounts, verdict != "running") if problem.questions is None else {}
    return Status(
        verdict=verdict,
        answer=named(answer, names) if any(arm.done for arm in accounts.totals) else None,
        stop=procedure.stop_name,
        delta=design.stop.error_level,
        decided_by=None if not decision else procedure.rule_name if by_rule else procedure.stop_name,
        proven=proven,
        contenders=contenders,
        evidence=float(np.nan_to_num(evidence.statistic)),
        threshold=float(evidence.threshold) if np.isfinite(evidence.threshold) else None,
        budget=float(design.budget(accounts)),
        spent=float(sum(arm.spent for arm in accounts.totals)),
        reserved=float(sum(arm.reserved for arm in accounts.totals)),
        _arms=_rows(design, accounts, means, contenders),
        warnings=[
            *_against_the_shape(problem, means.lows, means.highs),
            *(text for arm in range(design.problem.arms) for text in cautions.of_failing(design, accounts, arm)),
            *(cautions.of_reversal(design, accounts, answer, means.values, rewards) if verdict != "running" else ()),
            *cautions.of_prices(design, accounts),
            *cautions.of_rewards(design, accounts, rewards),
        ],
        scope=problem.scope,
        epsilon=epsilon_of(problem),
        full_cost=_full_cost(design, accounts),
        **_claim(design, accounts, situation.unfitted, answer, proven),
        **_differences(design, accounts, answer, means, proven),
    )


def _numbered(answer: NamedAnswer, names: tuple[str, ...], like: Answer) -> Answer:
    """The inverse of `named`."""
    if not isinstance(answer, list):
        return cast(Answer, np.asarray(answer if isinstance(answer, bool) else names.index(answer), like.dtype))
    places = np.array([names.index(name) for name in answer], np.int32)
    return cast(Answer, np.isin(np.arange(len(names)), places) if like.dtype == bool else places)


def _means(design: Design, accounts: Accounts, state: State, intervals: np.ndarray) -> Estimates:
    active = design.active(accounts)
    if isinstance(accounts.questions, ScoreTable):
        return pool_means(active.problem, accounts.questions.known(active), intervals)
    if isinstance(accounts.questions, RoundLog):  # arms that were pulled at other times are put at one level
        means = np.where(state.tally.counts > 0, state.bets.level + state.bets.lifts, np.nan)
        return Estimates(means.clip(*active.problem.model.family.means), *intervals)
    return Estimates(_plain_means(design, accounts)[active.arms], *intervals)


def _plain_means(design: Design, accounts: Accounts) -> np.ndarray:
    objectives = design.problem.model.variances[0].size
    means = [
        [float(total / arm.done) if arm.done else np.nan for total in arm.sums[:objectives]] for arm in accounts.totals
    ]
    return np.reshape(means, (len(means), *design.problem.model.reward_shape))


def _rows(design: Design, accounts: Accounts, means: Estimates, contenders: list[str]) -> list[Record]:
    active, plain = design.active(accounts), _plain_means(design, accounts)
    everyone = np.stack([plain, plain * np.nan, plain * np.nan])
    everyone[:, active.arms] = means
    rows = []
    for arm, (name, own) in enumerate(zip(design.problem.names, accounts.totals, strict=True)):
        state = "in contention" if name in contenders else "decided"
        state = "in use" if active.problem.model.has_items else state  # the items contend, and not the arms
        mean, low, high = (
            _columns(design, *each) for each in zip(("mean", "low", "high"), everyone[:, arm], strict=True)
        )
        row = {"name": name, "done": own.done, "pending": own.pending, "cancelled": own.cancelled} | mean
        rows.append(
            row | {"spent": float(own.spent)} | low | high | {"state": state if arm in active.arms else "retired"}
        )
    return rows


def _claim(design: Design, accounts: Accounts, state: State, answer: Answer, proven: bool) -> Record:
    active, questions = design.active(accounts), accounts.questions
    problem, drifts, ties, beyond = active.problem, isinstance(questions, RoundLog), [], None
    if not proven:
        return {"claim": no_statement(problem, drifts, bool(active.procedure.is_exhausted(state)))}
    if isinstance(questions, ScoreTable) and not problem.population:
        chosen = answer if answer.ndim else np.arange(problem.arms) == answer
        ties = [problem.names[arm] for arm in np.flatnonzero(tied_with(questions.known(active), np.asarray(chosen)))]
        beyond = level_beyond(active, questions, answer)
    error = accounts.memory.get("races", 1) * float(active.procedure.delta)
    claim = statement(problem, named(answer, problem.item_names), error, drifts, ties, beyond)
    return {"claim": claim, "ties": ties, "holds_beyond": beyond is not None if problem.scope == "pool" else None}


def _differences(design: Design, accounts: Accounts, answer: Answer, means: Estimates, proven: bool) -> Record:
    active, questions = design.active(accounts), accounts.questions
    problem, query = active.problem, active.problem.query
    if (leader := leader_of(problem, answer, means.values)) is None:
        return {}
    found = means.less(leader)
    if isinstance(questions, ScoreTable):
        found = paired_differences(active, questions.known(active), leader)
    if proven and isinstance(query, BestArm):  # the decision itself bounds them on one side
        most, least = float(query.epsilon or 0), -np.inf
        found = found.within(*np.sort(query.sign * np.array([[least], [most]]), 0))
    scaled = np.transpose(found) * width(problem.reward_range) + 0.0
    rows = [
        dict(zip(("name", "difference", "low", "high"), (name, *map(_finite, own)), strict=True))
        for name, own in zip(problem.names, scaled.tolist(), strict=True)
    ]
    return {"leader": problem.names[leader], "_differences": rows[:leader] + rows[leader + 1 :]}


def _full_cost(design: Design, accounts: Accounts) -> float | None:
    if design.problem.questions is None:
        return None
    lacking = {int(arm): accounts.questions.size - accounts.totals[arm].done for arm in design.active(accounts).arms}
    rest = sum(count * design.usual_cost(accounts, arm) for arm, count in lacking.items())
    return float(sum(arm.spent for arm in accounts.totals)) + rest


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
    return dict(zip(headings, map(_finite, scaled), strict=True))


def _finite(value: float) -> float | None:
    return value if np.isfinite(value) else None


def _against_the_shape(problem: Problem, lows: np.ndarray, highs: np.ndarray) -> Iterator[str]:
    if fault := problem.contradiction(lows, highs):
        yield f"the results contradict the stated shape, which the guarantee rests on: beyond their noise, {fault}"
