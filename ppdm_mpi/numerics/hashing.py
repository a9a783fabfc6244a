"""64-bit keys for rows, equal for copies at any site. They deal rows into folds, and protect nothing."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from ppdm_mpi.numerics.arrays import Floats, Words

#: Standardised values that differ by less than about this count as equal.
_RESOLUTION = 2.0**-20
#: A row that makes up this share of a site's rows, and at least so many, is a common pattern.
COMMON_SHARE = 0.02
COMMON_ROWS = 12


def scrambled(words: ArrayLike, salt: int = 0) -> Words:
    """The output function of Steele, Lea and Flood's SplitMix64. Each salt gives an unrelated mapping."""
    z = np.asarray(words, np.uint64) + np.uint64((salt + 1) * 0x9E3779B97F4A7C15 % 2**64)
    z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return z ^ z >> np.uint64(31)


def row_keys(standardised: Floats, column_keys: Words) -> Words:
    """A key for each row, which has no gaps."""
    whole = np.rint(standardised / _RESOLUTION).astype(np.int64)
    return scrambled(whole.view(np.uint64) @ column_keys)


def with_common_patterns_apart(keys: Words, site: int) -> Words:
    """The keys, with a new one for each row of a common pattern.

    Where columns take few values, many different people have the same row, and so will new people. Such rows
    are no copies, and leaving them out together would misjudge the model.
    """
    distinct, counts = np.unique(keys, return_counts=True)
    common = np.flatnonzero(np.isin(keys, distinct[counts >= max(COMMON_ROWS, COMMON_SHARE * len(keys))]))
    keys = keys.copy()
    keys[common] = scrambled(np.arange(len(common)), site)
    return keys


def signs(keys: Words, count: int) -> Floats:
    """(n, count) random signs that follow from the keys."""
    words = np.stack([scrambled(keys, -1 - salt) for salt in range(-(-count // 64))], axis=1)
    return 2.0 * np.unpackbits(words.astype("<u8").view(np.uint8), axis=1, count=count) - 1
