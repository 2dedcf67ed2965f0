"""The Pareto set of arms with several objectives."""

import functools
import itertools
import math
from typing import Self, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from cajax._base.checks import integer
from cajax._base.tracing import changed
from cajax._errors import InputError
from cajax._numerics.select import first_true, positions, ranks, take
from cajax._problem.pitfalls import Apart, Either, Overtake, Pitfalls
from cajax._problem.queries.base import Query, every, limit_pitfalls, require_two
from cajax._problem.queries.orders import tolerance
from cajax._types import Answer, Flag, Luck, Real, Values

MAX_FRONT = 31  # a front's arms are the bits of a word
MAX_OBJECTIVES = 8
DEFAULT_COMPARISONS = 1100  # for each dominated arm; this sets the default `max_front`


class Pareto(Query):
    """Which arms does no other beat in every objective? It takes vector rewards, and the answer is a mask.

        answer[k] = no arm j has mean[j, o] > mean[k, o] in every objective o

    The answer is wrong if one arm of the front comes to dominate another, or an arm outside it escapes them all.

    Args:
        max_front: the most arms that the answer may hold, which a round's cost grows with. By default 22
            for two objectives, 8 for three and 4 for four. While the estimated front is larger, its most
            doubtful arms are left out of the answer, and nothing can stop. Where every way of escaping
            the front has to be listed, the defaults are 6, 4 and 3; see [Queries](../problems.md#queries).
        epsilon: a tolerance, or None. With one, a set is right if none of its arms beats another by more than epsilon
            in every objective, and each arm outside is at most epsilon ahead, in every objective, of one arm in it.
        direction: one for all objectives, or a list with one for each.
    """

    name = "pareto"
    vector = True

    max_front: int | None = eqx.field(static=True, default=None)
    epsilon: Real | None = eqx.field(default=None, converter=tolerance)
    _every_cell: bool = eqx.field(static=True, default=False, init=False)

    def unpruned(self, whether: bool) -> Self:
        """The same query, for noise under which `_cells` might miss the cheapest."""
        return changed(self, _every_cell=whether)

    def answer(self, means: Values, luck: Luck | None) -> Answer:
        margins = self._margins(means)
        return (margins >= 0) & (ranks(margins, luck) < self._capacity(means.shape))

    def pitfalls(self, answer: Answer, means: Values) -> Pitfalls:
        arms, objectives = means.shape
        sign = np.broadcast_to(self.sign, objectives).astype(np.int32)
        front = first_true(answer, self._capacity(means.shape))
        present, front = front < arms, jnp.minimum(front, arms - 1)
        offsets, slots = every(objectives)[:, None], every(len(front))

        def means_of(arm: Array | np.ndarray) -> Array | np.ndarray:
            return arm * objectives + offsets

        # One arm of the front comes to dominate another.
        pairs = present[:, None] & present & (slots[:, None] != slots)
        climbs = Overtake(
            means_of(front[:, None, None, None]), means_of(front[:, None, None]), self.epsilon, sign[:, None]
        )
        # A dominated arm escapes each arm of the front, in the objective that a cell assigns to that arm.
        assigned, real = (
            _all_cells(objectives, present) if self._every_cell else _cells(take(means * sign, front), present)
        )
        outsider = means_of(every(arms)[:, None, None, None])
        escapes = Overtake(outsider, means_of(front), self.epsilon, sign[:, None], valid=assigned)
        cells = (Apart if self._every_cell else Cells)(escapes, valid=~answer[:, None] & real)
        return Either((Apart(climbs, valid=pairs), cells))

    def is_right(self, answer: Answer, means: Values) -> Flag:
        if self.epsilon is None:
            return super().is_right(answer, means)
        scores = means * self.sign
        leads = scores[:, None] - scores
        beats, covered = leads.min(-1) > self.epsilon, leads.max(-1) <= self.epsilon
        return ~(beats & answer[:, None] & answer).any() & (covered & answer).any(1).all()

    def check(self, shape: tuple[int, ...]) -> None:
        arms, objectives = shape
        require_two(self, arms)
        integer("the number of objectives", objectives, 1, MAX_OBJECTIVES)
        if isinstance(self.direction, tuple) and len(self.direction) != objectives:
            raise InputError(f"direction has {len(self.direction)} entries for {objectives} objectives")
        if self.max_front is not None:
            integer("max_front", self.max_front, 1, MAX_FRONT)
        limit_pitfalls(self, arms * max(arms, self._comparisons(self._capacity(shape), objectives)))

    def check_means(self, means: np.ndarray) -> None:
        size, most = int((self._margins(means) > 0).sum()), self._capacity(means.shape)
        if size > most:
            advice = "raise the query's max_front" if size <= MAX_FRONT else f"max_front goes up to {MAX_FRONT}"
            raise InputError(f"the Pareto front has {size} arms and the limit is {most}; {advice}")

    def _margins(self, means: Values | np.ndarray) -> Float[Array, " arms"]:
        """How far each arm is from being dominated; negative if it is."""
        scores, xp = means * self.sign, means.__array_namespace__()
        leads = (scores[:, None] - scores).max(-1)
        return xp.where(np.eye(len(means), dtype=bool) | (leads != leads), np.inf, leads).min(1)

    def _capacity(self, shape: tuple[int, ...]) -> int:
        arms, objectives = shape
        fits = (size for size in range(1, MAX_FRONT + 1) if self._comparisons(size, objectives) <= DEFAULT_COMPARISONS)
        return min(arms, self.max_front or max(fits))

    def _comparisons(self, front: int, objectives: int) -> int:
        cells = objectives**front if self._every_cell else math.comb(front + objectives - 1, front)
        return cells * objectives * front


class Cells(Apart):
    """Only the ways of escaping that can be cheapest, so a test that weighs the means otherwise needs their cover."""

    def _cover(self, means: Values, precisions: Array) -> Pitfalls:
        """To escape the front, an arm has at least to escape the one that dominates it most clearly."""
        escapes = cast(Overtake, self.parts)
        spreads = sum(1 / take(precisions, side) for side in escapes.compared)
        clearness = (escapes.slack(means) / jnp.sqrt(spreads)).min(-2, keepdims=True)
        present = jnp.any(escapes.valid, (-3, -2))
        clearest = jnp.argmax(jnp.where(present, clearness, -jnp.inf), -1, keepdims=True)
        return Apart(changed(escapes, valid=escapes.valid & (positions(len(present)) == clearest)), valid=self.valid)


def _all_cells(objectives: int, present: Bool[Array, " front"]) -> tuple[Array, Array]:
    """As `_cells`, with every assignment. An empty slot uses the first objective."""
    choices = np.array(list(itertools.product(range(objectives), repeat=len(present))))
    return (choices[:, None] == every(objectives)[:, None]) & present, (present | (choices == 0)).all(1)


@jax.jit  # traced once, so that every reader in a round shares one copy of its loop
def _cells(front: Float[Array, "front objectives"], present: Bool[Array, " front"]) -> tuple[Array, Array]:
    """The assignments of objectives to the front that can be cheapest, as cells by objectives by front; and
    which cells exist.

    Wherever an escaping arm lands, each front arm gives way in the objective where it has least far to go.
    That assignment has the least total score among all that use each objective equally often, so one for
    each such usage is enough (Crepon, Garivier and Koolen 2024). They are built up one arm at a time.
    """
    size, objectives = front.shape

    def add_arm(cells: tuple[Array, Array], arm: tuple[Array, Array, Array, Array]) -> tuple[tuple[Array, Array], None]:
        (totals, members), (slot, scores, real, parents) = cells, arm
        best, chosen = jnp.full_like(totals, jnp.inf), jnp.zeros_like(members)
        for o, before in enumerate(parents):
            # An empty slot uses the first objective, at no cost.
            total = totals[before] + jnp.where(real, scores[o], jnp.inf if o else 0)
            better = (before >= 0) & (total < best)
            joined = members[before] | jnp.where(real & (positions(objectives) == o), 1 << slot, 0)
            best, chosen = jnp.where(better, total, best), jnp.where(better[:, None], joined, chosen)
        return (best, chosen), None

    parents = _parents(size, objectives)
    start = jnp.zeros(parents.shape[-1], front.dtype), jnp.zeros((parents.shape[-1], objectives), jnp.int32)
    (totals, members), _ = lax.scan(add_arm, start, (positions(size), front, present, jnp.asarray(parents)))
    return (members[..., None] >> positions(size)) & 1 == 1, totals < jnp.inf


@functools.cache
def _parents(size: int, objectives: int) -> np.ndarray:
    """For each slot, objective and usage: the usage of the earlier slots that this one adds to; -1 if none."""
    usages = [list(itertools.combinations_with_replacement(range(objectives), used)) for used in range(size + 1)]
    parents = np.full((size, objectives, len(usages[-1])), -1, np.int32)
    for slot, (earlier, later) in enumerate(itertools.pairwise(usages)):
        place = {usage: i for i, usage in enumerate(later)}
        for (i, usage), o in itertools.product(enumerate(earlier), range(objectives)):
            parents[slot, o, place[tuple(sorted((*usage, o)))]] = i
    return parents
