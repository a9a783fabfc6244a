"""How a sitting begins: one consent to all analyses, the check across them, and what is left to do."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from ppdm_mpi.data.cells import quote
from ppdm_mpi.data.filters import filter_rows
from ppdm_mpi.data.table import Table
from ppdm_mpi.errors import InputError
from ppdm_mpi.federation.consent import consent
from ppdm_mpi.federation.releases import Plan, Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.privacy import overlaps
from ppdm_mpi.study.agreement.negotiation import Negotiation
from ppdm_mpi.study.sitting.analyses import Analysis
from ppdm_mpi.study.sitting.differences import reach_of, refuse_small_differences

PROGRESS = Release(
    "progress of the study",
    "All sites learned which analyses were finished already, and a checksum of all their files, by which "
    "they tell that none has changed since.",
)


@contextmanager
def within(name: str) -> Iterator[None]:
    """Say in which analysis an error arose."""
    try:
        yield
    except InputError as error:
        error.cause = f"in the analysis {quote(name)}: {error.cause}"
        raise


async def consent_to_all(fed: Federation, analyses: Sequence[Analysis], table: Table) -> dict[str, Plan]:
    """Each analysis's plan, once all sites have consented to them together."""
    plans, rows = {}, len(table)
    for each in analyses:
        with within(each.name):
            plans[each.name] = plan = each.plan(fed)
            kept = len(filter_rows(table, each.columns)[1])
        if any(release.rows == "site" for release in plan.releases):
            rows = min(rows, kept)
    settings = {"list of analyses": [[each.name, each.command] for each in analyses]}
    for name, plan in plans.items():
        settings |= {f"{key} of {quote(name)}": value for key, value in plan.settings.items()}
    releases = [PROGRESS, *overlaps.RELEASES, *(each for plan in plans.values() for each in plan.releases)]
    risks = list(dict.fromkeys(risk for plan in plans.values() for risk in plan.risks))
    await consent(fed, Plan("run", releases, settings, resumable=True, risks=risks, parts=plans), rows)
    return plans


async def check_together(
    fed: Federation, analyses: Sequence[Analysis], table: Table, one_source: bool
) -> None:
    """Refuse what does not fit the files, and analyses that together pass the limits. No row is summed."""
    fed.site.enter("checking the analyses against each other")
    reaches = []
    for each in analyses:
        with within(each.name):
            read = await Negotiation(fed, each.columns, each.labelled, one_source).read(table)
            assert read is not None  # the first problem has raised
            if fed.limited:
                reaches.append(await reach_of(fed, each, *read[:2], len(table)))
    if reaches:
        await refuse_small_differences(fed, reaches)


async def fingerprints(
    fed: Federation, analyses: Sequence[Analysis], plans: dict[str, Plan], table: Table
) -> dict[str, str]:
    """For each analysis, a digest of all that its result depends on. It is the same at all sites."""
    cells = hashlib.sha256(repr((fed.site.index, table.header)).encode())
    cells.update(np.ascontiguousarray(table.numbers).reshape(-1).view(np.uint8).data)
    for j, (codes, levels) in sorted(table.words.items()):
        cells.update(repr((j, list(levels))).encode() + codes.tobytes())
    own = [
        _digest(cells.hexdigest(), each.columns.missing, each.columns.declared.missing) for each in analyses
    ]
    files = await fed.sum_counts(PROGRESS, [int(digest[:10], 16) for digest in own])
    terms = fed.site.count, fed.seed, fed.min_rows, fed.limited
    return {
        each.name: _digest(each.command, plans[each.name].settings, terms, total)
        for each, total in zip(analyses, files.tolist(), strict=True)
    }


def _digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()
