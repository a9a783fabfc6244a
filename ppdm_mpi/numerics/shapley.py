"""Shapley values: each player's mean gain, over all orders in which the players could join."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ppdm_mpi.numerics.arrays import Flags, Floats, Ints
from ppdm_mpi.numerics.hashing import scrambled

#: About so many sets of players are tried for each row. With up to 8 players, that is all of them.
MOST_SETS = 256
_BATCH_VALUES = 1 << 21


class Question(NamedTuple):
    """What to explain, and by what."""

    #: (outputs,): the quantity to explain is scores·direction.
    direction: Floats
    #: (features,): each encoded feature's player, or -1 if it is always left at its average.
    owners: Ints
    #: (features,): the federation's means.
    means: Floats

    @property
    def players(self) -> int:
        return int(self.owners.max()) + 1


class Effects(NamedTuple):
    """The base and a row's effects (n, players) add up to what is explained."""

    base: float
    effects: Floats


def shapley_values(
    f: Callable[[Floats], Floats],
    Z: Floats,
    owners: Ints,
    players: int,
    usual: Floats | float = 0.0,
    most_sets: int = MOST_SETS,
) -> Effects:
    """Those of f at the rows Z (n, d), where the columns of a player who has not joined are `usual`.

    With many players they are means over a few fixed orders, each also reversed. That is still exact if no
    more than two players interact at a time.
    """
    active = np.unique(owners[owners >= 0])
    count, places = len(active), np.where(owners < 0, len(active), active.searchsorted(owners))
    base, effects = float(f(np.full((1, Z.shape[1]), usual))[0]), np.zeros((len(Z), players))

    def values(sets: Flags) -> Floats:
        """(sets, n)"""
        kept, step = np.pad(sets, ((0, 0), (0, 1)))[:, None], max(_BATCH_VALUES // max(Z.size, 1), 1)
        batches = (np.where(kept[at : at + step, :, places], Z, usual) for at in range(0, len(sets), step))
        return np.concatenate([f(each.reshape(-1, Z.shape[1])).reshape(len(each), -1) for each in batches])

    if 2**count <= most_sets:
        sets = (np.arange(2**count)[:, None] >> np.arange(count) & 1).astype(bool)
        found, sizes = values(sets), sets.sum(axis=1)
        weights = np.array([1 / (count * math.comb(count - 1, size)) for size in range(count)])
        for place, player in enumerate(active):
            without = np.flatnonzero(~sets[:, place])
            effects[:, player] = weights[sizes[without]] @ (found[without + (1 << place)] - found[without])
        return Effects(base, effects)
    pairs = max(most_sets // (2 * count), 1)
    for seed in range(pairs):
        order = scrambled(np.arange(count), seed).argsort()
        for each in (order, order[::-1]):
            found = values(each.argsort() <= np.arange(count)[:, None])
            effects[:, active[each]] += np.diff(found, axis=0, prepend=base).T / (2 * pairs)
    return Effects(base, effects)
