"""What happens to one replicate: the opening pulls, a round or a block, and the verdict."""

import enum
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, UInt32

from cajax._base.types import Answer, Flag, Index, Scalar
from cajax._learning.learner import Learner
from cajax._learning.rules import Rule
from cajax._learning.stops import Stop
from cajax._numerics.randomness import Dice
from cajax._numerics.select import pad_axes, positions, take, where_tree
from cajax._problem.instance import Truth
from cajax._problem.problem import Problem
from cajax._problem.tally import Tally
from cajax._problem.view import Snapshot

MAX_PULLS = 2**31 - 1
_RULE, _REWARD = 0, 1  # forks of a round's dice


class Status(enum.IntEnum):
    RUNNING = 0
    STOPPED = 1
    CENSORED = 2
    FAILED = 3


class Blocks(eqx.Module):
    """A block holds `growth` times the pulls so far, and at least `least`."""

    growth: Any
    least: Any

    def size(self, pulls: Index) -> Index:
        wanted = jnp.maximum(jnp.floor(self.growth * pulls), self.least)
        return jnp.minimum(wanted, MAX_PULLS - pulls).astype(jnp.int32)


class Setting(eqx.Module):
    """All that stays fixed while a replicate runs."""

    problem: Problem
    truth: Truth
    rule: Rule
    stop: Stop
    blocks: Blocks | None

    def after(self, pulls: Index) -> Index:
        """The pulls at the next step."""
        return pulls + (1 if self.blocks is None else self.blocks.size(pulls))


class Purse(eqx.Module):
    """The money that is left. What rounding failed to take from `cash` is kept as a `debt`, so float32 stays exact."""

    cash: Scalar
    debt: Scalar

    @property
    def left(self) -> Scalar:
        return self.cash - self.debt

    def pay(self, cost: Scalar) -> "Purse":
        """Kahan's compensated subtraction."""
        owed = cost + self.debt
        cash = self.cash - owed
        return Purse(cash, owed - (self.cash - cash))


class Standing(NamedTuple):
    """What a replicate carries from round to round."""

    learner: Learner
    purse: Purse
    status: Index


class Replicate(eqx.Module):
    """A replicate's moves, given its setting and its key."""

    setting: Setting
    words: UInt32[Array, " 2"]

    def open(self, budget: Scalar) -> tuple[Tally, Any, Index]:
        """Make the opening pulls, as far as the budget goes: the tally, the rule's state and the status."""
        problem, rule, truth = self.setting.problem, self.setting.rule, self.setting.truth
        arms, blank = rule.opening(problem), problem.model.no_data()
        paid = jnp.cumsum(truth.costs[arms]) <= budget
        sums = jax.vmap(lambda *pull: problem.model.statistics(self._reward(*pull)))(arms, positions(len(arms)))
        sums = jnp.where(pad_axes(paid, sums.ndim - 1), sums, 0)
        tally = Tally.of(blank.counts.at[arms].add(paid), blank.sums.at[arms].add(sums))
        return tally, rule.start(problem, truth.theta), _status(True, False, ~paid.all())

    def step(self, standing: Standing, pulls: Index, due: Flag | bool = True) -> Standing:
        """Stop, or make the next round or block. Unless it is `due`, nothing changes."""
        blocks = self.setting.blocks
        return self._round(standing, pulls, due) if blocks is None else self._block(standing, pulls, due, blocks)

    def close(self, standing: Standing) -> tuple[Index, Answer, Flag]:
        """The status, failed if the estimate is not finite; the answer; and whether it is right."""
        learner = standing.learner
        pulls = learner.tally.counts.sum(dtype=jnp.int32)
        status = jnp.where(jnp.isfinite(learner.belief.theta).all(), standing.status, jnp.int32(Status.FAILED))
        answer = learner.answer(self.setting.problem, self._dice(pulls, _RULE))
        return status, answer, self.setting.truth.accepts(answer)

    def _round(self, standing: Standing, pulls: Index, due: Flag | bool) -> Standing:
        learner, purse, status = standing
        problem, view = self.setting.problem, self._look(learner, pulls)
        arm, state = self.setting.rule.select(view, learner.state, self._dice(pulls, _RULE))
        arm = jnp.asarray(arm, jnp.int32)
        cost = take(self.setting.truth.costs, arm)
        status = self._judge(view, status, due, (arm >= 0) & (arm < problem.arms), cost > purse.left)
        going = due & (status == Status.RUNNING)
        state = where_tree(going, state, learner.state)
        learner = learner.tell(problem, jnp.where(going, arm, -1), self._reward(arm, pulls), state)
        return Standing(learner, purse.pay(cost), status)

    def _block(self, standing: Standing, pulls: Index, due: Flag | bool, blocks: Blocks) -> Standing:
        """A block is cut down in proportion if it costs more than is left."""
        learner, purse, status = standing
        setting, view = self.setting, self._look(learner, pulls)
        model, truth = setting.problem.model, setting.truth
        wanted, state = setting.rule.select_block(view, learner.state, self._dice(pulls, _RULE), blocks.size(pulls))
        part = jnp.clip(purse.left / (wanted * truth.costs).sum(), 0, 1)
        counts = jnp.floor(wanted * part).astype(jnp.int32)
        status = self._judge(view, status, due, wanted.min() >= 0, counts.max() <= 0)
        going = due & (status == Status.RUNNING)
        counts = jnp.where(going, counts, 0)
        sums = model.draw_sums(truth.means, counts, self._dice(pulls, _REWARD))
        learner = learner.tell_block(setting.problem, counts, sums, where_tree(going, state, learner.state))
        return Standing(learner, purse.pay((counts * truth.costs).sum()), status)

    def _dice(self, pulls: Index, purpose: int) -> Dice:
        return Dice(self.words, pulls).fork(purpose)

    def _look(self, learner: Learner, pulls: Index) -> Snapshot:
        return learner.look(self.setting.problem, pulls, self._dice(pulls, _RULE))

    def _reward(self, arm: Index, pulls: Index) -> Scalar:
        return self.setting.problem.model.draw(self.setting.truth.means, arm, self._dice(pulls, _REWARD))

    def _judge(self, view: Snapshot, status: Index, due: Flag | bool, valid: Flag, broke: Flag) -> Index:
        running = due & (status == Status.RUNNING)
        verdict = _status(valid, self.setting.stop.reached(view, self.setting.truth, running), broke)
        return jnp.where(running, verdict, status)


def _status(valid: Any, stopped: Any, broke: Any) -> Index:
    going = jnp.where(broke, jnp.int32(Status.CENSORED), jnp.int32(Status.RUNNING))
    return jnp.where(stopped, jnp.int32(Status.STOPPED), jnp.where(valid, going, jnp.int32(Status.FAILED)))
