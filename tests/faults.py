"""Plant faults in a copy of the package, one at a time, and show which test catches each.

    python tests/faults.py [NAME ...]

It runs only tests that the README's command runs too, and fails if a fault goes unnoticed.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import cajax

PACKAGE, TESTS = Path(cajax.__file__).parent, Path(__file__).parent


class Fault(NamedTuple):
    file: str
    right: str
    wrong: str
    where_to_look: str  # a folder of tests and a word in their names, which only saves time


FAULTS = {
    "mixture-union-dropped": Fault(
        "_problem/models/mixtures/__init__.py",
        "math.log(max(events, 1)) + log_odds",
        "log_odds",
        "learning share_of_delta",
    ),
    "kinds-each-get-delta": Fault(
        "_problem/models/mixtures/__init__.py", "math.log(classes)", "0", "learning compound_pitfall_is"
    ),
    "sets-named-for-free": Fault(
        "_problem/models/mixtures/subsets.py", "+ sizes * math.log(2)", "* 0", "learning compound_pitfall_is"
    ),
    "fidelities-named-for-free": Fault(
        "_problem/models/mixtures/subsets.py", "side(1) + side(-1)", "0", "learning several_fidelities_is"
    ),
    "objectives-independent": Fault(
        "_problem/models/mixtures/subsets.py", "if averages.ndim > 1", "if False", "learning perfectly_correlated"
    ),
    "pruned-cells-trusted": Fault("_problem/queries/pareto.py", "def _cover(", "def _unused(", "learning the_cover"),
    "biases-halved": Fault(
        "_problem/models/shapes.py", "+ self.bias_bounds) *", "+ self.bias_bounds) / 2 *", "problem is_scipys"
    ),
    "one-neighbour": Fault(
        "_problem/problem.py",
        "abs(np.arange(self.arms, dtype=np.int32) - answer)",
        "np.arange(self.arms) - answer",
        "problem neighbours",
    ),
    "glr-union-dropped": Fault(
        "_problem/models/base.py", "jnp.log(float(events)) - jnp", "-jnp", "learning just_where"
    ),
    "glr-at-five-deltas": Fault(
        "_problem/models/base.py", "- jnp.log(delta)", "- jnp.log(5 * delta)", "learning just_where"
    ),
    "tilt-price-halved": Fault(
        "_problem/models/mixtures/independent.py", "= rates - price(", "= rates - 0.5 * price(", "learning pair_test"
    ),
    "linear-price-halved": Fault(
        "_problem/models/mixtures/featured.py", "volumes / 2", "volumes / 4", "learning linear_test"
    ),
    "link-price-halved": Fault(
        "_problem/models/mixtures/featured.py",
        "logsumexp(-regrets)",
        "logsumexp(-regrets / 2)",
        "learning under_a_link_is",
    ),
    "coin-price-halved": Fault(
        "_problem/families.py", "arms / 2 * jnp.log(4", "arms / 4 * jnp.log(4", "learning bernoulli_bound"
    ),
    "stake-too-high": Fault(
        "_learning/procedures/races/pool_bets.py", "MOST_STAKE = 0.95", "MOST_STAKE = 1.5", "learning fair_at_best"
    ),
    "live-at-ten-deltas": Fault(
        "_experiment/experiment.py", "(rule, stop, delta, ", "(rule, stop, 10 * delta, ", "experiment with_delays"
    ),
    "prior-follows-data": Fault(
        "_problem/problem.py", "_listed=listed_prices(problem)", "_listed=prices", "learning listed_costs"
    ),
    "shared-means-ignored": Fault(
        "_problem/models/independent.py",
        "seldom(needed.any()",
        "seldom(needed.any() & False",
        "problem both_pass_a_third",
    ),
    "one-order-for-all": Fault("_experiment/experiment.py", "secrets.randbits(53)", "0", "experiment fresh_order"),
    "float32-totals-drift": Fault(
        "_learning/procedures/races/pool.py", "weight * scores - bets.excess", "weight * scores", "learning long_pool"
    ),
    "drivers-disagree": Fault(
        "_learning/procedures/rule_and_stop.py",
        "changed(view, thresholds=self.thresholds(state))",
        "view",
        "learning drivers_agree",
    ),
    "screened-ones-untested": Fault(
        "_learning/stops.py",
        "(margins > 0).all(), thresholds",
        "(margins > 0).any(), thresholds",
        "simulation refuted",
    ),
    "far-rates-guessed": Fault(
        "_simulation/screening.py",
        "_Search(jnp.int32(0), bounds",
        "_Search(jnp.int32(0), guesses",
        "simulation too_high",
    ),
    "population-is-finite": Fault(
        "_learning/procedures/races/pool.py",
        "None if self.problem.population else",
        "None if False else",
        "experiment identical_random",
    ),
    "weights-ignored": Fault(
        "_learning/procedures/races/pool_bets.py", "bars + weight * (draws - bars)", "draws", "learning weighted_pool"
    ),
    "added-arm-same-order": Fault(
        "_experiment/state/by_pool.py", "np.array([len(design.added)])", "np.array([0])", "experiment tuned_on"
    ),
    "race-union-dropped": Fault(
        "_learning/procedures/races/goals.py", ">= self.events()", ">= 1", "learning wealth_reaches"
    ),
    "cheapest-union-dropped": Fault(
        "_learning/procedures/races/goals.py", "others=3.0 * (self.arms - 1)", "others=3.0", "learning wealth_reaches"
    ),
    "front-union-dropped": Fault(
        "_learning/procedures/races/goals.py", "self.arms * (self.arms - 1) / 2", "1", "learning wealth_reaches"
    ),
    "odds-ignored": Fault(
        "_learning/procedures/races/trial_bets.py",
        "(centres[1] - score) / behind.odds",
        "(centres[1] - score) / ahead.odds",
        "learning false_claim",
    ),
    "margin-ignored": Fault(
        "_learning/procedures/races/trial_bets.py",
        "return lower + margins, lower",
        "return lower, lower",
        "learning false_claim",
    ),
    "unknown-at-its-best": Fault(
        "_learning/procedures/races/trial_bets.py",
        "jnp.isnan(reward), ~went_ahead",
        "jnp.isnan(reward), went_ahead",
        "learning false_claim",
    ),
    "stand-ins-differ": Fault(
        "_learning/procedures/races/trial_bets.py",
        "total - jnp.where(went_ahead, ahead.variances, behind.variances)",
        "total",
        "learning false_claim",
    ),
    "batch-learns-for-free": Fault(
        "_learning/procedures/races/randomised.py", "1 - HELD_BACK, HELD_BACK", "1, HELD_BACK", "learning large_batch"
    ),
    "drawn-at-other-odds": Fault(
        "_experiment/state/by_race.py", "race.drawn(odds, ", "race.drawn(odds**2, ", "learning drivers_agree"
    ),
    "unknown-left-out": Fault(
        "_learning/procedures/races/randomised.py",
        "bets.standings.needed.any(), arm, -1",
        "bets.standings.needed.any() & ~jnp.isnan(reward), arm, -1",
        "experiment go_missing",
    ),
    "late-results-ignored": Fault(
        "_experiment/state/by_race.py",
        "self._saved.forget_after(self.draws.enter(rows))",
        "self.draws.enter(rows)",
        "experiment any_history",
    ),
    "places-not-made-up": Fault(
        "_experiment/state/by_race.py", "np.minimum(draws.free, ", "np.minimum(0, ", "experiment count_for_nothing"
    ),
    "periods-pooled": Fault(
        "_experiment/intake/recording.py", "periods[row.period] for", "0 for", "experiment their_periods"
    ),
    "table-not-shuffled": Fault(
        "_experiment/state/by_race.py", "rng.random(len(rows))", 'rows["trial"]', "experiment sorted_by_reward"
    ),
    "pool-drops-failures": Fault(
        "_learning/procedures/races/pool.py", "lows + doubts", "lows", "experiment missing_scores"
    ),
    "stop-drops-failures": Fault(
        "_experiment/state/by_stop.py",
        "if not (unknown := self.unknown()).any():",
        "if (unknown := self.unknown()).all() or True:",
        "experiment go_missing",
    ),
    "quick-results-first": Fault(
        "_experiment/state/by_stop.py", "frontier(pending)", "len(rows)", "experiment with_delays"
    ),
    "intervals-too-narrow": Fault(
        "_experiment/reporting/of_pool.py", "events / self.delta", "0.3 / self.delta", "experiment cover_at_their"
    ),
    "unbegun-calls-made": Fault(
        "_experiment/running/calls.py",
        "if not take(ticket):",
        "if not take(ticket) and False:",
        "experiment inside_submit",
    ),
    "card-never-compared": Fault("_simulation/engines/choice.py", "< LEAST_ALIKE", "< 0", "simulation card_that"),
    "threads-never-compared": Fault(
        "_simulation/engines/choice.py", "found), 0).all()", "found), 0).any()", "simulation card_that"
    ),
    "threads-share-scratch": Fault(
        "_compiler/cuda/memory.py", "self._bytes(type), type.dtype.itemsize", "self._bytes(type)", "compiler on_a_card"
    ),
    "launch-ends-the-chunk": Fault(
        "_simulation/engines/cuda.py",
        "while more and not",
        "while until < span.start + 1 and not",
        "simulation cuts_fall",
    ),
    "buffer-shared": Fault(
        "_compiler/memory.py", "lease.block == len(self._leased)", "lease.block > 0", "compiler leaves_alone"
    ),
    "buffer-freed-early": Fault(
        "_compiler/emitter.py", ".get(source) is reader", ".get(source) is not None", "compiler random_programs"
    ),
}


def planted(fault):
    """The text of its file."""
    text = (PACKAGE / fault.file).read_text()
    assert text.count(fault.right) == 1, f"{fault.file} must have {fault.right!r} just once"
    return text.replace(fault.right, fault.wrong)


def catcher(fault):
    """The first test that fails, or None."""
    with tempfile.TemporaryDirectory() as folder:
        for part in (PACKAGE, TESTS):
            shutil.copytree(part, Path(folder, part.name))
        shutil.copy(TESTS.parent / "pyproject.toml", folder)
        Path(folder, "cajax", fault.file).write_text(planted(fault))
        tests, word = fault.where_to_look.split()
        command = sys.executable, "-m", "pytest", "-qx", "--tb=no", "-k", word, f"tests/{tests}"
        report = subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout
    return next(iter(re.findall(r"^FAILED ([^[\s]+)", report, re.MULTILINE)), None)


if __name__ == "__main__":
    missed = 0
    for name in sys.argv[1:] or FAULTS:
        test = catcher(FAULTS[name])
        missed += test is None
        print(f"{name:22} {test or 'NOT CAUGHT'}", flush=True)
    sys.exit(missed)
