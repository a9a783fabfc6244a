"""Training and statistics under --epsilon: consent, the schema's encoding, and then only noisy sums."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.schema import Schema
from ppdm_mpi.data.table import Table
from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.budget import Guarantee
from ppdm_mpi.federation.consent import consent
from ppdm_mpi.federation.releases import Plan, Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.methods.kernel.problem import Trained
from ppdm_mpi.methods.private import fitting
from ppdm_mpi.privacy import statistics
from ppdm_mpi.privacy.noise import NoisySums, colluders_for, saved_account
from ppdm_mpi.privacy.refusals import refusal
from ppdm_mpi.privacy.rows import PrivateRows, check_schema, encode_rows
from ppdm_mpi.privacy.statistics import PrivateStatistics
from ppdm_mpi.study.agreement.label_types import LabelType
from ppdm_mpi.study.agreement.negotiation import shared_settings
from ppdm_mpi.study.settings import Settings


async def train_private(
    fed: Federation,
    table: Table,
    columns: ColumnOptions,
    settings: Settings,
    label_type: LabelType | None = None,
    has_basis: bool = False,
) -> tuple[Schema, Trained]:
    """A private model, at every site. The labels' Python type is each site's own, and is not sent."""
    if has_basis:
        raise refusal("--basis", "a dictionary is fitted without noise, and the model would hold its atoms")
    columns = replace(columns, task=settings.task)
    check_trainable(columns)
    releases = fitting.releases(settings.task == "regress")
    sums, rows = await _begin(fed, "train", releases, table, columns, settings, True)
    schema, predictor, class_counts = await fitting.fit_private(sums, rows)
    if label_type and schema.classes:
        schema = replace(schema, label_type=label_type.name)
    settings = replace(settings, colluders=sums.colluders)
    return schema, Trained(predictor, settings, fed.site.count, class_counts, None)


def check_trainable(columns: ColumnOptions) -> None:
    if columns.task == "classify" and (classes := columns.declared.classes) and len(classes.levels) < 2:
        raise FederationError('the schema file must list at least two "classes"')
    fitting.check_width(columns.declared)


async def describe_private(
    fed: Federation, table: Table, columns: ColumnOptions, guarantee: Guarantee, labelled: bool
) -> PrivateStatistics:
    sums, rows = await _begin(fed, "stats", statistics.RELEASES, table, columns, guarantee, labelled)
    fed.site.enter("summing with noise")
    return await statistics.private_statistics(sums, rows)


async def _begin(
    fed: Federation,
    task: str,
    releases: Sequence[Release],
    table: Table,
    columns: ColumnOptions,
    guarantee: Guarantee,
    labelled: bool,
) -> tuple[NoisySums, PrivateRows]:
    """All that comes before the first noisy sum."""
    check_schema(columns, labelled)
    colluders = colluders_for(fed, guarantee)
    promise = Release("guarantee", _promise(guarantee, colluders, fed.site.count), "public", rows="none")
    shared: Mapping[str, Any] = {
        **asdict(guarantee),
        "colluders": colluders,
        **shared_settings(columns),
        "labelled": labelled,
    }
    await consent(fed, Plan(task, [promise, *releases], shared), 0, guarantee.rho, saved_account(fed))
    fed.site.enter("agreeing on columns")
    rows = await encode_rows(fed, table, columns, labelled)
    encoding = np.frombuffer(json.dumps([task, rows.schema.to_json()]).encode(), np.uint8)
    fed.checkpoint.bind(guarantee, encoding, rows.bounds, rows.cells, rows.codes, rows.numbers)
    sums = await NoisySums.open(fed, guarantee, colluders)
    fed.record(promise)
    return sums, rows


def _promise(guarantee: Guarantee, colluders: int, sites: int) -> str:
    against = "against anyone outside the site"
    if sites > 1:
        against = "even against any one other site"
    if colluders > 1:
        against = f"even against any {colluders} other sites together"
    return (
        f"The run with noise is differentially private in all that it released, with "
        f"ε = {guarantee.epsilon:g} and δ = {guarantee.delta:g} for each row, {against}. The schema and the "
        "column names are public, and all counts are noisy."
    )
