"""An `Instance` is a problem and the truth."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from cajax._base.checks import has_rows, number_array, positive_per_arm, require
from cajax._base.tracing import changed, is_traced
from cajax._compiler.host import on_host
from cajax._errors import InputError
from cajax._problem.families import Family
from cajax._problem.models.base import Model
from cajax._problem.pitfalls import Pitfalls
from cajax._problem.pool import Recorded
from cajax._problem.problem import Problem, unnamed
from cajax._problem.queries import Query, plain
from cajax._problem.view import View
from cajax._types import Answer, ArrayInput, Flag, Numbers, PerArm, PlainAnswer, Record, Theta, Values

TIE = 1e-13  # means this close, relative to their size, differ by rounding alone
POOL_TIE = 1e-9


class Truth(eqx.Module):
    """What the simulator knows and the learner does not.

    Attributes:
        theta: the true parameter.
        means: each arm's true mean.
        values: the true means that the query is about.
        costs: each arm's true price.
        answer: a right answer.
        recorded: for a pool of questions, every arm's `scores` and `costs` on them; otherwise None.
        order: for a pool in a simulation, the order in which this replicate asks the questions.
    """

    theta: Theta
    means: PerArm
    values: Values
    costs: PerArm
    answer: Answer
    query: Query
    recorded: Recorded | None = None
    order: Int[Array, " questions"] | None = None

    @classmethod
    def at(cls, problem: Problem, theta: Theta) -> "Truth":
        """The truth of a problem whose parameter is `theta`."""
        means, values = problem.model.means(theta), problem.model.values(theta)
        return cls(theta, means, values, problem.costs(theta), problem.answer(theta), problem.query)

    @property
    def acceptable(self) -> Bool[Array, " items"] | None:
        """As `Query.acceptable`, at the true means."""
        return self.query.acceptable(self.values)

    def accepts(self, answer: Answer) -> Flag:
        """Whether an answer is right."""
        if self.recorded is not None:  # a pool's means may tie, and then either answer is right
            return self.query.pitfalls(answer, self.values).slacks(self.values).min() >= -POOL_TIE
        several = self.query.count_candidates(self.values) or self.query.defines("is_right")
        return self.query.is_right(answer, self.values) if several else (answer == self.answer).all()


class Instance(eqx.Module):
    """A problem and its true parameter: all that a simulation or an optimal allocation needs.

    `make_instance` builds both in one call. It is a pytree, and `theta` may be traced.

    Args:
        problem: the `Problem`.
        theta: the true parameter, which for independent arms is the means. For a pool of questions it is the
            scores, with a row for each arm; the attribute then holds their means.
        costs: for a pool, what each of those scores cost, if not its arm's price.

    Raises:
        InputError: if `theta` is outside the model, or its answer is not unique or not in doubt.
    """

    problem: Problem
    theta: Numbers
    recorded: Recorded | None

    def __init__(self, problem: Problem, theta: ArrayInput, costs: ArrayInput | None = None) -> None:
        self.problem = problem
        if problem.questions is not None:
            paid = np.asarray(problem.prices) if costs is None else costs
            self.recorded = Recorded.checked(problem.model, len(problem.questions), theta, paid)
            self.theta = np.average(self.recorded.scores, 1, problem.weights)
        elif costs is not None:
            raise InputError("an instance takes costs only for a pool of questions; give prices to the problem")
        else:
            self.theta, self.recorded = problem.model.check(theta), None
            _check_truth(problem, self.theta)

    @property
    def truth(self) -> Truth:
        """The true means, costs and answer."""
        return changed(_truth(unnamed(self.problem), self.theta), recorded=self.recorded)

    @property
    def answer(self) -> PlainAnswer:
        """A right answer, as Python data: an index, a list of indices, or a boolean."""
        return plain(self.truth.answer)


def make_instance(
    family: str | Family | Model,
    *,
    means: ArrayInput | None = None,
    theta: ArrayInput | None = None,
    scores: ArrayInput | None = None,
    **problem: Any,
) -> Instance:
    """An instance, from the keys of a problem file. Any of the numbers may be traced.

    Args:
        family: as for `Problem`.
        means: the true means of independent arms: an entry for each, or a row for vector rewards. With `bias_bounds`, a
            row for each option and a column for each fidelity.
        theta: in place of `means`, the true parameter of a problem with `features`, or of your own model.
        scores: in place of `means`, a row for each arm of its scores on a pool of questions. `costs` may then have an
            entry for each score.
        **problem: the other arguments of `Problem`.

    Examples:
        >>> make_instance("bernoulli", means=[0.4, 0.6], costs=[1, 5]).answer
        1
    """
    if scores is not None and means is None and theta is None:
        return _replay(family, scores, **problem)
    if problem.get("questions") is not None:
        raise InputError("to simulate a pool of questions, give the scores on them in place of means")
    structured = isinstance(family, Model) or problem.get("features") is not None
    if structured and theta is not None and means is None:
        return Instance(Problem(family, **problem), theta)
    if not structured and means is not None and theta is None:
        return Instance(Problem(family, **shape_of(means, problem), **problem), means)
    raise InputError("give either means, or both features and theta; with a model of your own, give theta")


def _replay(family: str | Family | Model, scores: ArrayInput, costs: ArrayInput = 1.0, **problem: Any) -> Instance:
    arms, questions = number_array("scores", scores, 2).shape
    each = number_array("costs", costs, 2) if has_rows(costs) else None
    problem = {"arms": arms, "questions": questions, "costs": costs if each is None else each.mean(1)} | problem
    return Instance(Problem(family, **problem), scores, each)


def shape_of(means: ArrayInput, others: Record) -> Record:
    """The arguments `arms` and `objectives` of the problem that has these means, and these other arguments."""
    if others.get("bias_bounds") is not None:
        return {"arms": len(number_array("with bias_bounds, means", means, 2))}
    shape = number_array("means", means, 2 if has_rows(means) else 1).shape
    return dict(zip(("arms", "objectives"), shape, strict=False))


_truth = on_host(Truth.at)


def nearest_pitfall(problem: Problem, truth: Truth) -> tuple[Pitfalls, Flag]:
    """The pitfall with the least slack, and whether the truth touches it."""
    pitfalls = problem.pitfalls(truth.answer, truth.theta)
    slacks = pitfalls.slacks(truth.values)
    return pitfalls.pick(jnp.argmin(slacks)), slacks.min() <= TIE * jnp.abs(truth.values).max()


@on_host
def _doubts(problem: Problem, truth: Truth) -> tuple[Flag, Bool[Array, " items"], Flag | bool]:
    """Whether the truth touches a pitfall; the items in that tie; and whether no pitfall can be reached."""

    def tied_means(pitfall: Pitfalls) -> Array:
        slack, size = pitfall.slack(truth.values), truth.values.size
        tight = (each.marked(each.valid & (each.slack(truth.values) >= slack), size) for each in pitfall.comparisons)
        return functools.reduce(jnp.logical_or, tight)

    pitfall, touching = nearest_pitfall(problem, truth)
    tied = pitfall.apply(tied_means).reshape(len(truth.values), -1).any(1)
    # Only structure can rule a pitfall out, and projecting is slow to compile.
    certain = problem.model.structured and jnp.isinf(View.at(problem, truth.theta, jnp.ones(problem.arms)).rates).all()
    return touching, tied, certain


def _check_truth(problem: Problem, theta: Numbers) -> None:
    """Refuse a truth whose costs are not positive, or whose answer is not unique or not in doubt."""
    if not is_traced((problem, theta)) and (fault := problem.contradiction(theta, theta)):
        raise InputError(f"the means break their stated shape: {fault}")
    names, problem = problem.item_names, _with_concrete_scales(unnamed(problem))
    if np.isnan(problem.model.variances).any():
        raise InputError("variances is missing: a simulation needs the true ones, even if the learner estimates them")
    if is_traced((problem, theta)):
        return
    truth = _truth(problem, theta)
    positive_per_arm("costs", np.atleast_1d(truth.costs), problem.arms, or_zero=problem.prices is not None)
    require("means", np.asarray(truth.values), np.isfinite(truth.values), "finite")
    problem.query.check_means(np.asarray(truth.values))
    touching, in_the_tie, certain = _doubts(problem, truth)
    if touching:
        tied = [names[item] for item in np.flatnonzero(in_the_tie)]
        tie = f"arms {tied[0]} and {tied[1]} tie" if len(tied) > 1 else f"arm {''.join(tied)} lies on the level"
        raise InputError(f"the means have no unique answer: {tie}; {problem.query.tie_advice}")
    if certain:
        known = "features" if problem.model.theta_key == "theta" else "bounds"
        raise InputError(f"with these {known} no theta gives another answer, so there is nothing to find out")


def _with_concrete_scales(problem: Problem) -> Problem:
    """Ones in place of traced prices and variances. The answer does not depend on them, so it can still be checked."""
    scales = problem.prices, problem.model.variances
    prices, variances = jax.tree.map(lambda each: np.ones(each.shape) if is_traced(each) else each, scales)
    return changed(problem, prices=prices, model=changed(problem.model, variances=variances))
