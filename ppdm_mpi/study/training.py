"""Training from a site's table: consent, agreement on the columns, the checks, and the fit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, replace

from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.schema import Schema
from ppdm_mpi.data.table import Table
from ppdm_mpi.federation.consent import consent
from ppdm_mpi.federation.releases import Plan, Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.gaussians import Gaussians
from ppdm_mpi.privacy.opening import open_with_noise
from ppdm_mpi.registry import METHODS
from ppdm_mpi.study import fitting, largest_alone
from ppdm_mpi.study.agreement import label_types, negotiation
from ppdm_mpi.study.agreement.label_types import LabelType
from ppdm_mpi.study.checks import suspicions
from ppdm_mpi.study.deriving import derive
from ppdm_mpi.study.method import NoisyMethod
from ppdm_mpi.study.model import Trained
from ppdm_mpi.study.settings import Settings


def training_plan(settings: Settings, columns: ColumnOptions, typed_labels: bool = False) -> Plan:
    def releases(settings: Settings) -> list[Release]:
        agreeing = [*negotiation.RELEASES, *label_types.RELEASES * typed_labels, *suspicions.RELEASES]
        return [*agreeing, *derive.RELEASES, *largest_alone.RELEASES, *fitting.releases(settings)]

    method = METHODS[settings.method]
    others = {flags: releases(other) for flags, other in method.alternatives(settings).items()}
    return Plan("train", releases(settings), asdict(settings) | columns.shared(), others, method.resumable)


async def train(
    fed: Federation,
    table: Table,
    columns: ColumnOptions,
    settings: Settings,
    *,
    one_source: bool = False,
    label_type: LabelType | None = None,
    mixture_for: Callable[[Schema], Gaussians] | None = None,
    everywhere: bool = False,
    check_data: bool = True,
) -> tuple[Schema, Trained]:
    """Train on this site's table, whose memory is reused.

    `one_source` says that all sites' rows come from one file. `label_type` is that of a Python caller's
    labels. Site 0 calls `mixture_for`, if given, for the Gaussians to draw the landmarks from. With
    `everywhere`, all sites get the model, and not only site 0. `check_data` looks for suspect data first.
    """
    method, columns = METHODS[settings.method], settings.reading(columns)
    method.check(settings, fed.terms.allow_row_sharing, mixture_for is not None)
    if isinstance(method, NoisyMethod):
        schema, trained = await _train_with_noise(fed, table, columns, settings, method, label_type)
        return schema, _for_event(trained, schema)

    settings = replace(settings, **fed.checkpoint.implied(settings))
    method = METHODS[settings.method]
    await consent(fed, training_plan(settings, columns, label_type is not None), len(table))
    width = 1 if settings.formula else len(table.header.names) - len(columns.drop) - 1
    method.check_features(width)
    await method.check_width(fed, settings, len(table), width)
    fed.site.enter("agreeing on columns")
    data = await negotiation.agree(
        fed,
        table,
        columns,
        impute=False,
        one_source=one_source,
        consume=True,
        for_kernel=method.follows_smallest_class,
        most_indicators=method.most_indicators,
    )
    del table
    schema = data.schema
    if label_type:
        schema = await label_types.agree_on_label_type(
            fed, schema, label_type, bool(columns.declared.classes)
        )
    settings = settings.of_model
    settings.positive_among(schema.classes)
    if check_data:
        schema = replace(schema, warnings=await suspicions.vet(fed, data, columns))
    data = settings.outcome.labelled(replace(data, schema=schema), columns.positive)
    if not settings.formula:  # which says itself what the terms are
        data = await derive.derive_columns(fed, data, settings.outcome)
    schema = data.schema

    async def fit(among: Federation) -> Trained:
        mixture = mixture_for(schema) if mixture_for and among.site.index == 0 else None
        own = data if among is fed else replace(data, moments=None)
        return await fitting.fit_model(among, own, settings, mixture, everywhere)

    rows, features = len(data.X), method.features_wanted(len(schema.features))
    if (largest := await largest_alone.find_largest(fed, rows, features)) is None:
        return schema, _for_event(await fit(fed), schema)
    trained = await largest_alone.train_alone(fed, largest, rows, schema, method.predictor, fit)
    return schema, _for_event(trained, schema)


async def _train_with_noise(
    fed: Federation,
    table: Table,
    columns: ColumnOptions,
    settings: Settings,
    method: NoisyMethod,
    label_type: LabelType | None,
) -> tuple[Schema, Trained]:
    """Under --epsilon nothing is negotiated or assessed, and the labels' Python type is not sent."""
    method.check_schema(settings, columns)
    sums, rows = await open_with_noise(fed, "train", method.releases(settings), table, columns, settings)
    schema, predictor, class_counts = await method.fit(sums, rows)
    if label_type and schema.classes:
        schema = replace(schema, label_type=label_type.name)
    settings = replace(settings, colluders=sums.colluders)
    return schema, Trained(predictor, settings, fed.site.count, class_counts, None)


def _for_event(trained: Trained, schema: Schema) -> Trained:
    """The result with the event's name in its settings, and with any log-odds turned to be the event's."""
    settings, event = trained.settings, trained.settings.positive_among(schema.classes)
    if event is None or (settings.positive is None and settings.threshold is None):
        return trained
    predictor = trained.predictor and trained.predictor.for_event(event)
    return replace(trained, predictor=predictor, settings=replace(settings, positive=schema.classes[event]))
