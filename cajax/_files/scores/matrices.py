"""From a matrix, with the arms along one side and the questions along the other, to a long table."""

import itertools
import re
from collections import Counter
from collections.abc import Collection

import numpy as np
import pandas as pd

from cajax._base.labels import composed, finder
from cajax._errors import InputError, note
from cajax._files.cells import SAVE_AGAIN, UNSAVED, Body, key
from cajax._files.scores.long import CORNER, EPOCHS, WEIGHTS, epoch_column
from cajax._files.sheets import BLANKS, SCORE, SUMMARIES, VERDICTS, Sheet

STATISTICS = "means|avg|median|overall|all|variance|std|sd|rank|index|accuracy|score|costs?|prices?"
NO_LABELS = "|".join([*SUMMARIES, STATISTICS])
REMARKS, MOST_REMARKS = r"(note|remark|comment|description)s?", 5
OUTCOME = r"^#|^\W*(?:error|time|fail|pass|correct|incorrect|wrong|partial|half|skip|missing)\w*\W*$"  # and no remark
ABOUT_COSTS = r"(^|_)(costs?|prices?|usd|latency|tokens)($|_)"
ROUNDED = 0.0051  # the most that writing a mean to two places moves it
FIRST_HEADINGS = {
    "name": "(name|model|arm|variant)s?",
    "question": "questions?|((question|task|item|instance|doc)_)?id",
}


def is_matrix(sheet: Sheet, names: Collection[str]) -> bool:
    """A matrix has a column for each arm or for each question, and so not one of rewards, nor one of both."""
    has = {role: sheet.asked(role) or sheet.find(role) for role in ("name", "question", "reward", "cost")}
    if has["reward"] or (has["name"] and has["question"]):
        return False
    alike = [sheet.lookalike(role) for role in ("name", "question", "reward")]
    if all(alike) and not sheet.cells[alike[0]].is_unique:
        return False
    once_each = sheet.cells[first := _labelling(sheet)].is_unique or sheet.find(*EPOCHS)
    has_costs_beside = has["cost"] and key(has["cost"]) != key(first)
    return bool(names or (once_each and (has_costs_beside or _role_of(sheet, first))))


def melted(sheet: Sheet, names: Collection[str]) -> Sheet:
    """The arms lie along whichever side has the `names` that are expected, or as the first heading says."""
    _check_headings(sheet)
    first, find = _labelling(sheet), finder(names)
    known, down = ({each for each in side if find(each) is not None} for side in (sheet.cells, sheet.names(first)))
    across = len(known) > len(down) if known or down else _role_of(sheet, first) == "question"
    own, other = ("question", "name") if across else ("name", "question")
    label = sheet.column(own) or first
    if across and label != CORNER and not _role_of(sheet, label) and (label in known or (sheet.parse(label) % 1).any()):
        sheet.cells[label := CORNER] = np.arange(len(sheet.cells)).astype(str)  # the first column is an arm too
    beside = {
        own: label,
        "cost": None if across else sheet.column("cost"),
        "weight": sheet.find(*(each for each in WEIGHTS if across and find(each) is None)),
        "epoch": epoch_column(sheet) if sheet.cells[label].duplicated().any() else sheet.find("epoch"),
    }
    scored = [each for each in sheet.cells if each not in (CORNER, *beside.values())]
    scored = _without_remarks(sheet, scored, known)
    _refuse_strays(sheet, scored, across, label, bool(names), has_costs=bool(beside["cost"] or names))

    places = pd.MultiIndex.from_product([sheet.cells.index, scored])
    long = {role: sheet.cells[column].to_numpy()[places.codes[0]] for role, column in beside.items() if column}
    long |= {other: np.tile(np.array(scored, object), len(sheet.cells)), SCORE: sheet.cells[scored].to_numpy().ravel()}
    typed = {role for role, column in beside.items() if column in sheet.typed}
    typed |= {other, SCORE} if sheet.typed.issuperset(scored) else {other}
    options = {key: value for key, value in sheet.options.items() if "_column" not in key} | {"reward_column": SCORE}
    cells = pd.DataFrame(long, places, dtype=object)
    return Sheet(Body(sheet.title, cells, frozenset(typed), sheet.comma_separated), options)


def refuse_means(rows: pd.DataFrame, title: str) -> None:
    """A first or last question that is far nearer to the mean of the others than a real one would be by chance."""
    for end in rows["question"].iloc[[0, -1]]:
        is_end = rows["question"] == end
        others = rows[~is_end].groupby("name")["reward"].agg(["mean", "std", "size"])
        misses = (rows[is_end].set_index("name")["reward"].reindex(others.index) - others["mean"]).abs()
        is_near = (misses <= np.minimum(ROUNDED, others["std"] / 50)).all()
        if is_near and (others["size"] > 2).all() and (others["std"] > 0).sum() > 1:
            fault = f"{end!r} among its questions, which is each arm's mean on the others"
            raise InputError(f"{title} has {fault}; delete it")


def _labelling(sheet: Sheet) -> str:
    """The first column; or one called name or question, since pandas may have written an index before that."""
    labelled = [each for each in map(sheet.find, FIRST_HEADINGS) if each]
    return labelled[0] if len(labelled) == 1 else sheet.cells.columns[0]


def _role_of(sheet: Sheet, heading: str) -> str | None:
    for role, pattern in FIRST_HEADINGS.items():
        if re.fullmatch(pattern, key(heading)) or key(sheet.asked(role)) == key(heading):
            return role
    return None


def _check_headings(sheet: Sheet) -> None:
    if (commonest := Counter(map(composed, sheet.cells)).most_common(1)[0])[1] > 1:
        raise InputError(f"{sheet.title} has two columns called {commonest[0]!r}; rename one")
    if UNSAVED in sheet.cells:
        raise InputError(f"{sheet.title}: a heading is a formula with no saved value; {SAVE_AGAIN}")


def _without_remarks(sheet: Sheet, columns: list[str], names: Collection[str]) -> list[str]:
    """A question must not be lost for a bad score, so a column has to look like remarks in its heading too."""
    wordy = [each for each in columns if each not in names and not re.search(r"\d", each)]
    codes, cells = pd.factorize(sheet.cells[wordy].to_numpy().ravel())
    words, codes = pd.Series(cells, dtype=object).str.lower(), codes.reshape(len(sheet.cells), -1)
    is_prose = (
        words.str.contains(r"[^\W\d]{2}") & ~words.str.contains(OUTCOME) & ~words.isin([*VERDICTS, *BLANKS, UNSAVED])
    )
    prose, blank = is_prose.to_numpy(bool)[codes], words.isin(BLANKS).to_numpy()[codes]
    are_called_so = np.array([bool(re.fullmatch(REMARKS, key(each))) for each in wordy], bool)
    is_text = np.where(are_called_so, prose.any(0) | blank.all(0), prose.any(0) & (prose | blank).all(0))
    if len(remarks := list(itertools.compress(wordy, is_text))) > min(MOST_REMARKS, len(columns) - 1):
        return columns  # so they are scores that cannot be read
    for column in remarks:
        note(f"{sheet.title}: the column {column!r} has remarks and not scores, so it is left out")
    return [column for column in columns if column not in remarks]


def _refuse_strays(sheet: Sheet, scored: list[str], across: bool, label: str, has_names: bool, has_costs: bool) -> None:
    """Summaries, weights and costs must not pass for questions, nor for arms where no names are expected."""
    title, rows = sheet.title, list(sheet.cells[label])
    arms, questions = (scored, rows) if across else (rows, scored)
    for kind, labels in (("question", questions), ("arm", () if has_names else arms)):
        if summaries := [each for each in labels if re.fullmatch(NO_LABELS, key(each).rstrip(":"))]:
            raise InputError(f"{title} has {summaries[0]!r} among its {kind}s; delete it, or rename the {kind}")
    if not scored:
        raise InputError(f"{title} has no scores, only: {', '.join(sheet.cells):.400}")
    if not across and any(key(each) in WEIGHTS for each in rows):
        raise InputError(f"{title} has a row of weights; make them a column, and the questions rows")
    if not has_costs and (strays := [each for each in scored if re.search(ABOUT_COSTS, key(each))]):
        advice = "delete it, and give --prices" if across else "delete it, or give it as --cost-column"
        raise InputError(f"{title}: the column {strays[0]!r} does not look like scores; {advice}")
