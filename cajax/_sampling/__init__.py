"""Sampling rules, and the parts that they share."""

from cajax._sampling.base import Rule
from cajax._sampling.best_challenger import BestChallenger
from cajax._sampling.cost_blind import CostBlind
from cajax._sampling.elimination import ODLinBAI, SequentialHalving
from cajax._sampling.fixed import FixedShares, Oracle
from cajax._sampling.frank_wolfe import FrankWolfe
from cajax._sampling.kl_lucb import KLLUCB
from cajax._sampling.lingape import LinGapE
from cajax._sampling.online import Game, MirrorAscent
from cajax._sampling.pan import PAN
from cajax._sampling.recommended import Recommended
from cajax._sampling.top_two import EBTCI, T3C, TSKKT, TTTS, TopTwo
from cajax._sampling.track_and_stop import TrackAndStop
from cajax._sampling.track_and_stop_paper import TrackAndStopPaper
from cajax._sampling.uniform import Uniform

_ALL: tuple[type[Rule], ...] = (
    *(Recommended, PAN, TrackAndStop, TrackAndStopPaper, BestChallenger, FrankWolfe, Game, MirrorAscent),
    *(TopTwo, TTTS, T3C, EBTCI, TSKKT, KLLUCB, LinGapE, ODLinBAI, SequentialHalving),
    *(Uniform, FixedShares, Oracle, CostBlind),
)
RULES = {rule.name: rule for rule in _ALL}
