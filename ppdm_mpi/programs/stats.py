"""The federation's counts, means and deviations, which are the sums that the agreement makes."""

from __future__ import annotations

from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.table import Table
from ppdm_mpi.federation.consent import consent
from ppdm_mpi.federation.releases import Plan
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.protocols.agreement import RELEASES, Agreed, Negotiation, shared_settings


async def describe(
    fed: Federation, table: Table, columns: ColumnOptions, labelled: bool, one_source: bool
) -> Agreed | None:
    await consent(
        fed, Plan("stats", RELEASES, {"labelled": labelled, **shared_settings(columns)}), len(table)
    )
    fed.site.enter("agreeing on columns")
    return await Negotiation(fed, columns, labelled, one_source).run(table)
