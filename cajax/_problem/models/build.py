"""The model that a problem's arguments describe."""

import jax.numpy as jnp
import numpy as np

from cajax._base.checks import flag, integer, not_negative, number_array, positive_per_arm
from cajax._base.errors import InputError
from cajax._base.named import part_class
from cajax._base.tracing import is_traced
from cajax._base.types import Numbers
from cajax._problem.families import FAMILIES, Bounded, Family, Gaussian
from cajax._problem.models.base import Model
from cajax._problem.models.featured import padding_for, span
from cajax._problem.models.generalised import Generalised
from cajax._problem.models.independent import Independent
from cajax._problem.models.linear import Linear
from cajax._problem.models.links import LINKS
from cajax._problem.models.scores import Scores
from cajax._problem.models.unknown_variance import UnknownVariance

MAX_ARMS = 100_000
MAX_FEATURES = 1_000


def family_of(family: object) -> Family:
    return family if isinstance(family, Family) else part_class("family", family, FAMILIES)()


def independent_model(
    family: Family, arms: object, objectives: object, variances: object, estimate_variances: object
) -> Model:
    arms = integer("the number of arms", arms, 1, MAX_ARMS)
    if (flag("estimate_variances", estimate_variances) or objectives is not None) and not isinstance(family, Gaussian):
        asked = "estimate_variances is" if estimate_variances else "means with several objectives are"
        raise InputError(f"{asked} for gaussian rewards, got {family.name}")
    if objectives is not None:
        if estimate_variances:
            raise InputError("estimate_variances is for rewards that are single numbers")
        row = _variances(family, variances, integer("objectives", objectives, 1, MAX_FEATURES), "objectives")
        return Independent(family, row * np.ones((arms, 1), row.dtype))
    if estimate_variances:
        return UnknownVariance(family, _variances(family, np.nan if variances is None else variances, arms))
    if isinstance(family, Bounded) and variances is not None:
        return Scores(family, np.ones(arms), positive_per_arm("variances", variances, arms, or_zero=True))
    return Independent(family, _variances(family, variances, arms))


def featured_model(
    family: Family, features: object, items: object, variances: object, link: object, ridge: object
) -> Model:
    features = _rows("features", features)
    items = None if items is None else _rows("items", items)
    if items is not None and items.shape[1] != features.shape[1]:
        raise InputError(f"items has {items.shape[1]} columns and features {features.shape[1]}")
    ridge = None if ridge is None else not_negative("ridge", ridge)
    function = next((link for kind, link in LINKS.items() if isinstance(family, kind)), None)
    if isinstance(family, Bounded) or (function is None and not isinstance(family, Gaussian)):
        raise InputError(f"features need family gaussian, bernoulli, poisson or exponential, got {family.name}")
    name = "identity" if function is None else function.name
    if str(link or "identity").lower() != name:
        raise InputError(f'{family.name} rewards with features need link = "{name}", got {link or "none"}')
    basis, padding = (
        (None, padding_for(jnp.asarray(features))) if is_traced(features) else (span(np.asarray(features)), None)
    )
    parts = family, _variances(family, variances, len(features)), features, items, ridge, basis
    model = Linear(*parts, padding=padding) if function is None else Generalised(*parts, function, padding=padding)
    model.check_precision("float64")
    return model


def _rows(field: str, rows: object) -> Numbers:
    rows = number_array(field, rows, 2)
    integer(f"the number of rows of {field}", rows.shape[0], 1, MAX_ARMS)
    integer(f"the number of columns of {field}", rows.shape[1], 1, MAX_FEATURES)
    return rows


def _variances(family: Family, variances: object, size: int, each: str = "arms") -> Numbers:
    if not isinstance(family, Gaussian):
        if variances is not None:
            raise InputError(
                f"variances is for gaussian and bounded rewards; {family.name} rewards have no free variance"
            )
        return np.ones(size)
    if variances is None:
        needed = f"one number, or one for each of the {each}; independent arms may set estimate_variances instead"
        raise InputError(f"variances is missing: gaussian rewards need {needed}")
    return np.full(size, np.nan) if variances is np.nan else positive_per_arm("variances", variances, size, each)
