"""The page of `ppdm stats`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ppdm_mpi.report import survival
from ppdm_mpi.report.page import fill, render_findings
from ppdm_mpi.report.table_one import table_one


def stats_page(found: Mapping[str, Any]) -> str:
    return render_findings(stats_title(found), stats_sections(found), found)


def stats_title(found: Mapping[str, Any]) -> str:
    return ("Survival" if found.get("curves") else "The cohort") + (
        f", by {found['by']}" if found.get("by") else ""
    )


def stats_sections(found: Mapping[str, Any]) -> str:
    curves = found.get("curves") and {
        "chart": survival.survival_chart(found),
        "titles": survival.TITLES,
        "rows": survival.survival_rows(found),
        "test": survival.log_rank_text(found),
    }
    return fill(__package__, "stats.html", found=found, table=table_one(found), survival=curves)
