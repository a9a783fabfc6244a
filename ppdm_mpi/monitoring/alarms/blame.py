"""Which variables make a row unusual.

A variable's *gain* is the rise in log-density if it alone took its likeliest value, given the others. That
finds a single fault, even one whose value is normal in another regime. But when several variables are wrong,
a sound one that is tightly tied to them gains most. So the atoms are first blurred, which loosens those ties;
each variable gets a bounded say in which regime the row is in; and the distance from that regime counts too:

    blame_j = 5·log(1 + gain_j / 5) + ¼·(x_j - the regime's mean_j)² / the site's variance_j
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ppdm_mpi.monitoring.alarms.habits import Habits
from ppdm_mpi.monitoring.alarms.series import relative_squares
from ppdm_mpi.monitoring.atoms.mixture import Mixture, normalise
from ppdm_mpi.numerics.arrays import Floats

GAIN, DISTANCE = 5.0, 0.25  # the constants of the formula above
MOST_CULPRITS = 3


def gains(mixture: Mixture, Z: Floats, logs: Floats) -> Floats:
    """(variables, n), given log π + log f for each atom, (K, n)."""
    # Every atom gets a say, because a fault can carry a row into a regime that it is not in.
    repaired = normalise(logs[:, None, :] + mixture.family.gains(mixture.atoms, Z))[1]
    return np.maximum(repaired - normalise(logs)[1], 0.0)


class Blame:
    """The blame of one site's variables, under a continuous family."""

    def __init__(self, mixture: Mixture, habits: Habits) -> None:
        family, variance = mixture.family, habits.variance
        within = mixture.weights @ family.variances(mixture.atoms) * family.scale**2
        atoms = replace(mixture.atoms, means=_own_means(mixture, habits))
        self.habits = habits
        self.blurred = replace(mixture, atoms=atoms).widened(np.sqrt(variance * np.minimum(within, variance)))
        self.spreads = family.variances(self.blurred.atoms)[:, :, None]
        self.variance = (np.where(variance > 0, variance, within) / family.scale**2)[:, None]

    def __call__(self, X: Floats, squares: Floats | None, anchors: Floats) -> Floats:
        """(n, variables). `squares` (n, d) are the steps of `series.relative_squares`, if in time order.

        A drifting column is judged from its anchor (n, d), where it had drifted to before the alarms.
        It is blamed too for a jump away from there, and for leaving the room that it has.
        """
        habits, drifts = self.habits, np.flatnonzero(self.habits.drift)
        if not len(X):
            return np.empty((0, len(self.blurred.family.columns.starts)))
        if squares is None or not len(drifts):
            return np.concatenate(list(self.blurred.map(self._tile, X)))
        steady, extra, mean = X.copy(), np.zeros(X.shape), habits.mean[drifts]
        moved = X[:, drifts] - np.where(np.isnan(anchors[:, drifts]), mean, anchors[:, drifts])
        steady[:, drifts] = mean + moved
        jumps = np.minimum(squares[:, drifts], relative_squares(moved, habits.step[drifts])) / 2
        beyond = relative_squares(X[:, drifts] - mean, habits.room[drifts]) / 2
        extra[:, drifts] = np.nan_to_num(np.fmax(GAIN * np.log1p(jumps / GAIN), beyond))
        blame = np.concatenate(list(self.blurred.map(self._tile, steady)))
        return np.maximum(blame, self.blurred.family.columns.per_variable(extra))

    def _tile(self, Z: Floats) -> Floats:
        mixture = self.blurred
        family, means = mixture.family, mixture.atoms.means
        # Independent Cauchy densities choose the regime, so that the sound variables outvote the faulty ones.
        misfits = np.log1p((Z - means[:, :, None]) ** 2 / self.spreads) + np.log(self.spreads) / 2
        r = normalise(np.log(mixture.weights)[:, None] - np.nansum(misfits, axis=1))[0]
        gain = np.einsum("kn,kjn->nj", r, family.gains(mixture.atoms, Z))
        distances = np.nan_to_num((Z - means.T @ r) ** 2 / self.variance)
        return GAIN * np.log1p(gain / GAIN) + DISTANCE * family.columns.per_variable(distances.T)


def _own_means(mixture: Mixture, habits: Habits) -> Floats:
    """The atoms' means, moved to the site's own mean and drawn within its own spread.

    Shared atoms may lie to one side of a site's rows, or differ in a column that hardly moves there. No
    variable is to blame for that.
    """
    family, weights, means = mixture.family, mixture.weights, mixture.atoms.means
    centre, std = family.scaled(habits.mean[None])[:, 0], np.sqrt(habits.variance) / family.scale
    reach = std / np.sqrt(weights)[:, None]  # a regime further out would exceed the site's variance
    offsets = np.clip(means - weights @ means, -reach, reach)
    between = np.sqrt(weights @ offsets**2)
    offsets *= np.minimum(std / np.where(between > 0, between, 1.0), 1.0)
    return np.where(habits.longest_gap > 0, centre + offsets, means)


def culprits(blame: Floats) -> list[list[int]]:
    """For each row of blame, the variables with at least half the worst one's, worst first."""
    order = np.argsort(-blame, axis=1, kind="stable")[:, :MOST_CULPRITS]
    nats = np.take_along_axis(blame, order, axis=1)
    counts = (nats >= nats[:, :1] / 2).sum(axis=1)
    return [ranked[:count] for ranked, count in zip(order.tolist(), counts, strict=True)]
