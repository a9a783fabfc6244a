"""Dealing the federation's rows into folds, so that what belongs together is left out together.

A row's fold follows from a hash of its group, or else of its features. So copies of a row, and the rows of
one patient, share a fold at whichever sites they lie, and no site need tell another what it holds.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.maths import hashing
from ppdm_mpi.maths.arrays import Floats, Ints, Words
from ppdm_mpi.maths.classifier import row_chunks
from ppdm_mpi.maths.scaling import Scaler
from ppdm_mpi.maths.targets import Labels, Target

#: The numbers of folds to try, in turn. One is held out, one validates, and the others train.
FOLD_COUNTS = (5, 3)
#: So many different dealings are counted, and the most even one is taken.
DEALINGS = 8
#: Folds are assessed until they hold so many rows, of which so many are outside the largest class.
ENOUGH_ROWS = 1000
ENOUGH_RARE_ROWS = 100
#: The sums that estimate a clustered sum of squares, to within about 9%.
SIGNED_SUMS = 256

_DEALT = (
    "The rows were dealt into folds, and all sites learned each fold's rows of each class. Later totals "
    "leave out one fold or another, so their differences show about as much of a fold as they do of all rows."
)
COLUMN_SHAPES = Release(
    "column shapes", "All sites learned each column's mean after clipping.", rows="min-rows"
)
FOLD_SIZES = Release("fold sizes", _DEALT)
SIGNED_TOTALS = Release(
    "signed totals",
    "To allow for copies and groups, all sites learned totals of the rows and of their errors, with random "
    "signs.",
    rows="min-rows",
)
RELEASES = (COLUMN_SHAPES, FOLD_SIZES, SIGNED_TOTALS)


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
    fed: Federation,
    X: Floats,
    y: Labels,
    target: Target,
    scaler: Scaler,
    groups: Words | None,
    names: Sequence[str],
    fold_counts: Sequence[int] = FOLD_COUNTS,
    salt: int = 0,
) -> tuple[Folds, Ints]:
    """The folds of the encoded rows X, and an order of their columns that is the same for any file layout.

    `scaler` standardises X. `groups` has a key for each row's group, and `names` may name the columns.
    A `salt` gives a dealing that is unrelated to the usual one.
    """
    order = await _column_order(fed, X, scaler, names)
    keys = _keys_of_rows(X, scaler, order, fed.site.index) if groups is None else groups
    codes = np.zeros(len(y), np.int64) if target.numeric else y
    keys = hashing.scrambled(keys, -1000 - salt) if salt else keys
    return await assign_folds(fed, keys, codes, target.outputs, groups is not None, fold_counts), order


async def _column_order(fed: Federation, X: Floats, scaler: Scaler, names: Sequence[str]) -> Ints:
    """An order of the columns that depends on neither their units nor their places in the files.

    It goes by the mean of the clipped standardised values, and by name where those are equal.
    """
    sums = np.zeros(X.shape[1] + 1)
    for z in _standardised(X, scaler):
        sums += np.append(np.nan_to_num(z.clip(-0.3, 1.1, out=z), copy=False).sum(axis=0), len(z))
    sums = await fed.sum(COLUMN_SHAPES, sums)
    by_name = np.argsort(names, kind="stable") if len(names) else np.arange(X.shape[1])
    return by_name[np.argsort((sums[:-1] / sums[-1]).round(9)[by_name], kind="stable")]


def _keys_of_rows(X: Floats, scaler: Scaler, order: Ints, site: int) -> Words:
    """A key for each row that is equal for copies."""
    column_keys = hashing.scrambled(order.argsort())
    keys = np.concatenate([hashing.row_keys(z, column_keys) for z in _standardised(X, scaler)])
    return hashing.with_common_patterns_apart(keys, site)


async def assign_folds(
    fed: Federation,
    keys: Words,
    codes: Ints,
    classes: int,
    grouped: bool,
    fold_counts: Sequence[int] = FOLD_COUNTS,
) -> Folds:
    """Deal rows with these keys and class codes. Every fold has at least `min_rows` rows."""

    def dealt(dealing: int, count: int) -> Ints:
        return (hashing.scrambled(keys, fed.seed * DEALINGS + dealing) % np.uint64(count)).astype(np.int64)

    for count in fold_counts:
        cells = [
            np.bincount(dealt(k, count) * classes + codes, minlength=count * classes) for k in range(DEALINGS)
        ]
        counts = (await fed.sum_counts(FOLD_SIZES, cells)).reshape(DEALINGS, count, classes)
        totals = counts[0].sum(axis=0)
        unevenness = (np.square(count * counts - totals) / np.maximum(totals, 1)).sum(axis=(1, 2))
        usable = counts.sum(axis=2).min(axis=1) >= max(fed.min_rows, 2)
        if usable.any():
            chosen = int(np.where(usable, unevenness, np.inf).argmin())
            return Folds(keys, dealt(chosen, count), counts[chosen], grouped)
    if grouped:
        raise FederationError(
            f"--group leaves too few groups to form {fold_counts[-1]} folds of at least {fed.min_rows} rows "
            "(--min-rows). Name a column with more groups"
        )
    return Folds(keys, np.zeros(len(keys), np.int64), totals[None], grouped)


async def clustered_square(fed: Federation, keys: Words, values: Floats) -> float:
    """An estimate of Σ over keys of (Σ of the values with that key)², wherever those lie.

    Each total adds all values with signs that follow from their keys, so its expected square is that sum
    (Alon, Matias and Szegedy, "The space complexity of approximating the frequency moments").
    """
    sums = np.zeros(SIGNED_SUMS)
    for part in row_chunks(len(keys), SIGNED_SUMS):
        sums += values[part] @ hashing.signs(keys[part], SIGNED_SUMS)
    return float(np.square(await fed.sum(SIGNED_TOTALS, sums)).mean())


async def has_copies(fed: Federation, folds: Folds) -> bool:
    """Whether the average row has half a copy or more. A large run looks at a sample of the keys."""
    share = min(1.0, 20_000 / folds.counts.sum())
    keys = folds.keys[hashing.scrambled(folds.keys, -9) / 2.0**64 <= share]
    return await clustered_square(fed, keys, np.ones(len(keys))) > 1.4 * share * folds.counts.sum()


def _standardised(X: Floats, scaler: Scaler) -> Iterator[Floats]:
    return (scaler.apply(X[part]) for part in row_chunks(len(X), 64 * X.shape[1]))
