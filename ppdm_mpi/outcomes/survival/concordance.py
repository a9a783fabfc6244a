"""Harrell's concordance within sites, from each site's counts of pairs.

Two rows of one site can be compared if the one whose follow-up ended first had the event. Concordance is the
share of those pairs in which that row has the higher risk, where equal risks count half. All sites learn the
numbers of events, pairs and concordant pairs, and the figure's variance.
"""

from __future__ import annotations

import numpy as np

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.numerics import intervals
from ppdm_mpi.numerics.arrays import Flags, Floats, Ints
from ppdm_mpi.outcomes.predictions import Figures, Predictions, Totals
from ppdm_mpi.outcomes.survival.follow_up import events, times

PAIRS = Release(
    "concordant pairs",
    "All sites learned the federation's number of events, in how many pairs of one site's rows the model "
    "foresaw whose event came first, and that figure's variance.",
)


async def measure_concordance(totals: Totals, own: Predictions) -> Figures:
    """The figures of all rows behind `totals`."""
    rows, own_events = len(own), int(events(own.y).sum())
    # The pairs of a lone event would show whose it is. Larger sites' own figures can be taken from the total.
    if totals.secret and not (await totals.vote([own_events * (own_events < totals.fewest)])).whole[0]:
        own = own.of_rows(np.full(rows, own_events >= totals.fewest))
    pairs, net = pair_counts(own.y, own.predicted)
    own_counts = [rows, events(own.y).sum(), pairs.sum(), net.sum()]
    rows, happened, all_pairs, all_net = (await totals.counts(PAIRS, own_counts)).tolist()
    if not all_pairs:
        return {"rows": rows, "events": None, "concordance": None, "intervals": {}}
    share = all_net / all_pairs
    variances, units = await totals.variances(PAIRS, {"": (net - share * pairs) / all_pairs}, own.groups)
    interval = intervals.for_area((1 + share) / 2, variances[""], min(happened, units))
    found = {"rows": rows, "events": happened, "concordance": (1 + share) / 2}
    return found | {"intervals": {"concordance": list(interval)}}


def pair_counts(y: Floats, risks: Floats) -> Ints:
    """(2, n): the comparable pairs that each row is in, and the concordant less the discordant ones."""
    happened, ranks = events(y), np.unique(risks, return_inverse=True)[1]
    # A row that is censored at the time of an event has outlived it.
    order = 2 * np.unique(times(y), return_inverse=True)[1] + ~happened
    as_later = _against_earlier(order, ranks, happened)
    as_earlier = _against_earlier(order.max(initial=0) - order, len(y) - ranks, np.ones(len(y), bool))
    return np.asarray(as_later + as_earlier * happened)


def _against_earlier(order: Ints, ranks: Ints, counted: Flags) -> Ints:
    """For each row, the `counted` rows before it in the order; and those of higher less those of lower rank.

    Two places in the order differ first in one bit. A pass for each bit handles all such pairs at once.
    """
    found, size = np.zeros((2, len(order)), np.int64), len(order) + 1
    for bit in range(int(order.max(initial=0)).bit_length()):
        blocks, is_later = (order >> bit + 1) * size, (order >> bit & 1) == 1
        keys = blocks + ranks
        earlier, later = np.sort(keys[counted & ~is_later]), np.flatnonzero(is_later)
        later = later[keys[later].argsort()]
        places = blocks[later], keys[later], keys[later] + 1, blocks[later] + size
        first, lower, not_higher, end = earlier.searchsorted(places)
        found[:, later] += end - first, (end - not_higher) - (lower - first)
    return found
