"""The steps of training: count and scale, draw the basis, tune, and fit by the chosen method."""

from __future__ import annotations

from dataclasses import asdict, replace

import numpy as np

from ppdm_mpi.federation.checkpoints import State
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.federation.resuming import resume
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.maths import memory
from ppdm_mpi.maths.arrays import Floats, Ints
from ppdm_mpi.maths.landmarks import Gaussians, draw_landmarks
from ppdm_mpi.maths.rows import Rows
from ppdm_mpi.maths.scaling import Scaler
from ppdm_mpi.protocols.supervised import committee, pooled, scoring, tuning
from ppdm_mpi.protocols.supervised.census import RELEASES as CENSUS
from ppdm_mpi.protocols.supervised.census import Census, basis_size, check_memory, take_census
from ppdm_mpi.protocols.supervised.combiners import check_combiner
from ppdm_mpi.protocols.supervised.committee import train_committee
from ppdm_mpi.protocols.supervised.landmarks import RELEASES as CLASS_MOMENTS
from ppdm_mpi.protocols.supervised.landmarks import class_gaussians
from ppdm_mpi.protocols.supervised.own_work import OwnWork
from ppdm_mpi.protocols.supervised.pooled import train_pooled
from ppdm_mpi.protocols.supervised.results import Problem, Trained
from ppdm_mpi.protocols.supervised.settings import Settings
from ppdm_mpi.protocols.supervised.tuning import tune

_DRAWN = "Site 0 sent all sites the landmarks, which are random draws and no site's rows."
BASIS_SOURCE = Release("basis source", _DRAWN, "public", rows="none")
LANDMARKS = Release("landmarks", _DRAWN, "public", rows="min-rows")


def releases(settings: Settings) -> list[Release]:
    """All that `train_classifier` may release."""
    return [
        *CENSUS,
        *(() if settings.exact else (BASIS_SOURCE, *CLASS_MOMENTS, LANDMARKS)),
        *tuning.releases(settings),
        *(pooled.RELEASES if settings.method == "pooled" else committee.releases(settings)),
        *scoring.releases(settings.per_site),
    ]


async def train_classifier(
    fed: Federation,
    X: Floats,
    y: Ints,
    classes: int,
    settings: Settings,
    *,
    mixture: Gaussians | None = None,
    overwrite: bool = False,
    everywhere: bool = False,
) -> Trained:
    """Train on this site's encoded rows X (n ≥ 1, d) and class codes y, together with the other sites.

    A `mixture` at site 0, in X's units, gives the landmarks. With `overwrite`, X is scaled in place. With
    `everywhere`, a classifier that consists of modules is sent to all sites, and not only to site 0.
    """
    site = fed.site
    site.enter("scaling")
    check_combiner(settings.combiner, site.count, classes)
    if settings.exact:
        remedy = "Use --modules basis or --method pooled, or split this site's rows over several sites"
        check_memory(memory.exact_module_bytes(len(X)), f"an exact module of {len(X):,} rows", remedy)
    fed.checkpoint.bind(asdict(settings), X, y, mixture.means if mixture else None)
    census = await take_census(fed, X, y, classes)
    size = 0 if settings.exact else await basis_size(fed, settings, census, y)
    standard = census.scaler("standard")
    X = standard.apply(X, out=X if overwrite else None)
    rows = Rows(X, y, census.class_weights(settings.class_weight), np.arange(0))

    chosen = await resume(fed, "tuning")
    if chosen is None:
        chosen = await _choose(
            fed, settings, census, rows, size, mixture and _standardised(mixture, standard)
        )
        fed.checkpoint.save("tuning", chosen)
    sigma, ridge, landmarks = chosen["sigma"], chosen["ridge"], chosen["landmarks"]
    settings = replace(settings, sigma=sigma, ridge=ridge, scaling=chosen["scaling"], basis_size=size or None)
    scaler = census.scaler(settings.scaling)
    if settings.scaling != "standard":
        X *= standard.scale / scaler.scale
        landmarks = landmarks * (standard.scale / scaler.scale)

    share = (
        _assessed_rows(size or 1000, site.count * classes * (settings.method == "committee")) / census.rows
    )
    rows = rows.resampled(share, np.random.default_rng([fed.seed, 4, site.index]))
    saved = OwnWork(fed.checkpoint, sigma, ridge, landmarks, scaler.shift, scaler.scale, census.class_counts)
    problem = Problem(settings, sigma, ridge, scaler, census.class_counts, landmarks, rows, saved, everywhere)
    return await (train_pooled if settings.method == "pooled" else train_committee)(fed, problem)


async def _choose(
    fed: Federation, settings: Settings, census: Census, rows: Rows, size: int, mixture: Gaussians | None
) -> State:
    """The standardised landmarks and the tuned settings."""
    landmarks = np.empty((0, rows.X.shape[1]))
    if size:
        fed.site.enter("drawing the basis")
        if not await fed.broadcast(BASIS_SOURCE, mixture is not None):
            mixture = await class_gaussians(fed, rows, census.class_counts)
        drawn = draw_landmarks(mixture, size, fed.seed) if mixture and fed.site.index == 0 else None
        landmarks = await fed.broadcast(LANDMARKS, drawn)
    choice = await tune(fed, settings, census, rows, landmarks)
    return {"landmarks": landmarks, "sigma": choice.sigma, "ridge": choice.ridge, "scaling": choice.scaling}


def _standardised(mixture: Gaussians, scaler: Scaler) -> Gaussians:
    scales = {1: scaler.scale**2, 2: np.outer(scaler.scale, scaler.scale)}
    return Gaussians(
        mixture.weights, scaler.apply(mixture.means), [c / scales[c.ndim] for c in mixture.covariances]
    )


def _assessed_rows(system_size: int, outputs: int) -> float:
    """How many rows get leave-one-out scores. Each costs size² operations, and keeps `outputs` numbers."""
    return min(max(2000, 4e9 / system_size**2), 20_000, (1 << 24) / max(outputs, 1))
