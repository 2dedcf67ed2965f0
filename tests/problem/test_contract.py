"""Every model and query is held to one contract, against SciPy."""

import itertools

import jax
import numpy as np
import pytest
from families import KLS, NegativeBinomial
from scipy import optimize, special

import cajax as cx
from cajax import kernels

pytestmark = pytest.mark.usefixtures("x64")

ARMS, LEVEL, EPSILON = 4, 0.45, 0.15
QUERIES = {
    "best-arm": cx.BestArm(),
    "epsilon": cx.BestArm(EPSILON),
    "worst-3": cx.TopM(3, direction="min"),
    "threshold": cx.Threshold(LEVEL),
    "any-below": cx.AnyBelow(LEVEL),
    "ranking": cx.Ranking(),
    "all-good": cx.AllGood(EPSILON),
    "all-bad": cx.AllGood(EPSILON, direction="min"),
    "pareto": cx.Pareto(direction=["max", "min", "max"]),
}
LINKS = {None: lambda eta: eta, "logit": special.expit, "log": np.exp}
MODELS = {
    **{name: {"family": name} for name in ("gaussian", "bernoulli", "poisson", "exponential")},
    "own": {"family": NegativeBinomial()},
    "linear": {"family": "gaussian", "link": None},
    "transductive": {"family": "gaussian", "link": None},
    "logistic": {"family": "bernoulli", "link": "logit"},
    "log-poisson": {"family": "poisson", "link": "log"},
    "log-exponential": {"family": "exponential", "link": "log"},
}
# Queries only list pitfalls and models only project them, so each model meets each kind of pitfall, and
# each query meets a model, without the whole product.
CASES = [
    *itertools.product(["gaussian"], QUERIES),
    *itertools.product(["bernoulli", "linear"], ["epsilon", "threshold", "any-below", "all-good"]),
    *itertools.product(["poisson", "exponential", "own"], ["ranking", "all-bad"]),
    *itertools.product(["transductive", "logistic"], ["best-arm", "any-below"]),
    *[("log-poisson", "epsilon"), ("log-poisson", "threshold"), ("log-exponential", "worst-3")],
]


def arguments(model, query, seed):
    rng = np.random.default_rng(seed)
    given = MODELS[model] | {"query": QUERIES[query], "costs": 10 ** rng.uniform(-1, 1, ARMS)}
    if "link" in given:
        given |= {"features": rng.normal(size=(ARMS, 3)) + np.array([2, 0, 0]), "theta": rng.normal(size=3) / 2}
    else:
        given["means"] = rng.uniform(0.1, 0.9, (ARMS, 3) if query == "pareto" else ARMS)
    if model == "transductive":
        given["items"] = rng.normal(size=(3, 3))
    if given["family"] == "gaussian":
        given["variances"] = rng.uniform(0.5, 2, 3 if query == "pareto" else ARMS)
    return given, rng.uniform(0.2, 5, ARMS)


@jax.jit
def formulas(problem, theta, weights):
    pitfall = kernels.detect(problem, theta, weights)
    return {
        "rates": kernels.rates(problem, theta, weights),
        "hardest": kernels.hardest_instance(problem, theta, weights, pitfall),
        "divergences": kernels.divergences(problem, theta, weights, pitfall),
        "ids": kernels.ids_probabilities(problem, theta, weights, pitfall),
        "gradients": jax.grad(kernels.glr, (1, 2))(problem, theta, weights),
    }


def evaluate(given, weights):
    instance = cx.make_instance(**given)
    return instance, jax.device_get(formulas(instance.problem, instance.theta, weights))


def means_at(given, theta, rows="features"):
    return LINKS[given["link"]](given.get(rows, given["features"]) @ theta) if "link" in given else theta


def divergences(given, theta, other):
    kl = KLS[getattr(given["family"], "name", given["family"])]
    return (kl(means_at(given, theta), means_at(given, other)) / given.get("variances", 1)).reshape(ARMS, -1).sum(1)


def pieces(query, s):
    """From the query's definition: functions of the scores, all of whose entries are >= 0 where the answer
    at the scores `s` is wrong. A score is a mean, negated where smaller is better.
    """
    arms, level = range(len(s)), LEVEL * query.sign
    pairs = list(itertools.permutations(arms, 2))
    match query:
        case cx.BestArm():
            return [lambda t, j=j: t[j] - t[s.argmax()] - (query.epsilon or 0) for j in arms if j != s.argmax()]
        case cx.TopM():
            top = np.argsort(-s)[: query.m]
            return [lambda t, i=i, j=j: t[j] - t[i] for i, j in pairs if i in top and j not in top]
        case cx.Ranking():
            return [lambda t, i=i, j=j: t[j] - t[i] for i, j in pairs if s[i] > s[j]]
        case cx.AnyBelow() if (s < level).any():
            return [lambda t: t - level]
        case cx.Threshold() | cx.AnyBelow():
            return [lambda t, i=i: (level - t[i]) * np.sign(s[i] - level) for i in arms]
        case cx.AllGood():
            good = s >= s.max() - EPSILON
            falls = [lambda t, i=i, j=j: t[j] - t[i] - EPSILON for i, j in pairs if good[i]]
            return falls + [lambda t, i=i: t[i] + EPSILON - t for i in arms if not good[i]]
    front = [i for i in arms if not (s > s[i]).all(1).any()]
    cells = itertools.product(set(arms) - set(front), itertools.product(range(3), repeat=len(front)))
    escapes = [lambda t, i=i, cell=cell: t[i, list(cell)] - t[front, cell] for i, cell in cells]
    return escapes + [lambda t, i=i, j=j: t[j] - t[i] for i, j in itertools.permutations(front, 2)]


def wrongness(given, instance):
    """For each piece, a function of a flat theta."""

    def scores(theta):
        return given["query"].sign * means_at(given, theta.reshape(instance.theta.shape), "items")

    return [lambda t, piece=piece: piece(scores(t)) for piece in pieces(given["query"], scores(instance.theta))]


def closest_wrong_point(given, instance, weights):
    theta, edges = instance.theta, (1e-6, 1 - 1e-6 if given["family"] == "bernoulli" else 9)
    found = [
        optimize.minimize(
            lambda t: weights @ divergences(given, theta, t.reshape(theta.shape)),
            theta.ravel(),
            constraints={"type": "ineq", "fun": piece},
            bounds=[(-9, 9) if "link" in given or given["family"] == "gaussian" else edges] * theta.size,
            tol=1e-13,
        )
        for piece in wrongness(given, instance)
    ]
    return min(x.fun for x, piece in zip(found, wrongness(given, instance), strict=True) if np.min(piece(x.x)) > -1e-7)


@pytest.mark.parametrize(("model", "query"), CASES)
@pytest.mark.long
def test_contract(model, query):
    for seed in range(3):
        given, weights = arguments(model, query, seed)
        instance, got = evaluate(given, weights)
        rate, row = got["rates"].min(), divergences(given, instance.theta, got["hardest"])

        # The hardest instance is on the edge of the alternative set, and no point of that set is closer.
        assert max(np.min(piece(got["hardest"])) for piece in wrongness(given, instance)) == pytest.approx(0, abs=1e-7)
        assert weights @ row == pytest.approx(rate, rel=1e-6)
        assert closest_wrong_point(given, instance, weights) == pytest.approx(rate, rel=1e-4)

        # Equation (6), and Lemma 1 against automatic differentiation.
        chances = weights * row / given["costs"]
        np.testing.assert_allclose(got["ids"], chances / chances.sum(), rtol=1e-5, atol=1e-9)
        np.testing.assert_allclose([got["divergences"], got["gradients"][1]], [row, row], rtol=1e-5, atol=1e-9)
        nudge = 1e-5 * np.random.default_rng(0).normal(size=instance.theta.shape)
        up, down = (formulas(instance.problem, instance.theta + s * nudge, weights)["rates"].min() for s in (1, -1))
        assert (up - down) / 2 == pytest.approx((got["gradients"][0] * nudge).sum(), rel=1e-3)

        # Homogeneous and concave in the weights.
        other = weights[::-1] ** 2
        scaled, far, middle = (evaluate(given, w)[1]["rates"] for w in (7 * weights, other, (weights + other) / 2))
        np.testing.assert_allclose(scaled, 7 * got["rates"], rtol=1e-6)
        assert (middle >= (got["rates"] + far) / 2 * (1 - 1e-6)).all()

        # Renumbering the arms, and changing the currency, change nothing.
        order = np.random.default_rng(seed).permutation(ARMS)
        moved = {
            key: given[key][order]
            for key in ("means", "features", "variances", "costs")
            if len(given.get(key, ())) == ARMS
        }
        _, again = evaluate(given | moved | {"costs": 100 * moved["costs"]}, weights[order])
        np.testing.assert_allclose(np.sort(again["rates"]), np.sort(got["rates"]), rtol=1e-6)
        np.testing.assert_allclose(again["ids"], got["ids"][order], rtol=1e-5, atol=1e-9)


def test_scaling_all_costs_scales_only_the_optimal_rate():
    given, _ = arguments("gaussian", "all-good", 0)
    cheap, expensive = (
        cx.optimal_allocation(cx.make_instance(**given | {"costs": x * given["costs"]})) for x in (1, 50)
    )
    assert cheap.rate == pytest.approx(50 * expensive.rate, rel=1e-6)
    np.testing.assert_allclose(cheap.pull_shares, expensive.pull_shares, atol=1e-6)
