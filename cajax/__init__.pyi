from . import instances, kernels, plot
from ._base.checks import InputError
from ._experiment.experiment import Experiment
from ._files.loading import load_instance, load_problem
from ._learning.rules import (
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
from ._learning.stops import GLR, FixedBudget, GLRHeuristic, PosteriorOracle
from ._optimum.allocation import Allocation, optimal_allocation
from ._optimum.dynamics import dynamics
from ._plan import plan
from ._problem.families import Bernoulli, Exponential, Gaussian, NaturalFamily, Poisson
from ._problem.instance import Instance, make_instance
from ._problem.pitfalls import Cross, Either, Overtake, Together
from ._problem.problem import Problem
from ._problem.queries import AllGood, AnyBelow, BestArm, Pareto, Query, Ranking, Threshold, TopM
from ._problem.random_instance import RandomInstance
from ._results.runs import Runs
from ._results.storage import load_runs
from ._simulation.simulate import simulate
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
