"""From each site's predictions to the whole result: the figures in all, by subgroup and by site."""

from __future__ import annotations

from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.protocols.evaluation import classification, parts, regression, subgroups
from ppdm_mpi.protocols.evaluation.options import Measuring
from ppdm_mpi.protocols.evaluation.predictions import Figures, Predictions, Totals


def releases(numeric: bool, measuring: Measuring, per_site: bool) -> list[Release]:
    return [
        *(regression.RELEASES if numeric else classification.RELEASES),
        *[*subgroups.RELEASES, parts.SUBGROUP_SIZES, parts.SUBGROUP_MEASURES] * (measuring.by is not None),
        *[parts.WITHHOLDING, parts.SITE_MEASURES] * per_site,
    ]


async def evaluate_predictions(
    fed: Federation,
    own: Predictions,
    measuring: Measuring,
    per_site: bool,
    by: parts.Subgroups | None = None,
    further: Figures | None = None,
) -> Figures:
    """The result at every site; only site 0's has `per_site`. `further` is added to this site's figures."""
    site = fed.site
    if not own.classes and site.count > 1:
        rows = int(await fed.sum_counts(regression.ROWS, len(own)))
        if rows < fed.min_rows:
            raise FederationError(
                f"the sites hold {rows} rows in all, and no mean of fewer than --min-rows {fed.min_rows} is "
                "released"
            )
    found: Figures = {"sites": site.count, "site_names": site.names and list(site.names)}
    found |= {"task": "classify" if own.classes else "regress", "classes": list(own.classes)}
    if own.positive is not None:
        found |= {"positive": own.classes[own.positive], "threshold": measuring.threshold or 0.5}
    found |= await parts.measure(Totals(fed), own, curve_rows=fed.min_rows)

    per_site = per_site and fed.allows(parts.SITE_MEASURES) and fed.allows(parts.WITHHOLDING)
    if by is not None:
        # A subgroup that lies at one site would give that site's figures away.
        lone = per_site or site.count == 1
        found |= {"by": measuring.by, "subgroups": await parts.by_subgroup(fed, own, by, lone)}
    if per_site and (figures := await parts.by_site(fed, own, further or {})):
        found["per_site"] = figures
    return found
