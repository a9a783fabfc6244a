"""The figures of each site and of each subgroup, with no small count among them.

The total less the other parts gives a part back, so what one part must hide, all do. If any confusion matrix
has a thin cell, none is sent, and the parts give only their numbers of hits. If the model was hardly ever
right about some class that it predicted in some part, those numbers have noise too.

A site's figures go to site 0. A subgroup's are sums over the sites, so all sites learn them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.releases import SITE_ZERO, Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.arrays import Ints
from ppdm_mpi.outcomes.classes.hits import vouches
from ppdm_mpi.outcomes.outcome import Outcome
from ppdm_mpi.outcomes.predictions import Detail, Figures, Predictions, Totals
from ppdm_mpi.privacy import limits
from ppdm_mpi.privacy.limits import fewest_for_figures

THIN_CELLS = Release(
    "thin cells",
    "All sites learned whether the confusion matrix of any site or subgroup has a cell with too few rows, "
    "and at how many sites each cell of a subgroup's has enough.",
)
SITE_MEASURES = Release(
    "site measures",
    "Site 0 and the sites on the way to it got the figures of each site that is large enough, and its "
    "confusion matrix unless any site's had a thin cell. --no-per-site withholds these.",
    kind="rate",
    audience=SITE_ZERO,
    rows="min-rows",
    optional=True,
)
SUBGROUP_MEASURES = Release(
    "subgroup measures",
    "All sites learned the same totals for each subgroup that is large enough, and its confusion matrix "
    "unless any subgroup's had a thin cell. Those of a subgroup that lies at one site are that site's own.",
    rows="min-rows",
)

OTHERS = "(other or missing)"
_NEGLIGIBLE = 0.05


class Subgroups(NamedTuple):
    names: Sequence[str]
    #: For each of this site's rows, its place in `names`, or a negative number for none.
    codes: Ints


async def takes_part(fed: Federation, rows: int, per_site: bool) -> bool:
    """Whether this site's rows count. Those of small sites do if they cannot be isolated."""
    if not fed.limited:
        return True
    fewest = fewest_for_figures(fed)
    # The figures of the large sites can be taken from the total too, if they are shown.
    hiding = rows * (rows < fewest or not per_site)
    counts = bool((await limits.vote_on_groups(fed, [hiding], fewest)).whole[0]) or rows >= fewest
    # A few rows beside a large site's would make its bins as coarse as they need them.
    outside = int(await fed.sum_counts(limits.ISOLABLE_ROWS, rows * counts)) - rows
    dominates = counts and outside < min(3 * fewest, rows * _NEGLIGIBLE)
    counts = dominates if await fed.any(limits.SMALL_GROUPS, dominates) else counts
    if not await fed.any(limits.SMALL_GROUPS, counts and rows > 0):
        raise FederationError(
            f"no site has {fewest} labelled rows, and together they are too few to hide each other's labels. "
            "Add --allow-row-sharing if the sites may learn them"
        )
    if rows and not counts:
        fed.site.warn(
            f"this site sits out, since its {rows} rows are so few that the other sites could read their "
            "labels from the figures. Evaluate its file alone"
        )
    return counts


async def of_this_site(fed: Federation, outcome: Outcome, totals: Totals, own: Predictions) -> Figures:
    """This site's own figures, in the form in which they may leave it."""
    alone = fed.site.count == 1
    detail = Detail.MATRIX if alone else await _detail(fed, totals, [own], summed=False)
    if len(own) < (1 if alone else fewest_for_figures(fed)):
        return {"withheld": True}
    return {"withheld": False} | await outcome.measure(replace(totals, fed=None), own, detail, None)


async def by_subgroup(
    fed: Federation, outcome: Outcome, totals: Totals, own: Predictions, subgroups: Subgroups, lone: bool
) -> list[Figures]:
    """Each subgroup's figures, at every site. Without `lone`, a subgroup must lie at more than one site."""
    members = {name: own.of_rows(rows) for name, rows in (await _members(fed, subgroups, lone)).items()}
    if not members:
        return []
    detail = await _detail(fed, totals, list(members.values()), summed=True)
    totals = replace(totals, declared_as=SUBGROUP_MEASURES)
    return [
        {"subgroup": name, **await outcome.measure(totals, rows, detail, None)}
        for name, rows in members.items()
    ]


async def _detail(fed: Federation, totals: Totals, parts: Sequence[Predictions], summed: bool) -> Detail:
    """What all parts may tell of their matrices. If they are `summed`, two sites can cover for the others."""
    if not parts[0].classes:
        return Detail.MATRIX
    matrices = np.array([part.matrix for part in parts])
    filled, vouched = matrices >= totals.fewest, vouches(totals, np.array([part.foreseen for part in parts]))
    thin, unvouched = (matrices > 0) & ~filled, matrices.any(axis=1) & ~vouched & fed.limited
    if summed and fed.limited:
        thin &= await fed.sum_counts(THIN_CELLS, filled) < 2
        unvouched &= await fed.sum_counts(THIN_CELLS, vouched) < 2
    elif summed:
        thin &= await fed.sum_counts(THIN_CELLS, matrices) < totals.fewest
    is_thin, is_unvouched = await fed.any(THIN_CELLS, [thin.any(), unvouched.any()])
    return Detail.NOISY_HITS if is_unvouched else Detail.HITS if is_thin else Detail.MATRIX


async def _members(fed: Federation, subgroups: Subgroups, lone: bool) -> dict[str, np.ndarray]:
    """This site's rows of each subgroup that is large enough, and of the others.

    The others' figures follow from the total, so subgroups join them, the smallest first, until they are
    enough too.
    """
    names, fewest = subgroups.names, fewest_for_figures(fed)

    async def vote(rows: Ints) -> tuple[np.ndarray, np.ndarray]:
        """Which groups are kept, and whether this site's rows of each are."""
        kept, _, own = await limits.vote_on_groups(fed, rows, fewest)
        if not lone:
            kept = kept & (await fed.sum_counts(SUBGROUP_MEASURES, own & (rows > 0)) > 1)
        return kept, own & kept

    rows = np.bincount(subgroups.codes[subgroups.codes >= 0], minlength=len(names))
    is_kept, counts_here = await vote(rows)
    codes = np.where(np.r_[counts_here, False][subgroups.codes.clip(-1)], subgroups.codes, -1)
    sizes = await fed.sum_counts(SUBGROUP_MEASURES, rows * counts_here)
    kept = np.flatnonzero(is_kept).tolist()
    while kept:
        others = ~np.isin(codes, kept)
        covered = (await vote(others.sum(keepdims=True)))[1][0]
        any_others, any_exposed = await fed.any(SUBGROUP_MEASURES, others.any() & np.r_[True, ~covered])
        if not any_exposed:
            return {names[code]: codes == code for code in kept} | ({OTHERS: others} if any_others else {})
        kept.remove(min(kept, key=sizes.__getitem__))
    reason = f"{fewest} rows" + ", at more than one site" * (not lone)
    fed.site.announce(f"there are no figures by subgroup, since no two subgroups have {reason}")
    return {}
