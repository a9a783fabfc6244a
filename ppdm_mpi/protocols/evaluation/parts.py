"""The figures of each site and of each subgroup, with no count under `min_rows` among them.

A part with fewer rows than that has no figures. A part whose confusion matrix has a cell of 1 to
`min_rows` - 1 rows hides the matrix and all that is computed from it. `maths/suppression.py` says what else
must then be hidden, since the total less the other parts would give the cell back.

A site's figures go to site 0, and it does not send a hidden matrix. A subgroup's figures are sums over
the sites, so all sites learn its whole matrix, and only the printed result hides it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppdm_mpi.federation.releases import SITE_ZERO, Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.federation.sharing import for_every_user
from ppdm_mpi.maths import metrics
from ppdm_mpi.maths.arrays import Ints
from ppdm_mpi.maths.suppression import accuracy_gives_small_cell, has_small_cell, with_companions
from ppdm_mpi.protocols.evaluation.classification import measure_classifier
from ppdm_mpi.protocols.evaluation.predictions import Figures, Predictions, Totals
from ppdm_mpi.protocols.evaluation.regression import measure_regression

WITHHOLDING = Release(
    "sites that withhold",
    "All sites learned which sites have too few rows for figures of their own, or a cell of the confusion "
    "matrix under --min-rows, and which cells those sites fill.",
    optional=True,
)
SITE_MEASURES = Release(
    "site measures",
    "Site 0 and the sites on the way to it got the figures of each site with at least --min-rows rows, and "
    "its confusion matrix unless a cell was under --min-rows. --no-per-site withholds these.",
    kind="rate",
    audience=SITE_ZERO,
    rows="min-rows",
    optional=True,
)
SUBGROUP_SIZES = Release(
    "subgroup sizes", "All sites learned each subgroup's number of rows, and how many sites hold it."
)
SUBGROUP_MEASURES = Release(
    "subgroup measures",
    "All sites learned the same totals for each subgroup of at least --min-rows rows, small counts included. "
    "Those of a subgroup that lies at one site are that site's own.",
    rows="min-rows",
)

OTHERS = "(other or missing)"

#: What a part still shows when it hides its matrix. Rounding keeps class counts from showing in fractions.
_WITHOUT_COUNTS = (
    "auc",
    "class_auc",
    "average_precision",
    "brier",
    "calibration_slope",
    "calibration_intercept",
)
_DIGITS = 3
_HIT_RATES = ("accuracy", "vote_accuracy", "alone_accuracy")

#: The figures that are means over rows, or give one, so that the parts' figures add up to the whole's.
_MEANS = (*_HIT_RATES, "brier", "rmse", "mae", "r2", "calibration_intercept")


class Subgroups(NamedTuple):
    names: Sequence[str]
    #: For each of this site's rows, its place in `names`, or a negative number for none.
    codes: Ints


async def measure(
    totals: Totals, own: Predictions, fewest: int = 1, curve_rows: int | None = None
) -> Figures:
    if own.classes:
        return await measure_classifier(totals, own, fewest, curve_rows)
    return await measure_regression(totals, own, curve_rows)


async def by_site(fed: Federation, own: Predictions, further: Figures) -> list[Figures] | None:
    """Each site's figures, for whoever prints the result. `further` adds to this site's."""
    site, fewest = fed.site, fed.min_rows if fed.site.count > 1 else 1
    matrix = _matrix(own)
    standing = np.zeros(site.count + 1, np.int64)
    standing[site.index] = 2 if len(own) < fewest else has_small_cell(matrix, fewest)
    standing[-1] = len(own) * (len(own) < fewest)
    standing = await fed.sum_counts(WITHHOLDING, standing)

    withheld = (standing[:-1] == 2).tolist()
    # The means of the sites that are too small follow from the total, unless another site keeps its own back.
    without_means = with_companions(withheld, sum(withheld) + (standing[-1] < fewest))
    hidden = ((standing[:-1] > 0) | without_means).tolist()
    # Site 0 can subtract its own matrix from the total, so it is no companion for another site.
    hidden = with_companions(hidden, 2 + (hidden[0] and any(hidden[1:])))
    hide_hits = False
    if own.classes and any(hidden):
        filled = await fed.sum_counts(WITHHOLDING, (matrix > 0) & hidden[site.index])
        objects = hidden[site.index] and accuracy_gives_small_cell(matrix, filled, fewest)
        hide_hits = bool(await fed.sum_counts(WITHHOLDING, objects))

    found: Figures = {"withheld": withheld[site.index]}
    if not withheld[site.index]:
        figures = await measure(Totals(), own, fewest) | further
        found |= _without_matrix(figures, hide_hits) if own.classes and hidden[site.index] else figures
        if without_means[site.index]:
            found = _without_means(found)
    gathered = await fed.gather(SITE_MEASURES, {"site": site.index, **found})
    return await for_every_user(fed, SITE_MEASURES, gathered)


async def by_subgroup(fed: Federation, own: Predictions, subgroups: Subgroups, lone: bool) -> list[Figures]:
    """Each subgroup's figures, at every site. Without `lone`, a subgroup must lie at more than one site."""
    members, at_one_site = await _members(fed, subgroups, lone)
    totals = Totals(fed, SUBGROUP_MEASURES)
    parts = [await measure(totals, own.of_rows(rows), fed.min_rows) for rows in members.values()]
    if own.classes:
        matrices = [np.array([*part["confusion"], [0] * len(own.classes)]) for part in parts]
        for matrix, part in zip(matrices, parts, strict=True):
            matrix[-1, 0] = part["unknown_labels"]
        # The matrix of a subgroup at one site could complete those that the other sites show.
        hidden = with_companions(
            [
                name in at_one_site or has_small_cell(m, fed.min_rows)
                for name, m in zip(members, matrices, strict=True)
            ]
        )
        filled = np.sum(
            [(matrix > 0) & hides for matrix, hides in zip(matrices, hidden, strict=True)], axis=0
        )
        hide_hits = any(accuracy_gives_small_cell(matrix, filled, fed.min_rows) for matrix in matrices)
        parts = [
            _without_matrix(p, hide_hits) if hides else p for p, hides in zip(parts, hidden, strict=True)
        ]
    return [{"subgroup": name, **part} for name, part in zip(members, parts, strict=True)]


async def _members(
    fed: Federation, subgroups: Subgroups, lone: bool
) -> tuple[dict[str, np.ndarray], set[str]]:
    """This site's rows of each subgroup that is large enough, and of the others; and those at one site.

    The others' figures follow from the total, so the smallest subgroups join them until they are enough too.
    """
    names, codes = subgroups

    def enough(rows: int, sites: int) -> bool:
        return rows >= fed.min_rows and (sites > 1 or lone)

    own = np.bincount(codes[codes >= 0], minlength=len(names))
    rows, sites = (await fed.sum_counts(SUBGROUP_SIZES, [own, own > 0])).tolist()
    kept = [code for code in range(len(names)) if enough(rows[code], sites[code])]
    while kept:
        others = ~np.isin(codes, kept)
        other_rows, other_sites = await fed.sum_counts(SUBGROUP_SIZES, [others.sum(), others.any()])
        if enough(other_rows, other_sites) or not other_rows:
            members = {names[code]: codes == code for code in kept} | ({OTHERS: others} if other_rows else {})
            holders = zip([*names, OTHERS], [*sites, other_sites], strict=True)
            return members, {name for name, count in holders if count == 1 < fed.site.count}
        kept.remove(min(kept, key=rows.__getitem__))
    reason = f"{fed.min_rows} rows (--min-rows)" + ", at more than one site" * (not lone)
    fed.site.announce(f"there are no figures by subgroup, since no two subgroups have {reason}")
    return {}, set()


def _matrix(own: Predictions) -> Ints:
    if not own.classes:
        return np.zeros((0, 0), np.int64)
    return metrics.confusion(own.y, own.predicted, len(own.classes))


def _without_matrix(figures: Figures, hide_hits: bool) -> Figures:
    exact = ("rows", *(() if hide_hits else _HIT_RATES))

    def shown(name: str, value: object) -> object:
        return value if name in exact else _rounded(value) if name in _WITHOUT_COUNTS else None

    ends = {name: shown(name, interval) for name, interval in figures["intervals"].items()}
    return {name: shown(name, value) for name, value in figures.items()} | {
        "recall": dict.fromkeys(figures["recall"]),
        "intervals": {name: interval for name, interval in ends.items() if interval},
    }


def _without_means(figures: Figures) -> Figures:
    def kept(values: Figures) -> Figures:
        return {name: value for name, value in values.items() if name not in _MEANS}

    return dict.fromkeys(figures) | kept(figures) | {"intervals": kept(figures["intervals"])}


def _rounded(value: object) -> object:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_rounded, value))
    return round(value, _DIGITS) if isinstance(value, float) else value
