"""Where an experiment stands, for people."""

import dataclasses
import functools
from typing import TYPE_CHECKING

from tabulate import tabulate

from cajax._base.types import NamedAnswer, Record
from cajax._base.writing import amount
from cajax._problem.queries import in_words

if TYPE_CHECKING:
    import pandas as pd


@dataclasses.dataclass(frozen=True, repr=False)
class Status:
    """An experiment's verdict and accounts.

    Attributes:
        verdict: "running"; "decided", which only amending or retiring undoes; or "inconclusive",
            once the budget cannot buy the next trial.
        answer: a name, a list of names or a boolean; None before any result. Only a decided one has a guarantee.
        stop: the stopping rule's name; in a pool, "race".
        delta: its error level, if it has one.
        decided_by: the name of the stopping rule that decided, or of the sampling rule that ended its own run.
        proven: whether it is decided, and by a test that is proven to err at most `delta` of the time.
        contenders: the arms whose place in the answer is still in doubt.
        evidence: the GLR statistic of the pitfall that is furthest from being refuted; 0 for a pool of questions.
        threshold: what it has to pass for now, if the stopping rule can say.
        budget: the cap.
        spent: on the trials that are done or cancelled.
        reserved: for those that are pending.
        warnings: about arms that keep failing, or whose failures are many.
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

    @functools.cached_property
    def arms(self) -> "pd.DataFrame":
        """For each arm, its trials done, pending and cancelled, its mean reward and its spend.

        `low` and `high` bound its true mean: with a chance of 1 - delta, all such intervals hold at all times. They are
        NaN where there is no bound. `state` is "in contention", "decided" or "retired".
        """
        import pandas as pd  # slow, and the commands do without it

        table = pd.DataFrame(self._arms).set_index("name")
        return table.astype(dict.fromkeys(table.filter(regex="^(mean|low|high)"), float))

    def to_dict(self) -> Record:
        """The fields as JSON data."""
        return {name.lstrip("_"): value for name, value in dataclasses.asdict(self).items()}

    def __repr__(self) -> str:
        words = in_words(self.answer)
        if self.verdict == "decided":
            if self.delta is None or self.decided_by != self.stop:
                heading = f"decided by {self.decided_by}, with no guarantee"
            else:
                heading = f"decided at delta {self.delta:g}" + ", by an unproven threshold" * (not self.proven)
            lines = [heading, f"answer: {words}"]
        else:
            lines = [self.verdict, f"answer so far, with no guarantee: {words}"]
            lines.append(f"in contention: {', '.join(self.contenders)}")
            if self.threshold is not None:
                lines.append(f"evidence: {self.evidence:.3g} of the {self.threshold:.3g} needed")
        lines += [f"warning: {text}" for text in self.warnings]
        over = "; actual costs have put that past the budget" * (self.spent + self.reserved > self.budget * (1 + 1e-12))
        lines.append(
            f"spent {amount(self.spent, 6)} of {amount(self.budget, 6)}, reserved {amount(self.reserved)}{over}"
        )
        table = tabulate(self._arms, "keys", "plain", numalign="right", missingval="-", disable_numparse=[0])
        return "\n".join([*lines, "", table])
