"""The parts of a rule that halves the field in phases."""

import math

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool

from cajax._base.types import Index, PerArm
from cajax._numerics.select import normalise, ranks
from cajax._problem.models.linear import Linear
from cajax._problem.problem import Problem
from cajax._problem.tally import Tally
from cajax._problem.view import Snapshot

DESIGN_STEPS = 200
Survivors = Bool[Array, " arms"]


def halvings(problem: Problem) -> int:
    """The number of phases: ceil(log2 d), for d unknowns."""
    return max(1, math.ceil(math.log2(problem.model.rank)))


def left_after(problem: Problem, phases: Index) -> Index:
    """ceil(d / 2^phases)."""
    return ((problem.model.rank - 1) >> phases) + 1


def best_of(view: Snapshot, survivors: Survivors, tally: Tally, kept: Index) -> Survivors:
    """The `kept` survivors that do best in a fit to this tally alone."""
    model = view.problem.model
    scores = model.means(model.fit(tally).theta) * view.problem.query.sign
    return ranks(jnp.where(survivors, scores, -jnp.inf), view.luck) < kept


def g_optimal_design(model: Linear, survivors: Survivors) -> PerArm:
    """The pull shares among the survivors that make the largest variance of their estimated means least."""

    def improve(design: PerArm, _: None) -> tuple[PerArm, None]:
        """Titterington's multiplicative step; by Kiefer and Wolfowitz its limit is G-optimal."""
        leverages = model.mean_variances(model.belief(jnp.zeros(model.theta_shape), design)) / model.variances
        return normalise(design * jnp.maximum(leverages, 1e-9)), None

    design, _ = lax.scan(improve, normalise(survivors.astype(float)), length=DESIGN_STEPS)
    return jnp.where(design > 1e-3 * design.max(), design, 0)
