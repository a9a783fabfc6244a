"""From one site's agreed rows to a model and its figures, for any method and any outcome.

1. Count the rows, and deal them into folds.
2. The method fits all rows, and then again without each fold that is held out.
3. The model is calibrated and assessed on the rows that were left out.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ppdm_mpi.data.schema import SiteData
from ppdm_mpi.federation.releases import SITE_ZERO, Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.federation.sharing import for_every_user
from ppdm_mpi.numerics.arrays import Floats
from ppdm_mpi.numerics.gaussians import Gaussians
from ppdm_mpi.outcomes.assessment import Assessment
from ppdm_mpi.outcomes.predictions import Predictions
from ppdm_mpi.privacy.limits import fewest_for_figures
from ppdm_mpi.registry import METHODS
from ppdm_mpi.study import census, folds
from ppdm_mpi.study.method import LeftOut, Task
from ppdm_mpi.study.model import Trained
from ppdm_mpi.study.predictor import Predictor
from ppdm_mpi.study.settings import Settings

SITE_ACCURACIES = Release(
    "site accuracies",
    "Site 0, the sites on the way to it and the model file got each site's accuracy on its own rows, alone "
    "and together. --no-per-site withholds these.",
    "rate",
    SITE_ZERO,
    rows="min-rows",
    optional=True,
)


def releases(settings: Settings) -> list[Release]:
    return [
        *census.RELEASES,
        *folds.RELEASES,
        *METHODS[settings.method].releases(settings),
        *settings.outcome.training_releases,
        *[SITE_ACCURACIES] * settings.per_site,
    ]


async def fit_model(
    fed: Federation,
    data: SiteData,
    settings: Settings,
    mixture: Gaussians | None = None,
    everywhere: bool = False,
    hold_out: bool = True,
) -> Trained:
    """Train together with the other sites. The memory of `data` is reused. See `Task` for the rest.

    Without `hold_out`, the rows are dealt into folds only if they have groups.
    """
    method, (schema, X, y) = METHODS[settings.method], data
    fed.site.enter("scaling")
    if not method.reads_gaps(settings):
        schema.impute(X)
        data = replace(data, moments=None)  # filling the gaps has changed them
    fed.checkpoint.bind(settings, X, y, mixture.means if mixture else None, data.groups)
    counted = await census.take_census(fed, data, settings.outcome)
    folded = data.groups is not None or (hold_out and method.can_fold(fed, counted))
    dealt, order = await folds.deal_rows(
        fed, data, counted.scaler("standard"), folds.FOLD_COUNTS if folded else ()
    )

    task = Task(fed, settings, data, counted, dealt, order, mixture, everywhere)
    learner = await method.prepare(task)
    predictor, assessment = await learner.fit(), None
    if left_out := await learner.left_out():
        fed.site.enter("assessing the model")
        predictor, outputs = await learner.calibrated(predictor, left_out)
        assessment = await _assess(task, predictor, left_out._replace(outputs=outputs))
    return await learner.recorded(
        Trained(predictor, settings, fed.site.count, counted.class_counts, assessment)
    )


def rates_each_site(fed: Federation, settings: Settings) -> bool:
    return settings.per_site and fed.allows(SITE_ACCURACIES)


async def _assess(task: Task, predictor: Predictor, left_out: LeftOut) -> Assessment:
    fed, settings, target, (schema, _, y) = task.fed, task.settings, task.census.target, task.data
    y, keys, classes = y[left_out.rows], task.folds.keys[left_out.rows], schema.classes
    predicted = settings.outcome.predict(
        target.decode(left_out.outputs), predictor.probabilities, classes, settings
    )
    own = Predictions(y, *predicted, classes, settings.positive_among(classes), keys)
    found = await settings.outcome.assess(fed, target, own, left_out.method)
    if not rates_each_site(fed, settings):
        return found

    def rate(outputs: Floats | None) -> float | None:
        if outputs is None or len(y) < fewest_for_figures(fed):
            return None
        hits = float(target.hits(outputs[:, None], y).sum())
        return None if np.isnan(hits) else round(max(hits / len(y), 0.0), 3)

    rates = await fed.gather(SITE_ACCURACIES, [rate(left_out.alone), rate(left_out.outputs)])
    return replace(found, site_rates=await for_every_user(fed, SITE_ACCURACIES, rates))
