"""Measuring a model on the sites' labelled rows."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.schema import Schema, SiteData
from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.consent import consent
from ppdm_mpi.federation.releases import Plan, Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.outcomes.outcome import Outcome
from ppdm_mpi.outcomes.predictions import Figures, Predictions
from ppdm_mpi.study.agreement.filters import FILTERS, check_filters
from ppdm_mpi.study.evaluation import evaluating
from ppdm_mpi.study.evaluation.options import Measuring
from ppdm_mpi.study.evaluation.sketch import alike, sketch
from ppdm_mpi.study.evaluation.subgroups import Cells, agree_on_subgroups
from ppdm_mpi.study.model import Model
from ppdm_mpi.study.predictor import Predictor

IDENTITY = Release(
    "model identity", "The sites checked that they all hold the same model.", "public", rows="none"
)
MODULE_HITS = Release("module hits", "All sites learned each module's hits over the federation.")


async def evaluate(
    fed: Federation,
    model: Model,
    data: SiteData,
    measuring: Measuring,
    per_site: bool,
    by: Cells | None = None,
    one_source: bool = False,
    columns: ColumnOptions | None = None,
) -> Figures:
    """The figures, as JSON values.

    `by` holds the cells of the column that `measuring` names, for the rows of `data`.
    """
    (schema, X, y), predictor, settings = data, model.predictor, model.trained.settings
    assert y is not None
    classes, committee = schema.classes, bool(predictor.modules and schema.classes)
    positive = measuring.positive_among(classes)
    releases = [*evaluating.releases(settings.outcome, measuring, per_site), *[MODULE_HITS] * committee]
    columns = columns or ColumnOptions()
    alike_at_all = {"per_site": per_site, "--where": sorted(columns.filters), **asdict(measuring)}
    await consent(fed, Plan("evaluate", [*releases, FILTERS], alike_at_all), len(y))
    if data.origin is not None:
        await check_filters(fed, data.origin, columns)
    identity = fed.site.once(lambda: sketch(schema.to_json(), predictor.stored()[1].values()))
    if not alike(await fed.broadcast(IDENTITY, identity), identity):
        raise FederationError(f"site {fed.site.index} has another model than site 0")

    fed.site.enter("evaluating")
    rows = await evaluating.rows_that_count(fed, len(y), per_site)
    if len(rows) < len(y):
        data = replace(data, X=X[rows], y=y[rows], groups=None if data.groups is None else data.groups[rows])
        X, y = X[rows], y[rows]
    subgroups = by and await agree_on_subgroups(fed, by.of_rows(rows), one_source)
    predicted, probabilities = predict(settings.outcome, schema, predictor, X, measuring)
    own = Predictions(y, predicted, probabilities, classes, positive, data.groups)
    overall, further = await _module_rates(fed, predictor, data) if committee else ({}, {})
    return (
        await evaluating.evaluate_predictions(
            fed, settings.task, own, measuring, per_site, subgroups, further
        )
        | overall
    )


def predict(
    outcome: Outcome, schema: Schema, predictor: Predictor, X: Floats, measuring: Measuring
) -> tuple[Any, Floats]:
    """Each row's class code or number, and its probabilities. The gaps of X may be filled in place."""
    scores = predictor.scores(X if predictor.reads_gaps else schema.impute(X))
    return outcome.predict(scores, predictor.probabilities, schema.classes, measuring)


async def _module_rates(fed: Federation, committee: Predictor, data: SiteData) -> tuple[Figures, Figures]:
    """The accuracy of each kept module and of their vote: over all rows, and on this site's own."""
    assert data.y is not None
    hits = committee.module_hits(data.X, data.y)
    *total, rows = await fed.sum_counts(MODULE_HITS, [*hits, len(data.y)])
    *alone, vote = (np.array(total) / rows).tolist()
    own = {"vote_accuracy": hits[-1] / max(len(data.y), 1)}
    if len(committee.modules) == fed.site.count:
        own["alone_accuracy"] = hits[fed.site.index] / max(len(data.y), 1)
    return {"vote_accuracy": vote, "module_accuracy": alone}, own
