"""The trees' exact Shapley values, and their sums in ONNX.

Where a player has not joined, a row goes down both sides of its splits, in the shares that the training rows
did. So a leaf counts with the product, over the players on its path, of o if the player has joined and else
of z. Here o is 1 if the row meets all that player's conditions, and z is the share of rows that do. So

    effect of j = Σ_leaves value · (o_j - z_j) · ∫₀¹ Π_(k ≠ j) (z_k + t·(o_k - z_k)) dt,

which Gauss's quadrature takes exactly. These are the values of Lundberg's TreeSHAP.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ppdm_mpi.methods.trees.coding import Coding, Column
from ppdm_mpi.methods.trees.loops import TOP, Codes
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.numerics.shapley import Effects
from ppdm_mpi.storage.onnx_graph import INT64, Tensor, side_by_side

if TYPE_CHECKING:
    from ppdm_mpi.methods.trees.forest import Forest

_BLOCK_VALUES = 1 << 19


class _Paths(NamedTuple):
    """For each leaf, the splits above it: (leaves, depth). Those above the root belong to no player."""

    leaves: Ints
    splits: Ints
    went_right: np.ndarray
    #: The share of the split's rows that went this way.
    shares: Floats
    players: Ints

    @classmethod
    def of(cls, forest: Forest, owners: Ints) -> _Paths:
        (column, cut, left), rows = forest.links.T, forest.rows.copy()
        inner, parents = np.flatnonzero(cut < TOP), np.arange(len(rows))
        parents[left[inner]] = parents[left[inner] + 1] = inner
        nodes = [np.flatnonzero(cut == TOP)]
        for _ in range(forest.depth):
            rows[inner] = rows[left[inner]] + rows[left[inner] + 1]
            nodes.append(parents[nodes[-1]])
        below, above = np.array(nodes)[:-1].T, np.array(nodes)[1:].T
        players = np.where(below == above, -1, owners[column[above]])
        return cls(nodes[0], above, below > left[above], rows[below] / rows[above], players)


def effects(forest: Forest, codes: Codes, values: Floats, owners: Ints, players: int) -> Effects:
    """`values` (nodes,) are what each leaf adds, and `owners` (columns,) say whose each column is, or -1."""
    paths, found, by_column = _Paths.of(forest, owners), np.zeros((len(codes), players)), codes.T.copy()
    base = float(values[paths.leaves] @ paths.shares.prod(axis=1))
    if not forest.depth:
        return Effects(base, found)
    values = values[paths.leaves] * np.where(paths.players < 0, paths.shares, 1).prod(axis=1)
    # The different players on a path get the slots 0, 1 and so on.
    first = (paths.players[:, :, None] == paths.players[:, None]).argmax(axis=2)
    is_first = (first == np.arange(forest.depth)) & (paths.players >= 0)
    slots, counts = np.take_along_axis(is_first.cumsum(axis=1) - 1, first, axis=1), is_first.sum(axis=1)
    for count in np.unique(counts[counts > 0]).tolist():
        alike, step = np.flatnonzero(counts == count), 1 + _BLOCK_VALUES // (count * len(codes))
        for block in np.split(alike, np.arange(step, len(alike), step)):
            holds = (slots[block, :, None] == np.arange(count)) & (paths.players[block, :, None] >= 0)
            shares = np.where(holds, paths.shares[block, :, None], 1).prod(axis=1)
            column, cut, _ = forest.links[paths.splits[block]].transpose(2, 0, 1)
            strays = (by_column[column] > cut[..., None].astype(np.uint8)) != paths.went_right[block, :, None]
            bits = (holds @ (1 << np.arange(count))).astype(np.min_scalar_type(2**count - 1))
            unmet = np.bitwise_or.reduce(strays * bits[..., None], axis=1)
            present, places = np.unique(paths.players[block][is_first[block]], return_inverse=True)
            to_players = (places[:, None] == np.arange(len(present))) * values[block].repeat(count)[:, None]
            found[:, present] += _by_slot(unmet, shares).reshape(len(codes), -1) @ to_players
    return Effects(base, found)


def _by_slot(unmet: np.ndarray, z: Floats) -> Floats:
    """(n, leaves, slots): the effects for a value of 1. `unmet` (leaves, n) has a bit where an o is 0."""
    leaves, count = z.shape
    points, weights = np.polynomial.legendre.leggauss((count + 1) // 2)
    t, weights = (points + 1) / 2, weights / 2
    # Many rows share few patterns, which are then worked out once.
    tabled = 2**count < unmet.shape[1]
    patterns = np.arange(2**count)[None] if tabled else unmet.astype(np.int64)
    met = 1.0 - (patterns[..., None] >> np.arange(count) & 1)
    if_unmet = z[..., None] * (1 - t)
    products = np.exp(met @ np.log1p(t / if_unmet) + np.log(if_unmet).sum(axis=1, keepdims=True)) * weights
    gains = products @ ((1 - z[..., None]) / (if_unmet + t)).transpose(0, 2, 1)
    found = np.where(met > 0, gains, products @ (1 / (t - 1))[:, None])
    if not tabled:
        return found.transpose(1, 0, 2)
    return found.reshape(-1, count).take(unmet.T + 2**count * np.arange(leaves), axis=0)


def onnx_sums(coding: Coding, forest: Forest, X: Tensor) -> Tensor:
    """Each row walks all trees at once. ONNX's own tree operators are either single precision or very new."""
    codes = side_by_side([_onnx_codes(column, X) for column in coding.columns])
    splits, cuts, lefts = (Tensor("Identity", np.ascontiguousarray(each)) for each in forest.links.T)
    at = codes.take([0]) * np.int32(0) + forest.roots
    for _ in range(forest.depth):
        goes_right = codes.to("GatherElements", at.index(splits), axis=1).to("Greater", at.index(cuts))
        at = at.index(lefts) + goes_right.to("CastLike", at)
    return at.index(forest.values).sum(1)


def _onnx_codes(column: Column, X: Tensor) -> Tensor:
    """(n, 1): the code of each row's slot, as in `Column.slots`."""
    values = X.take(column.feature + np.arange(column.levels or 1))
    if column.levels:
        slots = values.filled(0.0) @ np.arange(column.levels, dtype=np.float64)[:, None]
    else:
        slots = values.to("GreaterOrEqual", [-np.inf, *column.edges]).cast().sum(1, keep=True) - 1.0
    slots = values.take([0]).to("IsNaN").to("Where", len(column.codes) - 1, slots.cast(INT64))
    return slots.index(column.codes.astype(np.int32))
