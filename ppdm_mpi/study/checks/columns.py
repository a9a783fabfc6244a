"""Comparing a site's columns with the other sites': units, zeros and gaps.

All sites learn, for each column, the federation's number of gaps and of zeros, and the mean and deviation of
x and of log|x|, overall and within sites. A site takes its own part out of these totals and has the other
sites' figures. On the log scale a change of units is a shift, while long tails and single bad cells move
little. Zeros, gaps or values that are too few to hide in a total are left out of it: see `limits`.

Sites may differ in truth, and then they differ in many columns. So the more a site is like the others in its
other columns, the less evidence it takes to stop a run over one of them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ppdm_mpi.data.cells import listing, quote
from ppdm_mpi.data.column import Column
from ppdm_mpi.data.suspects import FEWEST_ROWS
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.outcomes.confusion import ratio
from ppdm_mpi.privacy import limits
from ppdm_mpi.privacy.limits import count_unusual
from ppdm_mpi.study.checks.findings import Kind, Suspicion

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
    """By column, among the sampled rows that may be summed."""

    rows: Ints
    gaps: Ints
    zeros: Ints
    #: The values that are measured, and those of them that are not zero.
    values: Ints
    nonzero: Ints
    #: The sites at which the column has too many different values to be a code or a grade.
    varied: Ints


class Spread(NamedTuple):
    rows: Ints
    mean: Floats
    deviation: Floats
    #: The deviation from each site's own mean.
    within: Floats

    @classmethod
    def of(cls, count: Ints, sums: Floats) -> Spread:
        """From the sums of the values, of their squares, and of their squares about their site's mean."""
        mean, square, within = ratio(sums, count)
        return cls(count, mean, np.sqrt(np.maximum(square - mean**2, 0)), np.sqrt(np.maximum(within, 0)))


async def compare_columns(
    fed: Federation, columns: Sequence[Column], X: Floats
) -> tuple[list[Suspicion], Floats]:
    """What is odd about this site's columns, and for each how unlike the other sites its other columns are.

    X is a sample of the rows, with a column for each of the file's.
    """
    numeric = np.array([column.is_measured for column in columns])
    present, zero = ~np.isnan(X), (X == 0) & numeric
    unusual = count_unusual(X, np.arange(X.shape[1]), limits.fewest_rows(fed))
    groups = np.array([(~present).sum(axis=0), zero.sum(axis=0), *unusual[1:]])
    gaps, zeros, nonzero, varying = (await limits.vote_on_groups(fed, groups)).own
    measured = present & numeric & nonzero & varying
    distinct = (np.diff(np.sort(X, axis=0), axis=0) > 0).sum(axis=0)
    cells = (np.ones_like(present), ~present & gaps, zero & zeros, measured, measured & ~zero)
    own = np.array([*(each.sum(axis=0) for each in cells), numeric & (distinct >= FEWEST_ROWS)])
    total = await fed.sum_counts(COUNTS, own)
    here, everywhere, elsewhere = Counts(*own), Counts(*total), Counts(*(total - own))

    centre, scale = np.array([(column.fill[0], column.spread or 1.0) for column in columns]).T
    logs = np.log(np.abs(np.where(measured & ~zero, X, 1.0)))
    standard = np.where(measured, (X - centre) / scale, 0.0)
    sums = np.array([_sums(logs, here.nonzero), _sums(standard, here.values)])
    summed = await fed.sum(MAGNITUDES, sums)
    (own_logs, own_values), (other_logs, other_values), (all_logs, all_values) = (
        (Spread.of(counts.nonzero, part[0]), Spread.of(counts.values, part[1]))
        for counts, part in ((here, sums), (elsewhere, summed - sums), (everywhere, summed))
    )

    # Zero is no plausible value of a varied column whose other values keep well away from it.
    zero_is_odd = (everywhere.varied > 0) & (everywhere.zeros > 0) & (all_logs.within < 0.3)
    if coded := [columns[j].name for j in np.flatnonzero(zero_is_odd & (all_logs.deviation < 0.3)).tolist()]:
        fed.site.announce(
            f"0 lies far from all other values of the column{'s' * (len(coded) > 1)} {listing(coded)}. If it "
            f"stands for a missing value, say so as in --missing {quote(f'{coded[0]}=0')}"
        )
    filled, filled_elsewhere = here.rows - here.gaps, elsewhere.rows - elsewhere.gaps
    only_here = elsewhere.zeros <= filled_elsewhere / 100
    many_zeros = _exceeds(here.zeros, filled, elsewhere.zeros, filled_elsewhere) & (everywhere.varied > 0)
    many_zeros &= zero_is_odd | only_here | (here.zeros == filled)

    usual = await _with_most_sites(fed, [own_logs, own_values], [all_logs, all_values])
    rescaled = _distance(own_logs, other_logs) * ~usual[0]
    rescaled *= np.abs(own_logs.mean - other_logs.mean) > np.log(_LEAST_FACTOR)
    # Sites more often differ in truth by a shift than by a factor, so a shift must be twice as wide.
    apart = np.maximum(rescaled, _distance(own_values, other_values) * ~usual[1] / 2) * (here.varied > 0)
    far = _other_units(own_logs, other_logs) & ~usual[0] | _shifted(own_values, other_values) & ~usual[1]
    unlike = _unlikeness(own_values, other_values, all_values, ignored=apart > 3)
    least = np.where(20 * len(X) < elsewhere.rows, 4, 2)  # few rows may just be the tail of a column
    stops = apart > np.minimum(least + 2 * unlike + 8 * unlike**2, 12)
    means = centre + scale * np.array([own_values.mean, other_values.mean])
    found = [
        *_zeros(columns, many_zeros, here, elsewhere),
        *_distances(
            columns, (far | stops) & ~many_zeros, stops, means, np.exp(own_logs.mean - other_logs.mean)
        ),
        *_gaps(columns, here, elsewhere),
    ]
    return found, unlike


def _sums(values: Floats, count: Ints) -> list[Floats]:
    total, squares = values.sum(axis=0), np.square(values).sum(axis=0)
    return [total, squares, squares - total**2 / np.maximum(count, 1)]


def _distance(own: Spread, others: Spread) -> Floats:
    """The gap between the means in deviations, if the deviations are alike. Units change only the mean."""
    narrower, wider = np.sort([own.within, others.within], axis=0)
    alike = _comparable(own, others) & (wider < 2.5 * narrower)
    gap = np.abs(own.mean - others.mean) / np.where(alike, wider, np.inf)
    return np.where(alike, np.maximum(gap - _chance(own) / 2, 0), 0.0)


def _unlikeness(own: Spread, others: Spread, whole: Spread, ignored: np.ndarray) -> Floats:
    """For each column, the typical gap between this site's means and the others' in the other columns.

    It is in deviations within sites, and less what chance explains.
    """
    judged = _comparable(own, others) & (whole.within > 0) & ~ignored
    gaps = np.abs(own.mean - others.mean) / np.where(judged, whole.within, np.inf)
    chance = 1 / np.maximum(own.rows, 1) + 1 / np.maximum(others.rows, 1)
    squares = np.where(judged, np.minimum(gaps, 3) ** 2 - chance, 0.0)
    return np.sqrt(np.maximum(squares.sum() - squares, 0) / np.maximum(judged.sum() - judged, 1))


async def _with_most_sites(fed: Federation, own: list[Spread], whole: list[Spread]) -> np.ndarray:
    """Whether most sites lie well to the same side of the federation's mean as this one.

    Then one large site has drawn the mean away, and this site is not the odd one.
    """
    (count, mean, deviation, _), centre = (
        np.array(own).swapaxes(0, 1),
        np.array([each.mean for each in whole]),
    )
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


def _zeros(
    columns: Sequence[Column], odd: np.ndarray, here: Counts, elsewhere: Counts
) -> Iterator[Suspicion]:
    own, others = (ratio(each.zeros, each.rows - each.gaps) for each in (here, elsewhere))
    for j in np.flatnonzero(odd).tolist():
        name = columns[j].name
        text = (
            f"column {quote(name)} is far from the federation's: it is 0 in {own[j]:.0%} of the rows here, "
            f"and in {others[j]:.0%} at the other sites. If 0 stands for a missing value, use "
            f"--missing {quote(f'{name}=0')}"
        )
        yield Suspicion(Kind.ZEROS, name, text)


def _distances(
    columns: Sequence[Column], far: np.ndarray, stops: np.ndarray, means: Floats, factors: Floats
) -> Iterator[Suspicion]:
    for j in np.flatnonzero(far).tolist():
        name, factor = columns[j].name, max(factors[j], 1 / factors[j])
        size = f", and typical values are {factor:.3g} times {'larger' if factors[j] > 1 else 'smaller'}"
        text = (
            f"column {quote(name)} is far from the federation's: its mean is {means[0, j]:.4g} here and "
            f"{means[1, j]:.4g} at the other sites{size if factor >= _LEAST_FACTOR else ''}. If the units "
            f"differ, convert it or use --drop {quote(name)}"
        )
        yield Suspicion(Kind.UNITS, name, text, bool(stops[j]))


def _gaps(columns: Sequence[Column], here: Counts, elsewhere: Counts) -> Iterator[Suspicion]:
    own, others = ratio(here.gaps, here.rows), ratio(elsewhere.gaps, elsewhere.rows)
    for j in np.flatnonzero(_exceeds(here.gaps, here.rows, elsewhere.gaps, elsewhere.rows)).tolist():
        text = (
            f"column {quote(columns[j].name)} has many more gaps than elsewhere: it is missing in "
            f"{own[j]:.0%} of the rows here, and in {others[j]:.0%} at the other sites"
        )
        yield Suspicion(Kind.GAPS, columns[j].name, text)
