"""Cross-validation: for each fold, all of training without it, and then predictions for its rows.

The sites that have training rows in a fold form a federation of their own and run the program of `train`,
from the agreement on columns onwards. So a site that is left out has no part in the categories, the scaling
or the tuning, and the model is the one that `ppdm train` gives on the other sites' files. The figures are
those of all folds' predictions together.

A total with a fold, less the same total without it, is the fold's own part. If a fold is one site's rows,
all sites thus learn that site's own statistics, whatever the masks. So under the limits on detail a fold's
model has no more detail than the rows left out can bear, and a site too small to be a fold sits out.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from ppdm_mpi.data.dates import DateReader
from ppdm_mpi.data.matching import find_column
from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.schema import Schema
from ppdm_mpi.data.table import Table
from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.consent import consent
from ppdm_mpi.federation.releases import Plan, Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.federation.subset import Subset
from ppdm_mpi.numerics.arrays import Ints
from ppdm_mpi.numerics.gaussians import Gaussians
from ppdm_mpi.outcomes.predictions import Figures, Predictions
from ppdm_mpi.registry import METHODS
from ppdm_mpi.study.agreement import negotiation
from ppdm_mpi.study.checks import suspicions
from ppdm_mpi.study.evaluation import evaluating
from ppdm_mpi.study.evaluation.evaluate import predict
from ppdm_mpi.study.evaluation.options import Measuring
from ppdm_mpi.study.evaluation.subgroups import Cells, agree_on_subgroups
from ppdm_mpi.study.method import SeparationError
from ppdm_mpi.study.model import Trained
from ppdm_mpi.study.predictor import Predictor
from ppdm_mpi.study.sending import share_model
from ppdm_mpi.study.settings import Settings
from ppdm_mpi.study.training import train, training_plan
from ppdm_mpi.study.validation import folding
from ppdm_mpi.study.validation.folding import SITES, Folding

#: A fold's rows may be separable where all rows are not. Its model only predicts, so it takes this penalty.
_FOLD_RIDGE = 1e-4


@dataclass(frozen=True)
class Study:
    """What to train, how to fold the rows, and what to measure. It is the same at all sites."""

    columns: ColumnOptions
    settings: Settings
    folding: Folding
    measuring: Measuring
    one_source: bool = False
    mixture_for: Callable[[Schema], Gaussians] | None = None

    @property
    def fold_settings(self) -> Settings:
        """The figures of training are of no use here, and `measuring` decides between the classes."""
        return replace(self.settings, per_site=False, threshold=None, positive=None)

    def plan(self) -> Plan:
        training = training_plan(self.fold_settings, self.columns)
        measures = evaluating.releases(self.settings.outcome, self.measuring, self.settings.per_site)

        def releases(trained: Sequence[Release], folds: Folding, settings: Settings | None) -> list[Release]:
            return [*trained, *folds.releases(), folding.model_release(settings), *measures]

        foldings = {"": self.folding} | ({"--folds 5": Folding(5)} if self.folding.folds == SITES else {})
        runs = {
            f"{flags} {folds_flag}".strip(): releases(trained, folds, None if flags else self.settings)
            for folds_flag, folds in foldings.items()
            for flags, trained in {"": training.releases, **training.alternatives}.items()
        }
        alike = {**training.settings, **asdict(self.folding), **asdict(self.measuring)}
        return Plan(
            "validate",
            runs.pop(""),
            alike | {"per_site": self.settings.per_site},
            runs,
            risks=self.folding.risks,
        )


async def validate(fed: Federation, table: Table, study: Study) -> Figures:
    """The figures of the held-out predictions, as JSON values."""
    if study.settings.epsilon is not None:
        raise FederationError(
            "validate cannot be private, so --epsilon does not apply to it: the folds are scored without "
            "noise, and each fit would spend the budget again"
        )
    study.folding.check(fed)
    method = METHODS[study.settings.method]
    method.check(study.settings, fed.terms.allow_row_sharing, study.mixture_for is not None)
    await consent(fed, study.plan(), len(table))
    members = await folding.sites_taking_part(fed, study.folding, await _usable_rows(fed, table, study))
    if len(members) == fed.site.count:
        return await _cross_validate(fed, table, study)
    found = None
    if fed.site.index in members:
        found = await _cross_validate(Subset(fed, members, "large sites"), table, study)
    return await folding.share_result(fed, members, found, study.settings.per_site)


async def _usable_rows(fed: Federation, table: Table, study: Study) -> int:
    """The rows that pass any filter, and have a value in the label's column: that named, or else the last."""
    columns = study.columns
    if study.folding.folds == SITES and (columns.where or columns.complete_cases):
        read = await negotiation.Negotiation(fed, columns, True, study.one_source).read(table)
        assert read is not None  # the first problem has raised
        return len(read[1].rows)
    name = None if columns.label is None else find_column(table.header, columns.label)
    j = len(table.header.names) - 1 if name is None else table.header.names.index(name)
    return int(np.count_nonzero(table.categories(j).codes >= 0))


async def _cross_validate(fed: Federation, table: Table, study: Study) -> Figures:
    fed.sites_apart = fed.limited and study.folding.folds == SITES
    fed.site.enter("agreeing on columns")
    most = METHODS[study.settings.method].most_indicators
    data = await negotiation.agree(
        fed, table, study.columns, impute=False, one_source=study.one_source, most_indicators=most
    )
    study.measuring.positive_among(data.schema.classes)
    await suspicions.vet(fed, data, study.columns)
    data = study.settings.outcome.labelled(data, study.columns.positive)
    assert data.y is not None and data.rows is not None
    classes = data.schema.classes
    positive = study.measuring.positive_among(classes)
    scored = await evaluating.rows_that_count(fed, len(data.y), study.settings.per_site)
    subgroups = None
    if study.measuring.by is not None:
        cells = Cells.of(table, data.schema, study.columns, study.measuring.by).of_rows(data.rows[scored])
        subgroups = await agree_on_subgroups(fed, cells, study.one_source)
    folds, keys, fits = await folding.assign(fed, data, study.folding)

    trainable = await folding.rows_to_train_on(fed, data, folds, study.folding)
    table = table.take(data.rows)
    own = Predictions(
        data.y, np.empty_like(data.y), np.zeros((len(table), len(classes))), classes, positive, keys
    )
    for fit in fits:
        kept, rows = np.flatnonzero((folds != fit.fold) & trainable), np.flatnonzero(folds == fit.fold)
        schema, predictor = await _train_without(fed, table, kept, study, fit)
        if not rows.size:
            continue
        fed.site.enter("evaluating")
        X = schema.encode(
            table.take(rows), fed.site.warn, impute=False, dates=DateReader(study.columns.dates)
        )
        predicted, probabilities = predict(study.settings.outcome, schema, predictor, X, study.measuring)
        # A fold's model does not know a class that only the rows left out have.
        places = np.array([data.schema.labels.code(name) for name in schema.classes], np.int64)
        own.predicted[rows] = places[predicted] if classes else predicted
        own.probabilities[np.ix_(rows, places)] = probabilities

    fed.sites_apart = False  # each figure is summed once, over all sites
    fed.site.enter("evaluating")
    found = await evaluating.evaluate_predictions(
        fed,
        study.settings.task,
        own.of_rows(scored),
        study.measuring,
        study.settings.per_site,
        subgroups,
        within_sites=study.folding.folds == SITES,
    )
    means = {c.name: list(c.fill) for c in data.schema.columns if not (c.is_dated or c.is_wide)}
    found["training"] = {"settings": asdict(study.settings), "means": means}
    return found | {"folds": study.folding.folds, "method": study.settings.method, "label": data.schema.label}


async def _train_without(
    fed: Federation, table: Table, rows: Ints, study: Study, fit: folding.Fit
) -> tuple[Schema, Predictor]:
    """The model of this site's training `rows` and those of the fit's other members, at every site."""
    fold, members, ceiling = fit

    async def train_with(settings: Settings) -> tuple[Schema, Trained]:
        return await train(
            Subset(fed, members, ("fold", fold, settings.ridge), ceiling),
            table.take(rows),
            replace(study.columns, where=()),
            settings,
            one_source=study.one_source,
            mixture_for=study.mixture_for,
            check_data=False,
        )

    trained = None
    if fed.site.index in members:
        try:
            try:
                schema, outcome = await train_with(study.fold_settings)
            except SeparationError:
                schema, outcome = await train_with(replace(study.fold_settings, ridge=_FOLD_RIDGE))
        except FederationError as error:
            left_out = f"site {fold}" if study.folding.folds == SITES else f"fold {fold + 1}"
            raise FederationError(f"without {left_out}: {error.cause}") from None
        if fed.site.index == members[0]:
            assert outcome.predictor
            trained = schema, outcome.predictor
    return await share_model(
        fed,
        folding.model_release(study.settings),
        members[0],
        trained,
        METHODS[study.settings.method].predictor,
    )
