import dataclasses

import numpy as np
import pandas as pd

from cajax._allocation import optimal_allocation
from cajax._cli.common import AsJson, ProblemName, as_json
from cajax._files import find_instance
from cajax._results.summary import amount

MOST_ROWS = 60


def solve(problem: ProblemName, json: AsJson = False) -> None:
    """Find the allocation that gathers evidence fastest for the money."""
    instance = find_instance(problem)
    best, names, answer = optimal_allocation(instance), instance.problem.names, instance.answer
    if json:
        fields = {key: value.tolist() for key, value in dataclasses.asdict(best).items()}
        print(as_json({"answer": answer, **fields, "names": names}))
        return
    truth = instance.truth
    columns = {
        "mean": truth.means,
        "cost": truth.costs,
        "pull share": best.pull_shares,
        "spend share": best.spend_shares,
    }
    shown = np.sort(np.argsort(-best.spend_shares)[:MOST_ROWS])
    table = pd.DataFrame(columns, index=pd.Index(names, name="arm")).iloc[shown]
    print(f"answer: {', '.join(names[arm] for arm in np.atleast_1d(answer)) or 'no arm'}")
    print(f"rate:   {best.rate:.6g} for each unit of cost (the optimum is at most {best.rate_upper:.6g})")
    print(f"In the long run, each tenfold fall in the error costs {amount(float(np.log(10) / best.rate))}.\n")
    print(table.to_string(float_format="{:.6g}".format, formatters=dict.fromkeys(list(columns)[2:], "{:.2%}".format)))
    if len(shown) < len(names):
        print(f"These are the {len(shown)} largest of {len(names):,} arms; --json gives all.")
