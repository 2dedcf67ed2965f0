"""Release 0.1 gave the name `best-challenger` to `GreedyChallenger`. What it stored goes on with that rule.

Its records are told apart by having no settings: those of `BestChallenger` always hold `steps` and `period`.
"""

from typing import TypeVar, cast

import jax

from cajax._learning.rules.base import Rule
from cajax._learning.rules.best_challenger import BestChallenger, GreedyChallenger

T = TypeVar("T")

_RENAMED = (
    ({"kind": "best-challenger"}, {"kind": GreedyChallenger.name}),  # in an experiment's file
    ({"class": "BestChallenger"}, {"class": GreedyChallenger.__name__}),  # in a sweep's folder
)


def in_present_names(stored: T) -> T:
    """Stored JSON data, with each rule under the name that it has now."""
    for former, present in _RENAMED:
        if stored == former:
            return cast(T, dict(present))
    if isinstance(stored, dict):
        return cast(T, {key: in_present_names(value) for key, value in stored.items()})
    return cast(T, [in_present_names(item) for item in stored]) if isinstance(stored, list) else stored


def as_formerly_meant(rule: Rule) -> Rule:
    """The rule that the same words built in release 0.1, also inside a wrapper."""

    def is_renamed(part: object) -> bool:
        return type(part) is BestChallenger and bool(part == BestChallenger())

    return jax.tree.map(lambda part: GreedyChallenger() if is_renamed(part) else part, rule, is_leaf=is_renamed)
