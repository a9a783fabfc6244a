"""How often a normal row is at least as surprising as a given one. Surprise is minus the log-density.

A site with 50 rows cannot see its own 1% quantile, so the estimate has three layers, each of which corrects
the one before as far as its rows allow:

1. Rows drawn from the site's density map surprise to a *level*, -log of the share of draws beyond it. Levels
   are exponentially distributed if the density is right, and they are comparable between sites.
2. The federation's counts of held-out rows beyond each of a fixed set of levels. Where these rows run out, a
   generalised Pareto law carries on from them.
3. The site's own counts.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ppdm_mpi.monitoring.atoms.mixture import Mixture, normalise
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.numerics.threads import map_tiles

Counts = Ints | Floats  # rows that an update has partly forgotten count as fractions

DRAWS = 10_000
DRAWN_LEVELS = np.linspace(0.0, 4.5, 19)  # about 100 draws lie beyond the last
LEVELS = np.append(0.0, 0.25 * 1.25 ** np.arange(70))  # real data reaches levels in the thousands
TIE = 1e-9  # surprises of discrete rows that differ by no more are equal but for rounding
PRIOR_ROWS = 50.0  # what one layer's estimate is worth against the next one's rows, at each level
#: What the federation's is worth against a site's own in time order. One odd block of time fills a tail,
#: so the federation's tail is mostly that of a few sites, and would blind the others.
FLEET_ROWS_IN_ORDER = 10.0
TAIL_SHARE, TAIL_ROWS = 0.5, 300  # the Pareto law is fitted to at most this share, and this many, of the rows


@dataclass(frozen=True)
class Levels:
    """The piecewise linear map from surprise to level. Its last piece goes on for ever."""

    surprises: Floats  # increasing
    levels: Floats

    @classmethod
    def drawn(cls, mixture: Mixture, rng: np.random.Generator) -> Levels:
        family = mixture.family
        counts = np.diff(np.rint(np.cumsum(mixture.weights) * DRAWS), prepend=0).astype(np.int64)
        Z = family.sample(mixture.atoms, counts, rng)
        tiles = map_tiles(lambda start, stop: mixture.judge(Z[:, start:stop])[1], DRAWS, mixture.tile_rows)
        drawn = np.sort(np.concatenate(list(tiles)))
        knots = drawn[(DRAWS * -np.expm1(-DRAWN_LEVELS)).astype(np.int64)]
        knots = knots[np.diff(knots, prepend=-np.inf) > TIE]
        levels = -np.log1p(-np.searchsorted(drawn, knots - TIE) / DRAWS)
        excess = drawn[drawn > knots[-1] + TIE] - knots[-1]
        reach = excess.mean() if len(excess) else 1.0
        return cls(np.append(knots, knots[-1] + reach), np.append(levels, levels[-1] + 1))

    def __call__(self, surprises: Floats) -> Floats:
        beyond = np.maximum(surprises - self.surprises[-1], 0.0) / (self.surprises[-1] - self.surprises[-2])
        return np.interp(surprises, self.surprises, self.levels) + beyond


def tail_counts(levels: Floats) -> Ints:
    """How many of these levels reach each of LEVELS."""
    bins = np.searchsorted(LEVELS, levels, side="right") - 1
    return np.cumsum(np.bincount(bins, minlength=len(LEVELS))[::-1])[::-1]


@dataclass(frozen=True)
class Calibration:
    """The maps from surprise to level, and from level to rarity: -log of the share of normal rows beyond it.

    Rows in any order have one signal, their level. Rows in time order have the three of `series`.
    """

    levels: Levels
    rarity: Floats  # (signals, len(LEVELS))

    @classmethod
    def from_counts(cls, levels: Levels, fleet: Counts, own: Counts) -> Calibration:
        """From the held-out rows that reach each of LEVELS, (signals, len(LEVELS))."""
        worth = PRIOR_ROWS if len(own) == 1 else FLEET_ROWS_IN_ORDER
        steps = [
            _corrected(_corrected(_pareto_steps(f), f, PRIOR_ROWS), o, worth)
            for f, o in zip(fleet, own, strict=True)
        ]
        return cls(levels, np.cumsum(np.pad(steps, ((0, 0), (1, 0))), axis=1))

    def level_passed_by(self, share: float) -> float:
        """The level beyond which this share of normal rows lie."""
        return float(np.interp(-np.log(share), self.rarity[0], LEVELS))

    def rarities(self, signals: Floats) -> Floats:
        """(signals, n), for the signals (signals, n)."""
        return np.array([np.interp(s, LEVELS, r) for s, r in zip(signals, self.rarity, strict=True)])


def _pareto_steps(counts: Counts) -> Floats:
    """The rise in rarity from each level to the next, with the law log(1 + ξ·excess/σ)/ξ fitted to the tail.

    It is the posterior mean over a grid, under a prior that favours a right density: ξ near 0 and σ near 1.
    """
    start = min(int((counts > min(TAIL_SHARE * counts[0], TAIL_ROWS)).sum()), len(LEVELS) - 2)
    shape, log_scale = np.geomspace(0.005, 3, 20)[:, None, None], np.linspace(-2, 5, 71)[:, None]
    steps = np.diff(np.log1p(shape * (LEVELS[start:] - LEVELS[start]) / np.exp(log_scale)) / shape)
    likelihood = np.log(-np.expm1(-steps)) @ -np.diff(counts[start:]) - steps @ counts[start + 1 :]
    prior = -np.log(shape[:, :, 0]) / 2 - 2 * np.abs(log_scale[:, 0])
    posterior = normalise((likelihood + prior).reshape(-1, 1))[0][:, 0]
    return np.append(np.diff(LEVELS)[:start], posterior @ steps.reshape(len(posterior), -1))


def _corrected(steps: Floats, counts: Counts, worth: float) -> Floats:
    """Weigh each step, as `worth` rows, against the share of counted rows that reach the next level."""
    with np.errstate(divide="ignore"):
        passing = np.logaddexp(np.log(counts[1:]), np.log(worth) - steps)
    return np.maximum(np.log(counts[:-1] + worth) - passing, 0.0)
