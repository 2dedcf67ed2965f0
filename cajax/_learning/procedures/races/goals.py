"""What a race has to prove for each query, and which arms then drop out. docs/race.md has the proofs."""

import abc
from typing import ClassVar, Generic, NamedTuple, TypeVar, cast

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from cajax._learning.procedures.base import Arms
from cajax._numerics.select import argmax, argmin, largest, one_hot, where_tree
from cajax._problem.queries import BeatsControl, BestArm, CheapestGood, PriceFront, Query, Threshold, TopM
from cajax._types import Answer, Numbers, PerArm, Real

Q = TypeVar("Q", bound=Query)
Places = Int[Array, " arms"]  # 1 for an arm that is proven to be in the answer, -1 for one that is out, or 0
PerClaim = Float[Array, "*claims"]
Claims = Bool[Array, "*claims"]
Sides = tuple[Array, Array]
RIVAL_SHARE = 0.3  # of what the hardest claim looks to cost, which another possible leader is worth


class Standings(NamedTuple):
    """What the bets have shown. No arm is `needed` once the race is decided."""

    wealth: Float[Array, "*claims stakes"]
    proven: Claims
    places: Places
    needed: Arms


class Outlook(NamedTuple):
    """What seems to be so, for choosing the claims to work on.

    Attributes:
        merits: each arm's estimated mean, with larger better.
        aims: for each claim, the variance of its estimated difference that would about prove it.
        burdens: each arm's price times the variance of its rewards.
    """

    merits: PerArm
    aims: PerClaim
    burdens: PerArm


class Goal(eqx.Module, Generic[Q]):
    """A *claim* says that one side's mean is more than a margin above the other's, on a scale where larger is better.

    A side is an arm; or the leader, which the race may choose afresh for each bet; or, for a level, the constant 0.
    """

    of_levels: ClassVar[bool] = False
    has_rivals: ClassVar[bool] = True  # whether the arms compete for places

    query: Q
    arms: int = eqx.field(static=True)
    drop_share: float = eqx.field(static=True)  # of delta, for dropping the best arm, where there is an epsilon

    @abc.abstractmethod
    def sides(self, values: Array, leading: Array, constant: Real) -> Sides:
        """The values of the side that each claim puts ahead, and of the other. They broadcast to the claims' shape.

        `leading` is the value of the leader that each arm meets, and `constant` that of a side which is no arm.
        """

    @abc.abstractmethod
    def margins(self) -> PerClaim: ...

    @abc.abstractmethod
    def conclude(self, standings: Standings, merits: PerArm) -> tuple[Places, Arms]:
        """What the proven claims say: the places, and the arms that are still needed."""

    @abc.abstractmethod
    def pursued(self, standings: Standings, outlook: Outlook) -> Claims:
        """Claims that would decide the race, and that hold if the estimates are right."""

    def events(self) -> Real:
        """For each claim, delta over the chance that it may have of being proven though false."""
        return float(self.query.union(self.arms)[0])

    def lasting(self, places: Places) -> Places:
        """Those that would still be right if another arm joined. It works on NumPy arrays too."""
        return places * (places < 0)

    def offsets(self, places: Places, merits: PerArm) -> PerArm:
        """What to add to the merits so that the query's answer follows the places."""
        return places * (10 + 4 * jnp.abs(merits).max() + 4 * jnp.abs(self.margins()).max())

    def answer(self, standings: Standings, merits: PerArm) -> Answer:
        """The places, and for the other arms their estimates."""
        return self.query.answer(self.oriented(merits + self.offsets(standings.places, merits)), None)

    def oriented(self, rewards: Real | Numbers) -> Array:
        """From rewards to the scale on which larger is better, or back. Scores stay between 0 and 1."""
        return cast(Array, rewards if self.query.sign > 0 else 1 - rewards)

    def start(self, shares: Float[Array, " stakes"]) -> Standings:
        """Before any bet, each claim's wealth of 1 is split among the stakes."""
        shape, zeros = self.margins().shape, jnp.zeros(self.arms, jnp.int32)
        return Standings(jnp.broadcast_to(shares, (*shape, len(shares))), jnp.zeros(shape, bool), zeros, zeros == 0)

    def judged(self, standings: Standings, merits: PerArm, delta: Real) -> Standings:
        """A claim is proven once its wealth reaches its events over delta. A decision stands."""
        standings = standings._replace(proven=standings.proven | (standings.wealth.sum(-1) * delta >= self.events()))
        before = standings.places, standings.needed
        places, needed = where_tree(standings.needed.any(), self.conclude(standings, merits), before)
        return standings._replace(places=places, needed=needed)

    def _rows(self, *first: Real, others: Real = 0.0, count: int = 0) -> Float[Array, "rows arms"]:
        """A number for each of the first rows, and one for so many others."""
        column = jnp.concatenate([jnp.array(first, float), jnp.full(count, others, float)])
        return jnp.broadcast_to(column[:, None], (len(column), self.arms))

    @property
    def _itself(self) -> Bool[Array, "arms arms"]:
        return jnp.eye(self.arms, dtype=bool)


def _leader_then_each(values: Array, leading: Array, rows_of_leader: int) -> Sides:
    size = len(values)
    rows = jnp.broadcast_to(leading, (rows_of_leader, size)), jnp.broadcast_to(values[:, None], (size, size))
    return jnp.concatenate(rows), values


def _best_of(merits: PerArm, among: Arms) -> Arms:
    return one_hot(argmax(jnp.where(among, merits, -jnp.inf)), len(merits)) & among


class Best(Goal[BestArm]):
    """Row 0 claims, of each arm, that it is behind the leader.

    The best arm is behind no other, so one bet covers all its rivals, with no union bound. With an epsilon, a further
    row for each arm claims that it is within that of each other.
    """

    def sides(self, values: Array, leading: Array, constant: Real) -> Sides:
        return (leading, values) if self.query.epsilon is None else _leader_then_each(values, leading, 1)

    def margins(self) -> PerClaim:
        epsilon = self.query.epsilon
        return self._rows(0.0) if epsilon is None else self._rows(0.0, others=-epsilon, count=self.arms)

    def events(self) -> Real:
        if self.query.epsilon is None:
            return 1.0
        return self._rows(1 / self.drop_share, others=(self.arms - 1) / (1 - self.drop_share), count=self.arms)

    def conclude(self, standings: Standings, merits: PerArm) -> tuple[Places, Arms]:
        left = standings.needed & ~standings.proven[0]
        wins = left & (left.sum() == 1)
        if self.query.epsilon is not None:
            wins = _best_of(merits, left & (standings.proven[1:] | ~left | self._itself).all(1))
        return jnp.where(wins, 1, jnp.where(left, 0, -1)), left & ~wins.any()

    def pursued(self, standings: Standings, outlook: Outlook) -> Claims:
        """With an epsilon, the claims of whichever arm looks cheapest to certify."""
        needed, (merits, aims, burdens) = standings.needed, outlook
        if self.query.epsilon is None:
            return (needed & ~_best_of(merits, needed))[None]
        unproven = needed & ~standings.proven[1:] & ~self._itself
        pulls = jnp.where(unproven, 1 / aims[1:], 0)
        root_costs = jnp.sqrt(burdens * pulls.max(1)) + jnp.sqrt((burdens * pulls).sum(1))
        clearly_good = needed & (merits >= jnp.where(needed, merits, -jnp.inf).max() - 0.75 * self.query.epsilon)
        chosen = one_hot(argmin(jnp.where(clearly_good, root_costs, jnp.inf)), self.arms)
        return jnp.pad(chosen[:, None] & unproven, ((1, 0), (0, 0)))


class Top(Goal[TopM]):
    """It claims, of each two arms, that the first is ahead; and with an epsilon, also that it is within that."""

    def sides(self, values: Array, leading: Array, constant: Real) -> Sides:
        return values[:, None], values

    def margins(self) -> PerClaim:
        margins = [0.0] if self.query.epsilon is None else [0.0, -self.query.epsilon]
        return jnp.stack([jnp.full((self.arms, self.arms), margin, float) for margin in margins])

    def conclude(self, standings: Standings, merits: PerArm) -> tuple[Places, Arms]:
        left, seats = standings.needed, self.query.m - (standings.places > 0).sum()
        beats = standings.proven.all(0) & left[:, None] & left  # with both, a pair can be wrong in only one way
        wins, loses = beats.sum(1) >= left.sum() - seats, beats.sum(0) >= seats
        places = jnp.where(left & wins, 1, jnp.where(left & loses, -1, standings.places))
        return places, (places == 0) & self._in_doubt(standings._replace(places=places), merits).any()

    def pursued(self, standings: Standings, outlook: Outlook) -> Claims:
        return jnp.zeros_like(standings.proven).at[-1].set(self._in_doubt(standings, outlook.merits))

    def _in_doubt(self, standings: Standings, merits: PerArm) -> Bool[Array, "arms arms"]:
        """The pairs across the estimated cut."""
        left, chosen = standings.places == 0, largest(merits + self.offsets(standings.places, merits), self.query.m)
        return (left & chosen)[:, None] & (left & ~chosen) & ~standings.proven[-1]


class _Each(Goal[Q]):
    """Each arm has a verdict of its own. Row 0 claims that it is in the answer, and row 1 that it is out."""

    has_rivals = False

    def conclude(self, standings: Standings, merits: PerArm) -> tuple[Places, Arms]:
        asked, (inside, outside) = self._judged & (standings.places == 0), standings.proven
        places = jnp.where(asked & inside, 1, jnp.where(asked & outside, -1, standings.places))
        left = self._judged & (places == 0)
        return places, left | ~self._judged & left.any()

    def pursued(self, standings: Standings, outlook: Outlook) -> Claims:
        inside = self.answer(standings, outlook.merits)
        return jnp.stack([inside, ~inside]) & self._judged & standings.needed

    def lasting(self, places: Places) -> Places:
        return places

    @property
    def _judged(self) -> Arms:
        return jnp.ones(self.arms, bool)


def _either_way(values: Array, standard: Real) -> Sides:
    both = jnp.stack([values, jnp.full_like(values, standard)])
    return both, both[::-1]


class Level(_Each[Threshold]):
    of_levels = True

    def sides(self, values: Array, leading: Array, constant: Real) -> Sides:
        return _either_way(values, constant)

    def margins(self) -> PerClaim:
        return self._rows(level := self.oriented(self.query.level), -level)


class Control(_Each[BeatsControl]):
    def sides(self, values: Array, leading: Array, constant: Real) -> Sides:
        return _either_way(values, values[cast(int, self.query.control)])

    def margins(self) -> PerClaim:
        return self._rows(margin := 0.0 if self.query.margin is None else self.query.margin, -margin)

    @property
    def _judged(self) -> Arms:
        return ~one_hot(jnp.int32(self.query.control), self.arms)


class Cheapest(Goal[CheapestGood]):
    """It claims of each arm: in row 0, that it is behind the leader by more than epsilon, so it is not good; in row 1,
    that it is behind at all, so no other need be compared with it; and in a row of its own, that it is within epsilon
    of each other arm.
    """

    def sides(self, values: Array, leading: Array, constant: Real) -> Sides:
        return _leader_then_each(values, leading, 2)

    def margins(self) -> PerClaim:
        return self._rows(self.query.epsilon, 0.0, others=-self.query.epsilon, count=self.arms)

    def events(self) -> Real:
        return self._rows(3.0, 3.0, others=3.0 * (self.arms - 1), count=self.arms)

    def conclude(self, standings: Standings, merits: PerArm) -> tuple[Places, Arms]:
        prices, may_be_good = jnp.asarray(self.query.prices), standings.needed & ~standings.proven[0]
        good = may_be_good & ~self._unproven(standings).any(1)
        candidates = may_be_good & (prices <= jnp.where(good, prices, jnp.inf).min())
        wins = candidates & (good | (candidates.sum() == 1)) & (prices == jnp.where(candidates, prices, jnp.inf).min())
        left = candidates | standings.needed & ~standings.proven[1]
        return jnp.where(wins, 1, jnp.where(left, 0, -1)), left & ~wins.any()

    def pursued(self, standings: Standings, outlook: Outlook) -> Claims:
        """The leader's rivals too, since an underrated one would show far sooner that a cheaper arm is not good."""
        needed, (merits, aims, burdens), prices = standings.needed, outlook, jnp.asarray(self.query.prices)
        may_be_good, leader = needed & ~standings.proven[0], _best_of(merits, needed)
        good = may_be_good & (merits >= (leader * merits).sum() - self.query.epsilon) | _best_of(merits, may_be_good)
        price = jnp.where(good, prices, jnp.inf).min()
        cheaper, chosen = may_be_good & (prices < price), _best_of(merits, good & (prices == price))
        outlays = (jnp.sqrt(burdens) + jnp.sqrt((leader * burdens).sum())) ** 2 / aims[:2]
        rivals = needed & ~leader & ~standings.proven[1] & (outlays[1] < RIVAL_SHARE * (cheaper * outlays[0]).max())
        return jnp.vstack([cheaper, rivals, chosen[:, None] & self._unproven(standings)])

    def lasting(self, places: Places) -> Places:
        return 0 * places  # a better arm may make a good one bad

    def _unproven(self, standings: Standings) -> Bool[Array, "arms arms"]:
        """In each arm's row, those that may be the best and more than epsilon ahead of it."""
        return standings.needed & ~standings.proven[1] & ~standings.proven[2:] & ~self._itself


class Front(Goal[PriceFront]):
    """It claims, of each two arms, that the first is ahead. One that a cheaper arm has beaten need not be beaten."""

    def sides(self, values: Array, leading: Array, constant: Real) -> Sides:
        return values[:, None], values

    def margins(self) -> PerClaim:
        return jnp.zeros((self.arms, self.arms))

    def events(self) -> Real:
        return self.arms * (self.arms - 1) / 2

    def conclude(self, standings: Standings, merits: PerArm) -> tuple[Places, Arms]:
        beaten = (standings.places == 0) & (self.query._cheaper & standings.proven.T).any(1)
        places = jnp.where(beaten, -1, standings.places)
        to_beat = self._to_beat(places, standings.proven)
        return jnp.where((places == 0) & ~to_beat.any(1), 1, places), to_beat.any(1) | to_beat.any(0)

    def pursued(self, standings: Standings, outlook: Outlook) -> Claims:
        """An arm that seems to be out has only to lose to the strongest cheaper one."""
        to_beat, merits = self._to_beat(standings.places, standings.proven), outlook.merits
        strongest = jnp.where(to_beat, merits, -jnp.inf).max(1, keepdims=True)
        inside = merits[:, None] > strongest
        return to_beat & inside | (to_beat & ~inside & (merits == strongest)).T

    def offsets(self, places: Places, merits: PerArm) -> PerArm:
        return super().offsets(places * (places < 0), merits)

    def answer(self, standings: Standings, merits: PerArm) -> Answer:
        leading = super().answer(standings._replace(places=-(~standings.needed).astype(jnp.int32)), merits)
        return jnp.where(standings.places == 0, leading, standings.places > 0)

    def _to_beat(self, places: Places, proven: Claims) -> Bool[Array, "arms arms"]:
        return (places == 0)[:, None] & self.query._cheaper & (places >= 0) & ~proven


GOALS: dict[type[Query], type[Goal]] = {
    BestArm: Best,
    TopM: Top,
    Threshold: Level,
    BeatsControl: Control,
    CheapestGood: Cheapest,
    PriceFront: Front,
}


def goal_for(query: Query, arms: int, drop_share: float = 0.5) -> Goal:
    return next(goal(query, arms, drop_share) for kind, goal in GOALS.items() if isinstance(query, kind))
