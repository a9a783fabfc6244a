"""The page of a dry run, for a data protection officer to read and approve."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ppdm_mpi.federation.consent import Review
from ppdm_mpi.federation.releases import MODEL_FILE, ROWS_PER_FEATURE, Plan, Release
from ppdm_mpi.federation.statement import MEANINGS
from ppdm_mpi.options import all_declared
from ppdm_mpi.privacy.limits import FEWEST_ROWS
from ppdm_mpi.report.page import fill, render_findings

_TASKS = {
    "stats": "Describe the rows",
    "train": "Fit a model",
    "validate": "Test a model on rows left out",
    "evaluate": "Measure a finished model",
    "check": "Check the files",
}
#: What the page calls each kind of message, from the most to the least revealing.
_KINDS = {
    "rows": "Individual records",
    "unmasked": "This site's own totals",
    "chunk": "This site's own totals, in pieces",
    "module": "A model of this site's records",
    "rate": "This site's own success rates",
    "masked": "Totals over all sites",
    "public": "Names, settings and results",
}


class Line(NamedTuple):
    """The releases that share a sentence."""

    sentence: str
    audience: str
    #: Why it would not leave, if it would not.
    objection: str


class Site(NamedTuple):
    """What the process that writes the page knows of itself."""

    names: Sequence[str] | None
    #: The columns of its first file, if they could be read again.
    columns: Sequence[str]
    broker: bool
    roster: str | None
    ledger: bool


def plan_page(review: Review, own: Site) -> str:
    plan, terms = review.plan, review.terms
    parts = plan.parts or {"": plan}
    releases = [*plan.releases, *(each for part in parts.values() for each in part.releases)]
    kinds = {kind: _lines(review, releases, kind) for kind in _KINDS}
    said = json.dumps([review.to_json(), plan.settings, vars(terms)], sort_keys=True)
    body = fill(
        __package__,
        "plan.html",
        review=review,
        own=own,
        analyses=[
            (name, _TASKS.get(part.task, "Learn what is normal"), _rows(part), list(_settings(part)))
            for name, part in parts.items()
        ],
        kinds=[(_KINDS[kind], MEANINGS[kind], lines) for kind, lines in kinds.items() if lines],
        sends_rows=bool(kinds["rows"]),
        epsilon=plan.settings.get("epsilon"),
        fewest=max(terms.min_rows, FEWEST_ROWS),
        rows_per_feature=ROWS_PER_FEATURE,
        fingerprint=hashlib.sha256(said.encode()).hexdigest()[:16],
    )
    about = {"sites": review.sites, "site_names": own.names}
    return render_findings("What would leave this site", body, about, file_kind="plan")


def _lines(review: Review, releases: Sequence[Release], kind: str) -> list[Line]:
    groups: dict[str, list[Release]] = {}
    for release in releases:
        if release.kind_under(review.terms.privacy) == kind:
            groups.setdefault(release.sentence, []).append(release)
    lines = []
    for sentence, group in groups.items():
        refusals = [(each, refusal) for each in group for refusal in review.refusals_of(each)]
        objections = (
            f"{'Withheld' if each.optional else 'Refused'} by the policy of site {refusal.site}: "
            f"{refusal.reason}."
            for each, refusal in refusals
        )
        audiences = dict.fromkeys(each.audience for each in group)
        lines.append(Line(sentence, "; ".join(audiences), next(objections, "")))
    return sorted(lines, key=lambda line: MODEL_FILE in line.audience)


def _rows(plan: Plan) -> list[str]:
    """The plan's filters, as they were understood."""

    def condition(column: str, test: str, values: Sequence[str]) -> str:
        if len(values) == 1:
            test = {"in": "=", "not in": "≠"}.get(test, test)
        return f"{column} {test} {', '.join(values) if values else 'missing'}"

    return [
        " or ".join(" and ".join(condition(*each) for each in together) for together in alternatives)
        for alternatives in plan.settings.get("--where", ())
    ]


def _settings(plan: Plan) -> Iterator[str]:
    """Those that are not the usual ones."""
    options: Mapping[str, Any] = {option.name: option for option in all_declared()}
    for name, value in plan.settings.items():
        if name in options and value not in (options[name].default, [], None):
            shown = ", ".join(map(str, value)) if isinstance(value, list | tuple) else value
            yield options[name].flag_name[2:] + f": {shown}" * (value is not True)
