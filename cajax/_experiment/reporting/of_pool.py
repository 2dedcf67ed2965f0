"""What the scores on a pool of questions show."""

import functools
from collections.abc import Iterator
from typing import cast

import numpy as np
from jaxtyping import Array

from cajax._base.tracing import changed
from cajax._compiler.host import on_host
from cajax._experiment.log.trials import DONE
from cajax._experiment.reporting.findings import Bracketed, Findings, highest_proven
from cajax._experiment.state.by_pool import ByPool, PoolScores
from cajax._learning.procedures.races.pool import PoolRace
from cajax._learning.procedures.races.pool_bets import are_proven
from cajax._learning.stops import Mixture
from cajax._problem.instance import POOL_TIE
from cajax._problem.queries import in_words
from cajax._problem.ranges import width
from cajax._types import Answer, Counts, Flag, Luck, Record

BEYOND, MOST_BEYOND = 4, 0.1  # the race stops at the pool's level, which the same scores seldom reach for a population

_are_proven = on_host(are_proven)


class OfPool(Findings[ByPool]):
    @property
    def scope(self) -> str:
        if self.problem.population:
            return "on questions like these, allowing for each arm's own randomness"
        return f"on {self._these}, in this one pass"

    def means(self, averages: np.ndarray) -> Bracketed:
        scores = self._scores
        ends = self._bounds(scores, scores.scores, scores.scores + ~scores.done, 2 * self.arms)
        surely = np.array([[0], [1]]) if self.problem.population else scores.box()
        return Bracketed(scores.comparable_means(), *ends).within(*surely)

    def differences(self, means: Bracketed, leader: int) -> Bracketed:
        scores, pairs, events = self._scores, self._scores.against(leader), self.arms * (self.arms - 1)
        lows, highs = scores.scores, scores.scores + ~scores.done
        ends = self._bounds(pairs, (1 + lows - highs[leader]) / 2, (1 + highs - lows[leader]) / 2, events)
        surely = (
            np.array([[-1], [1]]) if self.problem.population else Bracketed(ends[0], *scores.box()).less(leader)[1:]
        )
        return Bracketed(*(2 * each - 1 for each in (pairs.means(), *ends))).within(*surely)

    def warnings(self, means: Bracketed, leader: int | None, differences: Bracketed | None) -> Iterator[str]:
        if self.method.has_holes and self.state.verdict == "inconclusive":
            yield "some questions have to be asked again before the later scores can count, which takes more budget"

    def addenda(self, answer: Answer, proven: bool) -> tuple[list[str], Record]:
        accounts = self.state.accounts
        lacking = np.maximum(self.method.race.questions - accounts.counts[DONE], 0) * accounts.usual_costs()
        fields: Record = {"full_cost": self.state.spent + float(lacking[self.state.design.arms].sum())}
        if not proven or self.problem.population:
            return [] if self.state.decision else list(self._at_the_end()), fields
        ties, beyond = self._tied_with(answer), self._level_beyond(answer)
        sentences = [f"It is an exact tie with {in_words(ties)}; at a tie, the cheaper arm is named."] if ties else []
        if beyond:
            chance = f"with at most a {100 * beyond:g}% chance of error"
            sentences.append(f"It also holds for questions like these, {chance}.")
        else:
            sentences.append("Whether that holds on other questions, or in another pass, is not shown.")
        return sentences, fields | {"ties": ties, "holds_beyond": beyond is not None}

    @functools.cached_property
    def _scores(self) -> PoolScores:
        return self.method.scores()

    @property
    def _these(self) -> str:
        which = "this one question" if (count := self.method.race.questions) == 1 else f"these {count:,} questions"
        return which if self.problem.weights is None else f"{which} as weighted"

    def _bounds(self, scores: PoolScores, lows: np.ndarray, highs: np.ndarray, events: int) -> list[np.ndarray]:
        draws, lengths = np.ascontiguousarray(np.concatenate([lows, 1 - highs]).T), np.tile(scores.answered, 2)

        def is_proven(bars: np.ndarray) -> np.ndarray:
            odds = events / self.delta
            return np.asarray(_are_proven(draws, scores.weights, lengths, bars, self.problem.population, odds))

        least, most = np.split(highest_proven(is_proven, np.zeros(len(lengths)), np.ones(len(lengths))), 2)
        return [least, 1 - most]

    def _at_the_end(self) -> Iterator[str]:
        """Who leads, once the questions have run out."""
        problem, bets = self.problem, self.method.bets()
        if bets.position < self.method.race.questions:
            return
        yield "The questions have run out, so a decision needs more of them, or a wider tolerance."
        means = problem.query.sign * self._scores.means() * width(problem.reward_range)
        contenders = np.flatnonzero(bets.standings.needed & ~np.isnan(means))
        if len(contenders) > 1:
            first, second = contenders[np.argsort(-means[contenders], kind="stable")[:2]]
            lead, one, other = means[first] - means[second], problem.names[first], problem.names[second]
            standing = f"{one} leads {other} by {lead:.3g}" if lead > POOL_TIE else f"{one} and {other} tie"
            yield f"On {self._these}, {standing}{' among the arms in contention' * (len(contenders) < len(means))}."

    def _tied_with(self, answer: Answer) -> list[str]:
        """The other arms whose mean over the whole pool is known to be just that of a chosen one."""
        (means, _), whole = self._scores.box(), self._scores.done.all(1)
        chosen = np.asarray(answer if answer.ndim else np.arange(self.arms) == answer)
        ties = whole & ~chosen & (abs(means[:, None] - means[chosen & whole]) <= POOL_TIE).any(1)
        return [self.problem.names[arm] for arm in np.flatnonzero(ties)]

    def _level_beyond(self, answer: Answer) -> float | None:
        """The delta at which the same scores give the same answer for the population too; None if they do not."""
        pool, scores, level = self.method, self._scores, max(self.delta, min(BEYOND * self.delta, MOST_BEYOND))
        race = changed(pool.race, problem=changed(pool.race.problem, population=True), stop=Mixture(level))
        decided, found = _replayed(race, pool.order, np.where(scores.done, scores.scores, np.nan), scores.answered)
        return level if decided and np.array_equal(found, answer) else None


@on_host
def _replayed(race: PoolRace, order: Array, scores: Array, answered: Counts) -> tuple[Flag, Answer]:
    state = race.in_order(race.init(), order)
    state = state._replace(bets=race.advance(state.bets, scores, answered))
    return ~state.bets.standings.needed.any(), race.defended(state, cast(Luck, None))
