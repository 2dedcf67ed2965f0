import contextlib
import io
import json
import os
import signal
import subprocess
import sys

import jax
import matplotlib
import numpy as np
import pytest

import cajax as cx
from cajax._cli.main import run as run_command
from cajax._compiler.host import on_host

collect_ignore = ["data"]  # the programs that made the fixtures import other tools
matplotlib.use("Agg")
signal.signal(signal.SIGINT, signal.default_int_handler)  # in a shell's background job, children would ignore Ctrl-C


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


class Finished:
    def __init__(self, status, out, err):
        self.status, self.out, self.err = status, out, err

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli():
    """The command line, in this process so that tests share what is compiled."""

    def run(*arguments):
        out, err = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), pytest.raises(SystemExit) as end:
            run_command([str(argument) for argument in arguments])
        return Finished(end.value.code, out.getvalue(), err.getvalue())

    return run


def python(script, *arguments, **environment):
    """What a script prints in a new process."""
    command = [sys.executable, "-c", script, *map(str, arguments)]
    finished = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def attained(instance, rule, budget, stop=None, **options):
    """The median rate after a long run, as a share of the optimum."""
    runs = cx.simulate(instance, rule, stop or cx.FixedBudget(), replicates=16, max_budget=budget, threads=1, **options)
    assert (runs.status == "stopped").all()
    best = cx.optimal_allocation(instance)
    rates = on_host(_least_rates)(instance.problem, instance.theta, best.answer, runs.counts / runs.budget[:, None])
    assert rates.max() <= best.rate_upper  # Theorem 1
    return np.median(rates) / best.rate


def _least_rates(problem, theta, answer, weights):
    return jax.vmap(lambda row: cx.View.at(problem, theta, row).defending(answer).rates.min())(weights)


def margins(problem, stop, counts, sums):
    """Each pitfall's under a stop, from totals that the test has kept for itself."""
    return _margins(stop.prepare(problem), stop, cx.Tally(np.array(counts, np.int32), np.array(sums, float), 0.0))


@on_host
def _margins(problem, stop, tally):
    belief = problem.model.fit(tally)
    view = cx.Snapshot(problem, belief, tally.weights, problem.answer(belief.theta), tally, tally.pulls, np.uint32(0))
    return stop.margins(view, stop.init(problem))
