"""What happens to one replicate: the opening pulls, a round or a block, and its end."""

import enum
from typing import NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree, UInt32

from cajax._base.tracing import changed
from cajax._base.types import Answer, Counts, Flag, Index, Real, Scalar
from cajax._learning.races import RaceState
from cajax._learning.strategy import Knowledge, Memory, Strategy
from cajax._numerics.randomness import Dice
from cajax._numerics.select import pad_axes, positions, ranks, where_tree
from cajax._problem.costs import draw_costs
from cajax._problem.instance import Truth
from cajax._problem.problem import Problem
from cajax._problem.tally import Tally
from cajax._problem.view import Snapshot
from cajax._simulation.worlds import Drawn, Replayed, World, source_of

MAX_PULLS = 2**31 - 1
_RULE, _REWARD, _COST = 0, 1, 2  # forks of a round's dice


class RunStatus(enum.IntEnum):
    RUNNING = 0
    STOPPED = 1
    CENSORED = 2
    FAILED = 3


class Blocks(eqx.Module):
    """A block holds `growth` times the pulls so far, and at least `least`."""

    growth: Real
    least: Real

    def size(self, pulls: Index) -> Index:
        wanted = jnp.maximum(jnp.floor(self.growth * pulls), self.least)
        return jnp.minimum(wanted, MAX_PULLS - pulls).astype(jnp.int32)


class Setting(eqx.Module):
    """All that stays fixed while a replicate runs."""

    strategy: Strategy
    blocks: Blocks | None
    world: World | None = None

    @property
    def problem(self) -> Problem:
        return self.strategy.problem

    @property
    def truth(self) -> Truth:
        return cast(Truth, self.strategy.truth)

    def after(self, pulls: Index) -> Index:
        """The pulls at the next step."""
        return pulls + (1 if self.blocks is None else self.blocks.size(pulls))


class Balance(NamedTuple):
    """The budget that is left. What rounding failed to take from `amount` is in `error`, so float32 stays exact."""

    amount: Scalar
    error: Scalar

    @property
    def left(self) -> Scalar:
        return self.amount - self.error

    def pay(self, cost: Scalar) -> "Balance":
        """Kahan's compensated subtraction."""
        owed = cost + self.error
        amount = self.amount - owed
        return Balance(amount, owed - (self.amount - amount))


class RoundState(NamedTuple):
    """What a replicate carries from round to round."""

    known: Knowledge
    balance: Balance
    status: Index


class Replicate(eqx.Module):
    """A replicate's moves, given its setting and its random key."""

    setting: Setting
    key_data: UInt32[Array, " 2"]

    def open(self, budget: Scalar) -> tuple[Tally, Index]:
        """Make the opening pulls, as far as the budget goes: the tally and the status."""
        problem = self.setting.problem
        arms, blank = self.setting.strategy.rule.opening(problem), self.setting.strategy.no_data()
        firsts = jnp.zeros_like(blank.counts)
        costs = jax.vmap(self._cost, (0, 0, None))(arms, positions(len(arms)), firsts)
        rewards = jax.vmap(self._reward, (0, 0, None))(arms, positions(len(arms)), firsts)
        paid, sums = jnp.cumsum(costs) <= budget, jax.vmap(problem.model.statistics)(rewards)
        sums = jnp.where(pad_axes(paid, sums.ndim - 1), sums, 0)
        tally = changed(blank, counts=blank.counts.at[arms].add(paid), settled=blank.sums.at[arms].add(sums))
        if blank.scores is not None:
            tally = changed(tally, scores=blank.scores.at[arms, 0].set(rewards))
        return tally.pay(blank.weights.at[arms].add(paid * costs)), _status(False, True, out_of_money=~paid.all())

    def step(self, state: RoundState, pulls: Index, due: Flag | bool = True) -> RoundState:
        """Stop, or make the next round or block. Unless it is `due`, nothing changes."""
        blocks = self.setting.blocks
        if blocks is not None and self.setting.strategy.race is not None:
            return self._question(state, pulls, due)
        return self._round(state, pulls, due) if blocks is None else self._block(state, pulls, due, blocks)

    def close(self, state: RoundState) -> tuple[Index, Answer, Flag]:
        """The status, failed if the estimate is not finite; the answer; and whether it is right."""
        strategy, known = self.setting.strategy, state.known
        status = jnp.where(jnp.isfinite(known.belief.theta).all(), state.status, jnp.int32(RunStatus.FAILED))
        view = self._look(known, known.tally.pulls)
        # The memory is from before the last result, since only a round that goes on keeps what it made of that.
        answer = strategy.answer(view, known.memory._replace(rule=strategy.rule.on_data(view, known.memory.rule)))
        return status, answer, self.setting.truth.accepts(answer)

    def _round(self, state: RoundState, pulls: Index, due: Flag | bool) -> RoundState:
        strategy, (known, balance, status) = self.setting.strategy, state
        running, view = due & (status == RunStatus.RUNNING), self._look(known, pulls)
        verdict, memory = strategy.assess(view, known.memory, running)
        arm, rule_state = strategy.select(view, memory, self._dice(pulls, _RULE))
        arm = jnp.asarray(arm, jnp.int32)
        cost, reward = self._cost(arm, pulls, view.counts), self._reward(arm, pulls, view.counts)

        valid = (arm >= 0) & (arm < strategy.problem.arms)
        status = jnp.where(running, _status(verdict.ends, valid, out_of_money=cost > balance.left), status)
        going = due & (status == RunStatus.RUNNING)
        known = _remember(known, going, memory, rule_state)
        known = strategy.observe(known, jnp.where(going, arm, -1), reward, cost)
        return RoundState(known, balance.pay(cost), status)

    def _block(self, state: RoundState, pulls: Index, due: Flag | bool, blocks: Blocks) -> RoundState:
        """A block is cut down in proportion if its price is more than is left."""
        strategy, truth, (known, balance, status) = self.setting.strategy, self.setting.truth, state
        running, view = due & (status == RunStatus.RUNNING), self._look(known, pulls)
        verdict, memory = strategy.assess(view, known.memory, running)
        wanted, rule_state = strategy.rule.select_block(view, memory.rule, self._dice(pulls, _RULE), blocks.size(pulls))
        affordable = jnp.clip(balance.left / (wanted * truth.costs).sum(), 0, 1)
        counts = jnp.floor(wanted * affordable).astype(jnp.int32)
        costs, out_of_money = counts * truth.costs, counts.max() <= 0
        if (variances := strategy.problem.cost_variances) is not None:
            costs = draw_costs(counts, truth.costs, variances, self._dice(pulls, _COST))
            out_of_money |= costs.sum() > balance.left

        status = jnp.where(running, _status(verdict.ends, wanted.min() >= 0, out_of_money), status)
        going = due & (status == RunStatus.RUNNING)
        counts, costs = jnp.where(going, counts, 0), jnp.where(going, costs, 0)
        sums = strategy.problem.model.draw_sums(truth.means, counts, self._dice(pulls, _REWARD))
        known = strategy.observe_block(_remember(known, going, memory, rule_state), counts, sums, costs)
        return RoundState(known, balance.pay(costs.sum()), status)

    def _question(self, state: RoundState, pulls: Index, due: Flag | bool) -> RoundState:
        """The rounds of a race for one question, all at once: the arms that it waits for, cheapest first."""
        strategy, (known, balance, status) = self.setting.strategy, state
        race = cast(RaceState, known.memory.race)
        running, view, arms = due & (status == RunStatus.RUNNING), self._look(known, pulls), strategy.problem.arms
        costs, rewards = (each(positions(arms), pulls, view.counts) for each in (self._cost, self._reward))
        waiting, turns = race.needed & (view.counts == race.position), ranks(-view.costs)
        in_turn = jnp.cumsum(jnp.zeros_like(costs).at[turns].set(waiting * costs))[turns]
        pulled = waiting & (in_turn <= balance.left)

        ends = strategy.assess(view, known.memory, running)[0].ends
        status = jnp.where(running, _status(ends, True, out_of_money=~pulled.any()), status)
        pulled &= due & (status == RunStatus.RUNNING)
        known = strategy.observe_each(known, pulled, rewards, pulled * costs)
        return RoundState(known, balance.pay((pulled * costs).sum()), status)

    def _dice(self, pulls: Index, purpose: int) -> Dice:
        return Dice(self.key_data, pulls).fork(purpose)

    def _look(self, known: Knowledge, pulls: Index) -> Snapshot:
        return self.setting.strategy.look(known, pulls, self._dice(pulls, _RULE).bits())

    @property
    def _source(self) -> Drawn | Replayed:
        return source_of(self.setting.problem, self.setting.truth, self.setting.world)

    def _cost(self, arm: Index, pulls: Index, counts: Counts) -> Scalar:
        return self._source.cost(arm, counts, self._dice(pulls, _COST))

    def _reward(self, arm: Index, pulls: Index, counts: Counts) -> Scalar:
        return self._source.reward(arm, pulls, counts, self._dice(pulls, _REWARD))


def _remember(known: Knowledge, going: Flag, memory: Memory, rule_state: PyTree) -> Knowledge:
    rule_state, stop_state = where_tree(going, (rule_state, memory.stop), (known.memory.rule, known.memory.stop))
    return known._replace(memory=memory._replace(rule=rule_state, stop=stop_state))


def _status(stopped: Flag | bool, valid: Flag | bool, out_of_money: Flag) -> Index:
    going = jnp.where(out_of_money, jnp.int32(RunStatus.CENSORED), jnp.int32(RunStatus.RUNNING))
    return jnp.where(stopped, jnp.int32(RunStatus.STOPPED), jnp.where(valid, going, jnp.int32(RunStatus.FAILED)))
