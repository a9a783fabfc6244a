"""The class counts and column moments that all sites learn first, and the sizes that follow from them."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ppdm_mpi.errors import FederationError, InputError
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.maths import memory
from ppdm_mpi.maths.arrays import Floats, Ints
from ppdm_mpi.maths.scaling import Moments, Scaler
from ppdm_mpi.maths.targets import Classes, Labels, Number, Target, are_uneven
from ppdm_mpi.protocols import moments
from ppdm_mpi.protocols.supervised.calibration import offsets_fit
from ppdm_mpi.protocols.supervised.settings import Settings

#: Default basis sizes. Only a committee may have more landmarks than half the rows.
MOST_LANDMARKS = {"gaussian": 2000, "laplace": 1400}
FEWEST_LANDMARKS = 256

CLASS_COUNTS = Release("class counts", "All sites learned the federation's rows of each class.")
SMALL_SITES = Release("small sites", "All sites learned how many sites are small enough to be at risk.")
CLASS_HOLDERS = Release(
    "rows behind each class", "All sites learned, for each class, the rows of all the sites that hold it."
)
RELEASES = (CLASS_COUNTS, *moments.RELEASES)
COMMITTEE_RELEASES = (SMALL_SITES, CLASS_HOLDERS)


@dataclass(frozen=True)
class Census:
    #: For a number, one count.
    class_counts: Ints
    moments: Moments
    target: Target

    @property
    def rows(self) -> int:
        return int(self.class_counts.sum())

    @property
    def varying(self) -> int:
        """The number of features that vary, which is the total variance under either scaling."""
        return max(1, int(np.count_nonzero(self.moments.std > 0)))

    def scaler(self, scaling: str) -> Scaler:
        """`standard` gives each feature deviation 1. `common` divides all by one number."""
        standard = Scaler.standard(self.moments)
        if scaling == "standard" or not self.moments.std.any():
            return standard
        common = math.hypot(*self.moments.std) / math.sqrt(self.varying)
        return Scaler(standard.shift, np.full(len(standard.scale), common))


async def take_census(
    fed: Federation, X: Floats, y: Labels, classes: int, settings: Settings, known: Moments | None = None
) -> Census:
    """y holds the codes of so many classes, or numbers if there are none. X's moments may be `known`."""
    counts = await fed.sum_counts(CLASS_COUNTS, np.bincount(y, minlength=classes) if classes else [len(y)])
    if counts.sum() < max(fed.min_rows, 2):
        raise FederationError(
            f"the sites hold {counts.sum()} rows in all, and a model needs at least {max(fed.min_rows, 2)}, "
            "since no statistic of fewer than --min-rows is released"
        )
    target = _classes(counts, settings) if classes else await _number(fed, y)
    return Census(counts, known or await moments.column_moments(fed, X), target)


def _classes(counts: Ints, settings: Settings) -> Classes:
    """However they are weighted, the rows' weights add up to their number."""
    if np.count_nonzero(counts) < 2:
        raise FederationError("all rows at all sites have one class, and a classifier needs at least two")
    if settings.class_weight:
        return Classes(counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1)))
    if are_uneven(counts) and settings.has_offsets and offsets_fit(int(counts.sum()), len(counts)):
        # Squared error hardly tells low risks apart. Halfway to balance it does, and offsets undo the shift.
        weights = np.maximum(counts, 1) ** -0.5
        return Classes(weights * counts.sum() / (weights @ counts))
    return Classes(np.ones(len(counts)))


async def _number(fed: Federation, y: Floats) -> Number:
    found = await moments.column_moments(fed, y[:, None])
    if not found.std[0] > 0:
        raise FederationError("all rows at all sites have the same label, so there is nothing to predict")
    return Number(float(found.mean[0]), float(found.std[0]))


def default_basis_size(settings: Settings, rows: int, features: int, sites: int) -> int:
    """Half the rows, within limits. Each site holds size² numbers, so many sites get a smaller basis."""
    most = min(MOST_LANDMARKS[settings.family], max(FEWEST_LANDMARKS, math.isqrt((1 << 26) // sites)))
    if settings.method == "pooled":
        return min(most, max(rows // 2, 1))
    # With fewer landmarks than features, a Gaussian module sees only some of their directions.
    return min(most, max(rows // 2, FEWEST_LANDMARKS, 2 * features * (settings.family == "gaussian")))


async def basis_size(fed: Federation, settings: Settings, census: Census, y: Labels) -> int:
    """The number of landmarks, after the refusals and warnings that depend on it. Exact modules have none."""
    if settings.exact:
        return 0
    N, site = census.rows, fed.site
    M = settings.basis_size or default_basis_size(settings, N, census.varying, site.count)
    # The sites of a rank train modules one after another, but they all take part in a pooled sum at once.
    needed = memory.basis_bytes(M) + 12 * M * M * (site.hosted - 1) * (settings.method == "pooled")
    needed += 5 * 8 * M * census.varying * (settings.family == "gaussian")
    check_memory(needed, f"a basis of {M:,} landmarks", "Lower --basis-size")
    if settings.method == "committee":
        exposed = len(y) * census.varying < M * len(census.class_counts)
        if site.count > 1 and exposed:
            fed.expose_own("is so small that its module may determine its rows")
        if site.count > 1 and (small := await fed.sum_counts(SMALL_SITES, int(exposed))):
            fed.expose(
                f"{small} of the {site.count} sites are so small (under "
                f"{math.ceil(M * len(census.class_counts) / census.varying):,} rows) that their modules may "
                "determine their rows",
                "Use --method pooled, which sends no module, or lower --basis-size",
            )
    elif M >= N and not fed.terms.allow_row_sharing:
        raise FederationError(
            f"with {M:,} landmarks for {N:,} rows, the summed statistics give the rows away. "
            f"Use --basis-size {N // 2} or less, or add --allow-row-sharing"
        )
    elif M >= N:
        fed.expose(
            f"with {M:,} landmarks for {N:,} rows, the summed statistics give the rows away",
            f"Use --basis-size {N // 2} or less",
        )
    elif M > N / 2:
        fed.expose(
            f"{M:,} landmarks are more than half of the {N:,} rows, so the summed statistics say much about "
            "single rows",
            f"Use --basis-size {N // 2} or less",
        )
    if not census.target.numeric:
        await _warn_of_small_classes(fed, settings, census, y, M)
    return M


def size_for_part(settings: Settings, size: int, rows: int, all_rows: int) -> int:
    """The landmarks of a fit on only some rows. Pooled ridge keeps them to the same share of the rows."""
    if settings.method != "pooled" or size <= rows // 2:
        return size
    return max(1, rows // 2, int(size * rows // all_rows))


async def _warn_of_small_classes(
    fed: Federation, settings: Settings, census: Census, y: Labels, M: int
) -> None:
    """Each class has a column of M numbers of its own, which can determine about as many values.

    In pooled ridge's totals, the column is a sum over the class's rows. In a committee, it is the weighted
    modules of the sites that hold the class.
    """
    behind = census.class_counts
    if settings.method == "committee":
        holds = census.target.counts(y) > 0
        behind = await fed.sum_counts(CLASS_HOLDERS, holds * len(y))
    if not (small := np.count_nonzero((behind > 0) & (behind * census.varying < M))):
        return
    rows = f"under {math.ceil(M / census.varying):,} rows"
    if settings.method == "pooled":
        text = f"have so few rows ({rows}) that the totals, which all sites learn, may determine those rows"
    else:
        text = f"are held by sites so small ({rows} in all) that the model file may determine those rows"
    text = f"{small} of the {len(behind)} classes {text}"
    enough = int(behind[behind > 0].min()) * census.varying // 2
    fed.expose(text, f"Merge or leave out rare classes, or lower --basis-size to {max(enough, 1)}")


def check_memory(needed: int, what: str, remedy: str) -> None:
    if needed > 1 << 26 and needed > (available := memory.available_bytes()):
        raise InputError(
            f"{what} needs {needed / 1e9:,.1f} GB of memory, and {available / 1e9:,.1f} GB are free. {remedy}"
        )
