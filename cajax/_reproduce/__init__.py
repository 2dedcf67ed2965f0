"""The paper's figures. Each is a function that draws on a Matplotlib figure and returns its table."""

import functools
from collections.abc import Callable

import pandas as pd

from cajax._reproduce.medians import EQUAL, HARD, TARGETS, TRAP, medians
from cajax._reproduce.theory import exponents, top_two_loss, uniform_loss

FIGURES: dict[str, Callable[..., pd.DataFrame]] = {
    "figure-1": functools.partial(medians, [HARD]),
    "figure-2": functools.partial(medians, [EQUAL, TRAP]),
    "figure-2-left": functools.partial(medians, [EQUAL]),
    "figure-2-right": functools.partial(medians, [TRAP]),
    "f1": uniform_loss,
    "f2": top_two_loss,
    "theorems": exponents,
}
