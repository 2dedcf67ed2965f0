"""Cost-aware pure exploration in bandits, after Liu, You and Qin."""

from cajax import instances, kernels, plot
from cajax._allocation import Allocation, optimal_allocation
from cajax._checks import InputError
from cajax._families import Bernoulli, Exponential, Gaussian, Poisson
from cajax._files import load_instance
from cajax._pitfalls import Cross, Overtake
from cajax._problem import Instance, Problem, make_instance
from cajax._queries import BestArm, Query, Threshold, TopM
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
    "Allocation",
    "Bernoulli",
    "BestArm",
    "Cross",
    "Exponential",
    "FixedBudget",
    "GLRHeuristic",
    "Gaussian",
    "InputError",
    "Instance",
    "LinGapE",
    "ODLinBAI",
    "Overtake",
    "Poisson",
    "PosteriorOracle",
    "Problem",
    "Query",
    "RandomInstance",
    "Rule",
    "Runs",
    "Sweep",
    "Threshold",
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
