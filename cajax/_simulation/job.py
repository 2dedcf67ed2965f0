"""A simulation's arguments, checked before anything is compiled."""

import dataclasses
from collections.abc import Sequence

import equinox as eqx
import jax
import numpy as np

from cajax._base.checks import flag, integer, number, one_of
from cajax._base.tracing import as_arrays, changed, is_traced
from cajax._compiler.host import on_host
from cajax._errors import InputError, note
from cajax._learning.procedures import MAX_BATCH, procedure_for
from cajax._learning.procedures.races.pool import PoolRace
from cajax._learning.rules import Rule
from cajax._learning.rules.base import Race
from cajax._learning.stops import Stop
from cajax._problem.instance import Instance, Truth
from cajax._problem.models.base import TOO_COARSE, too_coarse
from cajax._problem.problem import priced
from cajax._problem.random_instance import RandomInstance
from cajax._simulation import steps
from cajax._simulation.checkpoints import Checkpoints
from cajax._simulation.replicate import Setting
from cajax._simulation.screening import screening_for
from cajax._simulation.steps import MAX_PULLS, Growing, Step
from cajax._simulation.worlds import World, check_world, truths_of

MAX_REPLICATES = 100_000_000
MAX_ENTRIES = 500_000_000  # counts kept in the results
ENGINES = "auto", "compiled", "cuda", "xla"
LONG_RUN = 1e7  # pulls of one arm, for which float32 has to be fine enough
DEFAULT_PULLS, DEFAULT_FIXED_PULLS = 1e6, 1e4


@dataclasses.dataclass(frozen=True)
class Job:
    """`shared` has the leaves that all replicates share; `own` has the others, along the last axis."""

    shared: Setting
    own: Setting
    replicates: range
    max_budget: float
    seed: int
    precision: str
    checkpoints: Checkpoints
    engine: str

    @property
    def setting(self) -> Setting:
        return eqx.combine(self.own, self.shared)

    @property
    def costs(self) -> np.ndarray:
        """Arms by replicates."""
        arms = self.shared.problem.arms
        return np.broadcast_to(np.reshape(self.setting.truth.costs, (arms, -1)), (arms, len(self.replicates)))


def make_job(
    instance: Instance | RandomInstance,
    rule: Rule | Race,
    stop: Stop,
    *,
    replicates: int | range,
    max_budget: float | None = None,
    seed: int = 0,
    precision: str = "float64",
    block_growth: float | None = None,
    block_size: int | None = None,
    batch: int = 1,
    screening: bool = True,
    checkpoints: int | Sequence[int] | None = None,
    engine: str = "auto",
    world: World | None = None,
) -> Job:
    """See `simulate` for the arguments."""
    if not isinstance(instance, Instance | RandomInstance):
        raise InputError(f"instance must be an Instance, such as make_instance gives, got {instance!r:.60}")
    if is_traced((instance.problem, instance.theta, rule, stop, world)):
        advice = "under jit or vmap, use cajax.Learner"
        raise InputError(f"simulate runs on the host, so it takes no traced numbers; {advice}")
    step, model = _step(block_growth, block_size, batch), instance.problem.model
    precision, engine = one_of("precision", precision, ("float64", "float32")), one_of("engine", engine, ENGINES)
    check_world(instance.problem, world, in_blocks := step.move is steps.block)
    replicates, seed = _replicates(replicates), integer("seed", seed, 0, 2**64 - 1)
    _check_size(len(replicates), model.arms, 0)

    truth, varying = truths_of(instance, seed, replicates)
    procedure = procedure_for(instance.problem, rule, stop, truth)
    if in_blocks and isinstance(size := step.size, Growing):
        if not has_blocks(rule):
            raise InputError(f"rule {rule.name} picks one pull at a time, so it cannot work in blocks; try batch")
        procedure, least = procedure.for_blocks()
        step = Step(steps.block, changed(size, least=max(float(size.least), float(least))))
    if isinstance(instance, RandomInstance) and instance.costs is not None and not procedure.observes_costs:
        procedure = changed(procedure, problem=priced(procedure.problem, truth.costs))
    if isinstance(procedure, PoolRace) and procedure.asks_in_groups and checkpoints is None and step.size is None:
        step = Step(steps.group, Growing(0.0, float(model.arms)))
    if flag("screening", screening) and step.size is None and (screen := screening_for(procedure)):
        step = Step(screen, screen.size, screen.look)
    own_ids = {id(leaf) for leaf in jax.tree.leaves(varying) if eqx.is_array(leaf)}
    own, shared = eqx.partition(Setting(procedure, step, world), lambda leaf: id(leaf) in own_ids)

    if in_blocks or procedure.observes_costs or model.needs_float64:
        precision = "float64"  # the first two make sums too large for float32
    if precision == "float32" and not _fits_float32(instance):
        note(f"{TOO_COARSE}, so this runs in float64; subtract a constant from the rewards to avoid that")
        precision = "float64"
    model.check_precision(precision)
    max_budget = _max_budget(max_budget, truth, stop, isinstance(instance, RandomInstance))
    most_pulls = _most_pulls(max_budget, truth)
    marks = Checkpoints.of(checkpoints, model.arms, int(most_pulls))
    _check_size(len(replicates), model.arms, marks.wanted)
    return Job(as_arrays(shared), own, replicates, max_budget, seed, precision, marks, engine)


def has_blocks(rule: Rule | Race) -> bool:
    return isinstance(rule, Race) or rule.defines("propensities", "select_block")


_too_coarse = on_host(too_coarse)


def _fits_float32(instance: Instance | RandomInstance) -> bool:
    """Judged by one fixed draw of a random instance, so that a replicate is the same in any company."""
    example = instance if isinstance(instance, Instance) else instance.instance(0, 0)
    return not _too_coarse(example.problem.model, example.theta, np.float64(LONG_RUN))


def _step(growth: float | None, size: int | None, batch: int) -> Step:
    batch = integer("batch", batch, 1, MAX_BATCH)
    if growth is None and size is None:
        return Step(steps.one_pull) if batch == 1 else Step(steps.batch, Growing(0.0, float(batch)))
    if batch > 1:
        raise InputError("give either a batch or blocks, not both")
    growth = 0.0 if growth is None else number("block_growth", growth, 0, 100)
    return Step(steps.block, Growing(growth, 1.0 if size is None else float(integer("block_size", size, 1, MAX_PULLS))))


def _replicates(replicates: int | range) -> range:
    if not isinstance(replicates, range):
        return range(integer("replicates", replicates, 1, MAX_REPLICATES))
    if not replicates or replicates.step != 1 or replicates.start < 0 or replicates.stop > MAX_REPLICATES:
        raise InputError(f"replicates must be consecutive numbers below {MAX_REPLICATES:,}, got {replicates}")
    return replicates


def _check_size(replicates: int, arms: int, checkpoints: int) -> None:
    if (entries := replicates * arms * (1 + 4 * checkpoints)) > MAX_ENTRIES:
        advice = "ask for fewer replicates or checkpoints, or run a sweep"
        raise InputError(f"the results would hold {entries:,} entries and the limit is {MAX_ENTRIES:,}; {advice}")


def _most_pulls(max_budget: float, truth: Truth) -> float:
    if truth.recorded is not None:
        return truth.recorded.costs.size
    return max_budget * (1 + 1e-14) / cheapest if (cheapest := float(np.min(truth.costs))) else MAX_PULLS


def _max_budget(given: float | None, truth: Truth, stop: Stop, random: bool) -> float:
    costs = np.asarray(truth.costs)
    if truth.recorded is not None:  # by default, all that there is to buy
        whole = float(truth.recorded.costs.sum()) * (1 + 1e-9) or 1.0
        return whole if given is None else number("max_budget", given, 0)
    costs = costs[costs > 0] if costs.any() else np.ones(1)  # a race may have free arms
    most = MAX_PULLS * float(costs.min())
    if given is None:
        if random:  # a default would depend on which replicates were drawn
            raise InputError("max_budget is missing: random instances have no default")
        return min(most, float(DEFAULT_FIXED_PULLS * costs.mean() if stop.ends_at_cap else DEFAULT_PULLS * costs.max()))
    if number("max_budget", given, 0) > most:
        fault = f"could buy {given / costs.min():.3g} pulls, past the counters' limit of {MAX_PULLS:,}"
        raise InputError(f"max_budget {given:g} {fault}; keep it under {most:.4g}")
    return float(given)
