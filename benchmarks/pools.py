"""What the exact best of a pool costs, beside the full evaluation and beside a plain race.

    python benchmarks/pools.py [TABLE ...]

Each table has the columns name, question, reward and cost. With none, it takes the made-up one that comes with cajax.
"""

import argparse
import time

import numpy as np
import pandas as pd

import cajax as cx

DELTA, ORDERS = 0.05, 200
RACE_STAKES = np.array([0.1, 0.25, 0.5, 0.8])


def plain_race(scores, costs, rng):
    """Its spend. All survivors answer each question, and one drops out once another's wealth passes (K - 1) / delta."""
    (arms, size), spend = scores.shape, 0.0
    alive, totals, wealth = np.arange(arms), np.zeros(arms), np.ones((arms, arms, len(RACE_STAKES)))
    for drawn, question in enumerate(rng.permutation(size)):
        spend, column = spend + costs[alive, question].sum(), scores[alive, question]
        fair = np.clip((totals - totals[:, None]) / (size - drawn), -1 + 1e-9, 1)
        wealth *= 1 + RACE_STAKES * ((1 + column[:, None] - column) / (1 + fair) - 1)[..., None]
        totals = totals + column
        stays = wealth.mean(-1).max(0) < (arms - 1) / DELTA
        alive, totals, wealth = alive[stays], totals[stays], wealth[stays][:, stays]
        if len(alive) <= 1:
            break
    return spend


def row(table):
    began = time.perf_counter()
    instance = cx.instances.made_up_pool() if table is None else cx.load_instance(table, pool=True, scope="pool")
    runs = cx.simulate(instance, stop=cx.Mixture(DELTA), replicates=ORDERS)
    seconds, (scores, costs), rng = time.perf_counter() - began, instance.recorded, np.random.default_rng(0)
    race = np.mean([plain_race(scores, costs, rng) for _ in range(ORDERS)])
    shares = {"cajax": runs.budget.mean() / costs.sum(), "plain race": race / costs.sum()}
    facts = {"table": table or "made-up-pool", "arms by questions": "{} by {}".format(*scores.shape)}
    facts |= {"full cost": f"{costs.sum():,.0f}"} | shares | {"ratio": shares["cajax"] / shares["plain race"]}
    return facts | {"wrong": f"{(~runs.correct).sum()} of {ORDERS}", "seconds": round(seconds, 1)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", metavar="TABLE")
    print(pd.DataFrame(map(row, parser.parse_args().tables or [None])).to_markdown(index=False, floatfmt=".3g"))
