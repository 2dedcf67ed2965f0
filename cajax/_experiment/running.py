"""Calling a user's function for each trial, in turn or on an executor."""

import uuid
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from typing import NamedTuple

from cajax._base.errors import InputError
from cajax._base.types import ArrayInput, Record
from cajax._experiment.calls import call_once
from cajax._experiment.results import Result, Trial
from cajax._problem.problem import Problem

Outcome = ArrayInput | Record | None
Measure = Callable[..., Outcome]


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


class Runner(NamedTuple):
    """`keep` records results, and is told whether they are now fit to be judged."""

    problem: Problem
    measure: Measure
    keep: Callable[[Sequence[Result], bool], None]

    def in_turn(self, trials: Sequence[Trial]) -> None:
        """After an error, the trials that were not begun are cancelled for nothing."""
        for done, trial in enumerate(trials, 1):
            try:
                self._settle(trial, lambda trial=trial: self.measure(*_arguments(trial)), True)
            except BaseException:
                self.keep([Result(later.number, None, 0, begun=False) for later in trials[done:]], True)
                raise

    def together(self, trials: Sequence[Trial], executor: Executor) -> None:
        """Each result is stored as it comes, but the batch is judged whole, in case good results come sooner than bad.

        After an error, the calls under way are waited for, since they are paid for.
        """
        calls: dict[Future, Trial] = {}
        errors: list[BaseException] = []
        unsent = list(reversed(trials))
        # Others, such as Dask's, also say that they have cancelled a call which is under way.
        knows_what_has_begun = isinstance(executor, ThreadPoolExecutor | ProcessPoolExecutor)
        while calls or unsent:
            try:
                while unsent:
                    call = executor.submit(call_once, uuid.uuid4().hex, self.measure, *_arguments(unsent[-1]))
                    calls[call] = unsent.pop()
                for call in _as_they_end(calls):
                    if call.cancelled() and knows_what_has_begun:
                        raise CancelledError("the executor was shut down")
                    trial = calls.pop(call)
                    self._settle(trial, call.result, not calls)
            except BaseException as error:
                if errors and isinstance(error, KeyboardInterrupt):  # a second one leaves the rest pending
                    raise
                errors.append(error)
                if knows_what_has_begun:
                    unsent += [calls.pop(call) for call in list(calls) if call.cancel()]
                self.keep([Result(trial.number, None, 0, begun=False) for trial in unsent], not calls)
                unsent = []
        if errors:
            raise errors[0]

    def _settle(self, trial: Trial, call: Callable[..., Outcome], judged: bool) -> None:
        """A trial whose call fails is cancelled, and charged."""
        result = Result(trial.number, None, None)
        try:
            outcome = call()
            outcome = outcome if isinstance(outcome, dict) else {"reward": outcome}
            result = result._replace(cost=outcome.get("cost")).checked(self.problem)
            if "reward" not in outcome:
                raise InputError(f"measure gave a dictionary with no reward: {outcome!r:.60}")
            result = result._replace(reward=outcome["reward"]).checked(self.problem)
        finally:
            self._keep_in_any_case(result, judged)

    def _keep_in_any_case(self, result: Result, judged: bool) -> None:
        try:
            self.keep([result], judged)
        except KeyboardInterrupt:  # it may have undone the transaction
            self.keep([result], judged)
            raise


def _as_they_end(calls: Collection[Future]) -> Iterator[Future]:
    """Until the caller has emptied `calls`. `as_completed` never hears of those that a shutdown has cancelled."""
    while calls:
        try:
            yield from as_completed(list(calls), timeout=1)
        except TimeoutError:
            yield from [call for call in calls if call.cancelled()]


def _arguments(trial: Trial) -> tuple[object, ...]:
    return trial.name, *trial.details.values()
