"""Instances from the literature, and a made-up pool. On the command line, `paper_hard` is `paper-hard`."""

import math
from collections.abc import Callable

import numpy as np

from cajax._problem.instance import Instance, make_instance


def paper_hard(dimension: int = 5, angle: float = 0.01) -> Instance:
    """Section 6, after Soare et al. (2014): the last arm is nearly the first, and arm 1 tells them apart.

    Args:
        dimension: d. The first d arms are the axes, and theta is twice the first.
        angle: between the last arm and the first, in radians.
    """
    axes = np.eye(dimension)
    features = np.vstack([axes, math.cos(angle) * axes[0] + math.sin(angle) * axes[1]])
    return make_instance("gaussian", features=features, theta=2 * axes[0], variances=1)


def paper_cost_trap(price: float = 100) -> Instance:
    """Appendix G: arm 2 is 25 times less noisy than its twin, arm 3, and `price` times costlier.

    Args:
        price: that of arm 2. All the others cost 1.
    """
    return make_instance(
        "gaussian",
        features=[[1, 0, 0], [1, 0.5, 0], [0, 1, 0], [0, 1, 0], [0, 0, 1], [0, 0, -1]],
        theta=[1, -0.02, 0],
        variances=[1, 1, 0.04, 1, 1, 1],
        costs=[1, 1, price, 1, 1, 1],
    )


def paper_equal_costs() -> Instance:
    """Appendix G with every cost 1."""
    return paper_cost_trap(price=1)


def paper_f1(arms: int = 10) -> Instance:
    """Appendix F.1 with C = 1, epsilon = 0.1 and alpha = 0.5: all arms but two are distractors.

    Args:
        arms: their number, K.
    """
    features = [[1, 0], [1, 0.1]] + [[0.5, 0]] * (arms - 2)
    return make_instance("gaussian", features=features, theta=[1, -1], variances=1)


def paper_f2(length: float = 5) -> Instance:
    """Appendix F.2: the two worst arms are the most informative.

    Args:
        length: how far out those two lie.
    """
    features = [[1, 0], [0, 1], [length, 0], [1, length]]
    return make_instance("gaussian", features=features, theta=[-1, -2], variances=1)


def gk_mu1() -> Instance:
    """The first instance of Garivier and Kaufmann (2016)."""
    return make_instance("bernoulli", means=[0.5, 0.45, 0.43, 0.4])


def gk_mu2() -> Instance:
    """The second instance of Garivier and Kaufmann (2016)."""
    return make_instance("bernoulli", means=[0.3, 0.21, 0.2, 0.19, 0.18])


def kanarios() -> Instance:
    """Kanarios, Zhang and Ying (2024): three Gaussian arms whose costs differ a hundredfold."""
    return make_instance("gaussian", means=[1.5, 1, 0.5], variances=1, costs=[1, 0.1, 0.01])


def poiani_4x5() -> Instance:
    """Poiani et al. (2024): four options at five fidelities, where the best mix of fidelities differs for each."""
    means = [
        [0.9465, 0.7727, 0.8813, 0.8284, 0.8494],
        [0.8526, 0.8708, 0.8516, 0.8374, 0.8402],
        [0.8162, 0.905, 0.821, 0.8354, 0.8496],
        [0.9099, 1.0594, 1.0084, 0.9746, 0.9857],
    ]
    biases, costs = [0.1, 0.08, 0.05, 0.025, 0], [0.05, 0.1, 0.2, 0.4, 5]
    return make_instance("gaussian", means=means, variances=0.01, bias_bounds=biases, costs=costs)


def poiani_5x2() -> Instance:
    """Poiani et al. (2024): the cheap fidelity rules out the four worse options, but says nothing for the best."""
    means = [[0.4, 0.5]] * 4 + [[0.5, 0.6]]
    return make_instance("gaussian", means=means, variances=0.01, bias_bounds=[0.1, 0], costs=[0.5, 5])


def made_up_pool() -> Instance:
    """Eight imaginary models on 400 imaginary questions. Every score and cost is made up, by a fixed random draw.

    A model solves a question if its skill beats the question's difficulty and some luck. Hard questions cost more.
    Its scope is "pool", since 400 questions are too few to tell the best two apart on others like them.
    """
    rng, names = np.random.RandomState(0), [f"made-up-{letter}" for letter in "abcdefgh"]  # that stream never changes
    skills, prices = np.array([[-0.9, -0.3, 0.1, 0.4, 0.2, 1.5, 0.6, 1.0], [0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.8]])
    difficulties = 1.5 * rng.normal(size=400)
    scores = skills[:, None] > difficulties + rng.normal(size=(8, 400))
    costs = prices[:, None] * np.exp(0.2 * difficulties + 0.3 * rng.normal(size=(8, 400)))
    return make_instance("bounded", scores=scores.astype(float), costs=costs.round(4), names=names, scope="pool")


_ALL = (
    paper_hard,
    paper_equal_costs,
    paper_cost_trap,
    paper_f1,
    paper_f2,
    gk_mu1,
    gk_mu2,
    kanarios,
    poiani_4x5,
    poiani_5x2,
    made_up_pool,
)
BY_NAME: dict[str, Callable[[], Instance]] = {make.__name__.replace("_", "-"): make for make in _ALL}
