import dataclasses

import numpy as np
import pandas as pd

from cajax._base.writing import amount
from cajax._cli.options import AsJson, ProblemName, as_json, with_table_options
from cajax._files.loading import load_instance
from cajax._optimum.allocation import optimal_allocation
from cajax._problem.queries import in_words, named, plain
from cajax._problem.ranges import scores_from_unit
from cajax._types import Record

MOST_ROWS = 60


@with_table_options
def solve(problem: ProblemName, table: Record, json: AsJson = False) -> None:
    instance = load_instance(problem, **table)
    best, names, truth = optimal_allocation(instance), instance.problem.names, instance.truth
    if json:
        fields = {key: value.tolist() for key, value in dataclasses.asdict(best).items()}
        print(as_json(fields | {"answer": plain(best.answer), "names": names}))
        return
    means = scores_from_unit(np.reshape(truth.means, (len(names), -1)).T, instance.problem.reward_range)
    columns: Record = {f"mean {i}" if len(means) > 1 else "mean": column for i, column in enumerate(means)}
    columns |= {"cost": truth.costs, "pull share": best.pull_shares, "spend share": best.spend_shares}
    shown = np.sort(np.argsort(-best.spend_shares)[:MOST_ROWS])
    rows = pd.DataFrame(columns, index=pd.Index(names, name="arm")).iloc[shown]
    print(f"answer: {in_words(named(best.answer, instance.problem.item_names))}")
    print(f"rate:   {best.rate:.6g} for each unit of cost (the optimum is at most {best.rate_upper:.6g})")
    print(f"In the long run, each tenfold fall in the error costs {amount(float(np.log(10) / best.rate))}.\n")
    print(rows.to_string(float_format="{:.6g}".format, formatters=dict.fromkeys(list(columns)[-2:], "{:.2%}".format)))
    if len(shown) < len(names):
        print(f"These are the {len(shown)} largest of {len(names):,} arms; --json gives all.")
