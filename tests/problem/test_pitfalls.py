"""Every kind of pitfall on every model, in random combinations, against SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from families import KLS, NegativeBinomial
from parts import ZeroSum
from scipy import optimize, special

import cajax as cx
from cajax._compiler.host import each_on_host

ARMS = 5
FEATURES = np.random.default_rng(0).normal(size=(ARMS, 3))
VARIANCES = np.linspace(0.5, 2, ARMS)
MODELS = {
    "gaussian": {"family": "gaussian", "arms": ARMS, "variances": VARIANCES},
    "bernoulli": {"family": "bernoulli", "arms": ARMS},
    "poisson": {"family": "poisson", "arms": ARMS},
    "exponential": {"family": "exponential", "arms": ARMS},
    "own-family": {"family": NegativeBinomial(), "arms": ARMS},
    "unknown-variance": {"family": "gaussian", "arms": ARMS, "variances": VARIANCES, "estimate_variances": True},
    "linear": {"family": "gaussian", "features": FEATURES, "variances": VARIANCES},
    "logistic": {"family": "bernoulli", "features": FEATURES, "link": "logit"},
    "log-link": {"family": "poisson", "features": FEATURES, "link": "log"},
    "waiting-times": {"family": "exponential", "features": FEATURES, "link": "log"},
}
CONVEX = "gaussian", "bernoulli", "poisson", "unknown-variance", "linear"
LINKED = "logistic", "log-link", "waiting-times"


def pairs(rng, shape, margins, leaders=None):
    """`margins` is their range. With so many `leaders`, a group shares its challenger, sign and margin."""
    challenger, members = rng.integers(0, ARMS, shape), (*shape[:-1], leaders) if leaders else shape
    leader = (challenger + rng.integers(1, ARMS, members)) % ARMS
    margin = None if margins is None else rng.uniform(*margins, shape)
    return cx.Overtake(challenger, leader, margin, rng.choice([-1, 1], shape), valid=rng.random(members) < 0.6)


def levels(rng, shape):
    sides = rng.random(shape) < 0.5
    return cx.Cross(rng.integers(0, ARMS, shape), rng.uniform(0.1, 0.9, shape), sides, valid=rng.random(shape) < 0.5)


def random_pitfalls(rng, model):
    """Lone comparisons; and compounds, some of whose groups happen to share no mean."""
    margins = (0, 0.3) if model in LINKED else (-0.3, 0.3)
    shared = margins if model in CONVEX else None
    kinds = [pairs(rng, (2,), margins), levels(rng, (1,))]
    kinds.append(cx.Together((pairs(rng, (2, 1, 1), shared, leaders=2), levels(rng, (1, 1)))))
    kinds.append(cx.Together((pairs(rng, (3, 2), shared), levels(rng, (1, 2)))))
    return cx.Either(kinds)


@each_on_host
def _solved(model, case):
    """Each pitfall's rate, and that of its hardest instance with its slack; and the rates' gradient in the weights."""
    theta, weights, pitfalls = case

    def rates(weights):
        belief, values = model.belief(theta, weights), model.values(theta)
        return pitfalls.flat(lambda kind: kind.rates(model.distances(belief, weights, kind), values), jnp.inf)

    def hardest(kind):
        found = model.project(model.belief(theta, weights), weights, kind)
        return found.divergences, kind.slack(model.values(found.theta))

    found, pull_back = jax.vjp(rates, weights)
    divergences, slacks = jax.lax.map(lambda i: pitfalls.pick(i).apply(hardest), jnp.arange(len(found)))
    return found, divergences, slacks, pull_back(1.0 * (found < jnp.inf))[0]


def solved(model, cases):
    results = _solved(model, jax.tree.map(lambda *each: np.stack(each, -1), *cases))
    return zip(*(np.moveaxis(each, -1, 0) for each in results), strict=True)


def constraints_of(pitfalls):
    """For each pitfall, its half-spaces of the means as `rows @ means <= bounds`; None if it is not valid."""
    for kind in pitfalls.kinds:
        for index in np.ndindex(kind.shape):
            rows, bounds = [], []
            for part in kind.comparisons:
                shape = kind.shape + (() if part is kind else part.shape[-2:])
                fields = {k: np.broadcast_to(x, shape)[index].ravel() for k, x in vars(part).items() if x is not None}
                for i in np.flatnonzero(fields["valid"]):
                    x, unit = {k: column[i] for k, column in fields.items()}, np.eye(ARMS)
                    side = x["sign"] if "sign" in x else 1 if x["above"] else -1
                    rows.append(side * (unit[x["arm"]] if "arm" in x else unit[x["leader"]] - unit[x["challenger"]]))
                    bounds.append(side * x["level"] if "arm" in x else -x.get("margin", 0))
            real = np.broadcast_to(kind.valid, kind.shape)[index]
            yield (np.reshape(rows, (-1, ARMS)), np.array(bounds)) if real else None


def least_by_scipy(given, theta, weights, rows, bounds):
    """By a local search; inf if none ends in the pitfall."""
    name, features = getattr(given["family"], "name", given["family"]), given.get("features")
    link = {"logit": special.expit, "log": lambda eta: np.exp(np.clip(eta, -40, 40)), None: lambda eta: eta}
    edges = None if features is not None or name == "gaussian" else (1e-12, 1 - 1e-12 if name == "bernoulli" else None)

    def means(x):
        return x if features is None else link[given.get("link")](features @ x)

    def cost(x):
        return np.minimum(KLS[name](means(theta), means(x)), 1e4) @ (weights / given.get("variances", 1))

    if not len(rows) or (rows @ means(theta) <= bounds).all():
        return 0
    if features is None and optimize.linprog(0 * theta, rows, bounds, bounds=edges or (None, None)).status:
        return np.inf
    inside = {"type": "ineq", "fun": lambda x: bounds - rows @ means(x)}
    options = {"constraints": inside, "bounds": edges and [edges] * ARMS, "options": {"ftol": 1e-13, "maxiter": 100}}
    starts = [theta, np.full_like(theta, 0.5), theta[::-1]]
    ends = (optimize.minimize(cost, start, method="SLSQP", **options) for start in starts)
    found = (end.fun for end in ends if inside["fun"](end.x).min() > -1e-9 and (end.success or "link" in given))
    return min(found, default=np.inf) if "link" in given else next(found, np.inf)


def random_case(rng, model):
    theta = rng.uniform(0.1, 0.9, ARMS) if "arms" in MODELS[model] else rng.normal(size=3) / 2
    if model in ("bernoulli", "poisson") and rng.random() < 0.5:  # averages tie, and lie on the edges
        theta = rng.integers(0, 3, ARMS) / 2
    return theta, 10 ** rng.uniform(-1, 1, ARMS), random_pitfalls(rng, model)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # SciPy's steps leave the family
@pytest.mark.parametrize(
    ("model", "seed", "size"),
    [
        *((model, 0, 12) for model in ("gaussian", "linear")),
        *((model, 0, 4) for model in ("bernoulli", "logistic")),
        *(pytest.param(model, 1, 60, marks=pytest.mark.long) for model in MODELS),
    ],
)
def test_rates_and_hardest_instances(model, seed, size):
    rng, given, compounds = np.random.default_rng(seed), MODELS[model], 0
    cases = [random_case(rng, model) for _ in range(size)]
    for (theta, weights, pitfalls), found in zip(cases, solved(cx.Problem(**given).model, cases), strict=True):
        rates, divergences, slacks, gradient = found
        expected = [
            least_by_scipy(given, theta, weights, *each) if each else np.inf for each in constraints_of(pitfalls)
        ]
        near = np.minimum(expected, rates) < 100  # further out, SciPy is lost
        np.testing.assert_allclose(rates[near], np.array(expected)[near], rtol=1e-5, atol=1e-7)
        assert not np.isnan(rates).any()
        outside = (rates > 1e-12) & near
        np.testing.assert_allclose(divergences[outside] @ weights, rates[outside], rtol=1e-6)
        assert (abs(slacks[outside]) < 1e-7).all()
        if (outside == ((rates > 1e-12) & (rates < np.inf))).all():  # Lemma 1
            np.testing.assert_allclose(gradient, divergences[outside].sum(0), rtol=1e-5, atol=1e-7)
        compounds += outside[-3:].sum()
    assert compounds > size


class Fixed(cx.Query):
    """The same pitfalls whatever the means."""

    given: cx.Pitfalls

    def answer(self, means, luck):
        return means[0] > means[1:].min()

    def pitfalls(self, answer, means):
        return self.given


REST = np.array([1, 2])
BOTH_PASS = {
    "of": cx.Together.of(cx.Overtake(1, 0), cx.Overtake(2, 0)),
    "groups": cx.Together(cx.Overtake(REST[:, None], 0)),
    "members": cx.Together(cx.Overtake(REST[None], 0)),
    "one-axis": cx.Together(cx.Overtake(REST, 0)),
    "mirrored": cx.Together(cx.Overtake(0, REST[None], sign=-1)),
    "twice": cx.Together([cx.Overtake(0, np.array([[1, 2, 1]]), sign=-1), cx.Overtake(1, 0)]),
    "nested": cx.Either((cx.Either((cx.Overtake(1, 0), cx.Together(cx.Overtake(REST, 0))), valid=np.arange(2) > 0),)),
}


@pytest.mark.parametrize("form", BOTH_PASS)
def test_two_arms_that_both_pass_a_third_have_the_rate_of_the_closed_form(form):
    """With w for the first arm and the rest split evenly, it is w (1 - w) / 2."""
    instance = cx.make_instance("gaussian", means=[1, 0, 0], variances=1, query=Fixed(BOTH_PASS[form]))
    best = cx.optimal_allocation(instance)
    assert best.rate <= 0.125 * (1 + 1e-9) and best.rate_upper >= 0.125 * (1 - 1e-9)
    assert best.rate == pytest.approx(0.125, rel=1e-3)


@pytest.mark.long
@pytest.mark.parametrize("features", [None, np.eye(8)], ids=["independent", "linear"])
@pytest.mark.parametrize(("precision", "orders"), [("float64", 9), ("float32", 5)])
def test_a_chain_is_isotonic_regression_however_unequal_the_weights(features, precision, orders):
    rng, arms = np.random.default_rng(0), np.arange(8)
    means, weights = rng.normal(size=(200, 8)), 10.0 ** rng.choice([0, orders / 2, orders], (200, 8))
    size = {"arms": 8} if features is None else {"features": features}
    weights[:, 3] *= features is not None  # an independent arm may have no pull at all
    problem = cx.Problem("gaussian", **size, variances=1, query=Fixed(cx.Together(cx.Overtake(arms[1:], arms[:-1]))))
    with jax.enable_x64(precision == "float64"):
        rates = jax.jit(jax.vmap(lambda *case: cx.kernels.glr(problem, *case)))(means, weights)
    for rate, own, counts in zip(np.asarray(rates), means, weights + 1e-30, strict=True):
        expected = counts @ (optimize.isotonic_regression(own, weights=counts).x - own) ** 2 / 2
        assert rate == pytest.approx(expected, rel=1e-6 if precision == "float64" else 0.02, abs=1e-5)


@pytest.mark.long
def test_the_rate_of_shared_means_has_a_gradient_in_the_means_and_the_margin(x64):
    def rate(numbers):
        shared = cx.Together.of(cx.Overtake(1, 0, numbers[3]), cx.Overtake(2, 0), cx.Cross(2, numbers[4], True))
        return cx.kernels.glr(cx.Problem("bernoulli", arms=3, query=Fixed(shared)), numbers[:3], jnp.array([2.0, 3, 5]))

    at, both = np.array([0.7, 0.3, 0.4, 0.1, 0.42]), jax.jit(jax.value_and_grad(rate))
    np.testing.assert_allclose(both(at)[1], optimize.approx_fprime(at, lambda x: both(x)[0]), rtol=1e-4)


def test_of_several_minima_the_least_is_taken():
    """A waiting time that has to come within a margin of another may stay short and bring that one down, or not."""
    rng, margin = np.random.default_rng(0), 1.0
    rises = cx.Together(cx.Overtake(0, REST[None], -margin))
    means = np.c_[10 ** rng.uniform(-3, -1, 200), rng.uniform(2, 30, (200, 2))]
    cases = [(own, 10 ** rng.uniform(-1, 1, 3), rises) for own in means]
    several = 0
    for (own, weights, _), (rates, *_) in zip(
        cases, solved(cx.Problem("exponential", arms=3).model, cases), strict=True
    ):
        heights = np.geomspace(own[0], own.max(), 100_000)[:, None]
        costs = KLS["exponential"](own, np.c_[heights, np.minimum(own[1:], heights + margin)]) @ weights
        several += np.sum(np.diff(np.sign(np.diff(costs))) > 0) > 1
        assert rates[0] == pytest.approx(costs.min(), rel=1e-4)
    assert several > 10


@pytest.mark.long
@pytest.mark.parametrize("model", ["logistic", *(pytest.param(name, marks=pytest.mark.long) for name in LINKED[1:])])
def test_under_a_link_a_margin_that_is_out_of_reach_is_far_or_impossible(model):
    """The second arm is the first again, the third is all but that, and the fourth has half its predictor."""
    given = MODELS[model] | {"features": np.array([[1, 0.5], [1, 0.5], [1, 0.5001], [0.5, 0.25], [0, 1]])}
    case = np.array([0.5, 0.2]), np.full(ARMS, 10.0), cx.Overtake(np.array([1, 2, 3]), 0, 0.3)
    ((rates, divergences, *_),) = solved(cx.Problem(**given).model, [case])
    assert rates[0] == rates[2] == np.inf and 100 < rates[1] < np.inf and np.isfinite(divergences[1]).all()


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("model", ["logistic", "log-link"])
@pytest.mark.parametrize("query", [cx.BestArm(0.05), cx.TopM(3, 0.05)], ids=["best-arm", "top-m"])
def test_an_epsilon_works_under_a_link(model, query):
    rng, statuses = np.random.default_rng(0), []
    for _ in range(4):
        given = MODELS[model] | {"features": rng.normal(size=(8, 3)), "theta": rng.normal(size=3)}
        runs = cx.simulate(cx.make_instance(**given, query=query), replicates=16, max_budget=1500)
        assert runs.correct[runs.status == "stopped"].all()
        statuses += runs.status.tolist()
    assert "failed" not in statuses and "stopped" in statuses


SHARED_MARGIN = cx.Together.of(cx.Overtake(1, 0, 0.1), cx.Overtake(2, 0))


@pytest.mark.parametrize(
    ("given", "pitfalls", "words"),
    [
        (MODELS["exponential"], SHARED_MARGIN, "shares means"),
        (MODELS["logistic"], SHARED_MARGIN, "takes no margin"),
        (MODELS["log-link"], cx.Overtake(1, 0, -0.1), "not convex"),
        ({"family": ZeroSum(cx.Gaussian(), np.ones(3))}, BOTH_PASS["of"], "ZeroSum cannot project"),
        (MODELS["gaussian"], cx.Overtake(np.arange(1, 6), 0), "compares mean 5"),
    ],
)
def test_what_a_model_cannot_solve_is_refused(given, pitfalls, words):
    with pytest.raises(cx.InputError, match=words):
        cx.Problem(**given, query=Fixed(pitfalls))


def test_a_masked_comparison_may_name_a_mean_that_does_not_exist():
    arms = np.arange(3)
    both = cx.Together.of(cx.Overtake(arms + 1, arms, valid=arms < 2), cx.Cross(arms, 3.0, above=False))
    problem = cx.Problem("gaussian", arms=3, variances=1, query=Fixed(both))
    np.testing.assert_allclose(cx.kernels.rates(problem, np.array([2.0, 1, 0]), np.ones(3)), [2.5, 6.5, np.inf], 1e-6)


def test_a_together_is_made_of_comparisons_alone():
    with pytest.raises(cx.InputError, match="Overtake and Cross"):
        cx.Together.of(cx.Overtake(1, 0), BOTH_PASS["of"])


def test_an_either_of_nothing_is_refused():
    with pytest.raises(cx.InputError, match="at least one array"):
        cx.Either([])


def test_other_pitfalls_do_not_inherit_a_union_bound():
    class Renamed(cx.BestArm):
        pass

    class Changed(cx.BestArm):
        def pitfalls(self, answer, means):
            return BOTH_PASS["of"]

    class Mixin:
        def pitfalls(self, answer, means):
            return BOTH_PASS["of"]

    class Mixed(Mixin, cx.BestArm):
        pass

    assert Mixed().union(9) == (1, 9)
    assert (Renamed().union(9), Renamed.union_is_directed) == ((8, 2), True)
    assert (Changed().union(9), Changed.union_is_directed) == ((1, 9), False)
