"""Top-two rules: a leader, a challenger, and a coin between them."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp

from cajax._base.checks import choice, number
from cajax._base.types import Index, Luck, PerArm, PerPitfall, Theta
from cajax._learning.rules.base import Rule, require_pairs
from cajax._numerics.randomness import Dice
from cajax._numerics.select import argmin, draw, one_hot, take
from cajax._numerics.special import normal_tails
from cajax._problem.problem import Problem
from cajax._problem.view import Snapshot, View

RESAMPLES = 3
RHO = 0.5  # the weight of TS-KKT's penalty


def _sample(view: View, dice: Dice) -> Theta:
    return view.problem.model.sample(view.belief, view.weights, dice)


def _counts(view: View, side: str) -> PerPitfall:
    return view.pitfalls.flat(lambda pairs: take(view.weights, getattr(pairs, side)), 1)


def _nearest(view: View, luck: Luck, dice: Dice) -> Index:
    return argmin(view.rates, luck)


def _penalised(view: View, luck: Luck, dice: Dice) -> Index:
    return argmin(view.rates + jnp.log(_counts(view, "challenger")), luck)


def _kkt(view: View, luck: Luck, dice: Dice) -> Index:
    return argmin(view.distances - RHO * jnp.log(1 / _counts(view, "leader") + 1 / _counts(view, "challenger")), luck)


def _resampled(view: View, luck: Luck, dice: Dice) -> Index:
    """The winner of a posterior draw that upsets the leader. Such draws grow exponentially rare, so after a
    few tries a pitfall is drawn by its posterior mass, which by then is nearly the same law.
    """
    position = draw(normal_tails(view.scores)[0], dice.uniform())
    for attempt in range(RESAMPLES):
        values = view.problem.model.values(_sample(view, dice.fork(attempt)))
        slack = view.pitfalls.flat(lambda pairs, values=values: pairs.slack(values), jnp.inf)  # type: ignore[misc]
        position = jnp.where(slack.min() < 0, argmin(slack, luck), position)
    return position


CHALLENGERS: dict[str, Callable[[View, Luck, Dice], Index]] = {
    "nearest": _nearest,
    "penalised": _penalised,
    "kkt": _kkt,
    "resampled": _resampled,
}


def _option(field: str, default: str, options: Any) -> Any:
    return eqx.field(static=True, default=default, converter=lambda x: choice(field, x, {o: o for o in options}))


def _leader(default: str) -> Any:
    return _option("leader", default, ("sampled", "empirical"))


def _challenger(default: str) -> Any:
    return _option("challenger", default, CHALLENGERS)


def _beta(default: float | str) -> Any:
    def convert(beta: Any) -> float | str:
        return "ids" if str(beta).lower() == "ids" else number('beta, unless it is "ids",', beta, 0, 1)

    return eqx.field(default=default, converter=convert)


class TopTwo(Rule):
    """Any pairing of the parts. Outside the Gaussian family, posterior draws are approximate.

    Args:
        leader: the answer of a posterior draw ("sampled"), or of the estimate ("empirical").
        challenger: the least rate ("nearest"); that plus the log of the challenger's count ("penalised");
            the least distance plus half the log of the pair's harmonic count ("kkt"); or "resampled".
        beta: the leader's chance of the pull, whatever it costs; or "ids" for equation (6), which is cost-aware.
    """

    name = "top-two"

    leader: str = _leader("empirical")
    challenger: str = _challenger("nearest")
    beta: Any = _beta("ids")

    def check(self, problem: Problem) -> None:
        require_pairs(self, problem)

    def propensities(self, view: Snapshot, dice: Dice) -> PerArm:
        held: View = view
        if self.leader == "sampled":
            held = view.defending(view.problem.answer(_sample(view, dice.fork(0)), dice.bits()))
        pair: Any = held.pitfalls.pick(CHALLENGERS[self.challenger](held, view.luck, dice.fork(1)))
        if isinstance(self.beta, str):
            return held.ids_weights(pair)
        arms = view.problem.arms
        return self.beta * one_hot(pair.leader, arms) + (1 - self.beta) * one_hot(pair.challenger, arms)


class TTTS(TopTwo):
    """Top-two Thompson sampling (Russo 2020)."""

    name = "ttts"

    leader: str = _leader("sampled")
    challenger: str = _challenger("resampled")
    beta: Any = _beta(0.5)


class T3C(TopTwo):
    """Top-two transportation cost (Shang et al. 2020)."""

    name = "t3c"

    leader: str = _leader("sampled")
    beta: Any = _beta(0.5)


class EBTCI(TopTwo):
    """Empirical best, with the improved transportation cost (Jourdan et al. 2022)."""

    name = "eb-tci"

    challenger: str = _challenger("penalised")
    beta: Any = _beta(0.5)


class TSKKT(TopTwo):
    """TS-KKT(0.5)-IDS (You, Qin, Wang and Yang 2023)."""

    name = "ts-kkt"

    leader: str = _leader("sampled")
    challenger: str = _challenger("kkt")
