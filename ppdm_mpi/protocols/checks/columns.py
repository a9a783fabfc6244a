"""Comparing a site's columns with the other sites': units, zeros and gaps.

All sites learn, for each column, the federation's number of values and of zeros, and the mean and
deviation of log|x|. A site takes its own part out of these totals and has the other sites' figures. On
the log scale a change of units is a shift, while long tails and single bad cells move little.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ppdm_mpi.data.cells import listing, quote
from ppdm_mpi.data.schema import Schema
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.maths.arrays import Floats, Ints
from ppdm_mpi.maths.metrics import ratio
from ppdm_mpi.maths.suspects import FEWEST_ROWS, sample_of
from ppdm_mpi.protocols.checks.own_rows import Suspicion

_SENTENCE = (
    "So that each site could check its columns, all sites learned each column's number of zeros, the mean "
    "and deviation of its magnitudes on a log scale, and how many sites lie well above or below the mean."
)
COUNTS = Release("zeros and gaps", _SENTENCE, optional=True)
MAGNITUDES = Release("column magnitudes", _SENTENCE, rows="min-rows", optional=True)

#: Units differ by at least this factor: pounds and kilograms by 2.2.
_LEAST_FACTOR = 1.8
#: A share of gaps or zeros is odd if it exceeds the other sites' by this much.
_EXCESS = 0.2


class Counts(NamedTuple):
    """By column, among the sampled rows."""

    rows: Ints
    present: Ints
    zeros: Ints
    #: The sites at which the column has too many different values to be a code or a grade.
    varied: Ints


class Spread(NamedTuple):
    rows: Ints
    mean: Floats
    deviation: Floats

    @classmethod
    def of(cls, count: Ints, powers: Floats) -> Spread:
        """From the sums of the values and of their squares."""
        mean, square = ratio(powers, count)
        return cls(count, mean, np.sqrt(np.maximum(square - mean**2, 0)))


async def compare_columns(fed: Federation, schema: Schema, table: Floats) -> list[list[Suspicion]]:
    """What is odd about this site's columns, by kind. `table` has a column for each of the file's."""
    numeric = np.array([column.categories is None for column in schema.columns])
    X = sample_of(table)
    present, zero = ~np.isnan(X), (X == 0) & numeric
    distinct = (np.diff(np.sort(X, axis=0), axis=0) > 0).sum(axis=0)
    own = np.array([np.full(len(numeric), len(X)), present.sum(0), zero.sum(0), distinct >= FEWEST_ROWS])
    total = await fed.sum_counts(COUNTS, own)
    here, everywhere, elsewhere = Counts(*own), Counts(*total), Counts(*(total - own))

    measured = numeric & (everywhere.present - everywhere.zeros >= max(fed.min_rows, FEWEST_ROWS))
    centre, scale = np.array([(column.fill[0], column.spread or 1.0) for column in schema.columns]).T
    logs = np.log(np.abs(np.where(present & ~zero & measured, X, 1.0)))
    standard = np.where(present & measured, (X - centre) / scale, 0.0)
    powers = np.array([[values.sum(axis=0), np.square(values).sum(axis=0)] for values in (logs, standard)])
    summed = await fed.sum(MAGNITUDES, powers)

    def spreads(counts: Counts, powers: Floats) -> tuple[Spread, Spread]:
        nonzero = Spread.of((counts.present - counts.zeros) * measured, powers[0])
        return nonzero, Spread.of(counts.present * measured, powers[1])

    own_logs, own_values = spreads(here, powers)
    other_logs, other_values = spreads(elsewhere, summed - powers)
    all_logs, all_values = spreads(everywhere, summed)
    # Zero is no plausible value of a varied column whose other values keep well away from it.
    pooled = all_logs.deviation
    tightest = np.fmin(pooled, np.where(other_logs.rows >= 3 * FEWEST_ROWS, other_logs.deviation, np.nan))
    zero_is_odd = (everywhere.varied > 0) & (everywhere.zeros > 0) & (tightest < 0.3)
    if coded := [schema.columns[j].name for j in np.flatnonzero(zero_is_odd & (pooled < 0.3))]:
        fed.site.announce(
            f"0 lies far from all other values of the column{'s' * (len(coded) > 1)} {listing(coded)}. If it "
            f"stands for a missing value, say so as in --missing {quote(f'{coded[0]}=0')}"
        )

    many_zeros = _exceeds(here.zeros, here.present, elsewhere.zeros, elsewhere.present)
    only_here = (here.zeros == here.present) | (elsewhere.zeros <= elsewhere.present / 100)
    many_zeros &= (everywhere.varied > 0) & (zero_is_odd | only_here)
    usual = await _with_most_sites(fed, [own_logs, own_values], [all_logs, all_values])
    far = _other_units(own_logs, other_logs) & ~usual[0] | _shifted(own_values, other_values) & ~usual[1]
    typical = np.exp(own_logs.mean - other_logs.mean)
    means = centre + scale * np.array([own_values.mean, other_values.mean])
    return [
        list(_zeros(schema, many_zeros, here, elsewhere)),
        list(_distances(schema, far & ~many_zeros, means, typical)),
        list(_gaps(schema, here, elsewhere)),
    ]


async def _with_most_sites(fed: Federation, own: list[Spread], whole: list[Spread]) -> np.ndarray:
    """Whether most sites lie well to the same side of the federation's mean as this one.

    Then one large site has drawn the mean away, and this site is not the odd one.
    """
    (count, mean, deviation), centre = np.array(own).swapaxes(0, 1), np.array([each.mean for each in whole])
    sides = np.array([mean - centre > deviation, centre - mean > deviation])
    *voters, sites = await fed.sum_counts(COUNTS, [*sides, count > 0])
    return (sides & (np.array(voters) > sites / 2)).any(axis=0)


def _other_units(own: Spread, others: Spread) -> np.ndarray:
    """Whether the magnitudes differ by a large factor, and by far more than this site's own vary.

    If half of the other rows were like this site's, the gap would be one of their deviations. Asking for
    more spares the sound sites when one has gone wrong.
    """
    gap = np.abs(own.mean - others.mean)
    least = np.maximum(others.deviation * np.maximum(1.25, _chance(own)), 2 * own.deviation)
    return _comparable(own, others) & (gap > np.maximum(least, np.log(_LEAST_FACTOR)))


def _shifted(own: Spread, others: Spread) -> np.ndarray:
    """Whether the values hardly overlap with the other sites', as after a change of sign or of origin."""
    gap = np.abs(own.mean - others.mean)
    return _comparable(own, others) & (gap > np.maximum(3 * others.deviation, 4 * own.deviation) + 1e-6)


def _comparable(own: Spread, others: Spread) -> np.ndarray:
    return (own.rows >= FEWEST_ROWS // 2) & (others.rows >= FEWEST_ROWS)


def _chance(own: Spread) -> Floats:
    """The most deviations by which the mean of so few rows strays by chance."""
    return 5 / np.sqrt(np.maximum(own.rows, 1))


def _exceeds(own: Ints, own_rows: Ints, others: Ints, other_rows: Ints) -> np.ndarray:
    """Whether this site's share is much larger than the other sites', and by more than chance."""
    excess, share = (
        ratio(own, own_rows) - ratio(others, other_rows),
        ratio(own + others, own_rows + other_rows),
    )
    error = np.sqrt(share * (1 - share) * (ratio(1, own_rows) + ratio(1, other_rows)))
    return excess > np.maximum(_EXCESS, 5 * error)


def _zeros(schema: Schema, odd: np.ndarray, here: Counts, elsewhere: Counts) -> Iterator[Suspicion]:
    own, others = ratio(here.zeros, here.present), ratio(elsewhere.zeros, elsewhere.present)
    for j in np.flatnonzero(odd):
        name = schema.columns[j].name
        yield Suspicion(
            f"column {quote(name)} is far from the federation's: it is 0 in {own[j]:.0%} of the rows here, "
            f"and in {others[j]:.0%} at the other sites. If 0 stands for a missing value, use "
            f"--missing {quote(f'{name}=0')}"
        )


def _distances(schema: Schema, far: np.ndarray, means: Floats, factors: Floats) -> Iterator[Suspicion]:
    for j in np.flatnonzero(far):
        factor = max(factors[j], 1 / factors[j])
        size = f", and typical values are {factor:.3g} times {'larger' if factors[j] > 1 else 'smaller'}"
        yield Suspicion(
            f"column {quote(schema.columns[j].name)} is far from the federation's: its mean is "
            f"{means[0, j]:.4g} here and {means[1, j]:.4g} at the other sites"
            f"{size if factor >= _LEAST_FACTOR else ''}. Check that all use the same units"
        )


def _gaps(schema: Schema, here: Counts, elsewhere: Counts) -> Iterator[Suspicion]:
    own, others = here.rows - here.present, elsewhere.rows - elsewhere.present
    for j in np.flatnonzero(_exceeds(own, here.rows, others, elsewhere.rows)):
        yield Suspicion(
            f"column {quote(schema.columns[j].name)} has many more gaps than elsewhere: it is missing in "
            f"{own[j] / here.rows[j]:.0%} of the rows here, and in {others[j] / elsewhere.rows[j]:.0%} at "
            "the other sites"
        )
