"""A simulation's arguments, checked before anything is compiled."""

import dataclasses
import numbers
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np

from cajax._base.checks import InputError, choice, integer, number
from cajax._base.tracing import as_arrays
from cajax._learning.rules.base import Rule, check_pairing
from cajax._learning.stops import FixedBudget, Stop
from cajax._problem.instance import Instance
from cajax._problem.problem import priced, unnamed
from cajax._problem.random_instance import RandomInstance
from cajax._simulation.rounds import MAX_PULLS, Blocks, Setting

MAX_REPLICATES = 100_000_000
MAX_ENTRIES = 500_000_000  # counts kept in the results
MAX_CHECKPOINTS = 10_000
ENGINES = "auto", "compiled", "xla"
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
    checkpoints: tuple[int, ...]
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
    rule: Rule,
    stop: Stop,
    *,
    replicates: int | range,
    max_budget: float | None = None,
    seed: int = 0,
    precision: str = "float64",
    block_growth: float | None = None,
    block_size: int | None = None,
    checkpoints: int | Sequence[int] | None = None,
    engine: str = "auto",
) -> Job:
    """See `simulate` for the arguments."""
    if not isinstance(instance, Instance | RandomInstance):
        raise InputError(f"instance must be an Instance, such as make_instance gives, got {instance!r:.60}")
    if not isinstance(stop, Stop):
        raise InputError(f"stop must be a stopping rule such as cajax.GLR(0.01), got {stop!r:.60}")
    problem, blocks = unnamed(stop.prepare(instance.problem)), _blocks(block_growth, block_size)
    check_pairing(rule, problem, blocks is not None)
    precision = choice("precision", precision, {"float64": "float64", "float32": "float32"})
    engine = choice("engine", engine, {name: name for name in ENGINES})
    if blocks is not None and not problem.model.family.has_blocks:
        raise InputError(f"family {problem.model.family.name} must define draw_sums to work in blocks")
    if blocks is not None or problem.model.needs_float64:  # a block's sums are too large to draw in float32
        precision = "float64"
    problem.model.check_precision(precision)
    replicates, seed = _replicates(replicates), integer("seed", seed, 0, 2**64 - 1)
    _check_size(len(replicates), problem.arms, 0)

    if isinstance(instance, Instance):
        shared = Setting(problem, instance.truth, rule, stop, blocks)
        own = jax.tree.map(lambda _: None, shared)
        costs = np.asarray(shared.truth.costs)
    else:
        truths = instance.truths(seed, np.asarray(replicates))
        if instance.costs is not None:
            problem = priced(problem, truths.costs)
        whole = Setting(problem, truths, rule, stop, blocks)
        drawn = {id(leaf) for leaf in jax.tree.leaves(truths)}
        own, shared = eqx.partition(whole, lambda leaf: id(leaf) in drawn)
        costs = np.asarray(truths.costs)
    max_budget = _max_budget(max_budget, costs, stop, isinstance(instance, RandomInstance))
    marks = _checkpoints(checkpoints, problem.arms, int(max_budget * (1 + 1e-14) / costs.min()))
    _check_size(len(replicates), problem.arms, len(marks))
    return Job(as_arrays(shared), own, replicates, max_budget, seed, precision, marks, engine)


def _blocks(growth: float | None, size: int | None) -> Blocks | None:
    if growth is None and size is None:
        return None
    growth = 0.0 if growth is None else number("block_growth", growth, 0, 100)
    return Blocks(growth, 1.0 if size is None else float(integer("block_size", size, 1, MAX_PULLS)))


def _replicates(replicates: int | range) -> range:
    if not isinstance(replicates, range):
        return range(integer("replicates", replicates, 1, MAX_REPLICATES))
    if not replicates or replicates.step != 1 or replicates.start < 0 or replicates.stop > MAX_REPLICATES:
        raise InputError(f"replicates must be consecutive numbers below {MAX_REPLICATES:,}, got {replicates}")
    return replicates


def _check_size(replicates: int, arms: int, checkpoints: int) -> None:
    if (entries := replicates * arms * (1 + 4 * checkpoints)) > MAX_ENTRIES:
        raise InputError(
            f"the results would hold {entries:,} entries and the limit is {MAX_ENTRIES:,}; "
            "ask for fewer replicates or checkpoints, or run a sweep"
        )


def _max_budget(given: float | None, costs: np.ndarray, stop: Stop, random: bool) -> float:
    most = MAX_PULLS * float(costs.min())
    if given is None:
        if random:  # a default would depend on which replicates were drawn
            raise InputError("max_budget is missing: random instances have no default")
        fixed = isinstance(stop, FixedBudget)
        return min(most, float(DEFAULT_FIXED_PULLS * costs.mean() if fixed else DEFAULT_PULLS * costs.max()))
    if number("max_budget", given, 0) > most:
        raise InputError(
            f"max_budget {given:g} could buy {given / costs.min():.3g} pulls, past the counters' "
            f"limit of {MAX_PULLS:,}; keep it under {most:.4g}"
        )
    return float(given)


def _checkpoints(given: Any, arms: int, horizon: int) -> tuple[int, ...]:
    if given is None:
        return ()
    if isinstance(given, numbers.Number):
        count = integer("checkpoints", given, 1, MAX_CHECKPOINTS)
        given = np.geomspace(max(horizon, arms), arms, count).round().astype(int)
    integer("the number of checkpoints", len(given), 1, MAX_CHECKPOINTS)
    return tuple(sorted({integer("each of checkpoints", pulls, arms, MAX_PULLS) for pulls in given}))
