"""Growing a round's trees level by level, from totals that all sites hold. No row is looked at here.

A node tries a few public random cuts of each of its tree's columns. With G and H the sums of the gradients
and curvatures on one side of a cut, it takes the cut with the greatest Σ G²/(H + λ). The leaves are summed
once more, over all rows and with less noise, and each adds -G/(H + λ).

The totals are whole numbers, and only exactly rounded operations in a fixed order follow. So all sites grow
the same trees to the bit.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ppdm_mpi.methods.trees.forest import Forest
from ppdm_mpi.methods.trees.loops import STRIP, TOP, TRIES, Codes, Int32s, padded
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.numerics.hashing import scrambled

#: The trees of each fit in a round. They share their sums, so they cost no further messages.
ABREAST = 8
DEPTH = 8
#: λ, for choosing a cut and for a leaf.
CUT_PENALTY, LEAF_PENALTY = 15.0, 4.0
#: A tree tries this share of the columns, within these bounds. Many classes lower the upper one.
COLUMN_SHARE, FEWEST_COLUMNS, MOST_COLUMNS, MOST_TERMS = 2 / 3, 4, 48, 160


class Sizes(NamedTuple):
    """In rows of a tree's sample."""

    #: Nothing is summed over a smaller node, which thus stays a leaf.
    node: float
    leaf: float


@dataclass(frozen=True)
class Level:
    """A round's trees so far, and their open nodes: those that the next sum is over."""

    #: All nodes, as in a `Forest`, and the tree of each. The roots come first.
    links: Int32s
    owners: Ints
    depth: int
    #: (trees, columns tried)
    columns: Int32s
    nodes: Ints
    #: (2, open nodes, columns tried): the lowest and the highest code that can reach them.
    ranges: Ints
    #: These two are as `NumPyLoops.descend` takes them. Above the roots, each tree has one node.
    cuts: Codes
    turns: Int32s
    seed: int

    @classmethod
    def of_roots(cls, ranges: Sequence[Ints], outputs: int, seed: int) -> Level:
        """`ranges` has, for each fit, each column's lowest and highest code."""
        width, trees = len(ranges[0]), np.arange(ABREAST * len(ranges))
        most = min(round(COLUMN_SHARE * width), MOST_COLUMNS, MOST_TERMS // (2 * outputs + 1))
        order = _uniform(seed, 0, len(trees), width).argsort(axis=1, kind="stable")
        columns = order[:, : max(most, FEWEST_COLUMNS)].astype(np.int32, order="C")
        own = np.array(ranges)[trees[:, None] // ABREAST, columns].transpose(2, 0, 1)
        return cls(_leaves(trees), trees, 0, columns, trees, own, _cuts(own, seed, 0), _staying(trees), seed)

    @property
    def leaves(self) -> Ints:
        return np.flatnonzero(self.links[:, 1] == TOP)

    def split(self, cells: Ints, units: Floats, sizes: Sizes) -> Level:
        """The next level, from the totals (terms, TRIES + 1, open nodes, columns tried) of this one's cells.

        The terms are the gradients, then the curvatures, and last the rows, which are a number's curvature.
        Each is in its `units`.
        """
        outputs, tried = len(cells) // 2, self.columns.shape[1]
        sides, whole = _sides(cells, units, outputs)
        cuts = self.cuts[:, :, :tried].transpose(1, 0, 2)
        gains = sum(_saved(sides, outputs)) - _saved(whole, outputs)
        gains *= (cuts < TOP) & (np.minimum(*sides[-1]) >= sizes.leaf)
        gains = gains.transpose(1, 2, 0).reshape(len(self.nodes), tried * TRIES)

        split = np.flatnonzero(gains.max(axis=1) > 1e-9)
        j, k = np.divmod(gains[split].argmax(axis=1), TRIES)
        cut, owners = cuts[k, split, j].astype(np.int64), self.owners[self.nodes[split]]
        children, depth = len(self.links) + np.arange(2 * len(split)), self.depth + 1
        links = np.concatenate([self.links, _leaves(children)])
        links[self.nodes[split]] = np.column_stack([self.columns[owners, j], cut, children[::2]])

        ranges, left = self.ranges[:, split].repeat(2, axis=1), 2 * np.arange(len(split))
        ranges[1, left, j], ranges[0, left + 1, j] = cut, cut + 1
        is_open = (sides[-1][:, k, split, j].T.reshape(-1) >= sizes.node) & (depth < DEPTH)
        turns = _staying(~self.nodes)
        turns[split, 0], turns[split, 1] = j, cut
        turns[split, 2:] = np.where(is_open, is_open.cumsum() - 1, ~children).reshape(-1, 2)
        owners, ranges = np.concatenate([self.owners, owners.repeat(2)]), ranges[:, is_open]
        cuts = _cuts(ranges, self.seed, depth)
        return Level(links, owners, depth, self.columns, children[is_open], ranges, cuts, turns, self.seed)

    def forests(self, totals: Ints, units: Floats, rate: float) -> list[Forest]:
        """Each fit's trees, from the totals (terms, leaves). Together they take `rate` Newton steps."""
        outputs, sums, fits = len(totals) // 2, totals * units[:, None], self.owners // ABREAST
        steps = -sums[:outputs] / (np.maximum(sums[outputs : 2 * outputs], 0) + LEAF_PENALTY)
        values, rows = np.zeros((len(self.links), outputs)), np.zeros(len(self.links))
        values[self.leaves], rows[self.leaves] = steps.T * (rate / ABREAST), np.maximum(np.rint(sums[-1]), 1)
        whole = Forest(np.arange(len(self.columns), dtype=np.int32), self.links, values, rows, self.depth)
        return [whole.among(fits == fit) for fit in range(len(self.columns) // ABREAST)]


def _sides(cells: Ints, units: Floats, outputs: int) -> tuple[Floats, Floats]:
    """The totals (terms, 2, TRIES, nodes, columns) on either side of each cut, and those (terms, nodes, 1).

    Each column's cells add up to the node. Making them agree takes out some of the noise.
    """
    of_columns = cells.sum(axis=1, dtype=np.int64)
    whole = of_columns.sum(axis=2, keepdims=True) / cells.shape[3]
    np.maximum(whole[outputs:], 0, out=whole[outputs:])
    sides = np.empty((len(cells), 2, TRIES, *cells.shape[2:]))
    left = np.add(cells[:, :TRIES], ((whole - of_columns) / (TRIES + 1))[:, None], out=sides[:, 0])
    for cut in range(1, TRIES):
        left[:, cut] += left[:, cut - 1]
    np.minimum(np.maximum(left[outputs:], 0), whole[outputs:, None], out=left[outputs:])
    left *= units[:, None, None, None]
    whole *= units[:, None, None]
    np.subtract(whole[:, None], left, out=sides[:, 1])
    return sides, whole


def _saved(totals: Floats, outputs: int) -> Floats:
    """Σ G²/(H + λ) over the outputs."""
    return np.asarray(sum(np.square(totals[k]) / (totals[outputs + k] + CUT_PENALTY) for k in range(outputs)))


def _leaves(nodes: Ints) -> Int32s:
    return np.column_stack([0 * nodes, 0 * nodes + TOP, nodes]).astype(np.int32)


def _staying(places: Ints) -> Int32s:
    """Turns that take all of each node's rows to one place."""
    return np.column_stack([_leaves(places), places]).astype(np.int32)


def _cuts(ranges: Ints, seed: int, depth: int) -> Codes:
    """One cut in each equal part of each range, or `TOP` where only one code is left."""
    (nodes, tried), low, width = ranges.shape[1:], ranges[0, :, None], (ranges[1] - ranges[0])[:, None]
    shares = (np.arange(TRIES)[:, None] + _uniform(seed, 1 + depth, nodes, TRIES, tried)) / TRIES
    cuts = np.full((nodes, TRIES, padded(tried, STRIP)), TOP, np.uint8)
    cuts[:, :, :tried] = np.where(width > 0, low + shares * width, TOP)
    return cuts


def _uniform(seed: int, use: int, *shape: int) -> Floats:
    """Public random numbers in [0, 1), which are the same with any version of NumPy."""
    counter = scrambled([use], seed) + np.arange(np.prod(shape), dtype=np.uint64)
    return (scrambled(counter) >> np.uint64(32)).reshape(shape) / 2.0**32
