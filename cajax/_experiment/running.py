"""Calling a user's function for each trial, with several calls in flight."""

import inspect
import threading
import uuid
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from concurrent import futures
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any, TypeAlias, cast

from cajax._base.checks import integer
from cajax._base.errors import InputError
from cajax._experiment.calls import GaveUp, Patience, call
from cajax._experiment.results import Result, Trial
from cajax._learning.procedures import MAX_BATCH
from cajax._problem.problem import Problem

Measure = Callable[..., Any]
Errors: TypeAlias = type[Exception] | Iterable[type[Exception]]
Exchange = Callable[[Sequence[Result], int], list[Trial]]  # it records results, and asks for so many new trials

USUAL_WORKERS, MOST_THREADS = 16, 4096
FURTHEST_AHEAD = 50  # times the concurrency: a call that hangs must not let the others spend all, with none counted
MOST_FAILURES, MOST_ON_A_QUESTION = 20, 8


class Failures:
    """Those in a row of each arm, and of each arm on each question."""

    def __init__(self) -> None:
        self._counts: Counter[object] = Counter()

    def count(self, trial: Trial, failed: bool) -> None:
        """Raise an `InputError` once they are too many."""
        cell = trial.name, trial.question
        for key in (trial.name, cell):
            self._counts[key] = self._counts[key] + 1 if failed else 0
        if trial.question is not None and self._counts[cell] >= MOST_ON_A_QUESTION:
            fault = f"{trial.name!r} failed {MOST_ON_A_QUESTION} times on question {trial.question!r}"
            raise InputError(f"{fault}, and the race waits for that; mend it, give the worst score, or retire the arm")
        if self._counts[trial.name] >= MOST_FAILURES:
            raise InputError(
                f"{trial.name!r} failed {MOST_FAILURES} times running; mend it or retire it, and run again"
            )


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
        self.window = FURTHEST_AHEAD * max(self._concurrency, self._batch or 0)
        in_turn = self._concurrency == 1 and not inspect.iscoroutinefunction(measure)
        self._own = _InTurn() if in_turn else ThreadPoolExecutor(self._concurrency)
        self._executor, self._ending = executor or self._own, threading.Event()
        shares_memory = isinstance(self._executor, ThreadPoolExecutor)
        self._patience = Patience(_checked_errors(retry_on), self._ending if shares_memory else None)
        self._unsent: deque[Trial] = deque()
        self._calls: dict[Future, Trial] = {}
        self._unkept: dict[int, Result] = {}
        self._errors: list[BaseException] = []
        self._failures, self._last = Failures(), 0

    def run(self, trials: Sequence[Trial], exchange: Exchange) -> None:
        """Begin with these trials, and go on until no more can be asked for."""
        self._unsent += trials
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
        if self._errors:
            raise self._errors[0]

    def _step(self, exchange: Exchange) -> bool:
        """Record what has ended, fill the places that it has freed, and wait. Give whether to go on."""
        for ended in [each for each in self._calls if each.done()]:
            trial = self._calls[ended]
            self._unkept[trial.number] = self._result(trial, ended)
            del self._calls[ended]
        if self._errors:
            self._give_up()
        self._unsent += exchange(list(self._unkept.values()), 0 if self._errors else self._room())
        self._unkept = {}
        while self._unsent and len(self._calls) < self._concurrency:
            self._send(self._unsent.popleft())
        futures.wait(self._calls, 1, futures.FIRST_COMPLETED)  # it never hears of calls that a shutdown has cancelled
        return bool(self._calls)

    def _send(self, trial: Trial) -> None:
        """After Ctrl-C here it is not known whether the call has begun, so the trial stays pending."""
        arguments = trial.name, *trial.details.values()
        try:
            future = self._executor.submit(call, uuid.uuid4().hex, self._patience, self._measure, *arguments)
        except Exception:
            self._unsent.append(trial)
            raise
        self._calls[future], self._last = trial, trial.number

    def _room(self) -> int:
        busy = len(self._calls) + len(self._unsent)
        if self._batch is not None:
            return 0 if busy else self._batch
        oldest = next(iter(self._calls.values())).number if self._calls else self._last
        return max(self._concurrency - busy, 0) if self._last - oldest < self.window else 0

    def _result(self, trial: Trial, ended: Future) -> Result:
        """A trial whose call fails is cancelled, and charged unless it never got through."""
        result = Result(trial.number, None, None)
        try:
            if isinstance(outcome := ended.result(), GaveUp):
                self._errors.append(outcome.error)
                return _never_begun(trial)
            outcome = outcome if isinstance(outcome, dict) else {"reward": outcome}
            result = result._replace(cost=outcome.get("cost")).checked(self._problem)
            if "reward" not in outcome:
                raise InputError(f"measure gave a dictionary with no reward: {outcome!r:.60}")
            result = result._replace(reward=outcome["reward"]).checked(self._problem)
            self._failures.count(trial, result.reward is None)
        except BaseException as error:
            if not (isinstance(error, Exception) or ended.cancelled() or error is ended.exception()):
                raise  # Ctrl-C came just now, and the result is still to be had
            self._errors.append(error)
            if ended.cancelled() and self._knows_what_has_begun:
                return _never_begun(trial)
        return result

    def _give_up(self) -> None:
        self._ending.set()
        if self._knows_what_has_begun:
            self._unsent += [self._calls.pop(each) for each in list(self._calls) if each.cancel()]
        self._unkept |= {trial.number: _never_begun(trial) for trial in self._unsent}
        self._unsent.clear()

    @property
    def _knows_what_has_begun(self) -> bool:
        """Others, such as Dask's, also say that they have cancelled a call which is under way."""
        return isinstance(self._executor, ThreadPoolExecutor | ProcessPoolExecutor)


def _never_begun(trial: Trial) -> Result:
    return Result(trial.number, None, 0, begun=False)


def _checked_errors(given: Errors) -> tuple[type[Exception], ...]:
    kinds = tuple(given) if isinstance(given, list | tuple | set) else (given,)
    if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds):
        raise InputError(f"retry_on must be a class of exception, or a list of them, got {given!r:.60}")
    return cast(tuple[type[Exception], ...], kinds)
