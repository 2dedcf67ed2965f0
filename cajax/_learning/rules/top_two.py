"""Top-two rules: a leader, a challenger, and a coin between them."""

from collections.abc import Callable, Collection

import equinox as eqx
import jax
import jax.numpy as jnp

from cajax._base.checks import number, one_of
from cajax._learning.rules.base import Rule
from cajax._learning.rules.requirements import pairs_of, require_pairs
from cajax._numerics.randomness import Dice
from cajax._numerics.select import argmin, draw, one_hot, take
from cajax._numerics.special import normal_tails
from cajax._problem.problem import Problem
from cajax._problem.view import Snapshot, View
from cajax._types import Index, Luck, PerArm, PerPitfall, Theta

RESAMPLES = 3
RHO = 0.5  # the weight of TS-KKT's penalty


def _sample(view: View, dice: Dice) -> Theta:
    return view.problem.model.sample(view.belief, view.weights, dice)


def _counts(view: View) -> tuple[PerPitfall, PerPitfall]:
    """Of each pair's leader, and of its challenger."""
    pairs = pairs_of(view)
    leaders = pairs.flat(lambda p: take(view.weights, p.leader), 1)
    return leaders, pairs.flat(lambda p: take(view.weights, p.challenger), 1)


def _nearest(view: View, luck: Luck, dice: Dice) -> Index:
    return argmin(view.rates, luck)


def _penalised(view: View, luck: Luck, dice: Dice) -> Index:
    return argmin(view.rates + jnp.log(_counts(view)[1]), luck)


def _kkt(view: View, luck: Luck, dice: Dice) -> Index:
    of_leader, of_challenger = _counts(view)
    return argmin(view.distances - RHO * jnp.log(1 / of_leader + 1 / of_challenger), luck)


def _resampled(view: View, luck: Luck, dice: Dice) -> Index:
    """The winner of a posterior draw that upsets the leader. Such draws grow exponentially rare, so after a
    few tries a pitfall is drawn by its posterior mass, which by then is nearly the same law.
    """
    position = draw(normal_tails(view.scores)[0], dice.uniform())
    for attempt in range(RESAMPLES):
        values = view.problem.model.values(_sample(view, dice.fork(attempt)))
        slack = view.pitfalls.slacks(values)
        position = jnp.where(slack.min() < 0, argmin(slack, luck), position)
    return position


CHALLENGERS: dict[str, Callable[[View, Luck, Dice], Index]] = {
    "nearest": _nearest,
    "penalised": _penalised,
    "kkt": _kkt,
    "resampled": _resampled,
}


def _option(field: str, default: str, options: Collection[str]) -> str:
    return eqx.field(static=True, default=default, converter=lambda x: one_of(field, x, options))


def _leader(default: str) -> str:
    return _option("leader", default, ("sampled", "empirical"))


def _challenger(default: str) -> str:
    return _option("challenger", default, CHALLENGERS)


@jax.tree_util.register_static
class _Word(str):
    """Text in a field that may also hold a number. It is no leaf, so the rule can be an argument of `jax.jit`."""


def _beta(default: float | str) -> float | str:
    def convert(beta: object) -> float | str:
        return _Word("ids") if str(beta).lower() == "ids" else number('beta, unless it is "ids",', beta, 0, 1)

    return eqx.field(default=default, converter=convert)


class TopTwo(Rule[None]):
    """A leader, a challenger to it, and a coin between the two: any pairing of the parts.

    It takes a query that compares pairs. If those are of items, no arm is the leader, so it pulls by equation (6)
    whatever `beta` is. Posterior draws take Wilson and Hilferty's approximation to the gamma law for counts and
    waiting times, and a normal one under a link or in your own family.

    Args:
        leader: the answer of a posterior draw ("sampled"), or of the estimate ("empirical").
        challenger: the least rate ("nearest"); that plus the log of the challenger's count ("penalised");
            the least distance plus half the log of the pair's harmonic count ("kkt"); or "resampled".
        beta: the leader's chance of the pull, whatever it costs; or "ids" for equation (6), which is cost-aware.
    """

    name = "top-two"

    leader: str = _leader("empirical")
    challenger: str = _challenger("nearest")
    beta: float | str = _beta("ids")

    def check(self, problem: Problem) -> None:
        # Two of the challengers count the pulls of the pair, which items do not have.
        require_pairs(self, problem, or_items=self.challenger in ("nearest", "resampled"))

    def propensities(self, view: Snapshot, dice: Dice) -> PerArm:
        held: View = view
        if self.leader == "sampled":
            held = view.defending(view.problem.answer(_sample(view, dice.fork(0)), dice.bits()))
        pair = pairs_of(held).pick(CHALLENGERS[self.challenger](held, view.luck, dice.fork(1)))
        if isinstance(self.beta, str) or view.problem.model.has_items:
            return held.ids_weights(pair)
        arms = view.problem.arms
        leader, challenger = (one_hot(jnp.asarray(arm), arms) for arm in (pair.leader, pair.challenger))
        return self.beta * leader + (1 - self.beta) * challenger


class TTTS(TopTwo):
    """Top-two Thompson sampling (Russo 2020): the leader wins a posterior draw, and the challenger one that upsets it.

    After three draws that do not, the challenger is drawn by its posterior mass.

    Args:
        beta: the leader's chance of the pull, or "ids" for equation (6). The other arguments are those of `TopTwo`.
    """

    name = "ttts"

    leader: str = _leader("sampled")
    challenger: str = _challenger("resampled")
    beta: float | str = _beta(0.5)


class T3C(TopTwo):
    """Top-two transportation cost (Shang et al. 2020): a sampled leader, challenged by its nearest pitfall.

    Args:
        beta: the leader's chance of the pull, or "ids" for equation (6). The other arguments are those of `TopTwo`.
    """

    name = "t3c"

    leader: str = _leader("sampled")
    beta: float | str = _beta(0.5)


class EBTCI(TopTwo):
    """Empirical best, with the improved transportation cost (Jourdan et al. 2022).

    The challenger has the least rate plus the log of its count.

    Args:
        beta: the leader's chance of the pull, or "ids" for equation (6). The other arguments are those of `TopTwo`.
    """

    name = "eb-tci"

    challenger: str = _challenger("penalised")
    beta: float | str = _beta(0.5)


class TSKKT(TopTwo):
    """TS-KKT(0.5)-IDS (You, Qin, Wang and Yang 2023): a sampled leader, and the challenger with the least

        distance - log(1 / the leader's count + 1 / its own count) / 2

    Args:
        beta: "ids" for equation (6), or the leader's chance of the pull. The other arguments are those of `TopTwo`.
    """

    name = "ts-kkt"

    leader: str = _leader("sampled")
    challenger: str = _challenger("kkt")
