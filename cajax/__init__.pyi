from . import instances as instances, kernels as kernels, plot as plot
from ._errors import InputError as InputError, Note as Note
from ._experiment.experiment import Experiment as Experiment
from ._experiment.intake.results import Trial as Trial
from ._experiment.reporting.status import Status as Status
from ._files.loading import load_instance as load_instance, load_problem as load_problem
from ._files.scores.gathering import read_scores as read_scores
from ._learning.learner import Learner as Learner, LearnerState as LearnerState
from ._learning.rules import (
    CTAS as CTAS,
    EBTCI as EBTCI,
    IISE as IISE,
    KLLUCB as KLLUCB,
    PAN as PAN,
    RAGE as RAGE,
    SHRR as SHRR,
    T3C as T3C,
    TSKKT as TSKKT,
    TTTS as TTTS,
    BestChallenger as BestChallenger,
    ChernoffOverlap as ChernoffOverlap,
    CostBlind as CostBlind,
    FixedShares as FixedShares,
    FrankWolfe as FrankWolfe,
    Game as Game,
    GreedyChallenger as GreedyChallenger,
    LinGapE as LinGapE,
    MFGrad as MFGrad,
    MirrorAscent as MirrorAscent,
    ODLinBAI as ODLinBAI,
    ODLinBAIFixed as ODLinBAIFixed,
    Oracle as Oracle,
    Recommended as Recommended,
    Rule as Rule,
    SequentialHalving as SequentialHalving,
    SequentialHalvingFixed as SequentialHalvingFixed,
    SuccessiveRejects as SuccessiveRejects,
    TopTwo as TopTwo,
    TrackAndStop as TrackAndStop,
    TrackAndStopPaper as TrackAndStopPaper,
    Uniform as Uniform,
    XYAdaptive as XYAdaptive,
)
from ._learning.rules.base import Race as Race
from ._learning.stops import (
    GLR as GLR,
    FixedBudget as FixedBudget,
    GLRHeuristic as GLRHeuristic,
    MFHeuristic as MFHeuristic,
    Mixture as Mixture,
    PosteriorOracle as PosteriorOracle,
    Stop as Stop,
)
from ._numerics.randomness import Dice as Dice
from ._optimum.allocation import Allocation as Allocation, optimal_allocation as optimal_allocation
from ._optimum.dynamics import Trajectory as Trajectory, dynamics as dynamics
from ._plan import Plan as Plan, Shortfall as Shortfall, plan as plan
from ._problem.families import (
    Bernoulli as Bernoulli,
    Bounded as Bounded,
    Exponential as Exponential,
    Family as Family,
    Gaussian as Gaussian,
    NaturalFamily as NaturalFamily,
    Poisson as Poisson,
)
from ._problem.instance import Instance as Instance, Truth as Truth, make_instance as make_instance
from ._problem.models.base import Belief as Belief, Model as Model, Projection as Projection
from ._problem.pitfalls import (
    Comparison as Comparison,
    Cross as Cross,
    Either as Either,
    Overtake as Overtake,
    Pitfalls as Pitfalls,
    Together as Together,
)
from ._problem.problem import Problem as Problem
from ._problem.queries import (
    AllGood as AllGood,
    AnyBelow as AnyBelow,
    BeatsControl as BeatsControl,
    BestArm as BestArm,
    BestFeasible as BestFeasible,
    CheapestGood as CheapestGood,
    Pareto as Pareto,
    PriceFront as PriceFront,
    Query as Query,
    Ranking as Ranking,
    Threshold as Threshold,
    TopM as TopM,
)
from ._problem.random_instance import RandomInstance as RandomInstance
from ._problem.tally import Tally as Tally
from ._problem.view import Snapshot as Snapshot, View as View
from ._results.runs import Curves as Curves, Runs as Runs, load_runs as load_runs
from ._results.summary import Summary as Summary
from ._simulation.simulate import simulate as simulate
from ._simulation.worlds import World as World
from ._sweep.file import load_sweep as load_sweep
from ._sweep.grid import Sweep as Sweep
from ._sweep.report import compare as compare
from ._version import __version__ as __version__
