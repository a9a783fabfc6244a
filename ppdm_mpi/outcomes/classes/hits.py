"""Summing the confusion matrix, or only the number of hits.

Whoever knows a row's features knows its column of the matrix. If the model was wrong on all the rows of a
column that lie outside a site, that site could read their labels. So under the limits on detail each site
first vouches for the columns in which it has hits. Unless two sites vouch for a column, the other sites count
their rows of it in another one. The number of hits is then corrected for that, with noise of about one row.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppdm_mpi.federation.releases import Release
from ppdm_mpi.numerics.arrays import Ints
from ppdm_mpi.outcomes import confusion
from ppdm_mpi.outcomes.predictions import Detail, Figures, Predictions, Totals

_SENTENCE = "All sites learned the federation's confusion matrix, and at how many sites a column has hits."
VOUCHING = Release("sites with hits", _SENTENCE)
CONFUSION = Release("confusion counts", _SENTENCE)
RELEASES = (VOUCHING, CONFUSION)

#: The deviation of a site's noise on its hits, in rows.
HIT_NOISE = 0.6


class Hits(NamedTuple):
    rows: int
    right: int
    #: As `metrics.confusion` gives it, or None if it was not summed.
    matrix: Ints | None
    #: The column in which each of this site's rows was counted.
    predicted: Ints
    #: The columns of which some rows were counted in another.
    merged: list[int]

    def to_json(self, classes: Sequence[str]) -> Figures:
        if self.matrix is None:
            hidden = dict.fromkeys(("confusion", "unknown_labels", "majority_accuracy"))
            return {"rows": self.rows, "recall": dict.fromkeys(classes), **hidden}
        found = confusion.measures(self.matrix, classes, self.merged)
        found["majority_accuracy"] = float(self.matrix[:-1].sum(axis=1).max() / self.rows)
        return found | ({"merged": [classes[c] for c in self.merged]} if self.merged else {})


async def count_hits(totals: Totals, own: Predictions, detail: Detail = Detail.MATRIX) -> Hits:
    is_hit = own.y == own.predicted
    if detail is not Detail.MATRIX:
        blurred = detail is Detail.NOISY_HITS and len(own) > 0
        own_hits = is_hit.sum() + round(float(totals.noise(HIT_NOISE * blurred)))
        rows, right = (await totals.counts(CONFUSION, [len(own), own_hits])).tolist()
        # Hits that have noise must not show through their variance.
        counted = np.where(np.arange(len(own)) < own_hits, own.y, -2) if blurred else own.predicted
        return Hits(rows, min(max(right, 0), rows), None, counted, [])

    columns = await _columns(totals, own) if totals.secret and totals.fed else np.arange(len(own.classes))
    predicted = columns[own.predicted]
    moved = np.bincount(own.predicted[predicted != own.predicted], minlength=len(columns)) > 0
    lost = is_hit.sum() - (own.y == predicted).sum() + round(float(totals.noise(HIT_NOISE * moved.any())))
    own_matrix = confusion.confusion(own.y, predicted, len(columns))
    summed = await totals.counts(CONFUSION, np.r_[own_matrix.ravel(), lost])
    matrix, lost = summed[:-1].reshape(own_matrix.shape), summed[-1]
    merged = np.flatnonzero(await totals.counts(VOUCHING, moved)).tolist() if totals.secret else []
    rows = int(matrix.sum())
    return Hits(rows, int(np.clip(matrix.trace() + lost, 0, rows)), matrix, predicted, merged)


def vouches(totals: Totals, foreseen: Ints) -> np.ndarray:
    """Whether this site vouches for each column. A coin decides for one hit, so silence proves nothing."""
    return np.asarray(foreseen + (totals.noise(np.ones(foreseen.shape)) > 0) >= 2)


async def _columns(totals: Totals, own: Predictions) -> Ints:
    """For each predicted class, the column in which this site counts its rows."""
    foreseen = own.foreseen
    here = vouches(totals, foreseen)
    sites = await totals.counts(VOUCHING, here)
    # A site with no hits to speak of joins the others, wherever they are.
    safest = (sites if sites.max() >= 2 or not here.any() else foreseen).argmax()
    return np.where(here | (sites >= 2), np.arange(len(here)), safest)
