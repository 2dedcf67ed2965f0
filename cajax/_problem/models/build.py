"""The model that a problem's arguments describe."""

import jax.numpy as jnp
import numpy as np

from cajax._base.checks import flag, integer, not_negative, number_array, positive_per_arm, positive_per_cell
from cajax._base.parts import part_class
from cajax._base.tracing import is_traced
from cajax._errors import InputError
from cajax._problem.families import FAMILIES, Bernoulli, Bounded, Family, Gaussian
from cajax._problem.models.base import Model
from cajax._problem.models.featured import padding_for, span
from cajax._problem.models.generalised import Generalised
from cajax._problem.models.independent import Independent
from cajax._problem.models.linear import Linear
from cajax._problem.models.links import LINKS
from cajax._problem.models.shaped import Shaped
from cajax._problem.models.shapes import MAX_RELATED, Biases, Bounds, Lipschitz, Monotone
from cajax._problem.models.transport import has_convex_kl
from cajax._problem.models.variances import Scores, UnknownVariance
from cajax._types import Numbers

MAX_ARMS = 100_000
MAX_FEATURES = 1_000


def family_of(family: object) -> Family:
    return family if isinstance(family, Family) else part_class("family", family, FAMILIES)()


def independent_model(
    family: Family, arms: object, objectives: object, variances: object, estimate_variances: object
) -> Model:
    arms = integer("the number of arms", arms, 1, MAX_ARMS)
    if flag("estimate_variances", estimate_variances) and not isinstance(family, Gaussian):
        raise InputError(f"estimate_variances is for gaussian rewards, got {family.name}")
    if objectives is not None:
        if estimate_variances:
            raise InputError("estimate_variances is for rewards that are single numbers")
        if not isinstance(family, Gaussian | Bernoulli):
            raise InputError(
                f"means with several objectives are for gaussian, bernoulli and bounded rewards, got {family.name}"
            )
        shape = arms, integer("objectives", objectives, 1, MAX_FEATURES)
        return Independent(family, _table_of_variances(family, variances, shape, "objectives"))
    if estimate_variances:
        return UnknownVariance(family, _variances(family, np.nan if variances is None else variances, arms))
    if isinstance(family, Bounded) and variances is not None:
        return Scores(family, np.ones(arms), positive_per_arm("variances", variances, arms, or_zero=True))
    return Independent(family, _variances(family, variances, arms))


def shaped_model(family: Family, arms: object, variances: object, bounds: Bounds) -> Model:
    """With fidelities, `arms` counts the options."""
    if not has_convex_kl(family):
        raise InputError(f"a shape is for gaussian, bernoulli, bounded and poisson rewards, got {family.name}")
    group = len(bounds.bias_bounds) if isinstance(bounds, Biases) else 1
    most = MAX_ARMS // group if bounds.by_option else MAX_RELATED
    shape = integer("the number of arms, with this shape,", arms, 1, most), group
    if isinstance(bounds, Lipschitz) and len(bounds.positions) != arms:
        raise InputError(f"positions has {len(bounds.positions)} entries for {arms} arms")
    return Shaped(family, _table_of_variances(family, variances, shape, "fidelities").ravel(), bounds)


def bounds_of(
    arms: object, bias_bounds: object, positions: object, lipschitz: object, shape: str | None
) -> Bounds | None:
    smooth = positions is not None or lipschitz is not None
    if (bias_bounds is not None) + smooth + (shape is not None) > 1:
        raise InputError("give only one of bias_bounds, lipschitz and shape")
    if shape in ("increasing", "decreasing"):
        return Monotone(shape, integer("the number of arms, with this shape,", arms, 1, MAX_RELATED))
    return Lipschitz(positions, lipschitz) if smooth else None if bias_bounds is None else Biases(bias_bounds)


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
    basis = None if is_traced(features) else span(np.asarray(features))
    padding = padding_for(jnp.asarray(features)) if is_traced(features) else None
    parts = family, _variances(family, variances, len(features)), features, items, ridge, basis
    model = Linear(*parts, padding=padding) if function is None else Generalised(*parts, function, padding=padding)
    model.check_precision("float64")
    return model


def _rows(field: str, rows: object) -> Numbers:
    rows = number_array(field, rows, 2)
    integer(f"the number of rows of {field}", rows.shape[0], 1, MAX_ARMS)
    integer(f"the number of columns of {field}", rows.shape[1], 1, MAX_FEATURES)
    return rows


def _table_of_variances(family: Family, variances: object, shape: tuple[int, int], columns: str) -> Numbers:
    if not isinstance(family, Gaussian) and variances is not None:
        raise InputError(f"with {columns} or a shape, variances is for gaussian rewards, got {family.name}")
    if variances is None:
        return _variances(family, None, shape[1], columns) * np.ones(shape)
    return positive_per_cell("variances", variances, shape, columns)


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
