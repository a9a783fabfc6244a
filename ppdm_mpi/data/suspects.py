"""Finding missing-value codes, absurd cells, telling gaps and repeated rows in one site's own data."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ppdm_mpi.numerics import special
from ppdm_mpi.numerics.arrays import Floats, Ints, Words
from ppdm_mpi.numerics.hashing import scrambled

#: Numbers that registries and loggers write for a missing value, with either sign.
USUAL_CODES = np.array(
    [
        1,
        7,
        8,
        9,
        99.9,
        999.9,
        9999.9,
        99.99,
        999.99,
        999.25,
        6999,
        7999,
        32767,
        32768,
        65535,
        2**31 - 1,
        2**31,
    ]
    + [10**digits - less for digits in range(2, 11) for less in (1, 2, 3)]
    + [digit * (10**digits - 1) // 9 for digits in range(2, 7) for digit in (7, 8)]
)

#: A cell is absurd if it lies this many times as far from the median as all the sound ones.
ABSURD = 12
#: The fewest rows from which the run of a column can be judged.
FEWEST_ROWS = 10

_SAMPLE_ROWS = 10_000


def sample_of(rows: np.ndarray) -> np.ndarray:
    """Rows at even steps, enough to judge a column by."""
    return rows[:: -(-len(rows) // _SAMPLE_ROWS) or 1]


def doubtful_columns(X: Floats) -> dict[int, Floats]:
    """The columns that may hold a code or an absurd cell, each as sorted values: a sample, and the extremes.

    This quick look spares a wide table the closer ones.
    """
    ordered = sample_of(X)
    if len(ordered) < len(X):
        ordered = np.vstack([ordered, np.fmin.reduce(X), np.fmax.reduce(X)])
    ordered = np.sort(ordered, axis=0)
    present = np.count_nonzero(~np.isnan(ordered), axis=0)
    places = (np.array([0, 0.3, 0.5, 0.7, 1])[:, None] * np.maximum(present - 1, 0)).astype(np.intp)
    low, lower, median, upper, high = np.take_along_axis(ordered, places, axis=0)
    wide = np.maximum(high - median, median - low) > ABSURD * (upper - lower) / 2
    coded = _is_code(low) & (low < 0) | _is_code(high) & (
        high - np.fmax.reduce(np.where(ordered < high, ordered, -np.inf)) > (high - low) / 12
    )
    doubtful = np.flatnonzero((wide | coded) & (present >= FEWEST_ROWS // 2) & (low < high))
    return {j: ordered[: present[j], j] for j in doubtful.tolist()}


def _is_code(values: Floats) -> np.ndarray:
    """Rounded, because a float32 file holds a code such as -999.9 only nearly."""
    return np.isin(np.abs(values).clip(max=1e30).round(3), USUAL_CODES)


def missing_code(ordered: Floats) -> float | None:
    """A value at either end of a sorted column that is a usual code, and stands apart from the others."""
    for end in (ordered[0], ordered[-1]):
        if not _is_code(end):
            continue
        rest = ordered[ordered != end]
        if len(rest) < FEWEST_ROWS // 2:
            continue
        uses, median = len(ordered) - len(rest), rest[len(rest) // 2]
        apart = abs(end - median) / (max(rest[-1] - median, median - rest[0]) or abs(median) or 1)
        repeats = np.unique(rest, return_counts=True)[1]
        if end < 0 <= rest[0] and uses > 1 and len(repeats) >= FEWEST_ROWS:
            suspect = True  # the only negative value of a measurement
        elif abs(end) < 10:
            suspect = abs(end) > 1 and apart > 3 and uses >= max(5, len(ordered) / 20)
        elif -99 < end <= 99 and uses < 3:
            suspect = False  # a real value reaches such a number too easily
        else:
            suspect = apart > (2 if uses > 1 else 3) or (apart > 1.2 and uses >= max(4, 2 * repeats.max()))
        if suspect:
            return float(end)
    return None


def sound_range(ordered: Floats) -> tuple[float, float] | None:
    """The range of a sorted column's sound values, if a wide gap parts them from fewer, absurd ones."""
    median = ordered[len(ordered) // 2]
    distances = np.sort(np.abs(ordered - median))
    start = max(FEWEST_ROWS - 2, int(0.7 * len(ordered)))
    for last in start + np.flatnonzero(distances[start + 1 :] > ABSURD * distances[start:-1]):
        sound = ordered[np.abs(ordered - median) <= distances[last]]
        if _stands_apart(sound, distances[last + 1], distances[last]):
            return float(sound[0]), float(sound[-1])
    return None


def _stands_apart(sound: Floats, distance: float, reach: float) -> bool:
    """Whether a gap is more than a long tail, or the few entries of a column that is mostly one value."""
    if reach == 0:
        return False
    if sound[len(sound) // 4] == sound[3 * len(sound) // 4]:
        return distance > 1000 * reach
    # Short of a very wide gap, a value must be about as far out as a lost decimal point would put it.
    if distance < min(30 * reach, 7 * abs(sound[len(sound) // 2])):
        return False
    if sound[0] < 0:
        return True
    logs = np.log(sound[sound > 0])
    return math.log(sound[len(sound) // 2] + distance) > logs.mean() + 5 * logs.std()


def told_by(marks: np.ndarray, y: Ints) -> tuple[float, int]:
    """The most that the marks tell of whether a row has some class, from 0 to 1, and that class.

    It is the share of the class's entropy that they explain. Marks that only one of two classes has, or
    lacks, count threefold, since they leave no doubt. Whatever could be chance counts as 0.
    """
    classes = np.bincount(y)
    marked = np.bincount(y[marks], minlength=len(classes))
    sides = np.array([marked, classes - marked])
    sizes = sides.sum(axis=1, keepdims=True)

    def entropy(some: Ints, rows: Ints | int) -> Floats:
        return rows * (special.entr(some / rows) + special.entr(1 - some / rows))

    gain = entropy(classes, len(y)) - entropy(sides, sizes).sum(axis=0)
    certain = (sides >= 0.99 * sizes).any(axis=0) & (len(classes.nonzero()[0]) == 2)
    share = np.where(gain > 12, gain / np.maximum(entropy(classes, len(y)), 1), 0) * np.where(certain, 3, 1)
    which = int(np.lexsort([marked / np.maximum(classes, 1), share.round(9)])[-1])
    return min(float(share[which]), 1.0), which


def explained_by(marks: np.ndarray, y: Floats) -> float:
    """The share of y's variance that the marks explain. Whatever could be chance counts as 0."""
    between = marks.var() * (y[marks].mean() - y[~marks].mean()) ** 2 / (y.var() or np.inf)
    return float(between) if between * len(y) > 20 else 0.0


@dataclass(frozen=True)
class Repeats:
    """Rows that equal an earlier one."""

    count: int
    first: int


def repeated_rows(X: Floats, keys: Words | None = None) -> Repeats | None:
    """The copies among the rows, unless rows so coarse could well agree by chance.

    To tell, the most varied columns are set apart. If pairs of rows that agree in the other columns agree
    in these no more often than any two rows do, the agreement is chance. `keys` are X's `row_hashes`.
    """
    n, d = X.shape
    keys = row_hashes(X) if keys is None else keys
    if (count := n - 1 - int(np.count_nonzero(np.diff(np.sort(keys))))) < max(3, n / 50):
        return None
    all_pairs = n * (n - 1) / 2
    distinct = (np.diff(np.sort(sample_of(X), axis=0), axis=0) > 0).sum(axis=0)
    ranked, apart = np.argsort(-distinct, kind="stable"), 1
    while apart < min(d // 2, 64) and _equal_pairs(X[:, ranked[:apart]]) > all_pairs / 25:
        apart += 1
    by_chance = _equal_pairs(X[:, ranked[apart:]]) * _equal_pairs(X[:, ranked[:apart]]) / all_pairs
    if _equal_pairs(X) < 5 * by_chance + 3 * math.sqrt(by_chance):
        return None
    _, originals, member = np.unique(keys, return_index=True, return_inverse=True)
    first = int(np.argmax(originals[member] != np.arange(n)))
    return Repeats(count, first)


def _equal_pairs(X: Floats) -> int:
    counts: Ints = np.unique(row_hashes(X), return_counts=True)[1]
    return int(counts @ (counts - 1)) // 2


def row_hashes(X: Floats) -> Words:
    """A hash of each row's bits. Unlike a fold's key, it tells a gap from the mean and rounds nothing."""
    factors = scrambled(np.arange(X.shape[1])) | np.uint64(1)
    keys, step = np.empty(len(X), np.uint64), max(1, (1 << 15) // max(X.shape[1], 1))
    for start in range(0, len(X), step):
        bits = (X[start : start + step] + 0.0).view(np.uint64)
        keys[start : start + step] = (bits ^ bits >> np.uint64(32)) @ factors
    return keys
