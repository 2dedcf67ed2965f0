"""Files of earlier releases. Nothing else knows of their formats."""

from typing import TypeVar, cast

from cajax._types import T

# Release 0.1 gave the name best-challenger to the greedy rule. Its records are told apart by having no settings.
_RENAMED = (
    ({"kind": "best-challenger"}, {"kind": "greedy-challenger"}),  # in an experiment's file
    ({"class": "BestChallenger"}, {"class": "GreedyChallenger"}),  # in a sweep's folder
)


def in_present_names(stored: T) -> T:
    """Stored JSON data, with each rule under the name that it has now."""
    for former, present in _RENAMED:
        if stored == former:
            return cast(T, dict(present))
    if isinstance(stored, dict):
        return cast(T, {key: in_present_names(value) for key, value in stored.items()})
    return cast(T, [in_present_names(item) for item in stored]) if isinstance(stored, list) else stored
