"""What the scores so far say of the means over a whole pool."""

from typing import NamedTuple

import numpy as np

MOST_GUESSED = 0.1  # of a pool: results that were chosen elsewhere are no sample of more than that


class PoolScores(NamedTuple):
    """A row for each arm, and a column for each place in the questions' order. No weight is above 1."""

    scores: np.ndarray  # 0 where there is none
    done: np.ndarray
    recorded: np.ndarray
    weights: np.ndarray
    answered: np.ndarray  # how many places count yet

    def box(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the most that each mean can be."""
        lows = self._share(self.scores)
        return lows, lows + self._share(~self.done)

    def means(self) -> np.ndarray:
        """Recorded scores may be of the easy questions, so they stand only for those. The rest are a random sample."""
        asked, given = self.done & ~self.recorded, self._share(self.scores * self.recorded)
        rest = self._share(~self.recorded)
        with np.errstate(invalid="ignore"):
            sampled = given + rest * self._share(self.scores * asked) / self._share(asked)
            return np.where(asked.any(1), sampled, np.where(rest <= MOST_GUESSED, given / (1 - rest), np.nan))

    def comparable_means(self) -> np.ndarray:
        """An arm that has answered fewer questions than a recorded one is placed by its difference from that."""
        means, answered = self.means(), self.done.sum(1)
        if not (is_base := self.recorded.any(1) & (answered == answered.max()) & ~np.isnan(means)).any():
            return means
        base = int(np.argmax(np.where(is_base, means, -np.inf)))
        placed = means[base] + 2 * self.against(base).means() - 1
        is_behind = (answered < answered[base]) & (self.done & ~self.recorded).any(1)
        return np.where(is_behind & ~np.isnan(placed), placed, means)

    def against(self, leader: int) -> "PoolScores":
        """Each arm's differences from the leader on the questions that both have answered, mapped onto 0 to 1."""
        done = self.done & self.done[leader]
        scores = done * (1 + self.scores - self.scores[leader]) / 2
        answered = np.minimum(self.answered, self.answered[leader])
        return PoolScores(scores, done, self.recorded & self.recorded[leader], self.weights, answered)

    def _share(self, table: np.ndarray) -> np.ndarray:
        return table @ self.weights / self.weights.sum()
