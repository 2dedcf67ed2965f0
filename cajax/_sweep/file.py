"""Sweep files."""

import copy
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
from pathlib import Path

from cajax._base.checks import choice, integer, known_keys, number
from cajax._base.parts import configure, label
from cajax._errors import InputError, blaming
from cajax._files.loading import load_instance, read_toml
from cajax._files.problems import PROBLEM_KEYS, parse_instance, parse_problem
from cajax._former.sweeps import DefaultStops
from cajax._learning.rules import RULES, Rule
from cajax._learning.rules.base import Race
from cajax._learning.stops import DEFAULT_DELTA, STOPS, Stop
from cajax._problem.instance import Instance, shape_of
from cajax._problem.random_instance import Law, RandomInstance
from cajax._sweep.grid import RuleMaker, Sweep, refuse_repeats
from cajax._types import ArrayInput, FilePath, Record

KEYS = [field.name for field in dataclasses.fields(Sweep) if field.name != "world"] + ["deltas"]
MAX_VARIANTS = 10_000


def load_sweep(path: FilePath) -> Sweep:
    """Read a sweep from a TOML file, as in [Sweeps](../sweeps.md). Files that it names are found beside it."""
    table = read_toml(path)
    with blaming(path):
        known_keys("key", table, KEYS)
        entries = _listed(table.pop("problems", None), "problems")
        problems = [named for entry in entries for named in _problems(entry, Path(path).parent)]
        rules = [rule for entry in _listed(table.pop("rules", "recommended"), "rules") for rule in _rules(entry)]
        refuse_repeats("problems", [name for name, _ in problems])
        refuse_repeats("rules", [name for name, _ in rules])
        as_given: type = list if "stops" in table else DefaultStops
        stop_kinds = _listed(table.pop("stops", "mixture"), "stops")
        grid = itertools.product(stop_kinds, _listed(table.pop("deltas", DEFAULT_DELTA), "deltas"))
        stops = {label(stop): stop for stop in (configure("stop", STOPS, name, delta=delta) for name, delta in grid)}
        return Sweep(dict(problems), dict(rules), as_given(stops.values()), **table)


def _listed(value: object, field: str) -> list:
    if value is None or value == []:
        raise InputError(f"{field} is missing or empty")
    return value if isinstance(value, list) else [value]


def _variants(choices: Record) -> Iterator[Record]:
    """Every way of taking one value for each key."""
    values = [_listed(value, key) for key, value in choices.items()]
    integer("the number of variants", math.prod(map(len, values)), 1, MAX_VARIANTS)
    return (dict(zip(choices, taken, strict=True)) for taken in itertools.product(*values))


def _rules(entry: str | Record) -> Iterator[tuple[str, RuleMaker]]:
    for settings in _variants(entry) if isinstance(entry, dict) else [entry]:
        yield label(configure("rule", RULES, settings)), functools.partial(_rule_for, settings)


def _rule_for(settings: str | Record, stop: Stop) -> Rule | Race:
    """A rule that takes a delta and was given none gets the stopping rule's."""
    return configure("rule", RULES, settings, delta=stop.error_level or DEFAULT_DELTA)


def _problems(entry: str | Record, folder: Path) -> Iterator[tuple[str, Instance | RandomInstance]]:
    if not isinstance(entry, dict):
        name = str(entry)
        is_file = (folder / name).is_file() or Path(name).suffix
        yield name.removesuffix(".toml"), load_instance(folder / name if is_file else name)
        return
    if "table" in entry:
        path = str(entry.pop("table"))
        yield str(entry.pop("label", path)), load_instance(folder / path, **entry)
        return
    known_keys("key of a problem:", entry, [*PROBLEM_KEYS, "label", "vary", "arms", "objectives"])
    name, vary = entry.pop("label", None), entry.pop("vary", {})
    if not isinstance(name, str) or not isinstance(vary, dict):
        raise InputError("a problem written out in a sweep needs a label, and its vary must be a table")
    for changes in _variants(vary):
        table = copy.deepcopy(entry)
        for place, value in changes.items():
            _assign(table, place, value)
        suffix = ", ".join(f"{place}={value}" for place, value in changes.items())
        yield f"{name}({suffix})" if changes else name, _instance(table)


def _assign(table: dict, place: str, value: object) -> None:
    """Set an entry such as `costs.2` or `query.level`."""
    try:
        *parents, last = (int(part) if part.isdigit() else part for part in place.split("."))
        functools.reduce(lambda inner, part: inner[part], parents, table)[last] = value
    except (LookupError, TypeError):
        raise InputError(f"vary names {place!r}, which the problem does not have") from None


def _instance(table: Record) -> Instance | RandomInstance:
    if not any(isinstance(table.get(key), dict) for key in ("means", "theta", "costs")):
        return parse_instance(table)
    known_keys("key of a problem:", table, [*PROBLEM_KEYS, "arms", "objectives"])
    key = "theta" if "features" in table else "means"
    if "family" not in table or {"means", "theta"} & set(table) != {key}:
        raise InputError("a random problem needs family, and either means or both features and theta")
    theta = _law(key, table.pop(key))
    if key == "means" and isinstance(theta, list):
        table = shape_of(theta, table) | table
    costs = _law("costs", table.pop("costs")) if isinstance(table.get("costs"), dict) else None
    return RandomInstance(parse_problem(table), theta, costs)


def _law(field: str, table: Record | ArrayInput) -> Law | ArrayInput:
    if not isinstance(table, dict):
        return table
    import scipy.stats  # slow, and only random problems need it

    laws: Record = {
        "normal": (("mean", "sd"), scipy.stats.norm),
        "uniform": (("low", "high"), lambda low, high: scipy.stats.uniform(low, high - low)),
        "log-uniform": (("low", "high"), scipy.stats.loguniform),
    }
    keys, make = choice(f"kind of {field}", table.get("kind"), laws)
    known_keys(f"key of {field}:", table, ["kind", *keys])
    law = make(*(number(f"{field}.{key}", table.get(key)) for key in keys))
    if math.isnan(law.ppf(0.5)):
        raise InputError(f"{field} is no distribution: check its {keys[0]} and {keys[1]}")
    return law
