"""`ppdm evaluate` and `ppdm validate`: a model, or a way of training, against the sites' labelled files."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ppdm_mpi.data.labels import labelled_rows
from ppdm_mpi.data.schema import Schema, SiteData
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.jobs.outputs import Guard
from ppdm_mpi.jobs.run import RunOptions, run_sites
from ppdm_mpi.jobs.sources import Sources, read_site
from ppdm_mpi.jobs.streaming import filtered_for
from ppdm_mpi.jobs.train import dictionary_gaussians
from ppdm_mpi.monitoring.stored import shared_path
from ppdm_mpi.options import changed
from ppdm_mpi.outcomes.decision import Decision
from ppdm_mpi.storage.atomic import PathLike
from ppdm_mpi.study.evaluation import stored
from ppdm_mpi.study.evaluation.evaluate import evaluate as evaluate_program
from ppdm_mpi.study.evaluation.options import Measuring
from ppdm_mpi.study.evaluation.subgroups import Cells
from ppdm_mpi.study.model import load_model
from ppdm_mpi.study.settings import Settings
from ppdm_mpi.study.validation.folding import Folding
from ppdm_mpi.study.validation.validate import Study
from ppdm_mpi.study.validation.validate import validate as validate_program


def evaluate(
    model_path: PathLike,
    sources: Sources,
    options: RunOptions | None = None,
    per_site: bool = True,
    *,
    threshold: float | None = None,
    positive: str | None = None,
    by: str | None = None,
    output: PathLike | None = None,
) -> dict[str, Any] | None:
    """The figures, on the rank with site 0, which writes them to `output`. Every rank reads the model."""
    measuring = Measuring(by, threshold=threshold, positive=positive)

    async def program(fed: Federation) -> dict[str, Any]:
        model = fed.site.shared("model", lambda: load_model(model_path))
        asked = measuring.over(model.trained.settings, model.schema.classes)
        columns = replace(sources.columns, complete_cases=model.trained.settings.complete_cases)
        data, cells = _read_rows(replace(sources, columns=columns), fed, model.schema, by)
        identity = fed.site.shared("model identity", lambda: stored.model_digest(model))
        found = await evaluate_program(
            fed, model, data, asked, per_site, cells, sources.simulated, sources.columns
        )
        return found | {"model": identity}

    return _measure(program, sources, options, output, [model_path])


def validate(
    sources: Sources,
    settings: Settings | None = None,
    options: RunOptions | None = None,
    *,
    folds: int | str = 5,
    threshold: float | None = None,
    positive: str | None = None,
    by: str | None = None,
    basis: PathLike | None = None,
    output: PathLike | None = None,
) -> dict[str, Any] | None:
    """Like `evaluate`, with each row predicted by a model that was trained without its fold."""
    settings = replace(settings or Settings(), **changed(Decision(threshold=threshold, positive=positive)))
    sources = replace(sources, columns=settings.reading(sources.columns))
    study = Study(
        sources.columns,
        settings,
        Folding(folds),
        Measuring(by, threshold=settings.threshold, positive=settings.of_model.positive),
        sources.simulated,
        None if basis is None else partial(dictionary_gaussians, basis),
    )

    async def program(fed: Federation) -> dict[str, Any]:
        return await validate_program(fed, read_site(sources, fed.site, fed.seed), study)

    return _measure(program, sources, options, output, [basis and shared_path(basis)])


def _read_rows(
    sources: Sources, fed: Federation, schema: Schema, by: str | None
) -> tuple[SiteData, Cells | None]:
    """The site's labelled rows in a model's encoding, and their cells in the column `by`."""
    site, columns, coded = fed.site, sources.columns, bool(schema.classes or schema.time)
    table = read_site(sources, site, fed.seed, [*schema.coded, *[str(schema.label)] * coded])
    table = filtered_for(schema, table, columns)
    cells = None if by is None else Cells.of(table, schema, columns, by)
    if not len(table):
        none = np.arange(0)
        return SiteData(schema, np.empty((0, len(schema.features))), none, None, table, none), cells
    # Several labels, none of them known, are another spelling. One may be this site's own class.
    tolerated = None if sources.simulated else int(site.count > 1)
    data = labelled_rows(table, schema, columns, site.warn, impute=False, unknown_tolerated=tolerated)
    return data, cells and cells.of_rows(data.rows)


def _measure(
    program: Callable[[Federation], Awaitable[dict[str, Any]]],
    sources: Sources,
    options: RunOptions | None,
    output: PathLike | None,
    inputs: Sequence[PathLike | None],
) -> dict[str, Any] | None:
    run = options or RunOptions()

    async def guarded(fed: Federation) -> dict[str, Any]:
        if output is not None and (fed.site.index == 0 or fed.site.own_users):
            Guard(sources, run, inputs).file(output, stored.KIND)
        fed.site.enter("reading the files")
        return await program(fed)

    outcome = run_sites(sources, guarded, run)
    if not outcome.leads:
        return None
    found = stored.MARK | outcome.result | {"disclosure": outcome.disclosure, "shared": outcome.shared}
    if output is not None:
        stored.save_results(output, found)
    return found
