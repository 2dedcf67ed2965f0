"""Noticing a table of results that was recorded before. Outside a pool its rows have no ids, so only values tell."""

import hashlib
import itertools
import json
from collections import defaultdict
from collections.abc import Iterable, Sequence

from cajax._base.errors import InputError, note
from cajax._base.types import Record
from cajax._experiment.intake.recorded_tables import Observation
from cajax._experiment.log.trials import Rows

FEWEST_ROWS, ALIKE = 10, 0.9  # a table is suspected of being an earlier one if it has this share of that one's rows
IF_ALL_NEW = "if they are all new results, give new=True, or --new"


def fingerprint(table: Sequence[Observation]) -> Record:
    """The same for the same results in any order."""
    values = sorted(row if row.period else row[:3] for row in table)
    return {"rows": len(table), "digest": hashlib.sha256(json.dumps(values).encode()).hexdigest()}


def new_rows(table: Sequence[Observation], records: Sequence[Record], recorded: Rows) -> Sequence[Observation]:
    """Those after any earlier table that it begins with. One that seems to be an earlier table, edited, is refused.

    `records` are the changes that brought the `recorded` trials.
    """
    sizes = [each["rows"] for each in records if fingerprint(table[: each["rows"]])["digest"] == each["digest"]]
    if seen := max(sizes, default=0):
        note(f"the first {seen:,} of these rows were recorded before, so they are not counted again; {IF_ALL_NEW}")
        return table[seen:]
    edges, rewards = [0, *itertools.accumulate(each["results"] for each in records)], _by_arm(row[:2] for row in table)
    for old in [recorded, *(recorded[start:end] for start, end in itertools.pairwise(edges))]:
        shared = sum(
            _shared_ends(own, rewards[arm])
            for arm, own in _by_arm(zip(old["arm"].tolist(), old["reward"].tolist(), strict=True)).items()
        )
        if len(old) >= FEWEST_ROWS and shared >= ALIKE * len(old):
            doubt = f"{shared:,} of these rows seem to have been recorded before, so nothing was recorded"
            raise InputError(f"{doubt}. Record only the new rows, and correct an old one with amend; or {IF_ALL_NEW}")
    return table


def _by_arm(results: Iterable[tuple[int, object]]) -> dict[int, list]:
    rewards = defaultdict(list)
    for arm, reward in results:
        rewards[arm].append(reward)
    return rewards


def _shared_ends(old: list, new: list) -> int:
    """How many entries an edit in one place would have left alone."""
    ends = (zip(old[::step], new[::step], strict=False) for step in (1, -1))
    shared = sum(1 for pairs in ends for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))
    return min(shared, len(old), len(new))
