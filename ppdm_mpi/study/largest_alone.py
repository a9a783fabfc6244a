"""One large site beside a few tiny ones trains alone.

It could isolate the others' rows, so totals over all sites could have only a few features. Its own rows give
a better model than that, and the others get this model.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import asdict

import numpy as np

from ppdm_mpi.data.cells import counted
from ppdm_mpi.data.schema import Schema
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.network.subset import Member
from ppdm_mpi.outcomes.assessment import Assessment
from ppdm_mpi.privacy import limits
from ppdm_mpi.study.model import Trained
from ppdm_mpi.study.predictor import Predictor
from ppdm_mpi.study.sending import share_model
from ppdm_mpi.study.settings import Settings

#: A site is large beside the others if it has so many times their rows.
LARGE_FACTOR = 5
#: With so many rows it trains just as it would without them. A smaller site's model keeps to the limits.
UNLIMITED_ROWS = 500

LARGEST_SITE = Release("largest site", "All sites learned whether one of them holds nearly all the rows.")
MODEL = Release(
    "model of the largest site",
    "One site holds nearly all the rows. It trained alone, and all sites got its model and its figures.",
    "public",
    rows="min-rows",
)
RELEASES = (LARGEST_SITE, MODEL)


async def find_largest(fed: Federation, rows: int, features: int) -> int | None:
    """The large site, if the others' rows could not bear so many features. This site has `rows`."""
    if not fed.limited or fed.site.count == 1:
        return None
    others = int(await fed.sum_counts(LARGEST_SITE, rows)) - rows
    is_large = rows >= LARGE_FACTOR * others and limits.most_features(others) < features
    largest = int(await fed.sum_counts(LARGEST_SITE, is_large * (1 + fed.site.index))) - 1
    if largest >= 0 and rows and not is_large:
        fed.site.warn(
            f"its {counted(rows, 'row')} sit out: one site holds nearly all the rows, and totals that hid "
            "the others' from it would give a worse model than it gets alone"
        )
    return largest if largest >= 0 else None


async def train_alone(
    fed: Federation,
    largest: int,
    rows: int,
    schema: Schema,
    kind: type[Predictor],
    train: Callable[[Federation], Awaitable[Trained]],
) -> Trained:
    """What `train` gives at the largest site, as a result of all sites."""
    site, model, record = fed.site, None, None
    if site.index == largest:
        alone = Federation(Member(site, [largest], "largest site"), fed.terms, fed.checkpoint)
        alone.limited, alone.ceiling = rows < UNLIMITED_ROWS, fed.ceiling
        trained = await train(alone)
        predictor, found = trained.predictor, trained.assessment
        assert predictor
        model = schema, predictor.without_sites()
        figures = found and asdict(found) | {
            "confusion": np.asarray(found.confusion).tolist(),
            "site_rates": None,
        }
        record = [asdict(trained.settings), trained.class_counts.tolist(), figures, trained.sum_form]
    else:
        fed.checkpoint.bind({})
    _, predictor = await share_model(fed, MODEL, largest, model, kind)
    records = await fed.gather(MODEL, record)
    settings, counts, figures, form = await fed.broadcast(MODEL, records and records[largest])
    if figures:
        confusion, interval = figures["confusion"], figures["interval"]
        figures = Assessment(
            **figures
            | {"confusion": confusion and np.array(confusion), "interval": interval and tuple(interval)}
        )
    return Trained(predictor, Settings(**settings), site.count, np.array(counts), figures, sum_form=form)
