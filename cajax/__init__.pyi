from . import instances, kernels, plot
from ._errors import InputError, Note
from ._experiment.experiment import Experiment
from ._experiment.intake.results import Trial
from ._experiment.reporting.status import Status
from ._files.loading import load_instance, load_problem
from ._files.scores.gathering import read_scores
from ._learning.learner import Learner, LearnerState
from ._learning.rules import (
    CTAS,
    EBTCI,
    IISE,
    KLLUCB,
    PAN,
    RAGE,
    SHRR,
    T3C,
    TSKKT,
    TTTS,
    BestChallenger,
    ChernoffOverlap,
    CostBlind,
    FixedShares,
    FrankWolfe,
    Game,
    GreedyChallenger,
    LinGapE,
    MFGrad,
    MirrorAscent,
    ODLinBAI,
    ODLinBAIFixed,
    Oracle,
    Recommended,
    Rule,
    SequentialHalving,
    SequentialHalvingFixed,
    SuccessiveRejects,
    TopTwo,
    TrackAndStop,
    TrackAndStopPaper,
    Uniform,
    XYAdaptive,
)
from ._learning.rules.base import Race
from ._learning.stops import GLR, FixedBudget, GLRHeuristic, MFHeuristic, Mixture, PosteriorOracle, Stop
from ._numerics.randomness import Dice
from ._optimum.allocation import Allocation, optimal_allocation
from ._optimum.dynamics import Trajectory, dynamics
from ._plan import Plan, Shortfall, plan
from ._problem.families import Bernoulli, Bounded, Exponential, Family, Gaussian, NaturalFamily, Poisson
from ._problem.instance import Instance, Truth, make_instance
from ._problem.models.base import Belief, Model, Projection
from ._problem.pitfalls import Comparison, Cross, Either, Overtake, Pitfalls, Together
from ._problem.problem import Problem
from ._problem.queries import (
    AllGood,
    AnyBelow,
    BeatsControl,
    BestArm,
    BestFeasible,
    CheapestGood,
    Pareto,
    PriceFront,
    Query,
    Ranking,
    Threshold,
    TopM,
)
from ._problem.random_instance import RandomInstance
from ._problem.tally import Tally
from ._problem.view import Snapshot, View
from ._results.runs import Curves, Runs, load_runs
from ._results.summary import Summary
from ._simulation.simulate import simulate
from ._simulation.worlds import World
from ._sweep.file import load_sweep
from ._sweep.grid import Sweep
from ._sweep.report import compare
from ._version import __version__ as __version__

__all__ = [
    "CTAS",
    "EBTCI",
    "GLR",
    "IISE",
    "KLLUCB",
    "PAN",
    "RAGE",
    "SHRR",
    "T3C",
    "TSKKT",
    "TTTS",
    "AllGood",
    "Allocation",
    "AnyBelow",
    "BeatsControl",
    "Belief",
    "Bernoulli",
    "BestArm",
    "BestChallenger",
    "BestFeasible",
    "Bounded",
    "CheapestGood",
    "ChernoffOverlap",
    "Comparison",
    "CostBlind",
    "Cross",
    "Curves",
    "Dice",
    "Either",
    "Experiment",
    "Exponential",
    "Family",
    "FixedBudget",
    "FixedShares",
    "FrankWolfe",
    "GLRHeuristic",
    "Game",
    "Gaussian",
    "GreedyChallenger",
    "InputError",
    "Instance",
    "Learner",
    "LearnerState",
    "LinGapE",
    "MFGrad",
    "MFHeuristic",
    "MirrorAscent",
    "Mixture",
    "Model",
    "NaturalFamily",
    "Note",
    "ODLinBAI",
    "ODLinBAIFixed",
    "Oracle",
    "Overtake",
    "Pareto",
    "Pitfalls",
    "Plan",
    "Poisson",
    "PosteriorOracle",
    "PriceFront",
    "Problem",
    "Projection",
    "Query",
    "Race",
    "RandomInstance",
    "Ranking",
    "Recommended",
    "Rule",
    "Runs",
    "SequentialHalving",
    "SequentialHalvingFixed",
    "Shortfall",
    "Snapshot",
    "Status",
    "Stop",
    "SuccessiveRejects",
    "Summary",
    "Sweep",
    "Tally",
    "Threshold",
    "Together",
    "TopM",
    "TopTwo",
    "TrackAndStop",
    "TrackAndStopPaper",
    "Trajectory",
    "Trial",
    "Truth",
    "Uniform",
    "View",
    "World",
    "XYAdaptive",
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
    "read_scores",
    "simulate",
]
