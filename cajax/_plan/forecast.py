"""Which simulations make up a plan: the guess of the means, and ways in which it may be off."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator

import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

from cajax._base.checks import integer, number
from cajax._base.parts import behaves_as
from cajax._base.tracing import changed
from cajax._compiler.host import on_host
from cajax._errors import InputError
from cajax._files.cells import Source
from cajax._files.loading import load_guess
from cajax._learning.procedures import MAX_BATCH, procedure_for, with_defaults
from cajax._learning.rules import Recommended, Rule
from cajax._learning.rules.base import Race
from cajax._learning.stops import Mixture
from cajax._optimum.allocation import optimal_allocation
from cajax._plan.report import Plan
from cajax._plan.shortfall import SURE, chance_within, shortfall
from cajax._plan.simulator import Simulator, all_priced
from cajax._problem.instance import Instance
from cajax._problem.models.featured import Featured
from cajax._problem.models.generalised import Generalised
from cajax._problem.models.linear import Linear
from cajax._problem.problem import Problem, unnamed
from cajax._problem.queries import AnyBelow, BeatsControl, Threshold
from cajax._problem.random_instance import RandomInstance
from cajax._problem.ranges import width
from cajax._problem.view import View
from cajax._results.runs import Runs
from cajax._simulation.job import make_job
from cajax._types import Numbers

MOST_MISFIT = 0.2  # of the gaps that are aimed at, where the features cannot give just those

_least_slack = on_host(lambda problem, theta: View.at(problem, theta, jnp.ones(problem.arms)).slacks.min())


def plan(
    instance: Instance | Source,
    *,
    budget: float | None = None,
    delta: float = 0.01,
    batch: int = 1,
    rule: Rule | Race | None = None,
    error: float | None = None,
    replicates: int = 200,
    seed: int = 0,
    progress: bool | Callable[[str], None] = True,
) -> Plan:
    """What an `Experiment` would cost if the guessed means are right, and if they are not.

    If the budget decides less than nine times in ten, the plan also finds the smallest epsilon with which it would,
    and how often the leader is right if it is simply spent. Beside `Recommended`, it tries `Race`.
    For a pool of questions, it replays the recorded scores.

    Args:
        instance: the guess, or what `load_instance` takes.
        budget: the sum for which to give the chance of a decision.
        delta: the error level.
        batch: the trials asked for at a time.
        rule: if left out, that of an `Experiment`.
        error: how far off each guessed mean may be, as a standard deviation; by default, the deciding gap. It is
            on the problem's `reward_range`, if it has one.
        replicates: the experiments to simulate in each scenario.
        seed: it decides every draw.
        progress: show each step, if standard error is a terminal; or a function to tell each step's name to.

    Returns:
        The forecast. Print it for advice in plain words.
    """
    instance = instance if isinstance(instance, Instance) else load_guess(instance)
    rule, _ = with_defaults(rule, stop := Mixture(delta), delta, instance.problem)
    make_job(instance, rule, stop, replicates=replicates, seed=seed)  # to refuse bad input before anything runs
    budget = None if budget is None else number("budget", budget, 0)
    scale = width(instance.problem.reward_range)
    if instance.recorded is None:
        error = scale * deciding_gap(instance) if error is None else number("error", error, 0)
    elif error is not None:
        raise InputError("error is for guessed means; a pool's scores are replayed as they were recorded")
    batch = integer("batch", batch, 1, MAX_BATCH)
    simulator = Simulator(stop, batch, budget or 0.0, replicates, seed, bars=progress is True)

    with tqdm(bar_format="{elapsed} {desc}", leave=False, disable=progress is not True or None) as line:
        announce = progress if callable(progress) else line.set_description_str
        if error is None:
            return _replayed(instance, rule, simulator, budget, announce)
        announce("simulating the means as guessed")
        best = optimal_allocation(all_priced(instance))
        guessed = simulator.to_decision(instance, rule, instance, best.pull_shares, main=True)
        short = None
        if budget is not None and chance_within(guessed, budget) < SURE:
            short = shortfall(instance, rule, simulator, guessed, announce)
        announce("simulating an equal split")
        equal = simulator.equal_split(instance)

        race = _raced(instance, rule, simulator, best.pull_shares, announce)

        def scaled(factor: float) -> Runs:
            changed = with_gaps_scaled(instance, factor)
            shares = optimal_allocation(all_priced(changed), 0.01).pull_shares
            return simulator.to_decision(changed, rule, changed, shares)

        def off() -> Runs:
            return simulator.to_decision(jittered(instance, error / scale), rule, instance, best.pull_shares)

        cases: dict[str, Callable[[], Runs]] = {
            "gaps half as wide": functools.partial(scaled, 0.5),
            "gaps 1.5 times as wide": functools.partial(scaled, 1.5),
            f"each mean off by about {error:.2g}": off,
        }
        scenarios, skipped = {}, {}
        for name, simulate in cases.items():
            announce(f"simulating {name}")
            try:
                scenarios[name] = simulate()
            except InputError as refusal:  # the changed means may tie, or leave the family
                skipped[name] = str(refusal)
    return Plan(instance, best, stop.delta, batch, budget, guessed, equal, scenarios, skipped, short, race)


def _raced(
    instance: Instance, rule: Rule | Race, simulator: Simulator, shares: Numbers, announce: Callable[[str], None]
) -> Runs | None:
    if not behaves_as(rule, Recommended):
        return None
    try:
        procedure_for(instance.problem, Race(), simulator.stop)
    except InputError:
        return None
    announce("simulating the race")
    return simulator.to_decision(instance, Race(), instance, shares, main=True)


def _replayed(
    instance: Instance, rule: Rule | Race, simulator: Simulator, budget: float | None, announce: Callable[[str], None]
) -> Plan:
    announce("replaying the recorded scores")
    runs, short = simulator.replay(instance, rule), None
    if budget is not None and chance_within(runs, budget) < SURE:
        short = shortfall(instance, rule, simulator, runs, announce)
    return Plan(instance, None, simulator.stop.delta, simulator.batch, budget, runs, None, {}, {}, short)


def deciding_gap(instance: Instance) -> float:
    """The least move of the means that changes the answer."""
    return float(_least_slack(unnamed(instance.problem), instance.theta))


def with_gaps_scaled(instance: Instance, factor: float) -> Instance:
    """The means drawn in towards what the query measures gaps from, such as its level, or pushed out from it."""
    problem, means = instance.problem, np.asarray(instance.truth.values)
    low, high = problem.model.family.means
    origin = problem.query.gap_origin(means)
    # A mean goes at most halfway to an edge of the family, so none meet there.
    aims = np.clip(origin + factor * (means - origin), (means + low) / 2, (means + high) / 2)
    if problem.fidelities is not None:
        return Instance(problem, _with_same_biases(instance, aims))
    if problem.model.theta_key == "means":
        return Instance(problem, aims)

    def misfit(candidate: Instance) -> float:
        values = np.asarray(candidate.truth.values)
        errors = values - candidate.problem.query.gap_origin(values) - (aims - origin)
        return round(float(np.linalg.norm(errors) / np.linalg.norm(aims - origin)), 4)

    valid = []
    for arguments in _candidates(instance, factor, aims):
        with contextlib.suppress(InputError):
            valid.append(Instance(*arguments))
    if not valid or misfit(nearest := min(valid, key=misfit)) > MOST_MISFIT:
        raise InputError("no theta was found that gives such gaps and a unique answer")
    return nearest


def _candidates(instance: Instance, factor: float, aims: np.ndarray) -> Iterator[tuple[Problem, np.ndarray]]:
    """Problems and thetas whose gaps may be those of the `aims`, the plainest first."""
    problem, theta = instance.problem, np.asarray(instance.theta)
    model, query = problem.model, problem.query
    yield problem, factor * theta
    if isinstance(model, Featured):
        rows = np.asarray(model.targets)
        predictors = np.asarray(model.link.eta(jnp.asarray(aims))) if isinstance(model, Generalised) else aims
        yield problem, theta + np.linalg.lstsq(rows, predictors - rows @ theta)[0]
    # With no intercept, linear means cannot move about a level. It is as hard a problem if it shrinks with them.
    if isinstance(model, Linear) and isinstance(query, Threshold | AnyBelow):
        yield changed(problem, query=dataclasses.replace(query, level=factor * query.level)), factor * theta
    if isinstance(model, Linear) and isinstance(query, BeatsControl) and query.margin is not None:
        yield changed(problem, query=dataclasses.replace(query, margin=factor * query.margin)), factor * theta


def jittered(instance: Instance, error: float) -> RandomInstance:
    """Each replicate's means are normal about the guess, within the family's range."""
    import scipy.stats  # slow, and only plans need it

    problem, means = instance.problem, np.asarray(instance.truth.values)
    if problem.fidelities is None and (problem.model.structured or problem.has_shape):
        raise InputError("only independent means with no shape can be off each on its own")
    low, high = ((edge - means) / error for edge in problem.model.family.means)
    law = scipy.stats.truncnorm(low, high, means, error)
    if problem.fidelities is None:
        return RandomInstance(problem, law)
    return RandomInstance(problem, lambda rng: _with_same_biases(instance, law.rvs(random_state=rng)))


def _with_same_biases(instance: Instance, values: np.ndarray) -> np.ndarray:
    """Each option's fidelities move with its true mean, as far as the family lets them."""
    table = np.reshape(instance.theta, (len(values), -1))
    return np.clip(table - table[:, -1:] + values[:, None], *instance.problem.model.family.means)
