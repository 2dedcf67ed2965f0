"""What every stopping rule provides."""

from typing import ClassVar, Generic, NoReturn, TypeVar, cast

import equinox as eqx
import jax.numpy as jnp

from cajax._base.checks import number
from cajax._base.errors import InputError
from cajax._base.named import Named
from cajax._base.tracing import changed
from cajax._base.types import Flag, PerPitfall, Real, Scalar
from cajax._problem.instance import Truth
from cajax._problem.models.base import Union
from cajax._problem.problem import Problem
from cajax._problem.view import Snapshot, View

State = TypeVar("State")
DEFAULT_DELTA = 0.01


class _Unknown:
    """It stands for the truth where there is none to see."""

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        raise InputError(f"the stopping rule reads truth.{name}, so it works in simulations only")


NO_TRUTH = cast(Truth, _Unknown())


class Stop(Named, Generic[State]):
    """A stopping rule, written for one replicate. It is asked after each result, once the opening has all of its own.

    Define one of three things, from the simplest to the most general:

    - `threshold`, the level that the GLR statistic has to pass;
    - `reached`, any test of the data so far;
    - `init` and `decide`, for a test with memory. The class is generic in that state.

    Float fields are traced, so changing them compiles nothing. One called `delta` gets the command line's `--delta`.
    [A stop](../extending.md#a-stop) has an example.

    Attributes:
        ridge: the prior precision that a problem with features gets, if it names none.
        needs_truth: whether it works in simulations only.
        ends_at_cap: whether reaching the cap on the budget is the planned end, so that no run is censored.
    """

    ridge: ClassVar[float] = 0.0
    needs_truth: ClassVar[bool] = False
    ends_at_cap: ClassVar[bool] = False

    def threshold(self, view: View, pulls: Scalar) -> Scalar:
        """What the GLR statistic, `view.rates.min()`, has to pass after this many pulls; infinite if there is none."""
        return jnp.full_like(pulls, jnp.inf)

    def reached(self, view: Snapshot, truth: Truth = NO_TRUTH, running: Flag | bool = True) -> Flag:
        """Whether to stop now, with the answer `view.answer`.

        Args:
            view: the data so far.
            truth: for an oracle; reading it outside a simulation is an error.
            running: False if the result will be ignored, so that a costly test may be skipped.
        """
        return view.rates.min() > self.threshold(view, view.pulls.astype(view.weights.dtype))

    def init(self, problem: Problem) -> State:
        """The first state, a pytree of arrays; by default, None."""
        return cast(State, None)

    def decide(self, view: Snapshot, state: State) -> tuple[Flag, State]:
        """As `reached`, with memory. In blocks, or when results are told in a table, it is asked once for each.

        Returns:
            Whether to stop now, and the next state, with the shapes of the first.
        """
        return self.reached(view, NO_TRUTH, True), state

    def margins(self, view: Snapshot, state: State) -> PerPitfall:
        """How far each pitfall's evidence is past what it needs; by default, its rate less the `threshold`.

        An experiment's status shows from this which arms are still in contention.
        """
        return view.rates - self.threshold(view, jnp.maximum(view.pulls, 1).astype(view.weights.dtype))

    def thresholds(self, state: State) -> PerPitfall | None:
        """About what each pitfall's rate has to reach, if the state says. Rules see it as `Snapshot.thresholds`."""
        return None

    @property
    def error_level(self) -> float | None:
        """The field `delta`, if there is one."""
        return vars(self).get("delta")

    @property
    def proven(self) -> bool:
        """Whether wrong stops are proven no likelier than `delta`. A subclass that changes a method is not."""
        return False

    def prepare(self, problem: Problem) -> Problem:
        """The problem as the learner is to fit it. Override it to refuse a problem with an `InputError`."""
        return changed(problem, model=problem.model.for_stop(self.ridge, self._union(problem)))

    def _verdict(self, view: Snapshot, state: State, truth: Truth, running: Flag | bool) -> tuple[Flag, State]:
        """Whichever of `decide` and `reached` it defines."""
        return self.decide(view, state) if self.defines("decide") else (self.reached(view, truth, running), state)

    def _union(self, problem: Problem) -> Union | None:
        return None


def delta_field() -> float:
    """An error level. The lower bound keeps it a normal float32."""
    return eqx.field(default=DEFAULT_DELTA, converter=lambda delta: number("delta", delta, 1e-37, 1))


def heuristic_threshold(pulls: Scalar, delta: Real) -> Scalar:
    return jnp.log1p(jnp.log(pulls)) - jnp.log(delta)
