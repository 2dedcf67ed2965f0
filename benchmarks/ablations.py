"""`recommended` with one of its changes to PAN taken back."""

import dataclasses

import cajax as cx
from cajax._learning.rules.forcing import forced_arm, unless_forced
from cajax._numerics.select import draw_among


class OpeningEveryArm(cx.Recommended):
    def opening(self, problem):
        return cx.PAN().opening(problem)


class ForcingSweeps(cx.Recommended):
    def select(self, view, state, dice):
        chosen = draw_among(*self._chances(view, True), dice.uniform())
        return unless_forced(forced_arm(view.pulls, view.problem.arms), chosen), state


class DetectingLeastRate(cx.Recommended):
    def _detect(self, view):
        return view.detect(view.luck)


class IgnoringHurdles(cx.Recommended):
    def _detect(self, view):
        return super()._detect(dataclasses.replace(view, hurdles=None))


class NeverGreedy(cx.Recommended):
    def _chances(self, view, may_be_greedy):
        return super()._chances(view, False)


ABLATIONS = {
    "without the cheap opening": OpeningEveryArm,
    "without forcing by spend": ForcingSweeps,
    "without optimistic detection": DetectingLeastRate,
    "without the stop's hurdles": IgnoringHurdles,
    "without greedy pulls": NeverGreedy,
}
