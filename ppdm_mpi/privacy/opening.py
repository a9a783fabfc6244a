"""How a run under --epsilon begins: consent, the schema's encoding, and from then on only noisy sums."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.table import Table
from ppdm_mpi.federation.budget import Guarantee
from ppdm_mpi.federation.consent import consent
from ppdm_mpi.federation.releases import Plan, Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.privacy.noise import NoisySums, colluders_for, saved_account
from ppdm_mpi.privacy.rows import PrivateRows, check_schema, encode_rows


async def open_with_noise(
    fed: Federation,
    task: str,
    releases: Sequence[Release],
    table: Table,
    columns: ColumnOptions,
    guarantee: Guarantee,
    labelled: bool = True,
) -> tuple[NoisySums, PrivateRows]:
    """All that comes before the first noisy sum."""
    check_schema(columns, labelled)
    colluders = colluders_for(fed, guarantee)
    promise = Release("guarantee", _promise(guarantee, colluders, fed.site.count), "public", rows="none")
    shared: Mapping[str, Any] = {
        **asdict(guarantee),
        "colluders": colluders,
        **columns.shared(),
        "labelled": labelled,
    }
    await consent(
        fed, Plan(task, [promise, *releases], shared, resumable=True), 0, guarantee.rho, saved_account(fed)
    )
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
