"""Measuring a model on the sites' labelled rows."""

from __future__ import annotations

from typing import Any

from ppdm_mpi.data.schema import SiteData
from ppdm_mpi.errors import FederationError
from ppdm_mpi.federation.consent import consent
from ppdm_mpi.federation.releases import Plan, Release
from ppdm_mpi.federation.session import Federation
from ppdm_mpi.maths.classifier import Classifier
from ppdm_mpi.protocols.supervised import evaluation

IDENTITY = Release(
    "model identity", "The sites checked that they all hold the same model.", "public", rows="none"
)


async def evaluate(
    fed: Federation, classifier: Classifier, identity: Any, data: SiteData, per_site: bool
) -> dict[str, Any]:
    """The measures, as JSON values. `identity` is any JSON value that tells one model from another."""
    schema, X, y = data
    assert y is not None
    await consent(
        fed, Plan("evaluate", evaluation.releases(classifier, per_site), {"per_site": per_site}), len(y)
    )
    if await fed.broadcast(IDENTITY, identity) != identity:
        raise FederationError(f"site {fed.site.index} has another model than site 0")
    found = await evaluation.evaluate_classifier(fed, classifier, schema.classes, X, y, per_site)
    return {"sites": fed.site.count, "classes": list(schema.classes), **found}
