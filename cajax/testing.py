"""The contract that every sampling rule keeps, as a check to run on your own."""

import copy
import dataclasses
from collections.abc import Iterator, Mapping

import chex
import jax
import jax.numpy as jnp
import numpy as np

from cajax._errors import InputError
from cajax._learning.procedures import procedure_for
from cajax._learning.rules.base import Race, Rule, State, Wrapper
from cajax._learning.stops import FixedBudget
from cajax._numerics.randomness import Dice
from cajax._problem.instance import make_instance
from cajax._problem.queries import AllGood
from cajax._problem.view import Snapshot
from cajax._simulation.engines.base import compilations
from cajax._simulation.simulate import simulate
from cajax._types import Index, Record

__all__ = ["PROBLEMS", "check_rule"]

_COSTS = [2.0, 1.0, 1.0, 3.0]
PROBLEMS: dict[str, Record] = {
    "bernoulli": {"family": "bernoulli", "means": [0.3, 0.1, 0.1, 0.0], "costs": _COSTS},
    "linear": {
        "family": "gaussian",
        "features": [[1, 0, 0], [0, 1, 0], [0, 1, 0], [0.8, 0.5, 0]],
        "theta": [0.6, 0.1, 0],
        "variances": 1,
        "costs": _COSTS,
    },
    "all-good": {"family": "gaussian", "means": [1, 0, 0, 0.8], "variances": 1, "costs": _COSTS, "query": AllGood(0.5)},
}
"""The problems that `check_rule` uses by default, as arguments of `make_instance`."""
_PER_ARM = "means", "features", "variances", "costs"
_REPLICATES, _PULLS = 240, 300


class _Watched(Wrapper[State]):
    def select(self, view: Snapshot, state: State, dice: Dice) -> tuple[Index, State]:
        arm, after = super().select(view, state, dice)
        chex.assert_trees_all_equal_shapes(state, after)
        finite = jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(after)], bool).all()
        return jnp.where(finite, arm, -1), after


def check_rule(rule: Rule | Race, problems: Mapping[str, Record] = PROBLEMS) -> list[str]:
    """Check that a sampling rule keeps the contract.

    On each problem, the rule either refuses with an `InputError` that names it, or it pulls valid arms, keeps a finite
    state of one shape, is not compiled again for other numbers, pulls each arm as often when the arms are listed
    backwards, and does the same on the CPU's engine as on `xla`.

    Args:
        rule: the rule.
        problems: by name, arguments of `make_instance`. By default, a Bernoulli, a linear and an all-good problem.

    Returns:
        The names of the problems that the rule supports.

    Raises:
        AssertionError: at the first fault, which it names.
    """
    supported = []
    for name, given in problems.items():
        try:
            problem = make_instance(**given).problem
            procedure_for(problem, rule, FixedBudget()) if isinstance(rule, Race) else rule.check(problem)
        except InputError as refusal:
            _require(rule.name in str(refusal), f"{name}: the refusal does not name the rule: {refusal}")
        else:
            _check_on(name, rule, given)
            supported.append(name)
    _require(bool(supported), "the rule refuses every problem; pass some that it supports")
    return supported


def _check_on(name: str, rule: Rule | Race, given: Record) -> None:
    forwards, compiled = _counts(name, rule, given), compilations()
    turned = {key: x[::-1] if key in _PER_ARM and np.ndim(x) else x for key, x in given.items()}
    backwards = _counts(name, copy.deepcopy(rule, {id(each): each for each in _functions_in(rule)}), turned)[:, ::-1]
    _require(compilations() == compiled, f"{name}: an equal rule with other numbers was compiled again")
    _require_alike(forwards, backwards, f"{name}: the mean counts depend on the arms' order")
    # The engines round differently, so a near-tie may send a replicate another way, though not with a bias.
    reference = _counts(name, rule, given, "xla")
    _require_alike(forwards, reference, f"{name}: the mean counts differ between the engines")


def _functions_in(part: object) -> Iterator[object]:
    """A copy of one, such as of a network's activation, would not equal it."""
    for leaf in jax.tree.leaves(part, is_leaf=dataclasses.is_dataclass):
        if dataclasses.is_dataclass(leaf):
            yield from _functions_in(vars(leaf))
        elif callable(leaf):
            yield leaf


def _require_alike(counts: np.ndarray, others: np.ndarray, fault: str) -> None:
    noise = np.sqrt((counts.var(0) + others.var(0)) / _REPLICATES)
    # A few pulls' grace, since a sweep of the arms has to start somewhere.
    alike = np.abs(counts.mean(0) - others.mean(0)) <= 4.5 * noise + 3
    _require(alike.all(), f"{fault}: {counts.mean(0)}, {others.mean(0)}")


def _counts(name: str, rule: Rule | Race, given: Record, engine: str = "auto") -> np.ndarray:
    instance = make_instance(**given)
    budget = _PULLS * float(instance.truth.costs.mean())
    watched = rule if isinstance(rule, Race) else _Watched(rule)  # a race has no `select` of its own
    runs = simulate(instance, watched, FixedBudget(), replicates=_REPLICATES, max_budget=budget, engine=engine)
    failed = int((runs.status == "failed").sum())
    faults = "chose an arm out of range, gave propensities that are no chances, or reached a state that is not finite"
    _require(not failed, f"{name}: {failed} replicates {faults}")
    return runs.counts


def _require(holds: object, message: str) -> None:
    if not holds:  # an assert statement would vanish under python -O
        raise AssertionError(message)
