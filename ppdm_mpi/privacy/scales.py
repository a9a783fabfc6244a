"""A column's centre and scale from noisy totals, when nothing is known of its units.

A histogram of signs and binary exponents gives a first guess, and clipped moments improve it. Zeros take no
part, so that a column which is mostly zero is scaled by its other values.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.numerics.arrays import Floats, Ints

#: Magnitudes from 2⁻⁴⁰ to 2⁴⁰ have a bin for each octave and sign. The end bins take all beyond.
_OCTAVES = np.arange(-40, 40)
BINS = 2 * len(_OCTAVES)
_BIN_MIDDLES = np.outer([1.5, -1.5], 2.0**_OCTAVES)

#: A peak this many noise deviations high appears by chance in about one empty histogram of a hundred.
_SIGNIFICANT = 4.0
#: Moments are taken of values clipped to this many scales, and (1, z, z² - 2) is then at most 3 long.
_CLIP = 2.0
MOMENT_LENGTH = 3.0


class Scales(NamedTuple):
    centre: Floats
    scale: Floats
    #: False where the noise hid the column's magnitude.
    found: NDArray[np.bool_]


def octave_bins(X: Floats) -> Ints:
    """Each value's bin, and -1 for a zero or a gap."""
    octave = np.clip(np.frexp(X)[1] - 1 - _OCTAVES[0], 0, len(_OCTAVES) - 1)
    return np.where(_counted(X), octave + len(_OCTAVES) * (X < 0), -1)


def first_guess(heights: Floats) -> Scales:
    """From histograms (p, BINS) in units of the noise's deviation: the moments near each one's peak."""
    heights = heights.reshape(len(heights), 2, -1)
    padded = np.pad(heights, ((0, 0), (0, 0), (1, 1)))
    evidence = np.maximum(heights, (padded[..., :-2] + heights + padded[..., 2:]) / np.sqrt(3))
    # Where a column's own evidence is weak, prefer the magnitudes of the other columns, and those near 1.
    prior = np.clip(evidence.sum(axis=0) / np.sqrt(len(heights)) - 2, 0, 2) - 0.05 * np.abs(_OCTAVES)
    guesses = []
    for own, score in zip(heights, evidence + prior, strict=True):
        sign, peak = np.unravel_index(score.argmax(), score.shape)
        weights = np.maximum(own - 2, 0) * (np.abs(np.arange(len(_OCTAVES)) - peak) <= 4)
        weights[sign, peak] += 1
        if weights[1 - sign].sum() <= 3:
            weights[1 - sign] = 0
        centre = np.average(_BIN_MIDDLES, weights=weights)
        spread = np.average(np.hypot(_BIN_MIDDLES - centre, _BIN_MIDDLES / 6), weights=weights)
        guesses.append((centre, 1.25 * spread))
    centres, scales = np.array(guesses).T
    return Scales(centres, scales, (evidence + np.maximum(prior, 0) / 2).max(axis=(1, 2)) > _SIGNIFICANT)


def standardised(X: Floats, centre: Floats, scale: Floats, limit: float) -> Floats:
    """(x - centre) / scale within ±limit, and 0 for a gap."""
    with np.errstate(over="ignore"):
        return np.nan_to_num(np.clip((X - centre) / scale, -limit, limit), copy=False)


def moment_terms(X: Floats, scales: Scales) -> Floats:
    """(1, z, z² - 2) for each value, and zeros for a zero or a gap: shape (n, 3p)."""
    z = standardised(X, scales.centre, scales.scale, _CLIP)
    return np.hstack([np.ones_like(z), z, z * z - 2]) * np.tile(_counted(X), 3)


class Moments(NamedTuple):
    """Each column's noisy mean and variance of z, with their standard error."""

    mean: Floats
    variance: Floats
    error: Floats
    #: Whether the column seems to have no zeros and no gaps.
    full: NDArray[np.bool_]

    @classmethod
    def of(cls, totals: Floats, noise: float, rows: float) -> Moments:
        """From the noisy totals of `moment_terms`."""
        counts, sums, squares = totals.reshape(3, -1)
        full = counts > rows - 2 * noise
        counts = np.where(full, rows, np.maximum(counts, noise))
        mean = np.clip(sums / counts, -_CLIP, _CLIP)
        return cls(mean, 2 + squares / counts - mean**2, noise / counts, full)


def refined(scales: Scales, moments: Moments) -> Scales:
    """Better scales. The noisier a column's moments are, the less it moves."""
    trust = 1 / (1 + (moments.error / 0.4) ** 2)
    variance = np.clip(moments.variance, np.clip(2 * moments.error, 1e-6, 1), _CLIP**2)
    centre = scales.centre + scales.scale * trust * moments.mean
    return Scales(centre, scales.scale * variance ** (trust / 2), scales.found)


def without_spread(
    scales: Scales, rounds: Sequence[Moments], bounded: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """The columns far from zero whose variance stayed in the noise, well below the 1 of a right scale."""
    last = rounds[-1]
    average = np.mean([moments.variance for moments in rounds], axis=0)
    hidden = (last.variance < 3 * last.error + 1e-3) & (average + 2 * last.error / len(rounds) ** 0.5 < 0.7)
    # Even in heavy noise, each round takes about a quarter off the scale of a column without spread.
    hidden &= scales.scale < np.where(bounded, 0.16, 0.32) * 0.75 ** len(rounds) * np.abs(scales.centre)
    # The non-zero values of a 0/1 column have no spread either, and nothing is wrong with that.
    return hidden & (last.full | (np.abs(scales.centre) > 4))


def _counted(X: Floats) -> NDArray[np.bool_]:
    return (X != 0) & ~np.isnan(X)
