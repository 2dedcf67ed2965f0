"""What some rules require of a problem, and the narrower types that they may then count on."""

from typing import cast

from cajax._errors import InputError
from cajax._learning.rules.base import Rule
from cajax._problem.models.independent import Independent
from cajax._problem.models.linear import Linear
from cajax._problem.models.shaped import Shaped
from cajax._problem.pitfalls import Overtake
from cajax._problem.problem import Problem
from cajax._problem.queries import BestArm, Query
from cajax._problem.view import View


def require_linear(rule: Rule, problem: Problem) -> Linear:
    if not isinstance(problem.model, Linear):
        raise InputError(f"rule {rule.name} needs a linear gaussian problem, with features and theta")
    return problem.model


def require_independent(rule: Rule, problem: Problem) -> Independent:
    if not isinstance(problem.model, Independent):
        raise InputError(
            f"rule {rule.name} needs independent arms, with no features and no bounds on their differences"
        )
    return problem.model


def require_fidelities(rule: Rule, problem: Problem) -> Shaped:
    if not (isinstance(problem.model, Shaped) and problem.model.has_items):
        raise InputError(f"rule {rule.name} needs options at several fidelities, with bias_bounds")
    return problem.model


def require_query(rule: Rule, problem: Problem, *kinds: type[Query]) -> None:
    if not isinstance(problem.query, kinds):
        raise InputError(f"rule {rule.name} needs the {' or '.join(kind.name for kind in kinds)} query")


def require_exact_best(rule: Rule, problem: Problem) -> None:
    if not isinstance(problem.query, BestArm) or problem.query.epsilon is not None:
        raise InputError(f"rule {rule.name} needs the {BestArm.name} query, with no epsilon")


def require_pairs(rule: Rule, problem: Problem, or_items: bool = False) -> None:
    if problem.model.has_items and not or_items:
        raise InputError(f"rule {rule.name} pulls the arms that it compares, so the query must not be about items")
    if not problem.some_pitfalls().compares_pairs:
        raise InputError(f"rule {rule.name} needs a query that compares pairs of arms: best-arm, top-m or ranking")


def pairs_of(view: View) -> Overtake:
    """The pitfalls of a query that compares pairs."""
    return cast(Overtake, view.pitfalls)
