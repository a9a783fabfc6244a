"""From each site's predictions to the whole result: the figures in all, by subgroup and by site."""

from __future__ import annotations

import numpy as np

from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.federation.sharing import for_every_user
from ppdm_mpi.numerics import intervals
from ppdm_mpi.outcomes.outcome import Outcome
from ppdm_mpi.outcomes.predictions import Detail, Figures, Predictions, Totals
from ppdm_mpi.privacy import limits
from ppdm_mpi.registry import OUTCOMES
from ppdm_mpi.study.evaluation import parts, subgroups
from ppdm_mpi.study.evaluation.options import Measuring

ROWS = Release("rows to evaluate", "All sites learned the federation's number of labelled rows.")
WITHIN_SITES = Release("figures within sites", "All sites learned the mean of the sites' own AUC or R².")

#: Under the limits on detail, the points of a curve are so many times further apart.
CURVE_SPACING = 4


def releases(outcome: Outcome, measuring: Measuring, per_site: bool) -> list[Release]:
    return [
        *limits.RELEASES,
        ROWS,
        parts.THIN_CELLS,
        *outcome.figure_releases,
        *[*subgroups.RELEASES, parts.SUBGROUP_MEASURES] * (measuring.by is not None),
        *[parts.SITE_MEASURES] * per_site,
    ]


async def rows_that_count(fed: Federation, rows: int, per_site: bool) -> np.ndarray:
    """The places of this site's rows, or none if it sits out. This comes before anything is summed."""
    return np.arange(rows * await parts.takes_part(fed, rows, per_site and fed.allows(parts.SITE_MEASURES)))


async def evaluate_predictions(
    fed: Federation,
    task: str,
    own: Predictions,
    measuring: Measuring,
    per_site: bool,
    by: parts.Subgroups | None = None,
    further: Figures | None = None,
    within_sites: bool = False,
) -> Figures:
    """The result at every site; only site 0's has `per_site`. `further` is added to this site's figures."""
    site, outcome, totals = fed.site, OUTCOMES[task], Totals.of(fed, own)
    if not own.classes and site.count > 1:
        rows = int(await fed.sum_counts(ROWS, len(own)))
        if rows < fed.min_rows:
            raise FederationError(
                f"the sites hold {rows} rows in all, and no mean of fewer than --min-rows {fed.min_rows} is "
                "released"
            )
    found: Figures = {"sites": site.count, "site_names": site.names and list(site.names)}
    found |= {"task": task, "classes": list(own.classes)}
    if own.positive is not None:
        found |= {"positive": own.classes[own.positive], "threshold": measuring.threshold or 0.5}
    curve_rows = totals.fewest * (CURVE_SPACING if fed.limited else 1)
    found |= await outcome.measure(totals, own, Detail.MATRIX, curve_rows)

    per_site = per_site and fed.allows(parts.SITE_MEASURES)
    if by is not None:
        # A subgroup that lies at one site would give that site's figures away.
        lone = per_site or site.count == 1
        found |= {
            "by": measuring.by,
            "subgroups": await parts.by_subgroup(fed, outcome, totals, own, by, lone),
        }
    here = await parts.of_this_site(fed, outcome, totals, own) if per_site or within_sites else {}
    if within_sites and any(each.key.endswith("_within_sites") for each in outcome.measures):
        await _add_within_sites(fed, found, here)
    if per_site:
        here = {"site": site.index} | here | ({} if here["withheld"] else further or {})
        if figures := await for_every_user(
            fed, parts.SITE_MEASURES, await fed.gather(parts.SITE_MEASURES, here)
        ):
            found["per_site"] = figures
    return found


async def _add_within_sites(fed: Federation, found: Figures, here: Figures) -> None:
    """The mean of the sites' own AUC or R², weighted by their rows.

    Over all rows these also compare one site's rows with another's, and so mix in how the sites differ.
    """
    name = "auc" if found["classes"] else "r2"
    own = [0.0] * 3
    if here.get(name) is not None:
        rows, (low, high) = here["rows"], here["intervals"][name]
        own = [rows, rows * here[name], (rows * (high - low) / (2 * intervals.Z)) ** 2]
    rows, total, variance = (await fed.sum_exact(WITHIN_SITES, own)).tolist()
    found[key := f"{name}_within_sites"] = total / rows if rows else None
    if rows:
        around = intervals.for_area if found["classes"] else intervals.symmetric
        found["intervals"][key] = list(around(found[key], variance / rows**2, rows))
