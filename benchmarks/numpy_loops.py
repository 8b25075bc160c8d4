"""The version-space methods as plain float64 NumPy loops: the peers, and the tests' reference.

Each takes the matrix Q of `signed_gram` and returns alpha. They share no code with the library.
"""

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import linprog
from scipy.special import softmax


def rbf(X, Z, gamma):
    X, Z = np.asarray(X, float), np.asarray(Z, float)
    return np.exp(gamma * (2 * X @ Z.T - (X * X).sum(1)[:, None] - (Z * Z).sum(1)))


def signed_gram(K, y, ridge, bias=1.0):
    Q = (K + bias) * np.outer(y, y)
    Q[np.diag_indices_from(Q)] += ridge
    return Q


def _normals(Q):
    q = np.sqrt(np.diag(Q))
    return Q / np.outer(q, q), q


def unit(Q, alpha):
    return alpha / np.sqrt(alpha @ Q @ alpha)


def angle(Q, first, second):
    """In degrees, between two hyperplanes."""
    gap = unit(Q, first) - unit(Q, second)
    return np.degrees(2 * np.arcsin(np.sqrt(max(gap @ Q @ gap, 0)) / 2))


def perceptron(Q, order=None, margin=0.0, soft=False, epochs=10**6, watch=None):
    """`watch` sees alpha and the margins after each row is presented."""
    alpha, s, W, q = np.zeros(len(Q)), np.zeros(len(Q)), 0.0, np.sqrt(np.diag(Q))
    for epoch in range(epochs):
        clean = True
        for i in range(len(Q)) if order is None else order:
            if s[i] <= ((1 - 0.1 * epoch) * q[i] * np.sqrt(W) if soft else margin):
                W += 2 * s[i] + Q[i, i]
                alpha[i] += 1
                s += Q[i]
                clean = False
            if watch:
                watch(alpha, s)
        if clean:
            break
    return alpha


def competitive_perceptron(Q):
    alpha, s, q = np.zeros(len(Q)), np.zeros(len(Q)), np.sqrt(np.diag(Q))
    while s[i := np.argmin(s / q)] <= 0:
        alpha[i] += 1
        s += Q[i]
    return alpha


def bayes_perceptron(Q, rng, runs=10, soft=False):
    orders = (rng.permutation(len(Q)) for _ in range(runs))
    return np.mean([unit(Q, perceptron(Q, order, soft=soft)) for order in orders], axis=0)


def direct_svm(Q):
    return unit(Q, cho_solve(cho_factor(Q), np.sqrt(np.diag(Q))))


def direct_bayes_point(Q):
    inverse = np.linalg.inv(Q)
    return unit(Q, inverse @ np.diag(inverse) ** -0.5)


def sparse_svm(Q, C):
    """By SciPy's simplex method."""
    n = len(Q)
    blocks = [Q, -Q] + [np.eye(n)] * bool(np.inf > C)
    cost = np.repeat([1.0, 1.0, C][: len(blocks)], n)
    x = linprog(cost, -np.hstack(blocks), -np.ones(n), method="highs-ds").x
    return x[:n] - x[n : 2 * n]


def analytic_center(Q):
    (N, q), n = _normals(Q), len(Q)

    def objective(beta):
        return beta @ N @ beta / 2 - np.log(beta).sum()

    beta = np.full(n, np.sqrt(n / N.sum()))
    for _ in range(100):
        residual = 1 - beta * (N @ beta)
        if np.abs(residual).max() <= 1e-8:
            break
        z = cho_solve(cho_factor(N * np.outer(beta, beta) + np.eye(n)), residual)
        t, gain = 1.0, residual @ z
        if gain > 1 / 16:
            t, before = 0.99 / max(0.99, -z.min()), objective(beta)
            while objective(beta * (1 + t * z)) > before - t * gain / 4:
                t /= 2
        beta *= 1 + t * z
    return beta / np.sqrt(n) / q


def balancing_board(Q, tol=1e-6):
    (N, q), n = _normals(Q), len(Q)
    sines = np.sqrt(1 - np.minimum(N * N, 1)) * (1 - np.eye(n))
    axes = np.linalg.solve(N, sines)
    sigma = (sines * axes).sum(axis=0) ** -0.5
    axes *= sigma

    def tilt(beta):
        d = N @ beta
        g = d @ axes
        delta = g * g - (1 - d * d) * sigma**2
        if min(d.min(), g.min(), delta.min()) <= 0:
            return None
        logs = np.log(d * np.sqrt(1 - sigma**2)) + (n - 2) * np.log(sigma)
        p = softmax(logs - (n - 1) / 2 * np.log(delta))
        h = p * sigma**2 / delta
        return axes @ (p * g / delta) - (h.sum() + 1) * beta + h * d

    beta, rate = analytic_center(Q) * q, 0.5
    e = tilt(beta)
    for _ in range(2000):
        if e @ N @ e < tol**2:
            break
        moved = unit(N, beta + rate * e)
        new = tilt(moved)
        rate = rate / 2 if new is None or new @ N @ e < 0 else min(1, 1.1 * rate)
        if new is not None:
            beta, e = moved, new
    return beta / q


def p_center(Q, exact=True, tol=1e-4, iterations=2000):
    (N, q), n = _normals(Q), len(Q)
    beta = analytic_center(Q) * q * (1 if exact else 0.5)
    for _ in range(iterations):
        d = N @ beta
        rates = N / d
        low, high = rates.min(axis=1), rates.max(axis=1)
        if exact:
            rho = np.sqrt(np.maximum(1 - d * d, 1e-12))
            z = (np.arctan((low - d) / rho) + np.arctan((high - d) / rho)) / 2 / rho
            e = (z - (z @ d) * beta) / n
        else:
            W = beta @ d
            b = np.sqrt(d * d + 1 - W)
            z = 1 / np.maximum(-low, 1 / (b - d)) - 1 / np.maximum(high, 1 / (b + d))
            e = (z / 2 + (0.5 / np.sqrt(W) - 1) * beta) / (n + 1)
        length = np.sqrt(max(e @ N @ e, 0))
        if n * length < tol:
            break
        beta = unit(N, beta * np.cos(length) + e * np.sin(length) / length) if exact else beta + e
    return unit(N, beta) / q


def billiard(Q, rng, flights=256):
    """One ball on the unit sphere, with a new direction for each of `flights` quarter turns."""
    N, q = _normals(Q)
    values, vectors = np.linalg.eigh(N)
    kept = values > len(Q) * np.finfo(float).eps * values[-1]
    U = np.ascontiguousarray(vectors[:, kept] * np.sqrt(values[kept]))
    w, total = U.T @ (analytic_center(Q) * q), 0.0
    for _ in range(flights):
        w /= np.linalg.norm(w)
        v = rng.normal(size=len(w))
        v -= (v @ w) * w
        v /= np.linalg.norm(v)
        d, nu, left = U @ w, U @ v, rng.uniform(np.pi / 4, 3 * np.pi / 4)
        while left > 0:
            gap = np.maximum(d, 1e-20)
            j = np.argmax(-nu / gap)
            t = min(np.arctan2(gap[j], -nu[j]), left)
            cos, sin, left = np.cos(t), np.sin(t), left - t
            total = total + w * sin + v * (1 - cos)
            w, v, d, nu = (
                w * cos + v * sin,
                v * cos - w * sin,
                d * cos + nu * sin,
                nu * cos - d * sin,
            )
            if left > 0:
                v, nu = v - 2 * nu[j] * U[j], nu - 2 * nu[j] * N[j]
    return unit(N, U @ (total / values[kept])) / q
