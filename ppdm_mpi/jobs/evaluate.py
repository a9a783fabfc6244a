"""`ppdm evaluate`: a model file against the sites' labelled files."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.jobs.run import RunOptions, run_sites
from ppdm_mpi.jobs.sources import Sources, read_labelled
from ppdm_mpi.protocols.supervised.evaluation import evaluate_classifier
from ppdm_mpi.storage.atomic import PathLike
from ppdm_mpi.storage.model import load_model


def evaluate(
    model_path: PathLike, sources: Sources, options: RunOptions | None = None, per_site: bool = True
) -> dict[str, Any] | None:
    """The measures, on the rank with site 0. Every rank reads the model file"""

    async def program(fed: Federation) -> dict[str, Any]:
        fed.site.enter("reading the files")
        model = fed.site.shared("model", lambda: load_model(model_path))
        schema, X, y = read_labelled(sources, fed.site, model.schema, fed.seed)
        assert y is not None
        # Hosts may hold different copies. A run's timings tell one from another, and say nothing of the data.
        if await fed.broadcast("model identity", model.seconds) != model.seconds:
            raise FederationError(f"site {fed.site.index} has another model than site 0", file=model_path)
        found = await evaluate_classifier(fed, model.classifier, schema.classes, X, y, per_site)
        return {"sites": fed.site.count, "classes": list(schema.classes), **found}

    outcome = run_sites(sources.count, program, replace(options or RunOptions(), checkpoint=None))
    return outcome.results[0] | {"disclosure": outcome.disclosure} if outcome.leads else None
