"""Means with a known shape, and the queries about prices and limits, against SciPy and against their definitions."""

import itertools

import numpy as np
import pytest
from scipy import optimize, special

import cajax as cx
from cajax._compiler.host import on_host

KLS = {
    "gaussian": lambda p, q: (p - q) ** 2 / 2,
    "bernoulli": lambda p, q: special.rel_entr(p, q) + special.rel_entr(1 - p, 1 - q),
    "poisson": special.kl_div,
}
PRICES = [3.0, 1, 4, 2]
SPOTS = np.array([[0, 0], [1, 0], [0.5, 1], [2, 2.0]])


def fidelities(rng):
    biases = np.array([0.08, 0.03, 0])
    means = rng.uniform(0.3, 0.7, (4, 1)) + biases * rng.uniform(-1, 1, (4, 3))
    bounds = [(k, k - k % 3 + 2, biases[k % 3]) for k in range(12)]
    return {"means": means, "bias_bounds": biases}, [*bounds, *((k, i, most) for i, k, most in bounds)]


def lipschitz(rng):
    distances = np.linalg.norm(SPOTS[:, None] - SPOTS, axis=-1)
    means = (rng.uniform(0.2, 0.75, 4) + 0.15 * distances).min(1) + 0.01 * rng.random(4)
    bounds = [(i, k, 0.16 * distances[i, k]) for i, k in itertools.permutations(range(4), 2)]
    return {"means": means, "positions": SPOTS, "lipschitz": 0.16}, bounds


def increasing(rng):
    return {"means": np.sort(rng.uniform(0.2, 0.8, 4)), "shape": "increasing"}, [(k, k + 1, 0) for k in range(3)]


def decreasing(rng):
    return {"means": np.sort(rng.uniform(0.2, 0.8, 4))[::-1], "shape": "decreasing"}, [(k + 1, k, 0) for k in range(3)]


def independent(rng):
    return {"means": rng.uniform(0.3, 0.7, 4)}, []


def nearest(family, means, weights, constraints):
    """The least weighted KL to means with x[i] - x[k] <= most for each (i, k, most). The index -1 stands for 0."""
    rows = np.zeros((len(constraints), len(means) + 1))
    for row, (i, k, _) in zip(rows, constraints, strict=True):
        row[i] += 1
        row[k] -= 1
    rows, most = rows[:, :-1], np.array([each[2] for each in constraints])
    ends = [{"gaussian": (-9, 9), "bernoulli": (1e-6, 1 - 1e-6), "poisson": (1e-6, 9)}[family]] * len(means)
    if not (start := optimize.linprog(0 * means, rows, most, bounds=ends)).success:
        return np.inf
    inside = {"type": "ineq", "fun": lambda x: most - rows @ x, "jac": lambda x: -rows}
    options = {"bounds": ends, "constraints": inside, "method": "SLSQP", "options": {"ftol": 1e-14, "maxiter": 500}}
    fits = [optimize.minimize(lambda x: weights @ KLS[family](means, x), x, **options) for x in (means, start.x)]
    return min(fit.fun for fit in fits if (most - rows @ fit.x).min() > -1e-8)


def ways_to_be_wrong(query, values):
    """From each query's definition: lists of (i, k, most) on the values, in which smaller is worse."""
    arms, best, prices = range(len(values)), values.argmax(), np.array(PRICES)
    margin = getattr(query, "epsilon", None) or 0

    def turns_good(arm):
        return [(k, arm, margin) for k in arms]

    if query.name == "best-arm":
        return [[(best, k, -margin)] for k in arms if k != best]
    if query.name == "top-m":
        order = np.argsort(-values)
        return [[(i, k, 0)] for i in order[: query.m] for k in order[query.m :]]
    if query.name == "threshold":
        return [[(k, -1, query.level) if values[k] > query.level else (-1, k, -query.level)] for k in arms]
    if query.name == "any-below":
        below = values.min() < query.level
        return [[(-1, k, -query.level) for k in arms]] if below else [[(k, -1, query.level)] for k in arms]
    good = np.flatnonzero(values >= values.max() - margin)
    if query.name == "all-good":
        falls = [[(i, k, -margin)] for i in good for k in arms if k != i]
        return falls + [turns_good(k) for k in arms if k not in good]
    if query.name == "cheapest-good":
        own = good[prices[good].argmin()]
        return [[(own, k, -margin)] for k in arms if k != own] + [
            turns_good(k) for k in arms if prices[k] < prices[own]
        ]
    if query.name == "price-front":
        cheaper = [np.flatnonzero(prices < price) for price in prices]
        front = [k for k in arms if (values[k] > values[cheaper[k]]).all()]
        rises = [[(i, k, 0) for i in cheaper[k]] for k in arms if k not in front]
        return [[(k, i, 0)] for k in front for i in cheaper[k]] + rises
    return [[(best, (best + 1) % 4, 0), (best, (best + 2) % 4, 0), (-1, (best + 3) % 4, -0.5)]]


class Tangled(cx.Query):
    def answer(self, means, luck):
        return means.argmax()

    def pitfalls(self, answer, means):
        passes = (cx.Overtake((answer + step) % 4, answer) for step in (1, 2))
        return cx.Together.of(*passes, cx.Cross((answer + 3) % 4, 0.5, False))


@on_host
def rates_and_gains(problem, theta, weights):
    view = cx.View.at(problem, theta, weights)
    return view.rates.min(), weights @ view.project(view.detect()).divergences


PRICED = cx.CheapestGood(0.1, prices=PRICES), cx.PriceFront(prices=PRICES)
CASES = [
    (fidelities, "gaussian", cx.BestArm()),
    (fidelities, "bernoulli", PRICED[0]),
    (lipschitz, "poisson", cx.BestArm(0.1)),
    (lipschitz, "gaussian", PRICED[1]),
    (increasing, "bernoulli", cx.Threshold(0.5)),
    (decreasing, "gaussian", cx.AnyBelow(0.45)),
    (lipschitz, "bernoulli", Tangled()),
    (independent, "bernoulli", PRICED[0]),
    (independent, "poisson", PRICED[1]),
]
QUERIES = cx.BestArm(0.05), cx.TopM(2), cx.Threshold(0.5), cx.AnyBelow(0.45), cx.AllGood(0.1), *PRICED, Tangled()
MORE = zip(itertools.product([fidelities, lipschitz, increasing], QUERIES), itertools.cycle(KLS))
CASES += [pytest.param(shape, family, query, marks=pytest.mark.long) for (shape, query), family in MORE]


@pytest.mark.parametrize(("shape", "family", "query"), CASES, ids=lambda x: getattr(x, "name", None))
def test_the_least_rate_is_scipys(shape, family, query):
    rng = np.random.default_rng(0)
    for _ in range(5):
        given, bounds = shape(rng)
        means = given.pop("means")
        problem = cx.Problem(family, arms=4, variances=1 if family == "gaussian" else None, query=query, **given)
        weights, items = 10 ** rng.uniform(-1, 1, means.size), [*np.arange(means.size).reshape(4, -1)[:, -1], -1]
        ways = ways_to_be_wrong(query, means.ravel()[items[:4]])
        pitfalls = [bounds + [(items[i], items[k], most) for i, k, most in way] for way in ways]
        expected = min(nearest(family, means.ravel(), weights, pitfall) for pitfall in pitfalls)
        rate, gains = rates_and_gains(problem, means.ravel(), weights)
        assert rate == pytest.approx(expected, rel=1e-4, abs=1e-9)
        assert rate == np.inf or gains == pytest.approx(rate, abs=1e-12)


@pytest.mark.parametrize("query", [cx.BestArm, cx.CheapestGood], ids=lambda query: query.name)
def test_smaller_is_better_mirrors_larger_is_better(query):
    given, weights = lipschitz(np.random.default_rng(1))[0], np.array([1.0, 2, 3, 4])
    means = given.pop("means")
    up, down = (
        cx.Problem("bernoulli", arms=4, costs=PRICES, query=query(0.05, direction=way), **given)
        for way in ("max", "min")
    )
    np.testing.assert_allclose(rates_and_gains(up, means, weights), rates_and_gains(down, 1 - means, weights))


def test_an_options_estimate_is_its_maximum_likelihood_under_the_bounds():
    model = cx.Problem("bernoulli", arms=2, bias_bounds=[0.1, 0.05, 0]).model
    counts, sums = np.array([200, 50, 10, 30, 0, 0]), np.array([160.0, 35, 3, 12, 0, 0])
    values = on_host(lambda model, tally: model.values(model.fit(tally).theta))(model, cx.Tally(counts, sums, 0.0))

    def misfit(truth):
        averages, biases = sums[:3] / counts[:3], np.array([0.1, 0.05, 0])
        return counts[:3] @ KLS["bernoulli"](averages, np.clip(averages, truth - biases, truth + biases))

    best = optimize.minimize_scalar(misfit, bounds=(0.1, 0.9), options={"xatol": 1e-9}).x
    np.testing.assert_allclose(values, [best, 0.4], rtol=1e-6)


def test_a_peak_has_only_its_neighbours_to_beat():
    means, costs = [0.5, 0.9, 0.95, 1.0, 0.8, 0.8], [1, 2, 3, 4, 5, 6]
    whole = cx.optimal_allocation(cx.make_instance("gaussian", means=means, variances=1, costs=costs, shape="unimodal"))
    three = cx.optimal_allocation(cx.make_instance("gaussian", means=means[2:5], variances=1, costs=costs[2:5]))
    assert whole.rate == pytest.approx(three.rate, rel=3e-4) and whole.spend_shares[[0, 1, 5]].sum() < 1e-3


def vector_ways(query, means):
    arms, objectives = means.shape
    margin = getattr(query, "epsilon", None) or 0
    if query.name == "pareto":
        front = [k for k in range(arms) if not (means > means[k]).all(1).any()]
        climbs = [
            [(i * objectives + o, k * objectives + o, -margin) for o in range(objectives)]
            for i, k in itertools.permutations(front, 2)
        ]
        cells = list(itertools.product(range(objectives), repeat=len(front)))
        return climbs + [
            [(i * objectives + o, k * objectives + o, -margin) for i, o in zip(front, cell, strict=True)]
            for k in set(range(arms)) - set(front)
            for cell in cells
        ]
    keeps = [[(k * objectives + o, -1, limit) for o, limit in enumerate(query.limits, 1)] for k in range(arms)]
    if not (feasible := (means[:, 1:] <= query.limits).all(1)).any():
        return keeps
    own = np.where(feasible, means[:, 0], -np.inf).argmax()
    rivals = [[(own * objectives, k * objectives, 0), *keeps[k]] for k in range(arms) if k != own]
    return rivals + [[(-1, index, -limit)] for index, _, limit in keeps[own]]


@pytest.mark.parametrize(
    ("family", "objectives", "query"),
    [
        ("bernoulli", 2, cx.Pareto()),
        ("gaussian", 2, cx.Pareto(epsilon=0.05)),
        ("gaussian", 3, cx.BestFeasible([0.5, 0.55])),
        pytest.param("bernoulli", 3, cx.Pareto(epsilon=0.05), marks=pytest.mark.long),
        pytest.param("bernoulli", 2, cx.BestFeasible(0.35), marks=pytest.mark.long),
    ],
    ids=lambda x: getattr(x, "name", None),
)
def test_vector_rewards_have_scipys_least_rate(family, objectives, query):
    rng, kinds = np.random.default_rng(0), set()
    for _ in range(12):
        means, weights = rng.uniform(0.2, 0.8, (4, objectives)), 10 ** rng.uniform(-1, 1, 4)
        variances = 10 ** rng.uniform(-1, 1, means.shape) if family == "gaussian" else None
        instance = cx.make_instance(family, means=means, variances=variances, query=query)
        precisions = (weights[:, None] / instance.problem.model.variances).ravel()
        expected = min(nearest(family, means.ravel(), precisions, way) for way in vector_ways(query, means))
        assert rates_and_gains(instance.problem, means, weights)[0] == pytest.approx(expected, rel=1e-4)
        kinds.add(len(instance.answer))
    assert len(kinds) > 1


def test_a_tolerance_lets_twins_on_the_front_be_decided_either_way():
    twins = cx.make_instance("gaussian", means=[[1, 0], [1, 0], [0, 1]], variances=1, query=cx.Pareto(epsilon=0.3))
    runs = cx.simulate(twins, replicates=64)
    assert (runs.status == "stopped").all() and runs.correct.all() and len(np.unique(runs.answers, axis=0)) == 3
    assert not twins.truth.accepts(np.array([True, True, False]))


FIDELITIES = {"family": "bernoulli", "means": [[0.7, 0.72], [0.5, 0.46]], "bias_bounds": [0.05, 0]}
LINE = {"family": "bernoulli", "means": [0.2, 0.5, 0.4]}


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (FIDELITIES | {"bias_bounds": [0.03, 0], "names": ["a", "b"]}, "b @ 0 is above arm b @ 1 by 0.04.* only 0.03"),
        (FIDELITIES | {"bias_bounds": [0, 0.05]}, "the last of bias_bounds"),
        (FIDELITIES | {"bias_bounds": [0.1, 0.05, 0]}, "2 options at 3 fidelities"),
        (FIDELITIES | {"costs": [1, 2, 3]}, "3 entries for 2 fidelities"),
        (FIDELITIES | {"family": "exponential"}, "a shape is for gaussian"),
        (FIDELITIES | {"shape": "increasing"}, "only one of"),
        (LINE | {"shape": "increasing", "query": cx.Threshold(0.3)}, "arm 1 is above arm 2 by 0.1"),
        (
            LINE | {"positions": [0, 1, 3], "lipschitz": 0.2},
            "arm 1 is above arm 0 by 0.3, where lipschitz allows only 0.2",
        ),
        (LINE | {"lipschitz": 1}, "go together"),
        (
            LINE | {"shape": "unimodal", "query": cx.BestArm(direction="min")},
            "arm 1 is worse than both arm 0 and arm 2",
        ),
        (LINE | {"shape": "unimodal", "query": cx.TopM(2)}, "for the best-arm query"),
        (LINE | {"shape": "incraesing"}, "did you mean 'increasing'"),
        (LINE | {"query": cx.PriceFront()}, "all the prices are equal"),
        (LINE | {"query": cx.CheapestGood(0.05, prices=[1, 2])}, "2 entries for 3 arms"),
        (LINE | {"query": cx.PriceFront(), "costs": lambda theta: 1 + theta}, "prices of its own"),
    ],
)
def test_what_does_not_fit_is_refused_with_its_cause(given, words):
    with pytest.raises(cx.InputError, match=words):
        cx.make_instance(**given)


def test_random_means_that_break_the_shape_are_refused():
    problem = cx.Problem("bernoulli", arms=2, shape="increasing", query=cx.Threshold(0.5))
    random = cx.RandomInstance(problem, lambda rng: [0.3 + rng.random() / 4, 0.54])
    with pytest.raises(cx.InputError, match=r"replicate \d+: the means break"):
        cx.simulate(random, max_budget=100)
