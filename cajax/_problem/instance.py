"""An `Instance` is a problem and the truth."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from cajax._base.checks import InputError, number_array, positive_per_arm, require
from cajax._base.types import Answer, Flag, PerArm, Theta, Values
from cajax._compiler.host import on_host
from cajax._numerics.select import take
from cajax._problem.families import Family
from cajax._problem.pitfalls import Cross, Pitfalls, parts_of
from cajax._problem.problem import Problem, unnamed
from cajax._problem.queries import plain
from cajax._problem.view import View

TIE = 1e-13  # means this close, relative to their size, differ by rounding alone


class Truth(eqx.Module):
    """What the simulator knows and the learner does not. `acceptable` is as in `Query.acceptable`."""

    theta: Theta
    means: PerArm
    values: Values
    costs: PerArm
    answer: Answer
    acceptable: Any

    @classmethod
    def at(cls, problem: Problem, theta: Theta) -> "Truth":
        means, values = problem.model.means(theta), problem.model.values(theta)
        return cls(theta, means, values, problem.costs(theta), problem.answer(theta), problem.query.acceptable(values))

    def accepts(self, answer: Answer) -> Flag:
        return (answer == self.answer).all() if self.acceptable is None else take(self.acceptable, answer)


class Instance(eqx.Module):
    """A problem and its true parameter `theta`, which for independent arms is the means."""

    problem: Problem
    theta: Any

    def __init__(self, problem: Problem, theta: Any) -> None:
        self.problem, self.theta = problem, problem.model.check(theta)
        _check_truth(problem, self.theta)

    @property
    def truth(self) -> Truth:
        return _truth(unnamed(self.problem), self.theta)

    @property
    def answer(self) -> Any:
        """A right answer: an index, a list of indices, or a boolean."""
        return plain(self.truth.answer)


def make_instance(family: str | Family, *, means: Any = None, theta: Any = None, **problem: Any) -> Instance:
    """An instance from the keys of a problem file: `means`, or `features` and `theta`; see `Problem`.

    >>> make_instance("bernoulli", means=[0.4, 0.6], costs=[1, 5]).answer
    1
    """
    linear = problem.get("features") is not None
    if (means is not None, theta is not None) != (not linear, linear):
        raise InputError("give either means, or both features and theta")
    if linear:
        return Instance(Problem(family, **problem), theta)
    return Instance(Problem(family, **shape_of(means), **problem), means)


def shape_of(means: Any) -> dict[str, Any]:
    """The arguments `arms` and `objectives` of the problem that has these means."""
    vector = np.iterable(means) and any(isinstance(row, list | tuple | np.ndarray) for row in means)
    return dict(zip(("arms", "objectives"), number_array("means", means, 2 if vector else 1).shape, strict=False))


_truth = on_host(Truth.at)


def nearest_pitfall(problem: Problem, truth: Truth) -> tuple[Pitfalls, Flag]:
    """The pitfall with the least slack, and whether the truth touches it."""
    pitfalls = problem.pitfalls(truth.answer, truth.theta)
    slack = pitfalls.flat(lambda kind: kind.slack(truth.values), jnp.inf)
    return pitfalls.pick(jnp.argmin(slack)), slack.min() <= TIE * jnp.abs(truth.values).max()


@on_host
def _doubts(problem: Problem, truth: Truth) -> tuple[Any, ...]:
    """Whether there is a tie, the two means in it, and whether no pitfall can be reached."""

    def tied(pitfall: Pitfalls) -> Any:
        parts: Any = parts_of(pitfall)
        tightest = parts.pick(jnp.argmax(parts.flat(lambda kind: kind.slack(truth.values), -jnp.inf)))
        pair = (tightest.arm, -1) if isinstance(tightest, Cross) else (tightest.leader, tightest.challenger)
        return jnp.array(pair)

    pitfall, touching = nearest_pitfall(problem, truth)
    # Only features can rule a pitfall out, and projecting is slow to compile.
    featured = hasattr(problem.model, "features")
    certain = featured and jnp.isinf(View.at(problem, truth.theta, jnp.ones(problem.arms)).rates).all()
    return touching, pitfall.apply(tied) // (truth.values.size // len(truth.values)), certain


def _check_truth(problem: Problem, theta: np.ndarray) -> None:
    """Refuse a truth whose costs are not positive, or whose answer is not unique or not in doubt."""
    if np.isnan(problem.model.variances).any():
        raise InputError("variances is missing: a simulation needs the true ones, even if the learner estimates them")
    truth = _truth(unnamed(problem), theta)
    positive_per_arm("costs", np.atleast_1d(truth.costs), problem.arms)
    require("means", np.asarray(truth.values), np.isfinite(truth.values), "finite")
    problem.query.check_means(np.asarray(truth.values))
    touching, (first, second), certain = _doubts(unnamed(problem), truth)
    if touching:
        one, other = problem.item_names[first], problem.item_names[second]
        tie = f"arm {one} lies on the level" if second < 0 else f"arms {one} and {other} tie"
        raise InputError(f"the means have no unique answer: {tie}; {problem.query.tie_advice}")
    if certain:
        raise InputError("with these features no theta gives another answer, so there is nothing to find out")
