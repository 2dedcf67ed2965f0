"""One-parameter exponential families of rewards, each described by its mean."""

from cajax._problem.families.base import Family
from cajax._problem.families.builtin import Bernoulli, Bounded, Exponential, Gaussian, Poisson
from cajax._problem.families.natural import NaturalFamily

FAMILIES: dict[str, type[Family]] = {kind.name: kind for kind in (Gaussian, Bernoulli, Poisson, Exponential, Bounded)}
