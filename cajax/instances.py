"""Instances from the literature. On the command line, `paper_hard` is `paper-hard`."""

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
    """Appendix G: arm 2 is 25 times less noisy than its twin, arm 3, and `price` times dearer.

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


_ALL = paper_hard, paper_equal_costs, paper_cost_trap, paper_f1, paper_f2, gk_mu1, gk_mu2, kanarios
BY_NAME: dict[str, Callable[[], Instance]] = {make.__name__.replace("_", "-"): make for make in _ALL}
