"""Growing a round's trees level by level, from totals that all sites hold. No row is looked at here.

A node tries a few public random cuts of each of its tree's columns. With G and H the sums of the gradients
and curvatures on one side of a cut, it takes the cut with the greatest Σ G²/(H + λ). A leaf adds -G/(H + λ).

The totals are whole numbers, and only exactly rounded operations in a fixed order follow. So all sites grow
the same trees to the bit.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ppdm_mpi.methods.trees.forest import Forest
from ppdm_mpi.methods.trees.loops import TOP, TRIES, Codes, Int32s
from ppdm_mpi.numerics.arrays import Floats, Ints
from ppdm_mpi.numerics.hashing import scrambled

#: The trees of a round. They share their sums, so they cost no further messages.
ABREAST = 8
DEPTH = 8
#: The share of a Newton step that a round takes grows with the rounds. Noisy labels want small steps, and
#: stop early. Others would need too many rounds of small ones.
FIRST_RATE, RATE_STEP, LAST_RATE = 0.25, 0.012, 0.7
#: λ
PENALTY = 10.0
#: A tree tries this share of the columns, within these bounds. Many classes lower the upper one.
COLUMN_SHARE, FEWEST_COLUMNS, MOST_COLUMNS, MOST_TERMS = 0.7, 4, 40, 800


class Sizes(NamedTuple):
    """In rows of a tree's sample."""

    #: Nothing is summed over a smaller node, which thus stays a leaf.
    node: float
    leaf: float


@dataclass(frozen=True)
class Level:
    """A round's trees so far, and their open nodes: those that the next sum is over."""

    forest: Forest
    nodes: Ints
    #: (open nodes, columns tried): their trees' columns, and with a last axis the codes that can reach them.
    columns: Int32s
    ranges: Ints
    #: (open nodes, columns tried, TRIES)
    cuts: Codes
    #: For each open node of the level above, where its rows go. See `NumPyLoops.route`.
    turns: Int32s
    seed: int
    rate: float

    @classmethod
    def of_roots(cls, ranges: Ints, outputs: int, seed: int, rounds_done: int) -> Level:
        """`ranges` has each column's lowest and highest code."""
        most = min(round(COLUMN_SHARE * len(ranges)), MOST_COLUMNS, MOST_TERMS // (2 * outputs + 1))
        order = _uniform(seed, 0, ABREAST, len(ranges)).argsort(axis=1, kind="stable")
        columns, nodes = order[:, : max(most, FEWEST_COLUMNS)].astype(np.int32), np.arange(ABREAST)
        forest = Forest(
            nodes.astype(np.int32), _leaves(nodes), np.zeros((ABREAST, outputs)), np.zeros(ABREAST), 0
        )
        cuts, rate = _cuts(ranges[columns], seed, 0), min(FIRST_RATE + RATE_STEP * rounds_done, LAST_RATE)
        return cls(forest, nodes, columns, ranges[columns], cuts, np.empty((0, 4), np.int32), seed, rate)

    def split(self, cells: Floats, sizes: Sizes) -> Level:
        """The next level, from the totals (open nodes, columns tried, TRIES + 1, terms) of this one's cells.

        The terms are the gradients, then the curvatures, and last the rows, which are a number's curvature.
        """
        forest, outputs = self.forest, self.forest.values.shape[1]
        sides = _sides(cells, outputs)
        steps = -sides[:outputs] / (sides[outputs : 2 * outputs] + PENALTY)
        whole = sides[:, 0, :, :1, :1] + sides[:, 1, :, :1, :1]
        saved = (-steps * sides[:outputs]).cumsum(axis=0)[-1]
        gains = saved[0] + saved[1] - sum(whole[:outputs] ** 2 / (whole[outputs : 2 * outputs] + PENALTY))
        gains = np.where((self.cuts < TOP) & (sides[-1].min(axis=0) >= sizes.leaf), gains, 0)
        gains = gains.reshape(len(cells), self.cuts.shape[1] * TRIES)

        split = np.flatnonzero(gains.max(axis=1) > 1e-9)
        j, tried = np.divmod(gains[split].argmax(axis=1), TRIES)
        cut, each = self.cuts[split, j, tried].astype(np.int64), np.arange(len(split))
        children = len(forest.links) + np.arange(2 * len(split))
        links = np.concatenate([forest.links, _leaves(children)])
        links[self.nodes[split]] = np.column_stack([self.columns[split, j], cut, children[::2]])
        values = steps[:, :, split, j, tried].T.reshape(-1, outputs) * (self.rate / ABREAST)
        all_gains = np.concatenate([forest.gains, np.zeros(len(children))])
        all_gains[self.nodes[split]] = gains[split].max(axis=1)
        depth = forest.depth + 1

        ranges = self.ranges[split].repeat(2, axis=0)
        ranges[2 * each, j, 1], ranges[2 * each + 1, j, 0] = cut, cut + 1
        is_open = (sides[-1][:, split, j, tried].T.reshape(-1) >= sizes.node) & (depth < DEPTH)
        turns = np.full((len(cells), 4), [0, TOP, -1, -1], np.int32)
        turns[split, :2] = links[self.nodes[split], :2]
        turns[split, 2:] = np.where(is_open, is_open.cumsum() - 1, -1).reshape(-1, 2)
        return Level(
            Forest(forest.roots, links, np.ascontiguousarray(np.r_[forest.values, values]), all_gains, depth),
            children[is_open],
            self.columns[split].repeat(2, axis=0)[is_open],
            ranges[is_open],
            _cuts(ranges[is_open], self.seed, depth),
            turns,
            self.seed,
            self.rate,
        )


def _sides(cells: Floats, outputs: int) -> Floats:
    """(terms, 2, nodes, columns, TRIES): the totals to the left of each cut, and to the right.

    Each column's cells add up to the node. Making them agree takes out some of the noise.
    """
    running = np.ascontiguousarray(cells.transpose(3, 0, 1, 2)).cumsum(axis=3)
    whole = running[..., -1:].cumsum(axis=2)[:, :, -1:] / cells.shape[1]
    np.maximum(whole[outputs:], 0, out=whole[outputs:])
    left = running[..., :-1] + (whole - running[..., -1:]) * (np.arange(1, TRIES + 1) / (TRIES + 1))
    left[outputs:] = left[outputs:].clip(0, whole[outputs:])
    return np.stack([left, whole - left], axis=1)


def _leaves(nodes: Ints) -> Int32s:
    return np.column_stack([0 * nodes, 0 * nodes + TOP, nodes]).astype(np.int32)


def _cuts(ranges: Ints, seed: int, depth: int) -> Codes:
    """One cut in each equal part of each range, or `TOP` where only one code is left."""
    low, width = ranges[..., :1], ranges[..., 1:] - ranges[..., :1]
    shares = (np.arange(TRIES) + _uniform(seed, 1 + depth, *ranges.shape[:2], TRIES)) / TRIES
    return np.where(width > 0, low + shares * width, TOP).astype(np.uint8)


def _uniform(seed: int, use: int, *shape: int) -> Floats:
    """Public random numbers in [0, 1), which are the same with any version of NumPy."""
    counter = scrambled([use], seed) + np.arange(np.prod(shape), dtype=np.uint64)
    return (scrambled(counter) >> np.uint64(32)).reshape(shape) / 2.0**32
