"""Figures. Each draws on `ax` or on a new figure, and returns the axes.

The four figures of a paper take `results` in any of these forms:

- a `Runs`, a list of them, or a dictionary whose keys are to be their labels;
- a sweep's table, or any rows of it;
- the path of a sweep's folder, or of saved runs.

Labels name whatever differs between the results: the problem, the rule, the stop and delta.
"""

from cajax.plot._budgets import budget_against_delta, budgets
from cajax.plot._over_time import error_against_budget, posterior_error, shares_over_time
from cajax.plot._shares import allocation, simplex

__all__ = [
    "allocation",
    "budget_against_delta",
    "budgets",
    "error_against_budget",
    "posterior_error",
    "shares_over_time",
    "simplex",
]
