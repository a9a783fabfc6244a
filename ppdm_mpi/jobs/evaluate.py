"""`ppdm evaluate`: a model file against the sites' labelled files."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ppdm_mpi.federation.session import Federation
from ppdm_mpi.jobs.run import RunOptions, run_sites
from ppdm_mpi.jobs.sources import Sources, read_labelled
from ppdm_mpi.programs.evaluate import evaluate as evaluate_program
from ppdm_mpi.storage.atomic import PathLike
from ppdm_mpi.storage.model import load_model


def evaluate(
    model_path: PathLike, sources: Sources, options: RunOptions | None = None, per_site: bool = True
) -> dict[str, Any] | None:
    """The measures, on the rank with site 0. Every rank reads the model file"""

    async def program(fed: Federation) -> dict[str, Any]:
        fed.site.enter("reading the files")
        model = fed.site.shared("model", lambda: load_model(model_path))
        data = read_labelled(sources, fed.site, model.schema, fed.seed)
        # Hosts may hold different copies. A run's timings tell one from another, and say nothing of the data.
        return await evaluate_program(fed, model.classifier, model.seconds, data, per_site)

    outcome = run_sites(sources, program, replace(options or RunOptions(), checkpoint=None))
    return outcome.results[0] | {"disclosure": outcome.disclosure} if outcome.leads else None
