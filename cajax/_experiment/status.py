"""Where an experiment stands, for people."""

import dataclasses
import json
from typing import Any

import pandas as pd

from cajax._queries import in_words
from cajax._results.summary import amount


@dataclasses.dataclass(frozen=True, repr=False)
class Status:
    """An experiment's verdict and accounts.

    Attributes:
        verdict: "running"; "decided", which is final; or "inconclusive", once the budget cannot buy the next trial.
        answer: a name, a list of names or a boolean; None before any result. Only a decided one has a guarantee.
        contenders: the arms whose place in the answer is still in doubt.
        evidence, threshold: the GLR statistic, and what it has to pass.
        arms: for each arm, its trials done, pending and cancelled, its mean reward and its spend.
    """

    verdict: str
    answer: Any
    stop: str
    delta: float | None
    contenders: list[str]
    evidence: float
    threshold: float | None
    budget: float
    spent: float
    reserved: float
    arms: pd.DataFrame

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"arms": json.loads(self.arms.reset_index().to_json(orient="records", double_precision=15))}

    def __repr__(self) -> str:
        words = in_words(self.answer)
        if self.verdict == "decided":
            proof = "" if self.stop == "glr" else ", by an unproven threshold"
            lines = [f"decided at delta {self.delta:g}{proof}", f"answer: {words}"]
        else:
            lines = [self.verdict, f"answer so far, with no guarantee: {words}"]
            lines.append(f"in contention: {', '.join(self.contenders)}")
            if self.threshold is not None:
                lines.append(f"evidence: {self.evidence:.3g} of the {self.threshold:.3g} needed")
        over = "; actual costs have put that past the budget" * (self.spent + self.reserved > self.budget * (1 + 1e-12))
        lines.append(
            f"spent {amount(self.spent, 6)} of {amount(self.budget, 6)}, reserved {amount(self.reserved)}{over}"
        )
        return "\n".join([*lines, "", self.arms.to_string(float_format="{:.6g}".format, na_rep="-")])
