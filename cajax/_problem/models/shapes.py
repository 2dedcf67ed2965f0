"""What may be known in advance about how independent arms' means lie."""

import abc
from collections.abc import Sequence
from typing import ClassVar

import equinox as eqx
import numpy as np
from jaxtyping import Float

from cajax._base.checks import has_rows, not_negative, number_array, require
from cajax._errors import InputError
from cajax._types import Numbers, Record

MAX_RELATED = 1000  # arms that all bound one another
MAX_FIDELITIES = 100
ROUNDING = 1e-9  # of the means: by this much a true one may break its bound


class Bounds(eqx.Module):
    """Bounds on the differences between means. The arms fall into consecutive groups, which all have the same ones.

    Attributes:
        by_option: whether each group is one option, whose own mean is the last. Otherwise there is just one group.
    """

    by_option: ClassVar[bool] = False

    @property
    @abc.abstractmethod
    def most(self) -> Float[Numbers, "group group"]:
        """The most that mean i may exceed mean k. No detour through other means gives less."""

    @abc.abstractmethod
    def arguments(self) -> Record:
        """Those of `Problem` that state it."""

    def broken(self, lows: np.ndarray, highs: np.ndarray, names: Sequence[str]) -> str | None:
        """The two means that are furthest from keeping their bound, if they lie between these ends and cannot."""
        most = np.asarray(self.most)
        gaps = lows.reshape(-1, len(most), 1) - highs.reshape(-1, 1, len(most))
        excess = np.nan_to_num(gaps - most, nan=-np.inf)
        group, high, low = np.unravel_index(excess.argmax(), excess.shape)
        first, second = group * len(most) + high, group * len(most) + low
        if not excess.max() > ROUNDING * max(abs(lows[first]), abs(highs[second])):
            return None
        amount = f"only {most[high, low]:.10g}" if most[high, low] else "none"
        allowed = f"{next(iter(self.arguments()))} allows {amount}"
        return f"arm {names[first]} is above arm {names[second]} by {gaps[group, high, low]:.10g}, where {allowed}"


class Biases(Bounds):
    """Each fidelity's mean is within its bound of the last's."""

    by_option = True

    bias_bounds: Numbers

    def __init__(self, bias_bounds: object) -> None:
        self.bias_bounds = bounds = number_array("bias_bounds", bias_bounds, 1)
        require("bias_bounds", bounds, bounds >= 0, "at least 0")
        require("the last of bias_bounds, which is the true fidelity's,", bounds[-1], bounds[-1] == 0, "0")
        if len(bounds) > MAX_FIDELITIES:
            raise InputError(f"bias_bounds has {len(bounds):,} fidelities, and the limit is {MAX_FIDELITIES}")

    @property
    def most(self) -> Float[Numbers, "group group"]:
        return (self.bias_bounds[:, None] + self.bias_bounds) * ~np.eye(len(self.bias_bounds), dtype=bool)

    def arguments(self) -> Record:
        return {"bias_bounds": self.bias_bounds.tolist()}


class Lipschitz(Bounds):
    """Two means differ by at most a constant times the distance between their positions."""

    positions: Numbers
    lipschitz: float

    def __init__(self, positions: object, lipschitz: object) -> None:
        if positions is None or lipschitz is None:
            raise InputError("positions and lipschitz go together: where each arm lies, and the steepest slope")
        given = number_array("positions", positions, 2 if has_rows(positions) else 1)
        self.positions, self.lipschitz = given.reshape(len(given), -1), not_negative("lipschitz", lipschitz)

    @property
    def most(self) -> Float[Numbers, "group group"]:
        squares = sum((axis[:, None] - axis) ** 2 for axis in self.positions.T)
        return self.lipschitz * squares**0.5

    def arguments(self) -> Record:
        return {"lipschitz": float(self.lipschitz), "positions": self.positions.tolist()}


class Monotone(Bounds):
    """No mean is below the one before it; or if the shape is decreasing, above."""

    shape: str = eqx.field(static=True)
    arms: int = eqx.field(static=True)

    @property
    def most(self) -> Float[Numbers, "group group"]:
        may_exceed = np.tri(self.arms, k=-1, dtype=bool)
        return np.where(may_exceed if self.shape == "increasing" else may_exceed.T, np.inf, 0)

    def arguments(self) -> Record:
        return {"shape": self.shape}


def second_peak(lows: np.ndarray, highs: np.ndarray, names: Sequence[str]) -> str | None:
    """Where means that lie between these ends must fall and then rise again, if anywhere."""
    lows, highs = np.nan_to_num(lows, nan=-np.inf), np.nan_to_num(highs, nan=np.inf)
    rims = np.minimum(np.maximum.accumulate(lows), np.maximum.accumulate(lows[::-1])[::-1])
    dip = int(np.where(rims > highs, rims - highs, 0).argmax())
    if not rims[dip] > highs[dip] + ROUNDING * abs(highs[dip]):
        return None
    before, after = names[lows[:dip].argmax()], names[dip + lows[dip:].argmax()]
    return f"arm {names[dip]} is worse than both arm {before} and arm {after}, where shape allows only one peak"
