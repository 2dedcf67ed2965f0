"""Cost-aware pure exploration in bandits, after Liu, You and Qin."""

from cajax import instances, kernels, plot
from cajax._allocation import Allocation, optimal_allocation
from cajax._checks import InputError
from cajax._families import Bernoulli, Exponential, Gaussian, NaturalFamily, Poisson
from cajax._files import load_instance
from cajax._instance import Instance, make_instance
from cajax._pitfalls import Cross, Either, Overtake, Together
from cajax._problem import Problem
from cajax._queries import AllGood, AnyBelow, BestArm, Pareto, Query, Ranking, Threshold, TopM
from cajax._random_instance import RandomInstance
from cajax._results.runs import Runs
from cajax._results.storage import load_runs
from cajax._sampling import PAN, LinGapE, ODLinBAI, Rule, TrackAndStop, TrackAndStopPaper, Uniform
from cajax._simulate import simulate
from cajax._stopping import GLR, FixedBudget, GLRHeuristic, PosteriorOracle
from cajax._sweep.compare import compare
from cajax._sweep.file import load_sweep
from cajax._sweep.grid import Sweep

__all__ = [
    "GLR",
    "PAN",
    "AllGood",
    "Allocation",
    "AnyBelow",
    "Bernoulli",
    "BestArm",
    "Cross",
    "Either",
    "Exponential",
    "FixedBudget",
    "GLRHeuristic",
    "Gaussian",
    "InputError",
    "Instance",
    "LinGapE",
    "NaturalFamily",
    "ODLinBAI",
    "Overtake",
    "Pareto",
    "Poisson",
    "PosteriorOracle",
    "Problem",
    "Query",
    "RandomInstance",
    "Ranking",
    "Rule",
    "Runs",
    "Sweep",
    "Threshold",
    "Together",
    "TopM",
    "TrackAndStop",
    "TrackAndStopPaper",
    "Uniform",
    "compare",
    "instances",
    "kernels",
    "load_instance",
    "load_runs",
    "load_sweep",
    "make_instance",
    "optimal_allocation",
    "plot",
    "simulate",
]
