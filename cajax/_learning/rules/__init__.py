"""Sampling rules, and the parts that they share."""

from typing import Any

from cajax._learning.rules.base import CostBlind, Race, Rule
from cajax._learning.rules.confidence_bounds import KLLUCB, LinGapE
from cajax._learning.rules.elimination import ChernoffOverlap
from cajax._learning.rules.fixed_budget import SHRR, ODLinBAIFixed, SequentialHalvingFixed, SuccessiveRejects
from cajax._learning.rules.fixed_shares import FixedShares, Oracle, Uniform
from cajax._learning.rules.games import FrankWolfe, Game, MirrorAscent
from cajax._learning.rules.halving import ODLinBAI, SequentialHalving
from cajax._learning.rules.multi_fidelity import IISE, MFGrad
from cajax._learning.rules.pan import PAN
from cajax._learning.rules.phased_elimination import RAGE, XYAdaptive
from cajax._learning.rules.recommended import Recommended
from cajax._learning.rules.top_two import EBTCI, T3C, TSKKT, TTTS, TopTwo
from cajax._learning.rules.track_and_stop import CTAS, BestChallenger, GreedyChallenger, TrackAndStop, TrackAndStopPaper

_ALL: tuple[type[Rule | Race], ...] = (
    *(Recommended, Race, PAN, TrackAndStop, TrackAndStopPaper, CTAS, BestChallenger, GreedyChallenger),
    *(FrankWolfe, Game, MirrorAscent),
    *(TopTwo, TTTS, T3C, EBTCI, TSKKT, KLLUCB, LinGapE),
    *(ChernoffOverlap, RAGE, XYAdaptive, ODLinBAI, SequentialHalving),
    *(ODLinBAIFixed, SequentialHalvingFixed, SuccessiveRejects, SHRR),
    *(MFGrad, IISE),
    *(Uniform, FixedShares, Oracle, CostBlind),
)
RULES: dict[str, type[Any]] = {rule.name: rule for rule in _ALL}
