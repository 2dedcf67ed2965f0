"""From an experiment's state to its status, with what it has proven in a sentence."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from cajax._base.parts import behaves_as
from cajax._experiment.log.trials import DONE, STATUSES
from cajax._experiment.reporting.cautions import warnings_for
from cajax._experiment.reporting.findings import Bracketed, Findings, OfStop
from cajax._experiment.reporting.of_pool import OfPool
from cajax._experiment.reporting.of_race import OfRace
from cajax._experiment.reporting.status import Status
from cajax._experiment.state import steps
from cajax._experiment.state.accounts import UNIT
from cajax._experiment.state.by_pool import ByPool
from cajax._experiment.state.by_race import ByRace
from cajax._experiment.state.by_stop import ByStop
from cajax._experiment.state.design import RANDOM, UNKNOWN
from cajax._experiment.state.state import State
from cajax._problem.problem import Problem
from cajax._problem.queries import BeatsControl, BestArm, CheapestGood, PriceFront, Threshold, TopM, in_words, named
from cajax._problem.ranges import scores_from_unit, width
from cajax._types import Answer, NamedAnswer, Record

FINDINGS: dict[type, type[Findings]] = {ByPool: OfPool, ByRace: OfRace, ByStop: OfStop}


def status_of(state: State) -> Status:
    design, decision, method = state.design, state.decision, state.method
    procedure, problem, names = design.procedure, design.active_problem, design.active_problem.item_names
    answer, evidence = steps.weigh(method.situation())
    answer = _numbered(decision["answer"], names, answer) if decision else answer
    by_rule = bool(decision and decision.get("by_rule"))
    proven = bool(decision) and procedure.proven and not by_rule

    averages, findings = _averages(state), FINDINGS[type(method)](state, method)
    means = findings.means(averages[design.arms])
    in_doubt = evidence.in_doubt & ~findings.ruled_out(means)
    contenders = [] if decision else [names[item] for item in np.flatnonzero(in_doubt)]
    leader = _leader(problem, answer, means.values)
    differences = None if leader is None else findings.differences(means, leader)
    return Status(
        verdict=state.verdict,
        answer=named(answer, names) if state.accounts.counts[DONE].any() else None,
        stop=procedure.stop_name,
        delta=design.stop.error_level,
        decided_by=None if not decision else procedure.rule_name if by_rule else procedure.stop_name,
        proven=proven,
        contenders=contenders,
        evidence=float(np.nan_to_num(evidence.statistic)),
        threshold=float(evidence.threshold) if np.isfinite(evidence.threshold) else None,
        budget=state.budget,
        spent=state.spent,
        reserved=state.accounts.reserved / UNIT,
        _arms=_arms(findings, averages, means, contenders),
        warnings=[*warnings_for(state), *findings.warnings(means, leader, differences)],
        scope=problem.scope,
        epsilon=epsilon_of(problem),
        leader=None if leader is None else problem.names[leader],
        _differences=_differences(problem, leader, differences, proven),
        **statement_of(findings, answer, proven),
    )


def _numbered(answer: NamedAnswer, names: tuple[str, ...], like: Answer) -> Answer:
    """The inverse of `named`."""
    if not isinstance(answer, list):
        return cast(Answer, np.asarray(answer if isinstance(answer, bool) else names.index(answer), like.dtype))
    places = np.array([names.index(name) for name in answer], np.int32)
    return cast(Answer, np.isin(np.arange(len(names)), places) if like.dtype == bool else places)


def _averages(state: State) -> np.ndarray:
    """Of each arm's known rewards."""
    (statuses, rewards), problem = state.design.evidence_in(state.trials.rows), state.design.problem
    arms, objectives = state.trials.rows["arm"][statuses == DONE], problem.model.variances[0].size
    sums = [np.bincount(arms, column, problem.arms) for column in rewards[statuses == DONE].reshape(-1, objectives).T]
    counts = np.bincount(arms, minlength=problem.arms)
    return (sums / np.where(counts, counts, np.nan)).T.reshape(-1, *problem.model.reward_shape)


def _leader(problem: Problem, answer: Answer, means: np.ndarray) -> int | None:
    """The arm to compare the others with: the control, the answer if that is one arm, or else the best so far."""
    if means.ndim > 1 or problem.model.has_items or np.isnan(means).all() or len(means) < 2:
        return None
    if isinstance(problem.query, BeatsControl):
        return cast(int, problem.query.control)
    return int(answer) if answer.ndim == 0 and answer.dtype != bool else int(np.nanargmax(problem.query.sign * means))


def _arms(findings: Findings, averages: np.ndarray, means: Bracketed, contenders: list[str]) -> list[Record]:
    design, accounts, rows = findings.state.design, findings.state.accounts, []
    everyone = np.stack([averages, averages * np.nan, averages * np.nan])
    everyone[:, design.arms], spans, contending = means, findings.spans(), set(contenders)
    for arm, name in enumerate(design.problem.names):
        standing = "in contention" if name in contending else "decided"
        standing = "in use" if design.problem.model.has_items else standing  # the items contend, and not the arms
        mean, low, high = map(_columns, [design.problem] * 3, ("mean", "low", "high"), everyone[:, arm])
        counts = {key: int(accounts.counts[STATUSES.index(key), arm]) for key in ("done", "pending", "cancelled")}
        row = {"name": name} | counts | mean | {"spent": accounts.amounts[DONE:, arm].sum() / UNIT} | low | high
        rows.append(row | spans[arm] | {"state": standing if design.positions[arm] >= 0 else "retired"})
    return rows


def _differences(problem: Problem, leader: int | None, found: Bracketed | None, proven: bool) -> list[Record]:
    if leader is None or found is None:
        return []
    if proven and isinstance(query := problem.query, BestArm):  # the decision itself bounds them on one side
        found = found.within(*np.sort(query.sign * np.array([[-np.inf], [float(query.epsilon or 0)]]), 0))
    scaled = np.transpose(found) * width(problem.reward_range) + 0.0
    return [
        {"name": name, "difference": _finite(value), "low": _finite(low), "high": _finite(high)}
        for arm, (name, (value, low, high)) in enumerate(zip(problem.names, scaled.tolist(), strict=True))
        if arm != leader
    ]


def _columns(problem: Problem, heading: str, values: np.ndarray) -> Record:
    """One for each objective, on the user's scale; None for a number that is unknown or unbounded."""
    scaled = scores_from_unit(np.ravel(values), problem.reward_range).tolist()
    headings = [f"{heading}_{i}" for i in range(len(scaled))] if len(scaled) > 1 else [heading]
    return dict(zip(headings, map(_finite, scaled), strict=True))


def _finite(value: float) -> float | None:
    return value if np.isfinite(value) else None


def epsilon_of(problem: Problem) -> float | None:
    """On the scale of the rewards."""
    epsilon = getattr(problem.query, "epsilon", None)
    return float(f"{epsilon * width(problem.reward_range):.12g}") if isinstance(epsilon, float) else None


def statement_of(findings: Findings, answer: Answer, proven: bool) -> Record:
    """The field `claim` of a status, and those that go with it."""
    state, problem = findings.state, findings.problem
    if proven:
        error, finding = state.design.races * findings.delta, _finding(problem, named(answer, problem.item_names))
        opening = f"Proven, with at most a {100 * error:g}% chance of error: {findings.scope}, {finding}."
    else:
        opening = f"Nothing is proven. The experiment is about the means {findings.scope}{_tolerance(problem)}."
    sentences, fields = findings.addenda(answer, proven)
    return {"claim": " ".join([opening, *_provisos(state), *sentences])} | fields


def _tolerance(problem: Problem) -> str:
    return "" if (epsilon := epsilon_of(problem)) is None else f", to within {epsilon:g}"


def _provisos(state: State) -> Iterator[str]:
    problem, failures = state.design.problem, state.design.failures
    if problem.cap and problem.reward_range:
        yield "The means are those of rewards capped to the range from {:g} to {:g}.".format(*problem.reward_range)
    if failures == RANDOM:
        yield "It is assumed that failures are random, and have nothing to do with the results."
    elif failures != UNKNOWN:
        yield f"A trial that fails scores {failures:g}."


def _finding(problem: Problem, answer: NamedAnswer) -> str:
    query, names, epsilon = problem.query, in_words(answer), epsilon_of(problem)
    if not behaves_as(query, BestArm, TopM, CheapestGood, PriceFront, Threshold, BeatsControl):
        return f"the answer to {query.name} is {names}{_tolerance(problem)}"
    best, above = ("highest", "above") if query.sign > 0 else ("lowest", "below")
    if isinstance(query, BestArm) and epsilon is None:
        return f"{names} has the {best} mean"
    if isinstance(query, BestArm):
        return f"{names} is within {epsilon:g} of the {best} mean, and need not have it"
    if isinstance(query, TopM):
        return f"the {query.m} {best} means are those of {names}{_tolerance(problem)}"
    if isinstance(query, CheapestGood):
        return f"{names} is the cheapest arm, at the listed prices, within {epsilon:g} of the {best} mean"
    if isinstance(query, Threshold):
        condition = f"have a mean {above} {scores_from_unit(float(query.level), problem.reward_range):g}"
    elif isinstance(query, BeatsControl):
        margin = "" if query.margin is None else f" by more than {query.margin * width(problem.reward_range):g}"
        condition = f"beat {problem.item_names[int(query.control)]}{margin}"
    else:
        condition = "beat every cheaper one, at the listed prices,"
    return f"the arms that {condition} are: {names}"
