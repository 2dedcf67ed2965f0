"""PAN as a careful person would write it in Numba: one replicate at a time, one core, float64, no stopping rule.

The linear loop keeps `features @ covariance` by rank-one updates. The loops for independent arms keep each arm's
entropy and each pitfall's rate, and recompute only those that the last pull changed. The logistic loop ranks the
pitfalls by their quadratic approximation, and solves only the first. Each returns the mean final pull shares.
"""

import math

import numba
import numpy as np

jit = numba.njit(fastmath=True, error_model="numpy")
inline = numba.njit(fastmath=True, error_model="numpy", inline="always")
FAR = 1e300


@inline
def is_forced(n, arms):
    return int(math.sqrt(n // arms)) ** 2 == n // arms


@jit
def linear(rng, features, means, variances, costs, ridge, replicates, rounds):
    arms, d = features.shape
    shares, scale, sd = np.zeros(arms), 1 / (variances * costs), np.sqrt(variances)
    estimates, chances, gain = np.empty(arms), np.empty(arms), np.empty(d)
    for _ in range(replicates):
        spread, counts = features / ridge, np.zeros(arms)
        estimates[:] = 0
        for n in range(rounds):
            arm = n % arms
            if not is_forced(n, arms):
                leader, challenger, least = np.argmax(estimates), 0, FAR
                for k in range(arms):
                    variance = 0.0
                    for i in range(d):
                        variance += (features[leader, i] - features[k, i]) * (spread[leader, i] - spread[k, i])
                    gap = estimates[leader] - estimates[k]
                    if variance > 0 and gap * gap < least * variance:
                        challenger, least = k, gap * gap / variance
                total = 0.0
                for k in range(arms):
                    move = 0.0
                    for i in range(d):
                        move += features[k, i] * (spread[leader, i] - spread[challenger, i])
                    total += counts[k] * move * move * scale[k]
                    chances[k] = total
                point, arm = rng.random() * total, 0
                for k in range(arms - 1):
                    arm += chances[k] < point
            residual, variance = means[arm] + sd[arm] * rng.standard_normal() - estimates[arm], variances[arm]
            for i in range(d):
                gain[i] = spread[arm, i]
                variance += features[arm, i] * gain[i]
            for k in range(arms):
                covariance = 0.0
                for i in range(d):
                    covariance += features[k, i] * gain[i]
                covariance /= variance
                estimates[k] += covariance * residual
                for i in range(d):
                    spread[k, i] -= covariance * gain[i]
            counts[arm] += 1
        shares += counts / (rounds * replicates)
    return shares


@inline
def potential(mean, bernoulli):
    """The convex function whose Bregman divergence is the KL."""
    if not bernoulli:
        return mean * mean / 2
    return mean * math.log(mean) + (1 - mean) * math.log(1 - mean) if 0 < mean < 1 else 0.0


@inline
def pair_rate(i, j, estimates, weights, potentials, bernoulli):
    total = weights[i] + weights[j]
    meeting = (weights[i] * estimates[i] + weights[j] * estimates[j]) / total
    return weights[i] * potentials[i] + weights[j] * potentials[j] - total * potential(meeting, bernoulli)


@inline
def leader_chance(i, j, estimates, weights, potentials, costs, bernoulli):
    meeting = (weights[i] * estimates[i] + weights[j] * estimates[j]) / (weights[i] + weights[j])
    first, second = 1 / weights[i], 1 / weights[j]
    if bernoulli and estimates[i] - estimates[j] > 1e-7:
        on, off = math.log(meeting), math.log(1 - meeting)
        first = weights[i] * (potentials[i] - estimates[i] * on - (1 - estimates[i]) * off)
        second = weights[j] * (potentials[j] - estimates[j] * on - (1 - estimates[j]) * off)
    return first / costs[i] / (first / costs[i] + second / costs[j])


@jit
def independent(rng, bernoulli, means, variances, costs, replicates, rounds):
    arms = len(means)
    shares, sd = np.zeros(arms), np.sqrt(variances)
    for _ in range(replicates):
        counts, sums, estimates = np.zeros(arms), np.zeros(arms), np.zeros(arms)
        weights, potentials, rates = np.zeros(arms), np.zeros(arms), np.zeros(arms)
        leader, arm, stale = 0, 0, True
        for n in range(rounds):
            if is_forced(n, arms):
                arm, stale = n % arms, True
            else:
                if stale or arm == leader or estimates[arm] > estimates[leader]:
                    leader, stale = np.argmax(estimates), False
                    for k in range(arms):
                        rates[k] = pair_rate(leader, k, estimates, weights, potentials, bernoulli)
                    rates[leader] = FAR
                else:
                    rates[arm] = pair_rate(leader, arm, estimates, weights, potentials, bernoulli)
                challenger = np.argmin(rates)
                chance = leader_chance(leader, challenger, estimates, weights, potentials, costs, bernoulli)
                arm = leader if rng.random() < chance else challenger
            sums[arm] += (rng.random() < means[arm]) if bernoulli else means[arm] + sd[arm] * rng.standard_normal()
            counts[arm] += 1
            estimates[arm], weights[arm] = sums[arm] / counts[arm], counts[arm] / variances[arm]
            potentials[arm] = potential(estimates[arm], bernoulli)
        shares += counts / (rounds * replicates)
    return shares


@jit
def top(rng, m, means, variances, costs, replicates, rounds):
    """Gaussian arms. `order` has the leaders first, and `nearest` is each leader's place of least rate."""
    arms = len(means)
    shares, sd, rates, nearest = np.zeros(arms), np.sqrt(variances), np.empty((m, arms)), np.zeros(m, np.int64)
    for _ in range(replicates):
        counts, sums, estimates = np.zeros(arms), np.zeros(arms), np.zeros(arms)
        weights, potentials = np.zeros(arms), np.zeros(arms)
        order, place, stale = np.arange(arms), 0, True
        for n in range(rounds):
            if is_forced(n, arms):
                arm, stale = n % arms, True
            else:
                rows, places, changed = range(m), range(m, arms), range(place, place + 1)
                if stale:
                    order = np.argsort(-estimates)
                elif not keep_leaders_first(order, place, m, estimates):
                    rows, places = (changed, places) if place < m else (rows, changed)
                for i in rows:
                    for j in places:
                        rates[i, j] = pair_rate(order[i], order[j], estimates, weights, potentials, False)
                    if len(places) > 1 or nearest[i] == place:
                        nearest[i] = m + np.argmin(rates[i, m:])
                    elif rates[i, place] < rates[i, nearest[i]]:
                        nearest[i] = place
                row, stale = 0, False
                for i in range(m):
                    row = i if rates[i, nearest[i]] < rates[row, nearest[row]] else row
                chance = leader_chance(order[row], order[nearest[row]], estimates, weights, potentials, costs, False)
                place = row if rng.random() < chance else nearest[row]
                arm = order[place]
            sums[arm] += means[arm] + sd[arm] * rng.standard_normal()
            counts[arm] += 1
            estimates[arm], weights[arm] = sums[arm] / counts[arm], counts[arm] / variances[arm]
            potentials[arm] = potential(estimates[arm], False)
        shares += counts / (rounds * replicates)
    return shares


@inline
def keep_leaders_first(order, place, m, estimates):
    """Swap the arm at `place` with the nearest of the other side, if it has passed it."""
    sign, others = (1, range(m, len(order))) if place < m else (-1, range(m))
    rival = place
    for other in others:
        rival = other if sign * estimates[order[other]] > sign * estimates[order[rival]] else rival
    order[place], order[rival] = order[rival], order[place]
    return rival != place


@jit
def newton(columns, counts, targets, theta, inverse):
    """Move theta by one damped step toward these mean rewards, and fill in the inverse Hessian."""
    d, chances = len(theta), 1 / (1 + np.exp(-(theta @ columns)))
    curvatures = counts * chances * (1 - chances)
    for i in range(d):
        for j in range(i + 1):
            total = 0.0
            for k in range(len(counts)):
                total += curvatures[k] * columns[i, k] * columns[j, k]
            inverse[i, j] = inverse[j, i] = total
    for p in range(d):  # Gauss-Jordan, in place
        pivot, inverse[p, p] = 1 / inverse[p, p], 1.0
        for j in range(d):
            inverse[p, j] *= pivot
        for i in range(d):
            if i != p:
                factor, inverse[i, p] = inverse[i, p], 0.0
                for j in range(d):
                    inverse[i, j] -= factor * inverse[p, j]
    step = inverse @ (columns @ (counts * (targets - chances)))
    theta += step * min(2 / (1 + np.abs(step @ columns).max()), 1)


@jit
def logistic(rng, features, means, costs, replicates, rounds):
    arms, d = features.shape
    shares, columns, inverse = np.zeros(arms), np.ascontiguousarray(features.T), np.empty((d, d))
    for _ in range(replicates):
        counts, sums, theta = np.zeros(arms), np.zeros(arms), np.zeros(d)
        for n in range(rounds):
            arm = n % arms
            if n >= arms:  # one step from the last fit keeps up with one pull
                newton(columns, counts, np.minimum(np.maximum(sums, 0.05), counts - 0.05) / counts, theta, inverse)
            if not is_forced(n, arms):
                etas = theta @ columns
                leader, spread = np.argmax(etas), features @ inverse
                challenger, least = 0, FAR
                for k in range(arms):
                    variance = 0.0
                    for i in range(d):
                        variance += (features[leader, i] - features[k, i]) * (spread[leader, i] - spread[k, i])
                    if variance > 0 and (etas[leader] - etas[k]) ** 2 < least * variance:
                        challenger, least = k, (etas[leader] - etas[k]) ** 2 / variance
                contrast, fitted, hardest = (
                    features[leader] - features[challenger],
                    1 / (1 + np.exp(-etas)),
                    theta.copy(),
                )
                for step in range(2):
                    if step:
                        newton(columns, counts, fitted, hardest, inverse)
                    way = inverse @ contrast
                    hardest -= way * ((contrast @ hardest) / (contrast @ way))
                others = hardest @ columns
                kls = np.log((1 - fitted) * (1 + np.exp(others))) + fitted * (etas - others)
                chances = np.cumsum(counts * np.maximum(kls, 1e-300) / costs)
                arm = min(np.searchsorted(chances, rng.random() * chances[-1]), arms - 1)
            counts[arm] += 1
            sums[arm] += rng.random() < means[arm]
        shares += counts / (rounds * replicates)
    return shares


def run(instance, replicates, rounds):
    model, truth, rng = instance.problem.model, instance.truth, np.random.default_rng(0)
    means, costs = np.array(truth.means), np.array(truth.costs)
    if hasattr(model, "link"):
        return logistic(rng, model.features, means, costs, replicates, rounds)
    if hasattr(model, "features"):
        return linear(rng, model.features, means, model.variances, costs, 1e-3, replicates, rounds)
    if instance.problem.query.name == "top-m":
        return top(rng, instance.problem.query.m, means, model.variances, costs, replicates, rounds)
    return independent(rng, model.family.name == "bernoulli", means, model.variances, costs, replicates, rounds)
