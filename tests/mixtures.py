"""Planted mixtures, and a naive MAP EM that shares no code with the product."""

from dataclasses import dataclass

import numpy as np
from scipy import stats
from scipy.optimize import linear_sum_assignment
from scipy.special import logsumexp

from ppdm_mpi.monitoring.atoms import FAMILIES, Columns, Mixture, Prior
from ppdm_mpi.monitoring.protocol import DictionarySettings, learn_dictionary
from tests.helpers import federate

KINDS = ("gaussian", "diagonal", "sparse", "poisson", "bernoulli", "categorical")
GAUSSIANS = KINDS[:3]


class Planted:
    """K atoms of one kind. A categorical row is the one-hot code of variables with three levels."""

    def __init__(self, kind, atoms=3, seed=0):
        self.kind, self.rng = kind, np.random.default_rng(seed)
        rng, d = self.rng, {"bernoulli": 24, "categorical": 36, "poisson": 8}.get(kind, 5)
        self.variable = np.arange(d) // (3 if kind == "categorical" else 1)
        if kind in GAUSSIANS:
            self.means = 4 * rng.standard_normal((atoms, d))
            self.roots = np.eye(d) * rng.uniform(0.6, 1.2, (atoms, 1, d))
            self.roots += (kind != "diagonal") * 0.5 * np.eye(d, k=1) * rng.standard_normal((atoms, d, d))
        elif kind == "poisson":
            self.means = rng.choice([1.0, 6, 20], (atoms, d))
        elif kind == "bernoulli":
            self.means = rng.choice([0.1, 0.9], (atoms, d))
        else:
            self.means = 0.08 + 0.76 * np.eye(3)[rng.integers(3, size=(atoms, d // 3))].reshape(atoms, d)

    def draw(self, rows, weights=None):
        k = self.rng.choice(len(self.means), rows, p=weights)
        means = self.means[k]
        if self.kind in GAUSSIANS:
            return means + np.einsum("nij,nj->ni", self.roots[k], self.rng.standard_normal(means.shape))
        if self.kind == "poisson":
            return self.rng.poisson(means).astype(float)
        if self.kind == "bernoulli":
            return (self.rng.random(means.shape) < means).astype(float)
        shares = means.reshape(rows, -1, 3)
        return np.eye(3)[(np.log(shares) + self.rng.gumbel(size=shares.shape)).argmax(2)].reshape(rows, -1)

    def sites(self, *sizes):
        """Each site's rows, and the weights behind them."""
        weights = self.rng.dirichlet(np.full(len(self.means), 2.0), len(sizes))
        return [self.draw(*site) for site in zip(sizes, weights, strict=True)], weights

    def family(self, parts, prior=None):
        X = np.vstack(parts)
        columns = Columns(len(X), not np.isnan(X).any(), np.nanmean(X, 0), np.nanstd(X, 0), self.variable)
        return FAMILIES[self.kind](columns, prior or Prior())

    def order(self, means):
        """For each planted atom, the nearest of these."""
        return linear_sum_assignment(np.linalg.norm(self.means[:, None] - means, axis=2))[1]

    def fit(self, parts, atoms=None, **options):
        return fit(parts, atoms, self.kind, self.variable, **options)


def fit(
    parts, atoms=None, family="gaussian", variable=None, compare=False, adapt=None, ordered=False, **terms
):
    """The dictionary, and each site's profile."""
    settings = DictionarySettings(atoms, family, adapt, compare, ordered=ordered)
    results = federate(
        len(parts),
        lambda fed: learn_dictionary(fed, parts[fed.site.index], settings, None, variable),
        **terms,
    )
    return results[0][0], [profile for _, profile in results]


@dataclass
class Naive:
    """MAP EM on pooled rows, atom by atom and in the data's own units."""

    kind: str
    variable: np.ndarray
    means: np.ndarray
    covariances: np.ndarray
    weights: np.ndarray  # (sites, K)
    prior: Prior = Prior()  # noqa: RUF009 - frozen

    def log_densities(self, X):
        """(n, K)."""
        columns = []
        for mean, covariance in zip(self.means, self.covariances, strict=True):
            if self.kind in GAUSSIANS:
                columns.append(stats.multivariate_normal(mean, covariance).logpdf(X))
            elif self.kind == "poisson":
                columns.append(stats.poisson(mean).logpmf(X).sum(1))
            else:
                groups = [self.variable == v for v in np.unique(self.variable)]
                chances = [X[:, g] @ mean[g] + (1 - X[:, g].sum(1)) * (1 - mean[g].sum()) for g in groups]
                columns.append(np.log(chances).sum(0))
        return np.column_stack(columns)

    def step(self, parts):
        X, prior, shares = np.vstack(parts), self.prior, []
        for site, part in enumerate(parts):
            logs = self.log_densities(part) + np.log(self.weights[site])
            shares.append(np.exp(logs - logsumexp(logs, axis=1, keepdims=True)))
            self.weights[site] = (shares[-1].sum(0) + prior.weights / logs.shape[1]) / (
                len(part) + prior.weights
            )
        overall, units = X.mean(0), np.outer(X.std(0), X.std(0))
        for k, r in enumerate(np.vstack(shares).T):
            if self.kind == "poisson":
                self.means[k] = (r @ X + prior.counts) / (r.sum() + prior.counts / overall)
            elif self.kind not in GAUSSIANS:
                levels = np.bincount(self.variable)[self.variable] + 1
                smoothed = (X.sum(0) + 0.5) / (len(X) + levels / 2)
                self.means[k] = (r @ X + prior.counts * smoothed) / (r.sum() + prior.counts)
            else:
                mean = self.means[k] = (r @ X + prior.mean * overall) / (r.sum() + prior.mean)
                scatter = (r * (X - mean).T) @ (X - mean) + prior.mean * np.outer(*[mean - overall] * 2)
                S = (scatter + prior.rows * prior.variance * np.diag(X.var(0))) / (r.sum() + prior.rows)
                if self.kind == "sparse":
                    S = naive_lasso(S / units, prior.sparsity / (r.sum() + prior.rows)) * units
                self.covariances[k] = np.diag(np.diag(S)) if self.kind == "diagonal" else S


def some_mixture(planted, parts, prior=None):
    """Three atoms that fit the rows poorly."""
    family = planted.family(parts, prior)
    shares = planted.rng.dirichlet(np.full(3, 0.2), sum(map(len, parts)))
    shares += 0.2 * np.eye(3)[np.linalg.norm(np.vstack(parts)[:, None] - planted.means, axis=2).argmin(1)]
    sums = shares.T @ np.nan_to_num(family.statistics(family.scaled(np.vstack(parts)))).T
    atoms = family.estimate(sums)
    return Mixture(family, atoms, np.array([0.5, 0.3, 0.2]))


def naive_twin(mixture, sites=1):
    family, atoms = mixture.family, mixture.atoms
    means = atoms.means * family.scale + family.centre
    covariances = family.covariances(atoms) * np.outer(family.scale, family.scale)
    weights = np.tile(mixture.weights, (sites, 1))
    return Naive(family.name, family.columns.variable, means, covariances, weights, family.prior)


def naive_lasso(S, penalty):
    """The graphical lasso's covariance, by ascent on one entry of the dual at a time."""
    W = S.copy()
    for _ in range(10_000):
        before = W.copy()
        for i, j in zip(*np.triu_indices(len(S), 1), strict=True):
            P = np.linalg.inv(W)
            best = W[i, j] + P[i, j] / (P[i, i] * P[j, j] - P[i, j] ** 2)
            W[i, j] = W[j, i] = np.clip(best, S[i, j] - penalty, S[i, j] + penalty)
        if np.abs(W - before).max() < 1e-14:
            return W
    raise AssertionError("the reference did not converge")
