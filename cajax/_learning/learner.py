"""The learner: a pure init, ask and tell, for a loop of your own."""

from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray

from cajax._base.checks import as_numbers, not_negative
from cajax._base.errors import InputError
from cajax._base.tracing import as_arrays, is_traced
from cajax._base.types import Answer, Counts, Flag, Index, Luck, Theta
from cajax._learning.rules import Rule
from cajax._learning.stops import Stop
from cajax._learning.strategy import Knowledge, Strategy, with_defaults
from cajax._numerics.randomness import Dice
from cajax._numerics.select import add_at, seldom, where_tree
from cajax._problem.instance import Instance
from cajax._problem.models.resolution import TOO_COARSE, too_coarse
from cajax._problem.problem import Problem
from cajax._problem.view import Snapshot

REFIT_PERIOD = 64  # pulls between fresh fits, which clear the rounding error of running updates


class LearnerState(NamedTuple):
    """All that a `Learner` has seen and remembers: a pytree of arrays, whose shapes never change.

    Attributes:
        pending: for each arm, the pulls that were asked for and are not yet told.
        too_coarse: whether float32 is too coarse for the means, in which case the learner does not stop.
        order: for a pool of questions, the order in which every arm answers them.
    """

    known: Knowledge
    pending: Counts
    opening: Int[Array, " pulls"]
    luck: Luck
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

    def __init__(self, problem: Problem | Instance, rule: Rule | None = None, stop: Stop | None = None) -> None:
        problem, truth = (problem.problem, problem.truth) if isinstance(problem, Instance) else (problem, None)
        if not isinstance(problem, Problem):
            raise InputError(f"problem must be a cajax.Problem, got {problem!r:.60}")
        self._strategy = as_arrays(Strategy.checked(problem, *with_defaults(rule, stop), truth))

    def init(self, key: PRNGKeyArray | None = None) -> LearnerState:
        """The state before any pull. A pool of questions needs a `key`, to draw their order."""
        self._strategy.problem.model.check_precision(jnp.result_type(float).name)
        if (questions := self._strategy.problem.questions) is None:
            return _init(self._strategy)
        if key is None:
            raise InputError("init needs a key here, since a pool's guarantee rests on a random order of its questions")
        return _init(self._strategy)._replace(order=jax.random.permutation(key, len(questions)))

    def question(self, state: LearnerState, arm: ArrayLike) -> Index:
        """In a pool, the index of the question for the pull of `arm` that was last asked for.

        Tell each arm's results in the order in which they were asked.
        """
        if state.order is None:
            raise InputError("this problem has no pool of questions")
        return state.order[(state.counts + state.pending)[arm] - 1]

    def ask(self, state: LearnerState, key: PRNGKeyArray) -> tuple[Index, LearnerState]:
        """Choose the next pull. The first are the rule's opening, which by default is each arm once.

        You may ask again before telling. A pull that awaits its result counts for the allocation, and is no evidence.

        Args:
            state: the state so far.
            key: a fresh JAX key, for the rule's draws and for ties.

        Returns:
            The arm, and the next state. The arm is out of range if the rule could not choose, as after a NaN reward.
        """
        return _ask(self._strategy, state, key)

    def tell(
        self, state: LearnerState, arm: ArrayLike, reward: ArrayLike, cost: ArrayLike | None = None
    ) -> LearnerState:
        """Record a result, and test whether to stop. Results may come in any order, and need not have been asked for.

        Args:
            state: the state so far.
            arm: the arm that was pulled. With -1 nothing changes, which serves to idle a replicate that has stopped.
            reward: a number, or for vector rewards an array.
            cost: what the pull cost. Give it if, and only if, the problem has `cost_variances`.

        Returns:
            The next state.
        """
        return _tell(self._strategy, state, *self._checked(arm, reward), self._checked_cost(cost))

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
        return self._strategy.look(state.known, state.known.tally.pulls, state.luck)

    def _checked(self, given_arm: ArrayLike, given_reward: ArrayLike) -> tuple[Array, Array]:
        model, arm, reward = self._strategy.problem.model, as_numbers(given_arm), as_numbers(given_reward)
        if arm.shape or arm.dtype.kind not in "iu" or not (is_traced(arm) or -1 <= arm < model.arms):
            raise InputError(f"arm must be a whole number from -1 to {model.arms - 1}, got {given_arm!r:.60}")
        if reward.shape != model.reward_shape or reward.dtype.kind not in "biuf":
            raise InputError(f"reward must be numbers of the shape {model.reward_shape}, got {given_reward!r:.60}")
        if not is_traced((arm, reward)) and arm >= 0:
            model.family.check_rewards("reward", np.asarray(reward, float))
        return jnp.asarray(arm, jnp.int32), jnp.asarray(reward, float)

    def _checked_cost(self, cost: ArrayLike | None) -> Array:
        if (cost is None) != (self._strategy.problem.cost_variances is None):
            raise InputError("give each pull's cost if, and only if, the problem has cost_variances, which may be 0")
        return jnp.asarray(0 if cost is None else not_negative("cost", cost), float)

    # It is no Equinox module, since those hash by value, and `jax.jit(learner.ask)` would have to hash arrays.

    def tree_flatten(self) -> tuple[tuple[Strategy], None]:
        return (self._strategy,), None

    @classmethod
    def tree_unflatten(cls, _: None, children: tuple[Strategy]) -> Self:
        learner = cls.__new__(cls)
        (learner._strategy,) = children
        return learner


@eqx.filter_jit
def _init(strategy: Strategy) -> LearnerState:
    known, luck = strategy.fit(strategy.no_data(), strategy.first_memory()), jnp.uint32(0)
    answer = strategy.answer(strategy.look(known, jnp.int32(0), luck), known.memory)
    opening = strategy.rule.opening(strategy.problem)
    no = jnp.bool_(False)
    state = LearnerState(known, jnp.zeros_like(known.tally.counts), opening, luck, no, answer, no, None)
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), state)  # no weak types in a carry


@eqx.filter_jit
def _ask(strategy: Strategy, state: LearnerState, key: PRNGKeyArray) -> tuple[Index, LearnerState]:
    dice, known, asked = Dice.of(key), state.known, state.counts + state.pending
    luck = dice.bits()

    def with_pending(_: Snapshot) -> Snapshot:
        filled = strategy.with_stand_ins(known, state.opening)
        view = strategy.look(filled, filled.tally.pulls, luck).expecting(asked - filled.tally.counts, luck)
        return eqx.filter(view, eqx.is_array)

    numbers, structure = eqx.partition(strategy.look(known, known.tally.pulls, luck), eqx.is_array)
    view = eqx.combine(seldom(state.pending.any(), with_pending, numbers), structure)
    turns = jnp.where(asked[state.opening] == 0, 0, jnp.inf)
    arm, rule_state = strategy.next_arm(view, known.memory, dice.fork(0), state.opening, turns)
    known = known._replace(memory=known.memory._replace(rule=rule_state))
    return arm, state._replace(known=known, pending=add_at(state.pending, arm, 1), luck=luck)


@eqx.filter_jit
def _tell(strategy: Strategy, state: LearnerState, arm: Index, reward: Array, cost: Array) -> LearnerState:
    pulled = (arm >= 0) & (arm < strategy.problem.arms)
    arm, reward = jnp.where(pulled, arm, -1), jnp.where(pulled, reward, 0).astype(state.theta.dtype)
    known = strategy.observe(state.known, arm, reward, jnp.where(pulled, cost, 0))
    pulls = known.tally.pulls

    # Running updates start from a fit that identifies theta, so until the opening is in, every fit is afresh.
    refit_due = pulled & (~_opened(state.known, state.opening) | (pulls % REFIT_PERIOD == 0))
    known = seldom(refit_due, lambda known: strategy.fit(known.tally, known.memory), known)
    testing, memory = pulled & _opened(known, state.opening), known.memory
    if memory.candidate is not None:
        doubled = testing & (pulls >= REFIT_PERIOD) & (pulls & (pulls - 1) == 0)
        memory = seldom(doubled, lambda _: strategy.choose_candidate(known, pulls), memory)

    view = strategy.look(known._replace(memory=memory), pulls, state.luck)
    verdict, assessed = strategy.assess(view, memory, testing)
    memory = where_tree(testing, assessed, memory)
    coarse = jnp.bool_(False)
    if reward.dtype == jnp.float32:
        coarse = (
            ~state.stopped & _opened(known, state.opening) & too_coarse(view.problem.model, view.theta, view.weights)
        )
    return state._replace(
        too_coarse=coarse,
        known=known._replace(memory=memory),
        pending=jnp.maximum(add_at(state.pending, arm, -1), 0),
        stopped=state.stopped | (testing & verdict.ends & ~coarse),
        answer=jnp.where(state.stopped | ~pulled, state.answer, strategy.answer(view, memory)),
    )


def _opened(known: Knowledge, opening: Int[Array, " pulls"]) -> Flag:
    return (known.tally.counts[opening] > 0).all()
