"""Backing off from an arm whose trials keep failing, so that it takes neither the budget nor the others' turns."""

from cajax._experiment.ledger import Totals

PATIENCE = 3  # failures in a row
LONGEST_REST = 16  # trials of other arms
UNLIMITED = 2**30


def is_failing(arm: Totals) -> bool:
    return arm.failing >= PATIENCE


def room(arm: Totals, trials: int, resting_helps: bool) -> int:
    """How many more trials it may have now. A failing arm gets one at a time, after a rest that doubles."""
    if not is_failing(arm):
        return UNLIMITED
    rest = min(2 ** min(arm.failing - PATIENCE + 1, LONGEST_REST), LONGEST_REST)
    return int(not arm.pending and (trials >= arm.failed_at + rest or not resting_helps))
