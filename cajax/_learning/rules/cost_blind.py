"""Any rule, with the prices hidden from it."""

import jax.numpy as jnp

from cajax._learning.rules.base import State, Wrapper
from cajax._problem.problem import Problem, priced


class CostBlind(Wrapper[State]):
    """Run a rule as if every pull cost the same. The budget is still charged at the true prices.

    Args:
        rule: any sampling rule.
    """

    name = "cost-blind"

    def shown(self, problem: Problem) -> Problem:
        return priced(problem, jnp.ones(problem.arms))
