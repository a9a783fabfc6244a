"""The limits on detail, for what the agreement on columns could not see: a formula's terms, and the weights.

A Hessian holds the sum of the rows in each cell of an interaction, and its difference from the columns' means
holds that of the rows whose weight stands out. Leaving such rows out or recoding them would fit another model
than the one asked for, so the run is refused before any of it is summed.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppdm_mpi.data.cells import quote
from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.releases import ROWS_PER_FEATURE, UNLIMITED
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.numerics.arrays import Flags, Floats
from ppdm_mpi.numerics.hashing import scrambled
from ppdm_mpi.privacy import limits

#: The sites vote on cells by hash, since they need not know each other's values.
_BUCKETS = 4096
#: The fits of a validation differ by a fold, so there a cell has so many times the fewest rows of a group.
_FOLD_FACTOR = 4

_OR_SHARE = "or add --allow-row-sharing if that is permitted"


async def refuse_thin_cells(fed: Federation, term: str, discrete: Sequence[Floats], sums: int) -> None:
    """A cell is a combination of the `discrete` values (n,). Each cell has so many `sums` of its own."""
    if not (fed.limited and discrete):
        return
    keys = np.zeros(len(discrete[0]), np.uint64)
    for values in discrete:
        keys = scrambled(keys + (values + 0.0).astype(np.float32).view(np.uint32))
    in_folds = fed.ceiling < UNLIMITED and not fed.sites_apart
    fewest = limits.fewest_rows(fed) * max(sums, _FOLD_FACTOR * in_folds)
    rows = np.bincount((keys % np.uint64(_BUCKETS)).astype(np.int64), minlength=_BUCKETS)
    if not (await limits.none_or_enough(fed, rows, fewest)).all():
        raise FederationError(
            f"the term {quote(term)} has a level, or a combination of levels, with fewer than {fewest} rows "
            "outside some site, which a total would give away. Merge levels, use fewer terms, use "
            f"--complete-cases if a few missing values form that level, {_OR_SHARE}"
        )


async def lone_columns(fed: Federation, values: Floats) -> Flags:
    """The columns in which only a few rows stand out."""
    if not fed.limited:
        return np.zeros(values.shape[1], bool)
    counts = limits.count_unusual(values, np.arange(values.shape[1]), limits.fewest_rows(fed))
    return np.asarray(~(await limits.none_or_enough(fed, counts)).all(axis=0))


async def refuse_lone_values(fed: Federation, values: Floats, names: Sequence[str]) -> None:
    if (lone := np.flatnonzero(await lone_columns(fed, values))).size:
        raise FederationError(
            f"only a few rows stand out in {quote(names[lone[0]])}, and a total would give them away. "
            f"Leave it out, {_OR_SHARE}"
        )


async def refuse_uneven_weights(fed: Federation, own: Floats, total: Floats, features: int) -> None:
    """From this site's Σw and Σw², and the federation's. Rows count as (Σw)²/Σw² of equal weight."""
    weight, square = total - own
    too_few = weight > 1e-9 * total[0] and weight**2 < ROWS_PER_FEATURE * features * square * (1 - 1e-9)
    if fed.limited and await fed.any(limits.SMALL_GROUPS, too_few):
        raise FederationError(
            "a few rows hold most of the --weights, and a total would give them away. Cap the weights, use "
            f"fewer terms, {_OR_SHARE}"
        )
