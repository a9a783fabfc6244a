"""`ppdm train`: from the sites' files to a model file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ppdm_mpi.data.cells import listing
from ppdm_mpi.data.schema import Schema
from ppdm_mpi.errors import InputError
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.federation.statement import statement
from ppdm_mpi.jobs.outputs import Guard
from ppdm_mpi.jobs.run import RunOptions, RunResult, run_sites
from ppdm_mpi.jobs.sources import Sources, read_site
from ppdm_mpi.monitoring.stored import load_mixture, shared_path
from ppdm_mpi.numerics.gaussians import Gaussians
from ppdm_mpi.privacy.rows import reading_options
from ppdm_mpi.registry import METHODS
from ppdm_mpi.storage.atomic import PathLike
from ppdm_mpi.study.model import Model, Trained, save_model
from ppdm_mpi.study.settings import Settings
from ppdm_mpi.study.training import train as train_program


def train(
    sources: Sources,
    output: PathLike | None = None,
    settings: Settings | None = None,
    options: RunOptions | None = None,
    basis: PathLike | None = None,
) -> Model | None:
    """Train, and write the model to `output`. Every rank calls this, and the one with site 0 gets the model.

    `basis` is a dictionary's folder, from whose atoms the landmarks are drawn.
    """
    chosen, options = settings or Settings(), options or RunOptions()
    METHODS[chosen.method].check(chosen, options.allow_row_sharing, basis is not None)
    sources = replace(sources, columns=chosen.reading(sources.columns))
    if chosen.epsilon is not None:
        sources = replace(sources, columns=reading_options(sources.columns))

    async def program(fed: Federation) -> tuple[Schema, Trained]:
        site = fed.site
        # A process that is one site of several may have a disk of its own, and so a use for the model.
        everywhere = site.own_users or sources.site is not None
        if output is not None and (site.index == 0 or everywhere):
            Guard(sources, options, basis and shared_path(basis)).file(output, "model")
        result = await train_program(
            fed,
            read_site(sources, site, fed.seed),
            sources.columns,
            chosen,
            one_source=sources.simulated,
            mixture_for=None if basis is None else partial(dictionary_gaussians, basis),
            everywhere=everywhere,
        )
        if output is not None and everywhere and not (site.index == 0 or site.own_users):
            # Written before the run ends, so that on a shared disk site 0's fuller file replaces it.
            disclosure = statement(site.ledger.entries[site.index])
            so_far = RunResult({site.index: result}, {}, disclosure, names=site.names)
            save_model(output, model_of(so_far, options, sources.columns.where))
        return result

    outcome = run_sites(sources, program, options)
    if not outcome.leads:
        return None
    model = model_of(outcome, options, sources.columns.where)
    if output is not None:
        save_model(output, model)
    return model


def model_of(
    outcome: RunResult[tuple[Schema, Trained]], options: RunOptions, where: Sequence[str] = ()
) -> Model:
    """The model as this rank's first site holds it."""
    schema, trained = outcome.results[min(outcome.results)]
    run = {
        name: getattr(options, name) for name in ("seed", "graph", "privacy", "min_rows", "allow_row_sharing")
    }
    if outcome.names:
        run["site_names"] = list(outcome.names)
    if where:
        run["where"] = list(where)
    # Timings show about how many rows a site has, so a private model keeps none.
    seconds = outcome.seconds if trained.settings.epsilon is None else {}
    return Model(schema, trained, seconds, outcome.disclosure, run, shared=outcome.shared)


def dictionary_gaussians(folder: PathLike, schema: Schema) -> Gaussians:
    """A dictionary's atoms over the schema's features. Any further features of its own are left out."""
    features, weights, means, covariances = load_mixture(folder)
    if absent := [name for name in schema.features if name not in features]:
        cause = f"the dictionary lacks {listing(absent)}; fit it on the same columns as the classifier"
        raise InputError(cause, file=folder)
    places = [features.index(name) for name in schema.features]
    return Gaussians(weights, means[:, places], [c[np.ix_(*[places] * c.ndim)] for c in covariances])
