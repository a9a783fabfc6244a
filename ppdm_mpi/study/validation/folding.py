"""The folds of `ppdm validate`, and what they reveal."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppdm_mpi.data.schema import SiteData
from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.releases import UNLIMITED, Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.federation.sharing import for_every_user
from ppdm_mpi.numerics.arrays import Ints, Words
from ppdm_mpi.numerics.scaling import Scaler
from ppdm_mpi.options import Options, option
from ppdm_mpi.outcomes.predictions import Figures
from ppdm_mpi.privacy import limits
from ppdm_mpi.study.evaluation.evaluating import WITHIN_SITES
from ppdm_mpi.study.evaluation.parts import SITE_MEASURES
from ppdm_mpi.study.folds import RELEASES as DEALING
from ppdm_mpi.study.folds import Folds, deal_rows
from ppdm_mpi.study.settings import Settings

SITES = "sites"
MOST_FOLDS = 100
#: Under the limits on detail, a site that is a fold has so many times the fewest rows of a group.
SITE_FACTOR = 4

_FOLDS = (
    "All sites learned how many sites have rows in each fold of the validation, and which outside it. "
    "The totals of training with and without a fold give that fold's own totals."
)
FOLD_SITES = Release("sites in each fold", _FOLDS)
FOLD_TOTALS = Release("each fold's part of the totals", _FOLDS, rows="min-rows")
SITE_TOTALS = Release(
    "each site's part of the totals",
    "Training ran with and without a site, so all sites can work out that site's own counts, means and other "
    "sums, as if they had not been masked.",
    kind="unmasked",
    rows="site",
)
SITE_ROWS = Release("rows of each site", "All sites learned the number of rows of each site that is a fold.")
RESULT = Release("result of the validation", "The sites that sat out got the result too.", kind="public")


class FoldCount:
    """A number of folds, or the word for one fold a site."""

    def checked(self, value: Any) -> int | str:
        if value == SITES:
            return SITES
        if str(value) not in map(str, range(2, MOST_FOLDS + 1)):
            raise ValueError(f"a whole number from 2 to {MOST_FOLDS}, or {SITES}")
        return int(value)


@dataclass(frozen=True)
class Folding(Options):
    section = "Folds"

    folds: int | str = option(
        5, "The number of folds, or 'sites' to leave out each site in turn", FoldCount(), "K|sites"
    )

    @property
    def risks(self) -> list[str]:
        return ["Leaving out each site in turn shows every site's own sums to all others."] * (
            self.folds == SITES
        )

    def releases(self) -> list[Release]:
        if self.folds == SITES:
            return [SITE_TOTALS, SITE_ROWS, WITHIN_SITES, RESULT]
        return [*DEALING, FOLD_SITES, FOLD_TOTALS]

    def check(self, fed: Federation) -> None:
        """Refuse what cannot work, before anything is sent."""
        if self.folds != SITES:
            return
        if fed.site.count < 2:
            raise FederationError("--folds sites needs at least two sites")
        if not isinstance(fed.terms.graph_in_use, str):
            raise FederationError("--folds sites cannot keep to an edge list, which needs all its sites")
        fed.terms.check(fed.site.count - 1)


class Fit(NamedTuple):
    """Training without one fold."""

    fold: int
    #: The sites that have other rows to train on.
    members: list[int]
    #: The fold's rows that a site could isolate, by taking this fit's totals from another's.
    ceiling: int


class Assignment(NamedTuple):
    #: The fold of each of this site's rows.
    folds: Ints
    #: Equal for the rows that belong together.
    keys: Words | None
    fits: list[Fit]


async def sites_taking_part(fed: Federation, folding: Folding, rows: int) -> list[int]:
    """All sites, but for those that are too small to be a fold, since the folds' totals would show them."""
    if folding.folds != SITES or not fed.limited:
        return list(range(fed.site.count))
    fewest = SITE_FACTOR * limits.fewest_rows(fed)
    members = np.flatnonzero(await _rows_by_site(fed, rows >= fewest)).tolist()
    if len(members) < 2:
        raise FederationError(
            f"--folds sites needs two sites with {fewest} labelled rows each, since it shows each site's own "
            "totals. Use --folds 5, or add --allow-row-sharing if that is permitted"
        )
    if rows < fewest:
        fed.site.warn(
            f"this site sits out: --folds sites shows each site's own totals, which would give away fewer "
            f"than {fewest} rows"
        )
    return list(members)


async def _rows_by_site(fed: Federation, rows: int) -> Ints:
    return await fed.sum_counts(SITE_ROWS, rows * (np.arange(fed.site.count) == fed.site.index))


async def share_result(fed: Federation, members: list[int], found: Figures | None, per_site: bool) -> Figures:
    """The result of the `members` among themselves, as one of all sites."""
    site, release = fed.site, SITE_MEASURES if per_site and fed.allows(SITE_MEASURES) else RESULT
    if members[0] != 0 and site.index == members[0]:
        fed.send(release, 0, header=found)
    elif members[0] != 0 and site.index == 0:
        found = (await fed.receive(release, members[0])).header
    found = dict(await for_every_user(fed, release, found) or {})
    if "training" in found:
        # Taken from the means in a model of all sites, these would give those of the sites that sat out.
        found["training"] = found["training"] | {"means": {name: [] for name in found["training"]["means"]}}
    if "per_site" in found:
        theirs = dict(zip(members, found["per_site"], strict=True))
        found["per_site"] = [theirs.get(i, {"withheld": True}) | {"site": i} for i in range(site.count)]
    return found | {"sites": site.count, "site_names": site.names and list(site.names)}


async def assign(fed: Federation, data: SiteData, folding: Folding) -> Assignment:
    site, rows = fed.site, len(data.X)
    if folding.folds == SITES:
        fed.record(SITE_TOTALS)
        fed.warn_of_risk(
            "leaving out each site in turn shows every site's own sums to all others",
            "Use --folds 5 if they must stay masked",
        )
        sizes = (await _rows_by_site(fed, rows)).tolist()
        present = [i for i, size in enumerate(sizes) if size]
        if len(present) < 2:
            raise FederationError("--folds sites needs at least two sites whose rows take part")
        fits = [
            Fit(fold, [i for i in present if i != fold], sizes[fold] if fed.limited else UNLIMITED)
            for fold in present
        ]
        return Assignment(np.full(rows, site.index), data.groups, fits)

    count = int(folding.folds)
    dealt = await _deal(fed, data, count)
    if len(dealt) < count:
        raise FederationError(
            f"there are too few different rows for {count} folds of at least {fed.min_rows} rows "
            "(--min-rows). Use fewer folds"
        )
    folds = dealt.index
    own = np.bincount(folds, minlength=count)
    trains = np.zeros((count, site.count), np.int64)
    trains[:, site.index] = own < rows
    total = await fed.sum_counts(FOLD_SITES, np.column_stack([own > 0, trains]))
    holders, trains = total[:, 0], total[:, 1:]
    if site.count > 1 and holders.min() == 1:
        raise FederationError(
            f"one of the {count} folds would hold rows of one site only, and so show that site's own sums. "
            "Use fewer folds, or --folds sites if that is permitted"
        )
    if site.count > 1:
        fed.record(FOLD_TOTALS)
    ceilings = (await limits.isolable_rows(fed, own)).tolist()
    fits = [Fit(fold, np.flatnonzero(trains[fold]).tolist(), ceilings[fold]) for fold in range(count)]
    return Assignment(folds, dealt.keys, fits)


async def rows_to_train_on(
    fed: Federation, data: SiteData, folds: Ints, folding: Folding
) -> NDArray[np.bool_]:
    """All rows but a class's lone one in a fold, which totals with and without that fold would show."""
    classes = len(data.schema.classes)
    if not (fed.limited and classes) or folding.folds == SITES:
        return np.ones(len(folds), bool)
    cells = folds * classes + data.strata
    vote = await limits.vote_on_groups(fed, np.bincount(cells, minlength=int(folding.folds) * classes), 2)
    return vote.own[cells]


async def _deal(fed: Federation, data: SiteData, count: int) -> Folds:
    schema = data.schema
    shift = np.concatenate([column.fill for column in schema.columns])
    scaler = Scaler(shift, np.array([column.spread or 1.0 for column in schema.columns])[schema.variables])
    # Training deals its rows into folds too, and the salt keeps those from following these.
    return (await deal_rows(fed, data, scaler, (count,), salt=1))[0]


def model_release(settings: Settings | None) -> Release:
    """Sending a fold's model. Without settings, one that holds neither modules nor rows."""
    holds = settings and ("rows" if settings.exact else "module" if settings.keep_modules else None)
    return Release("fold models", "All sites got the model of each fold.", kind=holds or "public")
