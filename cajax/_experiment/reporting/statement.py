"""What an experiment has proven, in a sentence."""

from collections.abc import Iterator
from typing import cast

import numpy as np
from jaxtyping import Array

from cajax._base.named import behaves_as
from cajax._base.tracing import changed
from cajax._base.types import Answer, Counts, Flag, Luck, NamedAnswer, Record
from cajax._compiler.host import on_host
from cajax._experiment.state.by_pool import ByPool
from cajax._experiment.state.by_race import ByRace
from cajax._experiment.state.design import RANDOM, UNKNOWN
from cajax._experiment.state.state import State
from cajax._learning.procedures.races.pool import PoolRace
from cajax._learning.stops import Mixture
from cajax._problem.instance import POOL_TIE
from cajax._problem.problem import Problem
from cajax._problem.queries import BeatsControl, BestArm, CheapestGood, PriceFront, Threshold, TopM, in_words, named
from cajax._problem.ranges import scores_from_unit, width

BEYOND, MOST_BEYOND = 4, 0.1  # the race stops at the pool's level, which the same scores seldom reach for a population


def epsilon_of(problem: Problem) -> float | None:
    """On the scale of the rewards."""
    epsilon = getattr(problem.query, "epsilon", None)
    return float(f"{epsilon * width(problem.reward_range):.12g}") if isinstance(epsilon, float) else None


def claim_of(state: State, answer: Answer, proven: bool) -> Record:
    """The fields `claim`, `ties` and `holds_beyond` of a status."""
    design, problem, pool = state.design, state.design.active_problem, state.method
    if not proven:
        tolerance = "" if (epsilon := epsilon_of(problem)) is None else f", to within {epsilon:g}"
        opening = f"Nothing is proven. The experiment is about the means {_scope(state)}{tolerance}."
        ending = _at_the_end(pool) if isinstance(pool, ByPool) and not state.decision else ()
        return {"claim": " ".join([opening, *_provisos(state), *ending])}
    error, finding = design.races * float(design.procedure.delta), _finding(problem, named(answer, problem.item_names))
    sentences = [f"Proven, with at most a {100 * error:g}% chance of error: {_scope(state)}, {finding}."]
    sentences += _provisos(state)
    if not isinstance(pool, ByPool) or problem.population:
        return {"claim": " ".join(sentences)}
    if ties := _tied_with(pool, answer):
        sentences.append(f"It is an exact tie with {in_words(ties)}; at a tie, the cheaper arm is named.")
    if beyond := _level_beyond(pool, answer):
        sentences.append(f"It also holds for questions like these, with at most a {100 * beyond:g}% chance of error.")
    else:
        sentences.append("Whether that holds on other questions, or in another pass, is not shown.")
    return {"claim": " ".join(sentences), "ties": ties, "holds_beyond": beyond is not None}


def _scope(state: State) -> str:
    problem = state.design.problem
    if isinstance(state.method, ByRace):
        return "over many trials like these, though all the arms may drift together"
    if problem.questions is None:
        return "over many trials like these with no drift"
    if problem.population:
        return "on questions like these, allowing for each arm's own randomness"
    return f"on {_these(problem)}, in this one pass"


def _these(problem: Problem) -> str:
    which = "this one question" if (count := len(problem.questions or ())) == 1 else f"these {count:,} questions"
    return which if problem.weights is None else f"{which} as weighted"


def _provisos(state: State) -> Iterator[str]:
    problem, failures = state.design.problem, state.design.failures
    if problem.cap and problem.reward_range:
        yield "The means are those of rewards capped to the range from {:g} to {:g}.".format(*problem.reward_range)
    if failures == RANDOM:
        yield "It is assumed that failures are random, and have nothing to do with the results."
    elif failures != UNKNOWN:
        yield f"A trial that fails scores {failures:g}."


def _at_the_end(pool: ByPool) -> Iterator[str]:
    """Who leads, once the questions have run out."""
    problem, bets = pool.design.active_problem, pool.bets()
    if bets.position < pool.race.questions:
        return
    yield "The questions have run out, so a decision needs more of them, or a wider tolerance."
    means = problem.query.sign * pool.scores().means() * width(problem.reward_range)
    contenders = np.flatnonzero(bets.standings.needed & ~np.isnan(means))
    if len(contenders) > 1:
        first, second = contenders[np.argsort(-means[contenders], kind="stable")[:2]]
        lead, one, other = means[first] - means[second], problem.names[first], problem.names[second]
        standing = f"{one} leads {other} by {lead:.3g}" if lead > POOL_TIE else f"{one} and {other} tie"
        yield f"On {_these(problem)}, {standing}{' among the arms in contention' * (len(contenders) < len(means))}."


def _tied_with(pool: ByPool, answer: Answer) -> list[str]:
    """The other arms whose mean over the whole pool is known to be just that of a chosen one."""
    scores, names = pool.scores(), pool.design.active_problem.names
    (means, _), whole = scores.box(), scores.done.all(1)
    chosen = np.asarray(answer if answer.ndim else np.arange(len(names)) == answer)
    ties = whole & ~chosen & (abs(means[:, None] - means[chosen & whole]) <= POOL_TIE).any(1)
    return [names[arm] for arm in np.flatnonzero(ties)]


def _level_beyond(pool: ByPool, answer: Answer) -> float | None:
    """The delta at which the same scores give the same answer for the population too; None if they do not."""
    delta, scores = float(pool.race.delta), pool.scores()
    level = max(delta, min(BEYOND * delta, MOST_BEYOND))
    race = changed(pool.race, problem=changed(pool.race.problem, population=True), stop=Mixture(level))
    decided, found = _replayed(race, pool.order, np.where(scores.done, scores.scores, np.nan), scores.answered)
    return level if decided and np.array_equal(found, answer) else None


@on_host
def _replayed(race: PoolRace, order: Array, scores: Array, answered: Counts) -> tuple[Flag, Answer]:
    state = race.in_order(race.init(), order)
    state = state._replace(bets=race.advance(state.bets, scores, answered))
    return ~state.bets.standings.needed.any(), race.defended(state, cast(Luck, None))


def _finding(problem: Problem, answer: NamedAnswer) -> str:
    query, names, epsilon = problem.query, in_words(answer), epsilon_of(problem)
    if not behaves_as(query, BestArm, TopM, CheapestGood, PriceFront, Threshold, BeatsControl):
        return f"the answer to {query.name} is {names}" + ("" if epsilon is None else f", to within {epsilon:g}")
    best, above = ("highest", "above") if query.sign > 0 else ("lowest", "below")
    if isinstance(query, BestArm):
        return (
            f"{names} has the {best} mean"
            if epsilon is None
            else f"{names} is within {epsilon:g} of the {best} mean, and need not have it"
        )
    if isinstance(query, TopM):
        return f"the {query.m} {best} means are those of {names}" + (
            "" if epsilon is None else f", to within {epsilon:g}"
        )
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
