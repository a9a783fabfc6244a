"""The report of `ppdm run`: each analysis's findings in turn, and the details of the methods last."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ppdm_mpi.registry import METHODS
from ppdm_mpi.report.model_page import model_sections, model_title
from ppdm_mpi.report.page import fill, render_findings
from ppdm_mpi.report.results import results_sections, results_title
from ppdm_mpi.report.stats_page import stats_sections, stats_title
from ppdm_mpi.study.model import Model


class Part(NamedTuple):
    name: str
    title: str | None
    #: What the command's `--json` gives.
    found: Mapping[str, Any]
    model: Model | None = None


def study_page(study: Mapping[str, Any], parts: Sequence[Part]) -> str:
    """`study` has the `title`, the `sites`, their names and the `disclosure`."""
    body = fill(__package__, "study.html", parts=list(map(_shown, parts)), study=study)
    return render_findings(study["title"], body, study)


def _shown(part: Part) -> dict[str, Any]:
    name, title, found, model = part
    facts = METHODS[found["method"]].facts(found) if model else {}
    if model:
        usual, (findings, details) = model_title(found), model_sections(model, found)
    elif "folds" in found:
        usual, findings, details = results_title(found), results_sections([found], titled=False), ""
    else:
        usual, findings, details = stats_title(found), stats_sections(found), ""
    # Two analyses of one kind have the same sections. Users' own quotation marks are escaped by now.
    findings, details = (html.replace(' id="', f' id="{name}-') for html in (findings, details))
    return {"title": title or usual, "found": found, "findings": findings, "details": details, "facts": facts}
