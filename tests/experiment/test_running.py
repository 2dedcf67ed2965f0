"""`Experiment.run` makes one call for each trial, and loses no result, on any executor and however it ends."""

import asyncio
import contextlib
import functools
import itertools
import os
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import CancelledError, Executor, Future, InvalidStateError, ThreadPoolExecutor

import numpy as np
import pytest

import cajax as cx
from cajax._experiment.log.database import Database
from cajax._experiment.running import calls, runner


def tied(budget, path=None):
    return cx.Experiment(cx.Problem("bounded", arms=3), budget, path, seed=0)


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
            with contextlib.suppress(InvalidStateError):  # it was cancelled meanwhile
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
        experiment.run(measure, 30, executor=executor, concurrency=20)
    status = experiment.status()
    assert (status.arms["done"].sum(), status.spent, status.reserved) == (len(made) - made.count(fails), len(made), 0)
    assert made and set(experiment.export()["status"]) >= {"withdrawn"}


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
    experiment, made, write, interrupts = tied(1000), [], Database.write, [KeyboardInterrupt]

    def interrupted(database, revision, rows, *rest):
        write(database, revision, rows, *rest)
        if interrupts and np.isfinite(rows["reward"]).any():
            raise interrupts.pop()

    monkeypatch.setattr(Database, "write", interrupted)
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
        while len(most) < 20:
            await asyncio.sleep(0.01)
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


def test_a_call_that_hangs_does_not_block_the_decision(monkeypatch):
    monkeypatch.setattr(runner, "LEAST_GRACE", 0.1)
    experiment, numbers, ended = tied(1000), itertools.count(), threading.Event()

    def measure(name):
        if next(numbers) == 0:
            ended.wait(60)
        return [0.2, 0.8, 0.4][int(name)]

    with pytest.warns(cx.Note, match="seem to hang"):
        status = experiment.run(measure, concurrency=2)
    ended.set()
    assert (status.answer, status.proven, len(experiment.pending())) == ("1", True, 1) and status.spent < 150


@pytest.mark.parametrize("rule", [None, cx.Recommended()], ids=["race", "rule"])
def test_calls_that_never_began_do_not_lower_the_reserve(rule):
    experiment = cx.Experiment(cx.Problem("bounded", arms=2), 71, rule=rule, seed=0)
    with pytest.raises(ZeroDivisionError):
        experiment.run(lambda name: 1 / 0, batch=100)
    assert experiment.run(lambda name: {"reward": 0.5, "cost": 10}, batch=100).spent == 71 and not experiment.pending()

    experiment.amend(experiment.export().query("status == 'withdrawn'")["trial"].iloc[-1], 0.5, 0)
    experiment.amend(experiment.export().query("status == 'withdrawn'")["trial"].iloc[-1], None, 0)
    counts, arms = experiment.export()["status"].value_counts(), experiment.status().arms
    assert arms[["done", "cancelled"]].sum().tolist() == counts[["done", "cancelled"]].tolist() == [8, 2]


@pytest.mark.parametrize("when", ["before", "queued", "begun"])
def test_ctrl_c_inside_submit_charges_each_call_that_was_made_once(when):
    experiment, made, may_go = tied(12), [], threading.Event()

    class Interrupted(ThreadPoolExecutor):
        taken = 0

        def submit(self, *call):
            self.taken += 1
            if self.taken != 3:
                return super().submit(*call)
            if when == "queued":
                super().submit(may_go.wait, 60)
            if when != "before" and (future := super().submit(*call)) and when == "begun":
                future.result()
            raise KeyboardInterrupt

    with Interrupted(1) as executor:
        with pytest.raises(KeyboardInterrupt):
            experiment.run(lambda name: made.append(name) or 0.5, executor=executor)
        may_go.set()
    assert experiment.status().spent == len(made) == 2 + (when == "begun")
    assert experiment.run(lambda name: made.append(name) or 0.5).spent == len(made) == 12


def logged_slowly(folder, name):
    (folder / uuid.uuid4().hex).touch()
    time.sleep(0.2)
    return 0.5


@pytest.mark.slow
def test_closing_a_dask_client_charges_only_the_calls_that_began(tmp_path):
    distributed, experiment = pytest.importorskip("distributed"), tied(1000)
    local = {"n_workers": 1, "threads_per_worker": 1, "processes": False, "host": "127.0.0.1"}

    def close_soon():
        while len(list(tmp_path.iterdir())) < 3:
            time.sleep(0.02)
        client.close()

    with distributed.LocalCluster(protocol="tcp://", dashboard_address="127.0.0.1:0", **local) as cluster:
        client, closing = distributed.Client(cluster), threading.Thread(target=close_soon, daemon=True)
        closing.start()
        with pytest.raises(BaseException):  # noqa: B017
            experiment.run(functools.partial(logged_slowly, tmp_path), executor=client.get_executor())
        closing.join()
    assert experiment.status().spent == len(list(tmp_path.iterdir())) < 12 and not experiment.pending()
