"""One call of a user's function, as a worker makes it. It imports nothing else of cajax, so none waits for JAX."""

import asyncio
import functools
import inspect
import os
import socket
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, cast

import tenacity

PASSING = ConnectionError, TimeoutError, socket.gaierror
FIRST_PAUSE, GROWTH, LONGEST_PAUSE = 0.05, 1.4, 20.0  # seconds. Slow growth notices soon that an outage is over
LEAST_SECONDS, LEAST_ATTEMPTS = 120.0, 5  # before giving up
LONGEST_CHAIN = 10

_starting = threading.Lock()


class Patience(NamedTuple):
    """Which errors to wait out, beside those of the network; and an event that ends the waiting."""

    retry_on: tuple[type[BaseException], ...]
    ending: threading.Event | None

    def covers(self, error: object, outer: BaseException | None, depth: int = 0) -> bool:
        """Clients wrap the network's errors in their own. `outer` was being handled before the call, so is no cause."""
        if not isinstance(error, Exception) or error is outer or depth > LONGEST_CHAIN:
            return False
        cause = error.__cause__ if error.__suppress_context__ else error.__context__
        wrapped = error.exceptions if isinstance(error, ExceptionGroup) else error.args[:1]
        is_passing = isinstance(error, (*PASSING, *self.retry_on))
        return is_passing or any(self.covers(each, outer, depth + 1) for each in (cause, *wrapped))


class GaveUp(NamedTuple):
    """The outcome of a call that never got through."""

    error: BaseException


def take(ticket: str) -> bool:
    """A ticket is a path, which goes to whoever creates it first: a worker to begin a call, or its run to stop that.

    Executors cannot all say which calls have begun. A worker that does not share the folder simply begins.
    """
    try:
        os.mkdir(ticket)
    except OSError as error:
        return not isinstance(error, FileExistsError)
    return True


def call(ticket: str, patience: Patience, measure: Callable[..., Any], *arguments: object) -> Any:
    """Some executors, such as Dask's, merge equal calls. The tickets make them all different."""
    if not take(ticket):
        return None
    outer = sys.exception()
    stop: Any = tenacity.stop_after_delay(LEAST_SECONDS) & tenacity.stop_after_attempt(LEAST_ATTEMPTS)
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: patience.covers(error, outer)),
        wait=tenacity.wait_exponential(FIRST_PAUSE, LONGEST_PAUSE, GROWTH) + tenacity.wait_random(0, FIRST_PAUSE),
        stop=stop if patience.ending is None else stop | tenacity.stop_when_event_set(patience.ending),
        sleep=time.sleep if patience.ending is None else tenacity.sleep_using_event(patience.ending),
        retry_error_callback=lambda state: GaveUp(cast(Any, state.outcome).exception()),
    )
    return retrying(_attempt, measure, arguments)


def _attempt(measure: Callable[..., Any], arguments: tuple[object, ...]) -> Any:
    outcome = measure(*arguments)
    if not inspect.isawaitable(outcome):
        return outcome
    with _starting:
        loop = _event_loop(os.getpid())
    outcome = asyncio.run_coroutine_threadsafe(_awaited(outcome), loop).result()
    if isinstance(outcome, SystemExit | KeyboardInterrupt):
        raise outcome
    return outcome


async def _awaited(outcome: Awaitable) -> Any:
    try:
        return await outcome
    except (SystemExit, KeyboardInterrupt) as ending:  # either would end the loop, with others' calls in it
        return ending


@functools.cache
def _event_loop(process: int) -> asyncio.AbstractEventLoop:
    """One for all calls and all runs, since an async client works only in the loop that first used it."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop
