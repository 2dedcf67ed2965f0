"""Every model and query is held to one contract, against SciPy."""

import jax
import numpy as np
import pytest
from scipy import optimize, special

import cajax as cx
from cajax import kernels

pytestmark = pytest.mark.usefixtures("x64")

ARMS = 5
QUERIES = {"best-arm": cx.BestArm(), "top-2": cx.TopM(2), "top-4": cx.TopM(4), "threshold": cx.Threshold(0.45)}
KLS = {
    "gaussian": lambda p, q: (p - q) ** 2 / 2,
    "bernoulli": lambda p, q: special.rel_entr(p, q) + special.rel_entr(1 - p, 1 - q),
    "poisson": special.kl_div,
    "exponential": lambda p, q: p / q - 1 - np.log(p / q),
}
CASES = [(model, query) for model in [*KLS, "linear"] for query in QUERIES]


def arguments(model, query, seed):
    rng = np.random.default_rng(seed)
    given = {"family": model, "query": QUERIES[query], "costs": 10 ** rng.uniform(-1, 1, ARMS)}
    if model == "linear":
        given |= {"family": "gaussian", "features": rng.normal(size=(ARMS, 3)), "theta": rng.normal(size=3)}
    else:
        given["means"] = rng.uniform(0.1, 0.9, ARMS)
    if given["family"] == "gaussian":
        given["variances"] = rng.uniform(0.5, 2, ARMS)
    return given, rng.uniform(0.2, 5, ARMS)


@jax.jit
def formulas(problem, theta, weights):
    pitfall = kernels.detect(problem, theta, weights)
    return {
        "pitfall": pitfall,
        "rates": kernels.rates(problem, theta, weights),
        "hardest": kernels.hardest_instance(problem, theta, weights, pitfall),
        "divergences": kernels.divergences(problem, theta, weights, pitfall),
        "ids": kernels.ids_probabilities(problem, theta, weights, pitfall),
        "gradients": jax.grad(kernels.glr, (1, 2))(problem, theta, weights),
    }


def evaluate(given, weights):
    instance = cx.make_instance(**given)
    return instance, jax.device_get(formulas(instance.problem, instance.theta, weights))


def divergences(given, theta, other):
    features = given.get("features", np.eye(ARMS))
    return KLS[given["family"]](features @ theta, features @ other) / given.get("variances", 1)


def closest_wrong_point(given, instance, weights):
    """The least weighted KL to another answer, from the query's definition and a general solver."""
    features = given.get("features", np.eye(ARMS))
    inside = np.isin(np.arange(ARMS), instance.answer)
    if isinstance(given["query"], cx.Threshold):
        flips = [lambda t, i=i: (features[i] @ t - 0.45) * (-1 if inside[i] else 1) for i in range(ARMS)]
    else:
        pairs = [(i, j) for i in np.flatnonzero(inside) for j in np.flatnonzero(~inside)]
        flips = [lambda t, i=i, j=j: (features[j] - features[i]) @ t for i, j in pairs]
    return min(
        optimize.minimize(
            lambda t: weights @ divergences(given, instance.theta, t),
            instance.theta,
            constraints={"type": "ineq", "fun": flip},
            bounds=None if "features" in given else [(0.01, 0.99)] * ARMS,
            tol=1e-14,
        ).fun
        for flip in flips
    )


@pytest.mark.parametrize(("model", "query"), CASES)
def test_contract(model, query):
    for seed in range(3):
        given, weights = arguments(model, query, seed)
        instance, got = evaluate(given, weights)
        rate, row = got["rates"].min(), divergences(given, instance.theta, got["hardest"])

        # The hardest instance touches the pitfall, and nothing with another answer is closer.
        assert got["pitfall"].slack(instance.problem.model.means(got["hardest"])) == pytest.approx(0, abs=1e-9)
        assert weights @ row == pytest.approx(rate, rel=1e-7)
        assert closest_wrong_point(given, instance, weights) == pytest.approx(rate, rel=1e-4)

        # Equation (6), and Lemma 1 against automatic differentiation.
        chances = weights * row / given["costs"]
        np.testing.assert_allclose(got["ids"], chances / chances.sum(), rtol=1e-6, atol=1e-9)
        np.testing.assert_allclose([got["divergences"], got["gradients"][1]], [row, row], rtol=1e-6, atol=1e-11)
        nudge = 1e-6 * np.random.default_rng(0).normal(size=instance.theta.shape)
        up, down = (formulas(instance.problem, instance.theta + s * nudge, weights)["rates"].min() for s in (1, -1))
        assert (up - down) / 2 == pytest.approx(got["gradients"][0] @ nudge, rel=1e-4)

        # Homogeneous and concave in the weights.
        other = weights[::-1] ** 2
        scaled, far, middle = (evaluate(given, w)[1]["rates"] for w in (7 * weights, other, (weights + other) / 2))
        np.testing.assert_allclose(scaled, 7 * got["rates"], rtol=1e-7)
        assert (middle >= (got["rates"] + far) / 2 * (1 - 1e-7)).all()

        # Renumbering the arms, and changing the currency, change nothing.
        order = np.random.default_rng(seed).permutation(ARMS)
        moved = {key: given[key][order] for key in ("means", "features", "variances", "costs") if key in given}
        _, again = evaluate(given | moved | {"costs": 100 * moved["costs"]}, weights[order])
        np.testing.assert_allclose(np.sort(again["rates"]), np.sort(got["rates"]), rtol=1e-7)
        np.testing.assert_allclose(again["ids"], got["ids"][order], rtol=1e-6, atol=1e-9)
