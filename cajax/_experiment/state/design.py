"""What an experiment asks, of which arms, and by which procedure."""

import dataclasses
import functools
import json
from collections.abc import Sequence
from typing import Self, cast

import numpy as np
from jaxtyping import Array

from cajax._base.checks import integer, not_negative, number
from cajax._base.labels import finder
from cajax._base.parts import configure, table_of
from cajax._base.tracing import changed
from cajax._compiler.host import on_host
from cajax._errors import InputError
from cajax._experiment.log.trials import CANCELLED, DONE, WITHDRAWN, Rows
from cajax._files.problems import parse_problem, problem_table
from cajax._learning.procedures import Procedure, State, procedure_for
from cajax._learning.rules import RULES, Rule
from cajax._learning.rules.base import Race
from cajax._learning.stops import STOPS, Stop
from cajax._numerics.randomness import Dice, replicate_keys
from cajax._problem.models.independent import Independent
from cajax._problem.problem import Problem
from cajax._problem.queries import BeatsControl, PricedQuery
from cajax._problem.ranges import scores_to_unit
from cajax._types import Numbers, Record

UNKNOWN, RANDOM = "unknown", "random"  # ways to take failures, beside giving them a score


@dataclasses.dataclass(frozen=True)
class Design:
    """The first fields are set at the start. The others are the *lineup*, which a change may replace.

    Attributes:
        reading: the options with which `record` reads tables.
        standings: in a pool, the places that had been proven when an arm was added.
        races: how many races those and the present one make.
    """

    first_problem: Problem
    rule: Rule | Race
    stop: Stop
    budget: float
    seed: int
    reading: Record
    failures: str | float = UNKNOWN
    added: Sequence[Record] = ()
    retired: Sequence[int] = ()
    standings: Sequence[int] = ()
    races: int = 1

    def __post_init__(self) -> None:
        if self.first_problem.prices is None:
            raise InputError("costs must be numbers here, not a function; tell each trial's actual cost instead")
        number("budget", self.budget, 0)
        integer("seed", self.seed, 0, 2**64 - 1)

    @classmethod
    def from_definition(cls, definition: Record) -> Self:
        parts = configure("rule", RULES, definition["rule"]), configure("stop", STOPS, definition["stop"])
        settings = {key: value for key, value in definition.items() if key not in ("problem", "rule", "stop")}
        return cls(parse_problem(definition["problem"]), *parts, **settings)

    def definition(self) -> Record:
        """The design at the start, as JSON data."""
        parts = {"problem": problem_table(self.problem), "rule": table_of(self.rule, RULES)}
        settings = {"budget": float(self.budget), "seed": int(self.seed), "reading": self.reading}
        parts |= {"stop": table_of(self.stop, STOPS)}
        return json.loads(json.dumps(parts | settings | {"failures": self.failures}))

    @property
    def lineup(self) -> Record:
        return {key: getattr(self, key) for key in ("failures", "added", "retired", "standings", "races")}

    @functools.cached_property
    def problem(self) -> Problem:
        """With the arms that were added, and those that are retired."""
        return functools.reduce(lambda problem, arm: with_arm(problem, **arm), self.added, self.first_problem)

    @functools.cached_property
    def prices(self) -> np.ndarray:
        return np.asarray(self.problem.prices)

    @functools.cached_property
    def arms(self) -> np.ndarray:
        """Those that are not retired. To the procedure, the others were never there."""
        return np.setdiff1d(np.arange(self.problem.arms), self.retired).astype(int)

    @functools.cached_property
    def positions(self) -> np.ndarray:
        """Each arm's among those, or -1."""
        positions = np.full(self.problem.arms, -1, np.int32)
        positions[self.arms] = np.arange(len(self.arms))
        return positions

    @functools.cached_property
    def active_problem(self) -> Problem:
        return among(self.problem, self.arms) if self.retired else self.problem

    @functools.cached_property
    def procedure(self) -> Procedure:
        return procedure_for(self.active_problem, self.rule, self.stop)

    @functools.cached_property
    def first_state(self) -> State:
        return _first_state(self.procedure)

    def dice(self, trials: int) -> Dice:
        return Dice(self._key_data, cast(Array, np.int32(trials)))

    def evidence_in(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The statuses that the trials count with, and their rewards on the learner's scale.

        A failure stays cancelled, which means unknown, unless it is to be given a score or taken as never made.
        """
        statuses, rewards, failed = rows["status"].copy(), rows["reward"].copy(), rows["status"] == CANCELLED
        if self.failures == RANDOM:
            statuses[failed] = WITHDRAWN
        elif self.failures != UNKNOWN:
            statuses[failed], rewards[failed] = DONE, self.failures
        rewards = scores_to_unit(rewards, self.problem.reward_range)
        return statuses, rewards.clip(0, 1) if self.problem.cap else rewards

    @functools.cached_property
    def _key_data(self) -> Array:
        return cast(Array, replicate_keys(int(self.seed), np.zeros(1))[:, 0])


@on_host
def _first_state(procedure: Procedure) -> State:
    state = procedure.init()
    return state.unfitted._replace(tally=changed(state.tally, scores=None))


def among(problem: Problem, arms: np.ndarray) -> Problem:
    """The problem on just these arms. With fidelities, they are all the arms of some options."""
    table, query, each = problem_table(problem), problem.query, len(problem.fidelities or [None])
    named = arms[::each] // each
    has_own_variances = not problem.model.reward_shape or np.ndim(table.get("variances", 0)) == 2
    by_arm = {"features", "positions", "costs", "cost_variances", *["variances"] * has_own_variances}
    table |= {key: np.asarray(table[key])[arms] for key in by_arm & set(table)}
    table["names"] = [table["names"][i] for i in named]
    if "item_names" not in table:
        if isinstance(query, BeatsControl):
            if query.control not in named:
                raise InputError("every other arm is compared with the control")
            query = dataclasses.replace(query, control=named.tolist().index(query.control))
        elif isinstance(query, PricedQuery):
            query = dataclasses.replace(query, prices=np.asarray(query.prices)[named])
    return parse_problem(table | {"family": problem.model.family, "query": query})


def with_arm(problem: Problem, name: str, cost: float | None, variance: float | None, price: float | None) -> Problem:
    """The problem with one more arm. A number that is None is the one that all the other arms share."""
    if not isinstance(problem.model, Independent) or problem.has_shape:
        raise InputError("an arm can be added only to independent arms with no shape")
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"the name must be some text, got {name!r:.60}")
    if finder(problem.names)(name) is not None:
        raise InputError("the experiment has had an arm of that name; choose another")
    table, query = problem_table(problem), problem.query
    table |= {"names": [*problem.names, name], "costs": _extended("cost", table["costs"], cost)}
    if "cost_variances" in table:  # the learner is not told them
        table["cost_variances"].append(0.0)
    if np.ndim(table.get("variances", 0)) > len(problem.model.reward_shape):
        table["variances"] = _extended("variance", table["variances"], variance)
    elif variance is not None:
        raise InputError("variance is for rewards whose variances are known")
    if isinstance(query, PricedQuery):
        are_costs = np.array_equal(np.asarray(query.prices), np.asarray(problem.prices))
        price = table["costs"][-1] if price is None and are_costs else price
        query = dataclasses.replace(query, prices=_extended("price", np.asarray(query.prices), price))
    elif price is not None:
        raise InputError(f"price is for a query with prices of its own, and not {query.name}; give cost")
    return parse_problem(table | {"family": problem.model.family, "query": query})


def _extended(field: str, given: list | Numbers, new: float | None) -> np.ndarray:
    others = np.asarray(given, float)
    if new is None and (others != others[0]).any():
        raise InputError(f"{field} is missing, and the other arms' differ")
    return np.concatenate([others, others[:1] if new is None else np.full_like(others[:1], not_negative(field, new))])
