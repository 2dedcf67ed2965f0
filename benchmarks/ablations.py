"""`recommended` with one of its changes to PAN taken back."""

import dataclasses

import cajax as cx


class OpeningEveryArm(cx.Recommended):
    def opening(self, problem):
        return cx.PAN().opening(problem)


class ForcingSweeps(cx.Recommended):
    def _forced(self, view, dice):
        return cx.PAN()._forced(view, dice)


class DetectingLeastRate(cx.Recommended):
    def _priorities(self, view, finishing=True):
        return view.rates


class IgnoringThresholds(cx.Recommended):
    def _priorities(self, view, finishing=True):
        return super()._priorities(dataclasses.replace(view, thresholds=None), finishing)


class NeverGreedy(cx.Recommended):
    def _chances(self, view, may_be_greedy):
        return super()._chances(view, False)


ABLATIONS = {
    "without the cheap opening": OpeningEveryArm,
    "without forcing by spend": ForcingSweeps,
    "without optimistic detection": DetectingLeastRate,
    "without the stop's thresholds": IgnoringThresholds,
    "without greedy pulls": NeverGreedy,
}
