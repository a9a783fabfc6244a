"""Dealing the federation's rows into folds, so that what belongs together is left out together.

A row's fold follows from a hash of its group, or else of its features. So copies of a row, and the rows of
one patient, share a fold at whichever sites they lie, and no site need tell another what it holds.
The folds' sizes could then show whether a known record of a scarce class took part. So where there are no
copies or groups, each site deals such a class by a secret of its own.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.data.options import ROWS
from ppdm_mpi.data.schema import SiteData
from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.releases import UNLIMITED, Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics import hashing
from ppdm_mpi.numerics.arrays import Floats, Ints, Words, row_chunks
from ppdm_mpi.numerics.scaling import Scaler
from ppdm_mpi.outcomes import assessment
from ppdm_mpi.privacy import limits

#: The numbers of folds to try, in turn. One is held out, one validates, and the others train.
FOLD_COUNTS = (5, 3)
#: So many different dealings are counted, and the most even one is taken.
DEALINGS = 8
#: A record's folds can be tested against the counts, so each dealing needs so many isolable rows of a class.
ROWS_PER_DEALING = 40
#: Folds are assessed until they hold so many rows, of which so many are outside the largest class.
ENOUGH_ROWS = 1000
ENOUGH_RARE_ROWS = 100
#: The rows that a row may equal by chance, for equal rows to count as copies.
_RARE_TWINS = 0.02

_DEALT = (
    "The rows were dealt into folds, and all sites learned each fold's rows of each class. Later totals "
    "leave out one fold or another, so their differences show about as much of a fold as they do of all rows."
)
COLUMN_SHAPES = Release(
    "column shapes", "All sites learned each column's mean after clipping.", rows="min-rows"
)
FOLD_SIZES = Release("fold sizes", _DEALT)
RELEASES = (COLUMN_SHAPES, FOLD_SIZES, *assessment.RELEASES)


@dataclass(frozen=True)
class Folds:
    #: For each of this site's rows: a key that it shares with its copies or its group, and its fold.
    keys: Words
    index: Ints
    #: The federation's rows in each fold and class. With too few rows there is only one fold.
    counts: Ints
    grouped: bool

    def __len__(self) -> int:
        return len(self.counts)

    def among(self, folds: Sequence[int]) -> NDArray[np.bool_]:
        """Marks this site's rows in these folds."""
        return np.isin(self.index, folds)

    def without(self, *folds: int) -> list[int]:
        return [fold for fold in range(len(self)) if fold not in folds]

    def assessed(self) -> list[int]:
        """The folds to hold out in turn. Each costs a fit, so a large run takes only the first."""
        rows = self.counts.sum(axis=1).cumsum()
        rare = rows - self.counts.cumsum(axis=0).max(axis=1) if self.counts.shape[1] > 1 else rows
        enough = (rows >= ENOUGH_ROWS) & ((rare >= ENOUGH_RARE_ROWS) | (rows >= 5 * ENOUGH_ROWS))
        return list(range(int(enough.argmax()) + 1 if enough.any() else len(self)))


async def deal_rows(
    fed: Federation, data: SiteData, scaler: Scaler, fold_counts: Sequence[int] = FOLD_COUNTS, salt: int = 0
) -> tuple[Folds, Ints]:
    """The rows' folds, and an order of their columns that is the same for any file layout.

    `scaler` standardises the rows. A `salt` gives a dealing that is unrelated to the usual one.
    """
    order = await _column_order(fed, data.X, scaler, data.schema.features)
    keys = data.keys if data.groups is None else data.groups
    keys = _keys_of_rows(data, scaler, order, fed.site.index) if keys is None else keys
    keys = hashing.scrambled(keys, -1000 - salt) if salt else keys
    return await _assign_folds(fed, keys, data, fold_counts), order


async def _column_order(fed: Federation, X: Floats, scaler: Scaler, names: Sequence[str]) -> Ints:
    """An order of the columns that depends on neither their units nor their places in the files.

    It goes by the mean of the clipped standardised values, and by name where those are equal.
    """
    sums = np.zeros(X.shape[1] + 1)
    for z in _standardised(X, scaler):
        sums += np.append(z.clip(-0.3, 1.1, out=z).sum(axis=0), len(z))
    sums = await fed.sum(COLUMN_SHAPES, sums)
    by_name = np.argsort(names, kind="stable")
    return by_name[np.argsort((sums[:-1] / sums[-1]).round(9)[by_name], kind="stable")]


def _keys_of_rows(data: SiteData, scaler: Scaler, order: Ints, site: int) -> Words:
    """A key for each row that is equal for copies, even if they were stamped with different dates."""
    X, columns = data.X, data.schema.columns
    telling = np.array([not column.is_dated for column in columns])
    if not telling.all() and _are_often_equal(data, telling):
        telling[:] = True
    # The rows of a level must reach several folds, for its mean outcome to be learned.
    if any(column.is_wide for column in columns) and _are_often_equal(data, telling):
        return hashing.scrambled(np.arange(len(X)), site)
    column_keys = hashing.scrambled(order.argsort()) * telling[data.schema.variables]
    keys = np.concatenate(
        [np.empty(0, np.uint64), *(hashing.row_keys(z, column_keys) for z in _standardised(X, scaler))]
    )
    return hashing.with_common_patterns_apart(keys, site)


def _are_often_equal(data: SiteData, columns: NDArray[np.bool_]) -> bool:
    """Whether these columns have so few values that rows which agree in all of them need be no copies."""
    X, twins = data.X[:: len(data.X) // 4000 + 1], float(len(data.X))
    for j in np.flatnonzero(columns):
        features = X[:, data.schema.variables == j]
        counts = np.unique(features @ np.arange(1, features.shape[1] + 1), return_counts=True)[1]
        if (twins := twins * int(counts @ (counts - 1)) / max(len(X) ** 2, 1)) < _RARE_TWINS:
            return False
    return True


async def _assign_folds(fed: Federation, keys: Words, data: SiteData, fold_counts: Sequence[int]) -> Folds:
    """Deal the rows by their keys. Every fold has at least `min_rows` rows."""
    codes, classes, grouped = data.strata, len(data.schema.classes) or 1, data.groups is not None
    own = np.bincount(codes, minlength=classes)
    totals = await fed.sum_counts(FOLD_SIZES, own)
    isolable = await limits.isolable_rows(fed, own, totals)
    # A small class is counted with the largest. Its folds in many dealings would spell out its rows' keys.
    merged = np.where(totals[codes] < fed.min_rows, totals.argmax(), codes)
    scarce, dealt_by = isolable < 2 * ROWS_PER_DEALING, keys
    may_be_secret = fold_counts and scarce.any() and not grouped and ROWS not in data.accepted
    if may_be_secret and not await has_copies(fed, keys, totals.sum()):
        secret = limits.secret_generator("folds", np.sort(keys)).integers(2**64, dtype=np.uint64)
        dealt_by = np.where(scarce[codes], keys ^ secret, keys)

    def dealt(dealing: int, count: int) -> Ints:
        shuffled = hashing.scrambled(dealt_by, fed.seed * DEALINGS + dealing)
        return (shuffled % np.uint64(count)).astype(np.int64)

    async def sizes(dealings: Sequence[int], count: int, labels: Ints) -> Ints:
        cells = [np.bincount(dealt(k, count) * classes + labels, minlength=count * classes) for k in dealings]
        return (await fed.sum_counts(FOLD_SIZES, cells)).reshape(-1, count, classes)

    for count in fold_counts:
        counts = await sizes(range(dealings_for(isolable)), count, merged)
        shares = counts[0].sum(axis=0)
        unevenness = (np.square(count * counts - shares) / np.maximum(shares, 1)).sum(axis=(1, 2))
        usable = counts.sum(axis=2).min(axis=1) >= max(fed.min_rows, 2)
        if usable.any():
            chosen = int(np.where(usable, unevenness, np.inf).argmin())
            return Folds(keys, dealt(chosen, count), (await sizes([chosen], count, codes))[0], grouped)
    if grouped:
        raise FederationError(
            f"--group leaves too few groups to form {fold_counts[-1]} folds of at least {fed.min_rows} rows "
            "(--min-rows). Name a column with more groups"
        )
    return Folds(keys, np.zeros(len(keys), np.int64), totals[None], grouped)


def dealings_for(isolable: Ints) -> int:
    """How many dealings may be counted, given the isolable rows of each class."""
    return int(np.clip(isolable[isolable > 0].min(initial=UNLIMITED) // ROWS_PER_DEALING, 1, DEALINGS))


async def has_copies(fed: Federation, keys: Words, all_rows: int) -> bool:
    """Whether the average row has over a third of a copy. A large run looks at a sample of the keys."""
    share = min(1.0, 20_000 / all_rows)
    keys = keys[hashing.scrambled(keys, -9) / 2.0**64 <= share]
    # A small table allows too few signed sums to see across sites, so also assume that copies lie anywhere.
    repeats = np.unique(keys, return_counts=True)[1]
    scattered = fed.site.count * await fed.sum_counts(assessment.KEY_TOTALS, repeats @ (repeats - 1))
    seen = await assessment.clustered_square(fed, keys, np.ones(len(keys))) - share * all_rows
    return bool(max(float(scattered), seen) > share * all_rows / 3)


def _standardised(X: Floats, scaler: Scaler) -> Iterator[Floats]:
    """The rows in chunks that stay in the cache. A gap counts as the mean."""
    for part in row_chunks(len(X), 64 * X.shape[1]):
        z = scaler.apply(X[part])
        z[np.isnan(z)] = 0
        yield z
