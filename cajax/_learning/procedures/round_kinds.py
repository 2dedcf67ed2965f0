"""The race on independent arms for each query that it takes."""

from typing import cast

import jax.numpy as jnp
from jaxtyping import Array, Float

from cajax._base.types import Answer, Luck, PerArm, Real
from cajax._learning.procedures.base import Arms, State
from cajax._learning.procedures.round_race import Pairings, RoundRace, Rounds
from cajax._numerics.select import positions, take
from cajax._problem.queries import BeatsControl, BestArm, Query


class BestRounds(RoundRace):
    """Row 0 claims, of each arm, that it is behind the strongest other one. With an epsilon, row 1 claims that the hub
    is within that of it. The hub is the leader, or with an epsilon an earlier one that has not fallen far behind.
    """

    @property
    def epsilon(self) -> Real | None:
        return cast(BestArm, self.problem.query).epsilon

    def margins(self) -> Float[Array, "rows 1"]:
        return jnp.array([0.0] if self.epsilon is None else [0.0, -self.epsilon])[:, None]

    def claims(self, rounds: Rounds, pulled: Arms) -> Pairings:
        arms, merits = positions(len(pulled)), jnp.where(pulled, self._merits(rounds), -jnp.inf)
        first = jnp.argmax(merits)
        strongest = jnp.where(arms == first, jnp.argmax(jnp.where(arms == first, -jnp.inf, merits)), first)
        ahead = jnp.stack([strongest, jnp.full_like(strongest, rounds.hub)][: len(self.margins())])
        return Pairings(ahead, jnp.broadcast_to(arms, ahead.shape), self.margins())

    def events(self) -> float:
        return len(self.margins())

    def distances(self, lags: PerArm) -> PerArm:
        return lags if self.epsilon is None else lags + self.epsilon

    def with_hub(self, rounds: Rounds) -> Rounds:
        """A new hub inherits no gain from the bets on the old one, whose claims may have been true, but every loss."""
        merits = self._merits(rounds)
        leader = jnp.argmax(merits).astype(jnp.int32)
        if self.epsilon is None:
            return rounds._replace(hub=leader)
        falls = take(merits, rounds.hub) < merits.max() - self.epsilon / 2
        carried = jnp.minimum(self._wealth(rounds)[1], rounds.carried)
        return rounds._replace(
            hub=jnp.where(falls, leader, rounds.hub),
            logs=jnp.where(falls, rounds.logs.at[1].set(carried[:, None]), rounds.logs),
            proven=rounds.proven.at[1].set(rounds.proven[1] & ~falls),
            carried=jnp.where(falls, carried, rounds.carried),
        )

    def defended(self, state: State, luck: Luck) -> Answer:
        return state.bets.hub

    def _merits(self, rounds: Rounds) -> PerArm:
        return jnp.where(rounds.proven[0], -jnp.inf, self.problem.query.sign * rounds.lifts)


class ControlRounds(RoundRace):
    """The hub is the control. Row 0 claims, of each arm, that it passes that by the margin; row 1, that it does not."""

    @property
    def margin(self) -> Real:
        margin = cast(BeatsControl, self.problem.query).margin
        return 0.0 if margin is None else margin

    def first_hub(self) -> int:
        return cast(int, cast(BeatsControl, self.problem.query).control)

    def margins(self) -> Float[Array, "rows 1"]:
        return jnp.array([self.margin, -self.margin])[:, None]

    def claims(self, rounds: Rounds, pulled: Arms) -> Pairings:
        hub = jnp.full(len(pulled), rounds.hub)
        sides = jnp.stack([jnp.where(self.rivals(rounds), positions(len(pulled)), hub), hub])
        return Pairings(sides, sides[::-1], self.margins())

    def events(self) -> float:
        return self.problem.arms - 1

    def distances(self, lags: PerArm) -> PerArm:
        return lags + self.margin

    def defended(self, state: State, luck: Luck) -> Answer:
        rounds = state.bets
        return jnp.where(self.rivals(rounds), self.problem.query.answer(rounds.lifts, luck), rounds.proven[0])


ROUND_RACES: dict[type[Query], type[RoundRace]] = {BestArm: BestRounds, BeatsControl: ControlRounds}
