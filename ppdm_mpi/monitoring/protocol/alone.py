"""Did collaborating beat going alone? A site finds out by itself, and nothing is sent."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ppdm_mpi.errors import PpdmError
from ppdm_mpi.federation.moments import column_moments
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.federation.terms import Terms
from ppdm_mpi.monitoring.alarms.holdout import HeldOut, LastStep, later_parts
from ppdm_mpi.monitoring.atoms import Family
from ppdm_mpi.monitoring.protocol.results import Comparison
from ppdm_mpi.monitoring.protocol.search import Search, search_atoms
from ppdm_mpi.network.scheduler import simulate
from ppdm_mpi.network.site import Site
from ppdm_mpi.numerics.arrays import Floats

FEWEST_ROWS = 10
SEARCH_ROWS = 10_000  # a larger site grows its atoms on a sample, and takes the final steps on all rows


def compare_with_alone(fed: Federation, together: HeldOut, atoms: int | None) -> list[Comparison]:
    """Fit the site's rows with the same settings and no partners, and score it on the same folds.

    In time order, both fits learn from all but the last block of time, and are scored on that block.
    Gives the comparison for the shared atoms and for the adapted ones, or none if the rows are too few.
    """
    history = together.history
    X, later = history.X, None if history.restarts is None else history.folds[-1]
    known = X if later is None else X[: later.start]
    if len(known) < max(FEWEST_ROWS, fed.min_rows):
        return []
    terms, family = Terms(seed=fed.seed, min_rows=fed.min_rows), together.mixtures[0].family

    async def program(site: Site) -> LastStep:
        return await _fit(Federation(site, terms), family, known, atoms, fed.site.progress)

    try:
        (alone,) = simulate(1, program)
    except PpdmError as error:
        error.site = None  # it was site 0 only in its federation of one
        raise
    if later is None:
        solo = [alone.mixture(alone.sums(X[fold])).log_density(X[fold]).mean() for fold in history.folds]
    else:
        mixture = alone.mixture().widened(together.habits.room)
        solo = [mixture.log_density(rows).mean() for rows in later_parts(X[later])]
    return [Comparison.of(means, np.array(solo)) for means in together.means]


async def _fit(
    solo: Federation, shared: Family, X: Floats, atoms: int | None, progress: Callable[[int, int], None]
) -> LastStep:
    moments = await column_moments(solo, X)
    # A column that is constant or empty here has no scale, and an arbitrary one would tilt the result.
    columns = replace(
        shared.columns,
        rows=len(X),
        mean=np.where(np.isnan(moments.mean), shared.columns.mean, moments.mean),
        std=np.where(moments.std > 0, moments.std, shared.columns.std),
        complete=False,
        spread=None,
    )
    family, sample = type(shared)(columns, shared.prior), X
    if len(X) > SEARCH_ROWS:
        places = np.arange(SEARCH_ROWS) + np.random.default_rng(solo.seed).random(SEARCH_ROWS)
        sample = X[(places * (len(X) / SEARCH_ROWS)).astype(np.int64).clip(max=len(X) - 1)]
    _, step = await search_atoms(solo, Search.from_nothing(family), sample, atoms, progress)
    if sample is not X:
        _, step = await search_atoms(solo, Search.from_start(step.after), X, atoms, progress)
    return step.last()
