"""The logs of Inspect, lm-evaluation-harness and promptfoo, as rows with a score for each metric and epoch."""

import contextlib
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from cajax._errors import InputError, note
from cajax._files.cells import JSON_LINES
from cajax._types import Record

LOG_SUFFIXES = ".eval", ".json"
MAX_LOG_BYTES = 2_000_000_000  # logs hold every prompt and reply
SAMPLES = re.compile(r"samples_(?P<task>.+)_(?P<time>\d{4}-\d\d-\d\dT[\d.-]+)")
PASS = "pass"  # promptfoo's own headline
PROMPTFOO_ERROR = 2  # its `failureReason` when the provider gave no answer


class Score(NamedTuple):
    name: str
    task: str
    question: object
    filter: str
    metric: str
    reward: float
    cost: float | None


def is_log(path: Path) -> bool:
    with contextlib.suppress(OSError, ValueError):
        return path.stat().st_size <= MAX_LOG_BYTES and _reader_for(path) is not None
    return False


def read_log(path: Path) -> pd.DataFrame | None:
    """A row for each `Score`; None if the file is no tool's log."""
    if path.suffix.lower() not in (*LOG_SUFFIXES, *JSON_LINES):
        return None
    try:
        if path.stat().st_size > MAX_LOG_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_LOG_BYTES // 10**9} GB")
        scores = None if (reader := _reader_for(path)) is None else list(reader())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except InputError:
        raise
    except Exception as error:  # a damaged log may fail anywhere, in the tool's own library too
        cause = f"{type(error).__name__}: {error!s:.200}"
        raise InputError(f"{path} is damaged, or of an unknown version: {cause}") from None
    return None if scores is None else pd.DataFrame(scores, columns=list(Score._fields)).astype({"cost": float})


def _reader_for(path: Path) -> Callable[[], Iterator[Score]] | None:
    if path.suffix.lower() == ".eval":
        return lambda: _inspect(path)
    if path.suffix.lower() in JSON_LINES:
        with contextlib.suppress(ValueError, TypeError):  # the reader of tables says what is wrong
            keys = set(next(_lines(path), ()))
            if keys >= {"doc_id", "resps"}:
                return lambda: _harness(path)
            if keys >= {"provider", "testIdx"}:
                return lambda: _promptfoo(path, list(_lines(path)))
        return None
    whole = json.loads(path.read_bytes()) if path.suffix.lower() == ".json" else None
    if isinstance(whole, dict) and whole.keys() >= {"eval", "plan"}:
        return lambda: _inspect(path)
    if isinstance(whole, dict) and isinstance(whole.get("results"), dict) and "stats" in whole["results"]:
        return lambda: _promptfoo(path, whole["results"]["results"])
    return None


def _lines(path: Path) -> Iterator[Record]:
    with path.open("rb") as file:
        yield from (json.loads(line) for line in file if line.strip())


def _inspect(path: Path) -> Iterator[Score]:
    """As Inspect does, it leaves out a sample that has no score, and reduces epochs as the task says."""
    try:
        from inspect_ai.log import read_eval_log
        from inspect_ai.scorer import value_to_float
    except ImportError:
        raise InputError(f"{path} is a log of Inspect, which needs an extra: pip install 'cajax[inspect]'") from None

    log = read_eval_log(path, exclude_fields={"messages", "events", "store", "attachments"})
    as_number = value_to_float()
    costs: dict[object, list[float | None]] = {}
    for sample in log.samples or ():
        paid = [usage.total_cost for usage in sample.model_usage.values() if usage.total_cost is not None]
        costs.setdefault(sample.id, []).append(sum(paid) if paid else None)
    scored: list[tuple[str, Any, Any, Any]]
    if (reducers := log.eval.config.epochs_reducer or ["mean"]) == ["mean"] or not log.reductions:
        scored = [
            (scorer, each.id, score.value, _mean(costs[each.id]))
            for each in log.samples or ()
            for scorer, score in (each.scores or {}).items()
        ]
    else:
        labels = [(each.scorer + f"/{each.reducer}" * (len(reducers) > 1), each.samples) for each in log.reductions]
        scored = [
            (label, each.sample_id, each.value, _mean(costs.get(each.sample_id, []), sum))
            for label, own in labels
            for each in own
        ]
    for scorer, question, value, cost in scored:
        parts = {f"{scorer}/{key}": part for key, part in value.items()} if isinstance(value, dict) else {scorer: value}
        for metric, part in parts.items():
            if part is not None and not isinstance(part, list):
                yield Score(log.eval.model, log.eval.task, question, "", metric, as_number(part), cost)
    if failed := sum(bool(sample.error) and not sample.scores for sample in log.samples or ()):
        note(f"{path}: {failed:,} samples ended in an error and have no score; leaving those out may flatter the model")


def _mean(costs: list[float | None], combine: Callable = lambda known: sum(known) / len(known)) -> float | None:
    return combine(known) if (known := [cost for cost in costs if cost is not None]) else None


def _harness(path: Path) -> Iterator[Score]:
    """The model's name is in the file of results beside the samples, and in their folder's name."""
    name, task = path.stem, ""
    if parts := SAMPLES.fullmatch(path.stem):
        name, task, results = path.resolve().parent.name, parts["task"], path.with_name(f"results_{parts['time']}.json")
        name = (json.loads(results.read_bytes()).get("model_name") if results.exists() else None) or name
    for sample in _lines(path):
        for metric in sample.get("metrics") or sample.keys() - {"doc_id", "target"}:
            if isinstance(sample[metric], int | float):  # others, such as BLEU, are of the whole corpus
                yield Score(name, task, sample["doc_id"], sample.get("filter", ""), metric, float(sample[metric]), None)


def _promptfoo(path: Path, results: list[Record]) -> Iterator[Score]:
    """An arm is a provider with a prompt. A question is known by its variables, since repeats change its number."""
    results = sorted(results, key=lambda result: (result["promptIdx"], result["testIdx"]))
    names, questions, prompts = _Labels(), _Labels(), {result["prompt"]["label"] for result in results}
    for result in results:
        provider, values, test = result["provider"], result["vars"], result["testCase"]
        name = (provider.get("label") or provider["id"]) + f" / {result['prompt']['label']}" * (len(prompts) > 1)
        text = str(*values.values()) if len(values) == 1 else json.dumps(values, sort_keys=True, ensure_ascii=False)
        arm = names.of(name, result["promptIdx"])
        question = questions.of(text, [test.get("assert"), test.get("description")])
        for metric, score in (
            (result.get("namedScores") or {}) | {PASS: result["success"], "score": result["score"]}
        ).items():
            yield Score(arm, "", question, "", metric, float(score), result.get("cost"))
    if failed := sum(result.get("failureReason") == PROMPTFOO_ERROR for result in results):
        note(f"{path}: {failed:,} calls ended in an error, and count as failed, as they do in promptfoo")


class _Labels:
    """Different things that would have one label get a number after it."""

    def __init__(self) -> None:
        self._things: dict[str, list[object]] = {}

    def of(self, label: str, thing: object) -> str:
        if thing not in (alike := self._things.setdefault(label, [])):
            alike.append(thing)
        return f"{label} #{alike.index(thing) + 1}" if alike.index(thing) else label
