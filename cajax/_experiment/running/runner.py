"""Calling a user's function for each trial, with several calls in flight."""

import inspect
import os
import shutil
import tempfile
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from concurrent import futures
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, TypeAlias, cast

from cajax._base.checks import integer
from cajax._errors import InputError, note
from cajax._experiment.intake.results import Result, Trial, never_begun
from cajax._experiment.running.calls import GaveUp, Patience, call, take
from cajax._experiment.running.exchange import Reply
from cajax._learning.procedures import MAX_BATCH
from cajax._problem.problem import Problem

Measure = Callable[..., Any]
Errors: TypeAlias = type[Exception] | Iterable[type[Exception]]
Exchange = Callable[[Sequence[Result], Sequence[Trial], int], Reply]

USUAL_WORKERS, MOST_THREADS = 16, 4096
MOST_FAILURES = 20  # of one arm in a row
LEAST_GRACE, GRACE = 5.0, 3  # after a decision it waits so many seconds for a call, or this times the slowest so far


class Tickets:
    """Those of one run's calls."""

    def __init__(self) -> None:
        self._folder, self._are_shared, self._any_revoked = tempfile.mkdtemp(prefix="cajax-"), True, False

    def of(self, trial: Trial) -> str:
        return os.path.join(self._folder, str(trial.number))

    def revoke(self, trial: Trial) -> bool:
        """Whether its call has not begun, and now never will."""
        revoked = self._are_shared and take(self.of(trial))
        self._any_revoked |= revoked
        return revoked

    def used(self, trial: Trial) -> None:
        try:
            os.rmdir(self.of(trial))
        except FileNotFoundError:  # its worker is on another machine
            self._are_shared = False

    def close(self) -> None:
        """A revoked one has to stay, since an executor may yet come to its call."""
        if not self._any_revoked:
            shutil.rmtree(self._folder, ignore_errors=True)


class _InTurn(Executor):
    """It makes each call at once, in the caller's own thread."""

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **_: Any) -> Future:
        future: Future = Future()
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)
        return future


class Runner:
    """One call of `Experiment.run`, whose arguments these are.

    After an error it asks for no more. It waits for the calls that are under way, since they are paid for.
    """

    def __init__(
        self,
        problem: Problem,
        measure: Measure,
        batch: int | None,
        executor: Executor | None,
        concurrency: int | None,
        retry_on: Errors,
    ) -> None:
        self._problem, self._measure = problem, measure
        self._batch = None if batch is None else integer("batch", batch, 1, MAX_BATCH)
        if concurrency is not None:
            self._concurrency = integer("concurrency", concurrency, 1, MOST_THREADS)
        else:
            self._concurrency = 1 if executor is None else batch or getattr(executor, "_max_workers", USUAL_WORKERS)
        in_turn = self._concurrency == 1 and not inspect.iscoroutinefunction(measure)
        self._own = _InTurn() if in_turn else ThreadPoolExecutor(self._concurrency)
        self._executor, self._ending = executor or self._own, threading.Event()
        shares_memory = isinstance(self._executor, ThreadPoolExecutor)
        self._patience = Patience(_checked_errors(retry_on), self._ending if shares_memory else None)
        self._unsent: deque[Trial] = deque()
        self._calls: dict[Future, tuple[Trial, float]] = {}  # each with the time at which it was sent
        self._unkept: dict[int, Result] = {}
        self._errors: list[BaseException] = []
        self._failures, self._slowest = Counter[str](), 0.0
        self._is_sending = False

    def run(self, trials: Sequence[Trial], exchange: Exchange) -> None:
        """Begin with these trials, and go on until no more can be asked for."""
        self._unsent, self._tickets = deque(trials), Tickets()
        try:
            while True:
                try:
                    if not self._step(exchange):
                        break
                except BaseException as error:
                    if self._ending.is_set():  # a second Ctrl-C, or a file that cannot be written, leaves the rest
                        raise
                    self._errors.append(error)
        finally:
            self._ending.set()
            self._own.shutdown(wait=False)
            for trial, _ in self._calls.values():
                self._tickets.revoke(trial)
            self._tickets.close()
        if self._errors:
            raise self._errors[0]

    def _step(self, exchange: Exchange) -> bool:
        """Record what has ended, fill the places that it has freed, and wait. Give whether to go on."""
        for ended in [each for each in self._calls if each.done()]:
            trial, sent = self._calls[ended]
            self._unkept[trial.number] = self._unkept.get(trial.number) or self._result(trial, ended)
            self._slowest = max(self._slowest, time.monotonic() - sent)
            del self._calls[ended]
        if self._errors:
            self._give_up()
        reply = exchange(list(self._unkept.values()), self._unsent, 0 if self._errors else self._room())
        self._unsent, self._unkept = deque(reply.unsent), {}
        while self._unsent and len(self._calls) < self._concurrency:
            self._send(self._unsent[0])
        if reply.decided and self._calls and all(map(self._hangs, self._calls)):
            note(f"the answer is decided, so {len(self._calls):,} calls that seem to hang are left pending")
            return False
        futures.wait(self._calls, 1, futures.FIRST_COMPLETED)  # it never hears of calls that a shutdown has cancelled
        return bool(self._calls)

    def _send(self, trial: Trial) -> None:
        """It stays among the unsent until its future is known, in case of Ctrl-C in between."""
        arguments, sent = (trial.name, *trial.details.values()), time.monotonic()
        self._is_sending = True
        future = self._executor.submit(call, self._tickets.of(trial), self._patience, self._measure, *arguments)
        self._calls[future] = trial, sent
        self._unsent.popleft()
        self._is_sending = False

    def _room(self) -> int:
        busy = len(self._calls) + len(self._unsent)
        return max(self._concurrency - busy, 0) if self._batch is None else 0 if busy else self._batch

    def _hangs(self, future: Future) -> bool:
        return not future.done() and time.monotonic() - self._calls[future][1] > max(LEAST_GRACE, GRACE * self._slowest)

    def _result(self, trial: Trial, ended: Future) -> Result:
        """A trial whose call fails is cancelled and charged; or withdrawn, if that never began or got through."""
        result = Result(trial.number, None, None)
        try:
            outcome = ended.result()
            self._tickets.used(trial)
            if isinstance(outcome, GaveUp):
                self._errors.append(outcome.error)
                return never_begun(trial)
            outcome = outcome if isinstance(outcome, dict) else {"reward": outcome}
            result = result._replace(cost=outcome.get("cost")).checked(self._problem)
            if "reward" not in outcome:
                raise InputError(f"measure gave a dictionary with no reward: {outcome!r:.60}")
            result = result._replace(reward=outcome["reward"]).checked(self._problem)
        except BaseException as error:
            if not (isinstance(error, Exception) or ended.cancelled() or error is ended.exception()):
                raise  # Ctrl-C came just now, and the result is still to be had
            self._errors.append(error)
            has_outcome = not ended.cancelled() and ended.exception() is None
            return never_begun(trial) if not has_outcome and self._tickets.revoke(trial) else result
        self._failures[trial.name] = self._failures[trial.name] + 1 if result.reward is None else 0
        if self._failures[trial.name] >= MOST_FAILURES:
            advice = "mend it or retire it, and run again"
            self._errors.append(InputError(f"{trial.name!r} failed {MOST_FAILURES} times running; {advice}"))
        return result

    def _give_up(self) -> None:
        """A call that has begun is waited for. If Ctrl-C has lost its future, it is charged as a failure."""
        self._ending.set()
        sent = {trial.number for trial, _ in self._calls.values()}
        for future, (trial, _) in list(self._calls.items()):
            if not future.done() and self._tickets.revoke(trial):
                self._unkept[trial.number] = never_begun(trial)
                del self._calls[future]
                future.cancel()
        for place, trial in enumerate(self._unsent):
            has_begun = not place and self._is_sending and not self._tickets.revoke(trial)
            if trial.number not in sent:
                result = Result(trial.number, None, None) if has_begun else never_begun(trial)
                self._unkept.setdefault(trial.number, result)
        self._unsent.clear()


def _checked_errors(given: Errors) -> tuple[type[Exception], ...]:
    kinds = tuple(given) if isinstance(given, list | tuple | set) else (given,)
    if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds):
        raise InputError(f"retry_on must be a class of exception, or a list of them, got {given!r:.60}")
    return cast(tuple[type[Exception], ...], kinds)
