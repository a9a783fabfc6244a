"""What `--dry-run` prints."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from typing import Any


def plan_text(review: Mapping[str, Any], page: str | None = None) -> str:
    """From `Review.to_json`. Releases that share a sentence stand together, unless a `page` lists them."""
    groups: dict[str, list[Mapping[str, Any]]] = {}
    for release in review["releases"]:
        groups.setdefault(release["sentence"], []).append(release)
    lines = [
        f"Dry run: no statistic has left any site. Each of the {review['sites']} would take part in:",
        "",
    ]
    for sentence, releases in groups.items():
        lines += [
            f"  {each['topic']} ({each['kind']}, to {each['audience']}): {_verdict(each)}"
            for each in releases
        ]
        lines.append(
            textwrap.fill(f'Statement: "{sentence}"', 100, initial_indent=" " * 6, subsequent_indent=" " * 6)
        )
    if page:
        lines = [f"Dry run: no statistic has left any site. Wrote the plan to {page}."]
    verdict = (
        "Every site's policy allows this run." if review["allowed"] else f"Refused: {review['refusal']}."
    )
    for warning in review["warnings"]:
        lines += ["", textwrap.fill(f'The run would warn: "{warning}"', 100, break_on_hyphens=False)]
    return "\n".join([*lines, "", textwrap.fill(verdict, 100, break_on_hyphens=False)])


def _verdict(release: Mapping[str, Any]) -> str:
    sites = [str(each["site"]) for each in release["refused_by"]]
    if not sites:
        return "allowed"
    verb = "withheld" if release["optional"] else "REFUSED"
    return f"{verb} by site{'s' * (len(sites) > 1)} {', '.join(sites)}"
