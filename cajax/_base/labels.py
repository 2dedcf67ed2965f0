"""Names and ids as people retype them and programs save them again."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from cajax._base.checks import known_keys


def composed(label: object) -> str:
    """With no space at its ends, and each accented letter in Unicode's usual form."""
    return unicodedata.normalize("NFC", str(label)).strip()


def respaced(label: object) -> str:
    """As `composed`, with any space within it as a single plain one."""
    return " ".join(composed(label).split())


def finder(labels: Iterable[object]) -> Callable[[object], int | None]:
    """A function from a table's cell to the position of the one label that it can stand for, if there is just one."""
    labels = list(labels)
    strict, loose = (_positions(list(map(form, labels))) for form in (composed, respaced))
    return lambda cell: strict.get(composed(cell), loose.get(respaced(cell)))


def likeness(labels: Iterable[object]) -> str:
    """For a message: the first two labels that differ only in letter case or spacing, if any do."""
    seen: dict[str, object] = {}
    for label in labels:
        first = seen.setdefault("".join(unicodedata.normalize("NFKC", str(label)).casefold().split()), label)
        if first != label:
            advice = "so spell them alike if they are one"
            return f"; {first!r} and {label!r} differ only in letter case or spacing, {advice}"
    return ""


def _positions(labels: list[str]) -> dict[str, int]:
    times = Counter(labels)
    return {label: i for i, label in enumerate(labels) if times[label] == 1}


def position_of(field: str, label: object, labels: Sequence[str]) -> int:
    """As `finder`, for one label that has to be there."""
    if (found := finder(labels)(label)) is not None:
        return found
    known_keys(field, [str(label)], labels)
    return labels.index(str(label))
