"""The learner: a pure init, ask and tell, for a loop of your own."""

from typing import NamedTuple, Self, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray

from cajax._base.checks import as_numbers, number_array
from cajax._base.tracing import as_arrays, is_traced
from cajax._errors import InputError
from cajax._learning.procedures import Procedure, State, procedure_for, review_due, with_defaults
from cajax._learning.procedures.races.pool import PoolRace
from cajax._learning.procedures.rule_and_stop import RuleAndStop
from cajax._learning.rules import Rule
from cajax._learning.rules.base import Race
from cajax._learning.stops import Stop
from cajax._numerics.randomness import Dice
from cajax._numerics.select import add_at, pad_axes, seldom
from cajax._problem.instance import Instance
from cajax._problem.models.base import TOO_COARSE, too_coarse
from cajax._problem.problem import Problem
from cajax._problem.view import Snapshot
from cajax._types import Answer, Counts, Flag, Index, Theta

REFIT_PERIOD = 64  # pulls between fresh fits, which clear the rounding error of running updates


class LearnerState(NamedTuple):
    """All that a `Learner` has seen and remembers: a pytree of arrays, whose shapes never change.

    Attributes:
        pending: for each arm, the pulls that were asked for and are not yet told.
        too_coarse: whether float32 is too coarse for the means, in which case the learner does not stop.
        order: for a pool of questions, the order in which every arm answers them.
    """

    known: State
    pending: Counts
    dice: Dice  # those of the next round, which break ties in the answer
    stopped: Flag
    answer: Answer
    too_coarse: Flag
    order: Int[Array, " questions"] | None

    @property
    def counts(self) -> Counts:
        """Each arm's number of results. The budget spent is `counts @ costs`."""
        return self.known.tally.counts

    @property
    def theta(self) -> Theta:
        """The estimate."""
        return self.known.belief.theta


@jax.tree_util.register_pytree_node_class
class Learner:
    """Any rule and stop as pure functions, for your own `jit`, `vmap` and `scan`, and your own rewards.

    The methods are for one replicate, and follow the caller's precision. They take the same steps as `simulate` and
    `Experiment`. The learner is a pytree, so it may be an argument of a jitted function, or be built inside one from
    traced costs.

    Args:
        problem: a `Problem`. Given an `Instance`, oracles such as `Oracle` and `PosteriorOracle` work too.
        rule: `Recommended`, at the stopping rule's delta, if left out.
        stop: `Mixture(delta=0.01)` if left out.

    Raises:
        InputError: if the rule or the stop does not support the problem.

    Examples:
        >>> import cajax as cx
        >>> learner = cx.Learner(cx.Problem("gaussian", arms=3, variances=1, costs=[1, 4, 1]), cx.PAN(), cx.GLR(0.01))
        >>> def step(state, key):
        ...     ask_key, noise_key = jax.random.split(key)
        ...     arm, state = learner.ask(state, ask_key)
        ...     reward = jnp.array([0.0, 2.0, 1.0])[arm] + jax.random.normal(noise_key)
        ...     return learner.tell(state, arm, reward), None
        >>> state, _ = jax.lax.scan(step, learner.init(), jax.random.split(jax.random.key(0), 1000))
        >>> bool(learner.stopped(state)), int(learner.answer(state))
        (True, 1)
    """

    def __init__(self, problem: Problem | Instance, rule: Rule | Race | None = None, stop: Stop | None = None) -> None:
        problem, truth = (problem.problem, problem.truth) if isinstance(problem, Instance) else (problem, None)
        if not isinstance(problem, Problem):
            raise InputError(f"problem must be a cajax.Problem, got {problem!r:.60}")
        self._procedure = as_arrays(procedure_for(problem, *with_defaults(rule, stop), truth))

    def init(self, key: PRNGKeyArray | None = None) -> LearnerState:
        """The state before any pull. A pool of questions needs a `key`, to draw their order."""
        self._procedure.problem.model.check_precision(jnp.result_type(float).name)
        if not isinstance(race := self._procedure, PoolRace):
            return _init(self._procedure)
        if key is None:
            raise InputError("init needs a key here, since a pool's guarantee rests on a random order of its questions")
        state, order = _init(race), jax.random.permutation(key, race.questions)
        return state._replace(known=race.in_order(state.known, order), order=order)

    def question(self, state: LearnerState, arm: ArrayLike) -> Index:
        """In a pool, the index of the question for the pull of `arm` that was last asked for.

        Tell each arm's results in the order in which they were asked.
        """
        if state.order is None:
            raise InputError("this problem has no pool of questions")
        return state.order[(state.counts + state.pending)[arm] - 1]

    def ask(self, state: LearnerState, key: PRNGKeyArray | Dice) -> tuple[Index, LearnerState]:
        """Choose the next pull. The first are the rule's opening, which by default is each arm once.

        You may ask again before telling. A pull that awaits its result counts for the allocation, and is no evidence.

        Args:
            state: the state so far.
            key: a fresh JAX key, or `Dice`, for the rule's draws and for ties.

        Returns:
            The arm, and the next state. The arm is out of range if the rule could not choose, as after a NaN reward;
            or if a pool has no question left, in which case the scope "population" may never have `stopped`.
        """
        return _ask(self._procedure, state, key)

    def tell(
        self, state: LearnerState, arm: ArrayLike, reward: ArrayLike, cost: ArrayLike | None = None
    ) -> LearnerState:
        """Record a result, and test whether to stop. Results may come in any order, and need not have been asked for.

        The race is the exception: tell it just what was asked for, in that order.

        A batch of results may be given as arrays, with an entry for each. It is tested once, as a whole.

        Args:
            state: the state so far.
            arm: the arm that was pulled. With -1 nothing changes, which serves to idle a replicate that has stopped.
            reward: a number, or for vector rewards an array.
            cost: what the pull cost. It is needed with `cost_variances`, optional in a pool, and otherwise refused.
        """
        arm, reward = self._checked(arm, reward)
        return _tell(self._procedure, state, arm, reward, self._checked_cost(arm, cost))

    def stopped(self, state: LearnerState) -> Flag:
        """Whether the stopping rule has been met, or the sampling rule has finished. Once true, it stays true.

        Raises:
            InputError: if float32 is too coarse for the means. Under `jit` it stays false instead; see `too_coarse`.
        """
        if not is_traced(state.stopped) and np.any(state.too_coarse):
            raise InputError(f"{TOO_COARSE}; subtract a constant from the rewards, or enable float64 in JAX")
        return state.stopped

    def answer(self, state: LearnerState) -> Answer:
        """The answer so far: an index, a mask, an order or a boolean. Once `stopped`, it stays as it was then."""
        return state.answer

    def view(self, state: LearnerState) -> Snapshot:
        """The results so far as a rule sees them, with the estimate, the pitfalls and their rates."""
        return self._procedure.look(state.known, state.known.tally.pulls, state.dice)

    def _checked(self, given_arm: ArrayLike, given_reward: ArrayLike) -> tuple[Array, Array]:
        model, arm, reward = self._procedure.problem.model, as_numbers(given_arm), as_numbers(given_reward)
        are_whole = arm.ndim <= 1 and arm.dtype.kind in "iu"
        if not are_whole or not (is_traced(arm) or np.all((arm >= -1) & (arm < model.arms))):
            raise InputError(f"arm must be a whole number from -1 to {model.arms - 1}, got {given_arm!r:.60}")
        if reward.shape != (shape := arm.shape + model.reward_shape) or reward.dtype.kind not in "biuf":
            raise InputError(f"reward must be numbers of the shape {shape}, got {given_reward!r:.60}")
        if not is_traced((arm, reward)) and np.any(arm >= 0):
            model.family.check_rewards("reward", np.asarray(reward, float)[np.asarray(arm) >= 0])
        return jnp.asarray(arm, jnp.int32), jnp.asarray(reward, float)

    def _checked_cost(self, arm: Array, cost: ArrayLike | None) -> Array | None:
        needed, taken = self._procedure.problem.cost_variances is not None, self._procedure.observes_costs
        if needed if cost is None else not taken:
            raise InputError("give each pull's cost if, and only if, the problem has cost_variances, which may be 0")
        if cost is None:
            return None
        costs = number_array("cost", cost, arm.ndim)
        if costs.shape != arm.shape or not (is_traced(costs) or np.all(costs >= 0)):
            raise InputError(f"cost must be a number for each pull, and not negative; got {cost!r:.60}")
        return jnp.asarray(costs, float)

    # It is no Equinox module, since those hash by value, and `jax.jit(learner.ask)` would have to hash arrays.

    def tree_flatten(self) -> tuple[tuple[Procedure], None]:
        return (self._procedure,), None

    @classmethod
    def tree_unflatten(cls, _: None, children: tuple[Procedure]) -> Self:
        learner = cls.__new__(cls)
        (learner._procedure,) = children
        return learner


@eqx.filter_jit
def _init(procedure: Procedure) -> LearnerState:
    known, dice, no = procedure.init(), Dice(jnp.zeros(2, jnp.uint32), jnp.int32(0)), jnp.bool_(False)
    answer = procedure.answer(known, procedure.look(known, jnp.int32(0), dice))
    state = LearnerState(known, jnp.zeros_like(known.tally.counts), dice, no, answer, no, None)
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), state)  # no weak types in a carry


@eqx.filter_jit
def _ask(procedure: Procedure, state: LearnerState, key: PRNGKeyArray | Dice) -> tuple[Index, LearnerState]:
    dice = key if isinstance(key, Dice) else Dice.of(key)
    arm, known = procedure.ask(state.known, dice, state.pending)
    dice = Dice(dice.key_data, dice.round + 1)
    return arm, state._replace(known=known, pending=add_at(state.pending, arm, 1), dice=dice)


def _settled(state: State) -> State:
    return state._replace(tally=state.tally.settle())


@eqx.filter_jit
def _tell(procedure: Procedure, state: LearnerState, arm: Index, reward: Array, cost: Array | None) -> LearnerState:
    pulled, before = (arm >= 0) & (arm < procedure.problem.arms), state.known
    cost = procedure.problem.costs(state.theta)[arm] if cost is None else cost
    reward = jnp.where(pad_axes(pulled, reward.ndim - arm.ndim), reward, 0).astype(state.theta.dtype)
    results = arm, _, _ = jnp.where(pulled, arm, -1), reward, jnp.where(pulled, cost, 0)
    if arm.ndim:
        known, _ = lax.scan(lambda known, new: (_settled(procedure.record(known, *new)), None), before, results)
        known = procedure.refit(known, known.tally)
    else:  # running updates start from a fit that identifies theta, so until the opening is in, every fit is afresh
        known = procedure.tell(before, *results)
        refit_due = pulled & (~before.opened | (known.tally.pulls % REFIT_PERIOD == 0))
        known = seldom(refit_due, lambda known: procedure.refit(known, known.tally), known)
    if isinstance(procedure, RuleAndStop) and known.candidate is not None:
        due = known.opened & review_due(before.tally.pulls, known.tally.pulls, len(cast(Array, known.opening)))
        known = seldom(due, lambda known: procedure.review(known, known.tally.pulls), known)

    verdict, answer, known = procedure.judge(known, state.dice, pulled.any())
    coarse = jnp.bool_(False)
    if reward.dtype == jnp.float32:
        model, theta = procedure.problem.model, known.belief.theta
        coarse = ~state.stopped & known.opened & too_coarse(model, theta, known.tally.weights)
    return state._replace(
        too_coarse=coarse,
        known=known,
        pending=jnp.maximum(add_at(state.pending, arm, -1), 0),
        stopped=state.stopped | (verdict.ends & ~coarse),
        answer=jnp.where(state.stopped | ~pulled.any(), state.answer, answer),
    )
