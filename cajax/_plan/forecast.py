"""Which simulations make up a plan."""

import functools
from collections.abc import Callable

from tqdm import tqdm

from cajax._base.checks import integer, number
from cajax._base.errors import InputError
from cajax._base.named import behaves_as
from cajax._base.types import Numbers
from cajax._files.headers import Source
from cajax._files.loading import load_guess
from cajax._learning.procedures import MAX_BATCH, procedure_for, with_defaults
from cajax._learning.race import Race
from cajax._learning.rules import Recommended, Rule
from cajax._learning.stops import Mixture
from cajax._optimum.allocation import optimal_allocation
from cajax._plan.report import Plan
from cajax._plan.scenarios import deciding_gap, jittered, with_gaps_scaled
from cajax._plan.shortfall import SURE, chance_within, shortfall
from cajax._plan.simulator import Simulator, all_priced
from cajax._problem.instance import Instance
from cajax._problem.ranges import width
from cajax._results.runs import Runs
from cajax._simulation.job import make_job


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
