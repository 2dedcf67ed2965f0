"""An experiment's trials as a DataFrame."""

import numpy as np
import pandas as pd

from cajax._experiment.intake.results import detail_columns, reward_columns, trials_of
from cajax._experiment.log.trials import STATUSES
from cajax._experiment.state.state import State


def table_of_trials(state: State) -> pd.DataFrame:
    problem, rows = state.design.problem, state.trials.rows
    labels = [(t.number, t.name, *t.details.values()) for t in trials_of(problem, rows)]
    table = pd.DataFrame(labels, columns=["trial", "name", *detail_columns(problem)])
    table["status"], columns = np.take(STATUSES, rows["status"]).tolist(), reward_columns(problem)
    table[columns], table["cost"] = rows["reward"].reshape(-1, len(columns)).copy(), rows["cost"].copy()
    if rows["recorded"].any():
        table["recorded"] = rows["recorded"].copy()
    if firsts := {each["trial"]: each["from"]["reward"] for each in state.changes("amend")[::-1]}:
        table["amended_from"] = table["trial"].map({t: "cancelled" if r is None else r for t, r in firsts.items()})
    return table
