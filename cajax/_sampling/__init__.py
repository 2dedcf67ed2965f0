"""Sampling rules, a file each."""

from cajax._sampling.base import Rule
from cajax._sampling.lingape import LinGapE
from cajax._sampling.od_linbai import ODLinBAI
from cajax._sampling.pan import PAN
from cajax._sampling.track_and_stop import TrackAndStop
from cajax._sampling.track_and_stop_paper import TrackAndStopPaper
from cajax._sampling.uniform import Uniform

RULES: dict[str, type[Rule]] = {
    rule.name: rule for rule in (PAN, TrackAndStop, TrackAndStopPaper, LinGapE, ODLinBAI, Uniform)
}
