"""Where an experiment stands, for people."""

import dataclasses
import functools
from typing import TYPE_CHECKING

from tabulate import tabulate

from cajax._base.writing import amount
from cajax._problem.queries import in_words
from cajax._types import NamedAnswer, Record

if TYPE_CHECKING:
    import pandas as pd


@dataclasses.dataclass(frozen=True, repr=False)
class Status:
    """An experiment's verdict and accounts.

    Attributes:
        verdict: "running"; "decided", which only a change to the arms, results or failures undoes; or "inconclusive",
            once the budget cannot buy the next trial, or a population's questions have run out.
        answer: a name, a list of names or a boolean; None before any result. Only a decided one has a guarantee.
        stop: the stopping rule's name; or "race".
        delta: its error level, if it has one.
        decided_by: the name of the stopping rule that decided, or of the sampling rule that ended its own run.
        proven: whether it is decided, and by a test that is proven to err at most `delta` of the time.
        contenders: the arms whose place in the answer is still in doubt.
        evidence: the GLR statistic of the pitfall that is furthest from being refuted; in a race, the log of the wealth
            on the claim that is furthest from being proven; 0 for a pool of questions.
        threshold: what it has to pass for now, if the stopping rule can say.
        budget: the cap.
        spent: on the trials that are done or cancelled.
        reserved: for those that are pending.
        warnings: about failures that hold up a decision, and whatever may void the guarantee.
        claim: what is proven, and about what, in a sentence or two.
        scope: "pool" or "population"; None if there are no questions.
        epsilon: the query's tolerance, on the scale of the rewards, if it has one.
        ties: in a pool, the arms outside the answer whose mean is exactly that of one in it.
        holds_beyond: for a pool's proven answer, whether the scores also show it for questions like these.
        leader: the arm that `differences` are from: the control, the answer, or else the best so far.
        full_cost: in a pool, about what would be spent in all if every arm went on to answer every question.
    """

    verdict: str
    answer: NamedAnswer | None
    stop: str
    delta: float | None
    decided_by: str | None
    proven: bool
    contenders: list[str]
    evidence: float
    threshold: float | None
    budget: float
    spent: float
    reserved: float
    _arms: list[Record]
    warnings: list[str] = dataclasses.field(default_factory=list)
    claim: str = ""
    scope: str | None = None
    epsilon: float | None = None
    ties: list[str] = dataclasses.field(default_factory=list)
    holds_beyond: bool | None = None
    leader: str | None = None
    full_cost: float | None = None
    _differences: list[Record] = dataclasses.field(default_factory=list)

    @functools.cached_property
    def arms(self) -> "pd.DataFrame":
        """For each arm, its trials done, pending and cancelled, its mean reward and its spend.

        `low` and `high` bound its true mean: with a chance of 1 - delta, all such intervals hold at all times. They are
        NaN where there is no bound. `state` is "in contention", "decided" or "retired". In a race with no pool, the
        mean is over the arm's own trials from `first_trial` to `last_trial`, so under drift compare the `differences`.
        """
        import pandas as pd  # slow, and the commands do without it

        table = pd.DataFrame(self._arms).set_index("name")
        return table.astype(dict.fromkeys(table.filter(regex="^(mean|low|high)"), float))

    @functools.cached_property
    def differences(self) -> "pd.DataFrame":
        """For each rival, its mean less the `leader`'s, with `low` and `high`. In a pool they are paired by question.

        With a chance of 1 - delta, all these intervals hold at all times. Once the best arm is proven, they are also
        cut to agree with that, which makes it 1 - 2 delta.
        """
        import pandas as pd

        table = pd.DataFrame(self._differences, columns=["name", "difference", "low", "high"])
        return table.set_index("name").astype(float)

    def to_dict(self) -> Record:
        """The fields as JSON data."""
        return {name.lstrip("_"): value for name, value in dataclasses.asdict(self).items()}

    @property
    def _heading(self) -> str:
        if self.verdict != "decided":
            return self.verdict
        if self.delta is None or self.decided_by != self.stop:
            return f"decided by {self.decided_by}, with no guarantee"
        return f"decided at delta {self.delta:g}" + ", by an unproven threshold" * (not self.proven)

    def __repr__(self) -> str:
        lines, words = [self._heading], in_words(self.answer)
        if self.verdict == "decided":
            lines.append(f"answer: {words}")
        else:
            lines += [f"answer so far, with no guarantee: {words}", f"in contention: {', '.join(self.contenders)}"]
            if self.threshold is not None:
                lines.append(f"evidence: {self.evidence:.3g} of the {self.threshold:.3g} needed")
        lines += [self.claim, *(f"warning: {text}" for text in self.warnings)]
        over = "; actual costs have put that past the budget" * (self.spent + self.reserved > self.budget * (1 + 1e-12))
        spend = f"spent {amount(self.spent, 6)} of {amount(self.budget, 6)}, reserved {amount(self.reserved)}{over}"
        lines += [spend, "", _table(self._arms)]
        if self._differences:
            lines += ["", f"each less {self.leader}{', question by question' * bool(self.scope)}:"]
            lines.append(_table(self._differences))
        return "\n".join(lines)


def _table(rows: list[Record]) -> str:
    return tabulate(rows, "keys", "plain", numalign="right", missingval="-", disable_numparse=[0])
