"""What site 0 can read from the atoms' sums in `dictionary fit`, once it has taken its own part out.

A row counts as recovered if a guess comes within 0.05 deviations of it in every column. The AUC is that of
telling whether a known record took part, from the sums of the last step.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any
from unittest import mock

import numpy as np
from sklearn.metrics import roc_auc_score

from ppdm_mpi.federation.session import Federation
from ppdm_mpi.jobs.run import RunOptions, run_sites
from ppdm_mpi.monitoring.protocol import Dictionary, DictionarySettings, learn_dictionary
from ppdm_mpi.monitoring.protocol.em import MOMENTS
from ppdm_mpi.numerics.arrays import Floats

NEAR = 0.05
COLUMNS = 8


def measure(limited: bool, quick: bool) -> list[dict[str, Any]]:
    found = []
    for case, draw in (
        ("four sites", _four_sites),
        ("two sites", _two_sites),
        ("a small regime", _small_regime),
    ):
        runs = [_run(*draw(np.random.default_rng(seed)), limited) for seed in range(1 if quick else 6)]
        rows, by_steps, by_atoms, areas = np.array(runs).T
        shared = {"case": case, "rows": int(rows.sum())}
        found += [
            shared
            | {"channel": "dictionary: differences of steps", "recovered": int(by_steps.sum()), "auc": None},
            shared
            | {"channel": "dictionary: atoms", "recovered": int(by_atoms.sum()), "auc": float(areas.mean())},
        ]
    return found


def _readings(rows: int, rng: np.random.Generator) -> Floats:
    """Skewed readings in three regimes, so that EM moves rows between atoms for a long time."""
    centres = 2 * np.random.default_rng(0).normal(size=(3, COLUMNS))
    return centres[rng.integers(3, size=rows)] + rng.lognormal(0, 0.7, (rows, COLUMNS))


def _four_sites(rng: np.random.Generator) -> tuple[list[Floats], Floats]:
    """Each site's rows, and rows like the other sites' that took no part."""
    return [_readings(100, rng) for _ in range(4)], _readings(1000, rng)


def _two_sites(rng: np.random.Generator) -> tuple[list[Floats], Floats]:
    return [_readings(200, rng) for _ in range(2)], _readings(1000, rng)


def _small_regime(rng: np.random.Generator) -> tuple[list[Floats], Floats]:
    """Site 0 has a regime of its own, into which one row of site 1 has strayed."""
    sites, outsiders = _four_sites(rng)
    for site, rows in enumerate((40, 1)):
        sites[site][:rows] = 25 + rng.normal(size=(rows, COLUMNS))
    return sites, outsiders


def _run(sites: Sequence[Floats], outsiders: Floats, limited: bool) -> tuple[int, int, int, float]:
    """The other sites' rows, those recovered from steps and from single atoms, and the AUC."""
    dictionary, steps = _watched_fit(sites, limited)
    family = dictionary.family
    members, others = family.scaled(np.vstack(sites[1:])).T, family.scaled(outsiders).T
    reach = NEAR * members.std(axis=0)
    changes = [change for a, b in pairwise(steps) if a.shape == b.shape for change in b - a]

    def recovered(moments: Sequence[Floats]) -> int:
        """One row makes a matrix of rank one, so guess the leading eigenvector of each."""
        values, vectors = np.linalg.eigh(np.array(moments))
        leading = vectors[np.arange(len(values)), :, np.abs(values).argmax(axis=1)]
        leading = leading[np.abs(leading[:, 0]) > 1e-9]
        guesses = leading[:, 1:] / leading[:, :1]
        return sum(bool(((np.abs(guesses - row) / reach).max(axis=1) < 1).any()) for row in members)

    # An atom fits its own rows better than others, the more so the fewer they are.
    rows = np.column_stack([np.ones(len(members) + len(others)), np.vstack([members, others])])
    leverages = [
        np.einsum("ni,ij,nj->n", rows, np.linalg.inv(each + 1e-9 * np.eye(len(each))), rows) * each[0, 0]
        for each in steps[-1]
        if each[0, 0] > 0.5
    ]
    area = roc_auc_score(np.arange(len(rows)) < len(members), -np.min(leverages, axis=0))
    return len(members), recovered(changes), recovered([each for step in steps for each in step]), float(area)


def _watched_fit(sites: Sequence[Floats], limited: bool) -> tuple[Dictionary, list[Floats]]:
    """The dictionary, and for each step the other sites' Σ r·uuᵀ with u = (1, z), (K, d + 1, d + 1)."""
    steps, plain_sum, (i, j) = [], Federation.sum, np.triu_indices(COLUMNS + 1)

    async def watched(fed: Federation, release: Any, values: Any, bound: Any = None) -> Floats:
        total = await plain_sum(fed, release, values, bound)
        if fed.site.index == 0 and release == MOMENTS:
            steps.append(np.empty((len(total), COLUMNS + 1, COLUMNS + 1)))
            steps[-1][:, i, j] = steps[-1][:, j, i] = total - values
        return total

    settings = DictionarySettings(compare=False)
    options = RunOptions(alone=True, allow_row_sharing=not limited, on_warning=lambda text: None)
    with mock.patch.object(Federation, "sum", watched):
        outcome = run_sites(
            len(sites), lambda fed: learn_dictionary(fed, sites[fed.site.index], settings), options
        )
    return outcome.results[0][0], steps
