"""The page of `ppdm stats`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ppdm_mpi.report.page import fill, render_findings
from ppdm_mpi.report.table_one import table_one


def stats_page(found: Mapping[str, Any]) -> str:
    return render_findings(stats_title(found), stats_sections(found), found)


def stats_title(found: Mapping[str, Any]) -> str:
    return "The cohort" + (f", by {found['by']}" if found.get("by") else "")


def stats_sections(found: Mapping[str, Any]) -> str:
    return fill(__package__, "stats.html", table=table_one(found))
