"""Splitting and merging atoms: how a dictionary grows from one atom without ever starting from a row."""

from __future__ import annotations

import numpy as np

from ppdm_mpi.monitoring.atoms.family import Atoms
from ppdm_mpi.monitoring.atoms.mixture import Mixture, normalise
from ppdm_mpi.numerics.arrays import Floats, Ints


def split(mixture: Mixture, chosen: Ints, rng: np.random.Generator, widest: bool) -> Mixture:
    """Replace each chosen atom by its two halves."""
    left, right = mixture.family.split(mixture.atoms.take(chosen), rng, widest)
    halves = mixture.weights[chosen] / 2
    return _replaced(mixture, chosen, left + right, np.concatenate([halves, halves]))


def merge(mixture: Mixture, pairs: Ints, merged: Atoms) -> Mixture:
    """Replace each of the disjoint pairs (P, 2) by its merged atom."""
    return _replaced(mixture, pairs.ravel(), merged, mixture.weights[pairs].sum(axis=1))


def _replaced(mixture: Mixture, gone: Ints, atoms: Atoms, weights: Floats) -> Mixture:
    kept = np.setdiff1d(np.arange(len(mixture)), gone)
    return Mixture(
        mixture.family, mixture.atoms.take(kept) + atoms, np.append(mixture.weights[kept], weights)
    )


def likely_pairs(mixture: Mixture, totals: Floats) -> Ints:
    """(P, 2): each atom with the two others that would explain its rows best. It uses no weights."""
    fit = totals @ mixture.family.natural(mixture.atoms).T
    np.fill_diagonal(fit, -np.inf)
    partners = np.argsort(-fit, axis=1, kind="stable")[:, : min(2, len(mixture) - 1)]
    pairs = np.stack(np.broadcast_arrays(np.arange(len(mixture))[:, None], partners), axis=2)
    return np.unique(np.sort(pairs.reshape(-1, 2)), axis=0)


def merge_losses(mixture: Mixture, pairs: Ints, merged: Atoms, X: Floats) -> Floats:
    """(P,): the log-likelihood that the rows X would lose if one pair gave way to its merged atom."""
    K = len(mixture)
    both = Mixture(
        mixture.family, mixture.atoms + merged, np.append(mixture.weights, mixture.weights[pairs].sum(axis=1))
    )
    others = 1.0 - np.eye(K)[pairs].sum(axis=1)

    def work(Z: Floats) -> Floats:
        logs = both.joint(Z).log_densities
        r, log_density = normalise(logs[:K])
        return -np.log(others @ r + np.exp(np.clip(logs[K:] - log_density, -200.0, 200.0))).sum(axis=1)

    return sum(both.map(work, X), np.zeros(len(pairs)))


def cheapest(pairs: Ints, losses: Floats, count: int) -> Ints:
    """Of the `count` pairs that lose least, the indices of those that share no atom with a cheaper one."""
    chosen: list[int] = []
    for index in np.argsort(losses, kind="stable")[:count]:
        if not np.isin(pairs[index], pairs[chosen]).any():
            chosen.append(int(index))
    return np.array(chosen, dtype=np.int64)
