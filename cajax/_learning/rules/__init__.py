"""Sampling rules, and the parts that they share."""

from typing import Any

from cajax._learning.race import Race
from cajax._learning.rules.base import Rule
from cajax._learning.rules.best_challenger import BestChallenger, GreedyChallenger
from cajax._learning.rules.chernoff_overlap import ChernoffOverlap
from cajax._learning.rules.cost_blind import CostBlind
from cajax._learning.rules.ctas import CTAS
from cajax._learning.rules.doubling import ODLinBAI, SequentialHalving
from cajax._learning.rules.fixed import FixedShares, Oracle
from cajax._learning.rules.fixed_horizon import ODLinBAIFixed, SequentialHalvingFixed, SuccessiveRejects
from cajax._learning.rules.frank_wolfe import FrankWolfe
from cajax._learning.rules.kl_lucb import KLLUCB
from cajax._learning.rules.lingape import LinGapE
from cajax._learning.rules.multi_fidelity import IISE, MFGrad
from cajax._learning.rules.online import Game, MirrorAscent
from cajax._learning.rules.pan import PAN
from cajax._learning.rules.rage import RAGE
from cajax._learning.rules.rationing import SHRR
from cajax._learning.rules.recommended import Recommended
from cajax._learning.rules.top_two import EBTCI, T3C, TSKKT, TTTS, TopTwo
from cajax._learning.rules.track_and_stop import TrackAndStop
from cajax._learning.rules.track_and_stop_paper import TrackAndStopPaper
from cajax._learning.rules.uniform import Uniform
from cajax._learning.rules.xy_adaptive import XYAdaptive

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
