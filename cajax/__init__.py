"""Cost-aware pure exploration in bandits, after Liu, You and Qin."""

from cajax import instances, kernels, plot
from cajax._allocation import Allocation, optimal_allocation
from cajax._checks import InputError
from cajax._dynamics import dynamics
from cajax._experiment.experiment import Experiment
from cajax._families import Bernoulli, Exponential, Gaussian, NaturalFamily, Poisson
from cajax._files import load_instance, load_problem
from cajax._instance import Instance, make_instance
from cajax._pitfalls import Cross, Either, Overtake, Together
from cajax._plan import plan
from cajax._problem import Problem
from cajax._queries import AllGood, AnyBelow, BestArm, Pareto, Query, Ranking, Threshold, TopM
from cajax._random_instance import RandomInstance
from cajax._results.runs import Runs
from cajax._results.storage import load_runs
from cajax._sampling import (
    EBTCI,
    KLLUCB,
    PAN,
    T3C,
    TSKKT,
    TTTS,
    BestChallenger,
    CostBlind,
    FixedShares,
    FrankWolfe,
    Game,
    LinGapE,
    MirrorAscent,
    ODLinBAI,
    Oracle,
    Recommended,
    Rule,
    SequentialHalving,
    TopTwo,
    TrackAndStop,
    TrackAndStopPaper,
    Uniform,
)
from cajax._simulate import simulate
from cajax._stopping import GLR, FixedBudget, GLRHeuristic, PosteriorOracle
from cajax._sweep.compare import compare
from cajax._sweep.file import load_sweep
from cajax._sweep.grid import Sweep
from cajax._version import __version__

__all__ = [
    "EBTCI",
    "GLR",
    "KLLUCB",
    "PAN",
    "T3C",
    "TSKKT",
    "TTTS",
    "AllGood",
    "Allocation",
    "AnyBelow",
    "Bernoulli",
    "BestArm",
    "BestChallenger",
    "CostBlind",
    "Cross",
    "Either",
    "Experiment",
    "Exponential",
    "FixedBudget",
    "FixedShares",
    "FrankWolfe",
    "GLRHeuristic",
    "Game",
    "Gaussian",
    "InputError",
    "Instance",
    "LinGapE",
    "MirrorAscent",
    "NaturalFamily",
    "ODLinBAI",
    "Oracle",
    "Overtake",
    "Pareto",
    "Poisson",
    "PosteriorOracle",
    "Problem",
    "Query",
    "RandomInstance",
    "Ranking",
    "Recommended",
    "Rule",
    "Runs",
    "SequentialHalving",
    "Sweep",
    "Threshold",
    "Together",
    "TopM",
    "TopTwo",
    "TrackAndStop",
    "TrackAndStopPaper",
    "Uniform",
    "compare",
    "dynamics",
    "instances",
    "kernels",
    "load_instance",
    "load_problem",
    "load_runs",
    "load_sweep",
    "make_instance",
    "optimal_allocation",
    "plan",
    "plot",
    "simulate",
]
