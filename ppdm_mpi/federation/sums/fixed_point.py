"""Floats as 64-bit words, whose sums modulo 2⁶⁴ are exact and do not depend on the order of the terms."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.numerics.arrays import Floats, Ints, Words

# Words handled at a time, so that every temporary stays in the second-level cache.
TILE = 1 << 15

# Below this exponent the scale itself would overflow, so the resolution stops at about 2⁻¹⁰²⁰.
LOWEST_EXPONENT = -960
HIGHEST_EXPONENT = 1024

# Any float64 is a multiple of 2⁻¹⁰⁷⁴ below 2¹⁰²⁴. 67 limbs of 32 bits hold that, a sign and the carries.
WIDE_LIMBS = 67
_WIDE_BYTES = 4 * WIDE_LIMBS
_WIDE_MODULUS = 1 << 8 * _WIDE_BYTES
_WIDE_UNIT = 1 << 1074


def value_bits(count: int) -> int:
    """The bits of magnitude that each of `count` terms may have, so that no total can wrap."""
    return 63 - count.bit_length()


def scale_for(bound: float | Floats, count: int) -> Floats:
    """The largest power of two that takes every value within ±bound below 2^value_bits."""
    if isinstance(bound, float):  # most sums are short, and NumPy is slow on scalars
        return np.array(math.ldexp(1.0, value_bits(count) - max(math.frexp(bound)[1], LOWEST_EXPONENT)))
    exponent = np.maximum(np.frexp(bound)[1], LOWEST_EXPONENT)
    return np.ldexp(1.0, value_bits(count) - exponent)


def encode(values: Floats, scale: Floats) -> Words:
    """round(values · scale) in two's complement. `values` is flat, and `scale` a scalar or as long."""
    words = np.empty(values.size, np.int64)
    for start in range(0, values.size, TILE):
        tile = slice(start, start + TILE)
        scaled = values[tile] * (scale[tile] if scale.ndim else scale)
        words[tile] = np.rint(scaled, out=scaled)
    return words.view(np.uint64)


def decode(words: Words, scale: Floats) -> Floats:
    """The inverse of `encode`. It overwrites `words` unless they are read-only."""
    values = words.view(np.float64) if words.flags.writeable else np.empty(words.size)
    for start in range(0, words.size, TILE):
        tile = slice(start, start + TILE)
        whole = words[tile].view(np.int64).astype(np.float64)
        np.multiply(whole, 1 / (scale[tile] if scale.ndim else scale), out=values[tile])
    return values


def pack_pairs(values: NDArray[np.integer]) -> Words:
    """low + 2³²·high for the first and the second half of the values. A sum of these keeps both apart."""
    half = -(-values.size // 2)
    words = values[:half].astype(np.int64)
    words[: values.size - half] += np.left_shift(values[half:], 32, dtype=np.int64)
    return words.view(np.uint64)


def unpack_pairs(words: Words, count: int) -> Ints:
    """The inverse of `pack_pairs`, for so many values."""
    values, signed = np.empty((2, words.size), np.int64), words.view(np.int64)
    values[0] = signed.astype(np.int32)
    np.right_shift(signed - values[0], 32, out=values[1])
    return values.reshape(-1)[:count]


def encode_wide(values: Floats, noise: Words, count: int) -> Words:
    """Each value, with no rounding, as WIDE_LIMBS words w such that Σ w_j·2^(32j) ≡ value·2¹⁰⁷⁴.

    Limbs are summed without carrying, and the carries of plain limbs would show how many terms are negative
    or large. So the upper half of each word is taken from `noise` (uniform, one word a limb), short of the
    bits that the sum of `count` terms needs, and the lower halves make up the difference.
    """
    halves = np.empty((values.size, WIDE_LIMBS, 2), "<u4")
    halves[..., 1] = noise.reshape(-1, WIDE_LIMBS) >> np.uint64(32 + count.bit_length())
    lower = bytearray()
    for value, upper in zip(values.tolist(), _integers(halves[..., 1].tobytes()), strict=True):
        numerator, denominator = value.as_integer_ratio()
        whole = numerator << 1075 - denominator.bit_length()
        lower += ((whole - (upper << 32)) & _WIDE_MODULUS - 1).to_bytes(_WIDE_BYTES, "little")
    halves[..., 0] = np.frombuffer(lower, "<u4").reshape(-1, WIDE_LIMBS)
    return halves.view("<u8").astype(np.uint64, copy=False).reshape(-1)


def decode_wide(words: Words) -> Floats:
    """The nearest float to each sum of wide encodings. Raises OverflowError where there is none."""
    halves = words.astype("<u8", copy=False).view("<u4")
    middle = _WIDE_MODULUS >> 1
    pairs = zip(_integers(halves[0::2].tobytes()), _integers(halves[1::2].tobytes()), strict=True)
    wholes = (((lower + (upper << 32) + middle) & _WIDE_MODULUS - 1) - middle for lower, upper in pairs)
    return np.array([whole / _WIDE_UNIT for whole in wholes])


def split_limbs(words: Words, width: int) -> Floats:
    """Each word's digits in base 2^width, as floats of shape (limbs, words)."""
    return (words >> _limb_shifts(width) & np.uint64((1 << width) - 1)).astype(np.float64)


def join_limbs(limbs: Floats, width: int) -> Words:
    """Σ limb_j·2^(width·j) modulo 2⁶⁴, for whole, non-negative limbs that may exceed the base."""
    return (limbs.astype(np.uint64) << _limb_shifts(width)).sum(axis=0, dtype=np.uint64)


def _limb_shifts(width: int) -> Words:
    return np.arange(0, 64, width, dtype=np.uint64)[:, None]


def _integers(data: bytes) -> list[int]:
    return [int.from_bytes(data[at : at + _WIDE_BYTES], "little") for at in range(0, len(data), _WIDE_BYTES)]
