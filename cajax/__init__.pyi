from . import instances, kernels, plot
from ._allocation import Allocation, optimal_allocation
from ._checks import InputError
from ._dynamics import dynamics
from ._experiment.experiment import Experiment
from ._families import Bernoulli, Exponential, Gaussian, NaturalFamily, Poisson
from ._files.loading import load_instance, load_problem
from ._instance import Instance, make_instance
from ._pitfalls import Cross, Either, Overtake, Together
from ._plan import plan
from ._problem import Problem
from ._queries import AllGood, AnyBelow, BestArm, Pareto, Query, Ranking, Threshold, TopM
from ._random_instance import RandomInstance
from ._results.runs import Runs
from ._results.storage import load_runs
from ._sampling import (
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
from ._simulate import simulate
from ._stopping import GLR, FixedBudget, GLRHeuristic, PosteriorOracle
from ._sweep.compare import compare
from ._sweep.file import load_sweep
from ._sweep.grid import Sweep
from ._version import __version__ as __version__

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
