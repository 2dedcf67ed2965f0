"""The model that a problem's arguments describe."""

from typing import Any

import numpy as np

from cajax._base.checks import InputError, flag, integer, number, number_array, positive_per_arm
from cajax._base.named import part_class
from cajax._problem.families import FAMILIES, Family, Gaussian
from cajax._problem.models.base import Model
from cajax._problem.models.featured import span
from cajax._problem.models.generalised import Generalised
from cajax._problem.models.independent import Independent
from cajax._problem.models.linear import Linear
from cajax._problem.models.links import LINKS
from cajax._problem.models.unknown_variance import UnknownVariance

MAX_ARMS = 100_000
MAX_FEATURES = 1_000


def family_of(family: Any) -> Family:
    return family if isinstance(family, Family) else part_class("family", family, FAMILIES)()


def independent_model(family: Family, arms: Any, objectives: Any, variances: Any, estimate_variances: Any) -> Model:
    arms = integer("the number of arms", arms, 1, MAX_ARMS)
    if (flag("estimate_variances", estimate_variances) or objectives is not None) and not isinstance(family, Gaussian):
        asked = "estimate_variances is" if estimate_variances else "means with several objectives are"
        raise InputError(f"{asked} for gaussian rewards, got {family.name}")
    if objectives is not None:
        if estimate_variances:
            raise InputError("estimate_variances is for rewards that are single numbers")
        row = _variances(family, variances, integer("objectives", objectives, 1, MAX_FEATURES), "objectives")
        return Independent(family, np.tile(row, (arms, 1)))
    if estimate_variances:
        return UnknownVariance(family, _variances(family, np.nan if variances is None else variances, arms))
    return Independent(family, _variances(family, variances, arms))


def featured_model(family: Family, features: Any, items: Any, variances: Any, link: Any, ridge: Any) -> Model:
    features = _rows("features", features)
    items = None if items is None else _rows("items", items)
    if items is not None and items.shape[1] != features.shape[1]:
        raise InputError(f"items has {items.shape[1]} columns and features {features.shape[1]}")
    if ridge is not None and (ridge := number("ridge", ridge)) < 0:
        raise InputError(f"ridge must not be negative, got {ridge:g}")
    if not isinstance(family, Gaussian) and type(family) not in LINKS:
        raise InputError(f"features need family gaussian, bernoulli, poisson or exponential, got {family.name}")
    name, function = LINKS.get(type(family), ("identity", None))
    if str(link or "identity").lower() != name:
        raise InputError(f'{family.name} rewards with features need link = "{name}", got {link or "none"}')
    parts = family, _variances(family, variances, len(features)), features, items, ridge, span(features)
    model = Linear(*parts) if function is None else Generalised(*parts, function)
    model.check_precision("float64")
    return model


def _rows(field: str, rows: Any) -> np.ndarray:
    rows = number_array(field, rows, 2)
    integer(f"the number of rows of {field}", rows.shape[0], 1, MAX_ARMS)
    integer(f"the number of columns of {field}", rows.shape[1], 1, MAX_FEATURES)
    return rows


def _variances(family: Family, variances: Any, size: int, each: str = "arms") -> np.ndarray:
    if not isinstance(family, Gaussian):
        if variances is not None:
            raise InputError(f"variances is for gaussian rewards; {family.name} rewards have no free variance")
        return np.ones(size)
    if variances is None:
        needed = f"one number, or one for each of the {each}; independent arms may set estimate_variances instead"
        raise InputError(f"variances is missing: gaussian rewards need {needed}")
    return np.full(size, np.nan) if variances is np.nan else positive_per_arm("variances", variances, size, each)
