"""Problems of every kind, as arguments of `make_instance`, and every built-in rule."""

from families import NegativeBinomial

import cajax as cx
from cajax._learning import rules

REQUIRED = dict.fromkeys([cx.SequentialHalvingFixed, cx.SuccessiveRejects, cx.ODLinBAIFixed], (200,))
REQUIRED[cx.SHRR] = (500.0,)
REQUIRED[cx.CostBlind] = (cx.PAN(),)
RULES = [kind(*REQUIRED.get(kind, ())) for kind in rules.RULES.values()]
BERNOULLI = {"family": "bernoulli", "means": [0.7, 0.6, 0.3, 0.1], "costs": [1, 3, 2, 1]}
GAUSSIAN = {"family": "gaussian", "variances": 1}
FEATURES = {"features": [[1, 0], [0, 1], [0.7, 0.7], [-1, 1]], "theta": [1, -0.5], "costs": [4, 1, 4, 2]}
FIDELITIES = GAUSSIAN | {"means": [[0.9, 1], [0.3, 0.2], [0.1, 0]], "bias_bounds": [0.2, 0], "costs": [1, 4]}
WIDE = {
    "epsilon": GAUSSIAN | {"means": [1, 0.99, 0.98], "costs": [20, 1, 20], "query": cx.BestArm(0.3)},
    "all-good": GAUSSIAN | {"means": [1, 0.9, 0.3, 0], "costs": [1, 2, 1, 4], "query": cx.AllGood(0.4)},
    "any-below": {"family": "bernoulli", "means": [0.1, 0.2, 0.6], "costs": [20, 1, 1], "query": cx.AnyBelow(0.35)},
    "pareto": GAUSSIAN | {"means": [[1, 0], [0, 1], [0.4, -0.6]], "costs": [1, 3, 2], "query": cx.Pareto()},
    "logistic": FEATURES | {"family": "bernoulli", "link": "logit"},
    "transductive": GAUSSIAN | FEATURES | {"items": [[2, 1], [1, 0], [0, 3]], "query": cx.Ranking(direction="min")},
    "own-family": {"family": NegativeBinomial(), "means": [4, 2.5, 1], "costs": [1, 3, 2]},
    "unknown-variance": GAUSSIAN | {"means": [1, 0.5, 0], "variances": [3, 1, 0.2], "estimate_variances": True},
}
