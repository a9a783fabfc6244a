"""Sums over rows, in integers, that no row can move by more than a stated length.

Each row's term is shortened to the bound and cut toward zero on a grid, and only then added. The additions
are exact, so rounding adds nothing to the bound. On the grid, the bound is always `GRID_BOUND`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.numerics.arrays import Floats, Ints

#: Each of a term's two factors is shorter than this, so that its entries fit in 16 bits.
FACTOR_BOUND = 1 << 15
GRID_BOUND = FACTOR_BOUND**2

# Sums over this many rows stay far below 2⁵³, so float64 matrix products give them exactly.
_TILE_ROWS = 512


class BoundedSum(Protocol):
    """A site's part of a sum, as one term for each row."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The sum's shape, which does not depend on the rows."""

    def on_grid(self, sensitivity: float) -> Ints:
        """The sum in units of sensitivity / GRID_BOUND, each term shortened to at most `sensitivity`."""


def tiles(rows: int) -> list[slice]:
    return [slice(start, start + _TILE_ROWS) for start in range(0, rows, _TILE_ROWS)]


def lengths(rows: Floats) -> Floats:
    """Each row's Euclidean length, as a column."""
    return np.sqrt(np.square(rows, order="C").sum(axis=1, keepdims=True))


def short_integers(rows: Floats, radius: float = 1.0) -> NDArray[np.int16]:
    """Rows shortened to `radius`, in units of radius / FACTOR_BOUND. A row with no finite length is zero."""
    with np.errstate(all="ignore"):
        # The factor below 1 outweighs the rounding of the length.
        scaled = rows * (FACTOR_BOUND * (1 - 1e-9) / np.maximum(lengths(rows), radius))
    return np.nan_to_num(scaled, copy=False).astype(np.int16)


def exact_product(rows: Floats, matrix: Floats) -> Floats:
    """rows @ matrix to about six digits, where no bit of a row's result depends on the other rows.

    BLAS adds in an order that depends on a row's place and on the number of rows. Both factors are therefore
    rounded to so few bits that every order of addition is exact.
    """
    bits = exact_bits(matrix)
    return rounded_columns(rows.T, bits).T @ rounded_columns(matrix, bits)


def exact_bits(matrix: Floats) -> int:
    return (52 - len(matrix).bit_length()) // 2


def rounded_columns(values: Floats, bits: int) -> Floats:
    """Each column rounded to `bits` binary places below its largest entry."""
    exponent = np.frexp(np.abs(values).max(axis=0, initial=2.0**-400))[1]
    unit = np.ldexp(1.0, exponent - bits)
    return np.rint(values * (1 / unit)) * unit


@dataclass(frozen=True)
class OuterSum:
    """Σ_i a_i b_iᵀ. The rows a_i of `left` are from `short_integers`, and stand for lengths of at most 1."""

    left: NDArray[np.int16]
    right: Floats

    @classmethod
    def of_rows(cls, rows: Floats) -> OuterSum:
        """Σ_i rows_i, as a matrix of one row."""
        return cls(short_integers(np.ones((len(rows), 1))), rows)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.left.shape[1], self.right.shape[1]

    def on_grid(self, sensitivity: float) -> Ints:
        total = np.zeros(self.shape, np.int64)
        for tile in tiles(len(self.left)):
            left = self.left[tile].astype(np.float64)
            right = short_integers(self.right[tile], sensitivity).astype(np.float64)
            # The bound is checked here, where the sum is made, and not left to whoever built `left`.
            left[np.einsum("ij,ij->i", left, left) > GRID_BOUND] = 0
            total += (left.T @ right).astype(np.int64)
        return total


@dataclass(frozen=True)
class Histograms:
    """Counts side by side. Column j of `bins` names each row's bin among sizes[j], or none if it is outside.

    A row has one bin in each of the p histograms, so each counts 1/√p of the sensitivity.
    """

    bins: Ints
    sizes: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return (sum(self.sizes),)

    def on_grid(self, sensitivity: float) -> Ints:
        weight = math.isqrt(GRID_BOUND**2 // len(self.sizes))
        counts = [
            np.bincount(column[(column >= 0) & (column < size)], minlength=size)
            for column, size in zip(self.bins.T, self.sizes, strict=True)
        ]
        return weight * np.concatenate(counts)
