"""The rows of one site that are at risk at each of its events, with Efron's rule for ties.

Of d events at one time, the k-th (from 0) counts the tied rows as 1 - k/d each, and has their mean weight.
"""

from __future__ import annotations

import numpy as np

from ppdm_mpi.numerics.arrays import Flags, Floats
from ppdm_mpi.outcomes.survival.follow_up import events, times

#: No row's risk counts as further below the site's highest, so that no sum over a risk set is zero.
_LOWEST_RISK = -300.0


class RiskSets:
    def __init__(self, y: Floats) -> None:
        self._order = np.lexsort((~events(y), times(y)))
        ordered, places = times(y)[self._order], np.flatnonzero(events(y)[self._order])
        #: The row of each event.
        self.rows = self._order[places]
        self._first = ordered.searchsorted(ordered[places])
        self._tied = np.bincount(self._first)[self._first]
        self._gone = ((places - self._first) / self._tied)[:, None]

    def sums(self, values: Floats) -> Floats:
        """For each event, the sum of the values (n, k) of the rows at risk."""
        tails = np.zeros((len(values) + 1, values.shape[1]))
        np.cumsum(values[self._order[::-1]], axis=0, out=tails[-2::-1])
        return (1 - self._gone) * tails[self._first] + self._gone * tails[self._first + self._tied]

    def accrued(self, values: Floats) -> Floats:
        """For each row, the sum of the values (events, k) of the events at which it was at risk."""
        steps = np.zeros((len(self._order) + 1, values.shape[1]))
        np.add.at(steps, self._first, (1 - self._gone) * values)
        np.add.at(steps, self._first + self._tied, self._gone * values)
        found = np.empty_like(steps[:-1])
        found[self._order] = steps[:-1].cumsum(axis=0)
        return found

    def tie_means(self, values: Floats) -> Floats:
        """For each event, the mean of the values (events, k) of those at its time."""
        totals = np.zeros((len(self._order), values.shape[1]))
        np.add.at(totals, self._first, values)
        return totals[self._first] / self._tied[:, None]


def relative_risks(scores: Floats) -> Floats:
    """The scores less the site's highest, which leaves the partial likelihood as it is."""
    return np.maximum(scores - scores.max(initial=-np.inf), _LOWEST_RISK)


def ever_at_risk(y: Floats) -> Flags:
    """The rows that are followed up to the site's first event. The others tell nothing of a hazard ratio."""
    return np.asarray(times(y) >= times(y)[events(y)].min(initial=np.inf))
