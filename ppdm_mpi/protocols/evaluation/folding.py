"""The folds of `ppdm validate`, what they reveal, and passing each fold's model to all sites."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ppdm_mpi.data.schema import Schema, SiteData
from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.maths.arrays import Ints, Words
from ppdm_mpi.maths.predictor import Predictor
from ppdm_mpi.maths.scaling import Scaler
from ppdm_mpi.maths.targets import Classes, Number
from ppdm_mpi.options import Options, option
from ppdm_mpi.protocols.supervised.folds import RELEASES as DEALING
from ppdm_mpi.protocols.supervised.folds import Folds, deal_rows
from ppdm_mpi.protocols.supervised.settings import Settings

SITES = "sites"
MOST_FOLDS = 100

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

    def releases(self) -> list[Release]:
        return [SITE_TOTALS] if self.folds == SITES else [*DEALING, FOLD_SITES, FOLD_TOTALS]

    def check(self, fed: Federation) -> None:
        """Refuse what cannot work, before anything is sent."""
        if self.folds != SITES:
            return
        if fed.site.count < 2:
            raise FederationError("--folds sites needs at least two sites")
        if not isinstance(fed.terms.graph_in_use, str):
            raise FederationError("--folds sites cannot keep to an edge list, which needs all its sites")
        fed.terms.check(fed.site.count - 1)


class Assignment(NamedTuple):
    #: The fold of each of this site's rows.
    folds: Ints
    #: Equal for the rows that belong together.
    keys: Words | None
    #: For each fold, the sites that have other rows to train on.
    members: list[list[int]]


async def assign(fed: Federation, data: SiteData, folding: Folding) -> Assignment:
    site, rows = fed.site, len(data.X)
    if folding.folds == SITES:
        fed.record(SITE_TOTALS)
        fed.expose(
            "leaving out each site in turn shows every site's own sums to all others",
            "Use --folds 5 if they must stay masked",
        )
        everyone = range(site.count)
        others = [[i for i in everyone if i != fold] for fold in everyone]
        return Assignment(np.full(rows, site.index), data.groups, others)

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
    return Assignment(folds, dealt.keys, [np.flatnonzero(row).tolist() for row in trains])


async def _deal(fed: Federation, data: SiteData, count: int) -> Folds:
    schema, X, y = data
    shift = np.concatenate([column.fill for column in schema.columns])
    scaler = Scaler(shift, np.array([column.spread or 1.0 for column in schema.columns])[schema.variables])
    target = Number(0.0, 1.0) if schema.numeric else Classes(np.ones(len(schema.classes)))
    # Training deals its rows into folds too, and the salt keeps those from following these.
    return (await deal_rows(fed, X, y, target, scaler, data.groups, schema.features, (count,), salt=1))[0]


def model_release(settings: Settings | None) -> Release:
    """Sending a fold's model. Without settings, one that holds neither modules nor rows."""
    holds = settings and ("rows" if settings.exact else "module" if settings.keep_modules else None)
    return Release("fold models", "All sites got the model of each fold.", kind=holds or "public")


async def share_model(
    fed: Federation,
    release: Release,
    holder: int,
    model: tuple[Schema, Predictor] | None,
    kinds: Sequence[type[Predictor]],
) -> tuple[Schema, Predictor]:
    """The model that the site `holder` has, at every site. It travels in the form that the model file has."""
    header: Any = None
    arrays: Sequence[Any] = ()
    if model:
        meta, named = model[1].stored()
        named = {name: array for name, array in named.items() if array is not None}
        header = {"schema": model[0].to_json(), "kind": model[1].kind, "meta": meta, "arrays": list(named)}
        arrays = [np.array(array) for array in named.values()]
    if holder != 0 and fed.site.index == holder:
        fed.send(release, 0, *arrays, header=header)
    elif holder != 0 and fed.site.index == 0:
        message = await fed.receive(release, holder)
        header, arrays = message.header, message.arrays
    header = await fed.broadcast(release, header)
    named = {
        name: await fed.broadcast(release, arrays[place] if fed.site.index == 0 else None)
        for place, name in enumerate(header["arrays"])
    }
    schema, kind = Schema.from_json(header["schema"]), {kind.kind: kind for kind in kinds}[header["kind"]]
    shape = len(schema.features), len(schema.classes) or 1
    return schema, kind.restored(header["meta"], lambda name, _: named[name], *shape)
