"""`Experiment.run` makes one call for each trial, and loses no result, on any executor and however it ends."""

import asyncio
import functools
import itertools
import os
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor

import numpy as np
import pytest

import cajax as cx
from cajax._experiment import calls
from cajax._experiment.ledger import Ledger
from cajax._experiment.results import Result


def tied(budget, path=None):
    return cx.Experiment(cx.Problem("bounded", arms=3), budget, path)


class Merging(ThreadPoolExecutor):
    """It makes equal calls just once, as Dask does."""

    def __init__(self):
        super().__init__(2)
        self.submit = functools.cache(self.submit)


def test_equal_trials_are_never_one_call():
    made = []
    with Merging() as executor:
        status = tied(48).run(lambda name: made.append(name) or 0.5, executor=executor)
    assert len(made) == status.spent == 48


def logged(folder, name):
    (folder / uuid.uuid4().hex).touch()
    return 0.5


@pytest.mark.slow
def test_dask_makes_one_call_for_each_trial(tmp_path):
    distributed = pytest.importorskip("distributed")
    local = {"n_workers": 1, "processes": False, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(protocol="tcp://", **local) as cluster, distributed.Client(cluster) as client:
        status = tied(48).run(functools.partial(logged, tmp_path), executor=client.get_executor())
    assert len(list(tmp_path.iterdir())) == status.spent == 48


class Full(ThreadPoolExecutor):
    """It takes five calls, and then no more."""

    taken = 0

    def submit(self, *call):
        if self.taken == 5:
            raise ZeroDivisionError
        self.taken += 1
        future = super().submit(*call)
        future.exception()  # which waits for it
        return future


class Silent(Executor):
    """Like Dask's, its futures never say that they are running, so cancelling one stops nothing."""

    def submit(self, function, *arguments):
        def call():
            time.sleep(0.05 * (arguments[-1] != "1"))
            try:
                future.set_result(function(*arguments))
            except ZeroDivisionError as error:
                future.set_exception(error)

        future = Future()
        threading.Thread(target=call).start()
        return future


@pytest.mark.parametrize(("kind", "fails"), [(ThreadPoolExecutor, "1"), (Full, None), (Silent, "1")])
def test_an_error_loses_no_result_that_was_paid_for(kind, fails):
    experiment, made = tied(1000), []

    def measure(name):
        made.append(name)
        return 1 / (name != fails) / 2

    with kind() as executor, pytest.raises(ZeroDivisionError):
        experiment.run(measure, 30, executor=executor)
    status = experiment.status()
    assert (status.arms["done"].sum(), status.spent, status.reserved) == (len(made) - made.count(fails), len(made), 0)
    assert status.arms["done"].sum() > 0


def test_a_shutdown_ends_the_run_and_charges_only_what_had_begun():
    experiment, executor, submitted = tied(1000), ThreadPoolExecutor(1), threading.Event()
    threading.Timer(0.3, submitted.set).start()

    def measure(name):
        submitted.wait()
        executor.shutdown(wait=False, cancel_futures=True)
        return 0.5

    with pytest.raises((CancelledError, RuntimeError)):
        experiment.run(measure, 8, executor=executor)
    assert (experiment.status().spent, experiment.pending()) == (1, [])


@pytest.mark.parametrize("executor", [None, ThreadPoolExecutor(1)], ids=["in-turn", "together"])
def test_ctrl_c_while_a_result_is_being_stored_does_not_lose_it(executor, monkeypatch):
    experiment, made, write, interrupts = tied(1000), [], Ledger.write, [KeyboardInterrupt]

    def interrupted(ledger, rows, *rest):
        write(ledger, rows, *rest)
        if interrupts and any(row.status == "done" for row in rows):
            raise interrupts.pop()

    monkeypatch.setattr(Ledger, "write", interrupted)
    with pytest.raises(KeyboardInterrupt):
        experiment.run(lambda name: made.append(name) or 0.5, 4, executor=executor)
    assert experiment.status().arms["done"].sum() == len(made) > 0 and experiment.pending() == []


HELD = """
import os, sys, cajax as cx
def measure(name):
    if not os.fork():  # as a pool's worker would, which outlives its parent
        sys.stdin.read()
        os._exit(0)
    print("at work", flush=True)
    sys.stdin.read()
cx.Experiment.open(sys.argv[1]).run(measure, batch=4)
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "waitid"), reason="it needs a process that has ended and is not yet reaped")
def test_a_live_runs_trials_are_left_to_it_and_a_killed_ones_are_taken_up(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with tied(12, tmp_path / "e.db") as experiment:
        by_hand = experiment.ask(2)
        with subprocess.Popen([sys.executable, "-c", HELD, tmp_path / "e.db"], **pipes) as other:
            try:
                other.stdout.readline()
                assert experiment.run(lambda name: 0.5).spent == 6 and len(experiment.pending()) == 6
            finally:
                other.kill()
            os.waitid(os.P_PID, other.pid, os.WEXITED | os.WNOWAIT)
            assert experiment.run(lambda name: 0.5).spent == 10 and experiment.pending() == by_hand
    assert [file.name for file in tmp_path.iterdir()] == ["e.db"]


def test_two_runs_in_one_process_leave_each_others_trials_alone():
    experiment, inner = tied(9), []

    def measure(name):
        if not inner:
            inner.append(experiment.run(lambda name: 0.5, resume=True).spent)
        return 0.5

    assert experiment.run(measure, batch=4).spent == 9 and inner == [5]


def test_calls_stay_in_flight_with_no_barrier_and_async_ones_share_a_loop():
    loops, flying, most, others_ended = set(), [], [], asyncio.Event()

    async def measure(name):
        loops.add(asyncio.get_running_loop())
        flying.append(name)
        most.append(len(flying))
        if len(most) == 60:
            others_ended.set()
        await asyncio.wait_for(others_ended.wait() if len(most) == 1 else asyncio.sleep(0.02), 20)
        flying.pop()
        return 0.5

    assert tied(60).run(measure, concurrency=20).spent == 60 and max(most) == 20 and others_ended.is_set()
    assert tied(3).run(lambda name: measure(name)).spent == 3 and len(loops) == 1


class RateLimit(Exception):
    pass


def test_passing_errors_are_waited_out_for_nothing_and_others_are_not(monkeypatch):
    def wrapped():
        raise ValueError from ConnectionRefusedError()

    def limited():
        raise RateLimit

    def late():
        raise TimeoutError

    script = iter([wrapped, limited, late])
    status = tied(6).run(lambda name: next(script, lambda: 0.5)(), retry_on=RateLimit)
    assert (status.spent, status.arms["done"].sum()) == (6, 6)
    with pytest.raises(RateLimit):
        tied(6).run(lambda name: limited())
    with pytest.raises(cx.InputError, match="retry_on"):
        tied(6).run(lambda name: 0.5, retry_on=429)

    monkeypatch.setattr(calls, "LEAST_SECONDS", 0)
    experiment = tied(6)
    with pytest.raises(TimeoutError):
        experiment.run(lambda name: late(), concurrency=3)
    assert (experiment.status().spent, experiment.pending()) == (0, [])


def test_an_error_that_only_looks_passing_is_raised_at_once():
    def refused(name):
        try:
            raise TimeoutError
        except TimeoutError:
            raise KeyError(name) from None

    async def leaving(name):
        sys.exit(3)

    experiment = tied(9)
    try:
        raise ConnectionError
    except ConnectionError:  # as where a run is restarted
        for measure, error in ((refused, KeyError), (lambda name: 1 / 0, ZeroDivisionError), (leaving, SystemExit)):
            with pytest.raises(error):
                experiment.run(measure)
    assert experiment.status().spent == 3


def test_slow_results_hold_up_the_later_ones_even_after_a_kill(tmp_path):
    """Arm 0's bad answers are slow, and never come before the kill. Without them it would be proven the best."""
    experiment, rng = cx.Experiment(cx.Problem("bounded", arms=2), 1e4, tmp_path / "e.db"), np.random.default_rng(0)
    with experiment._transactions.claims.new_run() as run:
        experiment._transactions.take_up(run, None)
        trials = experiment._transactions.exchange(run, [], 400, 400)[1]
        quick = [Result(t.number, 0.6 if t.arm else 1.0, None) for t in trials if t.arm or rng.random() < 0.3]
        experiment._transactions.exchange(run, quick, 0, 400)
    assert experiment.verdict == "running" and experiment.status().arms["done"].sum() == len(quick)
    experiment.amend(quick[-1].trial, 0.5)
    with cx.Experiment.open(tmp_path / "e.db") as reopened:
        status = reopened.run(lambda name: 0.0 if name == "0" else 0.6, concurrency=4)
    assert (status.answer, status.proven) == ("1", True)


def test_a_call_that_hangs_does_not_let_the_others_spend_the_budget():
    numbers, made, meanwhile = itertools.count(), [], [0]

    def measure(name):
        if next(numbers) == 0:  # until the others have come to rest
            while len(made) < 99 or meanwhile[-1] != len(made):
                meanwhile.append(len(made))
                time.sleep(0.3)
        made.append(name)
        return 0.5

    assert tied(300).run(measure, concurrency=2).spent == 300 and meanwhile[-1] <= 101
