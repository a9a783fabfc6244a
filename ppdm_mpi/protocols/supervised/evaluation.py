"""Measuring a classifier on labelled rows that stay at their sites.

All sites learn the summed confusion matrix and the summed histograms of predicted probabilities. With
`per_site`, site 0 also learns the measures of each site that has at least `min_rows` rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ppdm_mpi.federation.releases import SITE_ZERO, Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.maths import metrics
from ppdm_mpi.maths.arrays import Floats, Ints
from ppdm_mpi.maths.classifier import Classifier

_TOTALS = "All sites learned the federation's confusion matrix, and its histograms of probabilities."
CONFUSION = Release("confusion counts", _TOTALS)
HISTOGRAMS = Release("score histograms", _TOTALS)
MODULE_HITS = Release("module hits", "All sites learned each module's hits over the federation.")
SITE_MEASURES = Release(
    "site measures",
    "Site 0 and the sites on the way to it got the measures and confusion matrix of each site with at least "
    "--min-rows rows; the smaller sites' joint matrix follows from the total. --no-per-site withholds these.",
    "rate",
    SITE_ZERO,
    rows="min-rows",
    optional=True,
)


def releases(classifier: Classifier, per_site: bool) -> list[Release]:
    return [CONFUSION, HISTOGRAMS, *[MODULE_HITS] * bool(classifier.modules), *[SITE_MEASURES] * per_site]


async def evaluate_classifier(
    fed: Federation, classifier: Classifier, classes: Sequence[str], X: Floats, y: Ints, per_site: bool
) -> dict[str, Any]:
    """The measures over all sites, as JSON values. A label that the model does not know has the code -1."""
    site = fed.site
    site.enter("evaluating")
    scores = classifier.scores(X)
    matrix = metrics.confusion(y, scores.argmax(axis=1), len(classes))
    counts = metrics.histograms(y, classifier.probabilities(scores))
    own = metrics.measures(matrix, classes, counts)
    total_matrix = await fed.sum_counts(CONFUSION, matrix)
    overall = metrics.measures(total_matrix, classes, await fed.sum_counts(HISTOGRAMS, counts))

    if classifier.modules:
        hits = classifier.module_hits(X, y)
        *alone, vote = (await fed.sum_counts(MODULE_HITS, hits) / overall["rows"]).tolist()
        overall |= {"vote_accuracy": vote, "module_accuracy": alone}
        own["vote_accuracy"] = hits[-1] / len(y)
        if len(classifier.modules) == site.count:
            own["alone_accuracy"] = hits[site.index] / len(y)

    if per_site and fed.allows(SITE_MEASURES):
        own["withheld"] = False
        shown = own if len(y) >= fed.min_rows or site.count == 1 else {"withheld": True}
        overall["per_site"] = await fed.gather(SITE_MEASURES, {"site": site.index, **shown})
    return overall
