"""What an experiment has proven, in a sentence."""

from collections.abc import Iterator

from cajax._base.named import behaves_as
from cajax._base.types import Answer, NamedAnswer, Record
from cajax._experiment.reporting.findings import Findings
from cajax._experiment.state.design import RANDOM, UNKNOWN
from cajax._experiment.state.state import State
from cajax._problem.problem import Problem
from cajax._problem.queries import BeatsControl, BestArm, CheapestGood, PriceFront, Threshold, TopM, in_words, named
from cajax._problem.ranges import scores_from_unit, width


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
